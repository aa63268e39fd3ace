# kubectl apply -k deploy/kubernetes. See docs/kubernetes.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: loombox
resources:
  - namespace.yaml
  - services.yaml
  - statefulset.yaml
  - networkpolicy.yaml
  - disruptionbudget.yaml
images:
  # Set these to where you pushed the image built from deploy/Containerfile.
  - name: loombox
    newName: loombox
    newTag: dev
