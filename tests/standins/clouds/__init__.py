"""The clouds other than AWS: their metadata services, and how kops-controller identifies their machines.

with cluster.worker() as worker, move(worker, "hetzner") as machine:
    worker.publish()
    worker.install_deb()
    cluster.wait_until_ready(machine.identity.node_name)
"""

from .machine import PROVIDERS, Machine, move

__all__ = ["PROVIDERS", "Machine", "move"]
