"""nodeupd's controller in the test cluster, from the manifests and the image that are shipped.

with Fleet.deploy(cluster) as fleet:  # two pods on a node of their own, which ask moto
    fleet.run("fleet status")
    fleet.kill_leader()

with Fleet.install(cluster) as fleet:  # only the namespace and RBAC
    controller = fleet.start_process("--cloud", "none")
"""

import json
import shlex
import ssl
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from http.client import HTTPSConnection
from pathlib import Path
from typing import Any

import yaml

from .account import REGION
from .aws import Aws
from .cluster import Cluster
from .ec2 import provider_id
from .imds import Imds
from .server import StandIn
from .testbed import DIST, REPOSITORY, CommandError, Node, testbed
from .waiting import PATIENCE, wait_for

MANIFESTS = REPOSITORY / "packaging/kubernetes"
NAMESPACE = "nodeupd-system"
NAME = "nodeupd-controller"
GROUP_LABEL = "nodeupd.node-restriction.kubernetes.io/group"
LEASE = f"/apis/coordination.k8s.io/v1/namespaces/{NAMESPACE}/leases/{NAME}"
PODS = f"/api/v1/namespaces/{NAMESPACE}/pods"


class Process:
    """A controller outside the cluster."""

    def __init__(self, command: Sequence[str], environment: dict[str, str], log: Path) -> None:
        self._log = log
        with log.open("wb") as output:
            self.child = subprocess.Popen(command, env=environment, stdout=output, stderr=output)

    def log(self) -> str:
        return self._log.read_text()

    def wait_for_log(self, text: str, times: int = 1) -> None:
        def found() -> bool:
            assert self.child.poll() is None, self.log()
            return self.log().count(text) >= times

        wait_for(f"the controller to log {text!r}", found)

    def stop(self) -> int:
        self.child.terminate()
        return self.child.wait(PATIENCE)

    def kill(self) -> None:
        self.child.kill()
        self.child.wait()


class Fleet:
    def __init__(self, cluster: Cluster, stack: ExitStack) -> None:
        self.cluster = cluster
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self.aws = stack.enter_context(Aws())
        """moto, as the controller reaches it."""
        self.host: Node | None = None
        """Where the pods run."""
        self.processes: list[Process] = []
        self._stack = stack
        self._contexts: dict[str, ssl.SSLContext] = {}

        role = self.folder.name
        cluster.account.create_role(role)
        self.imds = stack.enter_context(Imds(cluster.account.launch(role, "control-plane", self.aws.address)))
        admin = cluster.control_plane.read("/etc/kubernetes/super-admin.conf")
        self.kubeconfig = self.folder / "admin"
        self.kubeconfig.write_text(admin)

    @classmethod
    @contextmanager
    def install(cls, cluster: Cluster, *optional: str) -> Iterator["Fleet"]:
        """`optional` names more manifests, such as `follow-store`. The block's end leaves only the namespace."""
        with ExitStack() as stack:
            fleet = cls(cluster, stack)
            stack.callback(fleet._clear)
            fleet._apply((MANIFESTS / "access.yaml").read_text())
            for name in optional:
                fleet.allow(name)
            yield fleet

    @classmethod
    @contextmanager
    def deploy(cls, cluster: Cluster) -> Iterator["Fleet"]:
        """Returns once both replicas run and one leads."""
        with cls.install(cluster, "kube-proxy-renewal") as fleet:
            fleet._start_pods("--lease-seconds=10", "--approve-kube-proxy")
            yield fleet

    def allow(self, name: str) -> None:
        """Apply one of the optional manifests."""
        manifest = (MANIFESTS / f"optional/{name}.yaml").read_text()
        self._apply(manifest)
        self._stack.callback(
            self.cluster.control_plane.run, "kubectl delete --ignore-not-found -f -", manifest.encode()
        )

    def _start_pods(self, *flags: str) -> None:
        """Only flags and addresses are added to the Deployment. The test bed has no Services."""
        images = self.folder / "images"
        build = [REPOSITORY / "packaging/image", "--binary", DIST / "nodeupd", "--output", images / "nodeupd.tar"]
        subprocess.run(list(map(str, build)), check=True, stdout=subprocess.DEVNULL)
        self.folder.chmod(0o711)
        self.host = self._stack.enter_context(Node.boot("fleet", f"{images}:/opt/images"))
        self._stack.callback(self.cluster.api, "DELETE", f"/api/v1/nodes/{self.host.name}")
        testbed("join", self.host.name, self.cluster.control_plane.name)
        self.host.run("ctr --namespace k8s.io images import /opt/images/nodeupd.tar")
        role = "node-role.kubernetes.io/control-plane"
        marks = {"metadata": {"labels": {role: ""}}, "spec": {"taints": [{"key": role, "effect": "NoSchedule"}]}}
        self.cluster.api("PATCH", f"/api/v1/nodes/{self.host.name}", marks)

        deployment = yaml.safe_load((MANIFESTS / "controller.yaml").read_text())
        (container,) = deployment["spec"]["template"]["spec"]["containers"]
        server = {"KUBERNETES_SERVICE_HOST": self.cluster.control_plane.address, "KUBERNETES_SERVICE_PORT": "6443"}
        container["env"] += [{"name": name, "value": value} for name, value in (server | self.environment()).items()]
        container["args"] += flags
        self._apply(json.dumps(deployment))
        remove = f"delete --namespace {NAMESPACE} deployments,replicasets,pods --all --force --wait=false"
        self._stack.callback(self.cluster.kubectl, remove)
        try:
            wait_for("both replicas to run", lambda: [pod["status"]["phase"] for pod in self.pods()] == ["Running"] * 2)
            self.leader()
        except TimeoutError as error:
            raise TimeoutError(self.logs() + self.cluster.kubectl(f"describe pods -n {NAMESPACE}")) from error

    def start_process(self, *flags: str, ec2: StandIn | None = None) -> Process:
        """A controller with its service account's permissions. `ec2` takes moto's place."""
        path = f"/api/v1/namespaces/{NAMESPACE}/serviceaccounts/{NAME}/token"
        token = self.cluster.api("POST", path, {"spec": {"expirationSeconds": 86400}})["status"]["token"]
        kubeconfig = yaml.safe_load(self.kubeconfig.read_text())
        kubeconfig["users"][0]["user"] = {"token": token}
        base = self.folder / f"controller-{len(self.processes)}"
        base.write_text(json.dumps(kubeconfig))
        command = [str(DIST / "nodeupd"), "controller", "--kubeconfig", str(base), *flags]
        process = Process(command, self.environment(ec2) | {"POD_NAME": base.name}, base.with_suffix(".log"))
        self.processes.append(process)
        self._stack.callback(process.kill)
        return process

    def environment(self, ec2: StandIn | None = None) -> dict[str, str]:
        """Leads every AWS call to a stand-in."""
        urls = {"AWS_EC2_METADATA_SERVICE_ENDPOINT": self.imds.url, "AWS_ENDPOINT_URL": self.aws.url}
        return urls | ({"AWS_ENDPOINT_URL_EC2": ec2.url} if ec2 else {})

    def attempt(self, arguments: str, ec2: StandIn | None = None) -> subprocess.CompletedProcess[str]:
        """Run nodeupd on this machine, in `folder`, as the cluster's administrator."""
        command = [str(DIST / "nodeupd"), *shlex.split(arguments)]
        variables = self.environment(ec2) | {"KUBECONFIG": str(self.kubeconfig), "AWS_REGION": REGION}
        return subprocess.run(
            command, env=variables, cwd=self.folder, capture_output=True, text=True, timeout=PATIENCE, check=False
        )

    def run(self, arguments: str) -> str:
        done = self.attempt(arguments)
        if done.returncode:
            raise CommandError(f"`nodeupd {arguments}` ended with {done.returncode}: {done.stdout}{done.stderr}")
        return done.stdout

    def pods(self) -> list[Any]:
        return [pod for pod in self.cluster.api("GET", PODS)["items"] if "deletionTimestamp" not in pod["metadata"]]

    def holder(self) -> str | None:
        """As the Lease has it: the pod's name, an underscore, and a suffix that each start changes."""
        return (self.cluster.api("GET", LEASE) or {}).get("spec", {}).get("holderIdentity") or None

    def leader(self) -> str:
        """The name of the leading pod, once there is one."""
        return wait_for("a leader", self.holder).rpartition("_")[0]

    def kill_leader(self) -> None:
        """With SIGKILL, so that the Lease has to run out."""
        assert self.host
        holder = wait_for("a leader", self.holder)
        (status,) = self.cluster.api("GET", f"{PODS}/{holder.rpartition('_')[0]}")["status"]["containerStatuses"]
        self.host.run(f"ctr --namespace k8s.io tasks kill --signal KILL {status['containerID'].partition('://')[2]}")

    def logs(self) -> str:
        pods = self.host.attempt(f"tail -n 60 /var/log/pods/{NAMESPACE}_*/*/*.log").stdout if self.host else ""
        return "\n".join([pods, *(process.log()[-8000:] for process in self.processes)])

    def tag(self, instance_id: str, tags: dict[str, str]) -> None:
        """In moto. The controller looks again when the Node changes."""
        listed = [{"Key": key, "Value": value} for key, value in tags.items()]
        self.cluster.account.client("ec2").create_tags(Resources=[instance_id], Tags=listed)

    def initialize(self, instance_id: str) -> None:
        """Do the cloud controller's part: give the instance's Node its provider ID, and lift the taint."""
        node = wait_for(f"Node {instance_id}", lambda: self.cluster.node(instance_id))
        taints = [taint for taint in node["spec"].get("taints", []) if not taint["key"].endswith("/uninitialized")]
        spec = {"providerID": provider_id(instance_id), "taints": taints}
        self.cluster.api("PATCH", f"/api/v1/nodes/{instance_id}", {"spec": spec})

    def as_node(self, name: str, method: str, path: str, body: object = None) -> tuple[int, Any]:
        """Call the API server with a kubelet's certificate. Gives the status and the parsed reply."""
        return self.as_user(f"CN=system:node:{name},O=system:nodes", method, path, body)

    def as_user(self, subject: str, method: str, path: str, body: object = None) -> tuple[int, Any]:
        if subject not in self._contexts:
            self._contexts[subject] = self.cluster.authority.client_context(subject)
        address, context = self.cluster.control_plane.address, self._contexts[subject]
        media_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
        with closing(HTTPSConnection(address, 6443, timeout=60, context=context)) as connection:
            connection.request(method, path, None if body is None else json.dumps(body), {"Content-Type": media_type})
            response = connection.getresponse()
            return response.status, json.loads(response.read())

    def _apply(self, manifest: str) -> None:
        self.cluster.control_plane.run("kubectl apply -f -", manifest.encode())

    def _clear(self) -> None:
        self.cluster.kubectl(f"delete --namespace {NAMESPACE} --all leases,configmaps,secrets,roles,rolebindings")
