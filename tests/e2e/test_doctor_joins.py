"""`status` and `doctor` on AKS, TOML and EKS nodes. Each node goes through its faults, and then joins."""

import base64
import json
from datetime import timedelta

import pytest
from cryptography.hazmat.primitives.asymmetric import ec

from diagnosing import assert_broken, assert_joined, doctor_names, restart, states, wait_for_answer
from observe import images, phase
from standins import eks_images, token_join, wait_for
from standins.eks import HOOK, TEST_BED_CONTAINERD, EksWorker, node_config
from standins.eks_authenticator import authenticator_of
from standins.pki import Authority

AKS_CONFIG = "/opt/azure/containers/aks-node-controller-config.json"
AKS_RESULT = "/var/log/azure/aks/provision.json"
OLD_CERTIFICATE = "/var/lib/kubelet/pki/kubelet-server-current.pem"
OTHER_CA = Authority.create("another cluster").pem


def encoded(text):
    return base64.b64encode(text.encode()).decode()


@pytest.fixture(scope="module")
def joiner(cluster):
    with cluster.worker("doctor-token") as worker:
        worker.node.run(f"echo NODEUPD_METADATA_ENDPOINT={worker.imds.url} >>/etc/environment")
        worker.node.write("/etc/nodeupd/config.d/lab.toml", token_join.stock_settings(cluster.release, worker.assets))
        worker.node.write(AKS_CONFIG, "", "600")
        worker.install_deb()
        yield worker
    cluster.api("DELETE", f"/api/v1/nodes/{worker.node.name}")


def as_aks(worker, ca, settings=""):
    config = {
        "version": "v1",
        "kubernetes_version": worker.cluster.release.kubernetes,
        "kubernetes_ca_cert": encoded(ca),
        "api_server_config": {"api_server_name": f"api.internal.{worker.cluster.name}"},
        "bootstrapping_config": {"tls_bootstrapping_token": token_join.create_token(worker.cluster)},
        "kubelet_config": {"kubelet_flags": {"--rotate-certificates": "true", "--cgroup-driver": "systemd"}},
    }
    worker.node.run(f"systemctl stop nodeupd; rm -f {AKS_RESULT}")
    worker.node.write(AKS_CONFIG, json.dumps(config), "600")
    worker.configure(settings)
    restart(worker)


def as_toml(worker, token):
    cluster = {"server": token_join.server(worker.cluster), "ca": worker.cluster.authority.pem, "token": token}
    worker.node.run("systemctl stop nodeupd")
    worker.configure("[cluster]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in cluster.items()))
    worker.node.run(f"rm -f {AKS_CONFIG}")
    restart(worker)


def test_aks_names_a_missing_helper_in_its_result_and_does_not_blame_the_network(joiner, cluster):
    joiner.node.run("mv /usr/bin/apt-get /root")
    as_aks(joiner, cluster.authority.pem, '[system]\npackages = ["wanted"]\n')
    assert_broken(joiner, "containerd", "program-missing", "apt-get")
    result = json.loads(joiner.node.read(AKS_RESULT))
    assert (result["ExitCode"], result["Error"].partition(":")[0]) == ("1", "program-missing")


def test_aks_with_a_wrong_ca(joiner):
    as_aks(joiner, OTHER_CA)
    status = assert_broken(joiner, "tls-trust", "api-server-untrusted", "another cluster")
    assert status["node"]["registeredAt"] is None


def test_toml_with_an_expired_token(joiner, cluster):
    token = token_join.create_token(cluster, lifetime=-timedelta(hours=1))
    as_toml(joiner, token)
    assert_broken(joiner, "authentication", "token-rejected", token.partition(".")[0])
    joiner.wait_for_status("the step", lambda status: status["node"]["missing"] == "authentication")
    assert token.partition(".")[2] not in joiner.node.attempt("nodeupd doctor; nodeupd doctor -o json").stdout


def test_toml_whose_request_waits_for_approval_and_no_cloud_is_asked(joiner, cluster):
    token = token_join.create_token(cluster, approved=False)
    as_toml(joiner, token)
    assert_broken(joiner, "registration", "not-registered", "no certificate")
    wait_for("the request", lambda: token_join.approve(cluster, f"system:bootstrap:{token.partition('.')[0]}"))
    joiner.imds.requests.clear()
    found = states(assert_joined(joiner))
    assert {name for name, state in found.items() if state != "ok"} == {"metadata", "credentials", "dns", "proxy"}
    assert found["metadata"] == "skipped"
    assert joiner.imds.requests == []


@pytest.fixture(scope="module")
def eks(cluster):
    with EksWorker.start(cluster, "doctor-eks") as worker:
        authenticator_of(cluster)
        eks_images.make_ami(worker.node)
        worker.node.run("/lib/systemd/systemd-sysctl 99-ami.conf || true")
        worker.join_scaling_group()
        worker.transition("Warmed:Running", action=False)
        give(worker, cluster.authority.pem)
        worker.install_deb()
        yield worker


def give(worker, ca, deadline=3600):
    details = worker.details | {"certificateAuthority": encoded(ca)}
    worker.imds.user_data = node_config(cluster=details, containerd={"config": TEST_BED_CONTAINERD}).encode()
    daemon = f"allow_disruption = true\nabandon_after_seconds = {deadline}"
    worker.configure(f'[daemon]\n{daemon}\n[aws]\nlifecycle_hook = "{HOOK}"\n')


def test_eks_that_is_warm_before_its_action_is_open(eks):
    eks.wait_for_state("warm")
    wait_for("the refusal", lambda: [it for it in eks.aws.seen("CompleteLifecycleAction") if it.status == 400])
    found = states(doctor_names(eks))
    assert (found["credentials"], found["containerd"]) == ("ok", "ok")
    assert {found[name] for name in ("kubelet", "api-server", "registration", "cni")} == {"skipped"}
    assert eks.status()["node"] is None


def test_eks_with_another_clusters_ca_names_it_and_the_certificate_that_it_sets_aside(eks, cluster):
    key = ec.generate_private_key(ec.SECP256R1()).public_key()
    eks.node.run("systemctl stop nodeupd")
    eks.node.write(OLD_CERTIFICATE, cluster.authority.issue("CN=old", key, timedelta(days=30)))
    give(eks, OTHER_CA)
    eks.transition("InService")
    restart(eks)
    assert_broken(eks, "tls-trust", "api-server-untrusted", "another cluster")
    assert OLD_CERTIFICATE in eks.wait_for_problem("certificate-foreign")["message"]
    assert not eks.node.exists(OLD_CERTIFICATE)


def test_eks_whose_role_has_no_access_holds_its_action_and_then_abandons_it(eks, cluster):
    eks.node.run("systemctl stop nodeupd")
    give(eks, cluster.authority.pem)
    restart(eks)
    status = assert_broken(eks, "authentication", "credential-rejected", "401")
    assert (status["node"]["missing"], status["node"]["code"]) == ("authentication", "credential-rejected")
    assert phase(status, "apply")["state"] == "done"
    assert not eks.node.succeeds("nodeupd status --allow-degraded")
    assert "k8s-aws-v1" not in eks.node.attempt("nodeupd doctor; nodeupd status; journalctl -u nodeupd").stdout
    assert eks.aws.completed == []
    give(eks, cluster.authority.pem, deadline=1)
    assert wait_for_answer(eks, 1) == "ABANDON"


def test_eks_completes_the_late_action_once_it_is_registered(eks, cluster):
    eks.node.run("systemctl stop nodeupd")
    give(eks, cluster.authority.pem)
    eks.transition("InService")
    eks.grant_access()
    eks.node.run("systemctl restart kubelet")
    restart(eks)
    assert wait_for_answer(eks, 2) == "CONTINUE"
    assert_joined(eks)
    asked = len(eks.aws.seen("CompleteLifecycleAction"))
    eks.reload()
    assert len(eks.aws.seen("CompleteLifecycleAction")) == asked


def test_eks_gets_back_its_pause_image_which_no_registry_has(eks, cluster):
    ctr = "ctr --namespace k8s.io images"
    is_pinned = f"{ctr} list name=={eks_images.PAUSE_IMAGE} | grep -q io.cri-containerd.pinned=pinned"
    wait_for("the pin", lambda: eks.node.succeeds(is_pinned))
    rows = [row.split() for row in eks.node.run(f"{ctr} list").splitlines()]
    (digest,) = (row[2] for row in rows if row[0] == eks_images.PAUSE_IMAGE)
    eks.node.run(f"{ctr} remove --sync {' '.join(row[0] for row in rows if row[2] == digest)}")
    eks.reload()
    wait_for("the image", lambda: eks.node.succeeds(is_pinned))
    assert eks_images.PAUSE_IMAGE in images(eks)
    pod = cluster.start_pod(eks.name, "true")
    cluster.api("DELETE", f"/api/v1/namespaces/default/pods/{pod}?gracePeriodSeconds=0")
