apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: loombox
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: loombox
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - podSelector:
            matchLabels:
              app.kubernetes.io/name: loombox
        - namespaceSelector:
            matchLabels:
              loombox/client: "true"
      ports:
        - port: 9000
  egress:
    - to:
        - podSelector:
            matchLabels:
              app.kubernetes.io/name: loombox
      ports:
        - port: 9000
    - to:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: kube-system
          podSelector:
            matchLabels:
              k8s-app: kube-dns
      ports:
        - port: 53
          protocol: UDP
        - port: 53
          protocol: TCP
    # Public addresses: for the toolbox's packages, images, and sessions with egress.
    - to:
        - ipBlock:
            cidr: 0.0.0.0/0
            except: [10.0.0.0/8, 100.64.0.0/10, 169.254.0.0/16, 172.16.0.0/12, 192.168.0.0/16]
        - ipBlock:
            cidr: 2000::/3
