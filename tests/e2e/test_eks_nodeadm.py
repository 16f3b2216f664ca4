"""nodeupd in nodeadm's place, under the units of the EKS AMI. The tests walk one node through several boots."""

import json

import pytest

from observe import runs
from standins import eks_images, wait_for
from standins.eks import EksWorker, node_config

KUBELET_CONFIG = "/etc/kubernetes/kubelet/config.json"
EDIT = f"""
systemctl is-active containerd kubelet >/var/log/during-script
/opt/testbed/bin/kubectl --kubeconfig /var/lib/kubelet/kubeconfig auth whoami >/var/log/whoami
jq '.maxPods = 23' {KUBELET_CONFIG} >/tmp/edited && cat /tmp/edited >{KUBELET_CONFIG}
"""


@pytest.fixture(scope="module")
def ami(cluster):
    with EksWorker.start(cluster, "eks-ami") as worker:
        worker.grant_access()
        eks_images.make_ami(worker.node)
        yield worker


def wait_for_boot(worker):
    assert worker.node.attempt("systemctl is-system-running --wait").stdout == "running\n"
    for unit in ("nodeadm-config", "nodeadm-run"):
        assert worker.node.unit(unit, "ExecMainCode") == "1", f"{unit} did not run"
    assert worker.node.unit("kubelet", "SubState") == "running"
    worker.wait_until_joined()


def test_without_the_daemon_a_script_runs_between_the_phases_and_its_edit_stays(ami, cluster):
    ami.boot_with(ami.generate({"preBootstrapCommands": [EDIT]}))
    wait_for_boot(ami)
    assert ami.node.read("/var/log/during-script") == "inactive\ninactive\n"
    assert f"system:node:{ami.name}" in ami.node.read("/var/log/whoami")
    assert cluster.node(ami.name)["status"]["capacity"]["pods"] == "23"
    assert json.loads(ami.node.read(eks_images.CACHE))["spec"]["cluster"] == ami.details
    assert ami.node.exists("/run/nodeadm/init")


def test_a_drop_in_makes_the_run_phase_configure_again(ami, cluster):
    ami.node.write("/etc/eks/nodeadm.d/pods.yaml", node_config(kubelet={"config": {"maxPods": 31}}))
    containerd = runs(ami, "containerd")
    ami.node.run(eks_images.RUN_PHASE)
    wait_for("the new limit", lambda: cluster.node(ami.name)["status"]["capacity"]["pods"] == "31")
    assert runs(ami, "containerd") == containerd


def test_a_daemon_that_is_older_than_its_config_is_restarted(ami):
    before = runs(ami)
    ami.node.run(f"echo '# edited' >>/etc/containerd/config.toml; {eks_images.RUN_PHASE}")
    after = runs(ami)
    assert (after["containerd"] != before["containerd"], after["kubelet"]) == (True, before["kubelet"])
    assert ami.node.read("/etc/containerd/config.toml").endswith("# edited\n")


def test_a_script_may_run_init_itself(ami):
    script = (
        "nodeadm init -c imds://user-data -c file:///etc/eks/nodeadm.d && systemctl is-active kubelet >/var/log/seen"
    )
    ami.boot_with(ami.generate({"preBootstrapCommands": [script]}))
    wait_for_boot(ami)
    assert ami.node.read("/var/log/seen") == "active\n"


def test_the_units_succeed_with_the_metadata_service_turned_off(ami):
    ami.imds.fail(403)
    ami.node.reboot()
    assert ami.node.attempt("systemctl is-system-running --wait").stdout == "running\n"
    assert ami.node.unit("kubelet", "SubState") == "running"
    ami.imds.recover()


def test_with_the_daemon_neither_waits_for_the_other(ami):
    ami.install_deb()
    script = (
        "nodeadm init -c imds://user-data -c file:///etc/eks/nodeadm.d && systemctl is-active kubelet >/var/log/seen"
    )
    ami.boot_with(ami.generate({"preBootstrapCommands": [f"{script}; true"]}))
    wait_for_boot(ami)
    assert ami.node.read("/var/log/seen") == "inactive\n"
    ami.wait_for_state("ready")
