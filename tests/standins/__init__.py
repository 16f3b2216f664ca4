"""A real cluster in the test bed, with stand-ins for everything that a cloud would provide.

Run as root, with the folder `tests` on PYTHONPATH:

    with Cluster.start() as cluster, cluster.worker() as worker:
        worker.publish()
        worker.install_deb()
        worker.wait_for_state("ready")
        cluster.wait_until_ready(worker.instance_id)
        print(cluster.run_pod(worker.instance_id, "echo hello"))

A worker has stand-ins of its own: `imds`, `aws`, `controller` and `assets`. Each is a `StandIn`, which logs
its requests and can be held, made to fail, stopped and started again.
"""

from .cluster import Cluster
from .files import Fault, FileServer
from .proxy import Proxy
from .server import Reply, Request, StandIn
from .testbed import Node, lab
from .waiting import wait_for
from .worker import Worker

__all__ = [
    "Cluster",
    "Fault",
    "FileServer",
    "Node",
    "Proxy",
    "Reply",
    "Request",
    "StandIn",
    "Worker",
    "lab",
    "wait_for",
]
