#!/usr/bin/env python3
"""The whole benchmark: from launch to kubelet, and what it costs, beside a baseline and upstream's programs.

Run as root on an idle machine, after packaging/build, with the packages of tests/requirements.txt. It fails if a
target is missed.
"""

import argparse
import json
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from boots import assets, chart, report, targets
from boots.results import MB, Contender, Results, Scenario
from boots.scenarios import Stage
from standins.testbed import DIST, CommandError

Trial = tuple[Scenario, Contender]

OURS, NODEUP, NODEADM, BASELINE = Contender.NODEUPD, Contender.NODEUP, Contender.NODEADM, Contender.BASELINE
IN_EVERY_ROUND = {
    Scenario.UNTHROTTLED: (BASELINE, OURS, NODEUP),
    Scenario.THROTTLED: (BASELINE, OURS, NODEUP),
    Scenario.CONTROL_PLANE: (OURS, NODEUP),
    Scenario.CONTROLLER_503: (OURS,),
    Scenario.IN_IMAGE: (OURS,),
    Scenario.WARM: (OURS,),
}
ONCE = {
    Scenario.CONTROLLER_503: (NODEUP,),  # it sleeps for 30 s
    Scenario.LARGE_ASSET: (OURS,),
    Scenario.STEADY: (OURS, NODEUP),
    Scenario.EKS: (OURS,),  # which runs nodeadm by turns
    Scenario.SIZE: (OURS, NODEUP, NODEADM),
}
COMPARED_WITH = {
    Scenario.CONTROL_PLANE: (Scenario.UNTHROTTLED, BASELINE),
    Scenario.CONTROLLER_503: (Scenario.UNTHROTTLED, OURS),
    Scenario.IN_IMAGE: (Scenario.UNTHROTTLED, BASELINE),
}


def count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def file(text: str) -> Path:
    if not Path(text).is_file():
        raise argparse.ArgumentTypeError(f"no file {text}")
    return Path(text)


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("scenarios", nargs="*", type=Scenario, metavar="SCENARIO", help=f"{', '.join(Scenario)} (default: all)")
    add("--rounds", type=count, default=5, help="of the scenarios that are timed to kubelet (default: 5)")
    add("--faulty-boots", type=count, default=20, help="(default: 20)")
    add("--seed", type=int, default=1, help="picks the faults (default: 1)")
    add("--nodeup", type=file, metavar="PATH", help="kops' nodeup 1.36, to run as well")
    add("--nodeadm", type=file, metavar="PATH", help="the EKS AMI's nodeadm, to run as well")
    add("--json", type=Path, metavar="FILE", help="write every measurement and verdict")
    add("--svg", type=Path, metavar="FILE", help="write a chart")
    return parser.parse_args()


def schedule(arguments: argparse.Namespace, present: set[Contender]) -> Iterator[tuple[Trial, int]]:
    """Round 0 warms up, and does not count. Every other round runs backwards, so that no place in it is favoured."""
    chosen = arguments.scenarios or list(Scenario)

    def trials(table: dict[Scenario, tuple[Contender, ...]]) -> list[Trial]:
        return [(scenario, name) for scenario in chosen for name in table.get(scenario, ()) if name in present]

    references = [COMPARED_WITH[scenario] for scenario in chosen if scenario in COMPARED_WITH]
    repeated = list(dict.fromkeys(trials(IN_EVERY_ROUND) + references))
    if repeated:
        yield (Scenario.UNTHROTTLED, BASELINE), 0
    for number in range(1, arguments.rounds + 1):
        yield from ((trial, number) for trial in (repeated if number % 2 else reversed(repeated)))
    yield from ((trial, 1) for trial in trials(ONCE))
    if Scenario.FAULTS in chosen:
        yield from (((Scenario.FAULTS, OURS), number + 1) for number in range(arguments.faulty_boots))


def run(arguments: argparse.Namespace) -> Results:
    given = {OURS: DIST / "nodeupd", NODEUP: arguments.nodeup, NODEADM: arguments.nodeadm}
    files = {contender: path for contender, path in given.items() if path}
    began = time.monotonic()
    with ExitStack() as stack:
        stage = Stage(stack, files, arguments.seed)
        results = Results(assets.size(stage.assets) / MB, arguments.seed)
        for (scenario, contender), number in schedule(arguments, {BASELINE, *files}):
            try:
                samples = stage.measure(scenario, contender, number)
            except (CommandError, OSError, subprocess.SubprocessError) as error:
                results.failures.append(f"{scenario}, {contender}, round {number}")
                print(f"{results.failures[-1]}: {error}", file=sys.stderr)
                continue
            if number:
                results.samples += samples
                print(f"{time.monotonic() - began:4.0f} s  {report.describe(samples[0])}", file=sys.stderr)
    return results


def main() -> int:
    arguments = parse()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the nodes are removed
    results = run(arguments)
    verdicts = targets.judge(results)
    print(*report.lines(results, verdicts), sep="\n")
    if arguments.json:
        judged = [asdict(verdict) | {"met": verdict.is_met} for verdict in verdicts]
        arguments.json.write_text(json.dumps(asdict(results) | {"verdicts": judged}, indent=1) + "\n")
    if arguments.svg:
        arguments.svg.write_text(chart.render(results))
    return 0 if all(verdict.is_met for verdict in verdicts) and not results.failures else 1


if __name__ == "__main__":
    sys.exit(main())
