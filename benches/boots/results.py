"""What a run has measured."""

import statistics
from dataclasses import dataclass, field
from enum import StrEnum

MB = 1e6


class Scenario(StrEnum):
    UNTHROTTLED = "unthrottled"
    THROTTLED = "throttled"
    CONTROL_PLANE = "control-plane"
    CONTROLLER_503 = "controller-503"
    IN_IMAGE = "in-image"
    WARM = "warm"
    LARGE_ASSET = "large-asset"
    FAULTS = "faults"
    STEADY = "steady"
    EKS = "eks"
    SIZE = "size"


class Contender(StrEnum):
    NODEUPD = "nodeupd"
    NODEUP = "nodeup"
    NODEADM = "nodeadm"
    BASELINE = "baseline"


class Figure(StrEnum):
    """The last word is the unit. A boot's times count from its launch."""

    KUBELET = "kubelet_started_s"
    REGISTERED = "node_registered_s"
    READY = "node_ready_s"
    FINISHED = "finished_s"
    PEAK = "peak_rss_MiB"
    FETCHED = "fetched_MB"
    WRITTEN = "written_MB"
    DROPPED = "never_on_disk_MB"
    STAND_INS = "stand-ins_cpu_s"
    PASS = "pass_ms"
    APPLY = "apply_ms"
    IDLE_RSS = "idle_rss_MiB"
    IDLE_CPU = "idle_cpu_%"
    CONFIG_PHASE = "config_phase_ms"
    BINARY = "stripped_binary_MB"

    @property
    def label(self) -> str:
        return self.rpartition("_")[0].replace("_", " ")

    @property
    def unit(self) -> str:
        return self.rpartition("_")[2]


Figures = dict[Figure, float]


@dataclass(frozen=True)
class Sample:
    scenario: Scenario
    contender: Contender
    figures: Figures
    note: str = ""


@dataclass
class Results:
    assets_mb: float
    seed: int
    samples: list[Sample] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)

    def values(self, scenario: Scenario, contender: Contender, figure: Figure) -> list[float]:
        own = (sample for sample in self.samples if (sample.scenario, sample.contender) == (scenario, contender))
        return [sample.figures[figure] for sample in own if figure in sample.figures]

    def median(self, scenario: Scenario, contender: Contender, figure: Figure) -> float | None:
        values = self.values(scenario, contender, figure)
        return statistics.median(values) if values else None
