# The claim's local volume is /mnt/remote/claim. /mnt/remote is a FUSE mount of the node's.
apiVersion: v1
kind: Pod
metadata:
  name: host-fuse
spec:
  terminationGracePeriodSeconds: 1
  containers:
    - name: by-claim
      image: localhost/app:1
      command: [sleep, inf]
      volumeMounts:
        - { name: claim, mountPath: /data }
        - { name: claim, mountPath: /part, subPath: part, readOnly: true }
    - name: by-path
      image: localhost/app:1
      command: [sleep, inf]
      volumeMounts:
        - { name: path, mountPath: /data }
        - { name: path, mountPath: /part, subPath: part, readOnly: true }
  volumes:
    - { name: claim, persistentVolumeClaim: { claimName: data } }
    - { name: path, hostPath: { path: /mnt/remote/path } }
