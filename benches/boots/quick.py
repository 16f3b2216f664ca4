"""Stand-ins that cost almost no CPU, since they share the cores with what is measured. They check no signature."""

import base64
import json
import secrets
import socket
import time
from urllib.parse import unquote, urlsplit

from moto.s3.models import s3_backends

from standins import FileServer, Reply, Request, Worker
from standins.account import ACCOUNT_ID, REGION
from standins.aws import Aws
from standins.controller import Identity, Verifier

SO_MAX_PACING_RATE = 47
BYTES_PER_SECOND = 50_000_000
LATENCY = 0.05


class ThrottledServer(FileServer):
    """Each answer comes late, and the kernel paces each connection."""

    def answer(self, request: Request) -> Reply:
        time.sleep(LATENCY)
        reply = super().answer(request)
        if send := reply.stream:

            def paced(connection: socket.socket) -> bool:
                connection.setsockopt(socket.SOL_SOCKET, SO_MAX_PACING_RATE, BYTES_PER_SECOND)
                return send(connection)

            reply.stream = paced
        return reply


class QuickAws(Aws):
    """Answers by itself all that is asked on the way to kubelet."""

    def answer(self, request: Request) -> Reply:
        if request.name == "kms:GenerateRandom":
            return Reply(200, json.dumps({"Plaintext": base64.b64encode(secrets.token_bytes(64)).decode()}))
        if not request.name.startswith("s3:GET"):
            return super().answer(request)
        url = urlsplit(request.path)
        if url.query.startswith("location"):
            return Reply(200, f"<LocationConstraint>{REGION}</LocationConstraint>")
        bucket, _, key = unquote(url.path).removeprefix("/").partition("/")
        found = s3_backends[ACCOUNT_ID]["aws"].get_object(bucket, key)
        if found is None:
            return Reply(404, "<Error><Code>NoSuchKey</Code></Error>")
        return Reply(200, found.value, {"ETag": found.etag})


class KnownCaller(Verifier):
    def __init__(self, worker: Worker) -> None:
        instance = worker.imds.instance
        self._identity = Identity(instance.id, worker.group, [instance.id, instance.private_dns_name, instance.address])

    def verify(self, request: Request) -> Identity:
        return self._identity


def quicken(worker: Worker) -> None:
    slow, worker.aws = worker.aws, worker.add(QuickAws())
    worker.node.run(f"sed -i 's|{slow.url}|{worker.aws.url}|' /etc/environment")
    worker.controller.verifier = KnownCaller(worker)
    worker.controller.is_ready = lambda _: False


def name_store_endpoint(worker: Worker) -> None:
    """nodeup takes another address for S3 only from kops' own variables."""
    variables = f"S3_ENDPOINT={worker.aws.url} S3_REGION={REGION} S3_ACCESS_KEY_ID=any S3_SECRET_ACCESS_KEY=any"
    worker.node.run(f"printf '%s\\n' {variables} >>/etc/environment")
