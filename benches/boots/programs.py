"""The two programs that kops' user data can launch."""

import subprocess
from dataclasses import dataclass
from pathlib import Path

from standins import Node
from standins.testbed import debs
from standins.worker import BOOT_CONFIG

NODEUP = "/opt/kops/bin/nodeup"
ARGUMENTS = f"--conf={BOOT_CONFIG} --v=8"
GNU_TIME = "/tmp/time/usr/bin/time"


def copy_program(node: Node, program: Path, path: str) -> None:
    with program.open("rb") as file:
        subprocess.run(node.command(f"install -D /dev/stdin {path} < <(cat)"), stdin=file, check=True)


def add_gnu_time(node: Node) -> None:
    (package,) = Path(debs("time")).glob("time_*.deb")
    node.run("cat >/tmp/time.deb; dpkg-deb --extract /tmp/time.deb /tmp/time", package.read_bytes())


@dataclass(frozen=True)
class Program:
    file: Path

    wait = ""
    """A script that returns when the program has done all its work, and fails if that has."""
    peak = ""
    """A script that then prints its peak RSS, in KiB."""

    def install(self, node: Node) -> None:
        copy_program(node, self.file, NODEUP)


class Nodeupd(Program):
    wait = "systemctl start nodeupd; nodeupd status --wait --timeout 120 >&2"
    peak = "sed -n 's/^VmHWM:\\(.*\\)kB/\\1/p' /proc/$(systemctl show --value --property MainPID nodeupd)/status"


class Nodeup(Program):
    """Its unit reads /etc/environment, which aims the AWS SDK at the stand-ins."""

    wait = "systemctl start kops-configuration"
    peak = "cat /run/peak"

    def install(self, node: Node) -> None:
        super().install(node)
        add_gnu_time(node)
        timed = f"[Service]\nExecStart=\nExecStart={GNU_TIME} --format %%M --output /run/peak {NODEUP} {ARGUMENTS}\n"
        node.write("/etc/systemd/system/kops-configuration.service.d/peak.conf", timed)
