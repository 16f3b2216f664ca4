"""Ways of looking at a worker that several tests share."""

from contextlib import contextmanager

from standins import wait_for

PHASES = ["seed-rng", "fetch-config", "detect-warm-pool", "apply", "complete-lifecycle-hook"]
NODEUPD_FOLDERS = ("/var/lib/nodeupd", "/var/cache/nodeupd")
# A network namespace lacks this machine-wide sysctl, and on a busy host the stand-in for KMS is late.
OF_THE_TEST_BED = ("net.ipv4.neigh.default.gc_thresh1", "GenerateRandom: no answer within a second")

# What the kernel, systemd, containerd and kubelet write on their own.
BUSY_FOLDERS = (
    *("/dev", "/proc", "/run", "/sys", "/tmp", "/var/log", "/var/tmp", "/var/lib/systemd"),
    *("/var/lib/cni", "/var/lib/containerd", "/var/lib/kubelet/pods", "/var/lib/logrotate"),
)


def disk(worker, ignore=()):
    """Every path with its inode and time of change, so that a rewrite with equal bytes shows too."""
    skipped = " -o ".join(f"-path {path}" for path in (*BUSY_FOLDERS, *ignore))
    listing = rf"find / \( {skipped} \) -prune -o -type d -printf '%p\t%m\n' -o -printf '%p\t%i %C@\n'"
    return dict(line.split("\t") for line in worker.node.run(listing).splitlines())


def differences(before, after):
    return sorted(path for path in before.keys() | after.keys() if before.get(path) != after.get(path))


def runs(worker, *units):
    """A value for each unit that changes whenever it is started."""
    return {unit: worker.node.unit(unit, "InvocationID") for unit in units or ("containerd", "kubelet")}


def credentials(worker):
    return worker.node.run("sha256sum /var/lib/kubelet/kubeconfig /srv/kubernetes/kubelet-server.{crt,key}")


def phase(status, name):
    (found,) = (entry for entry in status["phases"] if entry["name"] == name)
    return found


def problems(status):
    """All but those that the test bed itself causes."""
    return [it for it in status["problems"] if not any(words in it["message"] for words in OF_THE_TEST_BED)]


def codes(status):
    return [problem["code"] for problem in problems(status)]


def images(worker):
    return worker.node.run("ctr --namespace k8s.io images list --quiet").split()


def asset(worker, role):
    """An asset's position in the config's list, its hash and its URL."""
    packed = worker.cluster.release.programs[role]
    ((position, entry),) = (pair for pair in enumerate(asset_list(worker)) if pair[1].startswith(packed.sha256))
    return position, *entry.split("@", 1)


def asset_list(worker):
    (entries,) = worker.config["Assets"].values()
    return entries


def set_mirrors(worker, role, *urls):
    position, digest, _ = asset(worker, role)
    asset_list(worker)[position] = f"{digest}@{','.join(urls)}"


def launch(worker, pin=True):
    worker.publish(pin=pin)
    worker.install_deb()


def wait_until_joined(worker):
    status = worker.wait_for_state("ready")
    worker.cluster.wait_until_ready(worker.instance_id)
    return status


def join(worker, pin=True):
    launch(worker, pin)
    return wait_until_joined(worker)


@contextmanager
def diagnosed(worker):
    """For a fixture that makes its own worker, which is gone by the time that its failure is reported."""
    try:
        yield
    except TimeoutError:
        print(worker.diagnosis())
        raise


def wait_for_file(worker, path, content):
    wait_for(f"{path} to say {content}", lambda: worker.node.attempt(f"cat {path}").stdout == content)


def on_terminal(worker, command):
    """What a command prints to a pty."""
    return worker.shell(f"TERM=xterm LANG=C.UTF-8 script -qec 'stty cols 120 rows 40; {command}' /dev/null")


def kill_daemon(worker):
    """SIGKILL, and wait until systemd has started another."""
    old = worker.node.unit("nodeupd", "MainPID")
    assert old != "0"
    worker.node.run(f"kill -KILL {old}")
    wait_for("a new daemon", lambda: worker.node.unit("nodeupd", "MainPID") not in ("0", old))
