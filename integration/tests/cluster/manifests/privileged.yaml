apiVersion: v1
kind: Pod
metadata:
  name: privileged
spec:
  restartPolicy: Never
  containers:
    - name: privileged
      image: localhost/app:1
      command: [mount, -t, tmpfs, tmpfs, /mnt]
      securityContext: { privileged: true }
    - name: host-path
      image: localhost/app:1
      command: [cat, /mnt/debian_version]
      volumeMounts: [{ name: etc, mountPath: /mnt, readOnly: true }]
    - name: propagation
      image: localhost/app:1
      command: [grep, "/mnt .* shared:", /proc/self/mountinfo]
      securityContext: { privileged: true }
      volumeMounts: [{ name: scratch, mountPath: /mnt, mountPropagation: Bidirectional }]
  volumes:
    - { name: etc, hostPath: { path: /etc } }
    - { name: scratch, emptyDir: {} }
