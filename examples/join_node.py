"""The part of `examples/demo` that runs once all is installed: one kops worker, from power-on to a running pod."""

import signal
import subprocess
import sys
from types import FrameType

from standins import Cluster, Node, Worker

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def say(text: str) -> None:
    print(f"\n==== {text}", flush=True)


def show(node: Node, command: str) -> None:
    print(f"\n{node.name}# {command}", flush=True)
    subprocess.run(node.command(command), stdin=subprocess.DEVNULL, check=True)


def join(cluster: Cluster, worker: Worker) -> None:
    say("Giving the node a kops config, and installing the .deb")
    worker.publish()
    worker.install_deb()
    worker.wait_for_state("ready")
    show(worker.node, "nodeupd status")

    say("Asking the cluster")
    cluster.wait_until_ready(worker.instance_id)
    show(cluster.control_plane, "kubectl get nodes")

    say("Running a pod")
    printed = cluster.run_pod(worker.instance_id, "echo Hello from $(hostname)")
    show(cluster.control_plane, "kubectl get pods --output wide")
    print(f"\nThe pod printed: {printed.strip()}")


def protect_clean_up() -> None:
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)


def stop(number: int, _frame: FrameType | None) -> None:
    """Unwind, which removes the nodes."""
    protect_clean_up()
    sys.exit(128 + number)


def main() -> None:
    for number in STOP_SIGNALS:
        signal.signal(number, stop)
    say("Booting a control plane, a Debian node, and stand-ins for AWS and kops-controller")
    with Cluster.start() as cluster, cluster.worker("demo") as worker:
        try:
            join(cluster, worker)
        except Exception:
            print(worker.diagnosis(), file=sys.stderr)
            raise
        finally:
            protect_clean_up()
    say("The nodes are removed")


if __name__ == "__main__":
    main()
