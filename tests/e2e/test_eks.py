"""The round trip: generated user data makes a stock machine an EKS node. The tests walk one node through its life."""

import json

import pytest

from observe import phase, runs
from standins import eks_images, wait_for
from standins.controller import RefusedError
from standins.eks import HOOK, EksWorker, node_config
from standins.eks_authenticator import CLUSTER_NAME, authenticator_of

KUBELET_CONFIG = "/etc/kubernetes/kubelet/config.json"
NETWORKD_DROP_IN = "/etc/systemd/networkd.conf.d/80-nodeupd.conf"
DROP_IN = "/etc/eks/nodeadm.d/50-change.yaml"
GROUP = {
    "labels": {"team": "blue"},
    "taints": [{"key": "dedicated", "value": "batch", "effect": "NoSchedule"}],
    "maxPodsPerNode": 17,
    "preBootstrapCommands": ["echo ran >>/var/log/script"],
}
# After the part that installs nodeupd, and in every boot, until the test lets it end.
SLOW_SCRIPT = "[Service]\nExecStart=/bin/sh -c 'until test -e /go-on; do sleep 0.1; done'\n"
# It holds back multi-user.target, and so the scripts, until the node is up.
NEEDS_NODE = "[Unit]\nWants=nodeupd-wait.service\nAfter=nodeupd-wait.service\n[Service]\nExecStart=/bin/true\n"


@pytest.fixture(scope="module")
def stock(cluster):
    with EksWorker.start(cluster, "eks") as worker:
        worker.grant_access()
        eks_images.add_cloud_init(worker.node, after_multi_user=True)
        worker.join_scaling_group()
        worker.transition("Warmed:Running")
        worker.node.run("touch /go-on")
        worker.node.write("/etc/systemd/system/cloud-final.service.d/slow.conf", SLOW_SCRIPT)
        worker.boot_with(worker.generate(GROUP, settings=f'[aws]\nlifecycle_hook = "{HOOK}"\n'))
        wait_for("nodeupd to be installed", lambda: worker.node.unit("nodeupd", "MainPID") != "0")
        yield worker


def test_a_warm_instance_has_its_programs_and_does_not_join(stock, cluster):
    stock.wait_for_state("warm")
    wait_for("the lifecycle action", lambda: stock.aws.completed == ["CONTINUE"])
    assert stock.node.succeeds("kubelet --version")
    assert stock.node.unit("kubelet", "InvocationID") == ""
    assert stock.node.unit("kubelet", "UnitFileState") != "enabled"
    assert cluster.node(stock.name) is None


def test_in_service_it_joins_once_the_scripts_have_ended(stock, cluster):
    stock.node.write("/etc/systemd/system/needs-node.service", NEEDS_NODE)
    stock.node.run("systemctl stop nodeupd; rm /go-on; systemctl add-wants multi-user.target needs-node.service")
    stock.transition("InService")
    stock.node.reboot()
    stock.wait_for_status("cloud-init", lambda status: "cloud-" in (status.get("waitingFor") or ""))
    wait_for("the boot to go on", lambda: stock.node.unit("cloud-final", "ActiveState") == "activating")
    assert stock.node.unit("kubelet", "InvocationID") == ""
    assert len(stock.aws.completed) == 1

    stock.node.write(DROP_IN, node_config(kubelet={"flags": ["--node-labels=from=script"]}))
    stock.node.run("touch /go-on")
    status = stock.wait_for_state("ready")
    stock.wait_until_joined()
    wait_for("the lifecycle action", lambda: stock.aws.completed == ["CONTINUE"] * 2)
    assert stock.node.read("/var/log/script") == "ran\n"
    assert "cloud-init" in phase(status, "fetch-config")["detail"]

    node = cluster.node(stock.name)
    labels = {"team": "blue", "from": "script", "alpha.eksctl.io/nodegroup-name": stock.group}
    assert labels.items() <= node["metadata"]["labels"].items()
    assert GROUP["taints"][0] in node["spec"]["taints"]
    assert node["status"]["capacity"]["pods"] == "17"
    assert node["spec"]["providerID"] == f"aws:///eu-west-1a/{stock.instance_id}"
    pod = cluster.start_pod(stock.name, "true")
    cluster.api("DELETE", f"/api/v1/namespaces/default/pods/{pod}?gracePeriodSeconds=0")


def test_sts_vouches_for_the_token_and_only_to_its_own_cluster(stock, cluster):
    authenticator = authenticator_of(cluster)
    assert stock.name in authenticator.admitted
    assert not stock.node.succeeds("command -v aws")

    def token(name):
        printed = stock.node.run(f"nodeupd eks-token --cluster {name} --region eu-west-1")
        return json.loads(printed)["status"]["token"]

    assert authenticator.node_name(token(CLUSTER_NAME)) == stock.name
    with pytest.raises(RefusedError, match="SignatureDoesNotMatch"):
        authenticator.node_name(token("another"))


def test_drift_is_repaired(stock):
    show = f"cat {KUBELET_CONFIG} {NETWORKD_DROP_IN}"
    wanted = stock.node.run(show)
    assert "ManageForeignRoutingPolicyRules=no" in wanted
    stock.node.run(f"echo '{{}}' >{KUBELET_CONFIG}; rm {NETWORKD_DROP_IN}")
    wait_for("the repair", lambda: stock.node.attempt(show).stdout == wanted)
    stock.wait_for_state("ready")


def test_a_change_that_kubelet_refuses_is_rolled_back(stock):
    good, environment = stock.node.read(DROP_IN), stock.node.read("/etc/eks/kubelet/environment")
    stock.node.write(DROP_IN, node_config(kubelet={"flags": ["--no-such-flag"]}))
    stock.wait_for_problem("rolled-back")
    assert stock.node.read("/etc/eks/kubelet/environment") == environment
    assert stock.node.unit("kubelet", "SubState") == "running"

    kubelet = runs(stock, "kubelet")
    stock.node.write(DROP_IN, good)
    stock.wait_for_state("ready")
    assert runs(stock, "kubelet") == kubelet


def test_it_reboots_with_every_service_out_of_reach(stock):
    for stand_in in stock.stand_ins:
        stand_in.stop()
    stock.node.reboot()
    assert "user data" in stock.wait_for_state("ready")["source"]
    assert stock.node.unit("kubelet", "SubState") == "running"
    assert "ordering cycle" not in stock.node.run("journalctl --boot _PID=1")

    # A token needs the metadata service, and checking it needs STS.
    stock.imds.start()
    stock.aws.start()
    stock.wait_until_joined()
