#!/usr/bin/env python3
"""Time `nodeadm init --skip run`, the config phase, and take its peak memory.

Each round writes every file anew, in a node that is set up like the EKS AMI. EC2's one reply is recorded beforehand,
since moto alone would take longer than the phase. Run as root after packaging/build, with the packages of
tests/requirements.txt.
"""

import argparse
import statistics
import sys
from dataclasses import dataclass
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from boots.programs import GNU_TIME, add_gnu_time, copy_program
from standins import Cluster, eks_images
from standins.eks import EksWorker

TARGET_MS = 37 / 2
TARGET_MIB = 28 / 2
KUBELET_CONFIG = "/etc/kubernetes/kubelet/config.json"
OURS, _, ARGUMENTS = eks_images.CONFIG_PHASE.partition(" ")
PEER = "/opt/peer/nodeadm"

# GNU time gives the peak, but its clock is too coarse. The shell's includes starting both programs.
ROUND = f"""
rm -rf /etc/containerd /etc/kubernetes /etc/eks/kubelet /etc/eks/*/config.json /var/lib/kubelet/kubeconfig /run/eks
start=$EPOCHREALTIME
{GNU_TIME} --format %M --output /run/peak $program {ARGUMENTS} &>/run/output || {{ cat /run/output; exit 1; }}
end=$EPOCHREALTIME
test -s {KUBELET_CONFIG}
echo $start $end $(</run/peak)
"""


@dataclass(frozen=True)
class Run:
    ms: float
    peak_mib: float


def repeat(worker: EksWorker, programs: list[str], count: int) -> list[list[Run]]:
    """The programs take turns. Only the variables that `shell` sets aim upstream's at the stand-ins."""
    output = worker.shell(f"for _ in $(seq {count}); do for program in {' '.join(programs)}; do {ROUND} done; done")
    rows = (map(float, line.split()) for line in output.splitlines())
    runs = [Run((end - start) * 1000, kib / 1024) for start, end, kib in rows]
    return [runs[place :: len(programs)] for place in range(len(programs))]


def measure(cluster: Cluster, count: int, peer: Path | None = None) -> list[list[Run]]:
    """nodeupd's runs, and then the peer's."""
    with EksWorker.start(cluster, "bench") as worker:
        eks_images.add_programs(worker.node)
        add_gnu_time(worker.node)
        if peer:
            copy_program(worker.node, peer, PEER)
        worker.imds.user_data = worker.generate({"labels": {"team": "blue"}, "preBootstrapCommands": ["true"]})
        worker.imds.extra["meta-data/services/domain"] = "invalid"
        programs = [OURS, PEER] if peer else [OURS]
        repeat(worker, programs, 1)
        body = worker.aws.answer(worker.aws.seen("DescribeInstances")[0]).body
        worker.aws.fail(200, body if isinstance(body, str) else body.decode(), "DescribeInstances")
        worker.node.attempt("systemctl is-system-running --wait; sync")
        return repeat(worker, programs, count)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=51, help="measured rounds, after one to warm up (default: 51)")
    count = parser.parse_args().rounds
    if count < 1:
        parser.error("--rounds must be at least 1")

    with Cluster.start() as cluster:
        (runs,) = measure(cluster, count)

    times = sorted(run.ms for run in runs)
    median, peak = statistics.median(times), max(run.peak_mib for run in runs)
    print(f"median {median:.1f} ms (target {TARGET_MS}), from {times[0]:.1f} to {times[-1]:.1f} ms")
    print(f"highest peak RSS {peak:.1f} MiB (target {TARGET_MIB})")
    return 0 if median <= TARGET_MS and peak <= TARGET_MIB else 1


if __name__ == "__main__":
    sys.exit(main())
