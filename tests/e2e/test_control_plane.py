"""A control plane that nodeupd alone sets up. These tests share one, in place of the test bed's."""

import json
import socket
import ssl
from contextlib import suppress
from datetime import timedelta

import pytest

from observe import diagnosed, differences, disk, join, launch, runs
from standins import wait_for
from standins.control_plane import KopsCluster
from standins.images import COMPONENTS
from standins.kops_control_plane import ROLE_LABEL

STATIC_PODS = (*COMPONENTS, "etcd-manager-main", "etcd-manager-events", "kops-channels")
KEY_FOLDERS = "/srv/kubernetes /etc/kubernetes /var/lib/kops /var/lib/kube*/kubeconfig /root/.kube/config"


def containers(cluster, name):
    """Each container's ID and count of restarts, once all in the static pod are ready."""
    with suppress(OSError):  # the API server is not up yet
        pod = cluster.api("GET", f"/api/v1/namespaces/kube-system/pods/{name}-{cluster.plane.instance_id}")
        statuses = pod["status"].get("containerStatuses", []) if pod else []
        if all(status["ready"] for status in statuses):
            return {status["containerID"]: status["restartCount"] for status in statuses}
    return None


def static_pods(cluster):
    return {name: wait_for(f"{name} to be ready", lambda name=name: containers(cluster, name)) for name in STATIC_PODS}


def keys(plane):
    return plane.node.run(f"find {KEY_FOLDERS} -type f -exec sha256sum {{}} + | sort")


@pytest.fixture(scope="module")
def cluster():
    with KopsCluster.start() as cluster:
        with diagnosed(cluster.plane):
            launch(cluster.plane)
            cluster.plane.wait_for_state("ready")
            static_pods(cluster)
            cluster.wait_until_ready(cluster.plane.instance_id)
            wait_for(
                "a service account", lambda: cluster.api("GET", "/api/v1/namespaces/default/serviceaccounts/default")
            )
        yield cluster


def test_kubectl_works_with_the_admin_kubeconfig(cluster):
    assert cluster.control_plane.run("command -v kubectl") == "/usr/local/bin/kubectl\n"
    name, state, *_ = cluster.kubectl(f"get nodes --no-headers {cluster.plane.instance_id}").split()
    assert (name, state) == (cluster.plane.instance_id, "Ready")
    user = json.loads(cluster.kubectl("--kubeconfig /var/lib/kubectl/kubeconfig auth whoami --output json"))
    assert user["status"]["userInfo"]["username"] == "kubecfg"
    assert "system:masters" in user["status"]["userInfo"]["groups"]


def test_everything_came_from_the_store_and_nothing_is_wrong(cluster):
    plane = cluster.plane
    assert plane.aws.seen("/pki/private/kubernetes-ca/keyset.yaml")[0].status == 200
    assert plane.controller.requests == []
    assert [problem for problem in plane.status()["problems"] if problem["severity"] == "error"] == []
    assert ROLE_LABEL in [taint["key"] for taint in cluster.node(plane.instance_id)["spec"]["taints"]]


@pytest.mark.parametrize(
    ("component", "port", "name"),
    [
        ("kube-apiserver", 443, "api.internal.lab.example.com"),
        ("kube-controller-manager", 10257, "kube-controller-manager.kube-system.svc.cluster.local"),
        ("kube-scheduler", 10259, "kube-scheduler.kube-system.svc.cluster.local"),
    ],
)
def test_component_serves_the_certificate_that_nodeupd_issued(cluster, component, port, name):
    node = cluster.control_plane

    def handshake():
        with suppress(ConnectionError), socket.create_connection((node.address, port)) as connection:
            context = cluster.authority.client_context("CN=tests")
            with context.wrap_socket(connection, server_hostname=name) as verified:
                return verified.getpeercert(binary_form=True)
        return None

    written = node.read(f"/srv/kubernetes/{component}/server.crt")
    assert wait_for(f"{component} to listen", handshake) == ssl.PEM_cert_to_DER_cert(written)


def test_worker_joins_and_runs_the_pod_of_a_deployment(cluster, worker):
    join(worker)
    assert f"{worker.instance_id} Ready" in " ".join(cluster.kubectl("get nodes").split())
    assert sorted(worker.controller.issued) == ["kube-proxy", "kubelet", "kubelet-server"]

    # The controller manager has to make this pod, and the scheduler to keep it off the control plane.
    command = ["sh", "-c", "trap exit TERM; sleep inf & wait"]
    pod = {
        "containers": [{"name": "main", "image": "testbed.invalid/busybox:1", "command": command}],
        "tolerations": [{"key": "node.cloudprovider.kubernetes.io/uninitialized", "operator": "Exists"}],
    }
    labels = {"app": "scheduled"}
    spec = {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}}
    cluster.api("POST", "/apis/apps/v1/namespaces/default/deployments", {"metadata": {"name": "app"}, "spec": spec})
    query = "/api/v1/pods?labelSelector=app=scheduled&fieldSelector=status.phase=Running"
    (running,) = wait_for("the deployment's pod", lambda: cluster.api("GET", query)["items"])
    assert running["spec"]["nodeName"] == worker.instance_id

    # Logs need the API server's certificate for kubelets, and the add-on applied with kops-channels' kubeconfig.
    wait_for(
        "the add-on", lambda: cluster.api("GET", "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/kubelet-api")
    )
    assert cluster.run_pod(worker.instance_id, "echo hello") == "hello\n"


def test_second_apply_reissues_and_restarts_nothing(cluster):
    plane = cluster.plane

    def activity():
        return keys(plane), runs(plane), static_pods(cluster), len(plane.assets.requests), plane.status()["lastChange"]

    files, before = disk(plane, ignore=("/mnt", "/root/.kube/cache")), activity()
    assert plane.reload()["state"] == "ready"
    plane.shell("nodeupd apply")
    plane.node.run("systemctl restart nodeupd")
    plane.wait_for_state("ready")
    assert differences(files, disk(plane, ignore=("/mnt", "/root/.kube/cache"))) == []
    assert activity() == before


def test_renewed_certificate_restarts_only_the_pod_that_reads_it(cluster):
    plane, before = cluster.plane, static_pods(cluster)
    kubeconfig, units = plane.node.read("/var/lib/kube-scheduler/kubeconfig"), runs(plane)
    plane.age_certificate("kube-scheduler", timedelta(days=60))
    plane.node.run("systemctl restart nodeupd")
    wait_for("a new scheduler", lambda: containers(cluster, "kube-scheduler") not in (None, before["kube-scheduler"]))
    plane.wait_for_state("ready")
    assert plane.node.read("/var/lib/kube-scheduler/kubeconfig") != kubeconfig
    assert differences(before, static_pods(cluster)) == ["kube-scheduler"]
    assert runs(plane) == units
