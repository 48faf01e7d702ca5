# A token for the account of rbac.yaml, which Kubernetes fills in. It works until this Secret is
# deleted, whereas managed clusters cut one from `kubectl create token` to a day or two.
apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
metadata:
  name: allstop-head-token
  namespace: allstop
  annotations:
    kubernetes.io/service-account.name: allstop-head
