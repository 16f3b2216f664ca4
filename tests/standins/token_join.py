"""Bootstrap tokens on the real control plane, and the settings that give a stock node its programs."""

import json
import secrets
from datetime import UTC, datetime, timedelta

from .assets import ARCHITECTURE, Asset, Release
from .cluster import Cluster
from .files import FileServer
from .kops import PAUSE_IMAGE

SECRETS = "/api/v1/namespaces/kube-system/secrets"
BINDINGS = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings"
REQUESTS = "/apis/certificates.k8s.io/v1/certificatesigningrequests"
APPROVED = "system:bootstrappers:approved"
PROGRAMS = ("kubelet", "containerd", "runc", "cni")

# With these, kube-controller-manager approves and signs a kubelet's requests, as in a cluster made by kubeadm.
ROLES = {
    "system:node-bootstrapper": "system:bootstrappers",
    "system:certificates.k8s.io:certificatesigningrequests:nodeclient": APPROVED,
    "system:certificates.k8s.io:certificatesigningrequests:selfnodeclient": "system:nodes",
}


def server(cluster: Cluster) -> str:
    return f"https://{cluster.control_plane.address}:6443"


def create_token(cluster: Cluster, lifetime: timedelta = timedelta(hours=1), approved: bool = True) -> str:
    """A negative lifetime gives one that has expired. Without `approved`, its requests wait for `approve`."""
    for role, group in ROLES.items():
        name = f"token-join:{role}"
        if cluster.api("GET", f"{BINDINGS}/{name}") is None:
            reference, subject = {"kind": "ClusterRole", "name": role}, {"kind": "Group", "name": group}
            cluster.api("POST", BINDINGS, {"metadata": {"name": name}, "roleRef": reference, "subjects": [subject]})
    token_id, secret = secrets.token_hex(3), secrets.token_hex(8)
    data = {
        "token-id": token_id,
        "token-secret": secret,
        "usage-bootstrap-authentication": "true",
        "expiration": f"{datetime.now(UTC) + lifetime:%FT%TZ}",
    } | ({"auth-extra-groups": APPROVED} if approved else {})
    metadata = {"name": f"bootstrap-token-{token_id}"}
    cluster.api("POST", SECRETS, {"metadata": metadata, "type": "bootstrap.kubernetes.io/token", "stringData": data})
    return f"{token_id}.{secret}"


def delete_token(cluster: Cluster, token: str) -> None:
    cluster.api("DELETE", f"{SECRETS}/bootstrap-token-{token.partition('.')[0]}")


def approve(cluster: Cluster, user: str) -> int:
    """Approve the waiting requests of `system:bootstrap:ID` or `system:node:NAME`, and return how many there were."""
    waiting = [
        request["metadata"]["name"]
        for request in cluster.api("GET", REQUESTS)["items"]
        if request["spec"]["username"] == user and not request["status"].get("conditions")
    ]
    if waiting:
        cluster.kubectl(f"certificate approve {' '.join(waiting)}")
    return len(waiting)


def download(asset: Asset, files: FileServer, version: str = "latest") -> str:
    """Serve an asset, and return the TOML table that names it."""
    url = files.put(f"/{version}/{ARCHITECTURE}/{asset.file.name}", asset.file)
    return f"{{ url = {json.dumps(url)}, sha256 = {json.dumps(asset.sha256)} }}"


def program_settings(release: Release, files: FileServer) -> dict[str, str]:
    """The values of the table `[assets]`, with each version in its URL, as the projects' own downloads have it."""
    versions = {"kubelet": release.kubernetes, "containerd": release.containerd, "runc": release.runc}
    return {name: download(release.programs[name], files, f"v{versions.get(name, 1)}") for name in PROGRAMS}


def lab_settings(release: Release, files: FileServer) -> str:
    """What any node needs in the test bed: its images, and no lowering of OOM scores, which nodes may not do."""
    archives = ", ".join(download(image, files) for image in release.images.values())
    return f"""
[images]
pause = "{PAUSE_IMAGE}"
archives = [{archives}]

[containerd.config.plugins."io.containerd.cri.v1.runtime"]
restrict_oom_score_adj = true
"""


def stock_settings(release: Release, files: FileServer) -> str:
    """A drop-in that gives a stock Debian node all that a Kubernetes node's image would have."""
    programs = "".join(f"{name} = {table}\n" for name, table in program_settings(release, files).items())
    return f"[assets]\n{programs}{lab_settings(release, files)}"
