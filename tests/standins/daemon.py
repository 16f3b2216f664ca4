"""nodeupd in a node, as an operator sees it."""

import json
from collections.abc import Callable
from typing import Any

from .testbed import Node
from .waiting import wait_for

Status = dict[str, Any]


class Daemon:
    def __init__(self, node: Node) -> None:
        self.node = node

    def status(self) -> Status:
        """What `nodeupd status --output json` says; its exit status is ignored."""
        done = self.node.attempt("nodeupd status --output json")
        if not done.stdout:
            raise RuntimeError(f"nodeupd status printed nothing: {done.stderr}")
        return dict(json.loads(done.stdout))

    def wait_for_status(self, what: str, condition: Callable[[Status], object]) -> Status:
        """Wait until a running daemon's status meets the condition, and return that status."""

        def probe() -> Status | None:
            status = self.status()
            return status if status["daemonRunning"] and condition(status) else None

        return wait_for(what, probe)

    def wait_for_state(self, *states: str) -> Status:
        return self.wait_for_status(f"state {' or '.join(states)}", lambda status: status["state"] in states)

    def wait_for_problem(self, code: str) -> dict[str, str]:
        def found(status: Status) -> list[dict[str, str]]:
            return [problem for problem in status["problems"] if problem["code"] == code]

        return found(self.wait_for_status(f"problem {code}", found))[0]

    def reload(self) -> Status:
        """Send SIGHUP, and wait until a pass has ended."""
        before = self.wait_for_status("the pass to end", lambda status: status["state"] != "working")["passes"]
        self.node.run("systemctl reload nodeupd")
        return self.wait_for_status("a new pass", lambda now: now["passes"] > before and now["state"] != "working")

    def history(self) -> dict[str, Any]:
        return dict(json.loads(self.node.run("nodeupd history --output json")))

    def journal(self, *matches: str) -> list[dict[str, Any]]:
        """The daemon's journal entries, such as those that match `NODEUPD_PHASE=apply`."""
        query = f"journalctl --sync; journalctl --all --output json _SYSTEMD_UNIT=nodeupd.service {' '.join(matches)}"
        return [json.loads(line) for line in self.node.run(query).splitlines()]

    def diagnosis(self) -> str:
        """All that helps to see why the node is not as it should be."""
        script = (
            "set +e; exec 2>&1; nodeupd status; systemctl --failed --no-legend;"
            "journalctl --quiet --output short-precise --lines 80 --unit nodeupd;"
            "journalctl --quiet --lines 12 --unit kubelet --unit containerd | cut -c -300"
        )
        return self.node.attempt(script).stdout
