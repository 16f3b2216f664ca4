"""Azure Blob Storage: Azurite, which takes tokens only over HTTPS."""

import os
import ssl
from datetime import timedelta
from http.client import HTTPConnection, HTTPSConnection
from urllib.parse import quote

from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from ..pki import Authority
from .front import BUCKET, Store
from .identity import Identity, azure_token

AZURITE = os.environ.get("NODEUPD_AZURITE", "azurite-blob")


class AzureBlob(Store):
    account = "devstoreaccount1"
    base = f"azureblob://{account}/{BUCKET}"

    def __init__(self, identity: Identity, authority: Authority) -> None:
        super().__init__()
        self._authority = authority
        self.tls = authority.server_context(self.address)
        self.variables = {
            "AZURE_STORAGE_SERVICE_ENDPOINT": f"{self.url}/{self.account}",
            "NODEUPD_METADATA_ENDPOINT": identity.url,
        }

    def prepare(self) -> None:
        key = ec.generate_private_key(ec.SECP256R1())
        certificate = self._authority.issue("CN=azurite", key.public_key(), timedelta(days=1), [self.address])
        (self.folder / "tls.crt").write_text(certificate)
        (self.folder / "tls.key").write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
        options = f"--blobHost {self.address} --blobPort {self.backend_port} --oauth basic --cert tls.crt --key tls.key"
        self.run(self.backend_port, AZURITE, "--disableTelemetry", "--inMemoryPersistence", *options.split())
        self._write("?restype=container", "")

    def connect(self, port: int) -> HTTPConnection:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_verify_locations(cadata=self._authority.pem)
        return HTTPSConnection(self.address, port, context=context)

    def put(self, key: str, text: str) -> None:
        self._write(f"/{quote(key)}", text)

    def _write(self, path: str, text: str) -> None:
        token = azure_token("https://storage.azure.com", 3600)
        headers = {"Authorization": f"Bearer {token}", "x-ms-version": "2020-10-02", "x-ms-blob-type": "BlockBlob"}
        self.must("PUT", f"/{self.account}/{BUCKET}{path}", headers, text)
