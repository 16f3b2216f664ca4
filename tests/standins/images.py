"""Container images for a kops control plane: the real programs, and scripts in place of kops' own."""

import fcntl
import hashlib
import io
import json
import shutil
import subprocess
import tarfile
from pathlib import Path

from .assets import Asset
from .testbed import CACHE, TESTBED, testbed

COMPONENTS = ("kube-apiserver", "kube-controller-manager", "kube-scheduler")
TOOLS = "kops-tools"
"""The image with etcd, the health check, and the libraries that the node's kubectl needs."""

GO_RUNNER = """#!/bin/sh
# Runs the program that follows the options. Its output goes to the container's log.
while [ "${1#--}" != "$1" ]; do shift; done
exec "$@"
"""

ETCD_MANAGER = """#!/bin/sh -e
# usage: etcd-manager CLIENT_PORT PEER_PORT. Like the real one, it issues etcd's certificates from the node's CAs.
pki=/etc/kubernetes/pki/etcd-manager
for side in clients peers; do
    openssl req -config /dev/null -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -subj /CN=etcd \\
        -addext subjectAltName=IP:127.0.0.1 -CA $pki/etcd-$side-ca.crt -CAkey $pki/etcd-$side-ca.key \\
        -out /$side.crt -keyout /$side.key
done
clients=https://127.0.0.1:$1 peers=https://127.0.0.1:$2
exec etcd --data-dir /data/etcd --unsafe-no-fsync --listen-client-urls "$clients" --advertise-client-urls "$clients" \\
    --listen-peer-urls "$peers" --initial-advertise-peer-urls "$peers" --initial-cluster "default=$peers" \\
    --client-cert-auth --trusted-ca-file $pki/etcd-clients-ca.crt --cert-file /clients.crt --key-file /clients.key \\
    --peer-client-cert-auth --peer-trusted-ca-file $pki/etcd-peers-ca.crt \\
    --peer-cert-file /peers.crt --peer-key-file /peers.key
"""

HEALTH_CHECK = """#!/bin/sh
# Answers one of kubelet's probes, by repeating it with the sidecar's certificate.
read -r _ path _
while read -r header && [ ${#header} -gt 1 ]; do :; done
status=$(curl --silent --output /dev/null --write-out '%{http_code}' --max-time 15 \\
    --cacert /secrets/ca.crt --cert /secrets/client.crt --key /secrets/client.key "https://127.0.0.1$path")
[ "$status" = 200 ] || status=503
printf 'HTTP/1.0 %s -\\r\\nContent-Length: 0\\r\\n\\r\\n' "$status"
"""

SCRIPTS = {"go-runner": GO_RUNNER, "etcd-manager": ETCD_MANAGER, "health-check": HEALTH_CHECK}


def reference(name: str) -> str:
    return f"testbed.invalid/{name}:1"


def pack() -> list[Asset]:
    """Pack the images, unless the cache holds them already."""
    tools = Path(testbed("path", "tools").strip())
    programs = {name: [tools / "bin" / name] for name in COMPONENTS}
    programs[TOOLS] = [tools / "bin/etcd", Path("/usr/bin/openssl"), Path("/usr/bin/curl")]
    with (CACHE / "images.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        return [_cached(name, files, tools / "images/busybox.tar") for name, files in programs.items()]


def _cached(name: str, programs: list[Path], base: Path) -> Asset:
    inputs = repr((SCRIPTS, [(file, file.stat().st_mtime) for file in (*programs, base)]))
    folder = CACHE / f"image-{name}-{_digest(inputs.encode())[:12]}"
    if not folder.exists():
        draft = folder.with_suffix(".new")
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir()
        packed = subprocess.run([TESTBED, "image", reference(name), *programs], stdout=subprocess.PIPE, check=True)
        image = _extend(packed.stdout, base.read_bytes())
        (draft / f"{name}.tar").write_bytes(image)
        (draft / "sha256").write_text(_digest(image))
        draft.rename(folder)
    return Asset(folder / f"{name}.tar", (folder / "sha256").read_text())


def _extend(image: bytes, base: bytes) -> bytes:
    """Put an image's one layer between that of `base`, which has a shell, and one with the scripts."""
    members = _unpack(image)
    scripts = _archive({name: text.encode() for name, text in SCRIPTS.items()})
    layers = {"base.tar": _unpack(base)["layer.tar"], "layer.tar": members["layer.tar"], "scripts.tar": scripts}
    config, manifest = (json.loads(members[name]) for name in ("config.json", "manifest.json"))
    config["rootfs"]["diff_ids"] = [f"sha256:{_digest(layer)}" for layer in layers.values()]
    manifest[0]["Layers"] = list(layers)
    return _archive(
        {"manifest.json": json.dumps(manifest).encode(), "config.json": json.dumps(config).encode()} | layers
    )


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _unpack(archive: bytes) -> dict[str, bytes]:
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        return {member.name: file.read() for member in tar if (file := tar.extractfile(member))}


def _archive(files: dict[str, bytes]) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size, member.mode = len(content), 0o755
            tar.addfile(member, io.BytesIO(content))
    return buffer.getvalue()
