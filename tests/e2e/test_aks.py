"""A stock Debian node joins from an AKS node config. One node goes through the refusals, and then joins."""

import base64
import json
import ssl
from datetime import timedelta

import pytest
from cryptography import x509

from standins import Node, token_join, wait_for
from standins.clouds.metadata import AzureMetadata
from standins.cluster import PODS
from standins.pki import Authority
from standins.testbed import DIST

CONFIG = "/opt/azure/containers/aks-node-controller-config.json"
RESULT = "/var/log/azure/aks/provision.json"
MARKER = "/opt/azure/containers/provision.complete"
POLICIES = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies"
BINDINGS = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings"
ENDPOINTS = ("NODEUPD_METADATA_ENDPOINT", "AWS_EC2_METADATA_SERVICE_ENDPOINT", "AWS_ENDPOINT_URL")
LABELS = {"kubernetes.azure.com/role": "agent", "kubernetes.azure.com/mode": "user"}
CLIENT_SECRET = "marker-client-secret"
FLAGS = {
    "--anonymous-auth": "false",
    "--authentication-token-webhook": "true",
    "--authorization-mode": "Webhook",
    "--client-ca-file": "/etc/kubernetes/certs/ca.crt",
    "--cloud-config": "/etc/kubernetes/azure.json",
    "--cloud-provider": "external",
    "--eviction-hard": "memory.available<10Mi,nodefs.available<1%",
    "--image-gc-high-threshold": "100",
    "--max-pods": "47",
    "--protect-kernel-defaults": "true",
    "--register-with-taints": "dedicated=batch:NoSchedule",
    "--resolv-conf": "/run/systemd/resolve/resolv.conf",
    "--rotate-certificates": "true",
    "--tls-cert-file": "/etc/kubernetes/certs/kubeletserver.crt",
    "--tls-private-key-file": "/etc/kubernetes/certs/kubeletserver.key",
}


def encoded(text):
    return base64.b64encode(text.encode()).decode()


def node_config(cluster, token, *, ca=None, labels=LABELS, flags=FLAGS):
    return {
        "version": "v1",
        # Older than the kubelet that is installed, which no longer has --cloud-config.
        "kubernetes_version": "1.33.2",
        "kubernetes_ca_cert": encoded(ca or cluster.authority.pem),
        "api_server_config": {"api_server_name": f"api.internal.{cluster.name}"},
        "bootstrapping_config": {"tls_bootstrapping_token": token},
        "auth_config": {"service_principal_id": "client", "service_principal_secret": encoded(CLIENT_SECRET)},
        "cluster_config": {"location": "westeurope", "use_instance_metadata": True},
        "kubelet_config": {"kubelet_flags": flags, "kubelet_node_labels": labels},
        "custom_linux_os_config": {
            "sysctl_config": {"net_ipv4_tcp_fin_timeout": 47},
            "ulimit_config": {"no_file": "4096"},
        },
        "is_kata": True,
    }


@pytest.fixture(scope="module")
def worker(cluster):
    with cluster.worker("aks") as fresh:
        values = {
            "/metadata/instance/compute": json.dumps({"vmId": "vm-1", "resourceId": "/subscriptions/lab/vm-1"}),
            "/metadata/instance/network/interface/0/ipv4/ipAddress/0/privateIpAddress": fresh.node.address,
        }
        fresh.metadata = fresh.add(AzureMetadata(values))
        fresh.node.run(f"echo NODEUPD_METADATA_ENDPOINT={fresh.metadata.url} >>/etc/environment")
        fresh.configure(token_join.stock_settings(cluster.release, fresh.assets))
        fresh.node.write(CONFIG, "", "600")
        fresh.install_deb()
        yield fresh
    cluster.api("DELETE", f"/api/v1/nodes/{fresh.node.name}")


@pytest.fixture(scope="module")
def token(cluster):
    return token_join.create_token(cluster)


def provision(worker, config, error):
    """Write a config, and wait as `provision-wait` does, for a result whose error starts like this."""
    worker.node.run(f"rm -f {RESULT} {MARKER}")
    worker.node.write(CONFIG, json.dumps(config), "600")

    def result():
        found = json.loads(worker.node.attempt(f"test -e {MARKER} && cat {RESULT}").stdout or "null")
        assert not (found and error and found["ExitCode"] == "0"), "a refused node reported success"
        # The pass that was running may still end with the cause before.
        return found if found and found["Error"].partition(":")[0] == error else None

    return wait_for(f"provisioning to end with {error!r}", result)


def assert_refused(worker, config, code, exit_code, cause):
    result = provision(worker, config, code)
    assert result["ExitCode"] == exit_code
    assert cause in result["Error"]
    assert cause in worker.wait_for_problem(code)["message"]
    assert worker.status()["state"] in ("failed", "working")
    assert worker.cluster.node(worker.node.name) is None


def test_a_reserved_label_is_refused_before_anything_changes(cluster, worker, token):
    config = node_config(cluster, token, labels={"node-role.kubernetes.io/agent": ""})
    assert_refused(worker, config, "label-forbidden", "34", "node-role.kubernetes.io/agent")
    assert not worker.node.exists("/etc/kubernetes")


def test_a_wrong_ca(cluster, worker, token):
    config = node_config(cluster, token, ca=Authority.create("another cluster").pem)
    assert_refused(worker, config, "api-server-untrusted", "51", "UnknownIssuer")


def test_an_expired_token(cluster, worker):
    expired = token_join.create_token(cluster, lifetime=-timedelta(hours=1))
    assert_refused(worker, node_config(cluster, expired), "token-rejected", "30", expired.partition(".")[0])


def test_a_label_that_only_the_cluster_refuses(cluster, worker, token):
    label, metadata = "example.com/billing", {"name": "aks-labels"}
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["nodes"]}
    validation = {"expression": f"!has(object.metadata.labels) || !('{label}' in object.metadata.labels)"}
    policy = {"matchConstraints": {"resourceRules": [rule]}, "validations": [validation | {"message": "ask finance"}]}
    binding = {"policyName": "aks-labels", "validationActions": ["Deny"]}
    cluster.api("POST", POLICIES, {"metadata": metadata, "spec": policy})
    cluster.api("POST", BINDINGS, {"metadata": metadata, "spec": binding})
    probe = json.dumps({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "probe", "labels": {label: "a"}}})
    create = "kubectl create --dry-run=server --filename -"
    wait_for("the policy", lambda: "ask finance" in cluster.control_plane.attempt(create, probe.encode()).stderr)

    config = node_config(cluster, token, labels=LABELS | {label: "a"})
    assert_refused(worker, config, "label-forbidden", "34", "ask finance")


def test_the_node_joins_and_runs_a_pod(cluster, worker, token):
    node, name = worker.node, worker.node.name
    assert provision(worker, node_config(cluster, token), "")["ExitCode"] == "0"
    status = worker.wait_for_state("ready")
    assert all(part in json.dumps(status["problems"]) for part in ("is_kata", "--cloud-config", "--resolv-conf"))

    requests = cluster.api("GET", token_join.REQUESTS)["items"]
    user = f"system:bootstrap:{token.partition('.')[0]}"
    assert any(it["spec"]["username"] == user and it["status"].get("certificate") for it in requests)
    cluster.wait_until_ready(name)
    registered = cluster.node(name)
    assert LABELS.items() <= registered["metadata"]["labels"].items()
    assert {"key": "dedicated", "value": "batch", "effect": "NoSchedule"} in registered["spec"]["taints"]
    assert registered["status"]["capacity"]["pods"] == "47"
    assert {"type": "InternalIP", "address": node.address} in registered["status"]["addresses"]

    pod = cluster.start_pod(name, "echo hello")
    assert wait_for("the pod to print", lambda: cluster.api("GET", f"{PODS}/{pod}/log")) == "hello\n"

    served = ssl.get_server_certificate((node.address, 10250))
    assert x509.load_pem_x509_certificate(served.encode()).issuer.rfc4514_string() == f"CN={name}"
    assert node.read("/proc/sys/net/ipv4/tcp_fin_timeout") == "47\n"
    assert node.unit("containerd", "LimitNOFILE") == "4096"
    assert json.loads(node.read("/etc/kubernetes/azure.json"))["aadClientSecret"] == CLIENT_SECRET
    private = "/etc/kubernetes/azure.json /etc/kubernetes/certs/*.key /var/lib/kubelet/bootstrap-kubeconfig"
    assert set(node.run(f"stat --format %a {private}").split()) == {"600"}
    said = json.dumps([status, worker.journal(), node.read(RESULT)])
    assert not any(secret in said for secret in (CLIENT_SECRET, token.partition(".")[2]))


def test_a_joined_node_needs_neither_its_token_nor_an_answer(cluster, worker, token):
    token_join.delete_token(cluster, token)
    worker.shell("nodeupd apply")
    assert worker.status()["state"] == "ready"

    worker.metadata.stop()
    worker.node.run(f"rm {RESULT}; sed -i 's/^{cluster.control_plane.address} /127.0.0.1 /' /etc/hosts")
    worker.node.reboot()
    assert worker.wait_for_state("ready", "degraded", "failed")["state"] == "ready"
    assert json.loads(wait_for("the result", lambda: worker.node.attempt(f"cat {RESULT}").stdout))["ExitCode"] == "0"


@pytest.mark.vm
def test_swap_and_huge_pages_on_a_kernel_of_its_own(cluster):
    """It is given no containerd or kubelet, which are slow under emulation, so the apply fails after the kernel."""
    config = node_config(cluster, "abcdef.0123456789abcdef") | {"cluster_config": {}}
    # Making a key for a serving certificate is slow there too.
    config["kubelet_config"] = {"kubelet_config_file_config": {"server_tls_bootstrap": True}}
    config["custom_linux_os_config"] = {
        "sysctl_config": {"vm_max_map_count": 262144},
        "enable_swap_config": True,
        "swap_file_size": 32,
        "transparent_hugepage_support": "madvise",
        "transparent_defrag": "defer",
    }
    with Node.boot("aks-vm", f"{DIST}:/opt/dist", command="vm") as node:
        node.write(CONFIG, json.dumps(config), "600")
        closed = " ".join(f"{name}=http://127.0.0.1:1" for name in ENDPOINTS)
        assert not node.succeeds(f"{closed} /opt/dist/nodeupd apply")
        assert "containerd.service" in json.loads(node.read(RESULT))["Error"]
        assert node.read("/proc/swaps").split()[5:8] == ["/swapfile.nodeupd", "file", "31996"]
        assert node.run("stat --format %a /swapfile.nodeupd") == "600\n"
        assert "[madvise]" in node.read("/sys/kernel/mm/transparent_hugepage/enabled")
        assert "[defer]" in node.read("/sys/kernel/mm/transparent_hugepage/defrag")
        assert node.read("/proc/sys/vm/max_map_count") == "262144\n"
        assert node.read("/proc/sys/net/ipv4/neigh/default/gc_thresh1") == "4096\n"
