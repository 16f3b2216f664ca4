#!/usr/bin/env python3
"""Time a first boot, from launch to kubelet started, beside the least that any node program must do.

The baseline fetches the same assets in parallel, each through `curl | openssl dgst | tar`. Every measurement
has a fresh node. Run as root after packaging/build, with the packages of tests/requirements.txt.
"""

import argparse
import json
import os
import statistics
import sys
from dataclasses import dataclass
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from standins import Cluster, Worker
from standins.assets import ARCHITECTURE
from standins.worker import BOOT_CONFIG

TARGET_RATIO = 1.5
TARGET_MIB = 48

# tee and the pipe on descriptor 3 let one download be hashed and stored at once.
FETCH = """
fetch() {
    case $2 in
    *.tgz | *.tar.gz) store="tar -xz" ;;
    *) store="cat >${2##*/}" ;;
    esac
    { curl -sf "$2" | tee /dev/fd/3 | eval "$store"; } 3>&1 | openssl dgst -sha256 | grep -q "$1"
}
"""


@dataclass(frozen=True)
class Boot:
    kubelet_seconds: float
    ready_seconds: float
    peak_mib: float


def downloads(worker: Worker) -> list[tuple[str, str]]:
    """The hash and URL of each asset and image in the config."""
    assets = [(entry[:64], entry[65:]) for entry in worker.config["Assets"][ARCHITECTURE]]
    return assets + [(image["hash"], image["sources"][0]) for image in worker.config["images"][ARCHITECTURE]]


def settle(worker: Worker) -> None:
    worker.node.attempt("systemctl is-system-running --wait")
    os.sync()


def baseline(worker: Worker, wanted: set[str]) -> float:
    """Seconds to fetch, hash and unpack the files whose names are `wanted`."""
    jobs = [f"fetch {digest} {url} & jobs+=($!)" for digest, url in downloads(worker) if Path(url).name in wanted]
    script = [FETCH, "mkdir /opt/baseline; cd /opt/baseline; start=$EPOCHREALTIME", *jobs]
    script += ['for job in "${jobs[@]}"; do wait $job; done', "echo $start $EPOCHREALTIME"]
    settle(worker)
    start, end = map(float, worker.node.run("\n".join(script)).split())
    return end - start


def first_boot(worker: Worker) -> Boot:
    """Launch as kops' user data does. Nothing polls meanwhile: the times come from the journal."""
    worker.publish()
    worker.node.run("install -D /opt/dist/nodeupd /opt/kops/bin/nodeup")
    settle(worker)
    times = worker.shell(f"""
        echo $EPOCHREALTIME
        /opt/kops/bin/nodeup --install-systemd-unit --conf={BOOT_CONFIG} --v=8 >/dev/null
        systemctl start nodeupd
        nodeupd status --wait --timeout 120 >/dev/null
        echo $EPOCHREALTIME
    """)
    launched, ready = map(float, times.split())
    entries = worker.node.run("journalctl --output json UNIT=kubelet.service JOB_TYPE=start JOB_RESULT=done")
    started = int(json.loads(entries.splitlines()[0])["_SOURCE_REALTIME_TIMESTAMP"]) / 1e6
    process = worker.node.unit("nodeupd", "MainPID")
    peak_kib = int(worker.node.run(f"grep VmHWM /proc/{process}/status").split()[1])
    worker.cluster.wait_until_ready(worker.instance_id)
    return Boot(started - launched, ready - launched, peak_kib / 1024)


def measure(cluster: Cluster) -> tuple[Boot, float]:
    with cluster.worker("bench") as worker:
        boot = first_boot(worker)
        # The baseline gets no file that nodeupd could do without.
        fetched = {Path(request.path).name for request in worker.assets.requests}
    with cluster.worker("bench") as worker:
        return boot, baseline(worker, fetched)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5, help="measured rounds, after one to warm up (default: 5)")
    count = parser.parse_args().rounds
    if count < 1:
        parser.error("--rounds must be at least 1")

    rounds = []
    with Cluster.start() as cluster:
        measure(cluster)
        print("round  baseline  kubelet started    ready   peak RSS")
        for number in range(1, count + 1):
            boot, plain = measure(cluster)
            rounds.append((plain, boot.kubelet_seconds, boot.ready_seconds, boot.peak_mib))
            print("{:5} {:7.2f} s {:14.2f} s {:6.2f} s {:6.1f} MiB".format(number, *rounds[-1]), flush=True)

    plain, kubelet, ready, _ = (statistics.median(column) for column in zip(*rounds, strict=True))
    ratio, peak = kubelet / plain, max(row[3] for row in rounds)
    print(f"medians: baseline {plain:.2f} s, kubelet started {kubelet:.2f} s, ready {ready:.2f} s")
    print(f"ratio {ratio:.2f} (target {TARGET_RATIO}); highest peak RSS {peak:.1f} MiB (target {TARGET_MIB})")
    return 0 if ratio <= TARGET_RATIO and peak <= TARGET_MIB else 1


if __name__ == "__main__":
    sys.exit(main())
