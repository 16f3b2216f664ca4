"""A real control plane, set up the way kops' workers expect, and the AWS account around it."""

import json
import secrets
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from http.client import HTTPSConnection
from typing import Any

from . import assets
from .account import Account
from .pki import Authority
from .testbed import Node, lab
from .waiting import wait_for
from .worker import Worker

PODS = "/api/v1/namespaces/default/pods"

# kubelet dials api.internal.CLUSTER on port 443. The API server picks up a new certificate by itself.
PUBLISH_API = """
cd /etc/kubernetes
echo 'apiServer: {{certSANs: [api.internal.{name}]}}' >>kubeadm.yaml
rm pki/apiserver.crt pki/apiserver.key
kubeadm init phase certs apiserver --config kubeadm.yaml
iptables -t nat -A PREROUTING -p tcp --dport 443 -j REDIRECT --to-port 6443
"""


class Cluster:
    def __init__(self, name: str, control_plane: Node, account: Account) -> None:
        self.name = name
        self.control_plane = control_plane
        self.account = account
        self.authority = Authority.load(*(control_plane.read(f"/etc/kubernetes/pki/ca.{x}") for x in ("crt", "key")))
        self.web_authority = Authority.create("lab web")
        """Stands in for the public authorities: workers trust it for downloads."""
        self.release = assets.pack(control_plane)
        self.workers: list[Worker] = []
        self._admin = self.authority.client_context("CN=tests,O=system:masters")

    @classmethod
    @contextmanager
    def start(cls, name: str = "lab.example.com") -> Iterator["Cluster"]:
        """Enter the lab and boot a control plane. Everything is removed when the block ends."""
        with lab(), Node.boot("control-plane", command="control-plane") as node, Account() as account:
            node.run(PUBLISH_API.format(name=name))
            yield cls(name, node, account)

    @contextmanager
    def worker(self, label: str = "worker", group: str | None = None, vm: bool = False) -> Iterator[Worker]:
        """A fresh EC2 instance with stand-ins of its own. It has neither a config nor nodeupd yet."""
        with ExitStack() as stack:
            worker = Worker(self, stack, label, group or f"nodes-{secrets.token_hex(3)}", "vm" if vm else "up")
            self.workers.append(worker)
            stack.callback(self.workers.remove, worker)
            yield worker
        self.api("DELETE", f"/api/v1/nodes/{worker.instance_id}")

    def kubectl(self, arguments: str) -> str:
        return self.control_plane.run(f"kubectl {arguments}")

    def api(self, method: str, path: str, body: object = None) -> Any:
        """Call the API server as its administrator. Gives parsed JSON or text, or None for 404."""
        media_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
        with closing(HTTPSConnection(self.control_plane.address, 6443, timeout=60, context=self._admin)) as connection:
            connection.request(method, path, None if body is None else json.dumps(body), {"Content-Type": media_type})
            response = connection.getresponse()
            text = response.read().decode()
        if response.status == 404:
            return None
        if response.status >= 300:
            raise OSError(f"{method} {path}: {response.status} {text}")
        return json.loads(text) if response.headers.get_content_subtype() == "json" else text

    def node(self, name: str) -> Any:
        """The Node object, or None."""
        return self.api("GET", f"/api/v1/nodes/{name}")

    def is_ready(self, name: str) -> bool:
        conditions = (self.node(name) or {}).get("status", {}).get("conditions", [])
        return any(condition["type"] == "Ready" and condition["status"] == "True" for condition in conditions)

    def wait_until_ready(self, name: str) -> None:
        wait_for(f"Node {name} to be Ready", lambda: self.is_ready(name))

    def start_pod(self, node_name: str, script: str) -> str:
        """Start a shell script in a busybox pod, wait until the pod is Running, and return its name."""
        name = f"pod-{secrets.token_hex(3)}"
        command = ["sh", "-c", f"trap exit TERM; {script}; sleep inf & wait"]
        container = {"name": "main", "image": "testbed.invalid/busybox:1", "command": command}
        spec = {"nodeName": node_name, "containers": [container], "tolerations": [{"operator": "Exists"}]}
        self.api("POST", PODS, {"metadata": {"name": name}, "spec": spec})
        wait_for(f"pod {name} to run", lambda: self.pod(name)["status"]["phase"] == "Running")
        return name

    def pod(self, name: str) -> Any:
        return self.api("GET", f"{PODS}/{name}")

    def container(self, pod: str) -> tuple[str, int]:
        """The ID of the pod's one container, and how often it has restarted."""
        (status,) = self.pod(pod)["status"]["containerStatuses"]
        return status["containerID"].removeprefix("containerd://"), status["restartCount"]

    def run_pod(self, node_name: str, script: str) -> str:
        """Like `start_pod`, but return the first that the pod prints, as the API server gets it from kubelet."""
        self._publish_address(node_name)
        name = self.start_pod(node_name, script)
        return str(wait_for(f"pod {name} to print", lambda: self.api("GET", f"{PODS}/{name}/log")))

    def _publish_address(self, node_name: str) -> None:
        """Do the cloud controller's part, so that the API server can reach kubelet."""
        (reservation,) = self.account.client("ec2").describe_instances(InstanceIds=[node_name])["Reservations"]
        address = {"type": "InternalIP", "address": reservation["Instances"][0]["PrivateIpAddress"]}
        self.api("PATCH", f"/api/v1/nodes/{node_name}/status", {"status": {"addresses": [address]}})
