apiVersion: v1
kind: Pod
metadata:
  name: hardened
  annotations: { mountwarden/union-paths: "*" }
spec:
  terminationGracePeriodSeconds: 1
  securityContext:
    { runAsNonRoot: true, runAsUser: 1001, fsGroup: 1001, seccompProfile: { type: RuntimeDefault } }
  containers:
    - name: nginx
      image: localhost/app:1
      command: [nginx]
      readinessProbe: { tcpSocket: { port: 8080 }, periodSeconds: 3, timeoutSeconds: 30 }
      securityContext:
        readOnlyRootFilesystem: true
        allowPrivilegeEscalation: false
        capabilities: { drop: [ALL] }
      volumeMounts:
        - { name: config, mountPath: /etc/nginx }
        - { name: name, mountPath: /etc/nginx/pod }
        - { name: logs, mountPath: /var/log }
  volumes:
    - { name: config, emptyDir: {} }
    - { name: logs, emptyDir: {} }
    - name: name
      downwardAPI:
        items: [{ path: name, fieldRef: { fieldPath: metadata.name } }]
