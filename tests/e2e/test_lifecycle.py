"""Warm pools, the lifecycle hook and KMS."""

import pytest

from observe import codes, images, join, launch, phase, problems, wait_until_joined
from standins import wait_for
from standins.registry import Registry

COMPLETE = "CompleteLifecycleAction"


def assert_warm(worker):
    worker.wait_for_state("warm")
    assert worker.node.succeeds("nodeupd status && test -x /usr/local/bin/kubelet")
    assert worker.node.unit("kubelet", "InvocationID") == ""
    assert worker.node.unit("kubelet", "UnitFileState") != "enabled"
    assert worker.cluster.node(worker.instance_id) is None


def wait_for_completions(worker, count):
    wait_for("the lifecycle action", lambda: len(worker.aws.completed) >= count)
    assert worker.aws.completed == ["CONTINUE"] * count


@pytest.mark.parametrize("pool", ["Warmed:Running", "Warmed:Stopped"])
def test_warm_pool_through_to_service(worker, cluster, pool):
    registry = worker.add(Registry(cluster.web_authority))
    image = registry.push("warm", "1", cluster.release.images["busybox"].file)
    worker.config["warmPoolImages"] = [image]
    worker.join_scaling_group()
    worker.transition(pool)
    launch(worker)
    assert_warm(worker)
    assert image in images(worker)
    wait_for_completions(worker, 1)
    downloads = len(worker.assets.requests)

    if pool == "Warmed:Stopped":
        worker.node.run("systemctl stop nodeupd")
        worker.transition("InService")
        worker.node.reboot()
    else:
        worker.transition("InService")
    wait_until_joined(worker)
    wait_for_completions(worker, 2)
    assert worker.node.unit("kubelet", "UnitFileState") == "enabled"
    assert cluster.run_pod(worker.instance_id, "echo hello") == "hello\n"
    assert len(worker.assets.requests) == downloads

    worker.reload()
    worker.node.run("systemctl restart nodeupd")
    worker.wait_for_state("ready")
    assert len(worker.aws.seen(COMPLETE)) == 2


def test_warm_without_images_or_a_pending_action_and_across_a_reboot(worker):
    worker.join_scaling_group()
    worker.transition("Warmed:Stopped", action=False)
    launch(worker)
    assert_warm(worker)
    wait_for("the refusal", lambda: [request for request in worker.aws.seen(COMPLETE) if request.status == 400])
    assert "lifecycle-hook-failed" not in codes(worker.wait_for_state("warm"))

    worker.node.reboot()
    assert_warm(worker)
    worker.transition("InService")
    wait_until_joined(worker)
    wait_for_completions(worker, 1)


def test_no_such_hook_and_a_refusal_from_kms_are_both_fine(worker, cluster):
    worker.join_scaling_group(hook=False)
    worker.transition("InService", action=False)
    cluster.account.deny(worker.role, "kms:GenerateRandom")
    status = join(worker)
    assert worker.wait_for_problem("kms-unavailable")["severity"] == "warning"
    assert set(codes(status)) <= {"kms-unavailable"}
    assert phase(status, "complete-lifecycle-hook")["state"] in ("done", "skipped")
    assert [request.status for request in worker.aws.seen("DescribeLifecycleHooks")] == [200]
    assert worker.aws.seen(COMPLETE) == []


def test_silent_kms_does_not_hold_up_the_boot_and_a_failed_completion_is_repeated(worker):
    worker.join_scaling_group()
    worker.transition("InService")
    worker.aws.fail(503, match=COMPLETE)
    with worker.aws.hold("kms:") as hold:
        launch(worker)
        worker.cluster.wait_until_ready(worker.instance_id)
        assert hold.reached
    worker.wait_for_problem("kms-unavailable")
    wait_for("an attempt", lambda: worker.aws.seen(COMPLETE))
    worker.aws.recover()
    wait_for_completions(worker, 1)
    worker.wait_for_state("ready")


def test_required_kms_blocks_keys_until_it_answers(worker, cluster):
    worker.configure("[aws]\nrequire_kms = true\n")
    cluster.account.deny(worker.role, "kms:GenerateRandom")
    launch(worker)
    assert worker.wait_for_problem("kms-unavailable")["severity"] == "error"
    wait_for("a second attempt", lambda: len(worker.aws.seen("kms:")) > 1)
    assert worker.controller.seen("certificates") == []
    assert not worker.node.succeeds("nodeupd status")

    cluster.account.lift_denial(worker.role)
    assert problems(wait_until_joined(worker)) == []
