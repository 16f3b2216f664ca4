"""Three kops workers and the deployed controller. The tests walk this one fleet through its life."""

import base64
import json
import re
import ssl
import time
from contextlib import ExitStack
from copy import deepcopy
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from observe import codes, kill_daemon, launch, phase, runs, wait_until_joined
from standins import kops, wait_for
from standins.ec2 import LABEL_TAG, provider_id
from standins.eks import TEST_BED_CONTAINERD, EksWorker, node_config
from standins.eks_authenticator import authenticator_of
from standins.fleet import GROUP_LABEL, LEASE, NAMESPACE, Fleet
from standins.token_join import stock_settings

GROUP = "blue"
TAKES_PART = "[fleet]\nrollouts = true\n"
LABEL = GROUP_LABEL.removesuffix("group")
REPORT = "nodeupd/report"
NODES = "/api/v1/nodes"
SECRETS = f"/api/v1/namespaces/{NAMESPACE}/secrets"
REQUESTS = "/apis/certificates.k8s.io/v1/certificatesigningrequests"
BUDGETS = "/apis/policy/v1/namespaces/default/poddisruptionbudgets"
SIGNER = "kube-controller-manager.service"
CERTIFICATES = {"kubelet", "kubelet-server", "kube-proxy"}
GATED = """
[[file]]
path = "/etc/from-the-fleet"
content = "text"

[[hook]]
name = "gate"
stage = "after-kubelet"
run = "touch /at-the-gate; until test -e /go-on; do sleep 0.1; done"
"""


@pytest.fixture(scope="module")
def fleet(cluster):
    # It restarts the API server, so it goes before the controller.
    authenticator_of(cluster)
    with Fleet.deploy(cluster) as deployed:
        yield deployed


@pytest.fixture(scope="module")
def workers(cluster, fleet):
    with ExitStack() as stack:
        three = [stack.enter_context(cluster.worker("fleet", GROUP)) for _ in range(3)]
        for worker in three:
            # The same assets for all, as in one instance group.
            worker.config = deepcopy(three[0].config)
            fleet.tag(worker.instance_id, {f"{LABEL_TAG}team": "blue"})
            worker.configure(TAKES_PART)
            launch(worker)
        for worker in three:
            wait_until_joined(worker)
            worker.controller.is_ready = lambda _: True
            worker.controller.requests.clear()
        yield three


@pytest.fixture(scope="module")
def pods(cluster, workers):
    started = {worker: cluster.start_pod(worker.instance_id, "true") for worker in workers}
    return {worker: (name, process(worker, name)) for worker, name in started.items()}


@pytest.fixture
def undisturbed(pods):
    yield
    for worker, (name, before) in pods.items():
        assert process(worker, name) == before
        assert {request.status for request in worker.controller.requests} <= {409}


@pytest.fixture(autouse=True)
def _shown_on_failure(fleet, request):
    failed = request.session.testsfailed
    yield
    if request.session.testsfailed > failed:
        print(fleet.attempt("fleet status").stdout, fleet.logs())


def tasks(worker):
    """Every container and sandbox that runs, with its process."""
    listed = (tuple(line.split()) for line in worker.node.run("ctr -n k8s.io tasks list").splitlines())
    return {task for task in listed if "RUNNING" in task}


def process(worker, pod):
    container, restarts = worker.cluster.container(pod)
    return restarts, worker.node.run(f"ctr -n k8s.io tasks list | grep {container}").split()


def node(worker):
    return worker.cluster.node(worker.name if isinstance(worker, EksWorker) else worker.instance_id)


def labels(worker):
    return node(worker)["metadata"]["labels"]


def report(worker):
    return json.loads(node(worker)["metadata"]["annotations"].get(REPORT, "{}"))


def step(worker, revision):
    answer = report(worker).get("answer", {})
    return answer["step"] if answer.get("revision") == revision else None


def condition(worker):
    return next((found for found in node(worker)["status"]["conditions"] if found["type"] == "NodeupdReady"), {})


def described(worker):
    return worker.cluster.kubectl(f"describe node {worker.instance_id}")


def summary(fleet, group=GROUP):
    (found,) = (it for it in json.loads(fleet.run("fleet status --output json"))["groups"] if it["name"] == group)
    return found


def publish(fleet, name, text, group=GROUP):
    (fleet.folder / name).write_text(text)
    fleet.run(f"fleet publish --group {group} {name}")
    return summary(fleet, group)["target"]


def publish_kops(fleet, workers, **sections):
    config = deepcopy(workers[0].config)
    for name, changes in sections.items():
        config[name] |= changes
    return publish(fleet, "nodeupconfig.yaml", kops.render(config))


def wait_for_rollout(fleet, state="complete", group=GROUP):
    def reached():
        now = summary(fleet, group)
        assert state == "halted" or not now["halt"], now
        return now if now["state"] == state and (state != "complete" or not now["moving"]) else None

    return wait_for(f"the rollout to be {state}", reached)


def wait_for_max_pods(workers, number):
    wait_for(f"{number} pods", lambda: all(node(it)["status"]["capacity"]["pods"] == str(number) for it in workers))


def requests_of(worker):
    user = f"system:node:{worker.instance_id}"
    return [request for request in worker.cluster.api("GET", REQUESTS)["items"] if request["spec"]["username"] == user]


def served(worker):
    return x509.load_pem_x509_certificate(ssl.get_server_certificate((worker.node.address, 10250)).encode())


def traffic(worker):
    """The daemon's connections to the API server, each with the bytes that it has sent."""
    listing = worker.node.run(f"ss -HOtinp state established dst {worker.cluster.control_plane.address}")
    own = (line for line in listing.splitlines() if '"nodeupd"' in line)
    return {line.split()[2]: re.findall(r"bytes_sent:\d+", line) for line in own}


@pytest.mark.usefixtures("undisturbed")
def test_labels_arrive_from_ec2(fleet, workers):
    for each in workers:
        wait_for("the labels", lambda each=each: labels(each).items() >= {GROUP_LABEL: GROUP, "team": "blue"}.items())
        fleet.initialize(each.instance_id)


@pytest.mark.usefixtures("undisturbed")
def test_short_lived_certificates_are_renewed_with_one_request_each(cluster, workers):
    worker, old = workers[0], served(workers[0])
    containerd = runs(worker, "containerd")
    with ExitStack() as stack:
        cluster.control_plane.run(f"systemctl kill --signal STOP {SIGNER}")
        stack.callback(cluster.control_plane.run, f"systemctl kill --signal CONT {SIGNER}")
        worker.node.run("systemctl stop nodeupd")
        worker.age_certificate("kubelet", timedelta(minutes=30))
        for name in ("kubelet-server", "kube-proxy"):
            # Certificates are backdated by 48 hours, so the last fifth of this one's life begins in a moment.
            worker.age_certificate(name, timedelta(hours=12, seconds=8))
        worker.node.run("systemctl start nodeupd")
        wait_for("the requests", lambda: len(requests_of(worker)) == 3)
        assert worker.controller.seen("certificates")[-1].status == 409
        assert "approved, but not signed" in worker.wait_for_problem("renewal-failed")["message"]
        assert "certificate-expiring" in codes(worker.wait_for_state("ready"))
        wait_for("the warning on the Node", lambda: "CertificateExpiring" in described(worker))
        assert condition(worker)["status"] == "True"
        proxy = worker.node.read("/var/lib/kube-proxy/kubeconfig")
        kill_daemon(worker)
        worker.wait_for_state("ready")

    def is_renewed(status):
        soonest = min(datetime.fromisoformat(it["expires"]) for it in status["certificates"])
        return soonest > datetime.now(UTC) + timedelta(days=300) and set(codes(status)) <= {"already-registered"}

    status = worker.wait_for_status("the renewals", is_renewed)
    assert status["state"] == "ready"
    assert not [problem for problem in status["problems"] if "renewal" in problem["message"]]
    assert len(requests_of(worker)) == 3
    new = served(worker)
    assert new.subject.rfc4514_string() == f"CN=system:node:{worker.instance_id},O=system:nodes"
    names = [set(it.extensions.get_extension_for_class(x509.SubjectAlternativeName).value) for it in (old, new)]
    assert names[0] == names[1]
    assert worker.node.read("/var/lib/kube-proxy/kubeconfig") != proxy
    assert runs(worker, "containerd") == containerd

    before = runs(worker)
    worker.shell("nodeupd apply")
    assert (served(worker), runs(worker)) == (new, before)
    soonest = status["certificates"][0]
    assert soonest["name"] in CERTIFICATES
    wait_for("the new expiry in the report", lambda: report(worker)["certificate"]["expires"] == soonest["expires"])


@pytest.mark.usefixtures("undisturbed")
def test_a_good_revision_reaches_all_three(fleet, workers):
    before = {worker: (runs(worker, "containerd"), tasks(worker)) for worker in workers}
    revision = publish_kops(fleet, workers, KubeletConfig={"maxPods": 42})
    assert wait_for_rollout(fleet)["updated"] == 3
    wait_for_max_pods(workers, 42)
    for worker, (containerd, running) in before.items():
        assert runs(worker, "containerd") == containerd
        assert running
        assert running <= tasks(worker)
        status = worker.wait_for_state("ready")
        assert status["fleet"] == {"revision": revision, "configHash": status["configHash"]}
        assert report(worker)["running"] == revision
        assert revision[:10] in condition(worker)["message"]
        assert not node(worker)["spec"].get("unschedulable")
    wait_for("the Events", lambda: re.search("RevisionApplying.*RevisionApplied", described(workers[0]), re.DOTALL))
    assert json.loads(workers[0].shell("nodeupd plan --output json"))["changes"] == []


@pytest.mark.usefixtures("undisturbed")
def test_an_idle_node_sends_nothing_beyond_its_watch(workers):
    worker = workers[1]
    worker.reload()
    before = wait_for("one connection", lambda: len(now := traffic(worker)) == 1 and now)
    for _ in range(3):
        worker.reload()
    assert traffic(worker) == before

    worker.cluster.api("PATCH", f"{NODES}/{worker.instance_id}", {"metadata": {"annotations": {REPORT: None}}})
    wait_for("the report to come back", lambda: report(worker).get("running"))


@pytest.mark.usefixtures("undisturbed")
def test_a_bad_revision_is_rolled_back_on_the_canary_and_touches_no_other_node(fleet, workers):
    before = {worker: (runs(worker), worker.history(), labels(worker)) for worker in workers}
    bad = publish_kops(fleet, workers, KubeletConfig={"maxPods": 43, "featureGates": {"NoSuchGate": "true"}})
    halt = wait_for_rollout(fleet, "halted")["halt"]
    (canary,) = (worker for worker in workers if worker.instance_id == halt["node"])
    assert "rolled-back" in halt["reason"]
    assert step(canary, bad) == "rolled-back"
    problem = canary.wait_for_problem("rolled-back")
    told = condition(canary)
    assert (told["status"], told["reason"]) == ("False", "RolledBack")
    assert all(text in told["message"] for text in ("degraded", "kubelet", "[rolled-back]", problem["hint"]))
    wait_for("the Event", lambda: re.search("Warning +RevisionRolledBack", described(canary)))

    # It is tried again when the operator says so, and only then.
    canary.node.run("systemctl restart nodeupd")
    canary.wait_for_state("degraded")
    first, started = report(canary)["answer"], runs(canary, "kubelet")
    assert first["step"] == "rolled-back"
    others = " ".join(f"--skip {worker.instance_id}" for worker in workers if worker is not canary)
    fleet.run(f"fleet resume --group {GROUP} {others}")
    wait_for("another try", lambda: report(canary)["answer"]["assigned"] != first["assigned"])
    wait_for("another rollback", lambda: step(canary, bad) == "rolled-back")
    assert runs(canary, "kubelet") != started

    fleet.run(f"fleet revert --group {GROUP}")
    wait_for_rollout(fleet)
    canary.wait_for_state("ready")
    wait_for("a good condition", lambda: condition(canary)["status"] == "True")
    for worker in workers:
        assert worker is canary or (runs(worker), worker.history(), labels(worker)) == before[worker]


@pytest.mark.usefixtures("undisturbed")
def test_a_revert_brings_the_own_config_back_and_waits_for_a_paused_node(fleet, workers):
    *others, paused = workers
    paused.shell("nodeupd pause")
    wait_for("the pause in the report", lambda: report(paused).get("paused"))
    fleet.run(f"fleet revert --group {GROUP} --max-parallel 2")
    wait_for_max_pods(others, 110)
    assert node(paused)["status"]["capacity"]["pods"] == "42"
    paused.shell("nodeupd resume")
    wait_for_max_pods(workers, 110)
    assert wait_for_rollout(fleet)["updated"] == 3
    assert all(worker.wait_for_state("ready") for worker in workers)


@pytest.mark.usefixtures("undisturbed")
def test_toml_is_rolled_out_although_the_leader_and_a_daemon_are_killed(fleet, workers):
    revision = publish(fleet, "gated.toml", GATED)
    (canary,) = wait_for("the canary", lambda: [worker for worker in workers if worker.node.exists("/at-the-gate")])
    assert step(canary, revision) == "working"
    readers = [
        it for it in workers if fleet.as_node(it.instance_id, "GET", f"{SECRETS}/revision-{GROUP}-{revision}")[0] == 200
    ]
    assert readers == [canary]

    leader = fleet.holder()
    kill_daemon(canary)
    fleet.kill_leader()
    assert [worker for worker in workers if labels(worker)[f"{LABEL}revision"] == revision] == [canary]
    for worker in workers:
        worker.node.run("touch /go-on")
    assert wait_for_rollout(fleet)["updated"] == 3
    assert fleet.holder() != leader
    assert [worker.node.read("/etc/from-the-fleet") for worker in workers] == ["text"] * 3


@pytest.mark.usefixtures("undisturbed")
def test_drift_is_reported(fleet, workers):
    worker = workers[2]
    worker.shell("nodeupd pause; rm /etc/from-the-fleet")
    wait_for("the drift", lambda: "/etc/from-the-fleet" in str(report(worker).get("drift")))
    assert "/etc/from-the-fleet" in fleet.run("fleet status")
    worker.shell("nodeupd resume")
    wait_for("the repair", lambda: not report(worker).keys() & {"drift", "paused", "problem"})


@pytest.mark.usefixtures("undisturbed")
def test_each_forbidden_act_is_refused(cluster, fleet, workers):
    own, other = (worker.instance_id for worker in workers[:2])
    foreign = publish(fleet, "red.toml", '[sysctl]\n"vm.swappiness" = 1\n', "red")
    assert cluster.api("GET", f"{SECRETS}/revision-red-{foreign}")
    group = f"/api/v1/namespaces/{NAMESPACE}/configmaps/group-{GROUP}"
    forged = {"metadata": {"annotations": {REPORT: "{}"}}}
    marks = {"group": "red", "revision": foreign, "assigned": "1", "disruption": foreign}
    acts = [
        ("GET", f"{SECRETS}/revision-red-{foreign}", None),
        ("GET", SECRETS, None),
        ("POST", SECRETS, {"metadata": {"name": "revision-blue-own"}}),
        ("PATCH", group, {"data": {"spec": "{}"}}),
        ("PATCH", LEASE, {"spec": {"holderIdentity": own}}),
        ("PATCH", f"{NODES}/{other}", forged),
        ("PATCH", f"{NODES}/{other}/status", forged),
        ("PATCH", f"{NODES}/{other}", {"metadata": {"labels": {f"{LABEL}revision": foreign}}}),
        ("PATCH", f"{NODES}/{own}", {"metadata": {"labels": {GROUP_LABEL: None}}}),
        ("PATCH", f"{NODES}/{own}/status", {"metadata": {"labels": {GROUP_LABEL: "red"}}}),
        ("PATCH", f"{NODES}/{own}", {"metadata": {"labels": {"node-role.kubernetes.io/control-plane": ""}}}),
        *(("PATCH", f"{NODES}/{own}", {"metadata": {"labels": {LABEL + key: marks[key]}}}) for key in marks),
    ]
    assert [act for act in acts if fleet.as_node(own, *act)[0] != 403] == []
    assert fleet.as_node(own, "PATCH", f"{NODES}/{own}", {"metadata": {"annotations": {"own": "word"}}})[0] == 200

    def refusal(name):
        events = cluster.api("GET", f"/api/v1/events?fieldSelector=involvedObject.name={name},type=Warning")["items"]
        return " ".join(event["message"] for event in events)

    impostor = {"metadata": {"name": "impostor"}, "spec": {"providerID": provider_id(other)}}
    assert fleet.as_node("impostor", "POST", NODES, impostor)[0] == 201
    wait_for("the controller to refuse the impostor", lambda: other in refusal("impostor"))
    assert not cluster.node("impostor")["metadata"].get("labels", {}).keys() & {GROUP_LABEL, "team"}
    cluster.api("DELETE", f"{NODES}/impostor")

    subject = x509.Name.from_rfc4514_string(f"CN=system:node:{other},O=system:nodes")
    request = x509.CertificateSigningRequestBuilder(subject).sign(
        ec.generate_private_key(ec.SECP256R1()), hashes.SHA256()
    )
    spec = {
        "request": base64.b64encode(request.public_bytes(serialization.Encoding.PEM)).decode(),
        "signerName": "kubernetes.io/kube-apiserver-client",
        "usages": ["digital signature", "client auth"],
    }
    assert fleet.as_node(own, "POST", REQUESTS, {"metadata": {"name": "as-another"}, "spec": spec})[0] == 201
    wait_for("the controller to refuse the request", lambda: "as-another" in refusal(own))
    assert not cluster.api("GET", f"{REQUESTS}/as-another")["status"]
    cluster.api("DELETE", f"{REQUESTS}/as-another")


@pytest.mark.usefixtures("undisturbed")
def test_a_revision_that_is_not_as_published_is_not_applied(cluster, fleet, workers):
    before = [worker.history() for worker in workers]
    fleet.run(f"fleet pause --group {GROUP}")
    revision = publish(fleet, "swapped.toml", '[[file]]\npath = "/etc/meant"\ncontent = ""\n')
    path = f"{SECRETS}/revision-{GROUP}-{revision}"
    secret = cluster.api("GET", path)
    cluster.api("DELETE", path)
    swapped = base64.b64decode(secret["data"]["revision.json"]).replace(b"/etc/meant", b"/etc/other")
    secret["data"]["revision.json"] = base64.b64encode(swapped).decode()
    del secret["metadata"]["resourceVersion"]
    cluster.api("POST", SECRETS, secret)
    fleet.run(f"fleet resume --group {GROUP}")
    assert "does not match its hash" in wait_for_rollout(fleet, "halted")["halt"]["reason"]
    cluster.api("DELETE", path)
    fleet.run(f"fleet resume --group {GROUP}")
    assert "its Secret is gone" in wait_for_rollout(fleet, "halted")["halt"]["reason"]
    fleet.run(f"fleet revert --group {GROUP}")
    wait_for_rollout(fleet)
    assert [worker.history() for worker in workers] == before


def test_a_disruptive_revision_waits_for_a_drain_that_honours_budgets(cluster, fleet, workers, pods):
    for name, _ in pods.values():
        cluster.api("PATCH", f"/api/v1/namespaces/default/pods/{name}", {"metadata": {"labels": {"app": "kept"}}})
    budget = {"metadata": {"name": "kept"}, "spec": {"minAvailable": 3, "selector": {"matchLabels": {"app": "kept"}}}}
    cluster.api("POST", BUDGETS, budget)
    manifest = "/etc/kubernetes/manifests/kube-proxy.manifest"
    revision = publish_kops(fleet, workers, KubeletConfig={"maxPods": 44}, KubeProxy={"logLevel": 3})
    (canary,) = wait_for("a cordon", lambda: [it for it in workers if node(it)["spec"].get("unschedulable")])
    assert step(canary, revision) == "needs-drain"
    assert "kube-proxy" in report(canary)["answer"]["reasons"][0]
    wait_for("the budget to stop the drain", lambda: "is not yet drained" in fleet.logs())
    assert "--v=3" not in canary.node.read(manifest)

    # A turn that is taken back leaves nothing waiting on the node.
    fleet.run(f"fleet pause --group {GROUP}")
    wait_for("the turn to end", lambda: not step(canary, revision) and not node(canary)["spec"].get("unschedulable"))
    canary.wait_for_state("ready")
    assert [process(worker, name) == before for worker, (name, before) in pods.items()] == [True] * 3

    cluster.api("DELETE", f"{BUDGETS}/kept")
    fleet.run(f"fleet resume --group {GROUP}")
    assert wait_for_rollout(fleet)["updated"] == 3
    for worker, (name, _) in pods.items():
        assert cluster.pod(name) is None
        assert "--v=3" in worker.node.read(manifest)
        assert worker.node.exists("/etc/from-the-fleet")
        assert not node(worker)["spec"].get("unschedulable")

    # The leave was for that revision only.
    drop_in = "/etc/nodeupd/config.d/local.toml"
    canary.node.write(drop_in, "[kubelet.config]\ncgroupsPerQOS = false\n")
    canary.wait_for_problem("change-held")
    canary.node.run(f"rm {drop_in}")
    canary.wait_for_state("ready")


def test_a_node_boots_on_its_revision_with_no_server_and_keeps_it_without_labels(cluster, fleet, workers):
    worker = workers[0]
    before, history = worker.status(), worker.history()
    fleet.run(f"fleet pause --group {GROUP}")
    gone = {f"{LABEL}revision": None, f"{LABEL}assigned": None}
    worker.controller.stop()
    worker.node.run("cp /etc/hosts /root/hosts; grep -v api.internal /root/hosts >/etc/hosts")
    worker.node.reboot()
    status = worker.wait_for_state("ready", "degraded")
    assert phase(status, "apply")["state"] == "done"
    assert (status["configHash"], status["fleet"]) == (before["configHash"], before["fleet"])

    cluster.api("PATCH", f"{NODES}/{worker.instance_id}", {"metadata": {"labels": gone, "annotations": {REPORT: None}}})
    worker.controller.start()
    worker.node.run("cat /root/hosts >/etc/hosts")
    wait_for("a new report", lambda: report(worker).get("running") == before["fleet"]["revision"])
    assert worker.reload()["configHash"] == before["configHash"]
    assert worker.history() == history


def test_a_node_that_leaves_the_fleet_holds_no_watch_and_still_has_its_condition(workers):
    worker = workers[1]
    before = worker.status()["configHash"]
    worker.configure("")
    wait_for("the report to go", lambda: not report(worker))
    assert worker.wait_for_state("ready")["configHash"] == before
    worker.node.write("/etc/nodeupd/config.d/bad.toml", "[daemon]\nno_such_key = 1\n")
    problem = worker.wait_for_problem("settings-invalid")
    wait_for("the condition", lambda: condition(worker)["reason"] == "SettingsInvalid")
    assert f"{problem['message']} [settings-invalid]. {problem['hint']}" in condition(worker)["message"]
    wait_for("the Event", lambda: re.search("Warning +SettingsInvalid.*nodeupd.*no_such_key", described(worker)))
    wait_for("no connection", lambda: not traffic(worker))

    began, changes = time.monotonic(), 25
    for number in range(changes):
        worker.node.write("/etc/nodeupd/config.d/bad.toml", f"[daemon]\nflapping_{number} = 1\n")
        worker.wait_for_status("the new fault", lambda now, number=number: f"flapping_{number}" in str(now["problems"]))
    events = worker.cluster.api("GET", f"/api/v1/events?fieldSelector=involvedObject.name={worker.instance_id}")
    sent = sum("flapping" in event["message"] for event in events["items"])
    assert sent <= 11 + (time.monotonic() - began) / 30 < changes

    # A new daemon has its whole burst.
    worker.node.run("rm /etc/nodeupd/config.d/bad.toml; systemctl restart nodeupd")
    wait_for("a good condition", lambda: condition(worker)["status"] == "True")
    worker.configure("[report]\nnode = false\n")
    wait_for("the condition to go", lambda: not condition(worker))
    worker.shell("nodeupd apply --allow-disruption")
    assert "fleet" not in worker.status()
    assert not worker.node.exists("/etc/from-the-fleet")


def test_the_revision_of_another_instance_is_dropped(workers):
    worker, path = workers[2], "/var/lib/nodeupd/phases.json"
    worker.controller.is_ready = lambda _: False
    worker.node.run("systemctl stop nodeupd")
    worker.node.write(path, json.dumps(json.loads(worker.node.read(path)) | {"instance": "i-0other"}), "600")
    worker.node.run("systemctl start nodeupd")
    assert "fleet" not in worker.wait_for_state("ready")
    assert not worker.node.exists("/etc/from-the-fleet")
    wait_for("the report", lambda: "running" not in report(worker))


def test_a_node_config_reaches_an_eks_node_and_a_kops_config_is_refused(cluster, fleet, workers):
    with EksWorker.start(cluster, "fleet-eks") as worker:
        worker.grant_access()
        spec = {"cluster": worker.details, "containerd": {"config": TEST_BED_CONTAINERD}}
        worker.imds.user_data = node_config(**spec).encode()
        worker.configure(TAKES_PART + stock_settings(cluster.release, worker.assets))
        worker.install_deb()
        try:
            worker.wait_until_joined()
            wait_for("its group", lambda: labels(worker).get(GROUP_LABEL) == worker.group and report(worker))
            publish(fleet, "eks.json", node_config(**spec, kubelet={"config": {"maxPods": 45}}), worker.group)
            assert wait_for_rollout(fleet, group=worker.group)["updated"] == 1
            wait_for_max_pods([worker], 45)

            publish(fleet, "nodeupconfig.yaml", kops.render(workers[0].config), worker.group)
            assert "does not fit" in wait_for_rollout(fleet, "halted", worker.group)["halt"]["reason"]
            assert len(worker.history()["revisions"]) == 2
        finally:
            print(worker.diagnosis())
