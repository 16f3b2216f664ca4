"""What a first boot may do side by side, and what it must still wait for."""

import pytest

from observe import codes, kill_daemon, launch, wait_until_joined
from standins import Fault, wait_for

PLUGIN = "/opt/cni/bin/bridge"


def is_active(worker, unit):
    return worker.node.unit(unit, "ActiveState") == "active"


@pytest.mark.parametrize("is_killed", [False, True])
def test_kubelet_goes_ahead_of_the_plugins_and_is_called_back_if_they_fail(worker, is_killed):
    worker.assets.spoil(Fault.THROTTLE, "/kubelet")
    worker.assets.spoil(Fault.WRONG_BYTES, "/cni")
    with worker.assets.hold("/cni"):
        launch(worker)
        wait_for("kubelet", lambda: is_active(worker, "kubelet"))
        assert worker.status()["state"] == "working"
        if is_killed:
            kill_daemon(worker)
    worker.wait_for_problem("asset-hash-mismatch")
    assert not is_active(worker, "kubelet")
    assert not worker.node.succeeds("systemctl is-enabled kubelet")
    assert not worker.node.exists(PLUGIN)
    # It was slow, and so came in parts.
    assert 206 in [request.status for request in worker.assets.seen("/kubelet")]
    worker.node.run("cmp /usr/local/bin/kubelet /opt/testbed/bin/kubelet")

    worker.assets.recover()
    # The Node may have become Ready before kubelet was stopped, and then kops-controller refuses the retries.
    assert set(codes(wait_until_joined(worker))) <= {"already-registered"}
    worker.node.run("systemctl is-enabled containerd; systemctl is-enabled kubelet")
    worker.node.run(f"cmp {PLUGIN} /opt/testbed/cni/bridge")


def test_a_hook_finds_every_program_and_keys_wait_for_the_seed(worker):
    manifest = f"Type=oneshot\nExecStart=/bin/cp {PLUGIN} /root/seen"
    worker.config["Hooks"] = [[{"name": "early", "manifest": manifest}], None]
    worker.assets.spoil(Fault.THROTTLE, "/cni")
    worker.assets.invites_parts = False
    with worker.aws.hold("kms:"):
        launch(worker)
        wait_until_joined(worker)
    wait_for("the hook", lambda: worker.node.exists("/root/seen"))
    messages = [entry["MESSAGE"] for entry in worker.journal()]
    fetched, seeded, issued = (
        next(at for at, message in enumerate(messages) if message.startswith(start))
        for start in ("fetch-config:", "seed-rng: went on without KMS", "issue certificate")
    )
    assert fetched < seeded < issued
