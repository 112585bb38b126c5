apiVersion: v1
kind: Pod
metadata:
  name: host-log
spec:
  restartPolicy: Never
  securityContext: { runAsUser: 1001 }
  containers:
    - name: controller
      image: localhost/app:1
      command: [sh, -c, "echo from the pod >>/mnt/log && ! chmod 666 /mnt/log"]
      securityContext:
        allowPrivilegeEscalation: false
        capabilities: { drop: [ALL] }
      volumeMounts: [{ name: log, mountPath: /mnt/log }]
  volumes:
    - { name: log, hostPath: { path: /var/log/controller.log, type: FileOrCreate } }
