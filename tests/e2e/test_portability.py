"""The static binary on systems whose C library and name services are not those that it was built with."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from observe import problems, wait_until_joined
from standins import Node
from standins.dns import name_server
from standins.testbed import debs
from standins.worker import BOOT_CONFIG
from test_distributions import CONTAINERD_UNIT

DEV_CACHE = Path(os.environ.get("NODEUPD_DEV_CACHE", "/var/cache/nodeupd-dev"))
OLD_GLIBC = DEV_CACHE / "glibc-2.28/x86_64-conda-linux-gnu/sysroot"
ASSETS = "assets.example.com"

# libnss_extrausers stands in for Flatcar's usrfiles: it too has accounts that /etc/passwd lacks.
FLATCAR = r"""
printf 'ID=flatcar\nVERSION_ID=4230.2.1\n' >/usr/lib/os-release
cp /opt/testbed/bin/{containerd,containerd-shim-runc-v2,ctr,runc} /usr/bin
systemctl daemon-reload
mkdir -p /var/lib/extrausers
echo 'vendor:x:2001:2002::/:/bin/false' >/var/lib/extrausers/passwd
echo 'vendors:x:2002:' >/var/lib/extrausers/group
cat >/etc/nsswitch.conf <<END
passwd: files extrausers sss systemd
group: files [SUCCESS=merge] extrausers sss systemd
hosts: files usrfiles resolve [!UNAVAIL=return] myhostname dns
END
rm -r /usr/bin/{apt,dpkg,rpm}* /var/lib/{apt,dpkg}
mount --bind /usr /usr
mount -o remount,bind,ro /usr
"""


def owned_file(path, owner, group):
    return f'[[file]]\npath = "{path}"\ncontent = ""\nowner = "{owner}"\ngroup = "{group}"\n'


def names_of(worker):
    cluster = worker.cluster
    return {
        f"api.internal.{cluster.name}": cluster.control_plane.address,
        f"kops-controller.internal.{cluster.name}": worker.controller.address,
        ASSETS: worker.assets.address,
    }


def unpack(node: Node, archiver: list[str], into: str):
    archive = subprocess.run(archiver, stdout=subprocess.PIPE, check=True).stdout
    node.run(f"mkdir -p {into}; tar -x --no-same-owner --keep-directory-symlink -C {into}", archive)


def test_a_node_like_flatcar_joins_by_dns(worker, cluster):
    node = worker.node
    (module,) = Path(debs("libnss-extrausers")).glob("libnss-extrausers_*.deb")
    unpack(node, ["dpkg-deb", "--fsys-tarfile", str(module)], "/")
    node.write("/etc/systemd/system/containerd.service", CONTAINERD_UNIT)
    node.run(FLATCAR)
    assert not node.succeeds("touch /usr/local/bin/x")
    worker.configure(owned_file("/etc/local", "daemon", "adm") + owned_file("/etc/vendor", "vendor", "vendors"))
    (assets,) = worker.config["Assets"].values()
    assets[:] = [asset.replace(worker.assets.address, ASSETS) for asset in assets]

    with name_server(names_of(worker)) as dns:
        node.run(f"sed -i /{cluster.name}/d /etc/hosts; echo nameserver {dns.address} >/etc/resolv.conf")
        node.run("install -D /etc/resolv.conf /run/systemd/resolve/resolv.conf")
        worker.publish()
        worker.install_as_nodeup()
        # Flatcar has /opt/bin on its PATH, and the test bed has not.
        node.run("mount -t tmpfs tmpfs /usr/local/sbin; ln -s /opt/bin/nodeupd /usr/local/sbin")
        assert problems(wait_until_joined(worker)) == []
        assert cluster.run_pod(worker.instance_id, "echo hello") == "hello\n"
        assert dns.asked() >= names_of(worker).keys()
    assert node.run("stat --format %u:%g /etc/local /etc/vendor").split() == ["1:4", "2001:2002"]


@pytest.mark.skipif(not OLD_GLIBC.is_dir(), reason="glibc 2.28 comes from conda-forge, and micromamba is not installed")
def test_users_and_hosts_are_found_in_a_root_with_glibc_2_28(worker):
    """A static glibc aborts if it loads this one's modules, as `compat` would have it do."""
    node, root = worker.node, "/srv/old"
    libraries = [str(path.relative_to(OLD_GLIBC)) for path in OLD_GLIBC.glob("lib64/*.so*")]
    unpack(node, ["tar", "-c", "-C", str(OLD_GLIBC), "usr/bin/getent", *libraries], root)
    assert "version 2.28" in node.run(f"chroot {root} /lib64/libc.so.6")
    worker.publish()
    source = worker.assets.put("/kube_env.yaml", node.read(BOOT_CONFIG).encode())
    files = owned_file("/etc/right", "app", "apps") + owned_file("/etc/wrong", "app", "apps")
    node.write(f"{root}/etc/nodeupd/config.toml", files)

    with name_server(names_of(worker)) as dns:
        node.run(rf"""
            cd {root}
            cp /opt/dist/nodeupd usr/bin
            cp --parents /etc/environment /etc/machine-id /etc/ssl/certs/ca-certificates.crt .
            printf 'ID=flatcar\nVERSION_ID=4230.2.1\n' >etc/os-release  # since it has no package manager
            printf 'passwd: compat files\ngroup: compat files\nhosts: files myhostname dns\n' >etc/nsswitch.conf
            printf 'root:x:0:0::/root:/bin/sh\napp:x:1234:1235::/:/bin/sh\n' >etc/passwd
            printf 'root:x:0:\napps:x:1235:\n' >etc/group
            echo nameserver {dns.address} >etc/resolv.conf
            install -m 644 -o 1234 -g 1235 /dev/null etc/right
            install -m 644 /dev/null etc/wrong
            for folder in dev proc run sys; do mkdir $folder; mount --rbind /$folder $folder; done
            mkdir var; ln -s ../run var/run
        """)
        assert node.run(f"chroot {root} /usr/bin/getent passwd app").startswith("app:x:1234:")
        by_name = source.replace(worker.assets.address, ASSETS)
        plan = json.loads(node.run(f"chroot {root} /usr/bin/nodeupd plan {by_name} --output json"))
        assert dns.asked() >= {ASSETS, f"kops-controller.internal.{worker.cluster.name}"}
    changes = {change["id"]: change["detail"] for change in plan["changes"]}
    assert "unit:kubelet.service" in changes
    assert "file:/etc/right" not in changes
    assert "owner 0:0 to app:apps" in changes["file:/etc/wrong"]
