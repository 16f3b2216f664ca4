"""EC2's instance metadata service, version 2 only."""

import json
import secrets
import time
from datetime import UTC, datetime, timedelta

from .account import ACCOUNT_ID, INSTANCE_TYPE, REGION, Instance
from .server import Reply, Request, StandIn

TTL_HEADER = "X-aws-ec2-metadata-token-ttl-seconds"
MAXIMUM_TTL = 21600


class Imds(StandIn):
    def __init__(self, instance: Instance) -> None:
        super().__init__()
        self.instance = instance
        self.lifecycle_state: str | None = None
        """Such as `Warmed:Stopped` or `InService`. None, as outside an Auto Scaling group, gives 404."""
        self.user_data: bytes | None = None
        self.extra: dict[str, str] = {}
        """More answers, or other ones, by their path below /latest/."""
        self._tokens: dict[str, float] = {}

    def answer(self, request: Request) -> Reply:
        if request.path == "/latest/api/token":
            return self._issue_token(request)
        if self._tokens.get(request.headers.get("X-aws-ec2-metadata-token", ""), 0) <= time.monotonic():
            return Reply(401)
        if request.method != "GET":
            return Reply(405)
        value = self.value(request.path.removeprefix("/latest/").rstrip("/"))
        return Reply(404, "Not Found") if value is None else Reply(200, value, {"Content-Type": "text/plain"})

    def value(self, path: str) -> str | bytes | None:
        return (self._tree() | self.extra).get(path)

    def _issue_token(self, request: Request) -> Reply:
        ttl = request.headers.get(TTL_HEADER, "")
        if request.method != "PUT":
            return Reply(405)
        if "X-Forwarded-For" in request.headers:
            return Reply(403)
        if not ttl.isdecimal() or not 1 <= int(ttl) <= MAXIMUM_TTL:
            return Reply(400)
        token = secrets.token_urlsafe(40)
        self._tokens[token] = time.monotonic() + int(ttl)
        return Reply(200, token, {TTL_HEADER: ttl})

    def _tree(self) -> dict[str, str | bytes | None]:
        instance, zone, now = self.instance, f"{REGION}a", datetime.now(UTC)
        identity = {
            "accountId": ACCOUNT_ID,
            "availabilityZone": zone,
            "instanceId": instance.id,
            "instanceType": INSTANCE_TYPE,
            "privateIp": instance.address,
            "region": REGION,
        }
        credentials = {
            "Code": "Success",
            "Type": "AWS-HMAC",
            "AccessKeyId": instance.access_key,
            "SecretAccessKey": instance.secret_key,
            "Token": instance.session_token,
            "LastUpdated": f"{now:%FT%TZ}",
            "Expiration": f"{now + timedelta(hours=6):%FT%TZ}",
        }
        return {
            "dynamic/instance-identity/document": json.dumps(identity),
            "meta-data/autoscaling/target-lifecycle-state": self.lifecycle_state,
            "meta-data/iam/security-credentials": instance.role,
            f"meta-data/iam/security-credentials/{instance.role}": json.dumps(credentials),
            "meta-data/instance-id": instance.id,
            "meta-data/instance-type": INSTANCE_TYPE,
            "meta-data/local-hostname": instance.private_dns_name,
            "meta-data/local-ipv4": instance.address,
            "meta-data/mac": f"02:77:00:00:00:{int(instance.address.rpartition('.')[2]):02x}",
            "meta-data/placement/availability-zone": zone,
            "meta-data/placement/region": REGION,
            "user-data": self.user_data,
        }
