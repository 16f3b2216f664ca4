"""Metadata services, each as strict about its requests as the real one."""

import secrets
from urllib.parse import parse_qs, urlsplit

from ..server import Reply, Request, StandIn


class Metadata(StandIn):
    def __init__(self, values: dict[str, str]) -> None:
        super().__init__()
        self.values = values
        """By path, without the query."""

    def answer(self, request: Request) -> Reply:
        url = urlsplit(request.path)
        if refusal := self.refusal(request, parse_qs(url.query)):
            return refusal
        return Reply(200, self.values[url.path]) if url.path in self.values else Reply(404, "Not Found")

    def refusal(self, request: Request, query: dict[str, list[str]]) -> Reply | None:
        return None if request.method == "GET" else Reply(405)


class GceMetadata(Metadata):
    def refusal(self, request: Request, query: dict[str, list[str]]) -> Reply | None:
        return None if request.headers.get("Metadata-Flavor") == "Google" else Reply(403, "Missing required header")


class AzureMetadata(Metadata):
    def refusal(self, request: Request, query: dict[str, list[str]]) -> Reply | None:
        if request.headers.get("Metadata", "").lower() != "true" or "api-version" not in query:
            return Reply(400, '{"error": "Bad request. The Metadata header or api-version is missing"}')
        is_leaf = urlsplit(request.path).path != "/metadata/instance/compute"
        if is_leaf != (query.get("format") == ["text"]):
            return Reply(400, '{"error": "Bad request. A leaf needs format=text, and nothing else may have it"}')
        return None


class ScalewayMetadata(Metadata):
    def refusal(self, request: Request, query: dict[str, list[str]]) -> Reply | None:
        if request.path.startswith("/conf") and query.get("format") != ["json"]:
            return Reply(200, "ID=in-shell-syntax\n")
        return None


class LinodeMetadata(Metadata):
    def __init__(self, values: dict[str, str]) -> None:
        super().__init__(values)
        self._tokens: set[str] = set()

    def answer(self, request: Request) -> Reply:
        if (request.method, request.path) == ("PUT", "/v1/token"):
            if not request.headers.get("Metadata-Token-Expiry-Seconds", "").isdecimal():
                return Reply(400)
            token = secrets.token_hex(32)
            self._tokens.add(token)
            return Reply(200, f"{token}\n")
        return super().answer(request) if request.headers.get("Metadata-Token") in self._tokens else Reply(401)
