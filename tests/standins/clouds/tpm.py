"""swtpm, set up as Google sets up a Shielded VM's TPM."""

import socket
import struct
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import load_pem_public_key

from ..testbed import Node
from ..waiting import wait_for

PORT = 2321
TEMPLATE_INDEX = "0x01c10001"
KEY = [
    *("--hierarchy", "e", "--key-algorithm", "rsa2048:rsassa-sha256:null"),
    *("--attributes", "fixedtpm|fixedparent|sensitivedataorigin|userwithauth|restricted|sign"),
]
# That key as a TPMT_PUBLIC: type, name hash, attributes, policy, cipher, scheme, its hash, bits, exponent, unique.
TEMPLATE = struct.pack(">HHIHHHHHIH", 0x01, 0x0B, 0x50072, 0, 0x10, 0x14, 0x0B, 2048, 0, 0)


class Tpm:
    def __init__(self, address: str, folder: Path) -> None:
        self.address = address
        self._folder = folder

    @classmethod
    @contextmanager
    def start(cls, address: str) -> Iterator["Tpm"]:
        """`address` is a stand-in's, whose other ports are free."""
        with tempfile.TemporaryDirectory() as folder:
            command = [
                *("swtpm", "socket", "--tpm2", "--tpmstate", f"dir={folder}", "--flags", "not-need-init,startup-clear"),
                *("--server", f"type=tcp,bindaddr={address},port={PORT}"),
                *("--ctrl", f"type=tcp,bindaddr={address},port={PORT + 1}"),
            ]
            with subprocess.Popen(command) as process:
                try:
                    wait_for("swtpm to listen", lambda: _listens(address))
                    yield cls(address, Path(folder))
                finally:
                    process.kill()

    def provision(self) -> rsa.RSAPublicKey:
        """Store the attestation key's template, and give its public half, as the Compute API would."""
        (self._folder / "template").write_bytes(TEMPLATE)
        self._tool("nvdefine", TEMPLATE_INDEX, "--size", str(len(TEMPLATE)), "--attributes", "ownerread|ownerwrite")
        self._tool("nvwrite", TEMPLATE_INDEX, "--hierarchy", "o", "--input", "template")
        self._tool("createprimary", *KEY, "--format", "pem", "--output", "public.pem")
        self._tool("flushcontext", "--transient-object")
        key = load_pem_public_key((self._folder / "public.pem").read_bytes())
        assert isinstance(key, rsa.RSAPublicKey)
        return key

    def attach(self, node: Node, path: str) -> None:
        """Make it a Unix socket in the node."""
        relay = f"/lib/systemd/systemd-socket-proxyd {self.address}:{PORT}"
        node.run(f"systemd-run --quiet --unit tpm-relay --socket-property ListenStream={path} {relay}")

    def fill(self) -> None:
        """Leave no room for another key, as a few processes would that were killed while they signed."""
        for _ in range(3):
            self._tool("createprimary", "--key-algorithm", "ecc")

    def loaded_keys(self) -> list[str]:
        return self._tool("getcap", "handles-transient").splitlines()

    def _tool(self, name: str, *arguments: str) -> str:
        command = [f"tpm2_{name}", "--tcti", f"swtpm:host={self.address},port={PORT}", *arguments]
        return subprocess.run(command, cwd=self._folder, stdout=subprocess.PIPE, text=True, check=True).stdout


def _listens(address: str) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((address, PORT + 1)) == 0
