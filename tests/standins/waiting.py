"""Waiting for conditions."""

import os
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

# Only a guard against hanging: it is far above what anything takes, even on a busy machine.
PATIENCE = float(os.environ.get("NODEUPD_TEST_PATIENCE", "180"))


def wait_for(what: str, probe: Callable[[], T | None], seconds: float = PATIENCE) -> T:
    """Return the first true value that `probe` gives."""
    deadline = time.monotonic() + seconds
    pause = 0.05
    while not (value := probe()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.5)
    return value
