"""What holds on a node that has joined. These tests share one, and leave it as they found it."""

import base64
import json
import re

import pytest

from observe import (
    PHASES,
    credentials,
    diagnosed,
    differences,
    disk,
    images,
    join,
    on_terminal,
    phase,
    problems,
    runs,
    wait_for_file,
)
from standins import wait_for
from standins.registry import Registry

REGISTRY_LOGIN = "c2VjcmV0LXJlZ2lzdHJ5LWxvZ2lu"
DOCKER_CONFIG = json.dumps({"auths": {"registry.invalid": {"auth": REGISTRY_LOGIN}}})
URL_SECRET = "secret-in-a-query"
WATCHDOG = "[Service]\nWatchdogSec=10\n"


@pytest.fixture(scope="module")
def worker(cluster):
    with cluster.worker("e2e") as worker:
        worker.controller.secrets["dockerconfig"] = DOCKER_CONFIG.encode()
        worker.config["KubeProxy"]["bindAddress"] = "@aws"
        worker.config["SysctlParameters"] = ["net.ipv4.tcp_keepalive_time=321"]
        worker.config["FileAssets"] = [
            {"name": "plain", "content": "text $HOME\n"},
            {"name": "tool", "path": "/opt/tools/run", "mode": "0755", "isBase64": True, "content": "IyEvYmluL3NoCg"},
        ]
        before_kubelet = "Type=oneshot\nExecStart=/bin/sh -c 'sleep 1; pgrep -cx kubelet >>/run/early; true'"
        image = worker.add(Registry(cluster.web_authority)).push("hook", "1", cluster.release.images["busybox"].file)
        in_container = {"image": image, "command": ["sh", "-c", 'echo "a  b" >/rootfs/root/from-container']}
        worker.config["Hooks"] = [
            [{"name": "early", "before": ["kubelet.service"], "manifest": before_kubelet}],
            [{"name": "boxed", "execContainer": in_container}],
        ]
        (image_list,) = worker.config["images"].values()
        image_list[0]["sources"].insert(0, f"{worker.assets.url}/absent.tar?token={URL_SECRET}")
        worker.node.write("/etc/systemd/system/nodeupd.service.d/watchdog.conf", WATCHDOG)
        with diagnosed(worker):
            join(worker)
        yield worker


def test_status_reports_the_five_phases(worker):
    status = json.loads(worker.node.run("nodeupd status --wait --output json"))
    assert [(entry["name"], entry["state"]) for entry in status["phases"]] == [
        *((name, "done") for name in PHASES[:4]),
        ("complete-lifecycle-hook", "skipped"),
    ]
    assert phase(status, "apply")["seconds"] > 0
    assert status["configHash"]
    assert problems(status) == []
    assert worker.aws.seen("autoscaling:") == []


def test_status_draws_bars_on_a_terminal(worker):
    screen = on_terminal(worker, "nodeupd status")
    assert all(name in screen for name in PHASES)
    assert re.search(r"apply.*[\u2501\u2588-\u258f]", screen), screen
    assert "\x1b" not in worker.node.run("nodeupd status")


def test_kms_gave_64_bytes_once(worker):
    (request,) = worker.aws.seen("kms:GenerateRandom")
    assert (json.loads(request.body), request.status) == ({"NumberOfBytes": 64}, 200)


def test_hooks_file_assets_and_images_took_effect(worker):
    wait_for_file(worker, "/run/early", "0\n")
    wait_for_file(worker, "/root/from-container", "a  b\n")
    assert worker.node.read("/srv/kubernetes/assets/plain") == "text $HOME\n"
    assert worker.node.read("/opt/tools/run") == "#!/bin/sh\n"
    assert worker.node.run("stat -c %a /srv/kubernetes/assets/plain /opt/tools/run").split() == ["440", "755"]
    assert {"testbed.invalid/pause:1", "testbed.invalid/busybox:1"} <= set(images(worker))


def test_machine_settings_took_effect(worker):
    assert worker.node.run("sysctl -n net.ipv4.tcp_keepalive_time net.ipv4.ip_forward").split() == ["321", "1"]
    assert worker.node.read("/root/.docker/config.json") == DOCKER_CONFIG
    kube_proxy = worker.node.read("/etc/kubernetes/manifests/kube-proxy.manifest")
    assert f"--bind-address={worker.node.address}" in kube_proxy
    assert f"--hostname-override={worker.instance_id}" in kube_proxy
    assert worker.node.unit("logrotate.timer", "ActiveState") == "active"
    assert worker.node.unit("kubernetes-iptables-setup", "Result") == "success"
    assert worker.node.run("systemctl --failed --no-legend") == ""


def test_nothing_changed_means_nothing_done(worker):
    units = ("containerd", "kubelet", "kubernetes-iptables-setup", "early")
    wait_for("the last hook to end", lambda: worker.node.unit("boxed", "ActiveState") != "activating")

    def activity():
        return runs(worker, *units), list(worker.controller.issued), len(worker.assets.requests)

    files, before = disk(worker), activity()
    assert worker.reload()["state"] == "ready"
    worker.shell("nodeupd apply")
    worker.node.run("systemctl restart nodeupd")
    worker.wait_for_state("ready")
    assert differences(files, disk(worker)) == []
    assert activity() == before
    assert worker.node.read("/run/early") == "0\n"


def test_verified_assets_are_not_read_again(worker, cluster):
    worker.node.run("systemctl restart nodeupd; nodeupd apply")
    read = worker.node.run(f"grep rchar /proc/{worker.node.unit('nodeupd', 'MainPID')}/io").split()[1]
    assert int(read) < cluster.release.programs["runc"].file.stat().st_size


def test_journal_entries_have_fields(worker):
    entries = worker.journal()
    assert set(PHASES[:4]) <= {entry.get("NODEUPD_PHASE") for entry in entries}
    (kubelet, *_) = worker.journal("NODEUPD_RESOURCE=unit:kubelet.service")
    assert kubelet["NODEUPD_PHASE"] == "apply"


def test_systemd_gets_a_status_line_and_watchdog_pings(worker):
    assert worker.node.unit("nodeupd", "Type") == "notify"
    assert "ready" in worker.node.unit("nodeupd", "StatusText").lower()
    daemon, ping = runs(worker, "nodeupd"), worker.node.unit("nodeupd", "WatchdogTimestampMonotonic")
    wait_for("a ping", lambda: worker.node.unit("nodeupd", "WatchdogTimestampMonotonic") != ping)
    assert runs(worker, "nodeupd") == daemon


def test_clean_stop_leaves_the_node_running(worker):
    before = runs(worker), credentials(worker)
    worker.node.run("systemctl stop nodeupd")
    assert [worker.node.unit("nodeupd", name) for name in ("Result", "ExecMainStatus")] == ["success", "0"]
    status = worker.status()
    assert not status["daemonRunning"]
    assert status["configHash"]
    assert worker.node.unit("kubelet", "ActiveState") == "active"
    worker.node.run("systemctl start nodeupd")
    worker.wait_for_state("ready")
    assert (runs(worker), credentials(worker)) == before


def test_secrets_appear_in_no_output(worker):
    key = worker.node.read("/srv/kubernetes/kubelet-server.key")
    (embedded_key,) = re.findall(r"client-key-data: (\S+)", worker.node.read("/var/lib/kubelet/kubeconfig"))
    secrets = [REGISTRY_LOGIN, URL_SECRET, key.splitlines()[2], embedded_key[100:160]]
    secrets += [base64.b64encode(DOCKER_CONFIG.encode()).decode()]
    secrets += [worker.imds.instance.secret_key, worker.imds.instance.session_token]

    # With the secret files changed, a diff has every reason to show them.
    files = "/root/.docker/config.json /var/lib/kubelet/kubeconfig /srv/kubernetes/kubelet-server.key"
    output = worker.shell(f"""
        exec 2>&1; systemctl stop nodeupd
        for file in {files}; do cp -p $file $file.kept; echo >>$file; done
        nodeupd plan; nodeupd plan --output json
        for file in {files}; do mv $file.kept $file; done
        systemctl start nodeupd; nodeupd apply; nodeupd status; nodeupd status --output json
        journalctl --all --output export --unit nodeupd; systemctl show nodeupd
    """)
    assert "/root/.docker/config.json" in output
    assert [secret for secret in secrets if secret in output] == []
    readable = "setpriv --reuid nobody --regid nogroup --clear-groups grep -rlsF"
    patterns = " ".join(f"-e '{secret}'" for secret in secrets)
    assert worker.node.run(f"{readable} {patterns} /var/lib/nodeupd /run/nodeupd /srv/kubernetes || true") == ""
