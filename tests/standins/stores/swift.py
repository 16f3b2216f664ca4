"""OpenStack's own Swift and Keystone, from the distribution's packages."""

import json
from pathlib import Path
from typing import Any
from urllib.parse import quote

from .front import BUCKET, Store

SYSTEM_PYTHON = "/usr/bin/python3"
PASSWORD = "pass w0rd=of#swift"
REGION = "lab-one"


class Swift(Store):
    """The front stands before Swift. Nodes talk to Keystone directly."""

    base = f"swift://{BUCKET}"
    keystone_port = 18090

    def __init__(self) -> None:
        super().__init__()
        self.keystone = f"http://{self.address}:{self.keystone_port}"
        self.variables = {
            "OS_AUTH_URL": f"{self.keystone}/v3",
            "OS_USERNAME": "admin",
            "OS_PASSWORD": PASSWORD,
            "OS_DOMAIN_NAME": "Default",
            "OS_PROJECT_NAME": "admin",
            "OS_REGION_NAME": REGION,
        }
        self._login: dict[str, str] = {}
        self._user = self._container = ""

    def prepare(self) -> None:
        script = Path(__file__).with_name("openstack_servers.py")
        for service, port in (("keystone", self.keystone_port), ("swift", self.backend_port)):
            # -I keeps this folder off the module path, where this file would hide the package `swift`.
            self.run(
                port, SYSTEM_PYTHON, "-I", script, service, self.address, str(port), self.keystone, PASSWORD, REGION
            )
        domain = {"id": "default"}
        identity = {
            "methods": ["password"],
            "password": {"user": {"name": "admin", "domain": domain, "password": PASSWORD}},
        }
        auth = json.dumps({"auth": {"identity": identity, "scope": {"project": {"name": "admin", "domain": domain}}}})
        reply = self.must("POST", "/v3/auth/tokens", {"Content-Type": "application/json"}, auth, self.keystone_port)
        token = json.loads(reply.body)["token"]
        self._login = {"X-Auth-Token": reply.headers["X-Subject-Token"]}
        self._user, self._container = token["user"]["id"], f"/v1/AUTH_{token['project']['id']}/{BUCKET}"
        service = self._create("/v3/services", "service", type="object-store", name="swift")["id"]
        url = f"{self.url}/v1/AUTH_$(project_id)s"
        self._create("/v3/endpoints", "endpoint", service_id=service, interface="public", region_id=REGION, url=url)
        self.must("PUT", self._container, self._login)

    def _create(self, path: str, kind: str, **fields: str) -> Any:
        headers = self._login | {"Content-Type": "application/json"}
        return json.loads(self.must("POST", path, headers, json.dumps({kind: fields}), self.keystone_port).body)[kind]

    def put(self, key: str, text: str) -> None:
        self.must("PUT", f"{self._container}/{quote(key)}", self._login, text)

    def application_credential(self) -> dict[str, str]:
        """Variables to use in place of `variables`, as kops gives them to a node."""
        made = self._create(f"/v3/users/{self._user}/application_credentials", "application_credential", name="node")
        return {
            "OS_AUTH_URL": self.keystone,
            "OS_APPLICATION_CREDENTIAL_ID": made["id"],
            "OS_APPLICATION_CREDENTIAL_SECRET": made["secret"],
            "OS_PROJECT_NAME": "admin",
            "OS_REGION_NAME": REGION,
        }

    def revoke(self, token: str) -> None:
        self.must("DELETE", "/v3/auth/tokens", self._login | {"X-Subject-Token": token}, port=self.keystone_port)
