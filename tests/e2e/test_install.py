"""nodeupd is installed, upgraded and removed, with and without a package, under a running pod."""

import re
import subprocess

import pytest

from observe import problems, runs, wait_until_joined
from standins import token_join
from standins.testbed import DIST, REPOSITORY
from test_native import DROP_INS, example

SETTINGS = "# edited\n[kubelet.config]\nmaxPods = 41\n"
NODEUPS_UNIT = "[Service]\nType=oneshot\nExecStart=/bin/true\n[Install]\nWantedBy=multi-user.target\n"
COMMANDS = {"deb": ("dpkg --install", "dpkg --remove nodeupd"), "rpm": ("rpm -U --nodeps", "rpm --erase nodeupd")}


@pytest.fixture(scope="module")
def newer(tmp_path_factory):
    """The same program, in packages of a later version."""
    folder = tmp_path_factory.mktemp("newer")
    options = ["--binary", DIST / "nodeupd", "--version", "9999", "--output", folder]
    subprocess.run([REPOSITORY / "packaging/build", *options], check=True)
    return folder


def workload(worker, pod):
    """All that a restart of kubelet, containerd or the pod would change."""
    container, restarts = worker.cluster.container(pod)
    (task,) = (line for line in worker.node.run("ctr -n k8s.io tasks list").splitlines() if container in line)
    assert "RUNNING" in task
    return task.split(), restarts, runs(worker)


def wait_for_new_daemon(worker, old):
    return worker.wait_for_status("a new daemon", lambda now: now["pid"] != old["pid"] and now["state"] == "ready")


def as_documented(page, after):
    """The commands that follow these words in the docs."""
    return re.search(r"(?s)```sh\n(.*?)```", (REPOSITORY / "docs" / page).read_text().partition(after)[2])[1]


def explains_problems(node):
    return "nodeupd" in node.run("journalctl --dump-catalog")


@pytest.mark.parametrize("kind", COMMANDS)
def test_a_pod_runs_on_through_upgrade_and_removal(worker, cluster, newer, kind):
    node, (install, remove) = worker.node, COMMANDS[kind]
    node.write("/lib/systemd/system/kops-configuration.service", NODEUPS_UNIT)
    node.run("systemctl enable kops-configuration")
    worker.configure(SETTINGS)
    worker.publish()
    node.run(f"{install} /opt/dist/*.{kind}")
    status = wait_until_joined(worker)
    assert explains_problems(node)
    pod = cluster.start_pod(worker.instance_id, "true")
    before, history = workload(worker, pod), worker.history()

    # kops-controller refuses a Ready node, so only the saved state can make the new daemon ready.
    (package,) = newer.glob(f"*.{kind}")
    node.write(f"/root/newer.{kind}", package.read_bytes())
    node.run(f"{install} /root/newer.{kind}")
    assert wait_for_new_daemon(worker, status)["configHash"] == status["configHash"]
    assert (workload(worker, pod), worker.history()) == (before, history)

    node.run(remove)
    assert not node.succeeds("pgrep --exact nodeupd")
    assert not explains_problems(node)
    assert (workload(worker, pod), node.read("/etc/nodeupd/config.toml")) == (before, SETTINGS)

    node.run(f"{install} /root/newer.{kind}")
    wait_for_new_daemon(worker, status)
    assert (workload(worker, pod), worker.history()) == (before, history)

    node.run(as_documented("kops.md", "To hand the node back"))
    folders = "/etc/nodeupd /var/lib/nodeupd /var/cache/nodeupd"
    node.run("dpkg --purge nodeupd" if kind == "deb" else f"{remove}; rm -r {folders}")
    assert node.attempt(f"ls -d {folders}").stdout == ""
    assert node.unit("kops-configuration", "UnitFileState") == "enabled"
    assert node.read(node.unit("kops-configuration", "FragmentPath")) == NODEUPS_UNIT
    assert workload(worker, pod) == before
    assert cluster.run_pod(worker.instance_id, "echo a new pod") == "a new pod\n"


def test_install_joins_a_node_without_a_package(worker, cluster):
    """The step cargo-install runs this with the program that cargo made, and with no packages."""
    node = worker.node
    node.write(f"{DROP_INS}/10-lab.toml", token_join.lab_settings(cluster.release, worker.assets))
    node.write("/home/user/ca.crt", cluster.authority.pem)
    node.write("/home/user/join.toml", example(worker))
    node.run("cd /home/user; install /opt/dist/nodeupd .; sha256sum nodeupd >nodeupd.sha256")
    refused = node.attempt("setpriv --reuid 1000 /home/user/nodeupd install")
    assert (refused.returncode, "needs root" in refused.stderr) == (1, True)

    for heading in ("## Without a package", "## Join a node"):
        node.run("cd /home/user\n" + as_documented("install.md", heading))
    node.run("rm -r /home/user")
    node.run("systemctl start nodeupd-wait")
    status = worker.wait_for_state("ready")
    assert problems(status) == []
    assert node.unit("nodeupd", "UnitFileState") == "enabled"
    assert explains_problems(node)
    cluster.wait_until_ready(node.name)
    pod = cluster.start_pod(node.name, "true")
    before, daemon = workload(worker, pod), runs(worker, "nodeupd")

    node.run("nodeupd install")
    assert runs(worker, "nodeupd") == daemon
    node.run("cp /opt/dist/nodeupd /root/newer; echo >>/root/newer; /root/newer install")
    status = wait_for_new_daemon(worker, status)
    node.run(f"cmp /root/newer /proc/{status['pid']}/exe")
    assert workload(worker, pod) == before

    node.run(as_documented("install.md", "To remove it"))
    assert node.run("find /etc/systemd /opt /usr/local -name 'nodeupd*' -not -path '/opt/dist/*'") == ""
    node.run("/root/newer install")
    status = wait_for_new_daemon(worker, status)
    assert workload(worker, pod) == before

    if any(DIST.glob("*.deb")):
        worker.install_deb()
        status = wait_for_new_daemon(worker, status)
        assert node.run(f"readlink /proc/{status['pid']}/exe; which nodeupd").split() == ["/usr/bin/nodeupd"] * 2
        assert not node.exists("/usr/local/lib/systemd/catalog/nodeupd.catalog")
        assert "stays in use" in node.run("/root/newer install")
        assert workload(worker, pod) == before
    cluster.api("DELETE", f"/api/v1/nodes/{node.name}")
