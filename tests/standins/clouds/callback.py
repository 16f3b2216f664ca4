"""kops-controller's side of the challenge callback, over real gRPC."""

import base64
import hashlib
import secrets
from datetime import timedelta

import grpc
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from ..controller import RefusedError
from ..pki import PEM, Authority

PORT = 3987
METHOD = "/kops.bootstrap.v1.CallbackService/Challenge"

Challenge = dict[str, str]


class Caller:
    """Dials a node with a certificate from `authority`: kops-controller's own, unless `name` says otherwise."""

    def __init__(self, cluster: str, authority: Authority | None, name: str | None = None) -> None:
        self._cluster = cluster
        self._key: bytes | None = None
        self._certificate: bytes | None = None
        if authority:
            key = rsa.generate_private_key(65537, 2048)
            subject = f"CN={name or f'kops-controller.{cluster}'}"
            self._key = key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
            self._certificate = authority.issue(subject, key.public_key(), timedelta(hours=1)).encode()

    def challenge(self, address: str, challenge: Challenge | None) -> None:
        """Raise RefusedError, with gRPC's status if there is one, unless the node shows that it knows the secret."""
        if not challenge or not all(map(challenge.get, ("endpoint", "ca", "challengeID", "challengeSecret"))):
            raise RefusedError("callback failed: the challenge is incomplete")
        trust = grpc.ssl_channel_credentials(base64.b64decode(challenge["ca"]), self._key, self._certificate)
        options = [
            ("grpc.ssl_target_name_override", f"challenge-server.{self._cluster}"),
            ("grpc.enable_http_proxy", 0),
            ("grpc.use_local_subchannel_pool", 1),
        ]
        nonce = secrets.token_bytes(16)
        question = _field(1, challenge["challengeID"].encode()) + _field(2, nonce)
        with grpc.secure_channel(f"ipv4:{address}:{PORT}", trust, options) as channel:
            call: grpc.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(METHOD)
            try:
                answer = call(question, timeout=30)
            except grpc.RpcError as error:
                raise RefusedError(f"callback failed: {error.code().name}") from error
        if answer != _field(1, hashlib.sha256(base64.b64decode(challenge["challengeSecret"]) + nonce).digest()):
            raise RefusedError("callback failed: the answer is wrong")


def _field(number: int, value: bytes) -> bytes:
    """A protobuf field of bytes, short enough for its length to fit in one."""
    assert len(value) < 128
    return bytes([number << 3 | 2, len(value)]) + value
