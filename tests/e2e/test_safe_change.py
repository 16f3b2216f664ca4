"""Revisions of a running worker. These tests share one node, and a pod whose container must never restart."""

import gzip
import hashlib
import io
import json
import re
import tarfile
from copy import deepcopy

import pytest

from observe import asset, asset_list, codes, diagnosed, join, on_terminal, runs, wait_for_file
from standins import wait_for
from standins.pki import Authority

NOTE = "/etc/note"
KUBELET = "/usr/local/bin/kubelet"
CHECKPOINT = "/var/lib/kubelet/cpu_manager_state"
AS_NOBODY = "setpriv --reuid nobody --regid nogroup --clear-groups"


@pytest.fixture(scope="module")
def worker(cluster):
    with cluster.worker("safe") as worker:
        worker.use_store("s3")
        with diagnosed(worker):
            join(worker)
        yield worker


@pytest.fixture(scope="module")
def pod(worker, cluster):
    name = cluster.start_pod(worker.instance_id, "true")
    return name, process(worker, name)


@pytest.fixture(autouse=True)
def _pod_is_undisturbed(worker, pod):
    yield
    name, before = pod
    assert process(worker, name) == before


def process(worker, pod):
    """The runtime's word as well as the API server's, which may lag."""
    container, restarts = worker.cluster.container(pod)
    return restarts, worker.node.run(f"ctr -n k8s.io tasks list | grep {container}").split()


def publish(worker):
    """Publish a config that is to take effect, and wait until it has."""
    before = worker.history()["current"]
    worker.publish()
    wait_for("a new revision", lambda: worker.history()["current"] != before)
    return worker.wait_for_state("ready")


def take_back(worker, config):
    worker.config = config
    worker.publish()
    worker.wait_for_state("ready")


def set_note(worker, text):
    worker.config["FileAssets"] = [{"name": "note", "path": NOTE, "content": text}]


def set_kubelet(worker, program):
    digest = hashlib.sha256(program).hexdigest()
    (position,) = (at for at, entry in enumerate(asset_list(worker)) if entry.endswith("/kubelet"))
    asset_list(worker)[position] = f"{digest}@{worker.assets.put(f'/{digest}/kubelet', program)}"
    return digest


def running_kubelet(worker):
    """The digests of the running program and of the installed one."""
    pid = worker.node.unit("kubelet", "MainPID")
    return {line.split()[0] for line in worker.node.run(f"sha256sum /proc/{pid}/exe {KUBELET}").splitlines()}


def wait_for_max_pods(worker, number):
    def capacity():
        return worker.cluster.node(worker.instance_id)["status"]["capacity"]["pods"]

    wait_for(f"a limit of {number} pods", lambda: capacity() == str(number))


def test_new_max_pods_reaches_the_node_and_an_operator_takes_it_back(worker):
    first, containerd = worker.history()["current"], runs(worker, "containerd")
    worker.config["KubeletConfig"]["maxPods"] = 42
    publish(worker)
    wait_for_max_pods(worker, 42)

    assert f"revision {first}" in worker.shell("nodeupd rollback")
    wait_for_max_pods(worker, 110)
    status, history = worker.reload(), worker.history()
    assert (status["state"], codes(status)) == ("degraded", ["rolled-back"])
    assert [(entry["result"], entry["restores"]) for entry in history["revisions"][-2:]] == [
        ("applied", None),
        ("applied", first),
    ]
    assert status["configHash"] == history["revisions"][0]["configHash"]
    assert f"back to revision {first}" in worker.node.run("nodeupd history")
    assert "no revision 99" in worker.node.attempt("exec 2>&1; nodeupd rollback 99").stdout
    assert runs(worker, "containerd") == containerd

    del worker.config["KubeletConfig"]["maxPods"]
    take_back(worker, worker.config)


def test_config_that_makes_kubelet_exit_is_rolled_back_and_not_tried_again(worker, cluster):
    good, before = deepcopy(worker.config), worker.status()["configHash"]
    files = worker.node.run("sha256sum /etc/sysconfig/kubelet /var/lib/kubelet/kubelet.conf")
    worker.config["KubeletConfig"]["featureGates"] = {"NoSuchGate": "true"}
    set_note(worker, "came with the bad config")
    worker.publish()
    # Far more than it takes on a busy host, and far less than waiting for the health check to time out.
    wait_for("the rollback", lambda: "rolled-back" in codes(worker.status()), seconds=60)
    status = worker.wait_for_state("degraded")
    assert status["configHash"] == before
    assert re.search("kubelet.*NoSuchGate", worker.wait_for_problem("rolled-back")["message"])
    assert worker.node.run("sha256sum /etc/sysconfig/kubelet /var/lib/kubelet/kubelet.conf") == files
    assert not worker.node.exists(NOTE)
    assert worker.history()["revisions"][-1]["result"] == "rolled-back"

    running, history = runs(worker), worker.history()
    worker.reload()
    worker.node.run("systemctl restart nodeupd")
    assert codes(worker.wait_for_state("degraded")) == ["rolled-back"]
    take_back(worker, good)
    assert (runs(worker), worker.history()) == (running, history)
    cluster.wait_until_ready(worker.instance_id)


def test_kubelet_binary_is_swapped_and_rolled_back(worker, cluster):
    good, (_, original, _) = deepcopy(worker.config), asset(worker, "kubelet")
    first = worker.history()["current"]
    patched = set_kubelet(worker, cluster.release.programs["kubelet"].file.read_bytes() + b"\n")
    publish(worker)
    assert running_kubelet(worker) == {patched}

    set_kubelet(worker, b"#!/bin/sh\nexit 3\n")
    worker.publish()
    worker.wait_for_problem("rolled-back")
    worker.wait_for_state("degraded")
    assert running_kubelet(worker) == {patched}

    downloads = len(worker.assets.requests)
    worker.shell(f"nodeupd rollback {first}")
    assert running_kubelet(worker) == {original}
    assert len(worker.assets.requests) == downloads
    take_back(worker, good)


def test_containerd_patch_release_is_applied_in_place(worker, cluster):
    packed = cluster.release.programs["containerd"].file
    patched = io.BytesIO()
    with tarfile.open(packed) as old, tarfile.open(fileobj=patched, mode="w") as new:
        for member in old:
            content = old.extractfile(member).read()
            if member.name == "bin/containerd":
                content += b"\n"
                member.size, digest = len(content), hashlib.sha256(content).hexdigest()
            new.addfile(member, io.BytesIO(content))
    archive, (position, *_) = gzip.compress(patched.getvalue(), 0), asset(worker, "containerd")
    url = worker.assets.put(f"/patched/{packed.name}", archive)
    asset_list(worker)[position] = f"{hashlib.sha256(archive).hexdigest()}@{url}"
    publish(worker)
    assert worker.node.run(f"sha256sum /proc/{worker.node.unit('containerd', 'MainPID')}/exe").split()[0] == digest


def test_dropped_hook_and_file_disappear_and_a_replaced_file_comes_back(worker):
    plain, running = deepcopy(worker.config), runs(worker)
    worker.node.write("/etc/theirs", "from the image", "604")
    set_note(worker, "one")
    worker.config["FileAssets"].append({"name": "theirs", "path": "/etc/theirs", "content": "ours"})
    worker.config["Hooks"] = [[{"name": "sleeper", "manifest": "ExecStart=/bin/sleep infinity"}], None]
    publish(worker)
    wait_for("the hook to run", lambda: worker.node.unit("sleeper", "ActiveState") == "active")
    assert (worker.node.read(NOTE), worker.node.read("/etc/theirs")) == ("one", "ours")

    worker.config = plain
    publish(worker)
    assert [worker.node.unit("sleeper", name) for name in ("LoadState", "ActiveState")] == ["not-found", "inactive"]
    assert not worker.node.exists(NOTE)
    assert worker.node.run("stat -c %a /etc/theirs; cat /etc/theirs") == "604\nfrom the image"
    assert runs(worker) == running


def test_new_cpu_manager_policy_is_held_and_then_clears_the_checkpoint(worker):
    def policy():
        return json.loads(worker.node.read(CHECKPOINT))["policyName"]

    plain, running = deepcopy(worker.config), runs(worker)
    worker.config["KubeletConfig"] |= {"cpuManagerPolicy": "static", "kubeReserved": {"cpu": "100m"}}
    set_note(worker, "came with the policy")
    worker.publish()
    message = worker.wait_for_problem("change-held")["message"]
    assert "cpuManagerPolicy" in message
    assert "drain" in message
    assert "cpuManagerPolicy" in worker.shell("nodeupd plan")
    assert not worker.node.succeeds("nodeupd apply")
    assert (runs(worker), policy(), worker.node.exists(NOTE)) == (running, "none", False)

    worker.shell("nodeupd apply --allow-disruption")
    assert (worker.status()["state"], policy(), worker.node.exists(NOTE)) == ("ready", "static", True)

    assert not worker.node.succeeds("nodeupd rollback")
    worker.shell("nodeupd rollback --allow-disruption")
    assert policy() == "none"
    take_back(worker, plain)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"KubernetesVersion": "1.99.0"}, "kubelet's version"),
        ({"CAs": {"kubernetes-ca": Authority.create("another cluster").pem}}, "another cluster's"),
    ],
    ids=["minor-version", "another-ca"],
)
def test_held_change_leaves_the_node_as_it_is(worker, change, words):
    good, running = deepcopy(worker.config), runs(worker)
    worker.config |= change
    worker.publish()
    assert words in worker.wait_for_problem("change-held")["message"]
    take_back(worker, good)
    assert runs(worker) == running


def test_pause_outlasts_a_restart_and_resume_catches_up(worker):
    worker.shell("nodeupd pause")
    set_note(worker, "while paused")
    worker.publish()
    worker.node.run("systemctl restart nodeupd")
    assert "paused" in codes(worker.reload())
    assert not worker.node.exists(NOTE)
    worker.shell("nodeupd resume")
    assert (worker.node.read(NOTE), worker.status()["state"]) == ("while paused", "ready")


def test_report_only_arrives_as_a_file_asset_and_changes_wait_for_the_operator(worker):
    settings = {"name": "s", "path": "/etc/nodeupd/config.d/kops.toml", "content": "[daemon]\nreport_only = true\n"}
    set_note(worker, "one")
    worker.config["FileAssets"].append(settings)
    publish(worker)
    worker.reload()

    set_note(worker, "two")
    worker.config["SysctlParameters"] = ["net.ipv4.tcp_keepalive_time=345"]
    worker.publish()
    worker.wait_for_problem("change-pending")
    screen = on_terminal(worker, "nodeupd plan")
    assert NOTE in screen
    assert re.search(r"\x1b\[32m *\+net.ipv4.tcp_keepalive_time ?= ?345", screen), screen
    assert worker.node.read(NOTE) == "one"
    worker.shell("nodeupd apply")
    assert (worker.node.read(NOTE), worker.node.exists(settings["path"])) == ("two", False)

    set_note(worker, "three")
    worker.publish()
    wait_for_file(worker, NOTE, "three")


def test_following_the_store_is_put_off_by_a_random_delay(worker):
    def follow(seconds):
        worker.configure(f"[daemon]\npoll_seconds = 1\nspread_seconds = {seconds}\n[kops]\nfollow_store = true\n")
        worker.shell("nodeupd apply")

    before = worker.node.read(NOTE)
    follow(10**9)
    set_note(worker, "followed")
    worker.publish_config()
    passes = worker.wait_for_status("a delay", lambda now: "change-pending" in codes(now))["passes"]
    worker.wait_for_status("another poll", lambda now: now["passes"] > passes)
    assert worker.node.read(NOTE) == before
    worker.shell("nodeupd apply")
    assert worker.node.read(NOTE) == "followed"

    follow(2)
    set_note(worker, "followed soon")
    worker.publish_config()
    wait_for_file(worker, NOTE, "followed soon")


def test_only_one_process_applies_at_a_time(worker):
    set_note(worker, "from the first")
    worker.node.run("systemctl stop nodeupd")
    worker.publish()
    with worker.aws.hold("nodeupconfig.yaml") as first:
        worker.node.run("systemd-run --unit first nodeupd apply")
        first.wait()
        second = worker.node.attempt("nodeupd apply")
        assert (second.returncode != 0, "busy" in second.stderr) == (True, True)
        worker.node.run("systemctl start nodeupd")
        assert "another nodeupd process" in worker.node.unit("nodeupd", "StatusText")
    worker.wait_for_state("ready")
    assert worker.node.read(NOTE) == "from the first"


def test_only_root_can_give_orders(worker):
    history = worker.history()
    assert worker.node.run("find /run/nodeupd -type s -printf '%u %m'") == "root 600"
    for command in ("apply", "rollback", "pause", "resume"):
        done = worker.node.attempt(f"{AS_NOBODY} nodeupd {command}")
        assert done.returncode != 0
        assert "root" in done.stderr
    assert json.loads(worker.node.attempt(f"{AS_NOBODY} nodeupd status --output json").stdout)["daemonRunning"]
    assert (worker.history(), "paused" in codes(worker.status())) == (history, False)
