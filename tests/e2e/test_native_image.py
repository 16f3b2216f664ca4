"""A whole node from TOML, on an image that has kubelet as kubeadm's packages install it. These tests share one node."""

import hashlib

import pytest

from local_apt import APT_TOOLS, LOCAL_SOURCE
from observe import codes, problems, runs
from standins import token_join

DROP_INS = "/etc/nodeupd/config.d"

# Its containerd and runc are stubs, one of which runs.
IMAGE = r"""
ln -s /opt/testbed/bin/kubelet /usr/bin/kubelet
cd /lib/systemd/system; mkdir kubelet.service.d
printf '[Service]\nExecStart=/usr/bin/kubelet\nRestart=always\n[Install]\nWantedBy=multi-user.target\n' >kubelet.service
printf '[Service]\nExecStart=\nExecStart=/usr/bin/kubelet --config=/absent\n' >kubelet.service.d/10-kubeadm.conf
cp /bin/sleep /usr/bin/containerd; printf '[Service]\nExecStart=/usr/bin/containerd inf\n' >containerd.service
echo theirs >/opt/runc; ln -s /opt/runc /usr/sbin/runc
systemctl daemon-reload; systemctl start containerd
"""
# A node cannot load modules into the host's kernel.
MODPROBE = '#!/bin/sh\necho "$*" >>/run/modprobe\n'

MACHINE = """
[system]
modules = ["made_up"]
packages = ["tool"]

[[hook]]
name = "first"
run = "test ! -e /root/fail"

[[hook]]
name = "second"
run = "touch /run/second"
"""


@pytest.fixture(scope="module")
def machine(cluster):
    with cluster.worker("image") as worker:
        node, programs = worker.node, token_join.program_settings(cluster.release, worker.assets)
        node.run(IMAGE)
        node.run(f"{APT_TOOLS}\ndeb tool; index; {LOCAL_SOURCE}")
        node.write("/usr/local/sbin/modprobe", MODPROBE, "755")
        node.write("/etc/kubernetes/pki/ca.crt", cluster.authority.pem)
        assets = "".join(f"{name} = {table}\n" for name, table in programs.items() if name != "kubelet")
        worker.configure(f"""
            [cluster]
            server = "{token_join.server(cluster)}"
            ca_file = "/etc/kubernetes/pki/ca.crt"
            token = "{token_join.create_token(cluster)}"
            [node]
            cloud = "aws"
            [assets]
            {assets}{token_join.lab_settings(cluster.release, worker.assets)}{MACHINE}
        """)
        yield worker
    cluster.api("DELETE", f"/api/v1/nodes/{node.name}")


def test_modules_and_packages_are_there_while_warm(machine):
    machine.transition("Warmed:Running", action=False)
    machine.install_deb()
    machine.wait_for_state("warm")
    assert "-- made_up\n" in machine.node.read("/run/modprobe")
    assert "made_up" in machine.node.run("cat /etc/modules-load.d/*").splitlines()
    assert machine.node.run("dpkg-query --show --showformat '${db:Status-Status}' tool") == "installed"


def test_the_images_runtime_is_replaced_while_it_runs_with_one_restart(machine):
    node = machine.node
    assert node.run("runc --version").startswith("runc version")
    assert node.read("/opt/runc") == "theirs\n"
    assert node.succeeds(f"test /proc/{node.unit('containerd', 'MainPID')}/exe -ef /usr/bin/containerd && ctr version")
    assert node.run("journalctl --sync; journalctl --output cat _PID=1 UNIT=containerd.service").count("Started") == 2


def test_config_taken_while_warm_is_rolled_back_when_kubelet_first_runs(machine, cluster):
    good = machine.status()["configHash"]
    machine.node.write(f"{DROP_INS}/bad.toml", '[kubelet]\nflags = ["--no-such-flag"]\n')
    machine.wait_for_status("the change", lambda now: now["configHash"] != good and now["state"] == "warm")
    machine.transition("InService", action=False)
    status = machine.wait_for_status(
        "the way back", lambda now: (now["state"], now["configHash"]) == ("degraded", good)
    )
    assert codes(status) == ["rolled-back"]
    assert [entry["result"] for entry in machine.history()["revisions"]] == ["applied", "rolled-back"]
    cluster.wait_until_ready(machine.node.name)

    machine.node.run(f"rm {DROP_INS}/bad.toml")
    assert problems(machine.wait_for_state("ready")) == []


def test_the_images_kubelet_runs_a_pod(machine, cluster):
    pid = machine.node.unit("kubelet", "MainPID")
    assert machine.node.succeeds(f"test /proc/{pid}/exe -ef /usr/bin/kubelet")
    assert machine.assets.seen("/kubelet") == []
    pod = cluster.start_pod(machine.node.name, "true")
    cluster.api("DELETE", f"/api/v1/namespaces/default/pods/{pod}?gracePeriodSeconds=0")


def test_config_that_the_cluster_refuses_is_rolled_back(machine, cluster):
    """kubelet stays healthy while every request of its own is refused."""
    server = machine.https_server()
    server.stop()
    server.tls = cluster.authority.server_context(server.address)
    server.start()
    server.fail(403, '{"message": "not one of ours"}')
    good = machine.status()["configHash"]
    machine.node.write(f"{DROP_INS}/moved.toml", f'[cluster]\nserver = "{server.url}"\n')
    assert "not one of ours" in machine.wait_for_problem("rolled-back")["message"]
    assert machine.wait_for_state("degraded")["configHash"] == good
    assert f"server: {token_join.server(cluster)}\n" in machine.node.read("/var/lib/kubelet/kubeconfig")

    machine.node.run(f"rm {DROP_INS}/moved.toml")
    machine.wait_for_state("ready")


def test_the_cache_keeps_what_the_retained_revisions_need(machine):
    def is_cached(text):
        return machine.node.succeeds(f"find /var/cache/nodeupd -type f -size -2 -exec cat {{}} + | grep -x {text}")

    texts = ["download-1", "download-2", "download-3"]
    for text in texts:
        content = f"\n{text}\n".encode()
        url, digest = machine.assets.put(f"/{text}", content), hashlib.sha256(content).hexdigest()
        file = f'[[file]]\npath = "/etc/download"\nurl = "{url}"\nsha256 = "{digest}"\n'
        machine.node.write(f"{DROP_INS}/download.toml", f"[daemon]\nkeep_revisions = 2\n{file}")
        machine.shell("nodeupd apply")
    assert [is_cached(text) for text in texts] == [False, True, True]
    assert len(machine.node.run("ls /var/lib/nodeupd/revisions").split()) == 2


def test_a_hook_that_fails_after_a_reboot_holds_back_what_follows_it(machine):
    node = machine.node
    node.run("touch /root/fail")
    node.reboot()
    status = machine.wait_for_state("failed")
    assert any("nodeupd-hook-first" in problem["message"] for problem in status["problems"])
    assert node.unit("kubelet", "UnitFileState") == "enabled"
    assert (node.unit("kubelet", "ExecMainStartTimestampMonotonic"), node.exists("/run/second")) == ("0", False)

    node.run("rm /root/fail")
    machine.wait_for_state("ready")
    assert node.exists("/run/second")

    # Neither a hook that runs again nor one that goes takes kubelet with it.
    before = runs(machine)
    for hook in ('[[hook]]\nname = "third"\nrun = "true"\n', '[[hook]]\nname = "third"\nrun = "true; true"\n', ""):
        node.write(f"{DROP_INS}/third.toml", hook)
        machine.shell("nodeupd apply")
    assert runs(machine) == before

    # After an edit that is rolled back, kubelet is free to start again.
    node.write(f"{DROP_INS}/third.toml", '[[hook]]\nname = "second"\nrun = "false"\n')
    machine.wait_for_problem("rolled-back")
    node.run(f"rm {DROP_INS}/third.toml")
    machine.wait_for_state("ready")
    node.run("systemctl restart kubelet")


def test_a_copy_of_the_disk_joins_as_another_node_with_its_own_token(machine, cluster):
    node, token, downloads = machine.node, token_join.create_token(cluster), len(machine.assets.requests)
    node.run("systemctl stop nodeupd")
    old_keys = node.run("realpath /var/lib/kubelet/pki/kubelet-client-*").split()
    node.write(f"{DROP_INS}/copy.toml", f'[cluster]\ntoken = "{token}"\n[node]\nname = "${{fact.instance_id}}"\n')
    machine.imds.instance = cluster.account.launch(machine.role, machine.group, node.address)
    node.reboot()
    assert problems(machine.wait_for_state("ready")) == []
    cluster.wait_until_ready(machine.instance_id)
    askers = [request["spec"]["username"] for request in cluster.api("GET", token_join.REQUESTS)["items"]]
    assert f"system:bootstrap:{token.partition('.')[0]}" in askers
    assert [key for key in old_keys if node.exists(key)] == []
    assert (len(machine.history()["revisions"]), len(machine.assets.requests)) == (1, downloads)
