"""An operator takes a change back, or corrects one that is stuck, and time passes."""

from datetime import timedelta

from observe import asset, asset_list, join, launch, runs, wait_until_joined
from standins.worker import BOOT_CONFIG


def test_moving_the_pin_back_abandons_a_config_that_never_ran(worker):
    worker.use_store("file")
    good = join(worker)["configHash"]
    before, pinned_boot = runs(worker), worker.node.read(BOOT_CONFIG)

    position, _, url = asset(worker, "credential-provider")
    asset_list(worker)[position] = f"{'0' * 64}@{worker.assets.url}/absent/{url.rpartition('/')[2]}"
    worker.publish()
    worker.wait_for_problem("asset-missing")
    assert worker.wait_for_state("degraded", "failed")["state"] == "degraded"

    # The store still holds the bad one.
    worker.node.write(BOOT_CONFIG, pinned_boot)
    status = worker.wait_for_state("ready")
    assert status["configHash"] == good
    assert "config-update-available" in [problem["code"] for problem in status["problems"]]
    assert runs(worker) == before


def test_a_running_node_whose_new_package_does_not_exist_is_degraded(worker):
    worker.use_store("file")
    join(worker)
    worker.config["packages"] = ["no-such-package"]
    worker.publish()
    worker.wait_for_problem("package-failed")
    assert worker.wait_for_state("degraded", "failed")["state"] == "degraded"


def test_a_corrected_config_reaches_a_pass_that_is_stuck(worker):
    def hook(command):
        manifest = f"Type=oneshot\nRemainAfterExit=yes\nExecStart={command}\n"
        return [[{"name": "first.service", "before": ["kubelet.service"], "manifest": manifest}], None]

    worker.config["Hooks"] = hook("/bin/sleep infinity")
    # The pass writes one of its own inputs, which must neither restart it nor hide the correction.
    worker.config["FileAssets"] = [{"name": "own", "path": "/etc/nodeupd/config.d/own.toml", "content": "[daemon]\n"}]
    launch(worker)
    worker.wait_for_status("kubelet to be held up", lambda now: "queued" in (now["waitingFor"] or ""))

    worker.config["Hooks"] = hook("/bin/true")
    worker.publish()
    wait_until_joined(worker)
    assert sum("starting the pass again" in entry["MESSAGE"] for entry in worker.journal()) == 1


def test_a_certificate_that_begins_to_run_out_is_reported_with_no_other_change(worker):
    # Certificates are backdated by 48 hours, so the last fifth of this one's life begins after 20 seconds.
    worker.controller.lifetime = timedelta(hours=12, seconds=25)
    worker.configure("[fleet]\nrenew_certificates = false\n")
    join(worker)
    before = runs(worker)

    def is_reported(status):
        return any("expires on" in problem["message"] for problem in status["problems"])

    assert worker.wait_for_status("a warning of the expiry", is_reported)["state"] == "ready"
    assert runs(worker) == before
