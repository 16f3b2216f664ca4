"""Bad input is named, leaves the machine alone, and is picked up once it is corrected."""

import pytest

from observe import NODEUPD_FOLDERS, asset, asset_list, differences, disk, problems, wait_until_joined
from standins import Fault
from standins.worker import BOOT_CONFIG

INPUTS = ("/opt/kops", "/srv/store", "/etc/nodeupd", "/etc/os-release")

# Each of these spoils the input, and yields the code and the words that must be reported. Then it repairs it.


def malformed_boot_config(worker):
    worker.node.write(BOOT_CONFIG, "CloudProvider: aws\nClusterName: [unclosed\n")
    yield "config-invalid", [BOOT_CONFIG, "line"]
    worker.publish()


def wrong_type_in_node_config(worker):
    worker.config["KubeletConfig"]["maxPods"] = "many"
    worker.publish()
    yield "config-invalid", ["maxPods"]
    worker.config["KubeletConfig"]["maxPods"] = 20
    worker.publish()


def missing_source(worker):
    worker.configure('[kops]\nconf = "/opt/kops/elsewhere.yaml"\n')
    yield "config-missing", ["/opt/kops/elsewhere.yaml"]
    worker.publish()
    worker.node.run(f"mv {BOOT_CONFIG} /opt/kops/elsewhere.yaml")


def hash_mismatch(worker):
    worker.publish()
    worker.publish_config(worker.publish_config() + "# edited\n")
    yield "config-hash-mismatch", [worker.boot["NodeupConfigHash"]]
    worker.publish_config()


def unknown_distribution(worker):
    worker.node.write("/etc/os-release", 'ID=plan9\nVERSION_ID="4"\n')
    worker.publish()
    yield "distribution-unsupported", ["plan9"]
    worker.node.run("ln -sf ../usr/lib/os-release /etc/os-release")


def asset_not_listed(worker):
    entry = asset_list(worker).pop(asset(worker, "kubelet")[0])
    worker.publish()
    yield "asset-missing", ["kubelet"]
    asset_list(worker).append(entry)
    worker.publish()


def asset_not_on_the_mirror(worker):
    worker.assets.spoil(Fault.MISSING, "/kubelet")
    worker.publish()
    yield "asset-missing", [asset(worker, "kubelet")[2], "404"]
    worker.assets.recover()


def misspelt_setting(worker):
    worker.configure("[daemon]\npol_seconds = 5\n")
    worker.wait_for_problem("settings-invalid")
    yield "settings-invalid", ["/etc/nodeupd/config.toml", "pol_seconds"]
    worker.configure("[daemon]\npoll_seconds = 5\n")
    worker.publish()


@pytest.mark.parametrize(
    "spoil",
    [
        malformed_boot_config,
        wrong_type_in_node_config,
        missing_source,
        hash_mismatch,
        unknown_distribution,
        asset_not_listed,
        asset_not_on_the_mirror,
        misspelt_setting,
    ],
)
def test_bad_input(worker, spoil):
    worker.install_deb()
    worker.wait_for_state("waiting")
    daemon, before = worker.node.unit("nodeupd", "InvocationID"), disk(worker, NODEUPD_FOLDERS + INPUTS)

    steps = spoil(worker)
    code, words = next(steps)

    def reported(status):
        found = (problem for problem in status["problems"] if problem["code"] == code and problem["hint"])
        return any(all(word in problem["message"] for word in words) for problem in found)

    worker.wait_for_status(f"{code} naming {words}", reported)
    assert any(words[0] in entry["MESSAGE"] for entry in worker.journal(f"NODEUPD_PROBLEM={code}"))
    assert not worker.node.succeeds("nodeupd status")
    assert differences(before, disk(worker, NODEUPD_FOLDERS + INPUTS)) == []

    next(steps, None)
    assert problems(wait_until_joined(worker)) == []
    assert worker.node.unit("nodeupd", "InvocationID") == daemon
