"""How kops-controller checks each cloud's token. The cloud's API is the one machine that a verifier is given."""

import base64
import hashlib
import hmac
import json
import time
from collections.abc import Callable
from datetime import datetime
from typing import Any
from urllib.parse import parse_qsl, quote, urlsplit

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric import ec, padding, rsa
from cryptography.hazmat.primitives.hashes import SHA256

from ..account import REGION, Instance
from ..controller import AlreadyExistsError, Identity, RefusedError, Verifier
from ..pki import PublicKey
from ..server import Request
from .callback import Caller, Challenge

AUDIENCE = "kops.k8s.io/node-bootstrap"
MAXIMUM_SKEW = 300


def _require(holds: object, reason: str) -> None:
    if not holds:
        raise RefusedError(reason)


def _payload(request: Request, scheme: str) -> str:
    given, _, payload = str(request.headers.get("Authorization", "")).partition(" ")
    _require(given == scheme, f"the token is not {scheme}")
    return payload


def _json(encoded: str) -> dict[str, Any]:
    try:
        return dict(json.loads(base64.b64decode(encoded, validate=True)))
    except (TypeError, ValueError) as error:
        raise RefusedError(f"unreadable token: {error}") from error


class IdentifierVerifier(Verifier):
    """The token only names a machine, so that machine is called back."""

    def __init__(self, identity: Identity, scheme: str, identifier: str, caller: Caller) -> None:
        self.identity = identity
        self.scheme = scheme
        self.identifier = identifier
        self.caller = caller
        self.answered: list[Challenge] = []

    def verify(self, request: Request) -> Identity:
        _require(_payload(request, self.scheme) == self.identifier, "no such machine")
        return self.identity

    def call_back(self, identity: Identity, challenge: Challenge | None) -> None:
        self.caller.challenge(identity.certificate_names[0], challenge)
        self.answered.append(challenge or {})


class AzureVerifier(IdentifierVerifier):
    """`identifier` is the VM's ID."""

    def __init__(self, identity: Identity, resource: str, identifier: str, caller: Caller) -> None:
        super().__init__(identity, "x-azure-id", identifier, caller)
        self.resource = resource
        self.before_1_35 = False

    def verify(self, request: Request) -> Identity:
        words = _payload(request, self.scheme).split(" ")
        *_, scale_set, _, index = self.resource.split("/")
        expected = [self.identifier, scale_set, index] if self.before_1_35 else [self.resource, self.identifier]
        _require(len(words) == len(expected), "the token is in the other format")
        _require(words == expected, "no such machine")
        return self.identity


class OpenStackVerifier(Verifier):
    def __init__(self, identity: Identity, server: str, has_node: Callable[[str], object]) -> None:
        self.identity = identity
        self.server = server
        self.has_node = has_node

    def verify(self, request: Request) -> Identity:
        _require(_payload(request, "x-openstack-id") == self.server, "no such machine")
        _require(request.peer in self.identity.certificate_names, "the request comes from another machine")
        if self.has_node(self.identity.node_name):
            raise AlreadyExistsError
        return self.identity


class ClaimVerifier(Verifier):
    """GCE and bare metal: a claim, signed by a key that is on record for the machine that it names."""

    def __init__(self, identity: Identity, scheme: str, key: PublicKey, names: dict[str, str]) -> None:
        self.identity = identity
        self.scheme = scheme
        self.key = key
        self.names = names
        self.clock: Callable[[], float] = time.time

    def verify(self, request: Request) -> Identity:
        token = _json(_payload(request, self.scheme))
        claim = _json(token.get("data", ""))
        _require(claim.get("audience") == AUDIENCE, "the claim is for another audience")
        stamp = claim.get("timestamp")
        _require(isinstance(stamp, int) and abs(self.clock() - stamp) <= MAXIMUM_SKEW, "the time stamp is stale")
        digest = base64.b64encode(hashlib.sha256(request.body).digest()).decode()
        _require(claim.get("requestHash") == digest, "the token is for another body")
        _require(self.names.items() <= claim.items(), "no such machine")
        signature, data = base64.b64decode(token.get("signature", "")), base64.b64decode(token["data"])
        try:
            if isinstance(self.key, rsa.RSAPublicKey):
                self.key.verify(signature, data, padding.PKCS1v15(), SHA256())
            else:
                self.key.verify(signature, data, ec.ECDSA(SHA256()))
        except InvalidSignature as error:
            raise RefusedError("the signature is not the machine's") from error
        return self.identity


class PresignedAwsVerifier(Verifier):
    """Takes AWS's second format alone. moto checks no signature in a query, so STS's part is done here too."""

    def __init__(self, instance: Instance, group: str, sts_host: str) -> None:
        self.instance = instance
        self.identity = Identity(instance.id, group, [instance.id, instance.private_dns_name, instance.address])
        self.sts_host = sts_host
        self.clock: Callable[[], float] = time.time

    def verify(self, request: Request) -> Identity:
        token = _json(_payload(request, "x-aws-sts-v2"))
        digest = base64.b64encode(hashlib.sha256(request.body).digest()).decode().rstrip("=")
        _require(token["headers"].get("X-Kops-Request-Sha") == [digest], "the token is for another body")
        url = urlsplit(token["url"])
        query = dict(parse_qsl(url.query))
        _require((url.netloc, url.path, query.get("Action")) == (self.sts_host, "/", "GetCallerIdentity"), "not STS")
        _require("x-kops-request-sha" in query["X-Amz-SignedHeaders"].split(";"), "the body's hash is not signed")
        age = self.clock() - datetime.strptime(query["X-Amz-Date"], "%Y%m%dT%H%M%S%z").timestamp()
        _require(-MAXIMUM_SKEW <= age <= int(query["X-Amz-Expires"]), "the time stamp is stale")
        _require(query.get("X-Amz-Security-Token") == self.instance.session_token, "no such session")
        headers = {name.lower(): values[0] for name, values in token["headers"].items()} | {"host": url.netloc}
        signature = query.pop("X-Amz-Signature")
        _require(signature == self._signature(token["method"], query, headers), "the signature is wrong")
        return self.identity

    def _signature(self, method: str, query: dict[str, str], headers: dict[str, str]) -> str:
        scope = f"{query['X-Amz-Date'][:8]}/{REGION}/sts/aws4_request"
        _require(query["X-Amz-Credential"] == f"{self.instance.access_key}/{scope}", "no such key")
        canonical = [
            method,
            "/",
            "&".join(f"{name}={quote(value, safe='')}" for name, value in sorted(query.items())),
            "".join(f"{name}:{headers[name]}\n" for name in query["X-Amz-SignedHeaders"].split(";")),
            query["X-Amz-SignedHeaders"],
            hashlib.sha256(b"").hexdigest(),
        ]
        hashed = hashlib.sha256("\n".join(canonical).encode()).hexdigest()
        key = f"AWS4{self.instance.secret_key}".encode()
        for part in (*scope.split("/"), f"AWS4-HMAC-SHA256\n{query['X-Amz-Date']}\n{scope}\n{hashed}"):
            key = hmac.digest(key, part.encode(), "sha256")
        return key.hex()
