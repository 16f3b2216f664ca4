"""The stand-ins refuse what the real services refuse; otherwise the other tests would prove little."""

import base64
import hashlib
import json
import ssl
from contextlib import closing
from http.client import HTTPSConnection

import boto3
import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.config import Config
from botocore.credentials import Credentials
from botocore.exceptions import ClientError
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from standins import Fault, Proxy
from standins.account import REGION
from standins.aws_verifier import STS_BODY
from standins.controller import API_VERSION

CONFIG_REQUEST = {"apiVersion": API_VERSION, "includeNodeConfig": True}


@pytest.fixture(scope="module")
def worker(cluster):
    with cluster.worker("e2e") as shared:
        shared.publish()
        yield shared


def credentials(worker, secret=None):
    instance = worker.imds.instance
    return instance.access_key, secret or instance.secret_key, instance.session_token


def client(worker, service, secret=None):
    session = boto3.Session(*credentials(worker, secret), region_name=REGION)
    return session.client(service, endpoint_url=worker.aws.url, config=Config(proxies={}))


def bootstrap(worker, asked, signed_for=None, secret=None, sign_hash=True):
    body = json.dumps(asked).encode()
    digest = base64.b64encode(hashlib.sha256(signed_for or body).digest()).decode().rstrip("=")
    body_hash = {"X-Kops-Request-Sha": digest}
    form = {"Content-Type": "application/x-www-form-urlencoded; charset=utf-8"}
    request = AWSRequest("POST", f"{worker.aws.url}/", form | (body_hash if sign_hash else {}), STS_BODY)
    SigV4Auth(Credentials(*credentials(worker, secret)), "sts", REGION).add_auth(request)
    headers = {name: [value] for name, value in (dict(request.headers) | body_hash).items()}
    token = "x-aws-sts " + base64.b64encode(json.dumps(headers).encode()).decode()
    trust = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    trust.load_verify_locations(cadata=worker.cluster.authority.pem)
    with closing(HTTPSConnection(worker.controller.address, worker.controller.port, context=trust)) as connection:
        connection.request("POST", "/bootstrap", body, {"Authorization": token})
        response = connection.getresponse()
        return response.status, response.read()


def test_metadata_needs_a_token(worker):
    url = f"{worker.imds.url}/latest"
    assert worker.node.run(f"curl -so /dev/null -w '%{{http_code}}' {url}/meta-data/instance-id") == "401"
    token = worker.node.run(f"curl -sfX PUT -H 'X-aws-ec2-metadata-token-ttl-seconds: 60' {url}/api/token")
    answer = worker.node.run(f"curl -sfH 'X-aws-ec2-metadata-token: {token}' {url}/meta-data/instance-id")
    assert answer == worker.instance_id


def test_aws_checks_signatures(worker, cluster):
    worker.join_scaling_group()
    worker.transition("InService")
    cluster.account.create_bucket("signed")
    cluster.account.client("s3").put_object(Bucket="signed", Key="a/b", Body="text")
    group = {"AutoScalingGroupName": worker.scaling_group}
    action = group | {
        "LifecycleHookName": "kops-warmpool",
        "InstanceId": worker.instance_id,
        "LifecycleActionResult": "CONTINUE",
    }
    for service, call, arguments in [
        ("kms", "generate_random", {"NumberOfBytes": 64}),
        ("s3", "get_object", {"Bucket": "signed", "Key": "a/b"}),
        ("sts", "get_caller_identity", {}),
        ("ec2", "describe_instance_types", {"InstanceTypes": ["m5.large"]}),
        ("autoscaling", "describe_lifecycle_hooks", group),
        ("autoscaling", "complete_lifecycle_action", action),
    ]:
        with pytest.raises(ClientError, match=r"SignatureDoesNotMatch|AuthFailure"):
            getattr(client(worker, service, "wrong"), call)(**arguments)
        getattr(client(worker, service), call)(**arguments)
    assert worker.aws.completed == ["CONTINUE"]
    with pytest.raises(ClientError, match="No active Lifecycle Action"):
        client(worker, "autoscaling").complete_lifecycle_action(**action)
    cluster.account.deny(worker.role, "kms:GenerateRandom")
    with pytest.raises(ClientError, match="AccessDenied"):
        client(worker, "kms").generate_random(NumberOfBytes=64)


@pytest.mark.parametrize("flaw", [{"signed_for": b"{}"}, {"secret": "wrong"}, {"sign_hash": False}], ids=str)
def test_controller_refuses_a_flawed_token(worker, flaw):
    assert bootstrap(worker, CONFIG_REQUEST, **flaw)[0] == 403


def test_controller_serves_a_node_until_it_is_ready(worker, cluster):
    key = rsa.generate_private_key(65537, 2048).public_key()
    pkcs1 = key.public_bytes(Encoding.PEM, PublicFormat.PKCS1).decode()
    assert bootstrap(worker, CONFIG_REQUEST | {"certs": {"kubelet": pkcs1}})[0] == 400

    pem = key.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo).decode().replace("PUBLIC", "RSA PUBLIC")
    answer = json.loads(bootstrap(worker, CONFIG_REQUEST | {"certs": {"kubelet": pem}})[1])
    assert answer["nodeConfig"]["nodeupConfig"] == worker.controller.documents[worker.group]
    certificate = x509.load_pem_x509_certificate(answer["Certs"]["kubelet"].encode())
    certificate.verify_directly_issued_by(cluster.authority.certificate)
    assert certificate.subject.rfc4514_string() == f"CN=system:node:{worker.instance_id},O=system:nodes"

    ready = {"conditions": [{"type": "Ready", "status": "True"}]}
    cluster.api("POST", "/api/v1/nodes", {"metadata": {"name": worker.instance_id}, "status": ready})
    assert bootstrap(worker, {"apiVersion": "wrong"}) == (409, b"node already registered")


def test_file_server_faults_and_restart(worker):
    download = f"curl -sf --max-time 2 {worker.assets.put('/digits', b'0123456789')}"
    assert worker.node.run(f"{download} --range 7-") == "789"
    for fault, exit_status, received in [
        (Fault.MISSING, 22, ""),
        (Fault.WRONG_BYTES, 0, "01234\ufffd6789"),
        (Fault.CUT, 18, "01234"),
        (Fault.STALL, 28, "01234"),
        (Fault.THROTTLE, 0, "0123456789"),
    ]:
        worker.assets.spoil(fault, times=1)
        done = worker.node.attempt(download)
        assert (done.returncode, done.stdout) == (exit_status, received), fault
    worker.assets.stop()
    assert worker.node.attempt(download).returncode == 7
    worker.assets.start()
    assert worker.node.run(download) == "0123456789"


def test_proxy_needs_its_login(worker):
    proxy = worker.add(Proxy("user", "p@ss"))
    for server in (worker.assets, worker.https_server()):
        url = server.put("/text", b"text")
        assert not worker.node.succeeds(f"curl -sf --proxy {proxy.url} {url}")
        assert worker.node.run(f"curl -sf --proxy {proxy.login_url} {url}") == "text"
        assert [request.peer for request in server.seen("/text")] == [proxy.address]
