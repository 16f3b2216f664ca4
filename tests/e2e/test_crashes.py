"""An apply that is cut short leaves the node on one revision or the other, never on a mix."""

import hashlib
import io
import tarfile

import pytest

from observe import asset_list, codes, launch
from standins import Fault, wait_for
from standins import testbed as bed

STATE = "/var/lib/nodeupd"
NOTES = "/srv/notes"
SYSCTL = "net.ipv4.tcp_keepalive_time"
DOWNLOADS = 'plugins."io.containerd.cri.v1.images".max_concurrent_downloads'

# While /run/hold exists containerd cannot start, which stops an apply after it has changed every file.
IMAGE = r"""
mkdir -p /etc/systemd/system/containerd.service.d; cd /etc/systemd/system
cat >containerd.service.d/hold.conf <<'END'
[Service]
ExecStartPre=/bin/sh -c 'while test -e /run/hold; do touch /run/held; sleep 0.2; done; ! rm /run/fail'
END
printf '[Service]\nExecStart=/bin/sleep infinity\n[Install]\nWantedBy=multi-user.target\n' >theirs.service
systemctl enable --now theirs
"""
LOOK = rf"""
set +e; exec 2>&1
tail -n +1 {NOTES}/*; echo; /usr/local/bin/kubelet; sysctl -n {SYSCTL}
grep -o 'max_concurrent_downloads = .*' /etc/containerd/config.toml
for unit in containerd old new theirs; do echo $unit $(systemctl is-active $unit); done
cd /etc/systemd/system; ls -d multi-user.target.wants/{{old,new,theirs}}.service 2>/dev/null
find /etc /usr/local /usr/lib/systemd /srv -name '.nodeupd-*'
"""


def expected(name):
    """What LOOK prints."""
    is_old = name == "old"
    active = {"containerd", "old", "theirs"} if is_old else {"containerd", "new"}
    return [
        *(f"==> {NOTES}/both <==", name, f"==> {NOTES}/{name} <==", name),
        f"{name} kubelet",
        "7200" if is_old else "321",
        f"max_concurrent_downloads = {4 if is_old else 5}",
        *(f"{unit} {'active' if unit in active else 'inactive'}" for unit in ("containerd", "old", "new", "theirs")),
        *(f"multi-user.target.wants/{unit}.service" for unit in sorted(active - {"containerd"})),
    ]


def look(worker):
    return worker.node.attempt(LOOK).stdout.splitlines()


def replace_asset(worker, role, folder, content, served=True):
    name = worker.cluster.release.programs[role].file.name
    (position,) = (at for at, entry in enumerate(asset_list(worker)) if entry.endswith(f"/{name}"))
    url = worker.assets.put(f"/{folder}/{name}", content) if served else f"{worker.assets.url}/{folder}/{name}"
    asset_list(worker)[position] = f"{hashlib.sha256(content).hexdigest()}@{url}"


def archive(name, content):
    packed, member = io.BytesIO(), tarfile.TarInfo(name)
    member.size, member.mode = len(content), 0o755
    with tarfile.open(fileobj=packed, mode="w:gz") as file:
        file.addfile(member, io.BytesIO(content))
    return packed.getvalue()


def shrink_downloads(worker):
    """An emulated machine takes a minute over the real ones. containerd is still the real one, from the test bed."""
    wrapper = b'#!/bin/sh\nexec /opt/testbed/bin/"${0##*/}" "$@"\n'
    replace_asset(worker, "containerd", "small", archive("bin/containerd", wrapper))
    replace_asset(worker, "cni", "small", archive("loopback", wrapper))
    replace_asset(worker, "runc", "small", wrapper)
    worker.config["images"] = {}


def describe(worker, name):
    """`old` and `new` differ in every kind of thing that can be undone. `lost` has a program that no mirror has."""
    config, is_old = worker.config, name == "old"
    program = f"#!/bin/sh\necho {name} kubelet\n".encode()
    replace_asset(worker, "kubelet", name, program, served=name != "lost")
    config["FileAssets"] = [{"name": it, "path": f"{NOTES}/{it}", "content": name} for it in ("both", name)]
    config["SysctlParameters"] = [] if is_old else [f"{SYSCTL}=321"]
    config["containerdConfig"]["configAdditions"][DOWNLOADS] = 4 if is_old else 5
    hook = {"name": name, "manifest": "ExecStart=/bin/sleep infinity\n[Install]\nWantedBy=multi-user.target"}
    config["Hooks"] = [[hook] if is_old else [hook, {"name": "theirs", "enabled": False}], None]


def publish(worker, name):
    describe(worker, name)
    worker.publish_config()


def start(worker):
    """In a warm pool kubelet does not run, so a script can stand in for it."""
    worker.node.run(f"{IMAGE}\nsysctl -w {SYSCTL}=7200")
    worker.configure("[daemon]\nspread_seconds = 0\n")
    worker.use_store("https")
    worker.join_scaling_group()
    worker.transition("Warmed:Running")
    shrink_downloads(worker)
    describe(worker, "old")
    launch(worker, pin=False)
    worker.wait_for_state("warm")
    assert look(worker) == expected("old")


def move_to(worker, name):
    publish(worker, name)
    worker.shell("nodeupd apply")
    assert look(worker) == expected(name)


def hold_an_apply(worker):
    publish(worker, "new")
    worker.node.run("rm -f /run/held; touch /run/hold; systemctl reload nodeupd")
    wait_for("containerd to be restarted", lambda: worker.node.exists("/run/held"))
    assert worker.node.run("/usr/local/bin/kubelet") == "new kubelet\n"


def wait_until_back(worker, failure):
    worker.wait_for_status("a failed download", lambda now: failure in codes(now) and now["state"] == "degraded")
    assert look(worker) == expected("old")


@pytest.fixture(scope="module")
def worker(cluster):
    with cluster.worker("crash") as worker:
        worker.node.run(
            f"for path in {STATE} {NOTES}; do mkdir -m 700 -p $path; mount -t tmpfs -o size=4m small $path; done"
        )
        start(worker)
        yield worker


def test_killed_apply_is_undone_although_the_next_cannot_download(worker):
    hold_an_apply(worker)
    worker.node.run("systemctl kill --signal KILL nodeupd; systemctl stop nodeupd; rm /run/hold")
    wait_for("containerd to start on the new files", lambda: worker.node.unit("containerd", "ActiveState") == "active")
    stale = worker.node.unit("containerd", "InvocationID")
    worker.assets.spoil(Fault.WRONG_BYTES, "/new/")
    worker.node.run("rm -r /var/cache/nodeupd/*-plain; systemctl start nodeupd")
    wait_until_back(worker, "asset-hash-mismatch")
    assert worker.node.unit("containerd", "InvocationID") != stale
    worker.assets.recover()
    worker.wait_for_state("warm")
    assert look(worker) == expected("new")


def test_removal_restores_units_and_sysctls(worker):
    move_to(worker, "new")
    move_to(worker, "old")


def test_rollback_on_a_full_disk(worker):
    move_to(worker, "old")
    hold_an_apply(worker)
    worker.node.run(
        f"for path in {STATE} {NOTES}; do ! cat /dev/zero >$path/.ballast; done; touch /run/fail; rm /run/hold"
    )
    wait_for("the old revision", lambda: look(worker) == expected("old"))
    worker.node.run(f"rm {STATE}/.ballast {NOTES}/.ballast")
    move_to(worker, "new")


@pytest.mark.vm
def test_hard_resets_during_an_apply(cluster):
    with cluster.worker("crash-vm", vm=True) as vm:
        try:
            start(vm)
            vm.node.run("sync")
            hold_an_apply(vm)
            publish(vm, "lost")
            bed.testbed("reset", vm.node.name)
            wait_until_back(vm, "asset-missing")

            # This time among the first changes.
            publish(vm, "new")
            vm.node.run(f"touch /run/hold; systemd-run nodeupd apply; while test -e {NOTES}/old; do sleep 0.02; done")
            bed.testbed("reset", vm.node.name)
            # On a busy host, an emulated containerd may be too slow for the health check.
            status = vm.wait_for_status("a verdict", lambda now: now["state"] == "warm" or "rolled-back" in codes(now))
            assert look(vm) == expected("new" if status["state"] == "warm" else "old")
        except (AssertionError, TimeoutError):
            print(vm.diagnosis())
            raise
