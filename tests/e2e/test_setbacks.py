"""Changes that cannot be undone or never succeed, upgrades of nodeupd, and lost state. These tests share one node."""

import json
from copy import deepcopy

import pytest

from observe import codes, diagnosed, join, kill_daemon, runs, wait_for_file
from standins import wait_for
from standins.pki import Authority

STATE = "/var/lib/nodeupd"
MANIFESTS = "/etc/kubernetes/manifests"
KUBELET_CONFIG = "/var/lib/kubelet/kubelet.conf"
NOTE = "/etc/note"
PODS = {"etcd": "etcd-manager-main", "kube-apiserver": "kube-apiserver"}

# While /run/hold exists kubelet cannot start, which stops an apply after it has changed every file.
HOLD = "[Service]\nExecStartPre=/bin/sh -c 'while test -e /run/hold; do touch /run/held; sleep 0.2; done'\n"


def set_file(worker, path, content):
    others = [asset for asset in worker.config.get("FileAssets", []) if asset["path"] != path]
    worker.config["FileAssets"] = [*others, {"name": path.rpartition("/")[2], "path": path, "content": content}]


def set_version(worker, program, version):
    """Only the manifest matters here, so the image does not exist. Gives the file, and what is new in it."""
    name, image = PODS[program], f"testbed.invalid/{program}:{version}"
    spec = {"containers": [{"name": "main", "image": image, "imagePullPolicy": "Never"}], "hostNetwork": True}
    path = f"{MANIFESTS}/{name}.yaml"
    set_file(worker, path, json.dumps({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}))
    return path, image


def add_ca(worker):
    added = Authority.create("next").pem
    worker.config["CAs"]["kubernetes-ca"] += added
    return "/srv/kubernetes/ca.crt", added


def results(worker):
    return [entry["result"] for entry in worker.history()["revisions"]]


def undoings(worker):
    return sum("undoing the changes" in entry["MESSAGE"] for entry in worker.journal())


@pytest.fixture(scope="module")
def worker(cluster):
    with cluster.worker("setback") as worker:
        worker.node.write("/etc/systemd/system/kubelet.service.d/hold.conf", HOLD)
        worker.use_store("https")
        worker.store = worker.stand_ins[-1]
        set_file(worker, NOTE, "planned")
        for program in PODS:
            set_version(worker, program, "1")
        with diagnosed(worker):
            join(worker)
        yield worker


@pytest.mark.parametrize(
    ("change", "words", "is_interrupted"),
    [
        (lambda worker: set_version(worker, "etcd", "2"), "etcd-manager-main's version", False),
        (lambda worker: set_version(worker, "kube-apiserver", "2"), "kube-apiserver's version", True),
        (add_ca, "the cluster's CA", False),
    ],
    ids=["etcd", "kube-apiserver-interrupted", "ca"],
)
def test_one_way_change_is_marked_held_and_never_rolled_back(worker, change, words, is_interrupted):
    node, old, undone = worker.node, deepcopy(worker.config), undoings(worker)
    path, new = change(worker)
    worker.config["KubeletConfig"]["featureGates"] = {"NoSuchGate": "true"}
    worker.publish()
    assert words in worker.wait_for_problem("change-held")["message"]
    (line,) = (line for line in worker.shell("nodeupd plan").splitlines() if words in line)
    assert line.startswith("held until allowed, cannot be undone")
    assert new not in node.read(path)

    if is_interrupted:
        node.run("touch /run/hold; systemd-run nodeupd apply --allow-disruption")
        wait_for("kubelet to be restarted", lambda: node.exists("/run/held"))
        kill_daemon(worker)
        node.run("rm /run/hold")
    else:
        assert not node.succeeds("nodeupd apply --allow-disruption")
    worker.wait_for_problem("unhealthy")
    wait_for("the failure to be listed", lambda: results(worker)[-1] == "failed")
    assert new in node.read(path)
    assert "NoSuchGate" in node.run(f"cat /etc/sysconfig/kubelet {KUBELET_CONFIG}")
    assert undoings(worker) == undone

    # The way out is forward, and needs no leave. The way back does.
    del worker.config["KubeletConfig"]["featureGates"]
    worker.publish()
    worker.wait_for_state("ready")
    corrected, worker.config = worker.config, old
    worker.publish()
    assert words in worker.wait_for_problem("change-held")["message"]
    assert new in node.read(path)
    worker.config = corrected
    worker.publish()
    worker.wait_for_state("ready")


def test_config_that_keeps_failing_is_given_up_after_eight_attempts(worker):
    def is_given_up(status):
        return any("given up after 8 attempts" in problem["message"] for problem in status["problems"])

    good, undone = deepcopy(worker.config), undoings(worker)
    worker.node.run("mkdir /srv/locked; mount -t tmpfs -o ro locked /srv/locked")
    set_file(worker, "/srv/locked/file", "written")
    worker.publish()
    worker.wait_for_problem("rolled-back")
    # Each SIGHUP brings the next attempt forward.
    wait_for("the last attempt", lambda: is_given_up(worker.reload()))
    worker.node.run("umount /srv/locked")
    assert is_given_up(worker.reload())
    assert (undoings(worker), worker.node.exists("/srv/locked/file")) == (undone + 8, False)

    worker.shell("nodeupd apply")
    assert worker.node.read("/srv/locked/file") == "written"
    worker.config = good
    worker.publish()
    wait_for("the file to go", lambda: not worker.node.exists("/srv/locked/file"))
    worker.wait_for_state("ready")


def upgrade(worker, *replacements):
    """Install a build that has other words in it, and so renders the same config differently."""
    edits = " ".join(f"-e 's|{old}|{new}|g'" for old, new in replacements)
    worker.node.run(f"""
        LC_ALL=C sed -e '' {edits} /opt/dist/nodeupd >/usr/bin/nodeupd.new; chmod 755 /usr/bin/nodeupd.new
        mv /usr/bin/nodeupd.new /usr/bin/nodeupd; systemctl restart nodeupd
    """)
    return worker.wait_for_state("ready", "degraded")


HARMLESS = ("Changes are overwritten", "Changes get overwritten")
DISRUPTIVE = ("kubernetes.io/managed-by", "kubernetez.io/managed-by")
BREAKING = ("kubelet.config.k8s.io/v1beta1", "kubelet.broken.k8s.io/v1beta1")
SYSCTLS = "/etc/sysctl.d/99-k8s-general.conf"
PROXY = f"{MANIFESTS}/kube-proxy.manifest"


def test_new_rendering_that_breaks_kubelet_is_rolled_back_and_a_better_one_is_applied(worker):
    files = worker.node.run(f"cat {KUBELET_CONFIG} {SYSCTLS}")
    status = upgrade(worker, HARMLESS, BREAKING)
    assert (status["state"], results(worker)[-1]) == ("degraded", "rolled-back")
    running = runs(worker)
    worker.node.run("systemctl restart nodeupd")
    assert "kubelet" in worker.wait_for_problem("rolled-back")["message"]
    assert worker.node.run(f"cat {KUBELET_CONFIG} {SYSCTLS}") == files
    assert worker.node.unit("kubelet", "ActiveState") == "active"

    assert upgrade(worker, HARMLESS)["state"] == "ready"
    assert HARMLESS[1] in worker.node.read(SYSCTLS)
    assert runs(worker) == running


def test_new_rendering_that_would_disturb_pods_is_held(worker):
    files, good = worker.node.run(f"cat {PROXY} {SYSCTLS}"), deepcopy(worker.config)
    assert upgrade(worker, DISRUPTIVE)["state"] == "degraded"
    message = worker.wait_for_problem("change-held")["message"]
    assert "renders the config differently" in message
    assert PROXY in message
    assert f"held until allowed: file:{PROXY}" in worker.shell("nodeupd plan")
    assert not worker.node.succeeds("nodeupd apply")

    # The rest is still looked after, and another config does not bring the change in with it.
    worker.node.run(f"echo edited >{NOTE}")
    wait_for_file(worker, NOTE, "planned")
    set_file(worker, NOTE, "new")
    worker.publish()
    assert "change-held" in codes(worker.reload())
    assert (worker.node.run(f"cat {PROXY} {SYSCTLS}"), worker.node.read(NOTE)) == (files, "planned")
    worker.config = good
    worker.publish()

    worker.shell("nodeupd apply --allow-disruption")
    assert DISRUPTIVE[1] in worker.node.read(PROXY)
    changed = worker.status()["lastChange"]
    status = upgrade(worker, DISRUPTIVE)
    assert (status["state"], status["lastChange"]) == ("ready", changed)


def test_without_its_source_and_its_fetched_config_the_node_goes_on_from_the_applied_one(worker):
    before = worker.status()["configHash"]
    worker.store.stop()
    worker.node.run(f"systemctl stop nodeupd; echo '{{' >{STATE}/fetched.json; rm {NOTE}; systemctl start nodeupd")
    assert "fetched.json" in worker.wait_for_problem("state-damaged")["message"]
    assert (worker.wait_for_state("ready")["configHash"], worker.node.read(NOTE)) == (before, "planned")
    worker.store.start()
    worker.reload()
    assert worker.node.read(f"{STATE}/fetched.json") == worker.node.read(f"{STATE}/applied.json")


# A node's own disk is the host's, so the state moves to a small one early in the boot.
FULL_DISK = f"""
[Unit]
Before=nodeupd.service
[Service]
Type=oneshot
ExecStart=cp -a {STATE} /run/state
ExecStart=mount -t tmpfs -o size=8m,mode=700 small {STATE}
ExecStart=cp -aT /run/state {STATE}
ExecStart=-dd if=/dev/zero of={STATE}/ballast
[Install]
RequiredBy=nodeupd.service
"""


def test_boot_on_a_full_disk(worker, cluster):
    worker.node.write("/etc/systemd/system/full.service", FULL_DISK)
    # As on an image for EKS, kubelet then starts only if nodeupd starts it.
    worker.node.run("systemctl stop nodeupd; systemctl enable full; systemctl disable kubelet")
    worker.node.reboot()
    assert "No space left" in worker.wait_for_problem("state-unwritable")["message"]
    worker.wait_for_state("degraded")
    boot_id = worker.node.read("/proc/sys/kernel/random/boot_id").strip()
    wait_for("kubelet to report the new boot", lambda: boot_id in str(cluster.node(worker.instance_id)))

    running = runs(worker)
    worker.node.run(f"rm {STATE}/ballast")
    worker.wait_for_state("ready")
    assert runs(worker) == running
