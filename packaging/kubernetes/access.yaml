# The namespace, and all that the controller may do.
apiVersion: v1
kind: Namespace
metadata:
  name: nodeupd-system
  labels:
    # For the controller's hostNetwork.
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: nodeupd-controller, namespace: nodeupd-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: nodeupd-controller}
rules:
  # Labels, assignments and cordons.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch, patch]
  # Drains.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  # kubelet's certificates. These two signers issue none but a node's.
  - apiGroups: [certificates.k8s.io]
    resources: [certificatesigningrequests]
    verbs: [list, watch]
  - apiGroups: [certificates.k8s.io]
    resources: [certificatesigningrequests/approval]
    verbs: [patch]
  - apiGroups: [certificates.k8s.io]
    resources: [signers]
    resourceNames: [kubernetes.io/kube-apiserver-client-kubelet, kubernetes.io/kubelet-serving]
    verbs: [approve]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: nodeupd-controller}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: nodeupd-controller}
subjects:
  - {kind: ServiceAccount, name: nodeupd-controller, namespace: nodeupd-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: nodeupd-controller, namespace: nodeupd-system}
rules:
  # RBAC cannot limit `create` to a name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [nodeupd-controller]
    verbs: [get, update]
  # Groups.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, watch, patch]
  # Letting a node read its revision. The controller can grant only what it has itself.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [roles, rolebindings]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: nodeupd-controller, namespace: nodeupd-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: nodeupd-controller}
subjects:
  - {kind: ServiceAccount, name: nodeupd-controller, namespace: nodeupd-system}
---
# Events about Nodes are kept in `default`.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: nodeupd-controller, namespace: default}
rules:
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: nodeupd-controller, namespace: default}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: nodeupd-controller}
subjects:
  - {kind: ServiceAccount, name: nodeupd-controller, namespace: nodeupd-system}
