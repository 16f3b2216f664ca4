#!/usr/bin/env python3
"""Roll a revision over fleets of simulated nodes on a real kube-apiserver, beside one real node that has nothing to do.

Requests are counted in the API server's audit log. Run as root after packaging/build, with the packages of
tests/requirements.txt.
"""

import argparse
import json
import sys
import time
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from standins import Cluster, Worker, wait_for
from standins.ec2 import Ec2, Machine, provider_id
from standins.fleet import NAME, NAMESPACE, Fleet, Process
from standins.simulated import REPORT, Behaviour, Simulator, node_object

TARGET_MIB = 150
TARGET_EC2_CALLS = 50
"""For 5,000 identities."""
TARGET_GROWTH = 1.5
"""Of the requests for each node, from the smallest fleet to the largest. How many share a write varies."""
DRAINED_ONE_IN = 50
LONGEST_STAGE = 1800
GROUP = "nodes"
CONTROLLER = f"system:serviceaccount:{NAMESPACE}:{NAME}"
AUDIT_LOG = "/var/log/audit.jsonl"
API_SERVER = "kube-apiserver.service"


@dataclass(frozen=True)
class Result:
    size: int
    seconds: float
    requests: Counter[str]
    """The controller's, during the rollout, without those for its Lease."""
    requests_before: Counter[str]
    """The same, from its start until every Node had its labels."""
    most_at_once: int
    canary_was_alone: bool
    peak_mib: float
    ec2_calls: int


class Audit:
    """The requests of the controller and of one kubelet's credential."""

    def __init__(self, cluster: Cluster, node: str) -> None:
        self._host = cluster.control_plane
        self._lines = 0
        users = [CONTROLLER, f"system:node:{node}"]
        rules = [{"level": "Metadata", "users": users, "omitStages": ["ResponseStarted", "ResponseComplete"]}]
        self._host.write(
            "/etc/audit.json", json.dumps({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": rules})
        )
        command = self._host.run(f"grep ^ExecStart=. /run/systemd/transient/{API_SERVER}").strip()
        flags = f"--audit-policy-file=/etc/audit.json --audit-log-path={AUDIT_LOG} --audit-log-maxsize=4000"
        # Collecting garbage less often shortens the run, most of which is the API server's work.
        drop_in = f"[Service]\nEnvironment=GOGC=400 GOMEMLIMIT=2GiB\nExecStart=\n{command} {flags}\n"
        self._host.write(f"/run/systemd/system/{API_SERVER}.d/audit.conf", drop_in)
        # kube-controller-manager would soon find the simulated nodes dead, since they send no heartbeats.
        self._host.run(f"""
            systemctl stop kube-controller-manager kube-scheduler
            systemctl daemon-reload
            systemctl kill --signal KILL {API_SERVER}  # a graceful stop would wait a minute for its watches
            systemctl restart {API_SERVER}
        """)
        wait_for("the API server", lambda: self._host.succeeds("kubectl get --raw /readyz"))

    def take(self) -> list[Any]:
        """Those that nodeupd has begun since the last call."""
        lines = self._host.run(f"tail --lines +{self._lines + 1} {AUDIT_LOG}").split("\n")[:-1]
        self._lines += len(lines)
        return [event for event in map(json.loads, lines) if event.get("userAgent", "").startswith("nodeupd/")]


def count(events: Iterable[Any], by_controller: bool) -> Counter[str]:
    own = (event for event in events if (event["user"]["username"] == CONTROLLER) == by_controller)
    kinds = Counter(f"{event['verb']} {event.get('objectRef', {}).get('resource', '')}" for event in own)
    return Counter({kind: number for kind, number in kinds.items() if not kind.endswith(" leases")})


def shown(requests: Counter[str]) -> str:
    return ", ".join(f"{number} {kind}" for kind, number in requests.most_common()) or "none"


def peak_mib(process: Process) -> float:
    return int(Path(f"/proc/{process.child.pid}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024


def launch(ec2: Ec2) -> tuple[str, Any]:
    """An instance, and its Node with as many labels and images as a real one has."""
    name = ec2.launch(GROUP, {"example.com/team": "bench"}).id
    node = node_object(name, None, certificate={"name": "kubelet", "expires": "2040-01-01T00:00:00Z"})
    node["spec"]["providerID"] = provider_id(name)
    node["metadata"]["labels"] |= {f"example.com/label-{number}": "value" for number in range(25)}
    node["status"]["images"] = [{"names": [f"testbed.invalid/{n}@sha256:{n:064}"], "sizeBytes": n} for n in range(50)]
    return name, node


def behaviour(name: str) -> Behaviour:
    return "applied" if int(name[-4:], 16) % DRAINED_ONE_IN else "needs-drain"


def roll(fleet: Fleet, simulator: Simulator, ec2: Ec2, audit: Audit, size: int, limit: int) -> tuple[Result, list[Any]]:
    """Grow the fleet, and have a new controller identify all of it and move all of it. Also gives the audit events."""
    simulator.add(dict(launch(ec2) for _ in range(size - len(simulator.nodes))))
    nodes, calls = simulator.nodes.values(), len(ec2.requests)
    controller = fleet.start_process("--cloud", "aws", ec2=ec2)
    simulator.wait("all to have a group", lambda: all("group" in node.labels for node in nodes), LONGEST_STAGE)
    before = audit.take()

    simulator.turns.clear()
    simulator.peaks.clear()
    (fleet.folder / "revision.toml").write_text(f'[node.labels]\nsize = "{size}"\n')
    began = time.monotonic()
    fleet.run(f"fleet publish --group {GROUP} --max-parallel {limit} revision.toml")
    simulator.wait("every turn to end", lambda: len(simulator.turns) >= size and not simulator.busy(), LONGEST_STAGE)
    seconds = time.monotonic() - began

    def complete() -> Any:
        (group,) = json.loads(fleet.run(f"fleet status --group {GROUP} --output json"))["groups"]
        return group["state"] == "complete" and group

    target = wait_for("the rollout to be complete", complete)["target"]
    assert len(simulator.turns) == size, "a node had two turns"
    assert all(node.report["running"] == target for node in nodes)
    during, alone = audit.take(), [turn.beside for turn in simulator.turns[:2]] == [0, 0]
    requests, labelling = count(during, by_controller=True), count(before, by_controller=True)
    most, peak = simulator.peaks[GROUP], peak_mib(controller)
    result = Result(size, seconds, requests, labelling, most, alone, peak, len(ec2.requests) - calls)
    controller.stop()
    # Or the next fleet's new nodes would get this revision as they join.
    fleet.cluster.api("DELETE", f"/api/v1/namespaces/{NAMESPACE}/configmaps/group-{GROUP}")
    return result, before + during


def join(worker: Worker, audit: Audit) -> None:
    worker.configure("[fleet]\nrollouts = true\n")
    worker.publish()
    worker.install_deb()
    worker.wait_for_state("ready")
    worker.cluster.wait_until_ready(worker.instance_id)
    wait_for("its report", lambda: REPORT in worker.cluster.node(worker.instance_id)["metadata"]["annotations"])
    last = f"/api/v1/events?fieldSelector=involvedObject.name={worker.instance_id},reason=NodeupdReady"
    wait_for("its last word", lambda: worker.cluster.api("GET", last)["items"])
    joining = count(audit.take(), by_controller=False)
    assert joining["watch nodes"], "the audit log does not show the real node"
    print(f"a real node, while it joins: {shown(joining)}", flush=True)


def see_that_it_watches(worker: Worker, audit: Audit) -> None:
    """A node that had stopped would be silent too."""
    cluster, name = worker.cluster, worker.instance_id
    cluster.api("PATCH", f"/api/v1/nodes/{name}", {"metadata": {"annotations": {REPORT: None}}})
    wait_for("its report to come back", lambda: REPORT in cluster.node(name)["metadata"].get("annotations", {}))
    assert count(audit.take(), by_controller=False)["patch nodes"], "the audit log does not show the real node"


def measure(worker: Worker, sizes: list[int], limit: int) -> bool:
    """Print the figures, and return whether they meet their targets."""
    cluster = worker.cluster
    audit = Audit(cluster, worker.instance_id)
    join(worker, audit)
    began, results, idle = time.monotonic(), [], Counter[str]()
    with Fleet.install(cluster) as fleet, Ec2() as ec2, Simulator.start(cluster, alive=False) as simulator:
        ec2.machines[worker.instance_id] = Machine(worker.instance_id, 0)
        simulator.behave(behaviour)
        for size in sizes:
            result, events = roll(fleet, simulator, ec2, audit, size, limit)
            results.append(result)
            idle += count(events, by_controller=False)
            print(
                f"{size} nodes in {result.seconds:.1f} s: {result.requests.total() / size:.2f} requests a node "
                f"({shown(result.requests)})\n"
                f"  at most {result.most_at_once} at once (limit {limit}), canary alone: {result.canary_was_alone}\n"
                f"  controller's peak RSS {result.peak_mib:.1f} MiB (target {TARGET_MIB})\n"
                f"  {result.ec2_calls} EC2 calls (target {TARGET_EC2_CALLS} for 5,000)\n"
                f"  before the rollout, to label the new Nodes: {shown(result.requests_before)}",
                flush=True,
            )
        see_that_it_watches(worker, audit)
    growth = (results[-1].requests.total() / sizes[-1]) / (results[0].requests.total() / sizes[0])
    print(f"requests a node grew {growth:.2f} times (target {TARGET_GROWTH})")
    print(f"the real node, idle for {time.monotonic() - began:.0f} s: {shown(idle)} (target: only watches)")
    within = all(
        found.most_at_once <= limit
        and found.canary_was_alone
        and found.peak_mib < TARGET_MIB
        and found.ec2_calls <= TARGET_EC2_CALLS * max(1, found.size / 5000)
        for found in results
    )
    return within and growth <= TARGET_GROWTH and idle.keys() <= {"watch nodes"}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, nargs="+", default=[500, 5000], help="fleet sizes (default: 500 5000)")
    parser.add_argument("--max-parallel", type=int, default=50, help="the limit of the rollouts (default: 50)")
    arguments = parser.parse_args()
    if min(arguments.nodes) < 2:
        parser.error("--nodes must be at least 2")
    with Cluster.start() as cluster, cluster.worker("bench") as worker:
        return 0 if measure(worker, sorted(arguments.nodes), arguments.max_parallel) else 1


if __name__ == "__main__":
    sys.exit(main())
