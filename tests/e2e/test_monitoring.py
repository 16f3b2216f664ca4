"""What a node tells those who do not log in. The tests walk one node from a failure through its boot to changes."""

import hashlib
import json
import re
from itertools import pairwise
from xml.etree import ElementTree

import pytest

from observe import PHASES, launch, wait_until_joined
from standins import Fault, wait_for
from standins import testbed as bed

TEXT_FILE = "/srv/metrics/nodeupd.prom"
REPORT = f'[report]\nmetrics_file = "{TEXT_FILE}"\nmetrics_port = 9755\n'
KUBELET = "unit:kubelet.service"


@pytest.fixture(scope="module")
def worker(cluster):
    with cluster.worker("monitoring") as fresh:
        fresh.node.run("mkdir /srv/metrics")
        fresh.configure(REPORT + '[[hook]]\nname = "slow"\nrun = "sleep 1"\n')
        yield fresh


def console(worker, device="/dev/console"):
    return [line for line in worker.node.read(device).splitlines() if line.startswith("nodeupd: ")]


def samples(text):
    return {name: float(value) for name, value in re.findall(r"(?m)^([^#].*) (\S+)$", text)}


def wait_for_sample(worker, name, value):
    wait_for(f"{name} to be {value}", lambda: samples(worker.node.read(TEXT_FILE)).get(name) == value)


def assert_told_everywhere(worker, code):
    problem = worker.wait_for_problem(code)
    sentence, hint = f"{problem['message']} [{code}]", problem["hint"]
    wait_for("systemctl status", lambda: f"{sentence} {hint}" in worker.node.unit("nodeupd", "StatusText"))
    wait_for("the console", lambda: f"nodeupd: {sentence}\nnodeupd:   {hint}\n" in worker.node.read("/dev/console"))
    wait_for_sample(worker, f'nodeupd_problems{{code="{code}",severity="{problem["severity"]}"}}', 1)
    message_id = hashlib.sha256(f"nodeupd problem {code}".encode()).hexdigest()[:32]
    entry = worker.journal(f"MESSAGE_ID={message_id}")[-1]
    assert (entry["MESSAGE"], entry["NODEUPD_PROBLEM"], entry["NODEUPD_HINT"]) == (sentence, code, hint)
    explained = worker.node.run(f"journalctl -x MESSAGE_ID={message_id}")
    assert f"Subject: nodeupd: {code}" in explained
    assert hint in explained


def test_a_failure_is_the_same_everywhere_and_is_told_once(worker):
    worker.assets.spoil(Fault.MISSING, "/kubelet")
    launch(worker)
    assert_told_everywhere(worker, "asset-missing")
    passes = worker.status()["passes"]
    worker.wait_for_status("more attempts", lambda status: status["passes"] > passes + 1)
    assert len(console(worker)) == 3
    assert len([entry for entry in worker.journal("NODEUPD_PROBLEM=asset-missing") if "MESSAGE_ID" in entry]) == 1
    assert re.search(r"asset:kubelet.* failed", worker.node.attempt("nodeupd status --waterfall").stdout)

    worker.assets.recover()
    wait_until_joined(worker)
    wait_for("the console", lambda: console(worker)[3:] == ["nodeupd: the node's state is ready"])


def test_the_waterfall_follows_what_held_up_the_node_also_with_the_daemon_down(worker):
    worker.wait_for_status("the Node to be seen Ready", lambda status: (status["node"] or {}).get("readyAt"))
    worker.node.run("systemctl stop nodeupd")
    draw = "setpriv --reuid nobody nodeupd status --waterfall --output"
    text, svg, chart = (worker.node.run(f"{draw} {form}") for form in ("text", "svg", "json"))
    worker.node.run("systemctl start nodeupd")
    assert worker.node.run(f"{draw} text") == text

    chart = json.loads(chart)
    assert 0 < chart["kubeletStarted"] <= chart["registered"] <= chart["ready"] <= chart["seconds"]
    path = [row for row in chart["rows"] if row["critical"] and row["depth"] < 3]
    assert [row["name"] for row in path[-3:]] == [KUBELET, "Node registered", "Node Ready"]
    steps = path[max(at for at, row in enumerate(path) if row["name"] == "change") + 1 : -2]
    assert [row["after"] for row in steps] == [None] + [row["name"] for row in steps[:-1]]
    assert all(earlier["end"] <= later["start"] for earlier, later in pairwise(steps))
    (hook,) = (row for row in chart["rows"] if row["name"] == "unit:nodeupd-hook-slow.service")
    assert hook["start"] + 1 <= hook["end"] <= steps[-1]["start"]

    labels = [element.text for element in ElementTree.fromstring(svg).iter("{http://www.w3.org/2000/svg}text")]
    for name in (*PHASES, "prepare", KUBELET, "Node Ready"):
        assert name in labels
        assert name in text


def test_node_exporter_reads_the_metrics(worker):
    worker.node.run("systemctl restart nodeupd")
    worker.node.run("echo '# edited' >/etc/kubernetes/hooks/slow")
    wait_for_sample(worker, 'nodeupd_drift_repairs_total{result="succeeded"}', 1)
    worker.node.write("/etc/nodeupd/config.d/more.toml", '[[file]]\npath = "/etc/example"\ncontent = ""\n')
    wait_for_sample(worker, 'nodeupd_applies_total{result="succeeded"}', 1)
    worker.node.write("/etc/nodeupd/config.d/more.toml", '[[hook]]\nname = "bad"\nrun = "false"\n')
    wait_for_sample(worker, "nodeupd_rollbacks_total", 1)
    status = worker.wait_for_state("degraded")
    wait_for_sample(worker, 'nodeupd_state{state="degraded"}', 1)

    bed.testbed("cp", worker.node.name, bed.debs("prometheus-node-exporter"), "/srv/debs")
    exported = worker.node.run("""
        dpkg --extract /srv/debs/*/prometheus-node-exporter_*.deb /srv/exporter
        systemd-run --quiet /srv/exporter/usr/bin/prometheus-node-exporter --web.listen-address 127.0.0.1:9100 \
            --collector.disable-defaults --collector.textfile --collector.textfile.directory /srv/metrics
        curl --silent --fail --retry 100 --retry-delay 1 --retry-connrefused http://127.0.0.1:9100/metrics
    """)
    found = samples(exported)
    assert found["node_textfile_scrape_error"] == 0
    assert "# TYPE nodeupd_applies_total counter" in exported
    assert found['nodeupd_applies_total{result="failed"}'] == found['nodeupd_state{state="degraded"}'] == 1
    assert found['nodeupd_state{state="ready"}'] == found["nodeupd_drift"] == 0
    assert found['nodeupd_phase_duration_seconds{phase="fetch-config"}'] > 0
    expiry = status["certificates"][0]
    seconds = int(worker.node.run(f"date +%s --date {expiry['expires']}"))
    assert found[f'nodeupd_certificate_expiry_timestamp_seconds{{name="{expiry["name"]}"}}'] == seconds

    served = worker.node.run("curl --silent --fail http://127.0.0.1:9755/metrics")
    assert samples(served)["nodeupd_rollbacks_total"] == 1
    assert worker.node.run("ss --no-header -ltn sport 9755").split()[3] == "127.0.0.1:9755"


def test_a_console_that_takes_nothing_holds_up_nothing(worker):
    worker.node.run("""
        mkfifo /run/line
        systemd-run --quiet --unit reader sh -c 'exec 3<>/run/line; sleep inf'
        timeout 2 cat /dev/zero >/run/line || true
    """)
    worker.node.write("/etc/nodeupd/config.d/report.toml", '[report]\nconsole = "/run/line"\n')
    wait_for("the attempt", lambda: any("cannot write to /run/line" in str(it["MESSAGE"]) for it in worker.journal()))
    worker.node.run("rm /etc/nodeupd/config.d/{more,report}.toml")
    worker.wait_for_state("ready")


def test_a_finding_from_outside_the_passes_is_told_too(worker):
    worker.node.run("systemctl stop nodeupd; mv /etc/cni/net.d /etc/cni/away; systemctl restart containerd kubelet")
    wait_for("the Node not to be Ready", lambda: not worker.cluster.is_ready(worker.instance_id))
    worker.node.run("systemctl start nodeupd")
    assert_told_everywhere(worker, "cni-missing")


def test_an_apply_without_the_daemon_logs_its_problems(worker):
    worker.node.run("systemctl stop nodeupd; echo nonsense >/etc/nodeupd/config.d/bad.toml")
    assert not worker.node.succeeds("nodeupd apply")
    entry = json.loads(worker.node.run("journalctl --sync; journalctl -o json NODEUPD_PROBLEM=settings-invalid"))
    assert len(entry["MESSAGE_ID"]) == 32
