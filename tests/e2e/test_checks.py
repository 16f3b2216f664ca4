"""The daemon reads input as `nodeupd check` does, and is stopped only by what would break the node."""

import base64
import json

import pytest

import bundles
from observe import NODEUPD_FOLDERS, differences, disk, problems, runs, wait_until_joined
from standins.worker import BOOT_CONFIG

DROP_IN = "/etc/nodeupd/config.d/50-pool.toml"
INPUTS = ("/opt/kops", "/srv/store", "/etc/nodeupd")


@pytest.fixture(scope="module")
def machine(cluster):
    with cluster.worker("checks") as worker:
        worker.use_store("file")
        yield worker


def as_powershell_saves(text):
    return f"\ufeff{text}\n\n".replace("\n", "\r\n").encode("utf-16-le")


def reported(machine, *words):
    def found(status):
        return any(all(word in json.dumps(problem) for word in words) for problem in status["problems"])

    return machine.wait_for_status(f"a problem with {words}", found)


def test_a_first_config_that_would_stop_kubelet_changes_nothing(machine):
    machine.install_deb()
    machine.wait_for_state("waiting")
    before = disk(machine, NODEUPD_FOLDERS + INPUTS)

    machine.config["KubeletConfig"] |= {"taints": ["a=b:Never"], "networkPluginName": "cni"}
    machine.publish()
    reported(machine, "config-invalid", "--network-plugin", "Never")
    assert differences(before, disk(machine, NODEUPD_FOLDERS + INPUTS)) == []

    del machine.config["KubeletConfig"]["taints"], machine.config["KubeletConfig"]["networkPluginName"]
    machine.publish()
    assert problems(wait_until_joined(machine)) == []


@pytest.mark.parametrize(
    ("toml", "words"),
    [
        ("kubelet.flags = ['--node-labels=node-role.kubernetes.io/a=']", ["label-forbidden"]),
        ("kubelet.config.systemReserved.memory = '900Ti'", ["systemReserved.memory", "starves"]),
        ("kubelet.config.maxPods = 'many'", ["maxPods", "whole number"]),
    ],
)
def test_a_running_node_is_left_alone(machine, toml, words):
    before = runs(machine), machine.history()
    machine.node.write(DROP_IN, toml)
    reported(machine, *words)
    machine.wait_for_state("degraded")
    assert not machine.node.succeeds(f"nodeupd check {DROP_IN}")

    machine.node.run(f"rm {DROP_IN}")
    machine.wait_for_state("ready")
    assert (runs(machine), machine.history()) == before


def test_a_doubt_fails_the_check_but_not_the_node(machine):
    machine.node.write(
        DROP_IN, "kubelet.config.evictionMinimumReclam = {}\nkubelet.config.evictionHard.'pid.available' = '80%'"
    )
    reported(machine, "warning", "starves")
    machine.wait_for_state("ready")
    assert not machine.node.succeeds(f"nodeupd check {DROP_IN}")
    assert "pid.available" in machine.node.read("/var/lib/kubelet/kubelet.conf")


def test_files_from_windows_give_the_same_node(machine):
    text = '[[file]]\npath = "/etc/greeting"\ncontent = """\nGrüße\n你好\n"""\n'
    machine.node.write(DROP_IN, text)
    machine.node.run("nodeupd apply")
    clean, before = machine.status()["configHash"], runs(machine)

    machine.node.write(DROP_IN, as_powershell_saves(text))
    machine.node.write(BOOT_CONFIG, base64.encodebytes(as_powershell_saves(machine.node.read(BOOT_CONFIG))))
    machine.node.run("nodeupd apply")
    assert (machine.status()["configHash"], problems(machine.status()), runs(machine)) == (clean, [], before)
    assert machine.node.read("/etc/greeting") == "Grüße\n你好\n"
    assert "/etc/greeting" in bundles.take(machine)["settings/config.d/50-pool.toml"]


@pytest.mark.parametrize(("command", "cause"), [("mkfifo", "pipe"), ("ln -s /dev/zero", "limit of 8 MiB")])
def test_a_drop_in_without_an_end_does_not_hold_up_the_daemon_or_a_bundle(machine, command, cause):
    machine.node.run(f"rm -f {DROP_IN}; {command} {DROP_IN}; systemctl reload nodeupd")
    reported(machine, "settings-invalid", DROP_IN, cause)
    assert cause in bundles.take(machine)["status.txt"]
    machine.node.run(f"rm {DROP_IN}")
    machine.wait_for_state("ready")
