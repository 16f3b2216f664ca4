"""The test bed's Kubernetes programs, packed under the names that kops' assets have."""

import fcntl
import hashlib
import json
import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from .testbed import CACHE, Node

FORMAT = 1
ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}[os.uname().machine]
IMAGES = ("pause", "busybox")


@dataclass(frozen=True)
class Asset:
    file: Path
    sha256: str


@dataclass(frozen=True)
class Release:
    """`programs` go in a config's `Assets`, and `images` in its `images`."""

    kubernetes: str
    containerd: str
    runc: str
    programs: dict[str, Asset]
    images: dict[str, Asset]


def pack(node: Node) -> Release:
    """Pack what a running node has in /opt/testbed, unless the cache holds it already."""
    listing = node.run("cd /opt/testbed; find bin cni images -type f -printf '%p %s %T@\\n' | sort")
    folder = CACHE / f"assets-{FORMAT}-{hashlib.sha256(listing.encode()).hexdigest()[:12]}"
    with (CACHE / "assets.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            draft = folder.with_suffix(".new")
            shutil.rmtree(draft, ignore_errors=True)
            draft.mkdir()
            _fill(node, draft)
            draft.rename(folder)
    index = json.loads((folder / "index.json").read_text())
    programs, images = (
        {role: Asset(folder / name, digest) for role, (name, digest) in index[kind].items()}
        for kind in ("programs", "images")
    )
    return Release(**index["versions"], programs=programs, images=images)


def _fill(node: Node, folder: Path) -> None:
    def version(program: str) -> str:
        return str(re.findall(r"\d+\.\d+\.\d+", node.run(f"/opt/testbed/bin/{program} --version"))[0])

    def save(name: str, script: str) -> tuple[str, str]:
        with (folder / name).open("w+b") as file:
            subprocess.run(node.command(f"cd /opt/testbed; {script}"), stdout=file, check=True)
            file.seek(0)
            return name, hashlib.file_digest(file, "sha256").hexdigest()

    versions = {"kubernetes": version("kubelet"), "containerd": version("containerd"), "runc": version("runc")}
    platform = f"linux-{ARCHITECTURE}"
    tar = "tar -cz --owner=0 --group=0 --dereference --hard-dereference"
    programs = {
        "kubelet": save("kubelet", "cat bin/kubelet"),
        "kubectl": save("kubectl", "cat bin/kubectl"),
        # kubelet runs this only for images in ECR.
        "credential-provider": save(f"ecr-credential-provider-{platform}", r"printf '#!/bin/sh\nexit 1\n'"),
        "cni": save(f"cni-plugins-{platform}-v1.6.2.tgz", f"{tar} -C cni ."),
        "containerd": save(f"containerd-{versions['containerd']}-{platform}.tar.gz", f"{tar} bin/containerd* bin/ctr"),
        "runc": save(f"runc.{ARCHITECTURE}", "cat bin/runc"),
    }
    images = {name: save(f"{name}.tar", f"cat images/{name}.tar") for name in IMAGES}
    (folder / "index.json").write_text(json.dumps({"versions": versions, "programs": programs, "images": images}))
