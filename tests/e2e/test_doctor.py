"""One kops worker is broken in one way after another, and `status` and `doctor` must both give the true code."""

import socket
import time
from copy import deepcopy
from dataclasses import replace
from datetime import timedelta
from email.utils import formatdate

import pytest

from diagnosing import assert_broken, assert_joined, doctor_names, restart, states, wait_for_answer
from observe import NODEUPD_FOLDERS, codes, differences, disk, runs, set_mirrors
from standins import Proxy, wait_for
from standins.pki import Authority
from standins.worker import BOOT_CONFIG

CACHE = "/var/cache/nodeupd"
KEPT = "/etc/hosts /etc/environment /etc/resolv.conf"
CNI = "/etc/cni/net.d/10-lab.conflist"
DEADLINE = "[daemon]\nabandon_after_seconds = 1\n"


@pytest.fixture(scope="module")
def machine(cluster):
    with cluster.worker("doctor") as worker:
        worker.node.run(f"touch {KEPT}; tar -cPhf /root/kept.tar {KEPT}; mv {CNI} /root/cni")
        worker.join_scaling_group()
        worker.transition("InService")
        worker.install_deb()
        yield worker


@pytest.fixture
def worker(machine):
    """With its config in place and its daemon stopped. It is mended afterwards, so that it never gets to join."""
    boot, config, tls = deepcopy(machine.boot), deepcopy(machine.config), machine.controller.tls
    machine.node.run("systemctl stop nodeupd; rm -rf /var/lib/nodeupd/*.json /run/nodeupd/*.json")
    machine.publish()
    machine.transition("InService")
    machine.aws.completed.clear()
    yield machine
    machine.node.run("systemctl stop nodeupd; tar -xPf /root/kept.tar; rm -f /etc/nodeupd/config.toml")
    machine.node.attempt(f"umount {CACHE}")
    machine.boot, machine.config, machine.controller.tls, machine._put = boot, config, tls, None
    for stand_in in machine.stand_ins:
        vars(stand_in).pop("answer", None)
        stand_in.recover()
        stand_in.start()


def tell_time(stand_in, seconds_ahead):
    usual = stand_in.answer

    def answer(request):
        reply = usual(request)
        return replace(reply, headers=reply.headers | {"Date": formatdate(time.time() + seconds_ahead, usegmt=True)})

    stand_in.answer = answer


class Outdated(Authority):
    def issue(self, subject, key, lifetime, serves=()):
        return super().issue(subject, key, -lifetime / 30, serves)


# Each of these breaks the node, and gives the link, the code and any words that must be reported.


def no_metadata_service(worker):
    worker.imds.stop()
    return "metadata", "metadata-unreachable"


def no_instance_role(worker):
    worker.imds.fail(403, match="security-credentials")
    return "credentials", "credentials-unavailable", "role"


def clock_behind_a_bare_refusal(worker):
    worker.controller.fail(403, "failed to verify token")
    tell_time(worker.imds, 3600)
    return "clock", "clock-skew", "60 minutes behind"


def clock_so_far_ahead_that_certificates_have_run_out(worker):
    authority = Outdated(worker.cluster.authority.certificate, worker.cluster.authority.key)
    worker.controller.tls = authority.server_context(f"kops-controller.internal.{worker.cluster.name}")
    tell_time(worker.controller, -2 * 86400)
    return "clock", "clock-skew", "ahead of"


def name_server_that_refuses(worker):
    worker.node.run(f"sed -i /kops-controller/d /etc/hosts; echo nameserver {worker.imds.address} >/etc/resolv.conf")
    return "dns", "dns-failed", "kops-controller.internal", worker.imds.address


def proxy_that_refuses_its_login(worker):
    worker.use_store("https")
    worker.publish()
    proxy = worker.add(Proxy("node", "right"))
    worker.node.run(f"echo https_proxy={proxy.login_url.replace('right', 'wrong')} >>/etc/environment")
    return "proxy", "proxy-failed", "407"


def misspelt_setting(worker):
    worker.configure("[daemon]\npol_seconds = 5\n")
    return "config-source", "settings-invalid", "pol_seconds"


def malformed_boot_config(worker):
    worker.node.write(BOOT_CONFIG, "CloudProvider: aws\nClusterName: [unclosed\n")
    return "config-source", "config-invalid", BOOT_CONFIG


def config_that_is_not_the_pinned_one(worker):
    worker.publish_config(worker.publish_config() + "# edited\n")
    return "config-source", "config-hash-mismatch"


def controller_that_is_down(worker):
    worker.controller.stop()
    return "config-source", "controller-unreachable"


def store_that_denies_the_role(worker):
    worker.use_store("https")
    worker.publish()
    worker.stand_ins[-1].fail(403, "denied")
    return "config-source", "store-denied", "403"


def wrong_ca(worker):
    worker.boot["ConfigServer"]["CACertificates"] = Authority.create("earlier cluster").pem
    worker.publish()
    return "tls-trust", "controller-untrusted"


def full_disk(worker):
    worker.node.run(f"mkdir -p {CACHE}; mount -t tmpfs -o size=1m cache {CACHE}")
    return "disk", "disk-full", CACHE


def no_inodes(worker):
    worker.node.run(f"mkdir -p {CACHE}; mount -t tmpfs -o nr_inodes=2 cache {CACHE}")
    return "disk", "inodes-exhausted", CACHE


def download_with_a_bad_hash(worker):
    set_mirrors(worker, "kubelet", worker.assets.put("/other/kubelet", b"something else"))
    worker.publish()
    return "config-source", "asset-hash-mismatch", "kubelet"


@pytest.mark.parametrize(
    "spoil",
    [
        no_metadata_service,
        no_instance_role,
        clock_behind_a_bare_refusal,
        clock_so_far_ahead_that_certificates_have_run_out,
        name_server_that_refuses,
        proxy_that_refuses_its_login,
        misspelt_setting,
        malformed_boot_config,
        config_that_is_not_the_pinned_one,
        controller_that_is_down,
        store_that_denies_the_role,
        wrong_ca,
        full_disk,
        no_inodes,
        download_with_a_bad_hash,
    ],
)
def test_broken_before_anything_is_installed(worker, spoil):
    link, code, *words = spoil(worker)
    restart(worker)
    assert_broken(worker, link, code, *words)
    assert worker.aws.completed == []


def test_doctor_needs_no_daemon_and_tells_a_silent_name_server_from_what_it_blocks(worker):
    name_server_that_refuses(worker)
    with socket.socket(type=socket.SOCK_DGRAM) as silent:
        silent.bind((worker.imds.address, 53))
        found = states(doctor_names(worker, "dns", "dns-failed"))
    assert (found["metadata"], found["proxy"], found["kubelet"]) == ("ok", "skipped", "unchecked")


def test_doctor_says_that_nothing_was_applied_and_changes_nothing(worker):
    before, issued = disk(worker), len(worker.controller.issued)
    found = states(doctor_names(worker, "containerd", "not-applied"))
    assert (found["config-source"], found["tls-trust"], found["swap"]) == ("ok", "ok", "ok")
    assert differences(before, disk(worker)) == []
    assert len(worker.controller.issued) == issued


@pytest.mark.parametrize("reply", ['{"nodeConfig": null}', "{}"])
def test_a_controller_of_another_release_is_suspected_and_nothing_is_written(worker, reply):
    worker.controller.fail(200, reply, "config")
    before = disk(worker, NODEUPD_FOLDERS)
    restart(worker)
    status = assert_broken(worker, "config-source", "controller-reply-invalid", "nodeConfig")
    assert "another release" in status["problems"][0]["hint"]
    assert differences(before, disk(worker, NODEUPD_FOLDERS)) == []


def test_no_config_at_all(worker):
    worker.node.run(f"rm {BOOT_CONFIG}")
    restart(worker)
    assert_broken(worker, "config-source", "config-missing", BOOT_CONFIG, state="waiting")
    printed = worker.node.attempt("nodeupd doctor").stdout
    assert "The first broken link is config-source [config-missing]" in printed
    assert all(word in printed for word in ("Cause", "Next step", "could not check"))


def test_a_node_that_never_got_its_config_abandons_kops_hook(worker):
    worker.controller.stop()
    worker.configure(DEADLINE)
    restart(worker)
    assert wait_for_answer(worker, 1) == "ABANDON"
    worker.wait_for_problem("lifecycle-abandoned")
    assert_broken(worker, "config-source", "controller-unreachable")


def test_a_node_with_no_source_abandons_the_hook_of_its_settings(worker):
    worker.node.run(f"rm {BOOT_CONFIG}")
    hook = f'lifecycle_hook = "kops-warmpool"\nauto_scaling_group = "{worker.scaling_group}"\n'
    worker.configure(f"{DEADLINE}[aws]\n{hook}")
    restart(worker)
    assert wait_for_answer(worker, 1) == "ABANDON"


def test_a_missing_helper_is_named_on_the_console_too(worker):
    worker.config["packages"] = ["wanted"]
    worker.publish()
    worker.node.run("mv /usr/bin/apt-get /root")
    try:
        restart(worker)
        assert_broken(worker, "containerd", "program-missing", "apt-get")
        wait_for("the console", lambda: worker.node.succeeds("grep -a program-missing /dev/console"))
    finally:
        worker.node.run("systemctl stop nodeupd; mv /root/apt-get /usr/bin")


def replace_command(worker, unit, command):
    drop_in = f"[Service]\nType=simple\nExecStart=\n{command}\n"
    worker.node.write(f"/run/systemd/system/{unit}.service.d/test.conf", drop_in)


@pytest.fixture
def installed(worker):
    """For faults that show only once containerd and kubelet are started."""
    yield worker
    worker.node.run("""
        systemctl stop nodeupd
        systemctl stop kubelet || true
        umount /proc/swaps || true
        rm -rf /run/systemd/system/{containerd,kubelet}.service.d /etc/sysctl.d/zz-test.conf
        systemctl daemon-reload
    """)


def test_containerd_that_exits(installed):
    replace_command(installed, "containerd", "ExecStart=/bin/sh -c 'echo bad plugin; exit 1'")
    restart(installed)
    assert_broken(installed, "containerd", "containerd-down", "bad plugin")
    installed.node.run("systemctl stop nodeupd containerd")


def test_containerd_that_listens_late_is_waited_for_and_a_kubelet_that_exits_is_abandoned(installed):
    replace_command(installed, "containerd", "ExecStart=/bin/sh -c 'sleep 5; exec containerd'")
    replace_command(installed, "kubelet", "ExecStart=/bin/sh -c 'echo bad flag; exit 1'")
    installed.node.run("systemctl daemon-reload")
    restart(installed)
    first = installed.wait_for_status("a pass", lambda status: status["passes"])
    assert (first["passes"], codes(first)) == (1, ["kubelet-down", "unhealthy"])
    assert_broken(installed, "kubelet", "kubelet-down", "bad flag")
    installed.configure(DEADLINE)
    assert wait_for_answer(installed, 1) == "ABANDON"


def test_swap(installed):
    """A node cannot have swap of its own, so kubelet is shown a table that has some."""
    installed.node.write("/root/swaps", "Filename Type Size Used Priority\n/dev/vdb partition 1024 0 -2\n")
    installed.node.run("mount --bind /root/swaps /proc/swaps")
    restart(installed)
    assert_broken(installed, "swap", "swap-on", "/dev/vdb")


def test_cgroups(installed):
    if installed.node.exists("/sys/fs/cgroup/cgroup.controllers"):
        pytest.skip("a node has the host's kind of cgroups, and this needs v1")
    installed.configure("[kubelet.config]\nfailCgroupV1 = true\n")
    restart(installed)
    assert_broken(installed, "cgroups", "cgroups-unusable", "v1")


def test_a_sysctl_that_kubelet_refuses(installed):
    installed.node.write("/etc/sysctl.d/zz-test.conf", "vm.overcommit_memory = 0\n")
    installed.node.run("echo 0 >/proc/sys/vm/overcommit_memory")
    restart(installed)
    assert_broken(installed, "kernel-settings", "kernel-setting-wrong", "vm.overcommit_memory")


# From here on the node runs, and the tests follow one another.


def test_a_running_node_says_that_it_cannot_reach_the_api_server(machine):
    machine.publish()
    machine.node.run(f"sed -i 's/^{machine.cluster.control_plane.address} /{machine.imds.address} /' /etc/hosts")
    restart(machine)
    status = assert_broken(machine, "api-server", "api-server-unreachable", state="ready")
    assert (status["node"]["missing"], status["node"]["code"]) == ("api-server", "api-server-unreachable")
    assert status["node"]["registeredAt"] is None


def test_no_cni_leaves_the_node_ready_and_is_named(machine):
    machine.node.run("tar -xPf /root/kept.tar; systemctl restart kubelet")
    restart(machine)
    status = assert_broken(machine, "cni", "cni-missing", state="ready")
    assert (status["node"]["missing"], status["node"]["readyAt"]) == ("cni", None)
    assert status["node"]["registeredAt"]
    assert "registered, but not Ready; missing step: cni [cni-missing]" in machine.node.run("nodeupd status")


def test_once_mended_no_link_is_broken_with_or_without_the_daemon(machine):
    # containerd notices a write, and not a move from another folder.
    machine.node.run(f"cp /root/cni {CNI}")
    found = states(assert_joined(machine))
    assert {name for name, state in found.items() if state != "ok"} == {"proxy"}
    assert "cni-missing" not in codes(machine.status())

    times, running = machine.status()["node"], runs(machine)
    machine.node.run("systemctl stop nodeupd")
    assert "No link is broken" in machine.node.run("nodeupd doctor")
    machine.node.run("systemctl start nodeupd")
    assert machine.wait_for_status("the Node", lambda status: status["node"])["node"] == times
    assert runs(machine) == running


def test_a_node_that_has_been_in_service_never_abandons(machine):
    machine.node.run("systemctl stop nodeupd kubelet")
    replace_command(machine, "kubelet", "ExecStart=/bin/sh -c 'sleep 2; exit 1'")
    machine.node.run("systemctl daemon-reload; rm /var/lib/nodeupd/phases.json")
    machine.transition("InService")
    machine.aws.completed.clear()
    machine.configure(DEADLINE)
    restart(machine)
    # Finding that takes longer than the deadline.
    assert_broken(machine, "kubelet", "kubelet-down")
    assert machine.aws.completed == []
    machine.node.run("rm -r /run/systemd/system/kubelet.service.d; systemctl daemon-reload")
    assert wait_for_answer(machine, 1) == "CONTINUE"
    assert_joined(machine)


def test_a_certificate_that_is_running_out(machine):
    # Certificates are backdated by 48 hours, so this one is in the last fifth of its life.
    machine.age_certificate("kubelet-server", timedelta(hours=6))
    machine.configure("[fleet]\nrenew_certificates = false\n")
    machine.node.run("nodeupd apply || true")
    assert_broken(machine, "certificate-expiry", "certificate-expiring", "kubelet-server", state="ready")
