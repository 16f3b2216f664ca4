"""The part of generated user data that installs nodeupd, where it takes a real machine to show."""

import email
import hashlib

from standins.testbed import DIST, REPOSITORY

SETTINGS = "# It's $(text).\n[daemon]\npoll_seconds = 7\n"


def test_bare_binary_is_installed_and_started_with_its_settings(worker):
    node, binary = worker.node, DIST / "nodeupd"
    url = worker.assets.put("/nodeupd", binary)
    node.write("/root/eksctl.yaml", (REPOSITORY / "examples/userdata/eksctl.yaml").read_text())
    node.write("/root/node.toml", SETTINGS)
    document = worker.shell(
        "/opt/dist/nodeupd userdata eks /root/eksctl.yaml --node-group web --format mime --settings /root/node.toml"
        f" --install-url {url} --install-sha256 {hashlib.sha256(binary.read_bytes()).hexdigest()}"
    )
    # cloud-init reads user data with this library.
    parts = email.message_from_string(document).walk()
    [script] = [part.get_payload(decode=True) for part in parts if part.get_content_type() == "text/x-shellscript"]
    node.write("/root/part-001", script, "700")

    # The second run replaces a program that is running.
    for _ in range(2):
        node.run("/root/part-001")
        worker.wait_for_status("the daemon", lambda status: status["daemonRunning"])
    node.run("cmp /usr/bin/nodeupd /opt/dist/nodeupd; systemctl is-enabled nodeupd; systemctl cat nodeupd-wait")
    settings = "/etc/nodeupd/config.d/50-user-data.toml"
    assert (node.read(settings), node.run(f"stat --format %a {settings}")) == (SETTINGS, "600\n")
