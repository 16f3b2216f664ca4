"""How a verifier learns who signed a request: it sends the request on to STS."""

import re
from contextlib import closing
from http.client import HTTPConnection

from .account import ACCOUNT_ID
from .controller import RefusedError


def signer(host: str, method: str, path: str, headers: dict[str, str], body: bytes | None = None) -> tuple[str, str]:
    """The role that the signer has assumed, and its instance's ID."""
    try:
        with closing(HTTPConnection(host, timeout=30)) as connection:
            connection.request(method, path, body, headers)
            response = connection.getresponse()
            text = response.read().decode()
    except OSError as error:
        raise RefusedError(f"STS is unreachable: {error}") from error
    if response.status != 200:
        raise RefusedError(f"STS answered {response.status}: {text}")
    arn = re.search(rf"<Arn>arn:aws:sts::{ACCOUNT_ID}:assumed-role/([^/]+)/([^<]+)</Arn>", text)
    if arn is None:
        raise RefusedError("the caller does not have a node's role")
    return arn[1], arn[2]
