"""The results as text."""

import statistics
from collections.abc import Iterator

from .results import Contender, Figure, Results, Sample, Scenario
from .targets import Verdict


def _number(value: float) -> str:
    return f"{value:.{3 if abs(value) < 0.1 else 2 if abs(value) < 10 else 1 if abs(value) < 100 else 0}f}"


def _spread(values: list[float]) -> str:
    if len(values) < 2:
        return "".join(map(_number, values))
    return f"{_number(statistics.median(values))} ({_number(min(values))} to {_number(max(values))})"


def describe(sample: Sample) -> str:
    figures = ", ".join(f"{name.label} {_number(value)} {name.unit}" for name, value in sample.figures.items())
    return f"{sample.scenario}, {sample.contender}: {figures}" + f" [{sample.note}]" * bool(sample.note)


def lines(results: Results, verdicts: list[Verdict]) -> Iterator[str]:
    yield f"Medians and ranges, with {results.assets_mb:.0f} MB of assets"
    for scenario in Scenario:
        samples = [sample for sample in results.samples if sample.scenario is scenario]
        if not samples:
            continue
        counts = {contender: sum(sample.contender is contender for sample in samples) for contender in Contender}
        contenders = [contender for contender, count in counts.items() if count]
        yield f"\n{scenario:26}" + "".join(f"{f'{name}, {counts[name]} runs':26}" for name in contenders).rstrip()
        for figure in Figure:
            cells = "".join(f"{_spread(results.values(scenario, name, figure)):26}" for name in contenders).rstrip()
            if cells:
                yield f"  {f'{figure.label}, {figure.unit}':24}{cells}"
        if scenario is Scenario.FAULTS:
            for figure in (Figure.KUBELET, Figure.FINISHED):
                seconds, note = max((sample.figures[figure], sample.note) for sample in samples)
                yield f"  slowest to {figure.label}, {_number(seconds)} s: {note}"
    yield ""
    for verdict in verdicts:
        bound = f"at {'least' if verdict.at_least else 'most'} {verdict.limit}"
        yield f"{'met' if verdict.is_met else 'MISSED':7}{_number(verdict.value):>7}  {bound:13} {verdict.what}"
    for failure in results.failures:
        yield f"FAILED {failure}"
