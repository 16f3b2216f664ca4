"""The kernel, disks, packages and the system bus, with the real tools."""

import base64
import re

import pytest

from local_apt import APT_TOOLS, LOCAL_SOURCE
from observe import join, launch, wait_until_joined
from standins import FileServer, wait_for
from standins import testbed as bed

DISK = "/dev/vdb"
TOOLS = "dnf,createrepo-c,gpg-agent"
SYSCTLS = {"vm.max_map_count": "262144", "vm.dirty_ratio": "17", "net.ipv4.ip_local_port_range": "20000\t50000"}


@pytest.fixture
def worker(cluster):
    with cluster.worker("engine") as fresh:
        yield fresh


@pytest.fixture
def vm(cluster):
    with cluster.worker("engine-vm", vm=True) as fresh:
        yield fresh


def install_tools(worker):
    bed.testbed("cp", worker.node.name, bed.debs(TOOLS), "/srv/debs")
    worker.node.run("apt-get install --yes --allow-downgrades --no-install-recommends /srv/debs/*/*.deb")


def spy_on(worker, *programs):
    """Log each run of these programs. Gives a function that reads the log."""
    for program in programs:
        script = f'#!/bin/sh\necho "{program} $*" >>/run/spied\nexec /usr/bin/{program} "$@"\n'
        worker.node.write(f"/usr/local/sbin/{program}", script, "755")
    worker.node.run("touch /run/spied")
    return lambda: worker.node.read("/run/spied").splitlines()


def test_more_units_than_the_bus_allows_calls_at_once_are_started_and_removed(worker):
    count, manifest = 140, "Type=oneshot\nRemainAfterExit=yes\nExecStart=/bin/true"
    worker.use_store("https")
    worker.config["Hooks"] = [[{"name": f"many-{number}", "manifest": manifest} for number in range(count)], None]
    join(worker, pin=False)

    def active():
        return len(worker.node.run("systemctl list-units --quiet --state active 'many-*'").splitlines())

    wait_for("every hook to run", lambda: active() == count)
    worker.config["Hooks"] = [None, None]
    worker.publish_config()
    worker.node.run("nodeupd apply")
    assert active() == 0


def test_apt_installs_what_is_missing_at_once_and_otherwise_is_not_run(worker):
    node = worker.node
    node.run(rf"""{APT_TOOLS}
        mkdir -p one/{{etc,usr/share,DEBIAN}}
        echo theirs | tee one/etc/one.conf one/etc/seen.conf one/usr/share/one
        printf '/etc/one.conf\n/etc/seen.conf\n' >one/DEBIAN/conffiles
        echo earlier >/etc/seen.conf
        deb one 'Recommends: extra\n'; deb two 'Provides: virtual\n'; deb extra; index; {LOCAL_SOURCE}
    """)
    worker.config["packages"] = ["one", "virtual"]
    paths = ["/etc/one.conf", "/usr/share/one"]
    worker.config["FileAssets"] = [
        {"name": f"file{n}", "path": path, "content": "ours"} for n, path in enumerate(paths)
    ]
    runs = spy_on(worker, "apt-get")
    join(worker)

    assert [run.split()[-1] for run in runs()] == ["update", "virtual"]
    assert node.succeeds("dpkg --status one two")
    assert not node.succeeds("dpkg --status extra")
    assert [node.read(path) for path in [*paths, "/etc/seen.conf"]] == ["ours", "ours", "earlier\n"]

    node.run("systemctl restart nodeupd")
    worker.shell("nodeupd apply")
    assert len(runs()) == 2


def test_apt_waits_for_the_lock_and_finishes_what_its_holder_left(worker):
    node = worker.node
    node.run(rf"""{APT_TOOLS}
        mkdir -p slow/DEBIAN
        printf '#!/bin/sh\ntest -e /run/locked || {{ touch /run/locked; sleep inf; }}\n' >slow/DEBIAN/postinst
        chmod 755 slow/DEBIAN/postinst
        deb slow; deb wanted; index; {LOCAL_SOURCE}
    """)
    worker.install_deb()
    node.run("systemd-run --unit holder dpkg -i /srv/apt/slow.deb; until test -e /run/locked; do sleep 0.1; done")
    runs = spy_on(worker, "apt-get")
    worker.config["packages"] = ["wanted"]
    worker.publish()
    worker.wait_for_status("the lock", lambda status: "holds /var/lib/dpkg/lock" in str(status["waitingFor"]))
    assert runs() == []

    node.run("systemctl kill --signal KILL holder")
    wait_until_joined(worker)
    assert node.run("dpkg-query --show --showformat '${db:Status-Status} ' wanted slow") == "installed " * 2


def test_a_transaction_outlives_the_daemon_and_an_unknown_package_is_named(worker):
    node = worker.node
    node.run(rf"""{APT_TOOLS}
        mkdir -p slow/DEBIAN
        printf '#!/bin/sh\necho run >>/run/runs\nuntil test -e /run/go; do echo .; sleep 0.1; done\n' \
            >slow/DEBIAN/postinst
        chmod 755 slow/DEBIAN/postinst
        deb slow; index; {LOCAL_SOURCE}
    """)
    worker.config["packages"] = ["unheard-of"]
    launch(worker)
    assert "Unable to locate package unheard-of" in worker.wait_for_problem("package-failed")["message"]

    worker.config["packages"] = ["slow"]
    worker.publish()
    node.run("until test -e /run/runs; do sleep 0.1; done; systemctl restart nodeupd; touch /run/go")
    wait_until_joined(worker)
    assert node.read("/run/runs") == "run\n"


def test_an_apt_source_gets_a_key_of_its_own(worker, cluster):
    """gVisor's two sites are one stand-in, with a repository that is signed here."""
    node = worker.node
    install_tools(worker)
    index = f"main/binary-{node.run('dpkg --print-architecture').strip()}/Packages"
    node.run(rf"""{APT_TOOLS}
        deb runsc; index; cd /srv/apt; base64 runsc.deb >deb.txt; : >/etc/apt/sources.list
        gpg --batch --passphrase '' --quick-generate-key test ed25519; gpg --armor --export >key
        {{
            echo 'Suite: release'; echo "Date: $(date -uR)"; echo 'SHA256:'
            echo " $(sha256sum <Packages | cut -c -64) $(stat -c %s Packages) {index}"
        }} | gpg --clearsign >InRelease
    """)
    site = FileServer()
    site.port = 443
    worker.add(site).tls = cluster.web_authority.server_context("gvisor.dev", "storage.googleapis.com")
    node.run(f"echo {site.address} gvisor.dev storage.googleapis.com >>/etc/hosts")
    site.put("/archive.key", b"<html>Please log in</html>")
    site.put("/gvisor/releases/dists/release/InRelease", node.read("/srv/apt/InRelease").encode())
    site.put(f"/gvisor/releases/dists/release/{index}", node.read("/srv/apt/Packages").encode())
    site.put("/gvisor/releases/runsc.deb", base64.b64decode(node.read("/srv/apt/deb.txt")))
    worker.config["GVisor"] = {"enabled": True}
    launch(worker)
    assert "not an OpenPGP public key" in worker.wait_for_problem("package-failed")["message"]
    assert not node.exists("/etc/apt/sources.list.d/gvisor.list")

    site.put("/archive.key", node.read("/srv/apt/key").encode())
    node.run("systemctl reload nodeupd")
    wait_until_joined(worker)
    assert node.succeeds("dpkg --status runsc")
    assert "signed-by=/etc/apt/keyrings/nodeupd-gvisor.asc" in node.read("/etc/apt/sources.list.d/gvisor.list")


def test_dnf_installs_what_is_missing_at_once_and_otherwise_is_not_run(worker):
    """Debian's own dnf, on a node that calls itself Rocky Linux."""
    node = worker.node
    install_tools(worker)
    node.run(r"""
        printf 'ID=rocky\nVERSION_ID=9.4\n' >/usr/lib/os-release
        mkdir -p /etc/{rpm,dnf/vars,yum.repos.d} /srv/rpm
        echo '%_dbpath /var/lib/rpm' >/etc/rpm/macros; echo 9 >/etc/dnf/vars/releasever
        printf '[local]\nname=local\nbaseurl=file:///srv/rpm\ngpgcheck=0\n' >/etc/yum.repos.d/local.repo
    """)
    worker.config["packages"] = ["one", "virtual"]
    worker.publish()
    plan = worker.shell("/opt/dist/nodeupd plan --output json")
    base = sorted(set(re.findall(r'"package:([^"]+)"', plan)) - {"one", "virtual"})
    assert "logrotate" in base
    node.run(rf"""
        cd /tmp
        pack() {{
            printf 'Name: %s\nVersion: 1\nRelease: 1\nSummary: test\nLicense: none\nBuildArch: noarch\n%s\n' "$@" >spec
            printf '%%description\n%%files\n' >>spec
            rpmbuild --quiet -bb --define '_rpmdir /srv/rpm' spec
        }}
        pack base 'Provides: {" ".join(base)}'
        pack one 'Recommends: extra'; pack two 'Provides: virtual'; pack extra ''
        createrepo_c /srv/rpm; rpm --install /srv/rpm/noarch/base-*
    """)
    runs = spy_on(worker, "dnf", "rpm")
    join(worker)

    assert [run.split()[-2:] for run in runs() if run.startswith("dnf")] == [["one", "virtual"]]
    before = runs()
    node.run("systemctl restart nodeupd")
    worker.shell("nodeupd apply")
    assert runs() == before
    assert sorted(node.run("rpm --query --all --queryformat '%{NAME} '").split()) == ["base", "one", "two"]

    node.run("rpm --erase one")
    worker.shell("nodeupd apply")
    assert node.succeeds("rpm --query one")


def assert_kernel_and_disk(node):
    assert node.run("lsmod | grep -cE '^(overlay|br_netfilter) '") == "2\n"
    for key, value in {**SYSCTLS, "net.bridge.bridge-nf-call-iptables": "1"}.items():
        assert node.run(f"sysctl --values {key}").strip() == value
    source, kind, label, options = node.run("findmnt --noheadings --output SOURCE,FSTYPE,LABEL,OPTIONS /data").split()
    assert (source, kind, label) == (DISK, "ext4", "scratch")
    assert "noatime" in options.split(",")


@pytest.mark.vm
def test_kernel_and_disks_on_a_machine_of_its_own(vm):
    node = vm.node
    volume = {"device": DISK, "path": "/data", "filesystem": "ext4"}
    vm.config["VolumeMounts"] = [{**volume, "formatOptions": ["-L", "scratch"], "mountOptions": ["noatime"]}]
    vm.config["SysctlParameters"] = [f"{key} = {value}" for key, value in SYSCTLS.items()]
    vm.config["SysctlParameters"].append("net.bridge.bridge-nf-call-iptables = 1")

    def contents():
        return node.run(f"head -c 4M {DISK} | sha256sum")

    def refusal(words):
        vm.wait_for_status(words, lambda now: any(words in problem["message"] for problem in now["problems"]))
        assert DISK in vm.wait_for_problem("volume-has-data")["message"]
        assert node.unit("kubelet", "ActiveState") == "inactive"

    node.run(f"mkfs.xfs -q {DISK}")
    before = contents()
    launch(vm)
    refusal("holds xfs")
    assert contents() == before

    # The daemon is stopped for this, or it would rightly format the disk while it is blank.
    partition = r"\0\0\0\0\203\0\0\0\0\10\0\0\0\0\1\0"
    node.run(rf"""
        systemctl stop nodeupd; wipefs --all {DISK}
        printf '{partition}' | dd of={DISK} bs=1 seek=446; printf '\125\252' | dd of={DISK} bs=1 seek=510
    """)
    before = contents()
    node.run("systemctl start nodeupd")
    refusal("partition table")
    assert contents() == before

    node.run(f"wipefs --all {DISK}; systemctl reload nodeupd")
    wait_until_joined(vm)
    assert_kernel_and_disk(node)

    node.run("echo precious >/data/file; nodeupd pause; systemctl stop kubelet containerd; umount /data")
    node.run("nodeupd resume")
    vm.wait_for_state("ready")
    assert node.read("/data/file") == "precious\n"

    # All of it comes back at boot even without the daemon, which then finds nothing to do.
    node.run("systemctl disable nodeupd")
    node.reboot()
    node.run("systemctl is-system-running --wait || true")
    assert_kernel_and_disk(node)
    kubelet = node.unit("kubelet", "InvocationID")
    node.run("systemctl start nodeupd")
    wait_until_joined(vm)
    assert node.read("/data/file") == "precious\n"
    assert node.unit("kubelet", "InvocationID") == kubelet != ""
