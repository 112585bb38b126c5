# `check` and the node must agree on each container here, and on each pod as a whole.
apiVersion: v1
kind: Pod
metadata:
  name: containers
  annotations: { mountwarden/fuse: fuse }
spec:
  restartPolicy: Never
  containers:
    - &app { name: plain, image: "localhost/app:1", command: ["true"] }
    - <<: *app
      name: granted
      securityContext: { capabilities: { add: [NET_ADMIN] } }
      volumeMounts: [{ name: etc, mountPath: /mnt, subPath: apt, readOnly: true }]
    - <<: *app
      name: capability
      securityContext: { capabilities: { add: [NET_ADMIN] } }
    - <<: *app
      name: writer
      volumeMounts: [{ name: etc, mountPath: /mnt, subPath: apt }]
    - <<: *app
      name: privileged
      securityContext: { privileged: true }
    - <<: *app
      name: unconfined
      securityContext: { appArmorProfile: { type: Unconfined }, seLinuxOptions: { type: spc_t } }
    - { <<: *app, name: fuse }
  volumes: [{ name: etc, hostPath: { path: /etc } }]
---
apiVersion: v1
kind: Pod
metadata:
  name: host-pid
spec:
  hostPID: true
  restartPolicy: Never
  containers: [{ name: app, image: "localhost/app:1", command: ["true"] }]
