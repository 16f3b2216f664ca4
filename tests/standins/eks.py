"""A node that takes itself for an EC2 instance of an EKS cluster."""

import base64
import hashlib
import json
import secrets
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from . import eks_images
from .cluster import Cluster
from .eks_authenticator import CLUSTER_NAME, authenticator_of
from .testbed import DIST
from .token_join import stock_settings
from .waiting import wait_for
from .worker import Worker

SERVICE_CIDR = "10.79.0.0/24"
HOOK = "node-ready"
# Nodes may not lower OOM scores, and runc would fail for every pod.
TEST_BED_CONTAINERD = '[plugins."io.containerd.cri.v1.runtime"]\nrestrict_oom_score_adj = true\n'


def node_config(**spec: object) -> str:
    return json.dumps({"apiVersion": "node.eks.aws/v1alpha1", "kind": "NodeConfig", "spec": spec})


def multipart(*node_configs: bytes | str) -> bytes:
    """User data as Karpenter frames it."""
    bodies = (body.encode() if isinstance(body, str) else body for body in node_configs)
    parts = b"".join(b"--//\nContent-Type: application/node.eks.aws\n\n%s\n" % body for body in bodies)
    return b'MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary="//"\n\n%s--//--\n' % parts


class EksWorker(Worker):
    """Its image is stock Debian, until `eks_images` adds to it."""

    @classmethod
    @contextmanager
    def start(cls, cluster: Cluster, label: str) -> Iterator["EksWorker"]:
        with ExitStack() as stack:
            worker = cls(cluster, stack, label, f"nodes-{secrets.token_hex(3)}")
            cluster.workers.append(worker)
            stack.callback(cluster.workers.remove, worker)
            yield worker
        cluster.api("DELETE", f"/api/v1/nodes/{worker.name}")

    @property
    def name(self) -> str:
        """The Node's name."""
        return self.imds.instance.private_dns_name

    @property
    def details(self) -> dict[str, str]:
        """A NodeConfig's `cluster`."""
        return {
            "name": CLUSTER_NAME,
            "apiServerEndpoint": f"https://{self.cluster.control_plane.address}:6443",
            "certificateAuthority": base64.b64encode(self.cluster.authority.pem.encode()).decode(),
            "cidr": SERVICE_CIDR,
        }

    def grant_access(self) -> None:
        """What an access entry for the node's role does."""
        authenticator_of(self.cluster).roles[self.role] = self.aws

    def generate(self, group: dict[str, Any], settings: str | None = None) -> bytes:
        """User data for an unmanaged node group. With `settings` it also installs nodeupd and the node's programs."""
        override = node_config(containerd={"config": TEST_BED_CONTAINERD})
        config = {
            "apiVersion": "eksctl.io/v1alpha5",
            "kind": "ClusterConfig",
            "metadata": {"name": CLUSTER_NAME, "region": "eu-west-1"},
            "nodeGroups": [{"name": self.group, "overrideBootstrapCommand": override, **group}],
        }
        details = self.details
        command = [str(DIST / "nodeupd"), "userdata", "eks", "cluster.yaml", "--node-group", self.group]
        command += ["--endpoint", details["apiServerEndpoint"], "--service-cidr", details["cidr"]]
        command += ["--certificate-authority", details["certificateAuthority"]]
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "cluster.yaml").write_text(json.dumps(config))
            if settings is not None:
                (package,) = DIST.glob("*.deb")
                Path(folder, "settings.toml").write_text(settings + stock_settings(self.cluster.release, self.assets))
                command += ["--settings", "settings.toml", "--install-url", self.assets.put("/nodeupd.deb", package)]
                command += ["--install-sha256", hashlib.sha256(package.read_bytes()).hexdigest()]
            endpoints = {"AWS_ENDPOINT_URL": self.aws.url, "AWS_EC2_METADATA_SERVICE_ENDPOINT": self.imds.url}
            return base64.b64decode(subprocess.check_output(command, cwd=folder, env=endpoints))

    def boot_with(self, user_data: bytes) -> None:
        self.imds.user_data = user_data
        eks_images.hand_over_scripts(self.node, user_data)
        self.node.reboot()

    def wait_until_joined(self) -> None:
        """Until kubelet has reported Ready in this boot."""
        boot = self.node.read("/proc/sys/kernel/random/boot_id").strip()

        def reported() -> bool:
            return bool(
                (self.cluster.node(self.name) or {}).get("status", {}).get("nodeInfo", {}).get("bootID") == boot
            )

        wait_for("kubelet to report", reported)
        self.cluster.wait_until_ready(self.name)

    def join_scaling_group(self, hook: bool = True) -> None:
        self.cluster.account.create_group(self.scaling_group)
        scaling = self.cluster.account.client("autoscaling")
        scaling.attach_instances(AutoScalingGroupName=self.scaling_group, InstanceIds=[self.instance_id])
        if hook:
            self.cluster.account.create_hook(self.scaling_group, HOOK)

    def transition(self, state: str, action: bool = True) -> None:
        if action:
            self.aws.pending.add((self.scaling_group, HOOK, self.instance_id))
        self.imds.lifecycle_state = state

    def diagnosis(self) -> str:
        script = "systemctl list-jobs; journalctl --quiet --lines 40 --unit 'nodeadm-*' --unit cloud-final"
        return f"{super().diagnosis()}\n{self.node.attempt(script).stdout}"
