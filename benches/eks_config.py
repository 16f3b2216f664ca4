#!/usr/bin/env python3
"""Time `nodeadm init --skip run`, the config phase, and take its peak memory.

Each round writes every file anew, in a node that is set up like the EKS AMI. EC2's one reply is recorded beforehand,
since moto alone would take longer than the phase. Run as root after packaging/build, with the packages of
tests/requirements.txt.
"""

import argparse
import statistics
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from standins import Cluster, eks_images
from standins.eks import EksWorker
from standins.testbed import debs

TARGET_MS = 37 / 2
TARGET_MIB = 28 / 2
KUBELET_CONFIG = "/etc/kubernetes/kubelet/config.json"

# GNU time gives the peak, but its clock is too coarse. The shell's includes starting both programs.
ROUND = f"""
rm -rf /etc/containerd /etc/kubernetes /etc/eks/kubelet /etc/eks/*/config.json /var/lib/kubelet/kubeconfig /run/eks
start=$EPOCHREALTIME
/tmp/time/usr/bin/time --format %M --output /run/peak {eks_images.CONFIG_PHASE}
end=$EPOCHREALTIME
test -s {KUBELET_CONFIG}
echo $start $end $(</run/peak)
"""


def prepare(worker: EksWorker) -> None:
    eks_images.add_programs(worker.node)
    (package,) = Path(debs("time")).glob("time_*.deb")
    worker.node.run("cat >/tmp/time.deb; dpkg-deb --extract /tmp/time.deb /tmp/time", package.read_bytes())
    worker.imds.user_data = worker.generate({"labels": {"team": "blue"}, "preBootstrapCommands": ["true"]})
    worker.node.run(ROUND)
    (request,) = worker.aws.seen("DescribeInstances")
    body = worker.aws.answer(request).body
    worker.aws.fail(200, body if isinstance(body, str) else body.decode(), "DescribeInstances")
    worker.node.attempt("systemctl is-system-running --wait; sync")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=51, help="measured rounds, after one to warm up (default: 51)")
    count = parser.parse_args().rounds
    if count < 1:
        parser.error("--rounds must be at least 1")

    with Cluster.start() as cluster, EksWorker.start(cluster, "bench") as worker:
        prepare(worker)
        before = len(worker.imds.requests) + len(worker.aws.requests)
        lines = worker.node.run(f"for _ in $(seq {count}); do {ROUND} done").splitlines()
        requests = (len(worker.imds.requests) + len(worker.aws.requests) - before) / count

    rounds = [[float(word) for word in line.split()] for line in lines]
    times = sorted((end - start) * 1000 for start, end, _ in rounds)
    median, peak = statistics.median(times), max(kib for *_, kib in rounds) / 1024
    print(f"median {median:.1f} ms (target {TARGET_MS}), from {times[0]:.1f} to {times[-1]:.1f} ms")
    print(f"highest peak RSS {peak:.1f} MiB (target {TARGET_MIB}); {requests:.0f} requests in each round")
    return 0 if median <= TARGET_MS and peak <= TARGET_MIB else 1


if __name__ == "__main__":
    sys.exit(main())
