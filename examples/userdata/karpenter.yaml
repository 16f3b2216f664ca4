apiVersion: karpenter.sh/v1
kind: NodePool
metadata:
  name: batch
spec:
  template:
    metadata:
      labels:
        team: payments
    spec:
      nodeClassRef: {group: karpenter.azure.com, kind: AKSNodeClass, name: tuned}
      taints:
        - {key: dedicated, value: batch, effect: NoSchedule}
      startupTaints:
        - {key: example.com/warming, effect: NoExecute}
      requirements:
        - {key: kubernetes.io/os, operator: In, values: [linux]}
        - {key: kubernetes.io/arch, operator: In, values: [amd64, arm64]}
---
apiVersion: karpenter.azure.com/v1beta1
kind: AKSNodeClass
metadata:
  name: tuned
spec:
  imageFamily: Ubuntu
  osDiskSizeGB: 128
  kubelet:
    cpuManagerPolicy: static
    containerLogMaxSize: 1Gi
  linuxOSConfig:
    sysctls:
      netIPv4TCPKeepaliveTime: 300
