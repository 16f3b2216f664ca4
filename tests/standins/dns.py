"""A real DNS server, dnsmasq, that knows only the names that it is given."""

import re
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from .server import claim_address
from .waiting import wait_for


@dataclass
class NameServer:
    address: str
    log: Path

    def asked(self) -> set[str]:
        return set(re.findall(r"query\[A\] (\S+)", self.log.read_text()))


@contextmanager
def name_server(names: dict[str, str]) -> Iterator[NameServer]:
    """Call it inside the lab. It asks no other server."""
    address, claim = claim_address()
    command = ["dnsmasq", "--no-daemon", "--conf-file=/dev/null", "--no-resolv", "--no-hosts", "--local=/#/"]
    command += ["--log-queries", "--log-facility=-", "--bind-interfaces", f"--listen-address={address}"]
    command += [f"--host-record={name},{value}" for name, value in names.items()]
    with claim, tempfile.NamedTemporaryFile() as log, subprocess.Popen(command, stderr=log) as process:
        server = NameServer(address, Path(log.name))
        try:
            wait_for("dnsmasq", lambda: process.poll() is not None or "started" in server.log.read_text())
            assert process.poll() is None, server.log.read_text()
            yield server
        finally:
            process.terminate()
