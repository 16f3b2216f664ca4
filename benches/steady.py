#!/usr/bin/env python3
"""Measure what the daemon costs on a node that has joined: while idle, in a pass with nothing to change, and in memory
over many changes.

Run as root after packaging/build, with the packages of tests/requirements.txt.
"""

import argparse
import json
import re
import statistics
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from standins import Cluster, Worker

TARGET_MS = {"nodeupd apply": 25, "poll": 20}
"""A forced apply also runs the health checks."""
TARGET_GROWTH_MIB = 1
IDLE_SECONDS = 30
POLLS = 15
APPLIES = 100
NOTE = "/etc/note"
STATUS = "/run/nodeupd/status.json"


@dataclass(frozen=True)
class Cost:
    wall_ms: float
    """The median, by the daemon's own clock."""
    cpu_ms: float
    """The mean, over all the daemon's threads."""


def proc(worker: Worker, name: str) -> str:
    return worker.node.read(f"/proc/{worker.node.unit('nodeupd', 'MainPID')}/{name}")


def cpu_ms(worker: Worker) -> float:
    """By the process's CPU clock, read from the host: /proc counts in ticks, too coarse for an idle daemon."""
    inner = worker.node.unit("nodeupd", "MainPID")
    namespace = worker.node.run("readlink /proc/1/ns/pid").strip()
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(FileNotFoundError, ProcessLookupError, PermissionError):
            is_inside = str((process / "ns/pid").readlink()) == namespace
            if is_inside and re.search(rf"^NSpid:.*\s{inner}$", (process / "status").read_text(), re.MULTILINE):
                return time.clock_gettime(~int(process.name) << 3 | 2) * 1000  # as clock_getcpuclockid(3) makes it
    raise ProcessLookupError("the daemon is not running")


def rss_mib(worker: Worker) -> float:
    return int(proc(worker, "status").partition("VmRSS:")[2].split()[0]) / 1024


def set_poll(worker: Worker, seconds: int) -> None:
    worker.configure(f"[daemon]\npoll_seconds = {seconds}\n")
    worker.node.run("nodeupd apply")


def cost(worker: Worker, count: int, step: str) -> Cost:
    """Repeat a step that causes or awaits one pass."""
    before, began = worker.status(), cpu_ms(worker)
    output = worker.node.run(f"for _ in $(seq {count}); do {step} &>/dev/null; cat {STATUS}; echo; done")
    used, after = cpu_ms(worker) - began, worker.status()
    if after["state"] != "ready" or after["lastChange"] != before["lastChange"]:
        raise RuntimeError(f"the passes had something to do:\n{worker.diagnosis()}")
    seconds = {status["passes"]: status["lastPassSeconds"] for status in map(json.loads, output.splitlines())}
    seconds.pop(before["passes"], None)
    return Cost(statistics.median(seconds.values()) * 1000, used / (after["passes"] - before["passes"]))


def change(worker: Worker, first: int, last: int) -> None:
    """Each is a new revision, with another text in one file."""
    worker.node.run(f"""
        for number in $(seq {first} {last}); do
            sed -i "s/note-[0-9]*/note-$number/" /srv/store/igconfig/node/{worker.group}/nodeupconfig.yaml
            nodeupd apply >/dev/null 2>&1
            [[ $(<{NOTE}) == note-$number ]]
        done
    """)


def join(worker: Worker) -> None:
    worker.use_store("file")
    worker.config["FileAssets"] = [{"name": "note", "path": NOTE, "content": "note-0"}]
    worker.publish(pin=False)
    worker.install_deb()
    worker.wait_for_state("ready")
    worker.cluster.wait_until_ready(worker.instance_id)
    set_poll(worker, 86400)


def idle(worker: Worker) -> tuple[float, float]:
    """The share of a core, and the RSS in MiB."""
    time.sleep(2)  # a pass is followed by a look for drift
    began = cpu_ms(worker)
    time.sleep(IDLE_SECONDS)
    return (cpu_ms(worker) - began) / (IDLE_SECONDS * 1000), rss_mib(worker)


def passes(worker: Worker, applies: int, polls: int) -> tuple[Cost, Cost]:
    """What `nodeupd apply` and a poll cost, with nothing to change."""
    applied = cost(worker, applies, "nodeupd apply")
    set_poll(worker, 1)
    polled = cost(worker, polls, "sleep 1")
    set_poll(worker, 86400)
    return applied, polled


def measure(worker: Worker, changes: int) -> bool:
    """Print the figures, and return whether they meet their targets."""
    join(worker)
    print("idle after the first boot: {:.3%} of a core, RSS {:.1f} MiB".format(*idle(worker)), flush=True)
    costs = dict(zip(TARGET_MS, passes(worker, APPLIES, POLLS), strict=True))
    for name, found in costs.items():
        print(f"{name}, no change: {found.wall_ms:.1f} ms (target {TARGET_MS[name]}), CPU {found.cpu_ms:.1f} ms")

    sizes = []
    for tenth in range(10):
        first, last = changes * tenth // 10 + 1, changes * (tenth + 1) // 10
        change(worker, first, last)
        sizes.append(rss_mib(worker))
        print(f"after {last:4} changes: RSS {sizes[-1]:.1f} MiB", flush=True)
    # The first tenth fills the history and the allocator's pools. Medians, since threads come and go.
    growth = statistics.median(sizes[-3:]) - statistics.median(sizes[1:4])
    print(f"growth {growth:.2f} MiB (target {TARGET_GROWTH_MIB})")
    return growth <= TARGET_GROWTH_MIB and all(found.wall_ms <= TARGET_MS[name] for name, found in costs.items())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--changes", type=int, default=1000, help="revisions to apply (default: 1000)")
    changes = parser.parse_args().changes
    if changes < 10:
        parser.error("--changes must be at least 10")
    with Cluster.start() as cluster, cluster.worker("bench") as worker:
        return 0 if measure(worker, changes) else 1


if __name__ == "__main__":
    sys.exit(main())
