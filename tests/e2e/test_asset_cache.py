"""The asset cache, where it takes a real process or a real disk to show."""

from observe import kill_daemon, launch, wait_until_joined
from standins import Fault, wait_for

CACHE = "/var/cache/nodeupd"


def test_download_goes_on_after_the_daemon_is_killed(worker):
    size = worker.cluster.release.programs["kubelet"].file.stat().st_size
    worker.assets.invites_parts = False
    worker.assets.spoil(Fault.CUT, "/kubelet", times=1)

    def resumptions():
        return [request for request in worker.assets.seen("/kubelet") if "Range" in request.headers]

    # The first request gets half of the file. Those that ask for the rest wait until the daemon is gone.
    worker.assets.describe = lambda request: f"{request.path} {'rest' if 'Range' in request.headers else 'all'}"
    with worker.assets.hold("/kubelet rest"):
        launch(worker)
        wait_for("half of kubelet", resumptions)
        kill_daemon(worker)
    wait_until_joined(worker)
    assert len(worker.assets.seen("/kubelet all")) == 1
    assert {request.headers["Range"] for request in resumptions()} == {f"bytes={size // 2}-"}
    worker.node.run("cmp /usr/local/bin/kubelet /opt/testbed/bin/kubelet")


def test_full_disk_is_named_and_making_room_is_enough(worker):
    worker.node.run(f"mkdir -p {CACHE}; mount -t tmpfs -o size=600m cache {CACHE}; fallocate -l 592MiB {CACHE}/ballast")
    launch(worker)
    assert "No space left" in worker.wait_for_problem("state-unwritable")["message"]
    assert not worker.node.exists("/usr/local/bin/kubelet")
    worker.node.run(f"rm {CACHE}/ballast")
    wait_until_joined(worker)
    assert worker.node.run(f"find {CACHE} -name '*.partial'") == ""
