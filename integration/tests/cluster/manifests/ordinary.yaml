# Knows nothing of mountwarden. Each container has a volume of another kind on /var/log, tries what
# programs do there, and prints what worked.
apiVersion: v1
kind: Pod
metadata:
  name: ordinary
spec:
  restartPolicy: Never
  containers:
    - name: disk
      image: localhost/app:1
      command: &probe
        - sh
        - -c
        - |
          try() { if (eval "$1") >/dev/null 2>&1; then echo "yes: $1"; else echo "no: $1"; fi; }
          id
          grep -E '^(Cap|NoNewPrivs|Seccomp:|Umask)' /proc/self/status
          try 'echo >/on-the-root'
          try 'echo >/tmp/file'
          try 'cat /var/run/secrets/kubernetes.io/serviceaccount/token'
          cd /var/log
          # A union clears a Memory volume's sticky bit, so that any user can replace the image's files.
          printf '%o %s\n' $((0$(stat -c %a .) & ~01000)) "$(stat -c '%u %g' .)"
          grep -qs image app/old.log && echo 'union' >/dev/termination-log
          try 'ls -R'
          try 'echo one >new.log && echo two >>new.log && grep -q one new.log'
          try 'chmod 600 new.log && ln new.log hard && ln -s new.log soft && mv hard moved'
          try 'mkdir -p nginx && echo >nginx/new.log'
          try 'echo >>nginx/access.log'
          try 'mv nginx/access.log nginx/access.log.1 && echo >nginx/access.log'
          try 'nginx -t'
          try 'echo mine >build.log && grep -qx mine build.log'
          try 'mkdir -p private/deep && echo >private/deep/file && ls private'
          try 'mkdir -p app && echo >>app/old.log && rm app/old.log'
          try 'mv app app.old'
          try 'rm -r app.old && mkdir app'
          stat -c '%n %a %u %g' new.log nginx/new.log
          echo kept >nginx/last.log
          exit 7
      volumeMounts: [{ name: disk, mountPath: /var/log }]
    - name: sub-path
      image: localhost/app:1
      command: *probe
      securityContext:
        readOnlyRootFilesystem: true
        allowPrivilegeEscalation: false
        capabilities: { drop: [ALL] }
        seccompProfile: { type: RuntimeDefault }
      volumeMounts: [{ name: sub-path, mountPath: /var/log, subPath: own }]
    - name: memory
      image: localhost/app:1
      command: *probe
      volumeMounts: [{ name: memory, mountPath: /var/log }]
    - name: local
      image: localhost/app:1
      command: *probe
      volumeMounts: [{ name: local, mountPath: /var/log }]
    # The kubelet removes a pod's volumes once all of its containers have ended.
    - name: reader
      image: localhost/app:1
      command: [sleep, inf]
      volumeMounts:
        - { name: disk, mountPath: /mnt/disk, readOnly: true }
        - { name: sub-path, mountPath: /mnt/sub-path, subPath: own, readOnly: true }
        - { name: memory, mountPath: /mnt/memory, readOnly: true }
        - { name: local, mountPath: /mnt/local, readOnly: true }
  terminationGracePeriodSeconds: 1
  volumes:
    - { name: disk, emptyDir: {} }
    - { name: sub-path, emptyDir: {} }
    - { name: memory, emptyDir: { medium: Memory } }
    - { name: local, persistentVolumeClaim: { claimName: local } }
