apiVersion: v1
kind: Namespace
metadata:
  name: loombox
  labels:
    pod-security.kubernetes.io/enforce: privileged
