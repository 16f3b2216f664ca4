"""Which kops release a node follows. The config of these workers could be from 1.35 or 1.36."""

import gzip

from nodeup import user_data
from observe import join


def chosen(worker):
    """The release and the reason, which both forms of `status` must give."""
    choice = worker.wait_for_state("ready")["kopsRelease"]
    text = " ".join(worker.node.run("nodeupd status").split())
    assert choice["release"] in text
    assert choice["reason"] in text
    return choice["release"], choice["reason"]


def has_old_flags(worker):
    """Up to 1.35 kubelet gets its settings as flags, and from 1.36 in its config file."""
    command_line = worker.node.run(f"xargs -0 </proc/{worker.node.unit('kubelet', 'MainPID')}/cmdline")
    return "--cluster-domain=cluster.local" in command_line


def test_user_data_gives_the_release_and_a_setting_overrides_it(worker):
    # The two releases write different versions of containerd's config, and this test needs no pod.
    del worker.config["containerdConfig"]["configAdditions"]
    worker.imds.user_data = gzip.compress(user_data("1.35.2"))
    join(worker)
    assert chosen(worker) == ("1.35.2", "from the nodeup URL in the user data")
    assert has_old_flags(worker)

    # The releases' kube-proxy manifests differ.
    worker.node.write("/etc/nodeupd/config.d/allow.toml", "[daemon]\nallow_disruption = true\n")
    worker.configure('[kops]\nrelease = "1.36"\n')
    worker.wait_for_status("the setting to count", lambda status: status["kopsRelease"]["release"] != "1.35.2")
    worker.reload()
    assert chosen(worker) == ("1.36", "set by kops.release")
    assert not has_old_flags(worker)

    worker.configure("")
    worker.reload()
    assert chosen(worker) == ("1.35.2", "from the nodeup URL in the user data")

    # Neither a failure to read the user data nor a restart changes a running node's release.
    worker.imds.fail(500, match="user-data")
    worker.node.run("systemctl restart nodeupd")
    worker.reload()
    assert chosen(worker) == ("1.35.2", "from the nodeup URL in the user data")
    assert has_old_flags(worker)


def test_without_user_data_the_config_gives_the_newest_release_that_fits(worker):
    join(worker)
    assert chosen(worker) == ("1.36", "the config has sandboxImage, as in 1.35 and 1.36")
    assert not has_old_flags(worker)
