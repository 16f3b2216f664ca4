"""One measurement of each scenario. Every boot has a fresh node."""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from random import Random

import eks_config
import steady
from standins import Cluster, FileServer, Node, Worker, kops, wait_for
from standins.control_plane import ControlPlane, KopsCluster

from . import assets, baseline, faults, observe
from .programs import Nodeup, Nodeupd, Program
from .quick import ThrottledServer, name_store_endpoint, quicken
from .results import MB, Contender, Figure, Figures, Sample, Scenario

APPLIES = 30
POLLS = 7
NODEUP_PASSES = 3
EKS_ROUNDS = 31


@contextmanager
def _diagnosed(worker: Worker) -> Iterator[None]:
    try:
        yield
    except Exception:
        log = worker.node.attempt("journalctl --quiet --lines 30 --unit kops-configuration | cut -c -300").stdout
        print(worker.diagnosis(), log, sep="\n", file=sys.stderr)
        raise


class Stage:
    """What the measurements share. It lasts as long as `stack`."""

    def __init__(self, stack: ExitStack, files: dict[Contender, Path], seed: int) -> None:
        self._stack = stack
        self._files = files
        self._seed = seed
        self._scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self._cluster = stack.enter_context(Cluster.start())
        self.assets = assets.of_worker(self._cluster.release, self._scratch / "usual")

    def measure(self, scenario: Scenario, contender: Contender, number: int) -> list[Sample]:
        random, note = Random(f"{self._seed} {number}"), ""
        if scenario is Scenario.EKS:
            return self._eks()
        if scenario is Scenario.SIZE:
            figures = self._size(self._files[contender])
        elif contender is Contender.BASELINE:
            with ThrottledServer() if scenario is Scenario.THROTTLED else FileServer() as server:
                figures = baseline.measure(self._bare_node, self.assets, server)
        elif scenario is Scenario.CONTROL_PLANE:
            figures = self._control_plane(self._program(contender))
        else:
            with self._cluster.worker("bench") as worker, _diagnosed(worker), ExitStack() as stack:
                quicken(worker)
                assets.offer(worker.config, self.assets, worker.assets)
                if scenario is Scenario.FAULTS:
                    note = faults.inject(worker, self.assets, random, stack)
                figures = self._on_worker(scenario, worker, self._program(contender), random)
        return [Sample(scenario, contender, figures, note)]

    def _program(self, contender: Contender) -> Program:
        return (Nodeup if contender is Contender.NODEUP else Nodeupd)(self._files[contender])

    def _on_worker(self, scenario: Scenario, worker: Worker, program: Program, random: Random) -> Figures:
        match scenario:
            case Scenario.THROTTLED:
                assets.offer(worker.config, self.assets, worker.add(ThrottledServer()))
            case Scenario.CONTROLLER_503:
                worker.controller.fail(503, times=1)
            case Scenario.IN_IMAGE:
                _build_image(worker)
            case Scenario.LARGE_ASSET:
                large = assets.of_worker(self._cluster.release, self._scratch / "large", assets.LARGE_BYTES)
                assets.offer(worker.config, large, worker.assets)
            case Scenario.WARM:
                return _put_into_service(worker, program, random)
            case Scenario.STEADY:
                return _nodeup_pass(worker, program) if isinstance(program, Nodeup) else _steady(worker)
        return observe.join(worker, program)

    @cached_property
    def _bare_node(self) -> Node:
        node = self._stack.enter_context(Node.boot("baseline"))
        node.attempt("systemctl is-system-running --wait")
        return node

    @cached_property
    def _kops_cluster(self) -> KopsCluster:
        """Only its keys and its account are of use: each measurement makes a control plane of its own."""
        with ExitStack() as stack:
            return KopsCluster(self._cluster.name, self._cluster.account, stack)

    def _control_plane(self, program: Program) -> Figures:
        """Its pods have no images, so no Node is registered."""
        with ExitStack() as stack, _diagnosed(plane := ControlPlane(self._kops_cluster, stack)):
            quicken(plane)
            name_store_endpoint(plane)
            assets.offer(plane.config, self.assets, plane.assets)
            launched, figures = observe.launch(plane, program)
            return observe.since(launched, plane, {}) | figures

    def _eks(self) -> list[Sample]:
        found = eks_config.measure(self._cluster, EKS_ROUNDS, self._files.get(Contender.NODEADM))
        return [
            Sample(Scenario.EKS, contender, {Figure.CONFIG_PHASE: run.ms, Figure.PEAK: run.peak_mib})
            for contender, runs in zip((Contender.NODEUPD, Contender.NODEADM), found, strict=False)
            for run in runs
        ]

    def _size(self, program: Path) -> Figures:
        stripped = self._scratch / "stripped"
        subprocess.run(["strip", "-o", stripped, program], check=True)
        return {Figure.BINARY: stripped.stat().st_size / MB}


def _build_image(worker: Worker) -> None:
    """Fill the cache, and drop it from memory: a machine that boots from an image has read none of it."""
    worker.node.write("/tmp/nodeupconfig.yaml", kops.render(worker.config))
    worker.node.run("""
        /opt/dist/nodeupd prefetch --no-images /tmp/nodeupconfig.yaml
        find /var/cache/nodeupd -type f -exec dd if={} iflag=nocache count=0 status=none ';'
    """)


def _put_into_service(worker: Worker, program: Program, random: Random) -> Figures:
    worker.join_scaling_group()
    worker.transition("Warmed:Running")
    observe.launch(worker, program)
    wait_for("the end of the warming", lambda: worker.aws.completed)
    with observe.joining(worker) as moments:
        time.sleep(random.uniform(0.2, 1.2))  # so that the change falls anywhere between two polls
        changed = time.time()
        worker.transition("InService")
    return observe.since(changed, worker, moments)


def _steady(worker: Worker) -> Figures:
    steady.join(worker)
    share, rss = steady.idle(worker)
    applied, polled = steady.passes(worker, APPLIES, POLLS)
    return {
        Figure.PASS: polled.wall_ms,
        Figure.APPLY: applied.wall_ms,
        Figure.IDLE_RSS: rss,
        Figure.IDLE_CPU: share * 100,
    }


def _nodeup_pass(worker: Worker, program: Program) -> Figures:
    """kops-controller does not say 409 here, at which nodeup would exit without a look at the node."""
    observe.join(worker, program)
    script = (
        f"for _ in $(seq {NODEUP_PASSES}); do start=$EPOCHREALTIME; {program.wait}; echo $start $EPOCHREALTIME; done"
    )
    spans = (line.split() for line in worker.node.run(script).splitlines())
    return {Figure.PASS: statistics.median(float(end) - float(start) for start, end in spans) * 1000}
