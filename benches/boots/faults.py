"""Faults that real boots meet. A seed picks them, so that two runs meet the same."""

from collections.abc import Callable
from contextlib import ExitStack
from random import Random

from standins import Fault, FileServer, Worker

from .assets import Assets, offer

FAULTS_IN_A_BOOT = 3


def inject(worker: Worker, assets: Assets, random: Random, stack: ExitStack) -> str:
    """Give every asset two mirrors, set some faults, and say which."""
    first, second = worker.add(FileServer()), worker.assets
    offer(worker.config, assets, first, second)

    def spoil(fault: Fault, match: str) -> None:
        for mirror in (first, second):
            mirror.spoil(fault, match, times=1)

    # Workers have no use for kubectl.
    role = random.choice(sorted(assets.keys() - {"kubectl"}))
    name, status = f"/{assets[role].file.name}", random.choice((500, 502, 503))
    faults: dict[str, Callable[[], object]] = {
        "the first mirror refuses connections": first.stop,
        "the first mirror never answers": lambda: stack.enter_context(first.hold()),
        f"the first mirror answers {status}": lambda: first.fail(status),
        f"the first mirror lacks {role}": lambda: first.spoil(Fault.MISSING, name),
        f"the first mirror has a wrong {role}": lambda: first.spoil(Fault.WRONG_BYTES, name),
        f"each mirror drops {role} once": lambda: spoil(Fault.CUT, name),
        f"each mirror stalls on {role} once": lambda: spoil(Fault.STALL, name),
        f"the second mirror answers {status} three times": lambda: second.fail(status, times=3),
        f"kops-controller answers {status} twice": lambda: worker.controller.fail(status, times=2),
        f"the metadata service answers {status} twice": lambda: worker.imds.fail(status, times=2),
        "KMS never answers": lambda: stack.enter_context(worker.aws.hold("kms:")),
    }
    chosen = random.sample(list(faults), FAULTS_IN_A_BOOT)
    for fault in chosen:
        faults[fault]()
    return "; ".join(chosen)
