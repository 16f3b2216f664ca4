"""What the stores share: a program of their own, and a front that passes requests on to it."""

import socket
import subprocess
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from pathlib import Path
from typing import Self

from ..server import Reply, Request, StandIn
from ..waiting import wait_for

BUCKET = "state"
FRAMING = ("connection", "content-length", "keep-alive", "transfer-encoding")


class Store(StandIn):
    """`base` is the location of its one bucket, and `variables` are what a node needs to read from it."""

    backend_port = 18081
    base: str

    def __init__(self) -> None:
        super().__init__()
        self.variables: dict[str, str] = {}
        self._stack = ExitStack()
        self.folder = Path(self._stack.enter_context(tempfile.TemporaryDirectory(prefix="nodeupd-store-")))

    def __enter__(self) -> Self:
        with ExitStack() as undo:
            undo.push(self)
            self.start()
            self.prepare()
            undo.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        super().__exit__()
        self._stack.close()

    def prepare(self) -> None:
        """Start the backend, and make the bucket."""
        raise NotImplementedError

    def put(self, key: str, text: str) -> None:
        raise NotImplementedError

    def run(self, port: int, *command: str | Path) -> None:
        """Start a program that lasts as long as the store, and wait until it listens."""
        log = self.folder / f"{port}.log"
        with log.open("wb") as output:
            process = subprocess.Popen(command, cwd=self.folder, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
        self._stack.callback(process.wait)
        self._stack.callback(process.kill)

        def listens() -> bool:
            if process.poll() is not None:
                raise OSError(f"{command[0]} ended: {log.read_text()[-3000:]}")
            with socket.socket() as probe:
                return probe.connect_ex((self.address, port)) == 0

        wait_for(f"{command[0]} to listen", listens)

    def connect(self, port: int) -> HTTPConnection:
        return HTTPConnection(self.address, port)

    def call(self, method: str, path: str, headers: Mapping[str, str], body: bytes = b"", port: int = 0) -> Reply:
        """Ask the backend itself."""
        with closing(self.connect(port or self.backend_port)) as connection:
            connection.request(method, path, body, headers)
            response = connection.getresponse()
            kept = {name.title(): value for name, value in response.getheaders() if name.lower() not in FRAMING}
            return Reply(response.status, response.read(), kept)

    def must(self, method: str, path: str, headers: Mapping[str, str], body: str = "", port: int = 0) -> Reply:
        reply = self.call(method, path, headers, body.encode(), port)
        if reply.status >= 300:
            raise OSError(f"{method} {path}: {reply.status} {reply.body!r}")
        return reply

    def answer(self, request: Request) -> Reply:
        return self.call(request.method, request.path, dict(request.headers.items()), request.body)
