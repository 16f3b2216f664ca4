"""A worker proves who it is on each cloud, and rides out the faults that its cloud's services have."""

import json
import re
import socket
import subprocess
import time
from contextlib import ExitStack
from dataclasses import replace
from email.utils import formatdate

import pytest

from observe import launch
from standins import Node, Proxy, Reply, kops
from standins.clouds import move
from standins.clouds.callback import PORT, Caller
from standins.clouds.machine import MACHINE_KEY, PASSWORD
from standins.clouds.metadata import Metadata
from standins.clouds.verifiers import OpenStackVerifier, PresignedAwsVerifier
from standins.controller import Controller, Identity, RefusedError
from standins.pki import Authority
from standins.testbed import DIST
from standins.worker import BOOT_CONFIG


def assert_joins(machine):
    """The Node is Ready under the name that the controller knows, and the daemon kept to its own cloud."""
    worker = machine.worker
    assert worker.wait_for_state("ready")["problems"] == []
    worker.cluster.wait_until_ready(machine.identity.node_name)
    assert set(worker.controller.issued) == {"kubelet", "kubelet-server", "kube-proxy"}
    assert worker.imds.requests == worker.aws.requests == []
    assert not worker.node.succeeds(f"grep -r {PASSWORD} /var/lib/nodeupd")
    assert not listens(machine.address)


def listens(address):
    with socket.socket() as probe:
        return probe.connect_ex((address, PORT)) == 0


def assert_token_fits_one_body_for_a_while(controller):
    request = [request for request in controller.seen("certificates") if request.status == 200][-1]
    assert controller.verifier.verify(request)
    with pytest.raises(RefusedError, match="another body"):
        controller.verifier.verify(replace(request, body=request.body.replace(b"false", b"true")))
    controller.verifier.clock = lambda: time.time() + 3600
    with pytest.raises(RefusedError, match="stale"):
        controller.verifier.verify(request)


def answer_first_with(stand_in, match, *replies):
    """Matching requests get these replies in turn, and the usual ones after that."""
    queue, usual = list(replies), stand_in.answer

    def answer(request):
        return queue.pop(0) if queue and match in request.name else usual(request)

    stand_in.answer = answer


def plan(worker):
    """Fetch the config and the facts, and plan from them, without the daemon."""
    worker.publish()
    return worker.node.attempt(f"set -a; . /etc/environment; /opt/dist/nodeupd plan {BOOT_CONFIG} 2>&1")


def assert_plans(worker):
    done = plan(worker)
    assert done.returncode == 0, done.stdout
    return done.stdout


@pytest.mark.parametrize("provider", ["digitalocean", "linode", "scaleway"])
def test_joins_by_callback(worker, provider):
    with move(worker, provider) as machine:
        machine.metadata.fail(503, times=2)
        launch(worker)
        assert_joins(machine)
        granted = [request for request in worker.controller.requests if request.status == 200]
        assert len({challenge["challengeSecret"] for challenge in machine.verifier.answered}) == len(granted) >= 2


def test_hetzner_answers_only_the_controller_and_only_once(worker, cluster):
    with move(worker, "hetzner") as machine, ExitStack() as idle:
        controller, outcomes = machine.caller(), []
        strangers = [
            Caller(cluster.name, cluster.authority, "system:node:other"),
            Caller(cluster.name, Authority.create("kubernetes")),
            Caller(cluster.name, None),
        ]

        def outcome(caller, challenge):
            try:
                caller.challenge(machine.address, challenge)
            except RefusedError as refusal:
                return str(refusal).removeprefix("callback failed: ")
            return "answered"

        def call_back(_, challenge):
            # More silent connections than the listener keeps, and one that does not speak TLS.
            for _ in range(140):
                last = idle.enter_context(socket.create_connection((machine.address, PORT)))
            last.sendall(b"GET / HTTP/1.0\r\n\r\n")
            outcomes.append([outcome(caller, challenge) for caller in (*strangers, controller, controller)])
            idle.close()

        machine.verifier.caller = strangers[0]
        assert f"does not name kops-controller.{cluster.name}" in plan(worker).stdout

        machine.verifier.call_back = call_back
        launch(worker)
        assert_joins(machine)
        assert outcomes[0] == ["UNAUTHENTICATED", "UNAVAILABLE", "UNAVAILABLE", "answered", "NOT_FOUND"]
        assert f"--node-ip={machine.address}" in worker.node.read("/etc/sysconfig/kubelet")


def test_azure_waits_out_its_metadata_service_and_knows_both_formats(worker, cluster):
    with move(worker, "azure") as machine:
        # More refusals than one call sits through, so the daemon has to come back by itself.
        outage = [Reply(410)] * 6 + [Reply(429, headers={"Retry-After": "1"})]
        answer_first_with(machine.metadata, "/compute?", *outage)
        machine.verifier.before_1_35 = True
        launch(worker)
        assert_joins(machine)
        assert [seen.status for seen in machine.metadata.seen("/compute?")][:8] == [*[410] * 6, 429, 200]
        assert [request.status for request in worker.controller.seen("certificates")] == [403, 200]
        assert cluster.node(machine.hostname)["spec"]["providerID"] == f"azure://{machine.verifier.resource}"

        machine.verifier.before_1_35 = False
        assert machine.verifier.verify(worker.controller.seen("certificates")[0]) == machine.identity


def test_gce_signs_with_its_tpm_and_leaves_no_key_loaded(worker):
    with move(worker, "gce") as machine:
        machine.tpm.fill()
        launch(worker)
        assert_joins(machine)
        assert machine.tpm.loaded_keys() == []
        assert_token_fits_one_body_for_a_while(worker.controller)


def test_metal_signs_with_its_machine_key_and_names_a_wrong_clock(worker):
    with move(worker, "metal") as machine:
        usual, verifier = worker.controller.answer, machine.verifier
        worker.controller.answer = lambda request: replace(
            usual(request), headers={"Date": formatdate(verifier.clock(), usegmt=True)}
        )
        verifier.clock = lambda: time.time() + 3600
        worker.node.run(f"mv {MACHINE_KEY} /root/key")
        launch(worker)
        assert MACHINE_KEY in worker.wait_for_problem("identity-unavailable")["message"]

        worker.node.run(f"mv /root/key {MACHINE_KEY}; systemctl reload nodeupd")
        assert "behind" in worker.wait_for_problem("clock-skew")["message"]
        assert set(worker.controller.refusals) == {"the time stamp is stale"}

        # A reload could come just after a retry has joined, and the controller refuses a Node that is Ready.
        worker.node.run("systemctl stop nodeupd")
        verifier.clock = time.time
        worker.node.run("systemctl start --no-block nodeupd")
        assert_joins(machine)
        assert machine.metadata.requests == []
        assert_token_fits_one_body_for_a_while(worker.controller)


def test_openstack_joins_by_its_metadata_service(worker):
    with move(worker, "openstack") as machine:
        launch(worker)
        assert_joins(machine)
        assert worker.reload()["state"] == "ready"


@pytest.mark.vm
def test_openstack_prefers_its_config_drive(cluster, tmp_path):
    """Only a node with a kernel of its own can mount one."""
    document = tmp_path / "drive/openstack/latest/meta_data.json"
    document.parent.mkdir(parents=True)
    document.write_text(json.dumps({"uuid": "from-the-drive"}))
    command = ["genisoimage", "-quiet", "-R", "-V", "config-2", tmp_path / "drive"]
    image = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout

    with Node.boot("drive", f"{DIST}:/opt/dist", command="vm") as node, ExitStack() as stack:
        verifier = OpenStackVerifier(Identity(node.name, "nodes", [node.address]), "from-the-drive", cluster.node)
        controller = stack.enter_context(Controller("controller", cluster.authority, verifier, cluster.is_ready))
        metadata = stack.enter_context(Metadata({}))
        boot = kops.boot_config(cluster.name, "nodes", cluster.authority.pem) | {"CloudProvider": "openstack"}
        boot["ConfigServer"]["servers"] = [controller.url]
        node.write(BOOT_CONFIG, kops.render(boot))
        node.run("dd of=/dev/vdb conv=fsync status=none", image)
        variables = f"NODEUPD_METADATA_ENDPOINT={metadata.url} AWS_EC2_METADATA_SERVICE_ENDPOINT={metadata.url}"
        output = node.attempt(f"{variables} /opt/dist/nodeupd plan {BOOT_CONFIG} 2>&1").stdout

        assert controller.requests, output
        assert verifier.verify(controller.requests[0]) == verifier.identity
        assert metadata.requests == []
        assert "/dev/vdb" not in node.read("/proc/mounts")


def test_aws_falls_back_on_its_second_format(worker, cluster):
    first = worker.controller.verifier
    worker.controller.verifier = PresignedAwsVerifier(
        worker.imds.instance, worker.group, f"{worker.aws.address}:{worker.aws.port}"
    )
    answer_first_with(worker.imds, "/instance-id", *[Reply(200, "")] * 3)
    answer_first_with(worker.imds, "/security-credentials", *[Reply(404)] * 2)
    launch(worker)
    worker.wait_for_state("ready")
    cluster.wait_until_ready(worker.instance_id)
    refused, granted = worker.controller.seen("certificates")
    assert (refused.status, granted.status) == (403, 200)
    assert first.verify(refused).node_name == worker.instance_id
    with pytest.raises(RefusedError, match="another body"):
        first.verify(replace(refused, body=b"{}"))
    assert_token_fits_one_body_for_a_while(worker.controller)


def test_first_ec2_call_uses_the_proxy_and_outlasts_silence_and_throttling(worker):
    proxy = worker.add(Proxy("node", "made-up-login"))
    worker.node.run(f"echo http_proxy={proxy.login_url} >>/etc/environment")
    worker.config["Networking"]["amazonVPC"] = {}
    call = "ec2:DescribeInstanceTypes"
    throttled = Reply(400, "<Response><Errors><Error><Code>RequestLimitExceeded</Code></Error></Errors></Response>")
    silent = Reply(stream=lambda connection: bool(connection.recv(1)), raw=True)
    answer_first_with(worker.aws, call, silent, throttled)
    # An m5.large has three interfaces of ten addresses.
    assert re.search(r"(--max-pods=|maxPods: )29\b", assert_plans(worker))
    assert [request.peer for request in worker.aws.seen(call)] == [proxy.address] * 3
    assert {request.peer for request in worker.imds.requests + worker.controller.requests} == {worker.node.address}


def test_controller_is_found_among_placeholders_and_silent_addresses(worker, cluster):
    name, real = f"kops-controller.internal.{cluster.name}", worker.controller
    servers = [worker.add(Controller(name, cluster.authority, real.verifier, real.is_ready)) for _ in range(3)]
    asked = []

    def answer_at(server):
        """DNS chooses the order, so it is whichever two are asked first that stay silent."""

        def answer(request):
            if server not in asked:
                asked.append(server)
            silent = Reply(stream=lambda connection: bool(connection.recv(1)), raw=True)
            return silent if asked.index(server) < 2 else real.answer(request)

        return answer

    def resolve_to(*addresses):
        others = [line for line in worker.node.read("/etc/hosts").splitlines() if name not in line]
        lines = others + [f"{address} {name}" for address in addresses]
        worker.node.run("cat >/etc/hosts; echo multi on >/etc/host.conf", "\n".join([*lines, ""]).encode())

    resolve_to("203.0.113.123", "fd00:dead:add::")
    assert "placeholder" in plan(worker).stdout

    for server in servers:
        server.answer = answer_at(server)
    resolve_to(*(server.address for server in servers))
    assert_plans(worker)
    assert len(asked) == 3

    # Without DNS the boot config has the addresses, and may name the certificate apart from the URL.
    resolve_to()
    worker.boot["APIServerIPs"] = [real.address]
    real.fail(503, times=2)
    assert_plans(worker)
    assert [request.status for request in real.requests] == [503, 503, 200]

    real.tls = cluster.authority.server_context(name)
    worker.boot["ConfigServer"]["servers"] = [real.url]
    assert "certificate" in plan(worker).stdout
    worker.boot["ConfigServer"]["tlsServerName"] = name
    assert_plans(worker)
