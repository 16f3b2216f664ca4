"""Times a boot without polling, which would take CPU from it: by the journal, and a watch on the Node."""

import gc
import json
import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from http.client import HTTPException, HTTPResponse, HTTPSConnection

from standins import Node, Worker
from standins.waiting import PATIENCE

from .programs import ARGUMENTS, NODEUP, Program
from .results import MB, Figure, Figures

WRITES = "sed -n 's/.*write_bytes://p'"
"""Prints write_bytes, and then cancelled_write_bytes."""

Moments = dict[Figure, float]
"""Seconds since the epoch. Nodes have the host's clock."""


@contextmanager
def joining(worker: Worker) -> Iterator[Moments]:
    """Leaving the block waits until the Node is Ready. The moments are then filled in."""
    moments: Moments = {}

    def follow(events: HTTPResponse) -> None:
        with suppress(OSError, HTTPException):
            for line in events:
                moments.setdefault(Figure.REGISTERED, time.time())
                conditions = json.loads(line)["object"]["status"].get("conditions", [])
                if any((found["type"], found["status"]) == ("Ready", "True") for found in conditions):
                    moments[Figure.READY] = time.time()
                    return

    cluster = worker.cluster
    context = cluster.authority.client_context("CN=benchmark,O=system:masters")
    with closing(HTTPSConnection(cluster.control_plane.address, 6443, context=context)) as connection:
        connection.request("GET", f"/api/v1/nodes?watch=1&fieldSelector=metadata.name%3D{worker.instance_id}")
        watcher = threading.Thread(target=follow, args=(connection.getresponse(),), daemon=True)
        watcher.start()
        try:
            yield moments
            watcher.join(PATIENCE)
        finally:
            connection.sock.shutdown(socket.SHUT_RDWR)
    if Figure.READY not in moments:
        raise TimeoutError("the Node did not become Ready")


def kubelet_started(node: Node) -> float:
    query = "journalctl --output json UNIT=kubelet.service JOB_TYPE=start JOB_RESULT=done"
    first, *_ = node.run(f"journalctl --sync; until {query} | grep .; do sleep 0.2; done").splitlines()
    return int(json.loads(first)["_SOURCE_REALTIME_TIMESTAMP"]) / 1e6


def _traffic(node: Node) -> tuple[int, int, int]:
    """The bytes that the whole node has received, has written, and has deleted before they reached the disk.

    A process's counts include its ended children."""
    script = f"cat /sys/class/net/eth0/statistics/rx_bytes; {WRITES} /proc/[0-9]*/io || true"
    received, *pairs = map(int, node.run(script).split())
    return received, sum(pairs[::2]), sum(pairs[1::2])


def launch(worker: Worker, program: Program) -> tuple[float, Figures]:
    """Launch as kops' user data does, and wait until the program has finished. Gives the moment of the launch too."""
    node = worker.node
    worker.publish()
    program.install(node)
    node.attempt("systemctl is-system-running --wait")
    os.sync()
    gc.freeze()  # or a collection would walk all of moto while a request waits
    (received, written, dropped), cpu = _traffic(node), time.process_time()
    output = worker.shell(f"""
        echo $EPOCHREALTIME
        {NODEUP} --install-systemd-unit {ARGUMENTS} >&2
        {program.wait}
        echo $EPOCHREALTIME
        {program.peak}
        {WRITES} /proc/$$/io
    """)
    launched, finished, peak_kib, written_by_launch, dropped_by_launch = map(float, output.split())
    cpu, after = time.process_time() - cpu, _traffic(node)
    return launched, {
        Figure.FINISHED: finished - launched,
        Figure.PEAK: peak_kib / 1024,
        Figure.FETCHED: (after[0] - received) / MB,
        Figure.WRITTEN: (after[1] - written + written_by_launch) / MB,
        Figure.DROPPED: (after[2] - dropped + dropped_by_launch) / MB,
        Figure.STAND_INS: cpu,
    }


def since(start: float, worker: Worker, moments: Moments) -> Figures:
    return {name: moment - start for name, moment in ({Figure.KUBELET: kubelet_started(worker.node)} | moments).items()}


def join(worker: Worker, program: Program) -> Figures:
    with joining(worker) as moments:
        launched, figures = launch(worker, program)
    return since(launched, worker, moments) | figures
