"""A changed config takes effect, and restarts only what depends on it."""

import hashlib

from observe import (
    NODEUPD_FOLDERS,
    asset,
    asset_list,
    credentials,
    differences,
    disk,
    join,
    problems,
    runs,
    wait_for_file,
)
from standins import Fault, wait_for

NOTE = "/etc/note"


def set_note(worker, text):
    worker.config["FileAssets"] = [{"name": "note", "path": NOTE, "content": text}]


def wait_for_new_config(worker, old):
    def applied(status):
        return status["state"] == "ready" and status["configHash"] != old["configHash"]

    return worker.wait_for_status("the new config", applied)


def restarted(worker, before):
    return [unit for unit, run in runs(worker).items() if run != before[unit]]


def test_local_changes_restart_only_what_depends_on_them(worker, cluster):
    worker.use_store("file")
    status = join(worker, pin=False)
    pod, keys = cluster.start_pod(worker.instance_id, "true"), credentials(worker)
    container = cluster.pod(pod)["status"]["containerStatuses"][0]["containerID"]

    before = runs(worker)
    set_note(worker, "one")
    worker.publish_config()
    status = wait_for_new_config(worker, status)
    assert worker.node.read(NOTE) == "one"
    assert status["lastChange"]["changed"] == [f"file:{NOTE}"]
    assert restarted(worker, before) == []

    worker.config["KubeletConfig"]["maxPods"] = 42
    worker.publish_config()
    status = wait_for_new_config(worker, status)
    wait_for("the new limit", lambda: cluster.node(worker.instance_id)["status"]["capacity"]["pods"] == "42")
    assert restarted(worker, before) == ["kubelet"]

    before = runs(worker)
    worker.config["containerdConfig"]["configAdditions"][
        'plugins."io.containerd.cri.v1.images".max_concurrent_downloads'
    ] = 7
    worker.publish_config()
    status = wait_for_new_config(worker, status)
    assert restarted(worker, before) == ["containerd"]

    # The config hash covers the store's objects too.
    worker.put_in_store("secrets/dockerconfig", '{"Data": "e30="}')
    worker.node.run("systemctl reload nodeupd")
    wait_for_new_config(worker, status)
    assert worker.node.read("/root/.docker/config.json") == "{}"

    assert credentials(worker) == keys
    (now,) = cluster.pod(pod)["status"]["containerStatuses"]
    assert (now["containerID"], now["restartCount"]) == (container, 0)


def test_s3_is_polled_and_a_pin_stays_a_pin(worker):
    worker.configure("[daemon]\npoll_seconds = 1\n")
    worker.use_store("s3")
    set_note(worker, "one")
    status, before = join(worker), runs(worker)

    set_note(worker, "two")
    worker.publish_config()
    worker.wait_for_problem("config-update-available")
    held = worker.reload()
    assert (held["state"], held["configHash"]) == ("ready", status["configHash"])
    assert worker.node.read(NOTE) == "one"

    worker.publish()
    assert problems(wait_for_new_config(worker, status)) == []
    assert worker.node.read(NOTE) == "two"

    worker.configure("[daemon]\npoll_seconds = 1\nspread_seconds = 0\n[kops]\nfollow_store = true\n")
    for text in ("three", "four"):
        set_note(worker, text)
        worker.publish_config()
        wait_for_file(worker, NOTE, text)
    assert restarted(worker, before) == []


def test_sighup_reads_an_https_store_and_bad_changes_leave_the_node_alone(worker):
    worker.configure("[daemon]\npoll_seconds = 86400\n")
    worker.use_store("https")
    join(worker, pin=False)
    before = runs(worker)
    set_note(worker, "one")
    worker.publish_config()
    assert worker.reload()["state"] == "ready"
    assert worker.node.read(NOTE) == "one"

    files = disk(worker, NODEUPD_FOLDERS)
    worker.publish_config("Assets: [")
    assert worker.reload()["state"] == "degraded"
    worker.wait_for_problem("config-invalid")

    provider = b"#!/bin/sh\nexit 2\n"
    position, _, url = asset(worker, "credential-provider")
    url = worker.assets.put(f"/new/{url.rpartition('/')[2]}", provider)
    asset_list(worker)[position] = f"{hashlib.sha256(provider).hexdigest()}@{url}"
    worker.assets.spoil(Fault.WRONG_BYTES, "/new/")
    set_note(worker, "two")
    worker.publish_config()
    worker.node.run("systemctl reload nodeupd")
    worker.wait_for_problem("asset-hash-mismatch")
    worker.wait_for_state("degraded")
    assert differences(files, disk(worker, NODEUPD_FOLDERS)) == []
    assert restarted(worker, before) == []

    worker.assets.recover()
    worker.wait_for_state("ready")
    assert worker.node.read(NOTE) == "two"
