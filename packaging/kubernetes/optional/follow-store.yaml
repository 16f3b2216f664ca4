# For `nodeupd controller --follow-store`, which publishes revisions and removes old ones.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: nodeupd-follow-store, namespace: nodeupd-system}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: nodeupd-follow-store, namespace: nodeupd-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: nodeupd-follow-store}
subjects:
  - {kind: ServiceAccount, name: nodeupd-controller, namespace: nodeupd-system}
