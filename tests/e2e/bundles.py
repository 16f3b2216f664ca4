"""Takes a node's bundle, and replays it away from the node."""

import base64
import io
import json
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

from standins.testbed import DIST

NOBODY = 65534


def take(worker):
    """The bundle's files, by name. Its memory is limited, since a node shares the host's."""
    archive = base64.b64decode(worker.node.run("ulimit -d 1048576; nodeupd bundle - | base64"))
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        return {member.name.removeprefix("nodeupd-bundle/"): tar.extractfile(member).read().decode() for member in tar}


def missing(files):
    return {name: problem["code"] for name, problem in json.loads(files["manifest.json"])["missing"].items()}


def replay(files):
    """Run the command that the bundle gives, as a user who is not root, on a machine that is no node."""
    (command,) = (line.split() for line in files["README.txt"].splitlines() if line.startswith("    nodeupd "))
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        shutil.copy(DIST / "nodeupd", folder)
        for name in ("config.json", "facts.json"):
            Path(folder, name).write_text(files[name])
            Path(folder, name).chmod(0o644)
        user = {"user": NOBODY, "group": NOBODY, "extra_groups": []}
        command = [f"{folder}/nodeupd", *command[1:], "--output", "json"]
        done = subprocess.run(command, cwd=folder, env={}, capture_output=True, text=True, check=False, **user)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def graph(plan):
    return {resource["id"]: (resource["needs"], resource["restarts"]) for resource in plan["resources"]}
