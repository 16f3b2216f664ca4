#!/usr/bin/env python3
"""Time the generators of user data, each as a whole process. Run after packaging/build, or name a binary."""

import argparse
import base64
import gzip
import json
import resource
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[1]
TARGET_MS = 20
RUNS = 51
PLACEHOLDER = "{{.TokenID}}.{{.TokenSecret}}"
AKS = "aks karpenter.yaml --cluster az-aks-show.json --vm-size Standard_D4s_v5 --cpus 4 --memory 16Gi"
CA = base64.b64encode(b"-----BEGIN CERTIFICATE-----\nAA==\n-----END CERTIFICATE-----\n").decode()
EKS = "eks eksctl.yaml --node-group batch --endpoint https://api.invalid --service-cidr 10.100.0.0/16"


def packed(text: str) -> str:
    return base64.b64encode(gzip.compress(text.encode())).decode()


def reply() -> bytes:
    """Near the most that Azure takes: gzipped cloud-config that holds 120 KB of gzipped scripts, and the token."""
    text = "".join(path.read_text() for path in sorted((REPOSITORY / "src").rglob("*.rs")))
    files = "".join(f"- content: {packed(text[start : start + 12_000])}\n" for start in range(0, 120_000, 12_000))
    config = f"#cloud-config\nwrite_files:\n{files}- content: {PLACEHOLDER}\n"
    return json.dumps({"cse": f"TOKEN={PLACEHOLDER} provision", "customData": packed(config)}).encode()


class Api(BaseHTTPRequestHandler):
    body = reply()

    def do_GET(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(self.body), self.body))


def cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(command: list[str]) -> tuple[float, float]:
    """The median wall-clock and CPU times, in milliseconds."""
    folder, variables = REPOSITORY / "examples/userdata", {"KUBELET_BOOTSTRAP_TOKEN": "abcdef.0123456789abcdef"}
    walls, cpus = [], []
    for _ in range(RUNS):
        wall, cpu = time.perf_counter(), cpu_seconds()
        subprocess.run(command, cwd=folder, env=variables, stdout=subprocess.DEVNULL, check=True)
        walls.append(time.perf_counter() - wall)
        cpus.append(cpu_seconds() - cpu)
    return statistics.median(walls) * 1e3, statistics.median(cpus) * 1e3


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", nargs="?", type=Path, default=REPOSITORY / "target/dist/nodeupd")
    binary = str(parser.parse_args().binary.resolve())
    with HTTPServer(("127.0.0.1", 0), Api) as server, tempfile.TemporaryDirectory() as folder:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        cases = {
            "eks": f"{EKS} --certificate-authority {CA}",
            "aks, the request alone": f"{AKS} --print-request",
            "aks, with a local call": f"{AKS} --endpoint http://127.0.0.1:{server.server_port} --out {folder}/out",
        }
        times = {name: measure([binary, "userdata", *line.split()]) for name, line in cases.items()}
        server.shutdown()
    print(f"medians of {RUNS} runs; the reply has {len(Api.body)} bytes; the target is {TARGET_MS} ms")
    for name, (wall, cpu) in times.items():
        print(f"{name:24}{wall:6.1f} ms, CPU {cpu:.1f} ms")
    return 0 if all(wall < TARGET_MS for wall, _ in times.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
