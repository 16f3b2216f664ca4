"""Reboots, kills and copied disks."""

import time

import pytest

from observe import PHASES, codes, credentials, join, kill_daemon, launch, phase, problems, wait_until_joined
from standins import wait_for


def reboot_and_rejoin(worker):
    worker.node.reboot()
    boot_id = worker.node.read("/proc/sys/kernel/random/boot_id").strip()
    status = worker.wait_for_state("ready")
    wait_for("kubelet to report the new boot", lambda: boot_id in str(worker.cluster.node(worker.instance_id)))
    return status


@pytest.mark.parametrize("source", ["controller", "s3"])
def test_reboot_with_every_stand_in_down(worker, cluster, source):
    if source == "s3":
        worker.use_store("s3")
    worker.join_scaling_group()
    worker.transition("InService")
    config_hash, keys = join(worker)["configHash"], credentials(worker)
    for stand_in in worker.stand_ins:
        stand_in.stop()
    assert reboot_and_rejoin(worker)["configHash"] == config_hash
    assert credentials(worker) == keys
    assert cluster.run_pod(worker.instance_id, "echo hello") == "hello\n"


def test_reboot_with_409_then_403(worker):
    # Without a pin, only kops-controller can say whether the saved config is current.
    config_hash, keys = join(worker, pin=False)["configHash"], credentials(worker)
    for refusal, code in ((409, "already-registered"), (403, "controller-refused")):
        if refusal == 403:
            worker.controller.fail(403, "failed to verify token")
        worker.controller.requests.clear()
        status = reboot_and_rejoin(worker)
        assert {request.status for request in worker.controller.requests} == {refusal}
        formats = [request.headers["Authorization"].split()[0] for request in worker.controller.requests]
        assert len(formats) == len(set(formats)), "a refused token format was offered again"
        assert code in codes(status) or str(refusal) in phase(status, "fetch-config")["detail"]
        assert (status["configHash"], credentials(worker)) == (config_hash, keys)


@pytest.mark.parametrize(
    ("name", "stand_in", "match"),
    [
        ("seed-rng", "aws", "kms:GenerateRandom"),
        ("fetch-config", "controller", "config"),
        ("detect-warm-pool", "imds", "target-lifecycle-state"),
        ("apply", "assets", "/kubelet"),
        ("apply", "controller", "certificates"),
        ("complete-lifecycle-hook", "aws", "CompleteLifecycleAction"),
    ],
)
def test_sigkill_in_a_phase(worker, name, stand_in, match):
    worker.configure("[aws]\nrequire_kms = true\n")
    worker.join_scaling_group()
    worker.transition("InService")
    with getattr(worker, stand_in).hold(match) as hold:
        launch(worker)
        hold.wait()
        earlier = PHASES[: PHASES.index(name)]
        worker.wait_for_status(
            f"{name} to be the first unfinished phase",
            lambda now: (
                [phase(now, each)["state"] for each in (*earlier, name)] == ["done"] * len(earlier) + ["running"]
            ),
        )
        if stand_in == "assets":
            # It is signed beside the downloads, and is rightly asked for again if the kill comes before it is stored.
            worker.node.run("until test -e /var/lib/nodeupd/engine/certificates/kubelet.json; do sleep 0.1; done")
        kubelet = worker.node.unit("kubelet", "InvocationID")
        kill_daemon(worker)
        hold.drop()

    status = wait_until_joined(worker)
    assert [entry["state"] for entry in status["phases"]] == ["done"] * 5
    assert worker.aws.completed == ["CONTINUE"]
    assert len([request for request in worker.aws.seen("kms:") if request.status == 200]) == 1
    assert worker.controller.issued.count("kubelet") == 1
    assert kubelet in ("", worker.node.unit("kubelet", "InvocationID"))


def test_sigkill_again_and_again(worker, cluster):
    """Each daemon lives a little longer than the last, so the kills fall all over the first boot."""
    worker.config["SysctlParameters"] = ["net.ipv4.tcp_keepalive_time=321"]
    launch(worker)
    for step in range(15):
        time.sleep(0.15 * step)
        if worker.status()["state"] == "ready":
            break
        kill_daemon(worker)
    assert problems(wait_until_joined(worker)) == []
    assert worker.node.run("sysctl -n net.ipv4.tcp_keepalive_time") == "321\n"
    assert worker.node.unit("kubelet", "UnitFileState") == "enabled"
    assert worker.node.run("find /etc /usr /opt/cni /srv -type f -name '.*' -cnewer /etc/environment") == ""
    assert cluster.run_pod(worker.instance_id, "echo hello") == "hello\n"


def test_copied_disk_drops_state_but_keeps_the_cache(worker, cluster):
    join(worker)
    old_name, old_keys, downloads = worker.instance_id, credentials(worker), len(worker.assets.requests)
    worker.node.run("systemctl stop nodeupd kubelet")
    cluster.api("DELETE", f"/api/v1/nodes/{old_name}")

    worker.imds.instance = cluster.account.launch(worker.role, worker.group, worker.node.address)
    worker.node.reboot()
    wait_until_joined(worker)
    assert set(credentials(worker).splitlines()).isdisjoint(old_keys.splitlines())
    assert len(worker.assets.requests) == downloads
    assert worker.node.run(f"grep -rlF {old_name} /var/lib/nodeupd /etc/sysconfig /etc/kubernetes || true") == ""
    assert cluster.run_pod(worker.instance_id, "echo hello") == "hello\n"
