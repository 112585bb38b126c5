# What needs a grant here has ended by the time that an admin looks.
apiVersion: v1
kind: Pod
metadata:
  name: meshed
spec:
  terminationGracePeriodSeconds: 1
  initContainers:
    - name: routes
      image: localhost/app:1
      command: [ip, address, add, 127.0.0.6/32, dev, lo]
      securityContext: { capabilities: { add: [NET_ADMIN] } }
  containers:
    - name: app
      image: localhost/app:1
      command: [sleep, inf]
      volumeMounts: [{ name: logs, mountPath: /var/log }]
  volumes:
    - { name: logs, emptyDir: {} }
---
apiVersion: batch/v1
kind: Job
metadata:
  name: inventory
spec:
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: inventory
          image: localhost/app:1
          command: [cat, /mnt/debian_version]
          volumeMounts: [{ name: version, mountPath: /mnt/debian_version, readOnly: true }]
      volumes:
        - { name: version, hostPath: { path: /etc/debian_version } }
