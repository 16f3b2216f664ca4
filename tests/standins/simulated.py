"""Nodes that exist only as Node objects, and answer assignments as nodeupd does, with a kubelet's rights.

One watch serves them all. It also sees every state that the API server went through, so it can tell how many nodes
ever had their turn at once.
"""

import base64
import hashlib
import json
import secrets
import socket
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from http.client import HTTPException, HTTPSConnection
from typing import Any, Literal

from .cluster import Cluster
from .fleet import GROUP_LABEL, NAMESPACE
from .waiting import PATIENCE, wait_for

PREFIX = GROUP_LABEL.removesuffix("group")
REPORT = "nodeupd/report"
CONTROL_PLANE = "node-role.kubernetes.io/control-plane"
LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases"
RESULTS = ("applied", "rolled-back", "failed")
HEARTBEAT_SECONDS = 10
PROBLEM = {"code": "unhealthy", "message": "kubelet did not answer"}

Behaviour = Literal["silent", "applied", "needs-drain", "rolled-back", "failed"]


@dataclass(frozen=True)
class Seen:
    """What matters of a Node."""

    name: str
    labels: dict[str, str]
    """nodeupd's own, without their prefix."""
    report: dict[str, Any]
    control_plane: bool
    unschedulable: bool

    @classmethod
    def of(cls, node: Any) -> "Seen":
        metadata = node["metadata"]
        labels = {key.removeprefix(PREFIX): text for key, text in metadata["labels"].items() if key.startswith(PREFIX)}
        report = {}
        with suppress(ValueError, KeyError):
            report = json.loads(metadata["annotations"][REPORT])
        unschedulable = node["spec"].get("unschedulable", False)
        return cls(metadata["name"], labels, report, CONTROL_PLANE in metadata["labels"], unschedulable)

    @property
    def assignment(self) -> tuple[str, int] | None:
        return (self.labels["revision"], int(self.labels["assigned"])) if "revision" in self.labels else None

    @property
    def step(self) -> str | None:
        answer = self.report.get("answer", {})
        return answer["step"] if (answer.get("revision"), answer.get("assigned")) == self.assignment else None

    @property
    def is_busy(self) -> bool:
        return "cordoned" in self.labels or (self.assignment is not None and self.step not in RESULTS)


@dataclass(frozen=True)
class Turn:
    node: str
    revision: str
    beside: int
    """How many others of its group had their turn when it began."""


class Simulator:
    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.nodes: dict[str, Seen] = {}
        self.turns: list[Turn] = []
        self.peaks: Counter[str] = Counter()
        """The most nodes that were busy at once: for each group, and under CONTROL_PLANE."""
        self.ever_cordoned: set[str] = set()
        self.errors: list[BaseException] = []
        self._behaviour: Callable[[str], Behaviour] = lambda _: "silent"
        self._busy: defaultdict[str, set[str]] = defaultdict(set)
        self._answered: set[tuple[str, object, str]] = set()
        self._mark = secrets.token_hex(4)
        self._selected = f"/api/v1/nodes?labelSelector=simulated%3D{self._mark}"
        self._context = cluster.authority.client_context("CN=simulator,O=system:masters")
        self._local = threading.local()
        self._lock = threading.RLock()
        self._ended = threading.Event()
        self._pool = ThreadPoolExecutor(8)

    @classmethod
    @contextmanager
    def start(cls, cluster: Cluster, alive: bool = True) -> Iterator["Simulator"]:
        """`alive` nodes send heartbeats, and are deleted at the end. Others need kube-controller-manager stopped."""
        simulator = cls(cluster)
        watch = simulator._connect(timeout=None)
        watch.request("GET", f"{simulator._selected}&watch=1")
        threads = [threading.Thread(target=simulator._guarded, args=(simulator._watch, watch))]
        threads += [threading.Thread(target=simulator._guarded, args=(simulator._beat,))] if alive else []
        for thread in threads:
            thread.start()
        try:
            yield simulator
        finally:
            simulator._ended.set()
            watch.sock.shutdown(socket.SHUT_RDWR)
            for thread in threads:
                thread.join()
            simulator._pool.shutdown(cancel_futures=True)
            if alive:
                cluster.api("DELETE", simulator._selected)

    def add(self, nodes: dict[str, Any]) -> None:
        """Register Nodes, from `node_object`."""
        for node in nodes.values():
            node["metadata"]["labels"]["simulated"] = self._mark
        for status, reply in self._pool.map(lambda node: self.call("POST", "/api/v1/nodes", node), nodes.values()):
            assert status == 201, reply
        self.wait("the new Nodes", lambda: nodes.keys() <= self.nodes.keys())

    def behave(self, behaviour: Callable[[str], Behaviour]) -> None:
        """How each node answers from now on. One that needs a drain applies once it may."""
        with self._lock:
            self._behaviour = behaviour
            for node in self.nodes.values():
                self._react(node)

    def answer(self, name: str, step: str) -> None:
        self._answer(self.nodes[name], step)
        self.wait(f"the answer of {name}", lambda: name not in self.nodes or self._has_answered(name, step))

    def report(self, name: str, report: dict[str, Any] | str) -> None:
        """Change fields of a node's report, or replace its text."""
        text = report if isinstance(report, str) else json.dumps(self.nodes[name].report | report)
        status, reply = self.call("PATCH", f"/api/v1/nodes/{name}", {"metadata": {"annotations": {REPORT: text}}}, name)
        assert status in (200, 404), reply

    def set_ready(self, name: str, ready: bool) -> None:
        self.cluster.api("PATCH", f"/api/v1/nodes/{name}/status", {"status": {"conditions": [_ready(ready)]}})

    def read_revision(self, name: str, group: str, revision: str) -> tuple[int, Any]:
        """As that node. Gives the status, and the content if it matches its hash."""
        path = f"/api/v1/namespaces/{NAMESPACE}/secrets/revision-{group}-{revision}"
        status, reply = self.call("GET", path, node=name)
        if status != 200:
            return status, None
        stored = base64.b64decode(json.loads(reply)["data"]["revision.json"])
        assert base64.b32decode(revision.upper() + "====") == hashlib.sha256(stored).digest()
        return status, json.loads(stored)

    def busy(self) -> list[str]:
        with self._lock:
            return sorted(set().union(*self._busy.values()))

    def wait(self, what: str, condition: Callable[[], object], seconds: float = PATIENCE) -> None:
        def probe() -> object:
            if self.errors:
                raise self.errors[0]
            with self._lock:
                return condition()

        wait_for(what, probe, seconds)

    def call(self, method: str, path: str, body: object = None, node: str | None = None) -> tuple[int, bytes]:
        """Over this thread's own connection; as the administrator, or as a node's kubelet."""
        headers = {"Content-Type": "application/merge-patch+json" if method == "PATCH" else "application/json"}
        if node:
            headers |= {"Impersonate-User": f"system:node:{node}", "Impersonate-Group": "system:nodes"}
        if getattr(self._local, "used", 0) < time.monotonic() - 30:
            self._local.connection = self._connect(PATIENCE)
        self._local.connection.request(method, path, None if body is None else json.dumps(body).encode(), headers)
        response = self._local.connection.getresponse()
        self._local.used = time.monotonic()
        return response.status, response.read()

    def _connect(self, timeout: float | None) -> HTTPSConnection:
        return HTTPSConnection(self.cluster.control_plane.address, 6443, timeout=timeout, context=self._context)

    def _guarded(self, work: Callable[..., None], *arguments: object) -> None:
        try:
            work(*arguments)
        except (AssertionError, OSError, HTTPException, ValueError, KeyError) as error:
            if not self._ended.is_set():
                self.errors.append(error)

    def _watch(self, connection: HTTPSConnection) -> None:
        """The API server ends a watch that falls behind. The next begins with the first change that was not seen."""
        version = ""
        while not self._ended.is_set():
            for line in connection.getresponse():
                event = json.loads(line)
                assert event.get("type") in ("ADDED", "MODIFIED", "DELETED"), f"turns may have been missed: {event}"
                version = event["object"]["metadata"]["resourceVersion"]
                with self._lock:
                    self._see(Seen.of(event["object"]), event["type"] == "DELETED")
            connection.request("GET", f"{self._selected}&watch=1&resourceVersion={version}")

    def _see(self, node: Seen, is_gone: bool) -> None:
        before = self.nodes.pop(node.name, None)
        for names in self._busy.values():
            names.discard(node.name)
        if is_gone:
            return
        self.nodes[node.name] = node
        group = node.labels.get("group", "")
        if node.assignment and (before is None or before.assignment != node.assignment):
            self.turns.append(Turn(node.name, node.assignment[0], len(self._busy[group])))
        if node.is_busy:
            for key in [group, CONTROL_PLANE] if node.control_plane else [group]:
                self._busy[key].add(node.name)
                self.peaks[key] = max(self.peaks[key], len(self._busy[key]))
        if "cordoned" in node.labels:
            self.ever_cordoned.add(node.name)
        self._react(node)

    def _react(self, node: Seen) -> None:
        step = self._behaviour(node.name) if node.assignment and node.step not in RESULTS else "silent"
        if step != "silent" and node.step == "needs-drain":
            step = "applied" if node.labels.get("disruption") == node.labels["revision"] else "silent"
        if step != "silent" and (node.name, node.assignment, step) not in self._answered:
            self._answered.add((node.name, node.assignment, step))
            self._pool.submit(self._guarded, self._answer, node, step)

    def _has_answered(self, name: str, step: str) -> bool:
        return bool(self.nodes[name].report.get("answer", {}).get("step") == step)

    def _answer(self, node: Seen, step: str) -> None:
        assert node.assignment, f"{node.name} has no assignment"
        revision, assigned = node.assignment
        if step == "applied" and node.step != "needs-drain":
            # RBAC takes a moment to catch up.
            wait_for(
                f"{node.name} to read its revision",
                lambda: self._ended.is_set() or self.read_revision(node.name, node.labels["group"], revision)[1],
            )
        answer: dict[str, object] = {"revision": revision, "assigned": assigned, "step": step}
        answer |= {"reasons": ["containerd's root moves"]} if step == "needs-drain" else {}
        answer |= {"problem": PROBLEM} if step in ("rolled-back", "failed") else {}
        self.report(node.name, {"answer": answer} | ({"running": revision} if step == "applied" else {}))

    def _beat(self) -> None:
        while not self._ended.wait(HEARTBEAT_SECONDS):
            for name in list(self.nodes):
                lease = {"metadata": {"name": name}, "spec": {"renewTime": f"{datetime.now(UTC):%FT%T.%fZ}"}}
                if self.call("PATCH", f"{LEASES}/{name}", lease)[0] == 404:
                    self.call("POST", LEASES, lease)


def _ready(ready: bool) -> dict[str, str]:
    now = f"{datetime.now(UTC):%FT%TZ}"
    return {"type": "Ready", "status": str(ready), "lastHeartbeatTime": now, "lastTransitionTime": now}


def node_object(name: str, group: str | None, control_plane: bool = False, **report: object) -> Any:
    """A Ready node that takes part in rollouts, unless `report` says otherwise."""
    labels = {"kubernetes.io/hostname": name} | ({GROUP_LABEL: group} if group else {})
    labels |= {CONTROL_PLANE: ""} if control_plane else {}
    annotations = {REPORT: json.dumps({"version": 1, "rollouts": True} | report)}
    status = {"conditions": [_ready(True)], "allocatable": {"pods": "10"}}
    return {"metadata": {"name": name, "labels": labels, "annotations": annotations}, "spec": {}, "status": status}
