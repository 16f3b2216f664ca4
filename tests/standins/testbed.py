"""The test bed's nodes and its lab network, from Python."""

import ctypes
import os
import secrets
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from .waiting import PATIENCE

REPOSITORY = Path(__file__).resolve().parents[2]
TESTBED = REPOSITORY / "tests/testbed/testbed"
CACHE = Path(os.environ.get("TESTBED_CACHE", "/var/cache/nodeupd-testbed"))
DIST = Path(os.environ.get("NODEUPD_DIST", REPOSITORY / "target/dist")).resolve()

# Nodes route the whole pod range to the lab, and no node's pods are numbered this low.
STAND_IN_NETWORK = "10.78.4.0/22"
CLONE_NEWNET = 0x40000000
_HOST_NETWORK = os.open("/proc/self/ns/net", os.O_RDONLY)


class CommandError(Exception):
    """A command that had to succeed did not."""


def testbed(*arguments: str) -> str:
    """Run a command of the test bed and return what it printed."""
    done = subprocess.run([TESTBED, *arguments], stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
    if done.returncode:
        raise CommandError(f"testbed {' '.join(arguments)}: {done.stdout}{done.stderr}")
    return done.stdout


def debs(packages: str) -> str:
    """A folder with these Debian packages, downloaded through the host's network even from inside the lab."""
    command = ["nsenter", f"--net=/proc/{os.getpid()}/fd/{_HOST_NETWORK}", str(TESTBED), "debs", packages]
    return subprocess.run(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True, check=True
    ).stdout.strip()


def _enter_network(descriptor: int) -> None:
    if ctypes.CDLL(None, use_errno=True).setns(descriptor, CLONE_NEWNET):
        raise OSError(ctypes.get_errno(), "cannot change network namespace")


@contextmanager
def lab() -> Iterator[None]:
    """Move this thread, and those that it starts, into the lab's network, which has no way out."""
    with Path("/proc/thread-self/ns/net").open("rb") as home:
        guide_command = [str(TESTBED), "lab", "sh", "-c", "echo; read -r _"]
        with subprocess.Popen(guide_command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as guide:
            if guide.stdout is None or not guide.stdout.readline():
                raise CommandError("cannot enter the test bed's lab")
            with Path(f"/proc/{guide.pid}/ns/net").open("rb") as namespace:
                _enter_network(namespace.fileno())
        try:
            subprocess.run(["ip", "route", "replace", "local", STAND_IN_NETWORK, "dev", "lo"], check=True)
            yield
        finally:
            _enter_network(home.fileno())
            testbed("down")  # with no names, this only removes a lab that nothing uses


class Node:
    """A throw-away machine with systemd."""

    def __init__(self, name: str) -> None:
        self.name = name

    @classmethod
    @contextmanager
    def boot(cls, label: str, *shares: str, command: str = "up") -> Iterator["Node"]:
        """Boot a node under a name of its own. `shares` are read-only folders, as `HOST_DIR:NODE_DIR`."""
        node = cls(f"{label}-{secrets.token_hex(3)}")
        try:
            testbed(command, node.name, *shares)
            yield node
        finally:
            testbed("down", node.name)

    @cached_property
    def address(self) -> str:
        return testbed("ip", self.name).strip()

    def command(self, script: str) -> list[str]:
        """The host's command line that runs a bash script in the node."""
        return [str(TESTBED), "exec", self.name, "bash", "-euo", "pipefail", "-c", script]

    def attempt(self, script: str, stdin: bytes = b"") -> subprocess.CompletedProcess[str]:
        """Run a script that may fail."""
        done = subprocess.run(self.command(script), input=stdin, capture_output=True, timeout=PATIENCE, check=False)
        output, errors = (stream.decode(errors="replace") for stream in (done.stdout, done.stderr))
        return subprocess.CompletedProcess(script, done.returncode, output, errors)

    def run(self, script: str, stdin: bytes = b"") -> str:
        """Run a script that must succeed, and return what it printed."""
        done = self.attempt(script, stdin)
        if done.returncode:
            raise CommandError(f"{self.name}: `{script}` ended with {done.returncode}: {done.stdout}{done.stderr}")
        return done.stdout

    def succeeds(self, script: str) -> bool:
        return self.attempt(script).returncode == 0

    def exists(self, path: str) -> bool:
        return self.succeeds(f"test -e '{path}'")

    def read(self, path: str) -> str:
        return self.run(f"cat '{path}'")

    def write(self, path: str, content: str | bytes, mode: str = "644") -> None:
        """Replace a file in one step, making its folders."""
        new = f"{Path(path).parent}/.new"
        script = f"mkdir -p '{Path(path).parent}'; cat >'{new}'; chmod {mode} '{new}'; mv '{new}' '{path}'"
        self.run(script, content.encode() if isinstance(content, str) else content)

    def unit(self, name: str, attribute: str) -> str:
        """One property of a systemd unit, such as ActiveState or InvocationID."""
        return self.run(f"systemctl show --value --property {attribute} {name}").strip()

    def reboot(self) -> None:
        testbed("reboot", self.name)
