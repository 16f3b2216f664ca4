"""The two documents that kops writes for a worker, with the settings that the test bed needs."""

import base64
import hashlib
from typing import Any

import yaml

from .assets import ARCHITECTURE, Asset, Release
from .controller import KEYPAIR_ID, Controller
from .files import FileServer

Document = dict[str, Any]
PAUSE_IMAGE = "testbed.invalid/pause:1"


def render(document: Document) -> str:
    return yaml.safe_dump(document, width=10000)


def config_hash(text: str) -> str:
    """The value of NodeupConfigHash that pins this text."""
    return base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()


def boot_config(cluster: str, group: str, authority_pem: str) -> Document:
    """kube_env.yaml, without its hash."""
    return {
        "CloudProvider": "aws",
        "ClusterName": cluster,
        "ConfigServer": {
            "CACertificates": authority_pem,
            "servers": [f"https://kops-controller.internal.{cluster}:{Controller.port}/"],
        },
        "InstanceGroupName": group,
        "InstanceGroupRole": "Node",
    }


def nodeup_config(cluster: str, release: Release, server: FileServer) -> Document:
    """nodeupconfig.yaml for a plain worker, whose assets are put on `server`."""
    config = {
        "CAs": {},
        "ClusterName": cluster,
        "Hooks": [None, None],
        "InstallCNIAssets": True,
        "KeypairIDs": {"kubernetes-ca": KEYPAIR_ID},
        "KubeProxy": {"clusterCIDR": "10.78.0.0/16", "cpuRequest": "50m", "logLevel": 1},
        "KubeletConfig": {
            "cgroupDriver": "systemd",
            "cgroupRoot": "/",
            "cloudProvider": "external",
            "clusterDNS": "10.79.0.10",
            "clusterDomain": "cluster.local",
            "enableDebuggingHandlers": True,
            "evictionHard": "memory.available<50Mi",
            "kubeconfigPath": "/var/lib/kubelet/kubeconfig",
            "logLevel": 1,
            "podManifestPath": "/etc/kubernetes/manifests",
            "protectKernelDefaults": True,
        },
        "KubernetesVersion": release.kubernetes,
        "Networking": {"nonMasqueradeCIDR": "10.76.0.0/14", "serviceClusterIPRange": "10.79.0.0/24"},
        "containerdConfig": {"logLevel": "info", "runc": {"version": release.runc}, "version": release.containerd},
        "usesLegacyGossip": False,
        "usesNoneDNS": False,
    }
    return fit_to_test_bed(config, release, server)


def fit_to_test_bed(config: Document, release: Release, server: FileServer) -> Document:
    """Edit a nodeupconfig.yaml so that it needs nothing from outside the lab."""

    def serve(asset: Asset) -> str:
        return server.put(f"/{ARCHITECTURE}/{asset.file.name}", asset.file)

    config["Assets"] = {ARCHITECTURE: [f"{asset.sha256}@{serve(asset)}" for asset in release.programs.values()]}
    config["images"] = {
        ARCHITECTURE: [{"hash": image.sha256, "sources": [serve(image)]} for image in release.images.values()]
    }
    config["NTPUnmanaged"] = True  # or chrony would be aimed at the cloud's time server
    config["UpdatePolicy"] = "external"  # nodes have no package source
    config["KubeProxy"]["image"] = PAUSE_IMAGE  # nor is there a kube-proxy image
    config["containerdConfig"]["sandboxImage"] = PAUSE_IMAGE
    # Nodes may not lower OOM scores, and runc would fail for every pod.
    restriction = 'plugins."io.containerd.cri.v1.runtime".restrict_oom_score_adj'
    config["containerdConfig"]["configAdditions"] = {restriction: "true"}
    return config
