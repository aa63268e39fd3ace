# For clients. Any pod takes any call, so there is no affinity.
apiVersion: v1
kind: Service
metadata:
  name: loombox
spec:
  selector:
    app.kubernetes.io/name: loombox
  ports:
    - name: mcp
      port: 9000
      targetPort: mcp
---
# For SANDBOX_PEERS.
apiVersion: v1
kind: Service
metadata:
  name: loombox-peers
spec:
  clusterIP: None
  # A pod that is starting holds workspaces, and one that is draining holds sessions.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: loombox
  ports:
    - name: mcp
      port: 9000
      targetPort: mcp
