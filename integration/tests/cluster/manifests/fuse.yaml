# The sidecar serves the volume `store` at /data. It waits while there is a file `hold`.
apiVersion: v1
kind: Pod
metadata:
  name: fuse
  annotations:
    mountwarden/fuse: bindfs
spec:
  terminationGracePeriodSeconds: 1
  securityContext:
    runAsUser: 1001
    runAsGroup: 1001
    seccompProfile: { type: RuntimeDefault }
  initContainers:
    - name: bindfs
      restartPolicy: Always
      image: localhost/app:1
      command: [sh, -c, "while [ -e /store/hold ]; do sleep 1; done; exec bindfs -f /store /data"]
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: { drop: [ALL] }
      volumeMounts:
        - { name: store, mountPath: /store }
        - { name: data, mountPath: /data }
  containers:
    - name: app
      image: localhost/app:1
      command: [sleep, inf]
      volumeMounts: [{ name: data, mountPath: /data }]
  volumes:
    - { name: store, emptyDir: {} }
    - { name: data, emptyDir: {} }
