# An account for Allstop's head, with all that it needs to cancel Jobs in any namespace. To limit it,
# replace the ClusterRoleBinding allstop-head with a RoleBinding in each namespace, and list those as
# `namespaces` in the head's config file.
apiVersion: v1
kind: Namespace
metadata:
  name: allstop
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: allstop-head
  namespace: allstop
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: allstop-head
rules:
  # get and patch are for the finalizer that lets pods have a longer grace than their own.
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [list, delete, get, patch]
  # watch shows the last state of a pod whose record has gone.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch, deletecollection]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: allstop-head
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: allstop-head
subjects:
  - kind: ServiceAccount
    name: allstop-head
    namespace: allstop
---
# A pod that vanishes from a node that is not ready may still run. Nodes are in no namespace, so this
# binding stays as it is.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: allstop-head-nodes
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: allstop-head-nodes
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: allstop-head-nodes
subjects:
  - kind: ServiceAccount
    name: allstop-head
    namespace: allstop
