apiVersion: apps/v1
kind: Deployment
metadata: {name: nodeupd-controller, namespace: nodeupd-system}
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: nodeupd-controller}
  template:
    metadata:
      labels: {app.kubernetes.io/name: nodeupd-controller}
    spec:
      serviceAccountName: nodeupd-controller
      priorityClassName: system-cluster-critical
      # Whoever is root on its node has its permissions. Where the control plane has no Nodes, select others that you
      # trust, by a label that a kubelet cannot set.
      nodeSelector: {node-role.kubernetes.io/control-plane: ""}
      tolerations:
        - {key: node-role.kubernetes.io/control-plane, operator: Exists}
        - {key: node.cloudprovider.kubernetes.io/uninitialized, operator: Exists}
        - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoSchedule}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: nodeupd-controller}
      # So that it has the instance's role, and needs neither the pod network nor cluster DNS. It listens on no port.
      hostNetwork: true
      dnsPolicy: Default
      enableServiceLinks: false
      containers:
        - name: controller
          # packaging/image builds it. Put the name here under which you have pushed it.
          image: registry.invalid/nodeupd:0.1.0
          args: [controller]
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
          resources:
            requests: {cpu: 50m, memory: 64Mi}
            limits: {memory: 256Mi}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
