apiVersion: v1
kind: Pod
metadata:
  name: nginx
spec:
  terminationGracePeriodSeconds: 1
  containers:
    - name: nginx
      image: localhost/app:1
      command: [nginx]
      readinessProbe: { tcpSocket: { port: 8080 }, periodSeconds: 3, timeoutSeconds: 30 }
      volumeMounts: [{ name: logs, mountPath: /var/log }]
  volumes:
    - { name: logs, emptyDir: {} }
