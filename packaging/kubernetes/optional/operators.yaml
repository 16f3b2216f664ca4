# Lets the group nodeupd:operators use `nodeupd fleet`. Whoever can publish a revision is root on the nodes that take it.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: nodeupd-operator}
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: nodeupd-operator}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: nodeupd-operator}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "nodeupd:operators"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: nodeupd-operator, namespace: nodeupd-system}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, watch, create, patch]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, create, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: nodeupd-operator, namespace: nodeupd-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: nodeupd-operator}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "nodeupd:operators"}
