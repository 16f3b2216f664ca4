"""An HTTP proxy that demands a login, and leads only to other stand-ins."""

import base64
import ipaddress
import select
import socket
from urllib.parse import quote, urlsplit

from .server import Reply, Request, StandIn
from .testbed import STAND_IN_NETWORK


class Proxy(StandIn):
    """What it passes on arrives from its own `address`."""

    def __init__(self, user: str, password: str) -> None:
        super().__init__()
        self.login_url = f"http://{quote(user, safe='')}:{quote(password, safe='')}@{self.address}:{self.port}"
        self._login = "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()

    def answer(self, request: Request) -> Reply:
        if request.headers.get("Proxy-Authorization") != self._login:
            return Reply(407, headers={"Proxy-Authenticate": 'Basic realm="lab"'})
        tunnel = request.method == "CONNECT"
        target = urlsplit(f"//{request.path}" if tunnel else request.path)
        try:
            if ipaddress.ip_address(target.hostname or "") not in ipaddress.ip_network(STAND_IN_NETWORK):
                return Reply(403, "not a stand-in")
            server = socket.create_connection((target.hostname, target.port or 80), source_address=(self.address, 0))
        except (OSError, ValueError) as error:
            return Reply(502, str(error))

        def relay(client: socket.socket) -> bool:
            with server:
                if tunnel:
                    client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
                else:
                    server.sendall(_forwarded(request))
                _pump(client, server, both_ways=tunnel)
            return False

        return Reply(stream=relay, raw=True)


def _forwarded(request: Request) -> bytes:
    path = urlsplit(request.path)._replace(scheme="", netloc="").geturl() or "/"
    own = ("proxy-authorization", "proxy-connection", "connection")
    headers = [f"{name}: {value}" for name, value in request.headers.items() if name.lower() not in own]
    lines = [f"{request.method} {path} HTTP/1.1", *headers, "Connection: close", "", ""]
    return "\r\n".join(lines).encode() + request.body


def _pump(client: socket.socket, server: socket.socket, both_ways: bool) -> None:
    # A forwarded request is the last on its connection, and the client has to be told.
    notice = b"" if both_ways else b"Connection: close\r\n"
    while True:
        for source in select.select([client, server] if both_ways else [server], [], [])[0]:
            data = source.recv(1 << 18)
            if not data:
                return
            if notice:
                data, notice = data.replace(b"\r\n", b"\r\n" + notice, 1), b""
            (server if source is client else client).sendall(data)
