"""EKS' token webhook: it fetches the STS URL in a node's token, and names the node by what STS says."""

import base64
import json
import re
from functools import cache
from urllib.parse import parse_qsl, urlsplit

from .account import Account
from .cluster import Cluster
from .controller import RefusedError
from .server import Reply, Request, StandIn
from .sts import signer
from .waiting import wait_for

CLUSTER_NAME = "lab"
PREFIX = "k8s-aws-v1."
PARAMETERS = {"Action", "Version"} | {
    f"X-Amz-{name}"
    for name in ("Algorithm", "Credential", "Date", "Expires", "Security-Token", "Signature", "SignedHeaders")
}
WEBHOOK_CONFIG = "/etc/kubernetes/authenticator.json"

# Killed, since a graceful stop waits a minute for its watches. systemd starts it again.
USE_WEBHOOK = f"""
sed -i '/^ExecStart=./s|$| --authentication-token-webhook-config-file={WEBHOOK_CONFIG}|' \
    /run/systemd/transient/kube-apiserver.service
systemctl daemon-reload
systemctl kill --signal KILL kube-apiserver
"""


class Authenticator(StandIn):
    def __init__(self, account: Account) -> None:
        super().__init__()
        self._account = account
        self.roles: dict[str, StandIn] = {}
        """The roles that may join, each with the STS endpoint of its node."""
        self.admitted: list[str] = []
        self.refusals: list[str] = []

    def answer(self, request: Request) -> Reply:
        review = json.loads(request.body)
        try:
            name = self.node_name(review["spec"]["token"])
        except RefusedError as refusal:
            self.refusals.append(str(refusal))
            status: dict[str, object] = {"authenticated": False}
        else:
            self.admitted.append(name)
            user = {"username": f"system:node:{name}", "groups": ["system:bootstrappers", "system:nodes"]}
            status = {"authenticated": True, "user": user}
        reply = {"apiVersion": review["apiVersion"], "kind": "TokenReview", "status": status}
        return Reply(200, json.dumps(reply), {"Content-Type": "application/json"})

    def node_name(self, token: str) -> str:
        role, instance_id = self._ask_sts(token)
        if role not in self.roles:
            raise RefusedError("the caller does not have a node's role")
        (reservation,) = self._account.client("ec2").describe_instances(InstanceIds=[instance_id])["Reservations"]
        return str(reservation["Instances"][0]["PrivateDnsName"])

    def _ask_sts(self, token: str) -> tuple[str, str]:
        if not re.fullmatch(rf"{re.escape(PREFIX)}[\w-]+", token):
            raise RefusedError("not an EKS token")
        url = urlsplit(base64.urlsafe_b64decode(token.removeprefix(PREFIX) + "==").decode())
        query = dict(parse_qsl(url.query))
        if f"{url.scheme}://{url.netloc}" not in [sts.url for sts in self.roles.values()] or url.path != "/":
            raise RefusedError("the URL is not STS'")
        if query.keys() != PARAMETERS or query["Action"] != "GetCallerIdentity" or int(query["X-Amz-Expires"]) > 900:
            raise RefusedError(f"unexpected parameters: {sorted(query)}")
        if "x-k8s-aws-id" not in query["X-Amz-SignedHeaders"].split(";"):
            raise RefusedError("the signature does not cover the cluster's name")
        return signer(url.netloc, "GET", f"/?{url.query}", {"x-k8s-aws-id": CLUSTER_NAME})


@cache
def authenticator_of(cluster: Cluster) -> Authenticator:
    """Make the cluster take EKS tokens too, from now on."""
    authenticator, node = Authenticator(cluster.account), cluster.control_plane
    authenticator.start()
    config = {
        "clusters": [{"name": "eks", "cluster": {"server": authenticator.url}}],
        "contexts": [{"name": "eks", "context": {"cluster": "eks"}}],
        "current-context": "eks",
    }
    node.write(WEBHOOK_CONFIG, json.dumps({"apiVersion": "v1", "kind": "Config", **config}))
    old = node.unit("kube-apiserver", "InvocationID")
    node.run(USE_WEBHOOK)
    wait_for("a new API server", lambda: node.unit("kube-apiserver", "InvocationID") != old)
    wait_for("the API server", lambda: node.succeeds("kubectl get --raw /readyz"))
    return authenticator
