"""Turns a worker into a machine of another cloud."""

import json
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from ..assets import ARCHITECTURE
from ..controller import Identity, Verifier
from ..pki import PEM
from ..worker import Worker
from .callback import Caller
from .metadata import AzureMetadata, GceMetadata, LinodeMetadata, Metadata, ScalewayMetadata
from .tpm import Tpm
from .verifiers import AzureVerifier, ClaimVerifier, IdentifierVerifier, OpenStackVerifier

MACHINE_KEY = "/etc/kubernetes/kops/pki/machine/private.pem"
TPM_SOCKET = "/run/swtpm.sock"
NUMBER = "4711"
UUID = str(uuid.UUID(int=4711))
PASSWORD = "marker-admin-password"
"""Some services give a secret among the facts. It must not be kept."""


class Machine:
    metadata: Metadata
    verifier: Verifier
    tpm: Tpm
    """On GCE only."""

    def __init__(self, worker: Worker, stack: ExitStack) -> None:
        self.worker = worker
        self.stack = stack
        self.address = worker.node.address
        self.hostname = worker.node.read("/proc/sys/kernel/hostname").strip()
        self.identity = Identity(self.hostname, worker.group, [self.address])

    def rename(self, name: str) -> str:
        """Where the cloud names the Node, the name differs from the host name, so that a mix-up shows."""
        self.identity = Identity(name, self.worker.group, [self.address])
        return name

    def caller(self) -> Caller:
        return Caller(self.worker.cluster.name, self.worker.cluster.authority)


def _gce(machine: Machine) -> tuple[Metadata, Verifier]:
    worker, name = machine.worker, machine.rename(f"gce-{machine.hostname}")
    values = {
        "project/project-id": "lab",
        "instance/id": NUMBER,
        "instance/name": name,
        "instance/hostname": f"{name}.us-test1-a.c.lab.internal",
        "instance/zone": "projects/1/zones/us-test1-a",
        "instance/machine-type": "projects/1/machineTypes/e2-medium",
        "instance/network-interfaces/0/ip": machine.address,
    }
    metadata = GceMetadata({f"/computeMetadata/v1/{path}": value for path, value in values.items()})
    machine.tpm = machine.stack.enter_context(Tpm.start(metadata.address))
    machine.tpm.attach(worker.node, TPM_SOCKET)
    worker.configure(f'[gce]\ntpm = "{TPM_SOCKET}"\n')
    provider = worker.cluster.release.programs["credential-provider"]
    url = worker.assets.put("/auth-provider-gcp", provider.file)
    worker.config["Assets"][ARCHITECTURE].append(f"{provider.sha256}@{url}")
    names = {"gcpProjectID": "lab", "zone": "us-test1-a", "instance": name}
    return metadata, ClaimVerifier(machine.identity, "x-gce-tpm", machine.tpm.provision(), names)


def _azure(machine: Machine) -> tuple[Metadata, Verifier]:
    # An Azure image has udev, which kops tells to name the disks. A test node has neither udev nor disks.
    machine.worker.node.run("command -v udevadm || ln -s /bin/true /usr/bin/udevadm")
    scale_set = f"Microsoft.Compute/virtualMachineScaleSets/{machine.worker.scaling_group}"
    resource = f"/subscriptions/{UUID}/resourceGroups/lab/providers/{scale_set}/virtualMachines/7"
    compute = {
        "vmId": UUID,
        "resourceId": resource,
        "location": "eastus",
        "zone": "",
        "vmSize": "Standard_B2s",
        "osProfile": {"computerName": machine.hostname, "adminUsername": "kops"},
        "userData": PASSWORD,
    }
    values = {
        "/metadata/instance/compute": json.dumps(compute),
        "/metadata/instance/network/interface/0/ipv4/ipAddress/0/privateIpAddress": machine.address,
    }
    return AzureMetadata(values), AzureVerifier(machine.identity, resource, UUID, machine.caller())


def _digitalocean(machine: Machine) -> tuple[Metadata, Verifier]:
    values = {
        "/metadata/v1/id": NUMBER,
        "/metadata/v1/interfaces/private/0/ipv4/address": machine.rename(machine.address),
    }
    return Metadata(values), IdentifierVerifier(machine.identity, "x-digitalocean-droplet-id", NUMBER, machine.caller())


def _hetzner(machine: Machine) -> tuple[Metadata, Verifier]:
    networks = f"- ip: 192.0.2.9\n  interface_num: 2\n- ip: {machine.address}\n  alias_ips: []\n  interface_num: 1\n"
    values = {"/hetzner/v1/metadata/instance-id": NUMBER, "/hetzner/v1/metadata/private-networks": networks}
    return Metadata(values), IdentifierVerifier(machine.identity, "x-hetzner-id", NUMBER, machine.caller())


def _openstack(machine: Machine) -> tuple[Metadata, Verifier]:
    document = {"uuid": UUID, "hostname": f"{machine.hostname}.novalocal", "admin_pass": PASSWORD}
    values = {"/openstack/latest/meta_data.json": json.dumps(document), "/latest/meta-data/local-ipv4": machine.address}
    return Metadata(values), OpenStackVerifier(machine.identity, UUID, machine.worker.cluster.node)


def _scaleway(machine: Machine) -> tuple[Metadata, Verifier]:
    conf = {"id": UUID, "zone": "fr-par-1", "hostname": machine.hostname, "private_ip": None, "tags": [PASSWORD]}
    verifier = IdentifierVerifier(machine.identity, "x-scaleway-instance-server-id", UUID, machine.caller())
    return ScalewayMetadata({"/conf": json.dumps(conf)}), verifier


def _linode(machine: Machine) -> tuple[Metadata, Verifier]:
    label = machine.rename(f"linode-{machine.hostname}")
    instance = (
        f"host_uuid: {UUID}\nid: {NUMBER}\nlabel: {label}\nregion: us-east\ntags: {PASSWORD}\ntype: g6-nanode-1\n"
    )
    verifier = IdentifierVerifier(machine.identity, "x-linode-instance-id", NUMBER, machine.caller())
    return LinodeMetadata({"/v1/instance": instance}), verifier


def _metal(machine: Machine) -> tuple[Metadata, Verifier]:
    key = ec.generate_private_key(ec.SECP256R1())
    pem = key.private_bytes(PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption())
    machine.worker.node.write(MACHINE_KEY, pem, "600")
    public = key.public_key().public_bytes(PEM, serialization.PublicFormat.SubjectPublicKeyInfo).decode()
    names = {"instance": machine.hostname, "keyID": public}
    return Metadata({}), ClaimVerifier(machine.identity, "x-pki-tpm", key.public_key(), names)


PROVIDERS = {
    "azure": _azure,
    "digitalocean": _digitalocean,
    "gce": _gce,
    "hetzner": _hetzner,
    "linode": _linode,
    "metal": _metal,
    "openstack": _openstack,
    "scaleway": _scaleway,
}


@contextmanager
def move(worker: Worker, provider: str) -> Iterator[Machine]:
    """The worker's AWS stand-ins stay, so that a test can see that nothing asks them."""
    with ExitStack() as stack:
        machine = Machine(worker, stack)
        machine.metadata, machine.verifier = PROVIDERS[provider](machine)
        worker.add(machine.metadata)
        worker.node.run(f"echo NODEUPD_METADATA_ENDPOINT={machine.metadata.url} >>/etc/environment")
        worker.boot["CloudProvider"] = provider
        worker.controller.verifier = machine.verifier
        stack.callback(worker.cluster.api, "DELETE", f"/api/v1/nodes/{machine.identity.node_name}")
        yield machine
