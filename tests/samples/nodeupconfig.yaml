Assets:
  amd64:
  - 1111111111111111111111111111111111111111111111111111111111111111@https://mirror.invalid/kubelet
  - 2222222222222222222222222222222222222222222222222222222222222222@https://mirror.invalid/containerd-2.2.4-linux-amd64.tar.gz
  - 3333333333333333333333333333333333333333333333333333333333333333@https://mirror.invalid/runc.amd64
CAs:
  kubernetes-ca: |
    -----BEGIN CERTIFICATE-----
    AA==
    -----END CERTIFICATE-----
ClusterName: shop.example
FileAssets:
- name: motd
  path: /etc/motd
  mode: "0644"
  content: |
    Grüße, привет, 你好, مرحبا 🙂
- name: packed
  isBase64: true
  content: |
    b25lIHR3byB0aHJl
    ZSBmb3VyCg==
Hooks:
- - name: greet
    before: [kubelet.service]
    manifest: |
      Type=oneshot
      ExecStart=/bin/echo 你好
KeypairIDs:
  kubernetes-ca: "1"
KubeletConfig:
  evictionHard: memory.available<100Mi,nodefs.available<10%
  kubeReserved:
    cpu: 100m
    memory: 256Mi
  kubeconfigPath: /var/lib/kubelet/kubeconfig
  maxPods: 58
  shutdownGracePeriod: 30s
  taints:
  - dedicated=batch:NoSchedule
KubernetesVersion: 1.34.0
configStore:
  keypairs: file:///srv/store/pki
  secrets: file:///srv/store/secrets
containerdConfig:
  configAdditions:
    debug.level: warn
  runc:
    version: 1.3.5
  sandboxImage: pause.invalid/pause:1
  version: 2.2.4
sysctlParameters:
- vm.swappiness=10
