"""How kops-controller identifies an EC2 instance: it sends on the STS request that the instance signed."""

import base64
import hashlib
import json
import re
from contextlib import closing
from http.client import HTTPConnection

from botocore.exceptions import ClientError

from .account import ACCOUNT_ID, GROUP_TAG, Account
from .controller import Identity, RefusedError, Verifier
from .server import Request, StandIn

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
        caller = self._replay(headers)
        arn = re.search(rf"<Arn>arn:aws:sts::{ACCOUNT_ID}:assumed-role/{re.escape(self._role)}/([^<]+)</Arn>", caller)
        if arn is None:
            raise RefusedError("the caller does not have a node's role")
        return self._describe(arn[1])

    def _replay(self, headers: dict[str, str]) -> str:
        # The host and the length are the sender's own, whatever the token says.
        passed = {name: value for name, value in headers.items() if name not in ("Host", "Content-Length")}
        try:
            with closing(HTTPConnection(self._sts.address, self._sts.port, timeout=30)) as connection:
                connection.request("POST", "/", STS_BODY, passed)
                response = connection.getresponse()
                text = response.read().decode()
        except OSError as error:
            raise RefusedError(f"STS is unreachable: {error}") from error
        if response.status != 200:
            raise RefusedError(f"STS answered {response.status}: {text}")
        return text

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
