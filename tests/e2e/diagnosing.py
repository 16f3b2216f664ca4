"""Asks `status` and `doctor` about a node, and holds them to one answer."""

import json

from observe import problems
from standins import wait_for

LINKS = [
    *("metadata", "credentials", "clock", "dns", "proxy", "config-source", "tls-trust", "disk", "cgroups", "swap"),
    *("kernel-settings", "containerd", "kubelet", "api-server", "authentication", "registration", "cni"),
    "certificate-expiry",
]


def doctor(worker):
    done = worker.node.attempt("nodeupd doctor --output json")
    assert done.stdout, done.stderr
    found = json.loads(done.stdout)
    assert [link["name"] for link in found["links"]] == LINKS
    broken = [link["name"] for link in found["links"] if link["state"] == "broken"]
    assert done.returncode == (1 if broken else 0)
    assert (found["firstBroken"] or {}).get("link") == next(iter(broken), None)
    return found


def states(found):
    return {link["name"]: link["state"] for link in found["links"]}


def doctor_names(worker, link=None, code=None):
    """It asks again, since a busy machine can outlast the probes' limits, and a retry can be under way."""
    for _ in range(4):
        found = doctor(worker)
        first = found["firstBroken"] or {}
        if (first.get("link"), first.get("code")) == (link, code):
            return found
    raise AssertionError(f"doctor does not name {link} [{code}]: {json.dumps(found, indent=1)}")


def assert_broken(worker, link, code, *words, state="failed"):
    """The code is the first error of `status`, or a warning on a ready node, and it is doctor's answer."""

    def named(status):
        found = [it for it in problems(status) if state == "ready" or it["severity"] == "error"]
        found = found if state == "ready" else found[:1]
        is_named = any(it["code"] == code and all(word in it["message"] for word in words) for it in found)
        return is_named and status["state"] == state

    status = worker.wait_for_status(f"{state} with {code}, naming {words}", named)
    first = doctor_names(worker, link, code)["firstBroken"]
    assert all(word in first["message"] for word in words)
    assert first["cause"]
    assert first["hint"] in [problem["hint"] for problem in status["problems"]]
    return status


def assert_joined(worker):
    status = worker.wait_for_status("a Ready Node", lambda now: now["node"] and not now["node"]["missing"])
    node = status["node"]
    assert node["kubeletStartedAt"] <= node["registeredAt"] <= node["readyAt"]
    worker.wait_for_state("ready")
    return doctor_names(worker)


def restart(worker):
    """A new daemon, whose retries are still quick, and none of the old one's status."""
    worker.node.run("systemctl stop nodeupd; rm -f /run/nodeupd/status.json; systemctl start --no-block nodeupd")


def wait_for_answer(worker, count):
    """What Auto Scaling was last told."""
    wait_for("the lifecycle action", lambda: len(worker.aws.completed) >= count)
    assert len(worker.aws.completed) == count
    return worker.aws.completed[-1]
