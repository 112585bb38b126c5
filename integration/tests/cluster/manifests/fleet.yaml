# A node sees what web needs. Only admission sees ingress's host port.
apiVersion: apps/v1
kind: Deployment
metadata: { name: web, namespace: shop }
spec:
  selector: { matchLabels: { app: web } }
  template:
    metadata: { labels: { app: web } }
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: app
          image: localhost/app:1
          command: [sleep, inf]
          securityContext: { capabilities: { add: [NET_ADMIN] } }
---
apiVersion: apps/v1
kind: DaemonSet
metadata: { name: ingress, namespace: edge }
spec:
  selector: { matchLabels: { app: ingress } }
  template:
    metadata: { labels: { app: ingress } }
    spec:
      terminationGracePeriodSeconds: 1
      nodeSelector: { kubernetes.io/hostname: guest }
      containers:
        - name: app
          image: localhost/app:1
          command: [sleep, inf]
          ports: [{ containerPort: 8443, hostPort: 8443 }]
