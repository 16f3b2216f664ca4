"""Local disks, on a machine with a kernel of its own. Loop devices stand in for the NVMe disks."""

import pytest

from standins import Node
from standins.testbed import DIST, debs

LINK = "/dev/disk/by-id/nvme-Amazon_EC2_NVMe_Instance_Storage_AWS"
FOLDERS = "/var/lib/kubelet /var/log/pods /var/lib/containerd /var/lib/soci-snapshotter-grpc"

# Unpacked by hand, since the package would rebuild the initramfs.
INSTALL_MDADM = """
dpkg-deb --extract /opt/debs/mdadm_*.deb /tmp/mdadm
cp /tmp/mdadm/sbin/mdadm /usr/sbin; cp /tmp/mdadm/lib/udev/rules.d/* /etc/udev/rules.d; udevadm control --reload
"""
SHUT_DOWN = f"""
for path in {FOLDERS} /mnt/k8s-disks/* /mnt/other/*; do umount --quiet $path || true; done
udevadm settle; mdadm --stop --scan
"""


def new_disks(count):
    """As after a stop and a start."""
    return f"""
        losetup --detach-all; udevadm settle; rm -f {LINK}* /var/tmp/disk*
        for number in $(seq {count}); do
            truncate --size 320M /var/tmp/disk$number
            ln -s $(losetup --find --show /var/tmp/disk$number) {LINK}$number
        done
    """


@pytest.fixture(scope="module")
def vm():
    with Node.boot("disks-vm", f"{DIST}:/opt/dist", f"{debs('mdadm')}:/opt/debs", command="vm") as node:
        node.run("ln -s /opt/dist/nodeupd /usr/bin/nodeupd")
        assert "no local NVMe disks" in node.run("nodeupd local-disks raid0")
        assert "[disk-failed]: mdadm is not installed" in refusal(node, "raid0", new_disks(2))
        node.run(INSTALL_MDADM)
        yield node


def refusal(node, strategy, before=""):
    """The message of a set-up that must fail, and must leave the start of every disk as it was."""
    digest = f"head -c 2M {LINK}* | cksum"
    return node.run(f"""
        {before}
        old=$({digest})
        if nodeupd local-disks {strategy} 2>&1; then exit 1; fi
        [[ $old == "$({digest})" ]]
    """)


def mounted(node, script, paths):
    """Run a script, and give the device and the file system of each path that is then a mount point."""
    report = f"for path in {paths}; do findmnt -nv -o SOURCE,FSTYPE --mountpoint $path || echo; done"
    return [tuple(line.split()) for line in node.run(f"exec 3>&1 >&2\n{script}\nexec >&3; {report}").splitlines()]


@pytest.mark.vm
def test_an_array_takes_the_folders_outlasts_a_reboot_and_is_rebuilt_when_blank(vm):
    first = f"""
        {new_disks(2)}
        mkdir -p /var/lib/containerd; echo image >/var/lib/containerd/from-the-image
        printf '[Service]\\nWorkingDirectory=/var/lib/containerd\\nExecStart=sleep inf' \\
            >/etc/systemd/system/containerd.service
        systemctl start containerd
        nodeupd local-disks raid0 --no-bind-soci
        until systemctl is-active containerd; do sleep 0.1; done
        echo precious >/proc/$(systemctl show --value --property MainPID containerd)/cwd/written
    """
    array, *binds, soci = mounted(vm, first, f"/mnt/k8s-disks/0 {FOLDERS}")
    assert array[0].startswith("/dev/md")
    assert (array[1], binds, soci) == ("xfs", [array] * 3, ())

    again = f"""
        run=$(systemctl show --property InvocationID containerd)
        nodeupd local-disks raid0 --no-bind-soci >&2
        [[ $run == $(systemctl show --property InvocationID containerd) ]]
        systemctl stop containerd
        {SHUT_DOWN}
        nodeupd local-disks raid0 >&2
        cat /var/lib/containerd/*
    """
    assert vm.run(again) == "image\nprecious\n"
    assert "part of a raid0 array" in refusal(vm, "raid10")

    blank = (
        f"{SHUT_DOWN}{new_disks(4)} nodeupd local-disks raid10 >&2; cat /var/lib/containerd/* /sys/block/md*/md/level"
    )
    assert vm.run(blank) == "image\nraid10\n"


@pytest.mark.vm
def test_disks_that_hold_data_are_never_formatted(vm):
    assert "needs 4 disks" in refusal(vm, "raid10", SHUT_DOWN + new_disks(2))
    assert "holds ext4" in refusal(vm, "raid0", f"mkfs.ext4 -q {LINK}2")
    assert "holds ext4" in refusal(vm, "mount")


@pytest.mark.vm
def test_separate_disks_keep_their_numbers_and_their_data_and_one_in_use_is_passed_over(vm):
    script = f"""
        {SHUT_DOWN}{new_disks(3)}
        mdadm --create /dev/md/own --run --force --level 0 --raid-devices 1 {LINK}1
        mkfs.ext4 -q /dev/md/own; mount --mkdir /dev/md/own /mnt/own
        nodeupd local-disks mount --dir /mnt/other
        echo precious >/mnt/other/2/file; umount /mnt/other/2
        nodeupd local-disks mount --dir /mnt/other
        grep precious /mnt/other/2/file
    """
    disks = mounted(vm, script, "/mnt/other/1 /mnt/other/2 /var/lib/kubelet")
    assert disks == [*((device, "xfs") for device in vm.run(f"realpath {LINK}[23]").split()), ()]
