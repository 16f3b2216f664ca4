"""nodeupd's own TOML: as a whole node that joins with a token, and laid over a kops worker."""

import json
import re

import pytest

from observe import codes, images, join, problems, runs, wait_for_file
from standins import token_join, wait_for
from standins.account import INSTANCE_TYPE, REGION
from standins.registry import Registry
from standins.testbed import REPOSITORY

DROP_INS = "/etc/nodeupd/config.d"
HOOK = "kops-warmpool"

MACHINE = r"""
[node]
cloud = "aws"
labels = { "topology.kubernetes.io/zone" = "${fact.zone}" }
taints = ["example.com/type=${fact.instance_type}:NoSchedule"]

[[mount]]
path = "/srv/memory"
source = "tmpfs"
filesystem = "tmpfs"
options = ["size=1m"]

[[file]]
path = "/srv/memory/facts"
content = "${fact.instance_id} $${fact.zone} ${HOME} $$ {{.Id}}"

[[hook]]
name = "late"
stage = "after-kubelet"
run = "echo late $(systemctl is-active kubelet) >>/run/hooks"

[[hook]]
name = "z"
run = "ctr version; echo z $(systemctl is-active kubelet) >>/run/hooks"

[[hook]]
name = "a"
run = '''
#!/bin/bash
words=(a "${fact.region}")
echo "${words[@]}" >>/run/hooks
'''

[[hook]]
name = "early"
stage = "before-containerd"
optional = true
run = "echo early $(systemctl is-active containerd) >>/run/hooks; false"

[[unit]]
name = "agent"
content = "[Service]\nExecStart=/bin/sleep inf\n[Install]\nWantedBy=multi-user.target\n"

[[unit]]
name = "needs-kubelet"
content = "[Unit]\nWants=kubelet.service\nAfter=kubelet.service\n[Service]\nExecStart=/bin/sleep inf\n"
"""
WHILE_WARM = f"early inactive\nz inactive\na {REGION}\n"


def example(worker):
    """examples/join.toml with this cluster's values, as a user would fill it in."""
    cluster = worker.cluster
    text = (REPOSITORY / "examples/join.toml").read_text()
    assert len(text.splitlines()) <= 16
    values = {"server": token_join.server(cluster), "token": token_join.create_token(cluster)}
    values = {key: json.dumps(value) for key, value in values.items()}
    for key, value in (values | token_join.program_settings(cluster.release, worker.assets)).items():
        text, count = re.subn(rf"(?m)^{key} = .*", f"{key} = {value}", text)
        assert count == 1
    return text


def settle(worker, name, toml):
    """Write a drop-in, and wait until the node runs on it."""
    before = worker.status()["configHash"]
    worker.node.write(f"{DROP_INS}/{name}.toml", toml)
    worker.wait_for_status("the change", lambda now: now["configHash"] != before and now["state"] == "ready")


def running_config(worker, name):
    return worker.cluster.api("GET", f"/api/v1/nodes/{name}/proxy/configz")["kubeletconfig"]


@pytest.fixture(scope="module")
def machine(cluster):
    with cluster.worker("native") as worker:
        worker.node.write("/etc/kubernetes/pki/ca.crt", cluster.authority.pem)
        worker.configure(example(worker))
        worker.node.write(f"{DROP_INS}/10-lab.toml", token_join.lab_settings(cluster.release, worker.assets))
        yield worker
    cluster.api("DELETE", f"/api/v1/nodes/{worker.node.name}")


def test_a_warm_instance_has_all_but_kubelet(machine, cluster):
    image = machine.add(Registry(cluster.web_authority)).push("warm", "1", cluster.release.images["busybox"].file)
    machine.join_scaling_group()
    machine.transition("Warmed:Running")
    scaling = f'[aws]\nlifecycle_hook = "{HOOK}"\nauto_scaling_group = "{machine.scaling_group}"\n'
    machine.node.write(f"{DROP_INS}/20-pool.toml", f'{scaling}[images]\npull = ["{image}"]\n')
    machine.node.write(f"{DROP_INS}/30-machine.toml", MACHINE)
    machine.install_deb()

    machine.wait_for_state("warm")
    wait_for("the lifecycle action", lambda: machine.aws.completed == ["CONTINUE"])
    assert image in images(machine)
    assert machine.node.read("/run/hooks") == WHILE_WARM
    assert machine.node.unit("kubelet", "InvocationID") == ""
    assert machine.node.unit("kubelet", "UnitFileState") != "enabled"
    assert cluster.node(machine.node.name) is None


def test_the_example_joins_with_a_token_and_runs_a_pod(machine, cluster):
    name = machine.node.name
    machine.transition("InService")
    assert problems(machine.wait_for_state("ready")) == []
    cluster.wait_until_ready(name)
    wait_for("the lifecycle action", lambda: machine.aws.completed == ["CONTINUE"] * 2)
    pod = cluster.start_pod(name, "echo hello")
    wait_for("the pod to print", lambda: cluster.api("GET", f"/api/v1/namespaces/default/pods/{pod}/log") == "hello\n")

    node = cluster.node(name)
    assert node["metadata"]["labels"]["example.com/os"].startswith("debian-")
    assert node["metadata"]["labels"]["topology.kubernetes.io/zone"] == f"{REGION}a"
    assert {"key": "example.com/type", "value": INSTANCE_TYPE, "effect": "NoSchedule"} in node["spec"]["taints"]
    assert machine.node.read("/srv/memory/facts") == machine.instance_id + " ${fact.zone} ${HOME} $$ {{.Id}}"
    assert machine.node.run("findmnt -no FSTYPE --target /srv/memory/facts") == "tmpfs\n"
    assert machine.node.read("/run/hooks") == WHILE_WARM + "late active\n"
    wait_for(
        "the units", lambda: machine.node.succeeds("systemctl is-active agent && systemctl is-active needs-kubelet")
    )
    token = re.search(r'token = "\w+\.(\w+)"', machine.node.read("/etc/nodeupd/config.toml"))[1]
    assert token not in machine.node.run("journalctl --all; nodeupd status --output json")


def test_a_mount_comes_back_with_its_files(machine):
    before = machine.status()["passes"]
    machine.node.run("umount /srv/memory")
    machine.wait_for_status("the repair", lambda now: now["passes"] > before and now["state"] == "ready")
    assert machine.node.run("findmnt -no FSTYPE --target /srv/memory/facts") == "tmpfs\n"
    assert machine.node.read("/srv/memory/facts").startswith(machine.instance_id)


def test_nodeupd_knows_each_key_that_kubelet_has(machine):
    spec = {"kubelet": {"config": running_config(machine, machine.node.name)}}
    machine.node.write(
        "/tmp/keys.json", json.dumps({"apiVersion": "node.eks.aws/v1alpha1", "kind": "NodeConfig", "spec": spec})
    )
    machine.node.run("nodeupd check /tmp/keys.json")

    machine.node.write(
        "/tmp/keys.toml", "[kubelet.config]\n" + "".join(f"{key} = 0\n" for key in spec["kubelet"]["config"])
    )
    assert "unknown key" not in machine.node.attempt("nodeupd check /tmp/keys.toml").stderr


def test_nodeupd_knows_each_flag_that_kubelet_has(machine):
    flags = re.findall(r"(?m)^ +(--[a-z0-9-]+)", machine.node.run("kubelet --help"))
    flags = [f"{flag}=0" for flag in flags if flag != "--version"]
    machine.node.write("/tmp/flags.toml", f"kubelet.flags = {json.dumps(flags)}")
    version = machine.node.run("kubelet --version").split()[1]
    said = machine.node.attempt(f"nodeupd check /tmp/flags.toml --kubelet-version {version}").stderr
    assert len(flags) > 100
    assert not re.search("unknown flag|was removed", said), said


def test_a_new_hook_runs_alone_and_kubelet_follows_a_new_address(machine, cluster):
    before = runs(machine)
    settle(machine, "25-hook", '[[hook]]\nname = "new"\nrun = "echo new >>/run/hooks"\n')
    assert machine.node.read("/run/hooks") == WHILE_WARM + "late active\nnew\n"
    assert runs(machine) == before

    assert machine.node.exists("/var/lib/kubelet/pki/trusted-cas")
    # Its certificate is enough for that, without a valid token.
    certificate = machine.node.run("readlink /var/lib/kubelet/pki/kubelet-client-current.pem")
    server = f"https://api.internal.{cluster.name}"
    settle(machine, "40-address", f'[cluster]\nserver = "{server}"\ntoken = "000000.0000000000000000"\n')
    assert f"server: {server}\n" in machine.node.read("/var/lib/kubelet/kubeconfig")
    assert machine.node.run("readlink /var/lib/kubelet/pki/kubelet-client-current.pem") == certificate


def test_a_hook_that_fails_is_named_and_stops_the_next(machine):
    hooks = '[[hook]]\nname = "bad"\nrun = "false; true"\n[[hook]]\nname = "next"\nrun = "touch /run/next"\n'
    machine.node.write(f"{DROP_INS}/50-bad.toml", hooks)
    status = machine.wait_for_state("degraded")
    assert any("nodeupd-hook-bad" in problem["message"] for problem in status["problems"])
    assert not machine.node.exists("/run/next")
    machine.node.run(f"rm {DROP_INS}/50-bad.toml")
    machine.wait_for_state("ready")


def test_hooks_keep_their_order_in_a_boot_without_nodeupd(machine):
    machine.node.run("systemctl disable nodeupd")
    machine.node.reboot()
    wait_for_file(machine, "/run/hooks", f"early inactive\nnew\nz inactive\na {REGION}\nlate active\n")
    machine.node.run("systemctl start nodeupd")
    machine.wait_for_state("ready")
    assert machine.node.exists("/srv/memory/facts")
    assert machine.node.read("/run/hooks").count("\n") == 5


def test_settings_win_over_kops_and_can_be_taken_away(worker, cluster):
    worker.config["KubeletConfig"] |= {"maxPods": 20, "kubeReserved": {"cpu": "50m"}, "taints": ["kops:NoSchedule"]}
    worker.config["SysctlParameters"] = ["net.ipv4.tcp_keepalive_time = 900"]
    more = """
        [node]
        labels = { delivered = true }
        [kubelet.config]
        evictionHard = { "nodefs.available" = "1%" }
        healthzPort = 10299
        [containerd.config.plugins."io.containerd.grpc.v1.cri"]
        max_concurrent_downloads = 7
        [[file]]
        path = "/etc/second.conf"
        content = "${fact.zone}"
    """
    worker.node.write(f"{DROP_INS}/10-example.toml", (REPOSITORY / "examples/overlay.toml").read_text())
    worker.config["FileAssets"] = [{"name": "settings", "path": f"{DROP_INS}/20-more.toml", "content": more}]
    # The delivered file starts a second pass, by when the Node may be Ready.
    assert set(codes(join(worker))) <= {"already-registered"}
    name = worker.instance_id
    assert cluster.run_pod(name, "echo hello") == "hello\n"

    node, config = cluster.node(name), running_config(worker, name)
    assert node["status"]["capacity"]["pods"] == "58"
    assert node["metadata"]["labels"]["example.com/host"] == worker.node.name
    assert node["metadata"]["labels"]["delivered"] == "true"
    assert {"kops", "example.com/batch"} <= {taint["key"] for taint in node["spec"]["taints"]}
    assert config["kubeReserved"] == {"cpu": "50m", "memory": "300Mi"}
    assert config["evictionHard"] == {"memory.available": "50Mi", "nodefs.available": "1%"}
    assert "max_concurrent_downloads = 7" in worker.node.run("containerd config dump")
    assert worker.node.read("/proc/sys/net/ipv4/tcp_keepalive_time") == "300\n"
    assert worker.node.run("cat /etc/example.conf /etc/second.conf") == f"text\n{REGION}a"
    assert worker.node.read("/var/scratch/README").endswith(" by root\n")

    settle(worker, "10-example", "")
    wait_for("kops' own limit", lambda: cluster.node(name)["status"]["capacity"]["pods"] == "20")
    assert worker.node.read("/proc/sys/net/ipv4/tcp_keepalive_time") == "900\n"
    assert not worker.node.exists("/etc/example.conf")
    assert worker.node.unit("nodeupd-hook-scratch", "LoadState") == "not-found"
