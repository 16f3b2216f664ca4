"""Servers, mirrors and proxies that misbehave."""

import io
import tarfile
from hashlib import sha256

from observe import asset, asset_list, join, launch, problems, set_mirrors, wait_until_joined
from standins import Fault, FileServer, Proxy, kops
from standins.controller import Controller
from standins.pki import Authority
from standins.worker import BOOT_CONFIG


def another_controller(worker, authority=None):
    real = worker.controller
    other = worker.add(Controller("other", authority or real.authority, real.verifier, real.is_ready))
    other.documents = real.documents
    return other


def test_every_server_is_tried_and_every_error_reported(worker, cluster):
    down, broken, silent = (another_controller(worker) for _ in range(3))
    # The node trusts this authority for downloads, but must not for kops-controller.
    foreign = another_controller(worker, cluster.web_authority)
    servers = [down, broken, foreign, silent]
    worker.boot["ConfigServer"]["servers"] = [f"{server.url}/" for server in servers]
    down.stop()
    broken.fail(500, "internal error")
    silent.fail(503, "not yet")
    launch(worker)

    def all_named(status):
        text = " ".join(problem["message"] for problem in status["problems"])
        return all(word in text for word in (*(server.address for server in servers), "500", "503", "certificate"))

    worker.wait_for_status("an error for each server", all_named)
    with silent.hold():
        worker.boot["ConfigServer"]["servers"].append(f"{worker.controller.url}/")
        worker.publish()
        assert problems(wait_until_joined(worker)) == []
    assert foreign.requests == []


def test_controller_with_another_ca_gets_no_token(worker, cluster):
    worker.boot["ConfigServer"]["CACertificates"] = Authority.create("earlier cluster").pem
    launch(worker)
    worker.wait_for_problem("controller-untrusted")
    assert worker.controller.requests == []

    worker.boot["ConfigServer"]["CACertificates"] = cluster.authority.pem
    worker.controller.fail(200, '{"Certs": {}, "nodeConfig": null}', "config")
    worker.publish()
    assert "nodeConfig" in worker.wait_for_problem("controller-reply-invalid")["message"]
    worker.controller.recover()
    wait_until_joined(worker)


def test_boot_config_by_url_with_services_that_come_up_late(worker):
    worker.publish()
    worker.node.run(f"rm {BOOT_CONFIG}")
    server = worker.https_server()
    url = server.put("/kube_env.yaml", kops.render(worker.boot).encode())
    server.fail(503, times=2)
    worker.imds.fail(500, times=2)
    worker.controller.fail(500, "internal error", "certificates", times=2)
    worker.install_as_nodeup(url)
    wait_until_joined(worker)


def test_cluster_without_dns_is_found_through_hosts_entries(worker, cluster):
    worker.node.run(f"sed -i /{cluster.name}/d /etc/hosts")
    worker.boot["APIServerIPs"] = [cluster.control_plane.address, worker.controller.address]
    worker.boot["ConfigServer"]["servers"] = [f"{worker.controller.url}/"]
    worker.config["usesNoneDNS"] = True
    join(worker)
    assert worker.node.run(f"getent hosts {worker.node.name}").split()[0] == worker.node.address


def test_bad_mirrors_are_passed_over_and_transfers_resume(worker):
    bad, dead = worker.add(FileServer()), worker.add(FileServer())
    dead.stop()
    programs = worker.cluster.release.programs
    for role, fault in (("kubelet", Fault.WRONG_BYTES), ("cni", Fault.WRONG_BYTES), ("runc", Fault.MISSING)):
        path = f"/{programs[role].file.name}"
        bad.spoil(fault, path)
        set_mirrors(worker, role, dead.url + path, bad.put(path, programs[role].file), asset(worker, role)[2])
    worker.assets.invites_parts = False
    worker.assets.spoil(Fault.STALL, "/containerd", times=1)
    worker.assets.spoil(Fault.CUT, "/runc", times=1)
    join(worker)

    assert all(bad.seen(name) for name in ("/kubelet", "/cni", "/runc"))
    for name in ("/containerd", "/runc"):
        assert [request.status for request in worker.assets.seen(name)] == [200, 206]
    for installed, original in (
        ("/usr/local/bin/kubelet", "bin/kubelet"),
        ("/usr/bin/containerd", "bin/containerd"),
        ("/usr/sbin/runc", "bin/runc"),
        *((f"/opt/cni/bin/{name}", f"cni/{name}") for name in worker.node.run("ls /opt/testbed/cni").split()),
    ):
        worker.node.run(f"cmp {installed} /opt/testbed/{original}")


def test_assets_arrive_side_by_side_and_wrong_bytes_are_never_installed(worker):
    worker.assets.spoil(Fault.WRONG_BYTES, "/kubelet")
    with worker.assets.hold("/kubelet") as first, worker.assets.hold("/containerd") as second:
        launch(worker)
        first.wait()
        second.wait()
    assert asset(worker, "kubelet")[1] in worker.wait_for_problem("asset-hash-mismatch")["message"]
    assert not worker.node.exists("/usr/local/bin/kubelet")
    assert not worker.node.exists("/opt/cni/bin/kubelet")
    worker.assets.recover()
    wait_until_joined(worker)


def test_archive_cannot_write_outside_its_folder(worker):
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz") as tar:
        tar.addfile(tarfile.TarInfo("../" * 8 + "root/outside"))
    position, _, url = asset(worker, "cni")
    url = worker.assets.put(f"/odd/{url.rpartition('/')[2]}", archive.getvalue())
    asset_list(worker)[position] = f"{sha256(archive.getvalue()).hexdigest()}@{url}"
    launch(worker)
    worker.wait_for_problem("archive-invalid")
    assert not worker.node.exists("/root/outside")


def test_proxy_carries_everything_but_metadata_and_kops_controller(worker):
    password = "pr0xy:p@ss/word"
    proxy = worker.add(Proxy("node", password))
    secure = worker.https_server()
    set_mirrors(worker, "kubelet", secure.put("/kubelet", worker.cluster.release.programs["kubelet"].file))
    worker.join_scaling_group()
    worker.transition("InService")
    # Only kubelet's way to the API server is excluded; the daemon has to spare the rest by itself.
    variables = (
        f"http_proxy={proxy.login_url}\nhttps_proxy={proxy.login_url}\nno_proxy=api.internal.{worker.cluster.name}"
    )
    worker.node.run(f"echo '{variables}' >>/etc/environment")
    proxy.fail(407)
    launch(worker)
    worker.wait_for_problem("proxy-failed")
    output = worker.node.attempt("nodeupd status; nodeupd status --output json").stdout
    proxy.recover()
    wait_until_joined(worker)

    def peers(requests):
        return {request.peer for request in requests}

    assert peers(worker.assets.requests) == peers(secure.requests) == {proxy.address}
    assert peers(worker.aws.seen("autoscaling:")) == {proxy.address}
    assert any(b"NumberOfBytes" in request.body for request in proxy.requests)
    assert peers(worker.imds.requests) == peers(worker.controller.requests) == {worker.node.address}
    output += worker.shell("nodeupd plan 2>&1; journalctl --all --output export --unit nodeupd")
    assert "pr0xy" not in output
