#!/usr/bin/env python3
"""Time `nodeupd check` on each format, and see how the work grows with the number of files and hooks.

Run after packaging/build, or name a binary. With --apply, run as root with the packages of tests/requirements.txt.
"""

import argparse
import json
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[1]
SAMPLES = REPOSITORY / "tests/samples"
TARGET_MS = 20
TARGET_GROWTH = 12
"""For ten times the input. Sorting and searching add a little."""


def cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(command: list[str], runs: int) -> tuple[float, float]:
    """The median wall-clock and CPU times, in milliseconds."""
    walls, cpus = [], []
    for _ in range(runs):
        wall, cpu = time.perf_counter(), cpu_seconds()
        subprocess.run(command, cwd=SAMPLES, env={}, stdout=subprocess.DEVNULL, check=True)
        walls.append(time.perf_counter() - wall)
        cpus.append(cpu_seconds() - cpu)
    return statistics.median(walls) * 1e3, statistics.median(cpus) * 1e3


def kops_extras(count: int) -> tuple[list[dict[str, str]], list[dict[str, str]]]:
    files = [{"path": f"/srv/many/{n}", "content": f"{n}\n"} for n in range(count)]
    manifest = "Type=oneshot\nRemainAfterExit=yes\nExecStart=/bin/true\n"
    return files, [{"name": f"many-{n}", "manifest": manifest} for n in range(count)]


def kops_config(count: int) -> str:
    files, hooks = ("".join(f"- {json.dumps(entry)}\n" for entry in entries) for entries in kops_extras(count))
    text = (SAMPLES / "nodeupconfig.yaml").read_text().replace("FileAssets:\n", f"FileAssets:\n{files}")
    return text.replace("Hooks:\n", "Hooks:\n-\n" + hooks.replace("- {", "  - {"))


def settings(count: int) -> str:
    entry = '[[file]]\npath = "/srv/many/{0}"\ncontent = "{0}"\n[[hook]]\nname = "many-{0}"\nrun = "true"\n'
    return (SAMPLES / "node.toml").read_text() + "".join(entry.format(n) for n in range(count))


def offline_costs(binary: str, count: int, runs: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        kops, toml = Path(folder, "nodeupconfig.yaml"), Path(folder, "node.toml")
        kops.write_text(kops_config(count))
        toml.write_text(settings(count))
        lines = {
            "check, kops": f"check {kops}",
            "check, TOML": f"check {toml}",
            "plan, kops": f"plan boot.yaml --node-config {kops} --facts facts.json",
            "plan, TOML": f"plan {toml} --facts facts.json",
        }
        return {name: measure([binary, *line.split()], runs)[1] for name, line in lines.items()}


def apply_costs(counts: list[int]) -> list[dict[str, float]]:
    """The daemon's own CPU time, on a node that has joined. systemd's is not counted."""
    sys.path.insert(0, str(REPOSITORY / "tests"))
    from standins import Cluster
    from steady import cpu_ms

    with Cluster.start("input.example.com") as cluster, cluster.worker("input") as worker:

        def apply(count: int) -> float:
            files, hooks = kops_extras(count)
            worker.config |= {"FileAssets": files, "Hooks": [hooks]}
            began = cpu_ms(worker)
            worker.publish_config()
            worker.node.run("nodeupd apply")
            return cpu_ms(worker) - began

        worker.use_store("https")
        worker.publish(pin=False)
        worker.install_deb()
        worker.wait_for_state("ready")
        return [{"apply, adding": apply(n), "apply, no change": apply(n), "apply, removing": apply(0)} for n in counts]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", nargs="?", type=Path, default=REPOSITORY / "target/dist/nodeupd")
    parser.add_argument("--count", type=int, default=100, help="of files and of hooks, in the smaller config")
    parser.add_argument("--runs", type=int, default=11)
    parser.add_argument("--apply", action="store_true", help="also apply them, on a node with the packaged daemon")
    arguments = parser.parse_args()
    binary, counts = str(arguments.binary.resolve()), [arguments.count, 10 * arguments.count]

    files = [*sorted(set(SAMPLES.iterdir()) - {SAMPLES / "facts.json"}), REPOSITORY / "examples/userdata/eksctl.yaml"]
    walls = {file.name: measure([binary, "check", str(file)], arguments.runs)[0] for file in files}
    print(f"check, medians of {arguments.runs} runs; the target is {TARGET_MS} ms")
    for name, wall in walls.items():
        print(f"{name:22}{wall:8.1f} ms")

    few, many = (offline_costs(binary, count, arguments.runs) for count in counts)
    if arguments.apply:
        for costs, more in zip((few, many), apply_costs(counts), strict=True):
            costs |= more
    print(f"\nCPU time with {counts[0]} files and as many hooks, and with {counts[1]}; the target is {TARGET_GROWTH}x")
    growths = {name: many[name] / max(few[name], 1) for name in few}
    for name, growth in growths.items():
        print(f"{name:22}{few[name]:8.1f} ms{many[name]:10.1f} ms{growth:6.1f}x")
    return 0 if max(walls.values()) < TARGET_MS and max(growths.values()) <= TARGET_GROWTH else 1


if __name__ == "__main__":
    sys.exit(main())
