apiVersion: node.eks.aws/v1alpha1
kind: NodeConfig
spec:
  cluster:
    name: shop
    apiServerEndpoint: https://api.invalid
    certificateAuthority: |
      Y2VydGlmaWNhdGUg
      YXV0aG9yaXR5
    cidr: 10.100.0.0/16
  containerd:
    config: |
      [debug]
      level = "warn"
  instance:
    environment:
      default:
        GREETING: Grüße, привет, 你好 🙂
  kubelet:
    config:
      maxPods: 58
      kubeReserved:
        memory: 512Mi
    flags:
    - --node-labels=team=payments
    - --register-with-taints=dedicated=batch:NoSchedule
    maxPodsExpression: max_pods + 2
