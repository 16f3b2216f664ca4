"""How kops-controller identifies an EC2 instance: it sends on the STS request that the instance signed."""

import base64
import hashlib
import json

from botocore.exceptions import ClientError

from .account import GROUP_TAG, Account
from .controller import Identity, RefusedError, Verifier
from .server import Request, StandIn
from .sts import signer

PREFIX = "x-aws-sts "
ALGORITHM = "AWS4-HMAC-SHA256 "
STS_BODY = b"Action=GetCallerIdentity&Version=2011-06-15"


class AwsVerifier(Verifier):
    def __init__(self, account: Account, sts: StandIn, role: str) -> None:
        self._account = account
        self._sts = sts
        self._role = role

    def verify(self, request: Request) -> Identity:
        headers = _signed_headers(request.headers.get("Authorization", ""))
        if headers.get("X-Kops-Request-Sha") != base64.b64encode(hashlib.sha256(request.body).digest()).decode()[:-1]:
            raise RefusedError("the token is for another body")
        _check_authorization(headers.get("Authorization", ""))
        # The host and the length are the sender's own, whatever the token says.
        passed = {name: value for name, value in headers.items() if name not in ("Host", "Content-Length")}
        role, instance_id = signer(f"{self._sts.address}:{self._sts.port}", "POST", "/", passed, STS_BODY)
        if role != self._role:
            raise RefusedError("the caller does not have a node's role")
        return self._describe(instance_id)

    def _describe(self, instance_id: str) -> Identity:
        try:
            (reservation,) = self._account.client("ec2").describe_instances(InstanceIds=[instance_id])["Reservations"]
        except ClientError as error:
            raise RefusedError(f"no instance {instance_id}") from error
        (instance,) = reservation["Instances"]
        tags = {tag["Key"]: tag["Value"] for tag in instance["Tags"]}
        names = [instance_id, instance["PrivateDnsName"], instance["PrivateIpAddress"]]
        return Identity(instance_id, tags.get(GROUP_TAG, ""), names)


def _signed_headers(token: str) -> dict[str, str]:
    """Names are kept as they are: Go looks only for its own capitalisation."""
    if not token.startswith(PREFIX):
        raise RefusedError("not an AWS token")
    try:
        decoded = json.loads(base64.b64decode(token.removeprefix(PREFIX), validate=True))
    except ValueError as error:
        raise RefusedError(f"unreadable token: {error}") from error
    if not isinstance(decoded, dict) or not all(isinstance(values, list) and values for values in decoded.values()):
        raise RefusedError("the token is not a map of lists")
    return {name: values[0] for name, values in decoded.items()}


def _check_authorization(header: str) -> None:
    if not header.startswith(ALGORITHM):
        raise RefusedError("the token is not signed with SigV4")
    parts = dict(part.partition("=")[::2] for part in header.removeprefix(ALGORITHM).split(", "))
    if "x-kops-request-sha" not in parts.get("SignedHeaders", "").split(";"):
        raise RefusedError("the signature does not cover the body's hash")
    if not parts.get("Signature") or not parts.get("Credential"):
        raise RefusedError("the token lacks a signature or a credential")
