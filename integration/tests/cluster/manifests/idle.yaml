apiVersion: v1
kind: Pod
metadata:
  name: idle
spec:
  terminationGracePeriodSeconds: 1
  containers:
    - name: app
      image: localhost/app:1
      command: [sleep, inf]
