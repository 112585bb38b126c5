apiVersion: v1
kind: Pod
metadata:
  name: csi
spec:
  terminationGracePeriodSeconds: 1
  containers:
    - name: app
      image: localhost/app:1
      command: [sleep, inf]
      volumeMounts:
        - { name: data, mountPath: /data }
        - { name: data, mountPath: /part, subPath: part, readOnly: true }
  volumes:
    - { name: data, persistentVolumeClaim: { claimName: data } }
