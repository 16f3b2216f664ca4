"""AWS's APIs as one node reaches them: moto, with the lifecycle call and the signed URLs that moto lacks."""

import re
from datetime import UTC, datetime, timedelta
from urllib.parse import parse_qsl, urlsplit

from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from moto.iam.access_control import CreateAccessKeyFailure, IAMRequest, create_access_key
from werkzeug.exceptions import HTTPException

from .account import ACCOUNT_ID, REGION, Moto
from .server import Reply, Request

COMPLETE = "autoscaling:CompleteLifecycleAction"
SIGNED_URL = "sts:signed URL"
SIGNED_URL_LIFE = timedelta(minutes=15)
NAMESPACE = "http://autoscaling.amazonaws.com/doc/2011-01-01/"


class Aws(Moto):
    """Requests are named `kms:GenerateRandom`, `s3:GET /bucket/key` and so on."""

    def __init__(self) -> None:
        super().__init__()
        self.pending: set[tuple[str, str, str]] = set()
        """Lifecycle actions that wait to be completed, as (group, hook, instance ID)."""
        self.completed: list[str] = []
        """The result that each action was completed with."""

    def describe(self, request: Request) -> str:
        if "Action=GetCallerIdentity" in request.path and "X-Amz-Signature=" in request.path:
            return SIGNED_URL
        scope = re.search(r"/([\w-]+)/aws4_request", request.headers.get("Authorization", ""))
        action = request.headers.get("X-Amz-Target", "").rpartition(".")[2] or _form(request).get("Action")
        return f"{scope[1] if scope else 'unsigned'}:{action or super().describe(request)}"

    def answer(self, request: Request) -> Reply:
        if request.name == SIGNED_URL:
            return self._identify(request)
        return self._complete(request) if request.name == COMPLETE else super().answer(request)

    def _identify(self, request: Request) -> Reply:
        """Check the URL's signature with botocore and moto's copy of the key, then ask moto in a form that it takes."""
        query = dict(parse_qsl(urlsplit(request.path).query))
        signature, signed_at = query.pop("X-Amz-Signature"), query["X-Amz-Date"]
        key_id, _, region, *_ = query["X-Amz-Credential"].split("/")
        try:
            credentials = create_access_key(ACCOUNT_ID, "aws", key_id, query).create_credentials()
        except CreateAccessKeyFailure:
            return _error(403, "InvalidClientTokenId", "The key or its session token is unknown.")
        signer = SigV4Auth(credentials, "sts", REGION)
        headers = {name: request.headers.get(name, "") for name in query["X-Amz-SignedHeaders"].split(";")}
        signed = AWSRequest(request.method, f"{self.url}/", headers, params=query)
        signed.context["timestamp"] = signed_at
        expected = signer.signature(signer.string_to_sign(signed, signer.canonical_request(signed)), signed)
        age = datetime.now(UTC) - datetime.fromisoformat(signed_at)
        if signature != expected or region != REGION or abs(age) > SIGNED_URL_LIFE:
            return _error(403, "SignatureDoesNotMatch", "The signature is wrong or too old.")

        body = b"Action=GetCallerIdentity&Version=2011-06-15"
        call = AWSRequest("POST", f"{self.url}/", {"Content-Type": "application/x-www-form-urlencoded"}, body)
        signer.add_auth(call)
        call.headers["Host"] = request.headers["Host"]
        return super().answer(Request("POST", "/", call.headers, body, request.peer))

    def _complete(self, request: Request) -> Reply:
        form = _form(request)
        headers = {name.title(): value for name, value in request.headers.items()}
        try:
            signed = IAMRequest(ACCOUNT_ID, request.method, request.path, form, request.body, headers, form["Action"])
            signed.check_signature()
            signed.check_action_permitted("*")
        except HTTPException as refusal:
            return Reply(403, refusal.description or "")
        if f"/{REGION}/" not in headers["Authorization"]:
            return _error(403, "SignatureDoesNotMatch", "Credential should be scoped to a valid region.")
        result, instance = form.get("LifecycleActionResult", ""), form.get("InstanceId", "")
        if result not in ("CONTINUE", "ABANDON"):
            return _error(400, "ValidationError", "LifecycleActionResult must be CONTINUE or ABANDON")
        try:
            self.pending.remove((form.get("AutoScalingGroupName", ""), form.get("LifecycleHookName", ""), instance))
        except KeyError:
            return _error(400, "ValidationError", f"No active Lifecycle Action found with instance ID {instance}")
        self.completed.append(result)
        return _xml(200, "CompleteLifecycleActionResponse", "<CompleteLifecycleActionResult/>")


def _form(request: Request) -> dict[str, str]:
    return dict(parse_qsl(request.body.decode(errors="replace")))


def _xml(status: int, root: str, content: str) -> Reply:
    return Reply(status, f'<{root} xmlns="{NAMESPACE}">{content}</{root}>', {"Content-Type": "text/xml"})


def _error(status: int, code: str, message: str) -> Reply:
    error = f"<Error><Type>Sender</Type><Code>{code}</Code><Message>{message}</Message></Error>"
    return _xml(status, "ErrorResponse", error)
