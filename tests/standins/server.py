"""The HTTP server under every stand-in, and the switches that they share."""

import errno
import ipaddress
import random
import socket
import socketserver
import ssl
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler
from typing import Self

from .testbed import STAND_IN_NETWORK
from .waiting import wait_for


@dataclass
class Request:
    method: str
    path: str
    headers: Message
    body: bytes
    peer: str
    name: str = ""
    """What switches and `seen` match against; see `StandIn.describe`."""
    status: int | None = None
    """The answer's status, once there is one."""


@dataclass
class Reply:
    status: int = 200
    body: bytes | str = b""
    headers: dict[str, str] = field(default_factory=dict)
    stream: Callable[[socket.socket], bool] | None = None
    """Sends the body in place of `body`, and says whether the connection can be used again."""
    raw: bool = False
    """`stream` sends the status line and headers too."""


@dataclass
class Hold:
    """Keeps matching requests unanswered."""

    match: str
    reached: bool = False
    dropped: bool = False
    over: threading.Event = field(default_factory=threading.Event)

    def wait(self) -> None:
        """Return once a request is being held."""
        wait_for(f"a request for '{self.match}'", lambda: self.reached)

    def drop(self) -> None:
        """End the hold, and hang up on the held requests as if they had never arrived."""
        self.dropped = True
        self.over.set()


@dataclass
class _Failure:
    match: str
    reply: Reply
    times: float


def claim_address() -> tuple[str, socket.socket]:
    """Take a lab address that no other process has. It is ours for as long as the socket is open."""
    addresses = [str(address) for address in ipaddress.ip_network(STAND_IN_NETWORK).hosts()]
    for address in random.sample(addresses, len(addresses)):
        claim = socket.socket(socket.AF_UNIX)
        try:
            claim.bind(f"\0stand-in-{address}")
        except OSError as error:
            claim.close()
            if error.errno != errno.EADDRINUSE:
                raise
        else:
            return address, claim
    raise OSError("the lab has no free address")


class StandIn:
    """A server at a lab address of its own. It listens inside a `with` block; subclasses provide `answer`."""

    port = 18080

    def __init__(self) -> None:
        self.address, self._claim = claim_address()
        self.tls: ssl.SSLContext | None = None
        self.requests: list[Request] = []
        self._holds: list[Hold] = []
        self._failures: list[_Failure] = []
        self._server: _Server | None = None
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        self._claim.close()

    @property
    def url(self) -> str:
        return f"{'https' if self.tls else 'http'}://{self.address}:{self.port}"

    def answer(self, request: Request) -> Reply:
        raise NotImplementedError

    def describe(self, request: Request) -> str:
        """Name a request. Every `match` argument is a part of such a name; the empty one matches all."""
        return f"{request.method} {request.path}"

    def seen(self, match: str = "") -> list[Request]:
        return [request for request in self.requests if match in request.name]

    def start(self) -> None:
        if self._server is None:
            self._server = _Server(self)
            threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def stop(self) -> None:
        """Cut open connections and refuse new ones, until `start`."""
        server, self._server = self._server, None
        if server:
            server.close()

    @contextmanager
    def hold(self, match: str = "") -> Iterator[Hold]:
        """Leave matching requests unanswered until the block ends."""
        hold = Hold(match)
        self._holds.append(hold)
        try:
            yield hold
        finally:
            hold.over.set()

    def fail(self, status: int, body: str = "", match: str = "", times: float = float("inf")) -> None:
        """Give matching requests this answer, `times` times or until `recover`."""
        self._failures.append(_Failure(match, Reply(status, body), times))

    def recover(self) -> None:
        self._failures.clear()

    def serve(self, request: Request) -> Reply | None:
        """Log a request and put it through the switches. No reply means hanging up."""
        request.name = self.describe(request)
        self.requests.append(request)
        for hold in self._holds:
            if hold.match in request.name and not hold.over.is_set():
                hold.reached = True
                hold.over.wait()
                if hold.dropped:
                    return None
        reply = self._failure(request) or self.answer(request)
        request.status = reply.status
        return reply

    def _failure(self, request: Request) -> Reply | None:
        with self._lock:
            for failure in self._failures:
                if failure.match in request.name and failure.times > 0:
                    failure.times -= 1
                    return failure.reply
        return None


class _Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 64

    def __init__(self, owner: StandIn) -> None:
        super().__init__((owner.address, owner.port), _Handler)
        self.owner = owner
        self.connections: set[socket.socket] = set()

    def finish_request(self, request: object, client_address: tuple[str, int]) -> None:
        assert isinstance(request, socket.socket)
        # TLS takes the socket over, so keep a copy by which `close` can cut it.
        with request.dup() as copy, suppress(ConnectionError, ssl.SSLError):
            self.connections.add(copy)
            try:
                tls = self.owner.tls
                with tls.wrap_socket(request, server_side=True) if tls else request as connection:
                    _Handler(connection, client_address, self)
            finally:
                self.connections.discard(copy)

    def close(self) -> None:
        self.socket.shutdown(socket.SHUT_RDWR)  # wakes the accepting thread
        self.shutdown()
        self.server_close()
        for connection in self.connections.copy():
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Server

    def _exchange(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", "0")))
        reply = self.server.owner.serve(Request(self.command, self.path, self.headers, body, self.client_address[0]))
        if reply is None or not self._send(reply):
            self.close_connection = True

    def _send(self, reply: Reply) -> bool:
        body = reply.body.encode() if isinstance(reply.body, str) else reply.body
        if not reply.raw:
            self.send_response_only(reply.status)
            for name, value in ({"Content-Length": str(len(body))} | reply.headers).items():
                self.send_header(name, value)
            self.end_headers()
            if self.command == "HEAD":
                return True
        if reply.stream:
            return reply.stream(self.connection)
        self.wfile.write(body)
        return True

    do_CONNECT = do_DELETE = do_GET = do_HEAD = do_POST = do_PUT = _exchange

    def log_message(self, format: str, *args: object) -> None:
        """Stay quiet: `StandIn.requests` is the log."""
