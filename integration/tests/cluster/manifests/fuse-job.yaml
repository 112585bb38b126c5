# The sidecar serves the volume `store` within a union, where the job writes ten files.
apiVersion: batch/v1
kind: Job
metadata:
  name: upload
spec:
  backoffLimit: 0
  template:
    metadata:
      labels: { app: upload }
      annotations: { mountwarden/fuse: bindfs, mountwarden/union-paths: "*" }
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 1
      securityContext: { runAsUser: 1001, seccompProfile: { type: RuntimeDefault } }
      initContainers:
        - name: bindfs
          restartPolicy: Always
          image: localhost/app:1
          command: [sh, -c, "mkdir -p /srv/files/out; exec bindfs -f /store /srv/files/out"]
          startupProbe:
            exec: { command: [grep, -q, " /srv/files/out fuse", /proc/mounts] }
            periodSeconds: 3
            timeoutSeconds: 30
            failureThreshold: 60
          volumeMounts:
            - { name: files, mountPath: /srv/files }
            - { name: store, mountPath: /store }
      containers:
        - name: job
          image: localhost/app:1
          command:
            - sh
            - -ec
            - for n in $(seq 10); do dd if=greeting of=out/$n conv=fsync; done
          workingDir: /srv/files
          volumeMounts: [{ name: files, mountPath: /srv/files }]
      volumes:
        - { name: files, emptyDir: {} }
        - { name: store, persistentVolumeClaim: { claimName: store } }
