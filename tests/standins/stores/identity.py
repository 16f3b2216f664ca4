"""The parts of GCE's and Azure's metadata services that give out the instance's tokens."""

import base64
import json
import secrets
import time
from urllib.parse import parse_qsl, urlsplit

from ..server import Reply, Request, StandIn

GCE_TOKEN = "/computeMetadata/v1/instance/service-accounts/default/token"
AZURE_TOKEN = "/metadata/identity/oauth2/token"


def azure_token(audience: str, life: int) -> str:
    """Azurite checks a token's issuer, audience and times, but not its signature."""
    now = int(time.time())
    claims = {"iss": "https://sts.windows.net/lab/", "aud": audience, "iat": now, "nbf": now, "exp": now + life + 1}
    parts = [json.dumps({"alg": "RS256", "typ": "JWT"}), json.dumps(claims), secrets.token_hex()]
    return ".".join(base64.urlsafe_b64encode(part.encode()).decode().rstrip("=") for part in parts)


class Identity(StandIn):
    def __init__(self) -> None:
        super().__init__()
        self.life = 3600
        """How many seconds a new token lasts."""
        self.expiries: dict[str, float] = {}
        """GCE's tokens. Clear it to revoke them."""
        self.attributes: dict[str, str] = {}

    def accepts(self, request: Request) -> bool:
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        return self.expiries.get(token, 0) > time.monotonic()

    def answer(self, request: Request) -> Reply:
        url = urlsplit(request.path)
        if url.path == AZURE_TOKEN:
            query = dict(parse_qsl(url.query))
            if request.headers.get("Metadata") != "true" or not {"api-version", "resource"} <= query.keys():
                return Reply(400, '{"error": "invalid_request"}')
            token = azure_token(query["resource"], self.life)
            return Reply(200, json.dumps({"access_token": token, "expires_in": str(self.life)}))
        if request.headers.get("Metadata-Flavor") != "Google":
            return Reply(403)
        if url.path == GCE_TOKEN:
            token = secrets.token_urlsafe()
            self.expiries[token] = time.monotonic() + self.life
            return Reply(200, json.dumps({"access_token": token, "expires_in": self.life, "token_type": "Bearer"}))
        value = self.attributes.get(url.path.removeprefix("/computeMetadata/v1/instance/attributes/"))
        return Reply(404) if value is None else Reply(200, value)
