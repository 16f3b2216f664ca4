"""What kops writes for a control plane: its part of nodeupconfig.yaml, and the manifests in the state store."""

from .images import TOOLS, reference
from .kops import Document

ETCD_PORTS = {"main": (4001, 2380), "events": (4002, 2381)}
KEYSETS = (
    *("kubernetes-ca", "apiserver-aggregator-ca", "etcd-clients-ca", "service-account"),
    *(f"etcd-{kind}-ca-{etcd}" for kind in ("manager", "peers") for etcd in ETCD_PORTS),
)
ROLE_LABEL = "node-role.kubernetes.io/control-plane"
SIDECAR = "kube-apiserver-healthcheck"
SIDECAR_KEY = f"manifests/static/{SIDECAR}.yaml"
CHANNELS_KEY = "manifests/channels/kops-channels.yaml"

SCHEDULER_CONFIG = """\
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
clientConnection: {kubeconfig: /var/lib/kube-scheduler/kubeconfig}
"""

# The one add-on that the tests need: it lets the API server read logs from kubelets.
ADD_ONS = """
binding='clusterrolebinding kubelet-api'
until kubectl get $binding || kubectl create $binding --clusterrole system:kubelet-api-admin --user kubelet-api; do
    sleep 5
done
trap exit TERM; sleep inf & wait
"""


def settings(cluster: str, store: str, address: str, service_account_key: str) -> Document:
    """The keys that a worker's nodeupconfig.yaml lacks."""
    # On a busy host a leader would lose its lease, and exit.
    controller = {"leaderElection": {"leaderElect": False}, "logLevel": 1}
    controller_manager = {
        "allocateNodeCIDRs": True,
        "cloudProvider": "external",
        "clusterCIDR": "10.78.0.0/16",
        "clusterName": cluster,
        "configureCloudRoutes": False,
        "image": reference("kube-controller-manager"),
        "useServiceAccountCredentials": True,
    }
    return {
        "APIServerConfig": {
            "API": {"dns": {}, "publicName": f"api.{cluster}"},
            "ClusterDNSDomain": "cluster.local",
            "KubeAPIServer": _api_server(cluster, address),
            "ServiceAccountPublicKeys": service_account_key,
        },
        "ApiserverAdditionalIPs": [address],
        "ControlPlaneConfig": {
            "KubeControllerManager": controller | controller_manager,
            "KubeScheduler": controller | {"image": reference("kube-scheduler")},
        },
        "EtcdClusterNames": list(ETCD_PORTS),
        "FileAssets": [{"content": SCHEDULER_CONFIG, "path": "/var/lib/kube-scheduler/config.yaml"}],
        "channelsManifest": f"{store}/{CHANNELS_KEY}",
        "etcdManifests": [f"{store}/{_etcd_key(name)}" for name in ETCD_PORTS],
        "staticManifests": [{"key": SIDECAR, "path": SIDECAR_KEY}],
    }


def _api_server(cluster: str, address: str) -> Document:
    return {
        "advertiseAddress": address,  # nodes have no default route to tell it from
        "allowPrivileged": True,
        "anonymousAuth": False,
        "apiAudiences": ["kubernetes.svc.default"],
        "apiServerCount": 1,
        "authorizationMode": "Node,RBAC",
        "bindAddress": "0.0.0.0",
        "cpuRequest": "500m",
        "enableAdmissionPlugins": ["NamespaceLifecycle", "NodeRestriction", "ServiceAccount"],
        "etcdServers": [f"https://127.0.0.1:{ETCD_PORTS['main'][0]}"],
        "etcdServersOverrides": [f"/events#https://127.0.0.1:{ETCD_PORTS['events'][0]}"],
        "image": reference("kube-apiserver"),
        "kubeletPreferredAddressTypes": ["InternalIP"],
        "logLevel": 1,
        "requestheaderAllowedNames": ["aggregator"],
        "requestheaderExtraHeaderPrefixes": ["X-Remote-Extra-"],
        "requestheaderGroupHeaders": ["X-Remote-Group"],
        "requestheaderUsernameHeaders": ["X-Remote-User"],
        "securePort": 443,
        "serviceAccountIssuer": f"https://api.internal.{cluster}",
        "serviceAccountJWKSURI": f"https://api.internal.{cluster}/openid/v1/jwks",
        "serviceClusterIPRange": "10.79.0.0/24",
        "storageBackend": "etcd3",
    }


def manifests() -> dict[str, Document]:
    """By their key in the store. The users and the host's paths are those of kops' own manifests."""
    sidecar = _pod(
        "healthcheck",
        ["nc", "-ll", "-p", "3990", "-e", "/health-check"],
        {"/secrets": f"/etc/kubernetes/{SIDECAR}/secrets"},
        user=10012,
    )
    channels = _pod(
        "kops-channels",
        ["env", "KUBECONFIG=/kubeconfig", "sh", "-c", ADD_ONS],
        {"/kubeconfig": "/var/lib/kops/kubeconfig", "/usr/local/bin/kubectl": "/usr/local/bin/kubectl"},
        user=10013,
    )
    return {SIDECAR_KEY: sidecar, CHANNELS_KEY: channels} | {_etcd_key(name): _etcd(name) for name in ETCD_PORTS}


def _etcd_key(name: str) -> str:
    return f"manifests/etcd/{name}-a.yaml"


def _etcd(name: str) -> Document:
    pki = "/etc/kubernetes/pki/etcd-manager"
    command = ["/etcd-manager", *map(str, ETCD_PORTS[name])]
    return _pod(f"etcd-manager-{name}", command, {pki: f"{pki}-{name}", "/data": f"/mnt/etcd-{name}"}, user=0)


def _pod(name: str, command: list[str], mounts: dict[str, str], user: int) -> Document:
    """`mounts` maps paths in the container to the host's."""
    volumes = {f"{name}-{number}": paths for number, paths in enumerate(mounts.items())}
    container = {
        "name": name,
        "image": reference(TOOLS),
        "command": command,
        "resources": {"requests": {"cpu": "200m"}},  # without one, a busy host starves it
        "securityContext": {"runAsUser": user},
        "volumeMounts": [{"name": volume, "mountPath": inside} for volume, (inside, _) in volumes.items()],
    }
    spec = {
        "containers": [container],
        "hostNetwork": True,
        "priorityClassName": "system-cluster-critical",
        "volumes": [{"name": volume, "hostPath": {"path": outside}} for volume, (_, outside) in volumes.items()],
    }
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "namespace": "kube-system"}, "spec": spec}
