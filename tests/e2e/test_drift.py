"""What others change on a node is put back, or reported. These tests share one node, whose pod must never restart."""

import json
from contextlib import contextmanager

import pytest

from observe import codes, diagnosed, images, join, problems, runs, wait_for_file
from standins import Fault, wait_for
from standins.kops import PAUSE_IMAGE

NOTE = "/etc/notes/deep/note"
KUBELET_CONFIG = "/var/lib/kubelet/kubelet.conf"
MANIFEST = "/etc/kubernetes/manifests/kube-proxy.manifest"
KUBELET = "/usr/local/bin/kubelet"
RUNC = "/usr/sbin/runc"
LINK = "/usr/share/iproute2"
HOOK = "/lib/systemd/system/counted.service"
ROUTES = "/usr/lib/systemd/networkd.conf.d/40-disable-manage-foreign-routes.conf"
KEEPALIVE = "net.ipv4.tcp_keepalive_time"
CTR = "ctr --namespace k8s.io images"

# With no poll, whatever is noticed was noticed by an event or a reading.
SETTINGS = '''
[daemon]
poll_seconds = 86400

[[mount]]
path = "/mnt/bound"
source = "/srv/bound"

[[unit]]
name = "unwanted"
state = "stopped"

# systemd skips it, so it is never found running.
[[unit]]
name = "skipped"
state = "running"
content = """
[Unit]
ConditionPathExists=/absent
[Service]
ExecStart=/bin/sleep inf
[Install]
WantedBy=multi-user.target
"""

[[file]]
path = "/etc/cni/net.d/plugin.settings"
content = "planned"
'''
MODE = "/etc/nodeupd/config.d/mode.toml"


@pytest.fixture(scope="module")
def worker(cluster):
    with cluster.worker("drift") as worker:
        worker.configure(SETTINGS)
        worker.use_store("https")
        worker.config["Networking"] |= {"amazonVPC": {}, "kubeRouter": {}}
        worker.config["KubeletConfig"]["maxPods"] = 20
        # The kernel reads the ports back in order, which must not pass for drift.
        worker.config["SysctlParameters"] = [f"{KEEPALIVE}=321", "net.ipv4.ip_local_reserved_ports=30000-32767,9"]
        worker.config["FileAssets"] = [{"name": "note", "path": NOTE, "content": "planned", "mode": "0640"}]
        counted = "Type=oneshot\nExecStart=/bin/sh -c 'echo ran >>/run/counted'"
        worker.config["Hooks"] = [[{"name": "counted", "manifest": counted}], None]
        worker.node.write("/etc/systemd/system/unwanted.service", "[Service]\nExecStart=/bin/sleep inf\n")
        worker.node.write("/srv/bound/inside", "bound")
        worker.node.run("systemctl daemon-reload; systemctl start systemd-networkd")
        with diagnosed(worker):
            join(worker)
        yield worker


@pytest.fixture(scope="module")
def container(worker):
    """The pod's name, and its container's ID."""
    pod = worker.cluster.start_pod(worker.instance_id, "true")
    return pod, worker.cluster.pod(pod)["status"]["containerStatuses"][0]["containerID"].partition("://")[2]


@pytest.fixture(autouse=True)
def undisturbed(worker, container):
    """Each test begins with no repair counted against it, and ends with a ready node and the same container."""
    worker.node.run("nodeupd apply")
    yield
    assert problems(worker.wait_for_state("ready")) == []
    assert worker.node.read("/run/counted") == "ran\n"
    tasks = [line.split() for line in worker.node.run("ctr --namespace k8s.io tasks list").splitlines()]
    assert [task[2] for task in tasks if task[0] == container[1]] == ["RUNNING"]
    assert worker.cluster.pod(container[0])["status"]["containerStatuses"][0]["restartCount"] == 0


def undone(worker, damage, check):
    """Do the damage, wait until the check passes again and the pass has ended, and return the status."""
    before = worker.status()["passes"]
    worker.node.run(damage)
    wait_for(f"`{check}` to succeed", lambda: worker.node.succeeds(check))
    return worker.wait_for_status("the repair to end", lambda now: now["passes"] > before and now["state"] == "ready")


def note_undone(worker):
    """Since a look covers everything, this also shows that all earlier changes have been seen."""
    return undone(worker, f"echo edited >{NOTE}", f"grep -qx planned {NOTE}")


def fingerprint(worker, *paths):
    return worker.node.run(f"stat --format '%N %a %U' {' '.join(paths)}; sha256sum {' '.join(paths)}")


def requests_so_far(worker):
    """Apart from the metadata service, which is asked for the lifecycle state all the time."""
    return [len(stand_in.requests) for stand_in in worker.stand_ins if stand_in is not worker.imds]


def drift(status):
    return {problem["resource"]: problem["code"] for problem in problems(status) if "drift" in problem["code"]}


def wait_for_drift(worker, expected):
    return worker.wait_for_status(f"drift {expected}", lambda status: drift(status) == expected)


@contextmanager
def daemon_stopped(worker):
    worker.node.run("systemctl stop nodeupd")
    yield
    worker.node.run("systemctl start nodeupd")
    worker.wait_for_state("ready")


def test_files_and_links_come_back_with_one_pass_each_and_no_request(worker):
    requests = requests_so_far(worker)
    before, passes = (runs(worker), fingerprint(worker, NOTE, KUBELET_CONFIG)), worker.status()["passes"]

    assert note_undone(worker)["lastChange"]["changed"] == [f"file:{NOTE}"]
    undone(worker, "rm -r /etc/notes", f"test -e {NOTE}")
    undone(worker, f"chmod 666 {NOTE}", f"stat --format %a {NOTE} | grep -qx 640")
    undone(worker, f"ln -sfn /tmp {LINK}", f"readlink {LINK} | grep -qx /etc/iproute2")
    undone(worker, f"rm {MANIFEST}", f"test -e {MANIFEST}")
    status = undone(worker, f"sed -i '$a maxPods: 1' {KUBELET_CONFIG}", f"! grep -qx 'maxPods: 1' {KUBELET_CONFIG}")

    assert status["passes"] == passes + 6
    assert (runs(worker), fingerprint(worker, NOTE, KUBELET_CONFIG)) == before
    assert requests_so_far(worker) == requests


def test_programs_come_back_from_the_cache_or_else_by_download(worker):
    programs = (KUBELET, "/usr/bin/ctr", RUNC)
    before, requests = (runs(worker), fingerprint(worker, *programs)), len(worker.assets.requests)
    swap = f"cp /bin/false {KUBELET}.new; mv {KUBELET}.new {KUBELET}; rm /usr/bin/ctr"
    undone(worker, swap, f"test -e /usr/bin/ctr && ! cmp -s /bin/false {KUBELET}")
    assert len(worker.assets.requests) == requests

    # Written in place, which reaches the cache through the hard link. It cannot be opened while it runs.
    worker.assets.spoil(Fault.MISSING, "/runc")
    worker.node.run(f"until echo >>{RUNC}; do sleep 0.1; done; echo edited >{NOTE}")
    wait_for_file(worker, NOTE, "planned")
    (problem,) = problems(wait_for_drift(worker, {f"file:{RUNC}": "drift-found"}))
    assert "404" in problem["message"]
    worker.assets.recover()
    worker.wait_for_state("ready")
    assert (runs(worker), fingerprint(worker, *programs)) == before


def test_units_return_to_their_state(worker):
    containerd = runs(worker, "containerd")
    undone(worker, "systemctl stop kubelet", "systemctl is-active kubelet")
    undone(worker, "systemctl start unwanted", "! systemctl is-active unwanted")
    undone(worker, "systemctl disable kubelet", "systemctl is-enabled kubelet")
    undone(worker, "rm /etc/systemd/system/multi-user.target.wants/kubelet.service", "systemctl is-enabled kubelet")
    undone(worker, "systemctl mask --runtime containerd", "systemctl is-enabled containerd")
    undone(worker, "systemctl mask --now logrotate.timer", "systemctl is-active logrotate.timer")
    undone(worker, "rm /lib/systemd/system/containerd.service", "systemctl is-enabled containerd")
    assert runs(worker, "containerd") == containerd


def test_sysctls_and_mounts_come_back(worker):
    before = runs(worker)
    undone(worker, f"sysctl {KEEPALIVE}=7200", f"sysctl --values {KEEPALIVE} | grep -qx 321")
    undone(worker, "umount /mnt/bound", "test -e /mnt/bound/inside")
    assert runs(worker) == before


def test_the_sweep_finds_a_write_that_raises_no_event(worker):
    worker.node.write(MODE, "[daemon]\nsweep_seconds = 2\n")
    # A write through a name in another folder is told only to watchers of that folder.
    worker.node.run(f"mkdir -p /etc/elsewhere/deep; ln {NOTE} /etc/elsewhere/deep; nodeupd apply")
    # Not before any look that the above has caused is over.
    quietly = "sleep 2; echo edited >/etc/elsewhere/deep/note"
    assert undone(worker, quietly, f"grep -qx planned {NOTE}")["lastChange"]["changed"] == [f"file:{NOTE}"]
    worker.node.run(f"rm {MODE}")


def test_pause_image_is_pinned_and_comes_back_without_a_registry(worker):
    is_pinned = f"{CTR} list name=={PAUSE_IMAGE} | grep -q io.cri-containerd.pinned=pinned"
    requests = len(worker.assets.requests)
    assert worker.node.succeeds(is_pinned)

    rows = [row.split() for row in worker.node.run(f"{CTR} list").splitlines()]
    (digest,) = (row[2] for row in rows if row[0] == PAUSE_IMAGE)
    names = " ".join(row[0] for row in rows if row[2] == digest)
    status = undone(worker, f"{CTR} remove --sync {names}", is_pinned)

    assert status["lastChange"]["changed"] == [f"image:{PAUSE_IMAGE}"]
    assert PAUSE_IMAGE in images(worker)
    assert len(worker.assets.requests) == requests
    worker.cluster.start_pod(worker.instance_id, "true")


def test_what_others_rightly_change_is_left_alone(worker):
    shared = ("/etc/hosts", "/opt/cni/bin/dummy", "/etc/cni/net.d/plugin.settings", "/var/log/kube-proxy.log")
    worker.node.run(f"""
        for file in {" ".join(shared)}; do cp $file /run/copy; echo '# more' >>/run/copy; mv /run/copy $file; done
        rm /opt/cni/bin/vlan
    """)
    before = fingerprint(worker, *shared)
    assert note_undone(worker)["lastChange"]["changed"] == [f"file:{NOTE}"]
    assert fingerprint(worker, *shared) == before
    assert not worker.node.exists("/opt/cni/bin/vlan")


def test_only_what_may_have_read_a_changed_file_and_disturbs_no_pod_is_restarted(worker):
    files = (KUBELET_CONFIG, HOOK, ROUTES)
    planned = fingerprint(worker, *files)
    with daemon_stopped(worker):
        worker.node.run(f"""
            echo 'podPidsLimit: 77' >>{KUBELET_CONFIG}; echo 'Nice=1' >>{HOOK}; rm {ROUTES}
            systemctl daemon-reload; systemctl restart kubelet systemd-networkd
        """)
        kubelet, others = runs(worker, "kubelet"), runs(worker, "containerd", "systemd-networkd")
    assert fingerprint(worker, *files) == planned
    assert runs(worker, "kubelet") != kubelet
    assert runs(worker, "containerd", "systemd-networkd") == others
    assert worker.node.unit("counted", "Nice") == "0"


def test_a_contested_file_is_given_up_for_a_while_and_the_rest_is_not(worker):
    for _ in range(3):
        note_undone(worker)
    worker.node.run(f"echo edited >{NOTE}")
    assert wait_for_drift(worker, {f"file:{NOTE}": "drift-contested"})["state"] == "degraded"

    worker.node.run(f"rm {LINK}")
    wait_for("the link", lambda: worker.node.exists(LINK))
    assert worker.node.read(NOTE) == "edited\n"
    worker.node.run("nodeupd apply")
    assert worker.node.read(NOTE) == "planned"


def test_a_folder_in_the_way_is_reported_and_kept(worker):
    worker.node.run(f"systemctl stop nodeupd; rm {NOTE} {LINK}; mkdir -p {NOTE}/precious; systemctl start nodeupd")
    wait_for("the link", lambda: worker.node.exists(LINK))
    (problem,) = problems(wait_for_drift(worker, {f"file:{NOTE}": "drift-found"}))
    assert "folder" in problem["message"]
    undone(worker, f"rmdir {NOTE}/precious {NOTE}", f"test -f {NOTE}")


def test_drift_is_only_reported_by_setting_and_while_paused(worker):
    worker.node.write(MODE, '[daemon]\ndrift = "report"\n')
    worker.node.run(f"nodeupd apply; echo edited >{NOTE}; systemctl start unwanted")
    both = {f"file:{NOTE}": "drift-found", "unit:unwanted.service": "drift-found"}
    assert wait_for_drift(worker, both)["state"] == "degraded"
    assert drift(worker.reload()) == both
    worker.node.run("systemctl stop unwanted")
    wait_for_drift(worker, {f"file:{NOTE}": "drift-found"})
    assert worker.node.read(NOTE) == "edited\n"
    worker.node.run("nodeupd apply")
    assert worker.node.read(NOTE) == "planned"

    worker.node.run(f"nodeupd pause; rm {MODE}; echo edited >{NOTE}")
    wait_for_drift(worker, {f"file:{NOTE}": "drift-found"})
    assert "drift-found" in codes(worker.reload())
    assert worker.node.read(NOTE) == "edited\n"
    undone(worker, "nodeupd resume", f"grep -qx planned {NOTE}")


# Stopped after kubelet and before nodeupd, so the daemon has time to see that kubelet is down.
WITNESS = """
[Unit]
After=nodeupd.service
Before=kubelet.service
[Service]
RemainAfterExit=yes
ExecStop=/bin/sh -c 'sleep 2; nodeupd status --output json >/root/at-shutdown'
"""


class TestShutdown:
    @pytest.fixture(autouse=True)
    def undisturbed(self):
        """No pod survives this, so it comes last."""

    def test_a_shutdown_is_not_fought(self, worker):
        worker.node.write("/run/systemd/system/witness.service", WITNESS)
        worker.node.run("systemctl daemon-reload; systemctl start witness")
        passes = worker.wait_for_state("ready")["passes"]
        worker.node.reboot()
        status = json.loads(worker.node.read("/root/at-shutdown"))
        assert (status["daemonRunning"], status["state"], status["passes"]) == (True, "ready", passes)
