"""What an EC2 image brings: cloud-init's units, and on the EKS AMI the node's programs and nodeadm's units."""

import email
import gzip

from .testbed import Node

SCRIPTS = "/var/lib/cloud/scripts"
CACHE = "/run/eks/nodeadm/config.json"
INIT = f"/usr/bin/nodeadm init --config-cache {CACHE} --config-source imds://user-data"
CONFIG_PHASE = f"{INIT} --skip run"
RUN_PHASE = f"{INIT} --config-source file:///etc/eks/nodeadm.d/ --skip config"
PAUSE_IMAGE = "localhost/kubernetes/pause:latest"

# Each script runs in one boot only, and in order.
RUN_SCRIPTS = f"""#!/bin/bash
shopt -s nullglob
for script in {SCRIPTS}/*.due; do
    mv "$script" "${{script%.due}}"
    "${{script%.due}}" || exit
done
"""


def _unit(node: Node, name: str, text: str) -> None:
    node.write(f"/etc/systemd/system/{name}", text + "\n")


def _oneshot(order: str, command: str, target: str) -> str:
    service = f"Type=oneshot\nRemainAfterExit={target == 'cloud-init.target'}\nExecStart={command}"
    return f"[Unit]\n{order}\n[Service]\n{service}\n[Install]\nWantedBy={target}"


def add_cloud_init(node: Node, after_multi_user: bool) -> None:
    """Debian and Ubuntu run the scripts after multi-user.target. Takes effect with the next boot."""
    node.write("/usr/bin/cloud-init", RUN_SCRIPTS, "755")
    last = "After=cloud-init.service" + " multi-user.target" * after_multi_user
    _unit(node, "cloud-init.service", _oneshot("", "/bin/true", "cloud-init.target"))
    _unit(node, "cloud-final.service", _oneshot(last, "/usr/bin/cloud-init", "cloud-init.target"))
    _unit(node, "cloud-init.target", "[Unit]\nAfter=multi-user.target\n[Install]\nWantedBy=multi-user.target")
    node.run("systemctl enable cloud-init.service cloud-final.service cloud-init.target")


def hand_over_scripts(node: Node, user_data: bytes) -> None:
    """Take the scripts out of the user data with the parser that cloud-init uses, for the next boot."""
    message = email.message_from_bytes(gzip.decompress(user_data) if user_data[:2] == b"\x1f\x8b" else user_data)
    for number, part in enumerate(message.walk()):
        script = part.get_payload(decode=True)
        if part.get_content_type() == "text/x-shellscript" and isinstance(script, bytes):
            node.write(f"{SCRIPTS}/{number:03}.due", script, "700")


def add_programs(node: Node) -> None:
    """The programs and their units, as the AMI has them, with nodeupd in nodeadm's place."""
    node.run("""
        cp -s /opt/testbed/bin/{containerd*,ctr,kubelet} /usr/bin
        cp -s /opt/testbed/bin/runc /usr/sbin
        mkdir -p /opt/cni/bin /etc/eks/nodeadm.d /etc/eks/image-credential-provider
        cp -s /opt/testbed/cni/* /opt/cni/bin
        cp /bin/false /etc/eks/image-credential-provider/ecr-credential-provider
        kubelet --version >/etc/eks/kubelet-version.txt
        containerd --version >/etc/eks/containerd-version.txt
        cp /opt/dist/nodeupd /usr/bin/nodeadm
    """)
    service = "[Service]\nSlice=runtime.slice\nKillMode=process\nRestart=on-failure"
    kubelet = "EnvironmentFile=/etc/eks/kubelet/environment\nExecStart=/usr/bin/kubelet $NODEADM_KUBELET_ARGS"
    _unit(node, "containerd.service", f"{service}\nType=notify\nDelegate=yes\nExecStart=/usr/bin/containerd")
    _unit(node, "kubelet.service", f"[Unit]\nAfter=containerd.service\nWants=containerd.service\n{service}\n{kubelet}")


def make_ami(node: Node) -> None:
    """nodeadm's units have the order and the arguments that they have on the AMI."""
    add_programs(node)
    add_cloud_init(node, after_multi_user=False)
    config = _oneshot("Before=cloud-init.service", CONFIG_PHASE, "multi-user.target")
    after = "After=nodeadm-config.service cloud-final.service\nRequires=nodeadm-config.service"
    run = _oneshot(after, RUN_PHASE, "multi-user.target")
    _unit(node, "nodeadm-config.service", config)
    _unit(node, "nodeadm-run.service", run)
    node.write("/etc/sysctl.d/99-ami.conf", "vm.overcommit_memory=1\nkernel.panic=10\nkernel.panic_on_oops=1\n")
    node.run(f"""
        systemctl enable nodeadm-config nodeadm-run
        systemctl start containerd
        for image in /opt/testbed/images/*.tar; do ctr --namespace k8s.io images import "$image"; done
        ctr --namespace k8s.io images tag testbed.invalid/pause:1 {PAUSE_IMAGE}
        systemctl stop containerd
    """)
