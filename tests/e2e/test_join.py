"""Each way in makes a Ready Node."""

import os
from pathlib import Path

import pytest
import yaml

from observe import differences, disk, join, launch, on_terminal, wait_until_joined
from standins import Fault, kops
from standins.testbed import REPOSITORY
from standins.worker import BOOT_CONFIG

CASE = Path(os.environ.get("NODEUPD_CASES", REPOSITORY / "../shared/conformance")) / "kops/minimal-aws.nodes"


def test_deb_joins_and_runs_a_pod(worker, cluster):
    join(worker)
    assert worker.node.unit("nodeupd", "UnitFileState") == "enabled"
    assert cluster.run_pod(worker.instance_id, "echo hello") == "hello\n"
    assert cluster.node(worker.instance_id)["spec"]["providerID"].endswith(f"/{worker.instance_id}")
    assert worker.controller.refusals == []


@pytest.mark.skipif(not CASE.is_dir(), reason="the conformance cases are absent")
@pytest.mark.parametrize("worker", ["nodes"], indirect=True)
def test_config_generated_by_kops_joins_and_runs_a_pod(worker, cluster):
    boot, config = (yaml.safe_load((CASE / name).read_text()) for name in ("boot.yaml", "nodeupconfig.yaml"))
    boot["ConfigServer"]["CACertificates"] = cluster.authority.pem
    worker.boot, worker.config = boot, kops.fit_to_test_bed(config, cluster.release, worker.assets)
    worker.controller.keypair_id = config["KeypairIDs"]["kubernetes-ca"]
    join(worker)
    assert cluster.run_pod(worker.instance_id, "echo hello") == "hello\n"


def test_bare_nodeup_returns_at_once_then_joins_and_runs_a_pod(worker, cluster):
    worker.publish()
    with worker.controller.hold() as hold:
        assert "service installed" in worker.install_as_nodeup()
        hold.wait()
    wait_until_joined(worker)
    assert cluster.run_pod(worker.instance_id, "echo hello") == "hello\n"
    assert worker.node.unit("kops-configuration.service", "Id") == "nodeupd.service"
    assert worker.node.unit("kops-configuration.service", "ActiveState") == "active"
    assert worker.node.unit("nodeupd", "UnitFileState") == "enabled"


def test_rpm_installs_and_starts_before_there_is_a_config(worker):
    worker.node.run("rpm --install --nodeps /opt/dist/*.rpm")
    worker.wait_for_state("waiting")
    assert worker.node.unit("nodeupd", "UnitFileState") == "enabled"
    assert not worker.node.succeeds("nodeupd status")
    worker.node.run("systemctl start nodeupd")  # returns only after READY=1
    worker.node.run("systemctl start --no-block nodeupd-wait")
    assert worker.node.unit("nodeupd-wait", "ActiveState") != "active"
    worker.publish()
    worker.node.run("systemctl start nodeupd-wait")
    assert worker.node.unit("kubelet", "ActiveState") == "active"
    wait_until_joined(worker)


def test_plan_and_dry_run_change_nothing_then_apply_shows_progress(worker):
    worker.join_scaling_group()
    worker.transition("InService")
    worker.publish()
    worker.node.run("install -D /opt/dist/nodeupd /opt/kops/bin/nodeup; ln /opt/kops/bin/nodeup /usr/bin/nodeupd")
    before = disk(worker)
    for command in (
        f"nodeupd plan {BOOT_CONFIG}",
        f"/opt/kops/bin/nodeup --dryrun --conf={BOOT_CONFIG}",
        f"/opt/kops/bin/nodeup -target dryrun -conf {BOOT_CONFIG} -v 2",
    ):
        assert "kubelet.service" in worker.shell(command)
    worker.shell(f"/opt/kops/bin/nodeup --install-systemd-unit --dryrun --conf={BOOT_CONFIG}")
    assert differences(before, disk(worker)) == []
    assert (worker.controller.issued, worker.aws.completed) == ([], [])

    worker.assets.spoil(Fault.THROTTLE, "/kubelet")
    screen = on_terminal(worker, f"nodeupd apply {BOOT_CONFIG}")
    assert "kubelet" in screen
    assert "\x1b[2K" in screen or "\x1b[K" in screen, "no line was redrawn"
    worker.cluster.wait_until_ready(worker.instance_id)
    assert "\x1b" not in worker.shell(f"nodeupd apply {BOOT_CONFIG} 2>&1")


def test_units_ordered_after_the_daemon_do_not_deadlock(worker):
    unit = "[Unit]\nAfter=kops-configuration.service\n[Service]\nType=oneshot\nExecStart=/usr/bin/touch /run/late\n"
    worker.config["Hooks"] = [[{"name": "late.service", "manifest": unit, "useRawManifest": True}], None]
    join(worker)
    worker.node.run("until test -e /run/late; do sleep 0.1; done")


def test_held_package_lock_is_waited_for(worker):
    worker.node.run(r"""
        mkdir -p /srv/apt /tmp/{wanted,slow}/DEBIAN; cd /tmp
        for name in wanted slow; do
            printf 'Package: %s\nVersion: 1\nArchitecture: all\nMaintainer: none\nDescription: test\n' $name \
                >$name/DEBIAN/control
        done
        printf '#!/bin/sh\ntouch /run/locked\nuntil test -e /run/unlock; do sleep 0.1; done\n' >slow/DEBIAN/postinst
        chmod 755 slow/DEBIAN/postinst
        for name in wanted slow; do dpkg-deb --build $name /srv/apt/$name.deb; done
        cd /srv/apt
        { cat /tmp/wanted/DEBIAN/control; echo "Filename: ./wanted.deb"; echo "Size: $(stat -c %s wanted.deb)"
          echo "SHA256: $(sha256sum <wanted.deb | cut -c -64)"; } >Packages
        echo 'deb [trusted=yes] file:/srv/apt ./' >/etc/apt/sources.list
    """)
    worker.config["packages"] = ["wanted"]
    worker.publish()
    # One dpkg run installs and starts nodeupd, and then keeps the lock.
    worker.node.run("systemd-run --unit slow dpkg -i /opt/dist/*.deb /srv/apt/slow.deb")
    worker.node.run("until test -e /run/locked; do sleep 0.1; done")
    worker.wait_for_status("the wait for the lock", lambda status: "/var/lib/dpkg/lock" in str(status["waitingFor"]))
    assert not worker.node.succeeds("dpkg --status wanted")
    worker.node.run("touch /run/unlock")
    wait_until_joined(worker)
    assert worker.node.run("dpkg-query --show --showformat '${db:Status-Status} ' wanted slow") == "installed " * 2


def test_crash_looping_kubelet_blocks_success_and_the_lifecycle_hook(worker):
    # It lives long enough to be seen as active.
    crash = "[Service]\nExecStart=\nExecStart=/bin/sh -c 'sleep 1; exit 1'\n"
    worker.node.write("/etc/systemd/system/kubelet.service.d/crash.conf", crash)
    worker.join_scaling_group()
    worker.transition("InService")
    launch(worker)
    assert "kubelet" in worker.wait_for_problem("unhealthy")["message"]
    assert not worker.node.succeeds("nodeupd status")
    assert worker.aws.seen("CompleteLifecycleAction") == []

    worker.node.run("rm /etc/systemd/system/kubelet.service.d/crash.conf; systemctl daemon-reload")
    wait_until_joined(worker)
    assert worker.aws.completed == ["CONTINUE"]
