"""kops-controller's /bootstrap, with its checks in the real one's order."""

import base64
import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.serialization import load_pem_public_key

from .pki import Authority, PublicKey
from .server import Reply, Request, StandIn

API_VERSION = "bootstrap.kops.k8s.io/v1alpha1"
KEYPAIR_ID = "7000000000000000000000000001"
PUBLIC_KEY = re.compile(r"-----BEGIN RSA PUBLIC KEY-----\n(.+)-----END RSA PUBLIC KEY-----", re.DOTALL)


class RefusedError(Exception):
    """Says why a request is turned down."""


class AlreadyExistsError(Exception):
    """The verifier itself knows the node as registered."""


@dataclass(frozen=True)
class Identity:
    node_name: str
    group: str
    certificate_names: list[str]


class Verifier:
    """One cloud's way of telling which machine is calling."""

    def verify(self, request: Request) -> Identity:
        """Check the Authorization header, or raise RefusedError or AlreadyExistsError."""
        raise NotImplementedError

    def call_back(self, identity: Identity, challenge: dict[str, str] | None) -> None:
        """Where a token proves nothing, challenge the machine that it names, or raise RefusedError."""


class Controller(StandIn):
    """Requests are named `config`, `certificates`, or both."""

    port = 3988

    def __init__(self, name: str, authority: Authority, verifier: Verifier, is_ready: Callable[[str], bool]) -> None:
        super().__init__()
        self.tls = authority.server_context(name, self.address)
        self.authority = authority
        self.verifier = verifier
        self.is_ready = is_ready
        self.documents: dict[str, str] = {}
        """Each instance group's nodeupconfig.yaml."""
        self.secrets: dict[str, bytes] = {}
        self.keypair_id = KEYPAIR_ID
        self.lifetime = timedelta(days=455)
        self.issued: list[str] = []
        """The name of each certificate that was handed out."""
        self.refusals: list[str] = []
        """Reasons that the real one would log and keep from the caller."""

    def describe(self, request: Request) -> str:
        asked = _decode(request.body) or {}
        kinds = {"config": "includeNodeConfig", "certificates": "certs"}
        return " ".join(name for name, key in kinds.items() if asked.get(key)) or super().describe(request)

    def answer(self, request: Request) -> Reply:
        if request.path != "/bootstrap":
            return Reply(200, "ok") if request.path == "/healthz" else Reply(404, "404 page not found")
        try:
            identity = self.verifier.verify(request)
        except AlreadyExistsError:
            return Reply(409)
        except RefusedError as reason:
            self.refusals.append(str(reason))
            return Reply(403, "failed to verify token")
        try:
            if self.is_ready(identity.node_name):
                return Reply(409, "node already registered")
        except OSError:
            return Reply(500, "internal error")
        try:
            return Reply(200, json.dumps(self._grant(identity, request.body)), {"Content-Type": "application/json"})
        except RefusedError as reason:
            self.refusals.append(str(reason))
            return Reply(400, str(reason))

    def _grant(self, identity: Identity, body: bytes) -> dict[str, object]:
        asked = _decode(body)
        if asked is None:
            raise RefusedError("failed to decode")
        if asked.get("apiVersion") != API_VERSION:
            raise RefusedError("unexpected APIVersion")
        self.verifier.call_back(identity, asked.get("challenge"))
        granted: dict[str, object] = {}
        if asked.get("includeNodeConfig"):
            if identity.group not in self.documents:
                raise RefusedError("failed to build node config")
            granted["nodeConfig"] = {"nodeupConfig": self.documents[identity.group]} | self._node_secrets()
        keys = asked.get("certs") or {}
        granted["Certs"] = {name: self._issue(identity, name, keys[name], asked.get("keypairIDs")) for name in keys}
        self.issued += keys
        return granted

    def _node_secrets(self) -> dict[str, Any]:
        encoded = {name: base64.b64encode(value).decode() for name, value in self.secrets.items()}
        return {"nodeSecrets": encoded} if encoded else {}

    def _issue(self, identity: Identity, name: str, pem: str, keypair_ids: dict[str, str] | None) -> str:
        subjects = {
            "kubelet": f"CN=system:node:{identity.node_name},O=system:nodes",
            "kubelet-server": f"CN={identity.node_name}",
            "kube-proxy": "CN=system:kube-proxy",
            "kube-router": "CN=system:kube-router",
        }
        key = _public_key(pem)
        if key is None:
            raise RefusedError(f'failed to issue "{name}": unreadable key')
        if name not in subjects:
            raise RefusedError(f'failed to issue "{name}": key name not enabled')
        if keypair_ids and keypair_ids.get("kubernetes-ca") != self.keypair_id:
            raise RefusedError(f'failed to issue "{name}": the keypair ID is not the server\'s')
        serves = identity.certificate_names if name == "kubelet-server" else []
        return self.authority.issue(subjects[name], key, self.lifetime, serves)


def _decode(body: bytes) -> dict[str, Any] | None:
    try:
        value = json.loads(body)
    except ValueError:
        return None
    return value if isinstance(value, dict) else None


def _public_key(pem: str) -> PublicKey | None:
    """kops labels its keys as PKCS#1, yet reads only SubjectPublicKeyInfo."""
    block = PUBLIC_KEY.search(pem)
    if block is None:
        return None
    try:
        key = load_pem_public_key(f"-----BEGIN PUBLIC KEY-----\n{block[1]}-----END PUBLIC KEY-----\n".encode())
    except ValueError:
        return None
    return key if isinstance(key, rsa.RSAPublicKey | ec.EllipticCurvePublicKey) else None
