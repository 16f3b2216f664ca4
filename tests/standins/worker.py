"""A node that takes itself for an EC2 instance of a kops cluster."""

import json
from collections.abc import Callable
from contextlib import ExitStack
from datetime import timedelta
from typing import TYPE_CHECKING, Literal, TypeVar

from . import kops
from .aws import Aws
from .aws_verifier import AwsVerifier
from .controller import Controller
from .daemon import Daemon
from .files import FileServer
from .imds import Imds
from .server import StandIn
from .testbed import DIST, Node

if TYPE_CHECKING:
    from .cluster import Cluster

S = TypeVar("S", bound=StandIn)

BOOT_CONFIG = "/opt/kops/conf/kube_env.yaml"
LIFECYCLE_HOOK = "kops-warmpool"


class Worker(Daemon):
    """Edit `config` (nodeupconfig.yaml) and `boot` (kube_env.yaml) freely, then `publish` them."""

    def __init__(self, cluster: "Cluster", stack: ExitStack, label: str, group: str, command: str = "up") -> None:
        shares = [f"{DIST}:/opt/dist"] if DIST.exists() else []
        super().__init__(stack.enter_context(Node.boot(label, *shares, command=command)))
        self.cluster = cluster
        self.group = group
        self.role = self.node.name
        self.stand_ins: list[StandIn] = []
        self._stack = stack
        self._put: Callable[[str, str], object] | None = None

        cluster.account.create_role(self.role)
        self.imds = self.add(Imds(cluster.account.launch(self.role, group, self.node.address)))
        self.aws = self.add(Aws())
        self.assets = self.add(FileServer())
        verifier = AwsVerifier(cluster.account, self.aws, self.role)
        controller_name = f"kops-controller.internal.{cluster.name}"
        self.controller = self.add(Controller(controller_name, cluster.authority, verifier, cluster.is_ready))

        self.boot = kops.boot_config(cluster.name, group, cluster.authority.pem)
        self.config = kops.nodeup_config(cluster.name, cluster.release, self.assets)
        self._prepare_image()

    @property
    def instance_id(self) -> str:
        """Also the Node's name."""
        return self.imds.instance.id

    def add(self, stand_in: S) -> S:
        """Start another stand-in, which lasts as long as the worker."""
        self.stand_ins.append(self._stack.enter_context(stand_in))
        return stand_in

    def _prepare_image(self) -> None:
        """What the cloud's DNS, a machine image and a network plugin would provide."""
        number = self.node.address.rpartition(".")[2]
        addresses = {"type": "host-local", "subnet": f"10.78.{number}.0/24", "routes": [{"dst": "10.76.0.0/14"}]}
        bridge = {"type": "bridge", "isGateway": True, "ipam": addresses}
        network = json.dumps({"cniVersion": "1.0.0", "name": "lab", "plugins": [bridge]})
        self.node.run(f"""
            mkdir -p /etc/cni/net.d
            echo '{network}' >/etc/cni/net.d/10-lab.conflist
            echo {self.cluster.control_plane.address} api.internal.{self.cluster.name} >>/etc/hosts
            echo {self.controller.address} kops-controller.internal.{self.cluster.name} >>/etc/hosts
            echo AWS_EC2_METADATA_SERVICE_ENDPOINT={self.imds.url} >>/etc/environment
            echo AWS_ENDPOINT_URL={self.aws.url} >>/etc/environment
            echo '{self.cluster.web_authority.pem}' >>/etc/ssl/certs/ca-certificates.crt
        """)

    def use_store(self, scheme: Literal["file", "s3", "https"]) -> None:
        """Read the config from a state store, as ConfigBase says, and not from kops-controller."""
        account = self.cluster.account
        if scheme == "file":
            base = "file:///srv/store"
            self._put = lambda key, text: self.node.write(f"/srv/store/{key}", text)
        elif scheme == "s3":
            bucket = self.node.name
            account.create_bucket(bucket)
            base = f"s3://{bucket}/store"
            self._put = lambda key, text: account.client("s3").put_object(Bucket=bucket, Key=f"store/{key}", Body=text)
        else:
            server = self.https_server()
            base = f"{server.url}/store"
            self._put = lambda key, text: server.put(f"/store/{key}", text.encode())
        self.boot.pop("ConfigServer", None)
        self.boot["ConfigBase"] = base
        self.config["CAs"] = {"kubernetes-ca": self.cluster.authority.pem}
        self.config["configStore"] = {"keypairs": f"{base}/pki", "secrets": f"{base}/secrets"}

    def https_server(self) -> FileServer:
        """Start a file server whose certificate the node trusts."""
        server = self.add(FileServer())
        server.tls = self.cluster.web_authority.server_context(server.address)
        return server

    def put_in_store(self, key: str, text: str) -> None:
        assert self._put, "call use_store first"
        self._put(key, text)

    def publish_config(self, text: str | None = None) -> str:
        """Put `config`, or this text, where the node fetches it, as `kops update cluster` does."""
        text = kops.render(self.config) if text is None else text
        if self._put:
            self._put(f"igconfig/node/{self.group}/nodeupconfig.yaml", text)
        else:
            self.controller.documents[self.group] = text
        return text

    def publish(self, text: str | None = None, pin: bool = True) -> None:
        """Publish the config, then write the boot config into the node, as user data does."""
        text = self.publish_config(text)
        self.boot["NodeupConfigHash"] = kops.config_hash(text) if pin else ""
        self.node.write(BOOT_CONFIG, kops.render(self.boot))

    def configure(self, toml: str) -> None:
        """Write nodeupd's own settings."""
        self.node.write("/etc/nodeupd/config.toml", toml)

    def age_certificate(self, name: str, lifetime: timedelta) -> None:
        """Stand in for the passing of time: the certificate that nodeupd keeps now has only this long to live."""
        path = f"/var/lib/nodeupd/engine/certificates/{name}.json"
        stored = json.loads(self.node.read(path))
        stored["credential"]["certificate"] = self.cluster.authority.copy(stored["credential"]["certificate"], lifetime)
        self.node.write(path, json.dumps(stored), "600")

    def install_deb(self) -> None:
        self.node.run("dpkg -i /opt/dist/*.deb")

    def install_as_nodeup(self, conf: str = BOOT_CONFIG) -> str:
        """Start the bare binary as kops' user data does, and return what it printed."""
        self.node.run("install -D /opt/dist/nodeupd /opt/kops/bin/nodeup")
        return self.shell(f"cd /opt/kops/bin; ./nodeup --install-systemd-unit --conf='{conf}' --v=8")

    def shell(self, script: str) -> str:
        """Run a script with the variables that a login would get."""
        return self.node.run(f"set -a; . /etc/environment; set +a; {script}")

    @property
    def scaling_group(self) -> str:
        return f"{self.group}.{self.cluster.name}"

    def join_scaling_group(self, hook: bool = True) -> None:
        """Enable the lifecycle hook in the config, and make the group, with or without the hook itself."""
        self.config["EnableLifecycleHook"] = True
        self.cluster.account.create_group(self.scaling_group)
        if hook:
            self.cluster.account.create_hook(self.scaling_group, LIFECYCLE_HOOK)

    def transition(self, state: str, action: bool = True) -> None:
        """Aim the instance at a lifecycle state, and have Auto Scaling wait for its answer."""
        if action:
            self.aws.pending.add((self.scaling_group, LIFECYCLE_HOOK, self.instance_id))
        self.imds.lifecycle_state = state

    def diagnosis(self) -> str:
        lines = [f"kops-controller refused: {reason}" for reason in self.controller.refusals[-3:]]
        for stand_in in self.stand_ins:
            lines += [f"{type(stand_in).__name__}: {seen.name} -> {seen.status}" for seen in stand_in.requests[-8:]]
        return super().diagnosis() + "\n".join(lines)
