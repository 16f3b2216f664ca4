apiVersion: eksctl.io/v1alpha5
kind: ClusterConfig
metadata:
  name: shop
  region: eu-west-1
nodeGroups:
  - name: batch
    instanceType: m6i.xlarge
    maxPodsPerNode: 58
    labels:
      team: payments
    taints:
      - {key: dedicated, value: batch, effect: NoSchedule}
    kubeletExtraConfig:
      shutdownGracePeriod: 2m
    preBootstrapCommands:
      - mkdir -p /var/scratch
managedNodeGroups:
  - name: web
    maxPodsPerNode: 110
