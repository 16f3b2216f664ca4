"""A cluster whose control plane is left to nodeupd, from a config in an S3 state store."""

import base64
import json
import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from . import assets, images, kops, kops_control_plane
from .account import Account
from .cluster import Cluster
from .controller import KEYPAIR_ID
from .keysets import Keyset
from .pki import Authority
from .testbed import Node, lab
from .worker import Worker

TOKEN_USERS = (
    *("admin", "kube", "kube-proxy", "kubelet"),
    *(f"system:{name}" for name in ("controller_manager", "dns", "logging", "monitoring", "scheduler")),
)


class ControlPlane(Worker):
    """An instance of a control-plane group. Its store is filled, except for the config, which `publish` adds."""

    def __init__(self, cluster: "KopsCluster", stack: ExitStack) -> None:
        super().__init__(cluster, stack, "kops-plane", "control-plane-a")
        self.boot["InstanceGroupRole"] = "ControlPlane"
        self.use_store("s3")
        self._fill_store(cluster.keysets)
        self._extend_config(cluster.keysets)

    def _prepare_image(self) -> None:
        self.cluster.control_plane = self.node
        super()._prepare_image()
        # `Cluster.api` dials the test bed's usual port.
        self.node.run("iptables -t nat -A PREROUTING -p tcp --dport 6443 -j REDIRECT --to-port 443")

    def _fill_store(self, keysets: dict[str, Keyset]) -> None:
        documents = {f"pki/private/{name}/keyset.yaml": keyset.document() for name, keyset in keysets.items()}
        for key, document in (documents | kops_control_plane.manifests()).items():
            self.put_in_store(key, kops.render(document))
        for user in TOKEN_USERS:
            token = base64.b64encode(secrets.token_hex().encode()).decode()
            self.put_in_store(f"secrets/{user}", json.dumps({"Data": token}))

    def _extend_config(self, keysets: dict[str, Keyset]) -> None:
        config, public_key = self.config, keysets["service-account"].public_key
        config |= kops_control_plane.settings(self.cluster.name, self.boot["ConfigBase"], self.node.address, public_key)
        config["CAs"] = {name: keyset.used.pem for name, keyset in keysets.items() if name != "service-account"}
        config["KeypairIDs"] = dict.fromkeys(keysets, KEYPAIR_ID)
        role = kops_control_plane.ROLE_LABEL
        config["KubeletConfig"] |= {"nodeLabels": {role: ""}, "taints": [f"{role}=:NoSchedule"]}
        # The controllers exit until the API server answers, and kubelet would leave ever longer pauses.
        config["KubeletConfig"]["featureGates"] = {"KubeletCrashLoopBackOffMax": "true"}
        config["KubeletConfig"]["crashLoopBackOffMaxContainerRestartPeriod"] = "20s"
        config["images"][assets.ARCHITECTURE] += [
            {"hash": image.sha256, "sources": [self.assets.put(f"/images/{image.file.name}", image.file)]}
            for image in images.pack()
        ]

    def publish_config(self, text: str | None = None) -> str:
        text = kops.render(self.config) if text is None else text
        self.put_in_store(f"igconfig/control-plane/{self.group}/nodeupconfig.yaml", text)
        return text

    def diagnosis(self) -> str:
        logs = "tail --lines 6 /var/log/pods/kube-system_*/*/*.log | cut -c -300"
        return f"{super().diagnosis()}\n{self.node.attempt(logs).stdout}"


class KopsCluster(Cluster):
    """It has no API server until nodeupd has been installed on `plane`, and its config published."""

    def __init__(self, name: str, account: Account, stack: ExitStack) -> None:
        # The base class would read all this from a control plane that already runs.
        self.name = name
        self.account = account
        self.keysets = {name: Keyset.create(name) for name in kops_control_plane.KEYSETS}
        self.authority = self.keysets["kubernetes-ca"].used
        self.web_authority = Authority.create("lab web")
        with Node.boot("packer") as node:
            self.release = assets.pack(node)
        self._admin = self.authority.client_context("CN=tests,O=system:masters")
        self.plane = ControlPlane(self, stack)
        self.workers = [self.plane]

    @classmethod
    @contextmanager
    def start(cls, name: str = "lab.example.com") -> Iterator["KopsCluster"]:
        with lab(), Account() as account, ExitStack() as stack:
            yield cls(name, account, stack)
