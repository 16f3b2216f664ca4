"""Ways in which EKS nodes have been lost, each tried on nodeadm's config phase. No kubelet runs."""

import base64
import gzip
import json
import threading
import tomllib

import pytest

from standins import Proxy, eks_images
from standins.eks import EksWorker, multipart, node_config

DESCRIBE = "ec2:DescribeInstances"
WRITTEN = "/etc/containerd /etc/kubernetes /etc/eks/kubelet /var/lib/kubelet/kubeconfig /etc/systemd/system.conf.d"


@pytest.fixture(scope="module")
def image(cluster):
    with EksWorker.start(cluster, "eks-faults") as worker:
        eks_images.add_programs(worker.node)
        yield worker


@pytest.fixture
def ec2(image):
    image.node.run(f"rm -rf {WRITTEN} /run/eks")
    image.imds.extra.clear()
    image.aws.recover()
    image.aws.requests.clear()
    return image


def configure(worker, user_data=None, **spec):
    """Run the config phase, and return all that it printed."""
    worker.imds.user_data = user_data or node_config(**{"cluster": worker.details} | spec).encode()
    return worker.node.run(f"{eks_images.CONFIG_PHASE} 2>&1")


def flags(worker):
    return worker.node.read("/etc/eks/kubelet/environment").replace('"', " ").split()


def kubelet_config(worker):
    return json.loads(worker.node.read("/etc/kubernetes/kubelet/config.json"))


def test_a_silent_ec2_call_is_cut_off_and_made_again(ec2):
    with ec2.aws.hold(DESCRIBE) as hold:

        def spare_the_rest():
            hold.wait()
            hold.match = "nothing"

        threading.Thread(target=spare_the_rest, daemon=True).start()
        configure(ec2)
        assert [request.status for request in ec2.aws.seen(DESCRIBE)] == [None, 200]
    assert f"--hostname-override={ec2.name}" in flags(ec2)


def test_the_name_is_ec2s_and_never_blank(ec2):
    instance = f"<item><instanceId>{ec2.instance_id}</instanceId><privateDnsName/></item>"
    reservations = f"<reservationSet><item><instancesSet>{instance}</instancesSet></item></reservationSet>"
    ec2.aws.fail(200, f"<DescribeInstancesResponse>{reservations}</DescribeInstancesResponse>", DESCRIBE, times=3)
    ec2.imds.extra["meta-data/local-hostname"] = "ip-10-0-0-1.corp.example"
    configure(ec2)
    assert len(ec2.aws.seen(DESCRIBE)) == 4
    assert f"--hostname-override={ec2.name}" in flags(ec2)


@pytest.mark.parametrize("step", [1, -1])
def test_limits_survive_karpenters_empty_containerd(ec2, step):
    limit = {"type": "RLIMIT_NOFILE", "soft": 1024, "hard": 2048}
    users = node_config(containerd={"baseRuntimeSpec": {"process": {"rlimits": [limit]}}})
    configure(ec2, multipart(*[users, node_config(cluster=ec2.details, containerd={})][::step]))
    assert json.loads(ec2.node.read("/etc/containerd/base-runtime-spec.json"))["process"]["rlimits"] == [limit]


def test_compression_changes_neither_the_files_nor_the_hash(ec2):
    def outcome(user_data):
        ec2.node.run(f"rm -rf {WRITTEN}")
        configure(ec2, user_data)
        files = ec2.node.run("grep -r '' /etc/containerd /etc/kubernetes /etc/eks/kubelet | sort")
        return files, json.loads(ec2.node.run("/opt/dist/nodeupd plan --output json"))["configHash"]

    config = node_config(cluster=ec2.details).encode()
    plain = outcome(multipart(config))
    assert outcome(gzip.compress(multipart(config))) == plain
    assert outcome(multipart(base64.b64encode(gzip.compress(config)))) == plain


@pytest.mark.parametrize("section", ["io.containerd.cri.v1.images", "io.containerd.grpc.v1.cri"])
def test_one_containerd_key_leaves_the_rest_of_its_section(ec2, section):
    configure(ec2, containerd={"config": f'[plugins."{section}"]\nmax_concurrent_downloads = 7\n'})
    # As containerd itself reads the file.
    images = tomllib.loads(ec2.node.run("containerd config dump"))["plugins"]["io.containerd.cri.v1.images"]
    assert images["max_concurrent_downloads"] == 7
    assert images["discard_unpacked_layers"]
    assert images["pinned_images"]["sandbox"] == eks_images.PAUSE_IMAGE


def test_a_reservation_for_pods_that_cannot_come_is_flagged(ec2):
    printed = configure(ec2, kubelet={"maxPodsExpression": "100000", "config": {"maxPods": 110}})
    assert all(word in printed for word in ("warning", "maxPodsExpression", f"{11 * 110 + 255} MiB"))


def test_a_bad_expression_does_not_stop_the_boot(ec2):
    assert "maxPodsExpression" in configure(ec2, kubelet={"maxPodsExpression": "1 +"})
    assert kubelet_config(ec2)["maxPods"] == 29


def test_a_new_instance_type_is_asked_about_or_gets_a_stated_default(ec2):
    identity = {"instanceId": ec2.instance_id, "region": "eu-west-1", "availabilityZone": "eu-west-1a"}
    ec2.imds.extra["dynamic/instance-identity/document"] = json.dumps(identity | {"instanceType": "z9.large"})
    ec2.imds.extra["meta-data/instance-type"] = "z9.large"
    card = "<networkCardIndex>0</networkCardIndex><maximumNetworkInterfaces>5</maximumNetworkInterfaces>"
    network = (
        "<maximumNetworkInterfaces>5</maximumNetworkInterfaces><ipv4AddressesPerInterface>9</ipv4AddressesPerInterface>"
        f"<defaultNetworkCardIndex>0</defaultNetworkCardIndex><networkCards><item>{card}</item></networkCards>"
    )
    item = f"<item><instanceType>z9.large</instanceType><networkInfo>{network}</networkInfo></item>"
    ec2.aws.fail(200, f"<Response><instanceTypeSet>{item}</instanceTypeSet></Response>", "InstanceTypes", times=1)
    configure(ec2)
    assert kubelet_config(ec2)["maxPods"] == 42

    ec2.aws.fail(403, "<Error><Code>UnauthorizedOperation</Code></Error>", "InstanceTypes")
    printed = configure(ec2)
    assert kubelet_config(ec2)["maxPods"] == 110
    assert all(word in printed for word in ("warning", "z9.large", "110"))


def test_an_ipv6_cluster_gets_ipv6_addresses(ec2):
    mac = ec2.imds.value("meta-data/mac")
    ec2.imds.extra[f"meta-data/network/interfaces/macs/{mac}/ipv6s"] = "2001:db8::7\n2001:db8::8"
    configure(ec2, cluster=ec2.details | {"cidr": "fd40:6404:f93b::/108"})
    assert kubelet_config(ec2)["clusterDNS"] == ["fd40:6404:f93b::a"]
    assert "--node-ip=2001:db8::7" in flags(ec2)


def test_the_first_call_uses_the_node_configs_proxy_and_its_login_stays_secret(ec2):
    proxy = ec2.add(Proxy("node", "s3cr3t@marker"))
    printed = configure(ec2, instance={"environment": {"default": {"HTTP_PROXY": proxy.login_url}}})
    assert {request.peer for request in ec2.aws.requests} == {proxy.address}
    assert proxy.address not in {request.peer for request in ec2.imds.requests}
    # As containerd and kubelet will.
    assert ec2.node.run("systemd-run --quiet --pipe printenv HTTP_PROXY") == f"{proxy.login_url}\n"
    assert "marker" not in printed + ec2.node.run("/opt/dist/nodeupd plan 2>&1; journalctl --sync; journalctl")
    assert ec2.node.run(f"stat --format %a {eks_images.CACHE}") == "600\n"


def test_a_node_that_moves_to_another_cluster_drops_its_old_certificate(ec2, cluster):
    certificate = "/var/lib/kubelet/pki/kubelet-server-current.pem"
    configure(ec2)
    ec2.node.write(certificate, "from the first cluster")
    configure(ec2, kubelet={"flags": ["--v=3"]})
    assert ec2.node.exists(certificate)
    other = base64.b64encode(cluster.web_authority.pem.encode()).decode()
    configure(ec2, cluster=ec2.details | {"certificateAuthority": other})
    assert not ec2.node.exists(certificate)


def test_a_bad_config_is_refused_with_its_place_and_nothing_is_written(ec2):
    ec2.imds.user_data = multipart(node_config(cluster=ec2.details), node_config(cluster={"cidr": "10.0.0/8"}))
    done = ec2.node.attempt("nodeadm init --skip run")
    assert done.returncode == 1
    assert all(word in done.stderr for word in ("part 2", "cidr"))
    assert not ec2.node.exists("/etc/kubernetes")


def test_check_and_dump_merge_their_sources_and_fall_back_on_the_cache(ec2):
    ec2.node.write("/tmp/parts/flags.yaml", node_config(kubelet={"flags": ["--v=4"]}))
    configure(ec2, kubelet={"flags": ["--v=3"]})
    both = "-c imds://user-data --config-source=file://parts"
    assert ec2.node.succeeds(f"cd /tmp; nodeadm config check {both}")
    assert ec2.node.attempt("nodeadm config check -c file:///tmp/parts").returncode == 1
    dumped = ec2.node.run(f"cd /tmp; nodeadm --development config dump {both} -o merged.json; cat merged.json")
    assert json.loads(dumped)["spec"]["kubelet"]["flags"] == ["--v=3", "--v=4"]

    ec2.imds.user_data = b"#!/bin/sh\n"
    assert "no config in chain" in ec2.node.attempt("nodeadm config dump").stderr
    cached = ec2.node.run(f"nodeadm config dump --config-cache {eks_images.CACHE}")
    assert json.loads(cached)["spec"]["kubelet"]["flags"] == ["--v=3"]


def test_the_run_phase_sets_up_disks_and_leaves_out_daemons_that_are_not_named(ec2):
    ec2.node.write(
        "/tmp/disks.yaml", node_config(cluster=ec2.details, instance={"localStorage": {"strategy": "RAID0"}})
    )
    ec2.node.run("cd /tmp; nodeadm init --daemon= -c file://disks.yaml")
    assert "no local NVMe disks" in ec2.node.run("journalctl --sync; journalctl --unit nodeupd-local-disks")
    assert [ec2.node.unit(unit, "InvocationID") for unit in ("containerd", "kubelet")] == ["", ""]
