"""The cluster's side of rollouts: a real API server, the controller with its shipped RBAC, and simulated nodes."""

import base64
import json
import secrets
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from standins import FileServer, kops, wait_for
from standins.cluster import PODS
from standins.fleet import GROUP_LABEL, NAMESPACE, Fleet
from standins.simulated import CONTROL_PLANE, Simulator, node_object
from standins.testbed import DIST

OBJECTS = f"/api/v1/namespaces/{NAMESPACE}"
BUDGETS = "/apis/policy/v1/namespaces/default/poddisruptionbudgets"
DAEMON_SETS = "/apis/apps/v1/namespaces/default/daemonsets"
NODE_CONFIG = """
apiVersion: node.eks.aws/v1alpha1
kind: NodeConfig
spec:
  cluster: {name: lab, apiServerEndpoint: "https://api.invalid", certificateAuthority: Y2E=, cidr: 10.79.0.0/24}
"""


class Rollouts:
    """One test's groups. The nodes of the group `g` are `g-0`, `g-1` and so on, and get their turns in that order."""

    def __init__(self, fleet, simulator):
        self.fleet, self.cluster, self.sim = fleet, fleet.cluster, simulator
        self.controllers = []

    def start_controller(self, *flags):
        self.controllers.append(self.fleet.start_process("--cloud", "none", *flags))
        return self.controllers[-1]

    def group(self, size, label="g", **how):
        name = f"{label}{secrets.token_hex(2)}"
        return name, [self.join(name, number, **how) for number in range(size)]

    def join(self, group, number, **how):
        name = f"{group}-{number}"
        self.sim.add({name: node_object(name, group, **how)})
        return name

    def attempt(self, group, text, flags="", name="revision.toml"):
        (self.fleet.folder / name).write_text(text)
        return self.fleet.attempt(f"fleet publish --group {group} {flags} {name}")

    def publish(self, group, flags="", text=None, name="revision.toml"):
        """Gives the new target."""
        done = self.attempt(group, text or f'[node.labels]\nn = "{secrets.token_hex(3)}"\n', flags, name)
        assert done.returncode == 0, done.stderr
        return self.status(group)["target"]

    def summary(self, group):
        return json.loads(self.fleet.run(f"fleet status --group {group} --output json"))

    def status(self, group):
        return self.summary(group)["groups"][0]

    def wait(self, group, state):
        return wait_for(f"{group} to be {state}", lambda: (now := self.status(group))["state"] == state and now)

    def expect_busy(self, *names):
        self.sim.wait(f"the turn of {names}", lambda: self.sim.busy() == sorted(names))

    def finish(self, *groups):
        self.sim.behave(lambda _: "applied")
        for group in groups:
            self.wait(group, "complete")
        self.sim.behave(lambda _: "silent")

    def catch_up(self):
        """Returns once the controller has acted on all that has happened, by waiting for a rollout that begins now."""
        group, (node,) = self.group(1, "z")
        self.publish(group)
        self.sim.wait("the marker's turn", lambda: node in self.sim.busy())
        self.sim.answer(node, "applied")
        self.wait(group, "complete")

    def turns(self, group):
        return [turn.node for turn in self.sim.turns if turn.node.startswith(group)]

    def stored(self, group):
        """The group's revisions, by their IDs."""
        found = self.cluster.api("GET", f"{OBJECTS}/secrets?labelSelector={GROUP_LABEL}%3D{group}")["items"]
        assert all(secret["immutable"] for secret in found)
        decode = lambda secret: json.loads(base64.b64decode(secret["data"]["revision.json"]))  # noqa: E731
        return {secret["metadata"]["name"].rpartition("-")[2]: decode(secret) for secret in found}

    def pod(self, node, pods=PODS, **metadata):
        name = f"pod-{secrets.token_hex(3)}"
        self.cluster.api("POST", pods, {"metadata": {"name": name} | metadata, "spec": pod_spec(nodeName=node)})
        status = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
        self.cluster.api("PATCH", f"{pods}/{name}/status", {"status": status})
        return name

    def pods_on(self, node):
        found = self.cluster.api("GET", f"/api/v1/pods?fieldSelector=spec.nodeName%3D{node}")["items"]
        return {pod["metadata"]["name"] for pod in found}

    def guarded_pod(self, node):
        """A pod, and a budget of the same name that forbids its eviction."""
        name = self.pod(node, labels={"on": node})
        spec = {"minAvailable": 1, "selector": {"matchLabels": {"on": node}}}
        self.cluster.api("POST", BUDGETS, {"metadata": {"name": name}, "spec": spec})
        wait_for("the budget", lambda: self.cluster.api("GET", f"{BUDGETS}/{name}")["status"]["currentHealthy"])
        return name


def pod_spec(**more):
    """With no kubelet to confirm its end, a pod must not wait for one."""
    containers = [{"name": "main", "image": "testbed.invalid/pause:1"}]
    tolerations = [{"operator": "Exists"}]
    return {"containers": containers, "tolerations": tolerations, "terminationGracePeriodSeconds": 0} | more


@pytest.fixture(scope="module")
def fleet(cluster):
    """Its commands have only the permissions that are shipped for operators."""
    with Fleet.install(cluster, "operators") as installed:
        kubeconfig = yaml.safe_load(installed.kubeconfig.read_text())
        kubeconfig["users"][0]["user"] |= {"as": "operator", "as-groups": ["nodeupd:operators"]}
        installed.kubeconfig.write_text(json.dumps(kubeconfig))
        yield installed


@pytest.fixture
def idle(fleet):
    """With no controller yet."""
    with Simulator.start(fleet.cluster) as simulator:
        rollouts = Rollouts(fleet, simulator)
        yield rollouts
        for controller in rollouts.controllers:
            controller.stop()
            print(controller.log())
        print(fleet.attempt("fleet status").stdout)
        fleet.cluster.api("DELETE", f"{OBJECTS}/configmaps?labelSelector={GROUP_LABEL}")
        assert not simulator.errors


@pytest.fixture
def r(idle):
    idle.start_controller()
    return idle


def test_a_canary_goes_first_then_n_at_a_time_and_only_they_can_read_the_revision(r):
    group, nodes = r.group(8)
    _, (outsider,) = r.group(1, "o")
    pod = r.pod(nodes[0])
    target = r.publish(group, "--max-parallel 3")
    r.expect_busy(nodes[0])
    r.catch_up()
    assert r.turns(group) == nodes[:1]
    wait_for("the canary's right to read", lambda: r.sim.read_revision(nodes[0], group, target)[0] == 200)
    assert [r.sim.read_revision(name, group, target)[0] for name in (nodes[1], outsider)] == [403, 403]

    r.sim.answer(nodes[0], "applied")
    r.expect_busy(*nodes[1:4])
    status = r.status(group)
    assert (status["state"], status["updated"], status["nodes"]) == ("rolling-out", 1, 8)
    assert [note["node"] for note in status["moving"]] == nodes[1:4]
    r.finish(group)
    assert (sorted(r.turns(group)), r.sim.peaks[group]) == (nodes, 3)
    assert not r.sim.ever_cordoned
    assert r.pods_on(nodes[0]) == {pod}
    assert not r.sim.nodes[outsider].assignment
    wait_for("the right to end", lambda: r.sim.read_revision(nodes[-1], group, target)[0] == 403)


def test_control_planes_go_one_by_one_across_groups_and_before_workers(idle):
    workers, worker_nodes = idle.group(2, "a")
    first, first_nodes = idle.group(2, "p", control_plane=True)
    second, (last,) = idle.group(1, "q", control_plane=True)
    for group in (workers, first, second):
        idle.publish(group, "--max-parallel 5")
    idle.start_controller()
    idle.expect_busy(first_nodes[0])
    assert first_nodes[0] in idle.status(workers)["waitingFor"]

    idle.sim.answer(first_nodes[0], "rolled-back")
    idle.wait(first, "halted")
    assert first in idle.wait(second, "waiting")["waitingFor"]
    idle.fleet.run("fleet resume")
    idle.finish(workers, first, second)
    assert [turn.node for turn in idle.sim.turns] == [first_nodes[0], *first_nodes, last, *worker_nodes]
    assert idle.sim.peaks[CONTROL_PLANE] == 1


def test_a_drain_honours_a_budget_and_spares_the_nodes_own_pods_and_the_controllers(r):
    group, (node, cordoned) = r.group(2)
    labels = {"app": group}
    template = {"metadata": {"labels": labels}, "spec": pod_spec(nodeSelector={"kubernetes.io/hostname": node})}
    spec = {"selector": {"matchLabels": labels}, "template": template}
    r.cluster.api("POST", DAEMON_SETS, {"metadata": {"name": group}, "spec": spec})
    own = wait_for("the DaemonSet's pod", lambda: r.pods_on(node))
    own.add(r.pod(node, annotations={"kubernetes.io/config.mirror": "1"}))
    own.add(controller := r.pod(node, f"{OBJECTS}/pods"))
    guarded = r.guarded_pod(node)
    r.pod(node)
    r.pod(cordoned)
    r.cluster.kubectl(f"cordon {cordoned}")

    r.sim.behave(lambda _: "needs-drain")
    r.publish(group)
    r.controllers[0].wait_for_log(f"The disruption budget {guarded} needs")
    assert r.pods_on(node) == own | {guarded}
    r.sim.wait("the cordon", lambda: r.sim.nodes[node].unschedulable)
    assert "disruption" not in r.sim.nodes[node].labels
    assert "containerd's root moves" in r.status(group)["moving"][0]["reason"]

    r.cluster.api("DELETE", f"{BUDGETS}/{guarded}")
    r.wait(group, "complete")
    assert (r.pods_on(node), r.pods_on(cordoned)) == (own, set())
    assert [r.cluster.node(name)["spec"].get("unschedulable") for name in (node, cordoned)] == [None, True]
    r.sim.wait("no mark", lambda: all(len(r.sim.nodes[name].labels) == 3 for name in (node, cordoned)))
    r.cluster.api("DELETE", f"{DAEMON_SETS}/{group}")
    r.cluster.api("DELETE", f"{OBJECTS}/pods/{controller}")


def test_a_blocked_drain_is_given_up_at_a_pause_at_the_deadline_and_with_its_group(r):
    group, (node, _) = r.group(2)
    guarded = r.guarded_pod(node)
    r.sim.behave(lambda _: "needs-drain")

    def wait_until_cordoned(cordoned):
        r.sim.wait(f"cordoned: {cordoned}", lambda: r.sim.nodes[node].unschedulable == cordoned)

    r.publish(group)
    wait_until_cordoned(True)
    r.fleet.run(f"fleet pause --group {group}")
    wait_until_cordoned(False)
    assert not r.sim.nodes[node].assignment

    refusals = r.controllers[0].log().count(guarded + " needs")
    r.fleet.run(f"fleet resume --group {group}")
    r.controllers[0].wait_for_log(guarded + " needs", refusals + 1)
    r.fleet.run(f"fleet resume --group {group} --deadline 1")
    assert f"The disruption budget {guarded}" in r.wait(group, "halted")["halt"]["reason"]
    wait_until_cordoned(False)

    r.fleet.run(f"fleet resume --group {group} --deadline 900")
    wait_until_cordoned(True)
    r.cluster.api("DELETE", f"{OBJECTS}/configmaps/group-{group}")
    wait_until_cordoned(False)
    assert (r.pods_on(node), set(r.turns(group))) == ({guarded}, {node})
    r.cluster.api("DELETE", f"{BUDGETS}/{guarded}")


def test_a_rollback_halts_across_a_restart_and_a_revert_touches_only_the_canary(r):
    group, nodes = r.group(3)
    good = r.publish(group, "--max-parallel 3")
    r.finish(group)
    bad = r.publish(group)
    r.expect_busy(nodes[0])
    r.sim.answer(nodes[0], "rolled-back")
    halt = r.wait(group, "halted")["halt"]
    assert (halt["node"], halt["reason"]) == (nodes[0], "rolled back: kubelet did not answer [unhealthy]")
    assert [(note["node"], note["code"]) for note in r.summary(group)["failures"]] == [(nodes[0], "unhealthy")]
    assert f"{group} is halted: {nodes[0]} rolled back: kubelet did not answer" in r.fleet.run("fleet status")
    wait_for("an Event", lambda: "RolloutHalted" in r.cluster.kubectl(f"describe node {nodes[0]}"))

    r.controllers[0].stop()
    r.start_controller()
    r.catch_up()
    assert r.status(group)["state"] == "halted"

    r.fleet.run(f"fleet revert --group {group}")
    r.finish(group)
    later = [(turn.node, turn.revision) for turn in r.sim.turns if turn.node in nodes][3:]
    assert later == [(nodes[0], bad), (nodes[0], good)]
    assert list(r.stored(group)) == [good]


def test_a_correction_drops_a_target_that_no_node_applied_but_not_one_that_was_reverted_to(r):
    group, (node,) = r.group(1)

    def fail():
        r.expect_busy(node)
        r.sim.answer(node, "failed")
        r.wait(group, "halted")

    first = r.publish(group, text=NODE_CONFIG, name="node-config.yaml")
    r.finish(group)
    r.publish(group)
    fail()
    correction = r.publish(group)
    r.finish(group)
    assert set(r.stored(group)) == {first, correction}

    r.fleet.run(f"fleet revert --group {group}")
    fail()
    last = r.publish(group)
    assert {key: found["base"]["config"] for key, found in r.stored(group).items()} == dict.fromkeys(
        (first, last), NODE_CONFIG
    )


def test_silence_halts_and_a_resume_tries_again_or_skips_the_node(r):
    group, nodes = r.group(3)
    r.publish(group, "--max-parallel 2 --deadline 1")
    assert r.wait(group, "halted")["halt"]["reason"] == "did not answer within 1 s"
    r.fleet.run(f"fleet resume --group {group}")
    r.sim.wait("another try", lambda: len(r.turns(group)) == 2)
    r.wait(group, "halted")
    assert r.turns(group) == [nodes[0]] * 2

    assert "has no Node" in r.fleet.attempt(f"fleet resume --group {group} --skip other").stderr
    r.fleet.run(f"fleet resume --group {group} --skip {nodes[0]} --deadline 900")
    r.expect_busy(nodes[1])
    r.finish(group)
    assert [(note["node"], note["reason"]) for note in r.status(group)["passedOver"]] == [(nodes[0], "skipped")]


def test_a_pause_lets_a_node_finish_and_a_first_revision_can_be_reverted(r):
    group, nodes = r.group(3)
    r.publish(group)
    r.expect_busy(nodes[0])
    r.fleet.run("fleet pause")
    r.sim.answer(nodes[0], "applied")
    r.catch_up()
    status = r.status(group)
    assert (status["state"], status["updated"], r.turns(group)) == ("paused", 1, nodes[:1])

    r.fleet.run(f"fleet revert --group {group}")
    r.finish(group)
    assert r.turns(group) == [nodes[0]] * 2
    assert list(r.stored(group).values()) == [{"version": 1, "group": group}]
    assert "no earlier revision" in r.fleet.attempt(f"fleet revert --group {group}").stderr


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_another_leader_finishes_within_the_limit(idle, how):
    group, nodes = idle.group(7)
    leader = idle.start_controller("--lease-seconds", "4")
    idle.publish(group, "--max-parallel 2")
    idle.expect_busy(nodes[0])
    idle.sim.answer(nodes[0], "applied")
    idle.expect_busy(*nodes[1:3])
    leader.child.send_signal(how)
    try:
        idle.start_controller()
        idle.sim.answer(nodes[1], "applied")
        idle.expect_busy(*nodes[2:4])
    finally:
        leader.child.send_signal(signal.SIGCONT)
    idle.finish(group)
    assert (sorted(idle.turns(group)), idle.sim.peaks[group]) == (nodes, 2)


def test_nodes_that_vanish_cannot_start_or_join_later(r):
    group, (vanishing, not_ready, sound) = r.group(3)
    paused, opted_out = r.join(group, 3, paused=True), r.join(group, 4, rollouts=False)
    garbled = r.join(group, 5)
    r.sim.report(garbled, "{not JSON")
    r.sim.set_ready(not_ready, False)
    r.publish(group)
    r.expect_busy(vanishing)
    r.cluster.api("DELETE", f"/api/v1/nodes/{vanishing}")
    r.expect_busy(sound)
    r.sim.answer(sound, "applied")
    status = r.wait(group, "waiting")
    assert {note["node"]: note["reason"] for note in status["passedOver"]} == {not_ready: "not Ready", paused: "paused"}
    assert status["notTakingPart"] == 2

    r.sim.set_ready(not_ready, True)
    r.sim.report(paused, {"paused": False})
    late = r.join(group, 6)
    r.finish(group)
    assert set(r.turns(group)) == {vanishing, sound, not_ready, paused, late}
    assert not r.sim.nodes[opted_out].assignment


def test_status_shows_drift_failures_and_expiries_and_can_be_watched(idle):
    group, _ = idle.group(0)
    for number in range(7):
        idle.join(group, number, certificate={"name": "kubelet", "expires": f"20{40 - number}-01-01T00:00:00Z"})
    command = [DIST / "nodeupd", "fleet", "status", "--watch", "-o", "json", "--kubeconfig", idle.fleet.kubeconfig]
    with subprocess.Popen([*command, "-g", group], env={}, stdout=subprocess.PIPE) as watch:
        try:
            frames = map(json.loads, watch.stdout)
            assert next(frames)["groups"][0]["state"] == "unpublished"
            target = idle.publish(group)
            assert next(frames)["groups"][0]["target"] == target
            problem = {"code": "unit-failed", "message": "no\x1b[2J\nluck" + "!" * 5000}
            idle.sim.report(f"{group}-1", {"running": target, "drift": ["file:/etc/motd"], "problem": problem})
            summary = next(frames)
        finally:
            watch.kill()
    assert summary == idle.summary(group)
    shares = [(share["id"], share["nodes"], share["drifted"]) for share in summary["groups"][0]["revisions"]]
    assert shares == [(target, 1, 1), (None, 6, 0)]
    assert [expiry["node"] for expiry in summary["certificates"]] == [f"{group}-{n}" for n in (6, 5, 4, 3, 2)]
    text = idle.fleet.run("fleet status")
    for expected in (target[:10], f"{group}-1  file:/etc/motd", "no [2J luck!", f"2034-01-01T00:00:00Z  {group}-6"):
        assert expected in text
    assert "\x1b" not in text
    assert len(text) < 2000


def test_publish_refuses_what_check_refuses_and_stores_nothing(idle):
    group, _ = idle.group(0)
    for name, text in [
        ("a.toml", "[kubelet]\nconfgi = 1\n"),
        ("b.yaml", NODE_CONFIG.replace("cidr: 10.79.0.0/24", "cidr: 7")),
        ("c.yaml", "KubeletConfig: [\n"),
        ("kubelet.toml", '[kubelet.config]\nmaxPods = "many"\n'),
        ("huge.toml", "#" * (8 << 20) + "\n"),
    ]:
        refused = idle.attempt(group, text, name=name)
        checked = idle.fleet.attempt(f"check {name}")
        assert (refused.returncode, checked.returncode) == (1, 1)
        assert name in refused.stderr
        assert refused.stderr == checked.stderr
    boot = kops.render(kops.boot_config("lab", group, idle.cluster.authority.pem))
    large = "".join(f'[[file]]\npath = "/etc/{n}"\ncontent = """{chr(10) * 300_000}"""\n' for n in range(2))
    for name, text, flags, cause in [
        ("d.yaml", boot, "", "kops boot config"),
        ("e.toml", "[fleet]\nrollouts = false\n", "", "[fleet]"),
        ("dos.toml", "\ufeff[fleet]\r\nrollouts = false\r\n\x1a", "", "[fleet]"),
        ("passive.toml", "[daemon]\nreport_only = true\n", "", "daemon.report_only is each node's own"),
        ("f.toml", large, "", "at most 1048576"),
        ("g.yaml", kops_config(idle), "--pin AAAA", "--pin is AAAA"),
    ]:
        refused = idle.attempt(group, text, flags, name)
        assert refused.returncode == 1
        assert cause in refused.stderr
    assert "lower-case" in idle.attempt("Not_A_Group", "").stderr
    assert idle.stored(group) == {}
    assert "nothing was ever published" in idle.fleet.attempt(f"fleet pause --group {group}").stderr


def kops_config(rollouts, **changes):
    with FileServer() as assets:
        return kops.render(kops.nodeup_config(rollouts.cluster.name, rollouts.cluster.release, assets) | changes)


def test_a_revision_keeps_its_other_part_and_old_ones_are_pruned(idle):
    group, _ = idle.group(0)
    config, toml = kops_config(idle), '[sysctl]\n"vm.swappiness" = 1\n'
    first = idle.publish(group, f"--pin {kops.config_hash(config)}", config, "nodeupconfig.yaml")
    assert idle.status(group)["state"] == "waiting"
    both = idle.publish(group, text=toml)
    assert idle.publish(group, text=toml) == both
    eks = idle.publish(group, text=NODE_CONFIG, name="node-config.yaml")
    base = {"kind": "kops", "config": config, "pin": kops.config_hash(config)}
    assert {key: (found.get("base"), found.get("settings")) for key, found in idle.stored(group).items()} == {
        first: (base, None),
        both: (base, toml),
        eks: ({"kind": "eks", "config": NODE_CONFIG}, toml),
    }

    idle.fleet.run(f"fleet revert --group {group} --to {first[:10]}")
    idle.cluster.api("DELETE", f"{OBJECTS}/secrets/revision-{group}-{first}")
    assert idle.publish(group, text=config, name="nodeupconfig.yaml") == first
    assert list(idle.stored(group)) == [first]
    newer = [idle.publish(group) for _ in range(10)]
    assert set(idle.stored(group)) == set(newer)


def test_publishers_of_the_same_content_agree_and_replace_a_damaged_secret(idle):
    group, _ = idle.group(0)
    toml = '[sysctl]\n"vm.swappiness" = 2\n'

    def publish_at_once():
        with ThreadPoolExecutor(6) as pool:
            return set(pool.map(lambda number: idle.publish(group, text=toml, name=f"{number}.toml"), range(6)))

    [target] = publish_at_once()
    stored, path = idle.stored(group), f"{OBJECTS}/secrets/revision-{group}-{target}"
    secret = idle.cluster.api("GET", path)
    idle.cluster.api("DELETE", path)
    secret["data"]["revision.json"] = base64.b64encode(b"{}").decode()
    del secret["metadata"]["resourceVersion"]
    idle.cluster.api("POST", f"{OBJECTS}/secrets", secret)
    assert publish_at_once() == {target}
    assert idle.stored(group) == stored


def test_the_controller_follows_a_store_and_leaves_a_revert_alone(idle):
    idle.fleet.allow("follow-store")
    workers, (worker,) = idle.group(1, "a")
    planes, (plane,) = idle.group(1, "p", control_plane=True)
    bucket, s3 = f"state-{workers}", idle.cluster.account.client("s3")
    idle.cluster.account.create_bucket(bucket)

    def put(role, group, text):
        s3.put_object(Bucket=bucket, Key=f"lab/igconfig/{role}/{group}/nodeupconfig.yaml", Body=text)

    logins = json.dumps({"Data": base64.b64encode(b'{"auths": {}}').decode()})
    s3.put_object(Bucket=bucket, Key="lab/secrets/dockerconfig", Body=logins)
    config = kops_config(idle)
    put("node", workers, config)
    put("control-plane", planes, config)
    flags = ("--follow-store", f"s3://{bucket}/lab", "--follow-interval", "1")
    controller = idle.start_controller(*flags)
    idle.finish(workers, planes)
    assert [turn.node for turn in idle.sim.turns] == [plane, worker]
    ((first, stored),) = idle.stored(workers).items()
    base = {"kind": "kops", "config": config, "pin": kops.config_hash(config)}
    assert stored["base"] == base | {"secrets": {"dockerconfig": '{"auths": {}}'}}
    assert [found["base"] for found in idle.stored(planes).values()] == [base]
    assert "is already" in idle.fleet.run(f"fleet publish --group {workers} --store s3://{bucket}/lab")

    put("node", workers, config + "KubeletConfg: {}\n")
    controller.wait_for_log("not published")
    assert idle.status(workers)["target"] == first
    put("node", workers, kops_config(idle, SysctlParameters=["vm.swappiness=1"]))
    idle.expect_busy(worker)
    idle.finish(workers)

    idle.fleet.run(f"fleet revert --group {workers}")
    idle.finish(workers)
    controller.stop()
    controller = idle.start_controller(*flags)
    for times in (1, 2):
        put("control-plane", planes, kops_config(idle, SysctlParameters=[f"vm.swappiness={times}"]))
        controller.wait_for_log(f"{planes}: published", times)
    assert idle.status(workers)["target"] == first
    assert "auths" not in controller.log()
