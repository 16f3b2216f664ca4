"""Sets a worker up as kops' nodeup does, from what a conformance case records of it. nodeupd has no part in this."""

import base64
import io
import json
import os
import re
import subprocess
import tarfile
import tomllib
from datetime import timedelta
from pathlib import Path

import yaml

from standins import kops
from standins.account import REGION
from standins.keysets import new_key, private_pem
from standins.testbed import REPOSITORY
from standins.worker import BOOT_CONFIG

CASES = Path(os.environ.get("NODEUPD_CASES", REPOSITORY / "../shared/conformance")) / "kops"
CACHE = "/var/cache/nodeup"
UNITS = "/lib/systemd/system"
OWN_UNIT = "kops-configuration.service"
RUNS = "/var/log/nodeup-runs"
"""Gains a line whenever nodeup's unit runs its program."""

# The config is edited to turn off time and updates, so these must not be laid out either.
LEFT_OUT = ("chrony", "/etc/chrony/chrony.conf", "/etc/apt/apt.conf.d/20auto-upgrades")
CRI_PLUGINS = {2: "io.containerd.grpc.v1.cri", 3: "io.containerd.cri.v1.runtime"}

OWN_DEFINITION = f"""\
[Service]
Type=oneshot
EnvironmentFile=/etc/sysconfig/kops-configuration
EnvironmentFile=/etc/environment
ExecStart=/opt/kops/bin/nodeup --conf={BOOT_CONFIG} --v=8

[Install]
WantedBy=multi-user.target
"""


def user_data(release):
    """The lines of kops' user data that name its release. Nothing fetches these URLs."""
    mirrors = (f"kops/{release}/linux/{{0}}/nodeup", f"releases/download/v{release}/nodeup-linux-{{0}}")
    urls = ",".join(f"https://mirror.invalid/{mirror}" for mirror in mirrors)
    lines = (f"NODEUP_URL_{arch.upper()}={urls.format(arch)}\n" for arch in ("amd64", "arm64"))
    return f"#!/bin/bash\n{''.join(lines)}".encode()


def _name(url):
    return url.rpartition("/")[2]


def _kind(file_name):
    """What an asset is, whatever its version and architecture."""
    return re.match(r"[a-z]+", file_name)[0]


def _cache_name(prefix, asset):
    return f"{prefix}{asset.sha256}_{re.sub(r'[^A-Za-z0-9_-]', '_', asset.file.name)}"


class Nodeup:
    """Gives the worker the case's config. Choose its store, if any, and publish it before `run`."""

    def __init__(self, worker, case):
        self.worker, self.release = worker, worker.cluster.release
        self.expected = yaml.safe_load((CASES / case / "expected.yaml").read_text())
        self.facts = json.loads((CASES / case / "facts.json").read_text())
        config = yaml.safe_load((CASES / case / "nodeupconfig.yaml").read_text())
        identity = json.loads(self.facts["metadata"]["/latest/dynamic/instance-identity/document"])
        self.replacements = {
            identity["instanceId"]: worker.instance_id,
            identity["availabilityZone"]: f"{REGION}a",
            identity["region"]: REGION,
            config["ClusterName"]: worker.cluster.name,
            config["KubeProxy"]["image"]: kops.PAUSE_IMAGE,
            config["containerdConfig"]["sandboxImage"]: kops.PAUSE_IMAGE,
        }
        self.credentials = self._issue()
        worker.config = kops.fit_to_test_bed(config, self.release, worker.assets)
        worker.config["ClusterName"] = worker.cluster.name
        worker.controller.keypair_id = config["KeypairIDs"]["kubernetes-ca"]
        worker.imds.user_data = user_data(self.facts.get("kopsVersion", "1.36.2"))
        self._allow_oom_scores()

    def run(self):
        node = self.worker.node
        self._resemble_the_case()
        self._fill_cache()
        files = [file for file in self.expected["files"] if file["path"] not in LEFT_OUT]
        services = [service for service in self.expected["services"] if service["name"] not in LEFT_OUT]
        texts = [file for file in files if "contents" in file]
        texts += [{"path": f"{UNITS}/{service['name']}", "contents": service["definition"]} for service in services]
        texts += [
            {"path": f"{UNITS}/{OWN_UNIT}", "contents": OWN_DEFINITION},
            {"path": "/etc/sysconfig/kops-configuration", "contents": f"AWS_REGION={REGION}\n"},
            {"path": "/opt/kops/bin/nodeup", "contents": f"#!/bin/sh\necho ran >>{RUNS}\n", "mode": "0755"},
        ]
        node.run("tar -x -C /", self._archive(texts))
        node.run("\n".join(command for file in files if (command := self._command(file))))
        names = " ".join(service["name"] for service in services)
        node.run(f"""
            sysctl --system --ignore || true  # a namespace lacks some keys
            systemctl daemon-reload; systemctl enable {names} {OWN_UNIT}; systemctl start {names} {OWN_UNIT}
        """)
        for image in self.release.images.values():
            node.run(f"ctr --namespace k8s.io images import {CACHE}/{_cache_name('', image)}")

    def _issue(self):
        """What kops-controller would have signed."""
        name, instance = self.worker.instance_id, self.worker.imds.instance
        subjects = {
            "kubelet": (f"CN=system:node:{name},O=system:nodes", ()),
            "kubelet-server": (f"CN={name}", (name, instance.private_dns_name, instance.address)),
            "kube-proxy": ("CN=system:kube-proxy", ()),
        }
        credentials = {}
        for label in self.expected["bootstrap"]["certs"]:
            key, (subject, serves) = new_key(), subjects[label]
            certificate = self.worker.cluster.authority.issue(subject, key.public_key(), timedelta(days=455), serves)
            credentials |= {f"<<cert:{label}>>": certificate, f"<<key:{label}>>": private_pem(key)}
        return credentials

    def _allow_oom_scores(self):
        """The test bed's one setting for containerd, both in the config and in what nodeup made of it."""
        (file,) = (file for file in self.expected["files"] if file["path"] == "/etc/containerd/config.toml")
        table = f'plugins."{CRI_PLUGINS[tomllib.loads(file["contents"])["version"]]}"'
        self.worker.config["containerdConfig"]["configAdditions"] = {f"{table}.restrict_oom_score_adj": "true"}
        file["contents"] = file["contents"].replace(f"[{table}]\n", f"[{table}]\n    restrict_oom_score_adj = true\n")

    def _resemble_the_case(self):
        """The texts depend on the distribution, so the node claims to be the case's."""
        node = self.worker.node
        node.write("/etc/os-release", "".join(f'{key}="{value}"\n' for key, value in self.facts["osRelease"].items()))
        node.write("/run/systemd/resolve/resolv.conf", node.read("/etc/resolv.conf"))

    def _fill_cache(self):
        node = self.worker.node
        node.run(f"mkdir -p {CACHE}/extracted")
        for prefix, assets in (("sha256:", self.release.programs), ("", self.release.images)):
            for asset in assets.values():
                name = _cache_name(prefix, asset)
                script = f"cd {CACHE}; cat >{name}"
                if asset.file.suffix in (".gz", ".tgz"):
                    script += f"; mkdir extracted/{name}; tar -xzf ./{name} -C extracted/{name}"
                with asset.file.open("rb") as file:
                    subprocess.run(node.command(script), stdin=file, check=True)

    def _command(self, file):
        """Makes a folder, or copies a program out of the cache."""
        mode, path = file.get("mode", "0755"), file["path"]
        if file.get("type") == "directory":
            return f"install -d -m {mode} {path}"
        if "asset" not in file:
            return None
        kind, member = _kind(_name(file["asset"]["url"])), file["asset"].get("member")
        (asset,) = (asset for asset in self.release.programs.values() if _kind(asset.file.name) == kind)
        name = _cache_name("sha256:", asset)
        source = f"{CACHE}/extracted/{name}/{member}" if member else f"{CACHE}/{name}"
        # The test bed's archives lack some members of upstream's.
        return f"test ! -e {source} || install -D -m {mode} {source} {path}"

    def _archive(self, files):
        buffer = io.BytesIO()
        with tarfile.open(fileobj=buffer, mode="w") as tar:
            for file in files:
                content = self._render(file["contents"]).encode()
                member = tarfile.TarInfo(file["path"].removeprefix("/"))
                member.size, member.mode = len(content), int(file.get("mode", "0644"), 8)
                tar.addfile(member, io.BytesIO(content))
        return buffer.getvalue()

    def _render(self, text):
        def fill(text):
            for placeholder, pem in self.credentials.items():
                text = text.replace(placeholder, pem)
            return re.sub(r"(<<keyset-cert:[^>]+>>)+", self.worker.cluster.authority.pem, text)

        for theirs, ours in self.replacements.items():
            text = text.replace(theirs, ours)
        return fill(re.sub(r"base64\((.+?)\)", lambda found: base64.b64encode(fill(found[1]).encode()).decode(), text))
