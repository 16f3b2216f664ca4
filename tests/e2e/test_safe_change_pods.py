"""Static pods and certificates on a running worker. These tests share one node."""

import json
import ssl
from datetime import timedelta

import pytest

from observe import codes, diagnosed, join, runs
from standins import wait_for

KUBECONFIG = "/var/lib/kube-proxy/kubeconfig"
SERVING = "/srv/kubernetes/kubelet-server.crt"
STARTS = "/var/log/reader/starts"
# As kube-proxy does, it reads its kubeconfig once.
READER = "sha256sum </config/kubeconfig >>/log/starts; trap exit TERM; sleep inf & wait"


def set_static_pod(worker, script):
    paths = {"config": "/var/lib/kube-proxy", "log": "/var/log/reader"}
    container = {
        "name": "reader",
        "image": "testbed.invalid/busybox:1",
        "command": ["sh", "-c", script],
        "volumeMounts": [{"name": name, "mountPath": f"/{name}"} for name in paths],
    }
    volumes = [{"name": name, "hostPath": {"path": path}} for name, path in paths.items()]
    spec = {"containers": [container], "volumes": volumes, "hostNetwork": True}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "reader"}, "spec": spec}
    path = "/etc/kubernetes/manifests/reader.yaml"
    worker.config["FileAssets"] = [{"name": "reader", "path": path, "content": json.dumps(pod)}]


def starts(worker):
    return worker.node.attempt(f"cat {STARTS}").stdout.splitlines()


def served(worker):
    return ssl.PEM_cert_to_DER_cert(ssl.get_server_certificate((worker.node.address, 10250)))


@pytest.fixture(scope="module")
def worker(cluster):
    with cluster.worker("pods") as worker:
        worker.configure("[daemon]\npoll_seconds = 1\n")
        worker.use_store("file")
        set_static_pod(worker, READER)
        with diagnosed(worker):
            join(worker)
            wait_for("the static pod to start", lambda: starts(worker))
        yield worker


def test_certificate_that_cannot_be_renewed_is_reported_early(worker):
    listed = {entry["name"]: entry for entry in worker.status()["certificates"]}
    assert {"kubelet", "kubelet-server", "kube-proxy", "/srv/kubernetes/ca.crt"} <= listed.keys()
    assert "certificate-expiring" not in codes(worker.status())

    # Certificates are backdated by 48 hours, so this one is in the last fifth of its life.
    worker.age_certificate("kubelet-server", timedelta(hours=6))
    warning = worker.wait_for_problem("certificate-expiring")
    assert "kubelet-server" in warning["message"]
    assert "Replace the instance" in warning["hint"]
    assert worker.wait_for_state("ready")["certificates"][0]["name"] == "kubelet-server"
    assert worker.controller.requests[-1].status == 409
    assert len(starts(worker)) == 1


def test_renewed_certificates_reach_kubelet_and_a_static_pod_in_spite_of_a_crash(worker):
    old, before, containerd = served(worker), starts(worker), runs(worker, "containerd")
    worker.controller.is_ready = lambda _: False
    worker.node.run("systemctl stop nodeupd")
    for name in ("kubelet-server", "kube-proxy"):
        worker.age_certificate(name, timedelta(hours=5))
    # The kill comes while kubelet is checked: the files are written, and the pod has not been restarted.
    worker.node.run("""
        pid() { systemctl show --value --property MainPID kubelet; }
        old=$(pid); systemctl start --no-block nodeupd
        while [[ $(pid) == @($old|0) ]]; do sleep 0.1; done
        sleep 1; systemctl kill --signal KILL nodeupd
    """)
    wait_for("the pod to restart", lambda: starts(worker) != before)
    worker.wait_for_status("the renewal", lambda now: (now["state"], codes(now)) == ("ready", []))
    assert old != served(worker) == ssl.PEM_cert_to_DER_cert(worker.node.read(SERVING))
    assert set(starts(worker)[len(before) :]) == {worker.node.run(f"sha256sum <{KUBECONFIG}").strip()}
    assert starts(worker)[-1] not in before
    assert runs(worker, "containerd") == containerd


def test_while_paused_a_certificate_is_renewed_and_nothing_else_is_touched(worker):
    before, units, edited = starts(worker), runs(worker), "/etc/sysconfig/kubelet"
    worker.controller.is_ready = lambda _: False
    last_change = worker.status()["lastChange"]
    worker.node.run(f"nodeupd pause; echo '# by hand' >>{edited}; systemctl stop logrotate.timer")
    worker.age_certificate("kube-proxy", timedelta(hours=5))
    status = worker.wait_for_status("the renewal", lambda now: now["lastChange"] != last_change)
    assert status["lastChange"]["changed"] == ["certificate:kube-proxy", f"file:{KUBECONFIG}"]
    assert starts(worker) == [*before, worker.node.run(f"sha256sum <{KUBECONFIG}").strip()]
    assert worker.node.read(edited).endswith("# by hand\n")
    assert (runs(worker), worker.node.unit("logrotate.timer", "ActiveState")) == (units, "inactive")
    worker.node.run("nodeupd resume")
    worker.wait_for_state("ready")


def test_static_pod_that_does_not_come_back_is_rolled_back(worker):
    before = starts(worker)
    set_static_pod(worker, "exit 1")
    worker.publish()
    assert "static pod" in worker.wait_for_problem("change-held")["message"]
    assert starts(worker) == before

    assert not worker.node.succeeds("nodeupd apply --allow-disruption")
    assert "reader" in worker.wait_for_problem("rolled-back")["message"]
    assert starts(worker) == [*before, before[-1]]
