"""nodeupd is installed on a worker that kops' nodeup set up, and that runs a pod."""

import time

import pytest

from nodeup import CASES, OWN_UNIT, RUNS, UNITS, Nodeup
from observe import codes, differences, disk, runs
from standins import wait_for

pytestmark = pytest.mark.skipif(not CASES.is_dir(), reason="the conformance cases, with nodeup's texts, are absent")

KEY_FILES = "/var/lib/kube{let,-proxy}/kubeconfig /srv/kubernetes/{ca.crt,kubelet-server.crt,kubelet-server.key}"
SHORTEST_PAUSE = 20


def set_up_by_nodeup(worker, case, store=None):
    """Returns the name of the pod."""
    nodeup = Nodeup(worker, case)
    if store:
        worker.use_store(store)
    worker.publish()
    nodeup.run()
    worker.cluster.wait_until_ready(worker.instance_id)
    assert worker.node.unit(OWN_UNIT, "UnitFileState") == "enabled"
    return worker.cluster.start_pod(worker.instance_id, "true")


def keys(worker):
    return worker.node.run(f"sha256sum {KEY_FILES}")


def workload(worker, pod):
    (status,) = worker.cluster.pod(pod)["status"]["containerStatuses"]
    container = status["containerID"].removeprefix("containerd://")
    (task,) = (line for line in worker.node.run("ctr -n k8s.io tasks list").splitlines() if container in line)
    return task.split(), status["restartCount"]


def all_that_must_stay(worker, pod):
    # kubelet replaces a static pod whose manifest changes in any way.
    manifests = worker.node.run("sha256sum /etc/kubernetes/manifests/*")
    units = runs(worker, "containerd", "kubelet", "kubernetes-iptables-setup")
    return keys(worker), units, workload(worker, pod), manifests


def assert_old_unit_is_retired(worker):
    node = worker.node
    assert not node.exists(f"{UNITS}/{OWN_UNIT}")
    assert OWN_UNIT not in node.run("ls /etc/systemd/system/multi-user.target.wants")
    assert node.unit(OWN_UNIT, "Id") == "nodeupd.service"
    assert node.unit("nodeupd", "UnitFileState") == "enabled"
    daemon = runs(worker, "nodeupd")
    node.run(f"systemctl restart {OWN_UNIT}")
    assert runs(worker, "nodeupd") != daemon
    assert node.read(RUNS) == "ran\n"


@pytest.mark.parametrize("case", ["minimal-aws.nodes", "v1.35.minimal-aws.nodes"])
def test_node_with_a_store_is_taken_over_undisturbed(worker, cluster, case):
    pod = set_up_by_nodeup(worker, case, store="s3")
    before = all_that_must_stay(worker, pod)
    worker.install_deb()
    assert worker.wait_for_state("ready", "degraded", "failed")["state"] == "ready"
    assert all_that_must_stay(worker, pod) == before
    assert [request.name for request in worker.assets.requests + worker.controller.requests] == []

    assert_old_unit_is_retired(worker)
    assert worker.reload()["state"] == "ready"
    assert all_that_must_stay(worker, pod) == before

    running = runs(worker)
    worker.config["KubeletConfig"]["maxPods"] = 37
    worker.publish()
    wait_for("the new limit", lambda: cluster.node(worker.instance_id)["status"]["capacity"]["pods"] == "37")
    worker.wait_for_state("ready")
    assert differences(running, runs(worker)) == ["kubelet"]
    assert (keys(worker), workload(worker, pod)) == (before[0], before[2])


def test_node_that_kops_controller_refuses_runs_on_until_it_answers(worker, cluster):
    pod = set_up_by_nodeup(worker, "minimal-aws.nodes")
    not_ours = ("/var/lib/dpkg", "/usr/share", "/usr/lib/systemd/catalog", "'/var/lib/kubelet/*_state'")
    before, files, began = all_that_must_stay(worker, pod), disk(worker, not_ours), time.monotonic()
    worker.install_deb()
    status = worker.wait_for_state("ready", "degraded", "failed")
    assert (status["state"], codes(status)) == ("degraded", ["already-registered"])
    shown = worker.node.attempt("nodeupd status")
    assert shown.returncode != 0
    for words in ("kubelet is running", "keeps asking", "cannot manage files, units, packages or certificates"):
        assert words in " ".join(shown.stdout.split())

    touched = differences(files, disk(worker, not_ours))
    assert [path for path in touched if "nodeupd" not in path and OWN_UNIT not in path] == []
    assert all_that_must_stay(worker, pod) == before
    assert cluster.is_ready(worker.instance_id)

    # A slow host only loosens this bound.
    time.sleep(5)
    assert {request.status for request in worker.controller.requests} == {409}
    assert len(worker.controller.requests) <= 1 + (time.monotonic() - began) // SHORTEST_PAUSE

    worker.controller.is_ready = lambda _: False
    status = worker.reload()
    assert (status["state"], "already-registered" in codes(status)) == ("ready", False)
    assert all_that_must_stay(worker, pod) == before
    assert (worker.controller.issued, worker.assets.requests) == ([], [])
    assert_old_unit_is_retired(worker)
