# Three kinds of container write the same /var/log.
apiVersion: v1
kind: Pod
metadata:
  name: log-shipper
spec:
  terminationGracePeriodSeconds: 1
  initContainers:
    - name: init
      image: localhost/app:1
      command: [sh, -c, "echo init >>/var/log/nginx/all.log"]
      volumeMounts: &logs [{ name: logs, mountPath: /var/log }]
    - name: sidecar
      restartPolicy: Always
      image: localhost/app:1
      command: [sleep, inf]
      volumeMounts: *logs
  containers:
    - name: app
      image: localhost/app:1
      command: [sleep, inf]
      volumeMounts: *logs
  volumes:
    - { name: logs, emptyDir: {} }
