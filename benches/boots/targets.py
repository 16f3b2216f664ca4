"""The targets. Times vary from run to run, so most are ratios within one run."""

import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from .results import Contender, Figure, Results, Scenario


@dataclass(frozen=True)
class Verdict:
    what: str
    value: float
    limit: float
    at_least: bool

    @property
    def is_met(self) -> bool:
        return self.value >= self.limit if self.at_least else self.value <= self.limit


def judge(results: Results) -> list[Verdict]:
    """A target whose figures were not measured is left out."""
    measured = ((what, value, limit) for what, value, limit in _ceilings(results) if value is not None)
    verdicts = [Verdict(what, value, limit, at_least=False) for what, value, limit in measured]
    measured = ((what, value, limit) for what, value, limit in _floors(results) if value is not None)
    return verdicts + [Verdict(what, value, limit, at_least=True) for what, value, limit in measured]


def _combine(how: Callable[[float, float], float], left: float | None, right: float | None) -> float | None:
    return None if left is None or right is None else how(left, right)


def _ceilings(results: Results) -> Iterator[tuple[str, float | None, float]]:
    def own(scenario: Scenario, figure: Figure = Figure.KUBELET) -> float | None:
        return results.median(scenario, Contender.NODEUPD, figure)

    for scenario, link, limit in (
        (Scenario.UNTHROTTLED, Scenario.UNTHROTTLED, 0.9),
        (Scenario.THROTTLED, Scenario.THROTTLED, 0.9),
        (Scenario.IN_IMAGE, Scenario.UNTHROTTLED, 0.4),
    ):
        share = _combine(operator.truediv, own(scenario), results.median(link, Contender.BASELINE, Figure.FINISHED))
        yield f"{scenario}: kubelet started, as a share of the baseline", share, limit
    delay = _combine(operator.sub, own(Scenario.CONTROLLER_503), own(Scenario.UNTHROTTLED))
    yield f"{Scenario.CONTROLLER_503}: kubelet started, over a clean boot, s", delay, 0.5

    for scenario, figure, limit in (
        (Scenario.WARM, Figure.KUBELET, 1.5),
        (Scenario.UNTHROTTLED, Figure.WRITTEN, 330),
        (Scenario.STEADY, Figure.PASS, 20),
        (Scenario.STEADY, Figure.IDLE_RSS, 16),
        (Scenario.STEADY, Figure.IDLE_CPU, 0.05),
        (Scenario.SIZE, Figure.BINARY, 20),
    ):
        yield f"{scenario}: {figure.label}, {figure.unit}", own(scenario, figure), limit
    for scenario in (Scenario.UNTHROTTLED, Scenario.THROTTLED, Scenario.LARGE_ASSET):
        peak = max(results.values(scenario, Contender.NODEUPD, Figure.PEAK), default=None)
        yield f"{scenario}: the highest peak rss, MiB", peak, 32


def _floors(results: Results) -> Iterator[tuple[str, float | None, float]]:
    for scenario, peer, figure, limit in (
        (Scenario.UNTHROTTLED, Contender.NODEUP, Figure.KUBELET, 3),
        (Scenario.THROTTLED, Contender.NODEUP, Figure.KUBELET, 6),
        (Scenario.CONTROL_PLANE, Contender.NODEUP, Figure.KUBELET, 3),
        (Scenario.EKS, Contender.NODEADM, Figure.CONFIG_PHASE, 2),
        (Scenario.EKS, Contender.NODEADM, Figure.PEAK, 2),
    ):
        theirs, ours = (results.median(scenario, contender, figure) for contender in (peer, Contender.NODEUPD))
        yield f"{scenario}: {figure.label}, {peer}'s over nodeupd's", _combine(operator.truediv, theirs, ours), limit
