#!/usr/bin/env python3
"""Time `status` and `check`, each as a whole process, in a kops worker that has joined. Run after packaging/build."""

import base64
import json
import statistics
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from standins import Cluster, Worker, kops
from standins.eks import multipart, node_config
from standins.testbed import REPOSITORY
from standins.worker import BOOT_CONFIG

RUNS = 51
STATUS_MS, CHECK_MS = 10, 20
TIMER = """
for _ in $(seq {runs}); do
    began=$EPOCHREALTIME; nodeupd {arguments} >/dev/null; echo $began $EPOCHREALTIME
done
"""


def inputs(worker: Worker) -> dict[str, tuple[str, str | bytes]]:
    """A valid file of each format, with its name."""
    ca = base64.b64encode(worker.cluster.authority.pem.encode()).decode()
    eks = {
        "name": "lab",
        "apiServerEndpoint": "https://api.invalid",
        "certificateAuthority": ca,
        "cidr": "10.79.0.0/24",
    }
    aks = {
        "version": "v1",
        "kubernetes_ca_cert": ca,
        "api_server_config": {"api_server_name": "api.invalid"},
        "bootstrapping_config": {"tls_bootstrapping_token": "abcdef.0123456789abcdef"},
    }
    boot = worker.node.read(BOOT_CONFIG)
    script = f"#!/bin/bash\ncat > conf/kube_env.yaml << '__EOF_KUBE_ENV'\n{boot}\n__EOF_KUBE_ENV\n"
    return {
        "kops boot config": ("kube_env.yaml", boot),
        "kops node config": ("nodeupconfig.yaml", kops.render(worker.config)),
        "kops user data": ("user-data.sh", script),
        "EKS user data": ("user-data", multipart(node_config(cluster=eks))),
        "eksctl": ("eksctl.yaml", (REPOSITORY / "examples/userdata/eksctl.yaml").read_text()),
        "AKS": ("aks.json", json.dumps(aks)),
        "TOML": ("join.toml", (REPOSITORY / "examples/join.toml").read_text()),
    }


def measure(worker: Worker, arguments: str) -> float:
    """The median, in milliseconds. A run that fails ends the benchmark."""
    lines = worker.node.run(TIMER.format(runs=RUNS, arguments=arguments)).splitlines()
    return statistics.median(float(end) - float(began) for began, end in map(str.split, lines)) * 1e3


def main() -> int:
    with Cluster.start() as cluster, cluster.worker("commands") as worker:
        worker.publish()
        worker.install_deb()
        worker.wait_for_state("ready")
        cluster.wait_until_ready(worker.instance_id)
        cases = {name: (name, STATUS_MS) for name in ("status", "status --output json", "status --waterfall")}
        for number, (kind, (name, content)) in enumerate(inputs(worker).items()):
            worker.node.write(f"/srv/{number}/{name}", content)
            cases[f"check, {kind}"] = (f"check /srv/{number}/{name}", CHECK_MS)
        times = {name: (measure(worker, arguments), limit) for name, (arguments, limit) in cases.items()}
    print(f"medians of {RUNS} runs")
    for name, (time, limit) in times.items():
        print(f"{name:28}{time:6.1f} ms; the limit is {limit} ms")
    return 0 if all(time < limit for time, limit in times.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
