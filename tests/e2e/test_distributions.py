"""What only other distributions need, on a Debian node that is dressed up as one."""

from observe import join, runs

CONTAINERD_UNIT = """\
[Service]
Type=notify
ExecStart=/usr/bin/containerd
Delegate=yes
KillMode=process
"""


def mount_options(worker, path):
    return worker.node.run(f"findmnt --noheadings --output VFS-OPTIONS --mountpoint {path}").split()[-1].split(",")


def test_container_os_gets_places_to_run_programs_from(worker):
    node = worker.node
    node.write("/etc/systemd/system/containerd.service", CONTAINERD_UNIT)
    node.run(r"""
        printf 'ID=cos\nVERSION_ID=121\n' >/usr/lib/os-release
        cp /opt/testbed/bin/{containerd,containerd-shim-runc-v2,ctr,runc} /usr/bin
        mkdir -p /var/lib/toolbox/kops/conf /mnt/stateful_partition
        systemctl daemon-reload
    """)
    worker.publish()
    node.run("mv /opt/kops/conf/kube_env.yaml /var/lib/toolbox/kops/conf")
    worker.install_deb()
    worker.wait_for_state("ready")
    worker.cluster.wait_until_ready(worker.instance_id)

    assert "ro" in mount_options(worker, "/opt")
    assert {"rw", "nosuid", "nodev"} <= set(mount_options(worker, "/opt/cni/bin"))
    node.run("test -x /mnt/stateful_partition/opt/cni/bin/bridge; test -x /home/kubernetes/bin/kubelet")

    def mounts():
        return node.run("grep -E ' /(opt|home)' /proc/self/mountinfo")

    before = (mounts(), runs(worker))
    assert worker.reload()["state"] == "ready"
    assert (mounts(), runs(worker)) == before


def test_files_are_labelled_before_units_start_where_selinux_is_on(worker):
    """No policy can be loaded here, so this shows only what restorecon is asked to do, and when."""
    node = worker.node
    spy = '#!/bin/sh\nsystemctl --quiet is-active containerd || printf "%s\\n" "$@" >>/run/labelled\n'
    node.write("/usr/local/sbin/restorecon", spy, "755")
    node.run("""
        mkdir -p /run/sys-fs/{cgroup,selinux}; touch /run/sys-fs/selinux/enforce
        mount --rbind /sys/fs/cgroup /run/sys-fs/cgroup; mount --rbind /run/sys-fs /sys/fs
    """)
    join(worker)

    labelled = set(node.read("/run/labelled").splitlines())
    assert {
        "/usr/bin/containerd",
        "/usr/local/bin/kubelet",
        "/var/lib/kubelet/kubeconfig",
        "/srv/kubernetes",
    } <= labelled
    assert node.run("stat --format %h /usr/local/bin/kubelet").strip() == "1", "a link would share the cache's label"
