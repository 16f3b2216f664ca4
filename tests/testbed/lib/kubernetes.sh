# shellcheck shell=bash disable=SC2154 # select_node sets name
# A control plane, and a minimal worker to compare nodeupd's with.

# run_in_node FUNCTION ARGUMENT...: quiet unless it fails.
run_in_node() {
    local output
    output=$(in_node timeout 900 bash -euc "$(declare -f "$1"); $1 \"\$@\"" - "${@:2}" 2>&1 </dev/null) && return
    in_node journalctl --no-pager --lines 40 </dev/null >&2 || true
    die "$1 failed on $name: $(tail -n 20 <<<"$output")"
}

# join_node NAME CONTROL_PLANE
join_node() {
    local ca kubeconfig address
    ca=$(cmd_exec "$2" cat /etc/kubernetes/pki/ca.crt </dev/null)
    kubeconfig=$(cmd_exec "$2" kubeadm kubeconfig user --org system:nodes --client-name "system:node:$1" \
        --config /etc/kubernetes/kubeadm.yaml </dev/null)
    select_existing_node "$1"
    address=$(node_address)
    in_node test -d /opt/testbed </dev/null || die "node $1 was started before 'prepare kubernetes'"
    in_node mkdir -p /etc/kubernetes </dev/null
    in_node dd status=none of=/etc/kubernetes/ca.crt <<<"$ca"
    in_node dd status=none of=/etc/kubernetes/kubelet.conf <<<"$kubeconfig"
    run_in_node start_kubelet "$address" "$POD_NET.${address##*.}.0/24"
    cmd_exec "$2" kubectl wait "node/$1" --for create --timeout 300s </dev/null >/dev/null
    cmd_exec "$2" kubectl wait "node/$1" --for condition=Ready --timeout 300s </dev/null >/dev/null
}

# start_control_plane ADDRESS: runs inside the node.
start_control_plane() {
    local pki=/etc/kubernetes/pki
    # On a starved host the components give up on their own start-up deadlines, so they get more tries.
    local run=(systemd-run --property Restart=on-failure --property RestartSec=1 --property TimeoutStartSec=300)
    cp -s /opt/testbed/bin/kube{ctl,adm} /usr/local/bin
    mkdir -p /etc/kubernetes
    cat >/etc/kubernetes/kubeadm.yaml <<END
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: $1}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: $(kubeadm version --output short)
encryptionAlgorithm: ECDSA-P256
networking: {serviceSubnet: 10.79.0.0/24}
END
    kubeadm init phase certs all --config /etc/kubernetes/kubeadm.yaml
    kubeadm init phase kubeconfig all --config /etc/kubernetes/kubeadm.yaml
    install -D /etc/kubernetes/super-admin.conf /root/.kube/config
    "${run[@]}" --unit etcd --service-type notify /opt/testbed/bin/etcd --data-dir /var/lib/etcd --unsafe-no-fsync
    "${run[@]}" --no-block --unit kube-apiserver --service-type notify /opt/testbed/bin/kube-apiserver \
        --advertise-address "$1" --etcd-servers http://127.0.0.1:2379 --service-cluster-ip-range 10.79.0.0/24 \
        --authorization-mode Node,RBAC --enable-admission-plugins NodeRestriction --enable-bootstrap-token-auth \
        --allow-privileged --client-ca-file $pki/ca.crt --kubelet-preferred-address-types InternalIP \
        --tls-cert-file $pki/apiserver.crt --tls-private-key-file $pki/apiserver.key \
        --kubelet-client-certificate $pki/apiserver-kubelet-client.crt --kubelet-client-key $pki/apiserver-kubelet-client.key \
        --service-account-issuer "https://$1:6443" --service-account-key-file $pki/sa.pub \
        --service-account-signing-key-file $pki/sa.key
    until curl --fail --silent --max-time 10 --cacert $pki/ca.crt "https://$1:6443/readyz" >/dev/null; do sleep 0.5; done
    kubectl create clusterrolebinding kubelet-api --clusterrole system:kubelet-api-admin --user kube-apiserver-kubelet-client
    "${run[@]}" --unit kube-scheduler /opt/testbed/bin/kube-scheduler --kubeconfig /etc/kubernetes/scheduler.conf --leader-elect=false
    "${run[@]}" --unit kube-controller-manager /opt/testbed/bin/kube-controller-manager \
        --kubeconfig /etc/kubernetes/controller-manager.conf --leader-elect=false --use-service-account-credentials \
        --root-ca-file $pki/ca.crt --service-account-private-key-file $pki/sa.key \
        --cluster-signing-cert-file $pki/ca.crt --cluster-signing-key-file $pki/ca.key
    kubectl wait --for create serviceaccount/default --timeout 300s
}

# start_kubelet ADDRESS POD_CIDR: runs inside the node.
start_kubelet() {
    local image
    mkdir -p /etc/containerd /etc/cni/net.d /opt/cni/bin /etc/kubernetes/manifests
    cp -s /opt/testbed/bin/{containerd*,ctr,runc,kubelet} /usr/local/bin
    cp -s /opt/testbed/cni/* /opt/cni/bin
    cat >/etc/cni/net.d/10-testbed.conflist <<END
{"cniVersion": "1.0.0", "name": "testbed", "plugins": [{"type": "bridge", "isGateway": true,
  "ipam": {"type": "host-local", "subnet": "$2", "routes": [{"dst": "10.76.0.0/14"}]}}]}
END
    cat >/etc/containerd/config.toml <<END
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "testbed.invalid/pause:1"
restrict_oom_score_adj = true
cni = { bin_dir = "/opt/cni/bin" }
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options = { SystemdCgroup = true }
END
    cat >/etc/kubernetes/kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {x509: {clientCAFile: /etc/kubernetes/ca.crt}}
cgroupDriver: systemd
staticPodPath: /etc/kubernetes/manifests
END
    cat >/etc/systemd/system/containerd.service <<END
[Service]
Type=notify
ExecStart=/usr/local/bin/containerd
Delegate=yes
KillMode=process
END
    cat >/etc/systemd/system/kubelet.service <<END
[Unit]
Requires=containerd.service
After=containerd.service
[Service]
ExecStart=/usr/local/bin/kubelet --config /etc/kubernetes/kubelet.yaml --kubeconfig /etc/kubernetes/kubelet.conf --node-ip $1
Restart=always
RestartSec=1
[Install]
WantedBy=multi-user.target
END
    systemctl enable --now kubelet
    for image in /opt/testbed/images/*.tar; do ctr --namespace k8s.io images import "$image"; done
}
