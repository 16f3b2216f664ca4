"""Keysets, as kops keeps them in a state store."""

import base64
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from .controller import KEYPAIR_ID
from .kops import Document
from .pki import PEM, Authority

NEXT_KEYPAIR_ID = str(int(KEYPAIR_ID) + 1)


def new_key() -> rsa.RSAPrivateKey:
    return rsa.generate_private_key(65537, 2048)


def private_pem(key: rsa.RSAPrivateKey | ec.EllipticCurvePrivateKey) -> str:
    """PKCS#1, as kops writes it."""
    return key.private_bytes(PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()).decode()


def _authority(common_name: str) -> Authority:
    key, name, now = new_key(), x509.Name.from_rfc4514_string(f"CN={common_name}"), datetime.now(UTC)
    period = (now - timedelta(days=2), now + timedelta(days=3650))
    draft = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number(), *period)
        .add_extension(x509.BasicConstraints(True, None), True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False)
    )
    return Authority(draft.sign(key, hashes.SHA256()), key)


@dataclass(frozen=True)
class Keyset:
    """In mid-rotation: configs name and trust `used`, while the store's primary is already a newer one."""

    name: str
    used: Authority
    newer: Authority

    @classmethod
    def create(cls, name: str) -> "Keyset":
        return cls(name, _authority(name), _authority(name))

    @property
    def public_key(self) -> str:
        """kops labels a SubjectPublicKeyInfo as PKCS#1."""
        pem = self.used.key.public_key().public_bytes(PEM, serialization.PublicFormat.SubjectPublicKeyInfo)
        return pem.decode().replace("PUBLIC KEY", "RSA PUBLIC KEY")

    def document(self) -> Document:
        def encode(text: str) -> str:
            return base64.b64encode(text.encode()).decode()

        keys = [
            {"id": key_id, "privateMaterial": encode(private_pem(pair.key)), "publicMaterial": encode(pair.pem)}
            for key_id, pair in ((NEXT_KEYPAIR_ID, self.newer), (KEYPAIR_ID, self.used))
        ]
        spec = {"keys": keys, "primaryId": NEXT_KEYPAIR_ID, "type": "Keypair"}
        return {"apiVersion": "kops.k8s.io/v1alpha2", "kind": "Keyset", "metadata": {"name": self.name}, "spec": spec}
