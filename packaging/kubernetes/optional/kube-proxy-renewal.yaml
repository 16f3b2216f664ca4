# For `nodeupd controller --approve-kube-proxy`.
#
# This signer issues client certificates for any user, and for any group but system:masters. The controller approves
# only CN=system:kube-proxy, but whoever steals its token can become an administrator of the cluster.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: nodeupd-kube-proxy-renewal}
rules:
  - apiGroups: [certificates.k8s.io]
    resources: [signers]
    resourceNames: [kubernetes.io/kube-apiserver-client]
    verbs: [approve]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: nodeupd-kube-proxy-renewal}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: nodeupd-kube-proxy-renewal}
subjects:
  - {kind: ServiceAccount, name: nodeupd-controller, namespace: nodeupd-system}
