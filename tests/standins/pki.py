"""Certificate authorities for the stand-ins."""

import ipaddress
import ssl
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.x509.oid import ExtendedKeyUsageOID

PEM = serialization.Encoding.PEM
PublicKey = rsa.RSAPublicKey | ec.EllipticCurvePublicKey


def _alternative_name(name: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(name))
    except ValueError:
        return x509.DNSName(name)


def _draft(subject: x509.Name, issuer: x509.Name, key: PublicKey, lifetime: timedelta) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    return x509.CertificateBuilder(
        issuer, subject, key, x509.random_serial_number(), now - timedelta(hours=48), now + lifetime
    )


@dataclass(frozen=True)
class Authority:
    certificate: x509.Certificate
    key: rsa.RSAPrivateKey | ec.EllipticCurvePrivateKey

    @classmethod
    def load(cls, certificate: str, key: str) -> "Authority":
        private = serialization.load_pem_private_key(key.encode(), None)
        assert isinstance(private, rsa.RSAPrivateKey | ec.EllipticCurvePrivateKey)
        return cls(x509.load_pem_x509_certificate(certificate.encode()), private)

    @classmethod
    def create(cls, common_name: str) -> "Authority":
        key = ec.generate_private_key(ec.SECP256R1())
        name = x509.Name.from_rfc4514_string(f"CN={common_name}")
        draft = _draft(name, name, key.public_key(), timedelta(days=3650))
        return cls(draft.add_extension(x509.BasicConstraints(True, None), True).sign(key, hashes.SHA256()), key)

    @property
    def pem(self) -> str:
        return self.certificate.public_bytes(PEM).decode()

    def issue(self, subject: str, key: PublicKey, lifetime: timedelta, serves: Sequence[str] = ()) -> str:
        """A client's certificate, or a server's if it `serves` any names. `subject` is as in RFC 4514."""
        purpose = ExtendedKeyUsageOID.SERVER_AUTH if serves else ExtendedKeyUsageOID.CLIENT_AUTH
        draft = (
            _draft(x509.Name.from_rfc4514_string(subject), self.certificate.subject, key, lifetime)
            .add_extension(x509.BasicConstraints(False, None), True)
            .add_extension(x509.ExtendedKeyUsage([purpose]), False)
        )
        if serves:
            draft = draft.add_extension(x509.SubjectAlternativeName(map(_alternative_name, serves)), False)
        return draft.sign(self.key, hashes.SHA256()).public_bytes(PEM).decode()

    def copy(self, certificate: str, lifetime: timedelta) -> str:
        """The same certificate with another expiry."""
        old = x509.load_pem_x509_certificate(certificate.encode())
        key = old.public_key()
        assert isinstance(key, PublicKey)
        draft = _draft(old.subject, self.certificate.subject, key, lifetime)
        for extension in old.extensions:
            draft = draft.add_extension(extension.value, extension.critical)
        return draft.sign(self.key, hashes.SHA256()).public_bytes(PEM).decode()

    def server_context(self, *names: str) -> ssl.SSLContext:
        return self._identify(ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), "CN=stand-in", names)

    def client_context(self, subject: str) -> ssl.SSLContext:
        """Trusts this authority alone, and presents a certificate from it."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_verify_locations(cadata=self.pem)
        return self._identify(context, subject, ())

    def _identify(self, context: ssl.SSLContext, subject: str, serves: Sequence[str]) -> ssl.SSLContext:
        key = ec.generate_private_key(ec.SECP256R1())
        with tempfile.NamedTemporaryFile() as file:
            file.write(self.issue(subject, key.public_key(), timedelta(days=30), serves).encode())
            file.write(key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()))
            file.flush()
            context.load_cert_chain(file.name)
        return context
