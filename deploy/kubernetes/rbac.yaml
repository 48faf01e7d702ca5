# An account for Allstop's head, with all that it needs to cancel workloads in any namespace. To
# limit it, replace the ClusterRoleBinding allstop-head with a RoleBinding in each namespace, and
# list those as `namespaces` in the head's config file.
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
  # watch shows the last state of an object whose record has gone.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch, delete, deletecollection]
  # The workloads that can be attached, and the objects between them and their pods. Add your own.
  # get and patch are for the finalizer that lets pods have a longer grace than their own.
  - apiGroups: [batch]
    resources: [jobs, cronjobs]
    verbs: [list, watch, delete, get, patch]
  - apiGroups: [apps]
    resources: [deployments, replicasets, statefulsets]
    verbs: [list, watch, delete, get, patch]
  - apiGroups: [jobset.x-k8s.io]
    resources: [jobsets]
    verbs: [list, watch, delete, get, patch]
  - apiGroups: [kubeflow.org, trainer.kubeflow.org]
    resources: [pytorchjobs, mpijobs, tfjobs, trainjobs]
    verbs: [list, watch, delete, get, patch]
  - apiGroups: [ray.io]
    resources: [rayjobs, rayclusters]
    verbs: [list, watch, delete, get, patch]
  # Whatever else owns pods in the same namespaces. Unless the workload is a Job, the head has to
  # read a pod's owner to know that the pod is not the workload's.
  - apiGroups: [apps]
    resources: [daemonsets]
    verbs: [list, watch]
  - apiGroups: [kubeflow.org, ray.io, argoproj.io, batch.volcano.sh, leaderworkerset.x-k8s.io]
    resources: [notebooks, rayservices, workflows, rollouts, jobs, leaderworkersets]
    verbs: [list, watch]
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
# A pod that vanishes from a node that is not ready may still run, and the uid of kube-system tells
# one cluster from another. These are in no namespace, so this binding stays as it is.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: allstop-head-nodes
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list]
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: [kube-system]
    verbs: [get]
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
