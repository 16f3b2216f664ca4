"""`nodeupd identify`, and the controller's labels, Lease and approvals, under the RBAC that is shipped."""

import base64
import hashlib
import ipaddress
import json
import secrets
import signal
import subprocess
import tarfile
from concurrent.futures import ThreadPoolExecutor

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from standins import wait_for
from standins.account import GROUP_TAG
from standins.ec2 import LABEL_TAG, THROTTLED, Ec2, provider_id
from standins.fleet import GROUP_LABEL, LEASE, NAME, NAMESPACE, Fleet
from standins.testbed import DIST, REPOSITORY

NODES = "/api/v1/nodes"
REQUESTS = "/apis/certificates.k8s.io/v1/certificatesigningrequests"
CLIENT = "kubernetes.io/kube-apiserver-client-kubelet"
SERVING = "kubernetes.io/kubelet-serving"
ANY_CLIENT = "kubernetes.io/kube-apiserver-client"
ROLE = "node-role.kubernetes.io/"
KEY = ec.generate_private_key(ec.SECP256R1())


@pytest.fixture(scope="module")
def installed(cluster):
    with Fleet.install(cluster) as fleet:
        yield fleet


@pytest.fixture
def fleet(installed):
    earlier = len(installed.processes)
    yield installed
    for process in installed.processes[earlier:]:
        process.kill()
        print(process.log()[-3000:])
    for path in (LEASE, f"{NODES}?labelSelector=simulated", f"{REQUESTS}?labelSelector=simulated"):
        installed.cluster.api("DELETE", path)


@pytest.fixture
def ec2(cluster):
    with Ec2() as started:
        yield started


def add_node(cluster, name, provider=None, labels=None):
    """`provider` is that of the instance `name`, unless it is given."""
    spec = {"providerID": provider_id(name) if provider is None else provider}
    cluster.api("POST", NODES, {"metadata": {"name": name, "labels": {"simulated": ""} | (labels or {})}, "spec": spec})
    return name


def labels_of(cluster, name):
    return {key: value for key, value in cluster.node(name)["metadata"]["labels"].items() if key != "simulated"}


def wait_for_label(cluster, name, key, value):
    wait_for(f"{key}={value} on {name}", lambda: labels_of(cluster, name).get(key) == value)


def wait_for_event(cluster, name, reason, text=""):
    def found():
        events = cluster.api("GET", f"/api/v1/events?fieldSelector=involvedObject.name={name},reason={reason}")
        return [event["message"] for event in events["items"] if text in event["message"]]

    return wait_for(f"an Event {reason} about {name} with {text!r}", found)[0]


def change(cluster, name, **metadata):
    cluster.api("PATCH", f"{NODES}/{name}", {"metadata": metadata})


def launch_in_moto(fleet, tags, **more):
    (instance,) = fleet.cluster.account.client("ec2").run_instances(
        ImageId="ami-00000000", MinCount=1, MaxCount=1, **more
    )["Instances"]
    fleet.tag(instance["InstanceId"], tags)
    return instance


def test_identify_prints_the_labels_and_group_and_skips_bad_tags(fleet):
    bad = {LABEL_TAG + "a b": "x", LABEL_TAG + "long": "x" * 64, LABEL_TAG + GROUP_LABEL: "other"}
    good = {GROUP_TAG: "blue", LABEL_TAG + "example.com/tier": "web", LABEL_TAG + ROLE + "node": "", "Name": "x"}
    instance = launch_in_moto(fleet, good | bad, InstanceMarketOptions={"MarketType": "spot"})
    named = provider_id(instance["InstanceId"])

    shown = json.loads(fleet.run(f"identify {named} --output json"))
    assert shown["labels"] == {"example.com/tier": "web", ROLE + "node": "", ROLE + "spot-worker": "true"}
    assert (shown["instanceId"], shown["group"]) == (instance["InstanceId"], "blue")
    assert instance["PrivateIpAddress"] in shown["addresses"]
    assert [problem["code"] for problem in shown["problems"]] == ["tag-invalid"] * 3

    text = fleet.attempt(f"identify {named}")
    assert text.returncode == 0
    assert all(part in text.stdout for part in ("blue", "example.com/tier=web", f"{ROLE}spot-worker=true"))
    assert all(key in text.stderr for key in bad)

    fleet.cluster.account.client("ec2").stop_instances(InstanceIds=[instance["InstanceId"]])
    assert "instance-not-running" in fleet.attempt(f"identify {named}").stderr
    assert "instance-not-found" in fleet.attempt(f"identify {provider_id('i-0123456789abcdef0')}").stderr


def test_identify_gives_each_fault_its_own_error(fleet, ec2):
    def error(named):
        done = fleet.attempt(f"identify '{named}'", ec2)
        assert (done.returncode, done.stdout) == (1, "")
        return done.stderr

    assert "provider-id-missing" in error("")
    for named in ("i-1", "gce://p/z/i-1", "aws:///i-1", "aws:///z/", "aws:///z/i-1/", "aws:///z/i-*", "aws:///z/vol-1"):
        assert "provider-id-invalid" in error(named)
    assert not ec2.requests

    machine = ec2.launch()
    for machine.state in ("stopping", "stopped", "shutting-down", "terminated"):
        assert all(part in error(provider_id(machine.id)) for part in ("instance-not-running", machine.state))
    machine.state = "pending"
    shown = json.loads(fleet.attempt(f"identify {provider_id(machine.id)} --output json", ec2).stdout)
    assert (shown["group"], shown["labels"]) == (None, {})

    machine.copies, ec2.page_size = 2, 1
    assert "instance-ambiguous" in error(provider_id(machine.id))
    machine.copies = 1
    ec2.fail(503, THROTTLED, times=2)
    assert fleet.attempt(f"identify {provider_id(machine.id)}", ec2).returncode == 0
    ec2.fail(403, "<Response><Errors><Error><Code>UnauthorizedOperation</Code></Error></Errors></Response>")
    assert all(part in error(provider_id(machine.id)) for part in ("cloud-api-failed", "UnauthorizedOperation"))


def test_a_node_gets_the_labels_of_its_own_instance_only(cluster, fleet, ec2):
    worker = ec2.launch("blue", {"tier": "web", ROLE + "node": "", "a b": "x", GROUP_LABEL + "x": "y"})
    worker.lifecycle = "spot"
    by_dns, no_group = ec2.launch("green"), ec2.launch("No Group", {"a": "b"})
    victim, stopped = (ec2.launch("red", {"a": "b"}) for _ in range(2))
    stopped.state = "stopped"
    add_node(cluster, worker.id, labels={"tier": "old", "own": "kept", ROLE + "control-plane": ""})
    add_node(cluster, by_dns.dns_name, provider_id(by_dns.id), {ROLE + "control-plane": ""})
    add_node(cluster, no_group.id, labels={GROUP_LABEL: "by-hand"})
    refused = {
        add_node(cluster, "other-name", provider_id(victim.id)): "NodeNameMismatch",
        add_node(cluster, "i-0000000000000dead"): "InstanceNotFound",
        add_node(cluster, stopped.id): "InstanceNotRunning",
        add_node(cluster, "elsewhere", "gce://project/zone/elsewhere"): "ProviderIdInvalid",
    }
    late = add_node(cluster, ec2.launch("late").id, "")
    controller = fleet.start_process(ec2=ec2)

    for name, group in ((worker.id, "blue"), (by_dns.dns_name, "green")):
        wait_for_label(cluster, name, GROUP_LABEL, group)
    expected = {GROUP_LABEL: "blue", "tier": "web", "own": "kept", ROLE + "node": "", ROLE + "spot-worker": "true"}
    assert labels_of(cluster, worker.id) == expected
    assert ROLE + "control-plane" in labels_of(cluster, by_dns.dns_name), "its tags name no role"
    wait_for_event(cluster, worker.id, "TagInvalid", "nodeupd's own labels")
    wait_for_event(cluster, no_group.id, "TagInvalid", GROUP_TAG)
    assert labels_of(cluster, no_group.id) == {GROUP_LABEL: "by-hand", "a": "b"}
    for name, reason in refused.items():
        wait_for_event(cluster, name, reason)
        assert labels_of(cluster, name) == {}
    assert '"a b"' in cluster.kubectl(f"describe node {worker.id}")
    controller.wait_for_log(f"Node {late}: there is no provider ID")

    cluster.api("PATCH", f"{NODES}/{late}", {"spec": {"providerID": provider_id(late)}})
    wait_for_label(cluster, late, GROUP_LABEL, "late")
    stopped.state = "running"
    wait_for_label(cluster, stopped.id, GROUP_LABEL, "red")
    worker.tags[LABEL_TAG + "tier"] = "api"
    change(cluster, worker.id, labels={GROUP_LABEL: None})
    wait_for_label(cluster, worker.id, GROUP_LABEL, "blue")
    assert labels_of(cluster, worker.id)["tier"] == "api"
    worker.tags[LABEL_TAG + "tier"] = "batch"
    change(cluster, worker.id, annotations={"example.com/touched": "now"})
    wait_for_label(cluster, worker.id, "tier", "batch")


def test_lookups_are_batched_paged_and_outlast_throttling(cluster, fleet, ec2):
    names = [ec2.launch("many").id for _ in range(210)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda name: add_node(cluster, name), names))
    ec2.page_size = 150
    ec2.fail(503, THROTTLED, times=6)
    controller = fleet.start_process(ec2=ec2)

    controller.wait_for_log("labels changed", len(names))
    assert "RequestLimitExceeded" in controller.log()
    assert len(cluster.api("GET", f"{NODES}?labelSelector={GROUP_LABEL}=many")["items"]) == len(names)
    # Another Node gets its turn only after any lookups that the controller's own patches might have caused.
    wait_for_label(cluster, add_node(cluster, ec2.launch("last").id), GROUP_LABEL, "last")
    own = [call.name for call in ec2.requests if call.status == 200 and any(name in call.name for name in names)]
    assert ["NextToken" in form for form in own] == [False, True, False]

    assert controller.stop() == 0
    asked = len(ec2.seen(max(names)))
    successor = fleet.start_process(ec2=ec2)
    wait_for("all to be looked up again", lambda: len(ec2.seen(max(names))) > asked)
    wait_for_label(cluster, add_node(cluster, ec2.launch("next").id), GROUP_LABEL, "next")
    assert not any(name in successor.log() for name in names), "labels that are right are not written again"


def test_the_cache_spares_a_second_lookup(cluster, fleet, ec2):
    machine = ec2.launch("blue", {"tier": "web"})
    fleet.start_process("--cache-identities", ec2=ec2)
    wait_for_label(cluster, add_node(cluster, machine.id), "tier", "web")

    machine.tags[LABEL_TAG + "tier"] = "api"
    change(cluster, machine.id, labels={"tier": None})
    wait_for_label(cluster, machine.id, "tier", "web")
    assert len(ec2.seen(machine.id)) == 1


def test_with_no_cloud_nothing_is_asked_or_labelled(cluster, fleet, ec2):
    name = add_node(cluster, ec2.launch("blue").id, labels={GROUP_LABEL: "by-hand"})
    asked = len(fleet.imds.requests)
    controller = fleet.start_process("--cloud=none", "--lease-seconds=7", ec2=ec2)
    controller.wait_for_log("leading")
    for _ in range(2):
        renewed = cluster.api("GET", LEASE)["spec"]["renewTime"]
        wait_for("a renewal", lambda before=renewed: cluster.api("GET", LEASE)["spec"]["renewTime"] != before)
    assert (ec2.requests, len(fleet.imds.requests)) == ([], asked)
    assert labels_of(cluster, name) == {GROUP_LABEL: "by-hand"}
    assert "needs --cloud aws" in fleet.attempt("controller --cloud=none --approve-kube-proxy").stderr


def test_a_bad_kubeconfig_is_named_and_not_quoted(fleet):
    (fleet.folder / "broken").write_text("users:\n- name: a\n  user: {token: hunter2, exec: [}\n")
    for name, code in (("broken", "config-invalid"), ("absent", "config-missing")):
        done = fleet.attempt(f"controller --kubeconfig {name}")
        assert done.returncode == 1
        assert all(part in done.stderr for part in (name, code))
        assert "hunter2" not in done.stderr


def test_one_replica_leads_and_hands_over_when_stopped(cluster, fleet, ec2):
    # A Lease this long would not run out while the test waits.
    first = fleet.start_process("--lease-seconds=3600", ec2=ec2)
    first.wait_for_log("leading")
    second = fleet.start_process("--lease-seconds=10", ec2=ec2)
    second.wait_for_log("waiting for the Lease")
    name = add_node(cluster, ec2.launch("blue").id)
    wait_for_label(cluster, name, GROUP_LABEL, "blue")
    assert len(ec2.seen(name)) == 1
    assert "leading" not in second.log()

    assert first.stop() == 0
    second.wait_for_log("leading")
    wait_for_label(cluster, add_node(cluster, ec2.launch("green").id), GROUP_LABEL, "green")


def test_a_leader_that_was_frozen_does_not_act_when_it_wakes(cluster, fleet, ec2):
    frozen = fleet.start_process("--lease-seconds=6", ec2=ec2)
    frozen.wait_for_log("leading")
    machine = ec2.launch("stale")
    # EC2's answer is waiting in its socket when it wakes.
    with ec2.hold(machine.id) as hold:
        add_node(cluster, machine.id)
        hold.wait()
        frozen.child.send_signal(signal.SIGSTOP)
    wait_for("the answer", lambda: ec2.seen(machine.id)[0].status)
    machine.tags[GROUP_TAG] = "fresh"
    fleet.start_process(ec2=ec2)
    wait_for_label(cluster, machine.id, GROUP_LABEL, "fresh")

    lost = frozen.log().count("lost the Lease")
    frozen.child.send_signal(signal.SIGCONT)
    frozen.wait_for_log("lost the Lease", lost + 1)
    assert frozen.stop() == 0
    assert labels_of(cluster, machine.id) == {GROUP_LABEL: "fresh"}
    assert "labels changed" not in frozen.log()
    assert fleet.holder(), "only the holder releases the Lease"


def test_a_leader_stops_when_another_has_the_lease(cluster, fleet, ec2):
    controller = fleet.start_process("--lease-seconds=10", ec2=ec2)
    controller.wait_for_log("leading")
    cluster.api("PATCH", LEASE, {"spec": {"holderIdentity": "another", "leaseDurationSeconds": 3600}})
    controller.wait_for_log("lost the Lease")
    name = add_node(cluster, ec2.launch("blue").id)

    cluster.api("PATCH", LEASE, {"spec": {"holderIdentity": None}})
    wait_for_label(cluster, name, GROUP_LABEL, "blue")
    controller.wait_for_log("labels changed")
    assert controller.log().rindex("leading") < controller.log().index("labels changed")


def subject_of(name):
    return f"CN=system:node:{name},O=system:nodes"


def pem(subject, names=(), extension=None, key=KEY, attribute=None):
    def typed(name):
        if not isinstance(name, str):
            return name
        return x509.DNSName(name) if name[0].isalpha() else x509.IPAddress(ipaddress.ip_address(name))

    draft = x509.CertificateSigningRequestBuilder(x509.Name.from_rfc4514_string(subject))
    for added in filter(None, [names and x509.SubjectAlternativeName(map(typed, names)), extension]):
        draft = draft.add_extension(added, critical=False)
    if attribute:
        draft = draft.add_attribute(attribute, b"x")
    return draft.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)


def submit(fleet, requester, signer, request, usages=None):
    """Gives the request's name."""
    usages = usages or ["digital signature", "server auth" if signer == SERVING else "client auth"]
    name = f"request-{secrets.token_hex(4)}"
    spec = {"signerName": signer, "usages": usages, "request": base64.b64encode(request).decode()}
    body = {"metadata": {"name": name, "labels": {"simulated": ""}}, "spec": spec}
    status, reply = fleet.as_user(requester, "POST", REQUESTS, body)
    assert status == 201, reply["message"]
    return name


def issued(cluster, name):
    text = wait_for(
        f"{name} to be signed", lambda: cluster.api("GET", f"{REQUESTS}/{name}")["status"].get("certificate")
    )
    assert cluster.api("GET", f"{REQUESTS}/{name}")["status"]["conditions"][0]["reason"] == "NodeIdentified"
    return x509.load_pem_x509_certificate(base64.b64decode(text))


def is_pending(cluster, name):
    return not cluster.api("GET", f"{REQUESTS}/{name}")["status"]


@pytest.fixture
def requests_wait(cluster):
    """The group `requesters` may make requests too, and no binding lets kube-controller-manager approve any."""
    bindings = cluster.api("GET", "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings")["items"]
    path = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/"
    found = {it["metadata"]["name"]: it.get("subjects") for it in bindings if "nodeclient" in it["roleRef"]["name"]}
    for name in found:
        cluster.api("PATCH", path + name, {"subjects": None})
    cluster.kubectl("create clusterrolebinding requesters --clusterrole system:node-bootstrapper --group requesters")
    yield
    cluster.api("DELETE", path + "requesters")
    for name, subjects in found.items():
        cluster.api("PATCH", path + name, {"subjects": subjects})


@pytest.mark.usefixtures("requests_wait")
def test_only_a_nodes_own_certificates_are_approved(cluster, fleet, ec2):
    own, other, stopped, late = (ec2.launch("blue") for _ in range(4))
    stopped.state = "stopped"
    for machine in (own, other, stopped):
        add_node(cluster, machine.id)
    add_node(cluster, "other-name", provider_id(other.id))
    controller = fleet.start_process(ec2=ec2)
    me = subject_of(own.id)
    client, weak = ["digital signature", "client auth"], rsa.generate_private_key(65537, 1024)
    # NodeRestriction refuses another node's common name before the controller sees it, so that has a unit test.
    cases = [
        ("subject", CLIENT, pem(f"CN=system:node:{own.id}")),
        ("subject", CLIENT, pem(f"{me},O=more")),
        ("subject", CLIENT, pem(f"{me},CN=system:node:{other.id}")),
        ("subject", SERVING, pem(f"{me},OU=more", [own.address])),
        ("usages", CLIENT, pem(me), [*client, "server auth"]),
        ("usages", CLIENT, pem(me), ["client auth"]),
        ("usages", SERVING, pem(me, [own.address]), client),
        ("no alternative names", CLIENT, pem(me, [own.id])),
        ("needs a name", SERVING, pem(me)),
        (other.address, SERVING, pem(me, [own.address, other.address])),
        (own.pod_address, SERVING, pem(me, [own.pod_address])),
        (own.pod_ipv6, SERVING, pem(me, [own.pod_ipv6])),
        ("kubernetes.default", SERVING, pem(me, [own.id, "kubernetes.default"])),
        ("no DNS name", SERVING, pem(me, [own.id, x509.RFC822Name("a@example.com")])),
        ("extension 2.5.29.19", CLIENT, pem(me, extension=x509.BasicConstraints(True, None))),
        ("attribute", CLIENT, pem(me, attribute=x509.oid.AttributeOID.CHALLENGE_PASSWORD)),
        ("too weak", CLIENT, pem(me, key=weak)),
        ("one PEM block", CLIENT, pem(me) + pem(subject_of(other.id))),
        ("--approve-kube-proxy", ANY_CLIENT, pem("CN=system:kube-proxy")),
    ]
    refused = {submit(fleet, me, *case): (own.id, cause) for cause, *case in cases}
    for name, cause in (("other-name", "neither the ID"), (stopped.id, "is stopped")):
        refused[submit(fleet, subject_of(name), CLIENT, pem(subject_of(name)))] = (name, cause)
    ignored = [
        submit(fleet, "CN=someone,O=requesters", CLIENT, pem(me)),
        submit(fleet, f"CN=system:node:{own.id},O=requesters", CLIENT, pem(me)),
        submit(fleet, me, "example.com/signer", pem(me)),
    ]
    early = submit(fleet, subject_of(late.id), CLIENT, pem(subject_of(late.id)))
    names = [own.id, own.dns_name, own.address, own.ipv6]
    with_rsa = pem(me, key=rsa.generate_private_key(65537, 2048))
    good = [
        submit(fleet, me, CLIENT, with_rsa, ["key encipherment", *client]),
        submit(fleet, me, SERVING, pem(me, names)),
    ]

    certificates = [issued(cluster, name) for name in good]
    assert {part.value for part in certificates[0].subject} == {f"system:node:{own.id}", "system:nodes"}
    alternative = certificates[1].extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    assert {str(name.value) for name in alternative} == set(names)
    for name, (node, cause) in refused.items():
        assert cause in wait_for_event(cluster, node, "RenewalFailed", name)
    controller.wait_for_log(f'"{early}" is not approved: there is no such Node')
    assert [name for name in [*refused, *ignored, early] if not is_pending(cluster, name)] == []

    add_node(cluster, late.id)
    issued(cluster, early)


def test_kube_proxys_certificate_needs_the_flag_and_its_own_permission(cluster, fleet, ec2):
    name = add_node(cluster, ec2.launch("blue").id)
    me = subject_of(name)
    fleet.start_process("--approve-kube-proxy", ec2=ec2)
    good = submit(fleet, me, ANY_CLIENT, pem("CN=system:kube-proxy"))
    assert "403" in wait_for_event(cluster, name, "RenewalFailed", good)
    assert is_pending(cluster, good)

    fleet.allow("kube-proxy-renewal")
    assert issued(cluster, good).subject.rfc4514_string() == "CN=system:kube-proxy"
    others = [pem(subject) for subject in ("CN=system:kube-proxy,O=system:nodes", "CN=admin", me)]
    for request in [*others, pem("CN=system:kube-proxy", [name])]:
        refused = submit(fleet, me, ANY_CLIENT, request)
        wait_for_event(cluster, name, "RenewalFailed", refused)
        assert is_pending(cluster, refused)
    stranger = add_node(cluster, "no-instance", "")
    refused = submit(fleet, subject_of(stranger), ANY_CLIENT, pem("CN=system:kube-proxy"))
    assert "no provider ID" in wait_for_event(cluster, stranger, "RenewalFailed", refused)
    assert is_pending(cluster, refused)


def test_the_controller_may_do_no_more_than_it_needs(cluster, fleet):
    def may(verb, resource, namespace="", group=""):
        action = {"verb": verb, "resource": resource, "namespace": namespace, "group": group}
        spec = {"user": f"system:serviceaccount:{NAMESPACE}:{NAME}", "resourceAttributes": action}
        reviewed = cluster.api("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", {"spec": spec})
        return reviewed["status"]["allowed"]

    assert may("patch", "nodes")
    rbac = "rbac.authorization.k8s.io"
    for action in (
        ("delete", "nodes"),
        ("get", "secrets", "kube-system"),
        ("create", "secrets", NAMESPACE),
        ("create", "pods", NAMESPACE),
        ("delete", "pods", "default"),
        ("update", "leases", "kube-system", "coordination.k8s.io"),
        ("create", "certificatesigningrequests", "", "certificates.k8s.io"),
        ("escalate", "roles", NAMESPACE, rbac),
        ("bind", "clusterroles", NAMESPACE, rbac),
        ("create", "rolebindings", "kube-system", rbac),
    ):
        assert not may(*action), action


def test_the_image_is_reproducible_and_holds_only_the_binary_and_the_roots(tmp_path):
    def build(*more):
        command = [REPOSITORY / "packaging/image", "--binary", DIST / "nodeupd", "--output", tmp_path / "image", *more]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    for more, error in ((["--binary", "/bin/sh"], "not static"), (["--name", 'a":1'], "NAME:TAG")):
        assert error in build(*more).stderr
    assert not (tmp_path / "image").exists()
    digests = set()
    for _ in range(2):
        assert build().returncode == 0
        digests.add(hashlib.sha256((tmp_path / "image").read_bytes()).digest())
    assert len(digests) == 1
    with tarfile.open(tmp_path / "image") as image:
        largest = max(image, key=lambda member: member.size)
        with tarfile.open(fileobj=image.extractfile(largest)) as layer:
            files = [member.name for member in layer if not member.isdir()]
    assert files == ["etc/ssl/certs/ca-certificates.crt", "usr/bin/nodeupd"]
