"""`nodeupd prefetch`, as an image build runs it, and the first boot from such a disk."""

from observe import asset, differences, disk, images, join
from standins import Fault, kops
from standins.registry import Registry
from standins.token_join import stock_settings
from standins.worker import BOOT_CONFIG

CACHE = "/var/cache/nodeupd"
NODE_CONFIG = "/tmp/nodeupconfig.yaml"
# As in a chroot, systemd is out of reach.
PREFETCH = "unshare --mount sh -c 'mount -t tmpfs run /run && exec /opt/dist/nodeupd prefetch {}'"


def prefetch(worker, arguments):
    return worker.node.attempt(PREFETCH.format(arguments))


def test_first_boot_from_a_prefetched_disk_downloads_and_hashes_nothing(worker, cluster):
    node, registry = worker.node, worker.add(Registry(cluster.web_authority))
    proxy, extra = (registry.push(name, "1", cluster.release.images["pause"].file) for name in ("proxy", "extra"))
    worker.config["KubeProxy"]["image"] = proxy
    worker.configure(f'[images]\npull = ["{extra}"]\n')
    node.write(NODE_CONFIG, kops.render(worker.config))
    before = disk(worker)

    done = prefetch(worker, NODE_CONFIG)
    assert done.returncode == 0, done.stderr
    assert {"asset kubelet", f"image {proxy}", f"image {extra}"} <= set(done.stdout.splitlines())
    assert [path for path in differences(before, disk(worker)) if not path.startswith(CACHE)] == []
    assert worker.imds.requests == worker.aws.requests == worker.controller.requests == []
    assert node.run("find /var/lib/containerd -name uuid; ls -A /tmp | grep '^.tmp' || true") == ""
    assert not node.succeeds("pgrep --full 'containerd[.]sock'")

    # A boot that hashed this file would find it wrong, and fetch it again.
    node.run(f"""
        file=$(echo {CACHE}/*{asset(worker, "credential-provider")[1]}*/0)
        touch --reference $file /tmp/time; sed 's/exit 1/exit 2/' $file >/tmp/other; cat /tmp/other >$file
        touch --reference /tmp/time $file; grep -q 'exit 2' $file
    """)
    node.reboot()
    requests = len(worker.assets.requests), len(registry.requests)
    join(worker)
    assert {proxy, extra} <= set(images(worker))
    assert cluster.run_pod(worker.instance_id, "echo hello") == "hello\n"
    assert (len(worker.assets.requests), len(registry.requests)) == requests

    # With containerd running, that one gets the images. The damage is found, since a prefetch does hash.
    later = registry.push("later", "1", cluster.release.images["busybox"].file)
    node.write(NODE_CONFIG, kops.render(worker.config | {"warmPoolImages": [later]}))
    node.run(f"nodeupd prefetch {NODE_CONFIG}")
    assert later in images(worker)
    again = {worker.assets.url + request.path for request in worker.assets.requests[requests[0] :]}
    # The node has dropped kubectl, which a worker does not use.
    assert again == {asset(worker, role)[2] for role in ("credential-provider", "kubectl")}


def test_each_kind_of_source_and_each_failure(worker, cluster):
    node = worker.node

    def refusal(arguments):
        done = prefetch(worker, arguments)
        assert done.returncode == 1, done.stdout
        return done.stderr

    assert "nothing to fetch" in refusal("")
    worker.publish()
    assert "kops-controller" in refusal(BOOT_CONFIG)

    worker.use_store("file")
    worker.publish()
    worker.publish_config(kops.render(worker.config) + "# not what the boot config pins\n")
    assert "hash" in refusal(BOOT_CONFIG)
    assert worker.assets.requests == []

    worker.publish()
    worker.assets.spoil(Fault.WRONG_BYTES, "/runc")
    assert "runc" in refusal("--no-images")
    assert not node.succeeds(f"test -e {CACHE}/*{asset(worker, 'runc')[1]}-plain/index.json")
    worker.assets.recover()
    worker.assets.requests.clear()
    assert prefetch(worker, "--no-images").returncode == 0
    assert {request.path.rpartition("/")[2].partition(".")[0] for request in worker.assets.requests} == {"runc"}
    assert node.run("ls -A /var/lib/containerd") == ""

    # The settings alone, with a fact that only an instance has, and an image that the registry lacks.
    node.run(f"rm {BOOT_CONFIG}")
    registry = worker.add(Registry(cluster.web_authority))
    absent = f"{registry.address}:{registry.port}/absent:1"
    node.write("/etc/nodeupd/config.d/pull.toml", f'[images]\npull = ["{absent}"]\n')
    label = '[node.labels]\n"example.com/id" = "${fact.instance_id}"\n'
    node.write("/tmp/node.toml", label + stock_settings(cluster.release, worker.assets))
    done = prefetch(worker, "/tmp/node.toml")
    assert (done.returncode, absent in done.stderr) == (1, True), done.stderr
    assert f"image {kops.PAUSE_IMAGE}" in done.stdout.splitlines()
    assert worker.imds.requests == []
    assert not node.exists("/var/lib/nodeupd")
