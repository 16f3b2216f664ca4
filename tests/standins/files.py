"""A file server with byte ranges, and the faults of real mirrors."""

import enum
import io
import re
import socket
import time
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from .server import Reply, Request, StandIn

THROTTLED_CHUNK = 1 << 20
THROTTLED_PAUSE = 0.05


class Fault(enum.Enum):
    MISSING = "answers 404"
    WRONG_BYTES = "changes one byte in the middle"
    STALL = "sends half, then nothing until the client leaves"
    CUT = "sends half, then hangs up"
    THROTTLE = "sends about 20 MiB a second"


@dataclass
class _Spell:
    fault: Fault
    match: str
    times: float


class FileServer(StandIn):
    def __init__(self) -> None:
        super().__init__()
        self._files: dict[str, tuple[Path | bytes, str]] = {}
        self._spells: list[_Spell] = []
        self.invites_parts = True
        """Whether it says that it takes ranges, so that a slow download may be split."""

    def put(self, path: str, content: Path | bytes, media_type: str = "application/octet-stream") -> str:
        """Serve bytes or a host's file at `path`, and return its URL."""
        self._files[path] = (content, media_type)
        return self.url + path

    def spoil(self, fault: Fault, match: str = "", times: float = float("inf")) -> None:
        """Spoil matching downloads, `times` times or until `recover`."""
        self._spells.append(_Spell(fault, match, times))

    def recover(self) -> None:
        super().recover()
        self._spells.clear()

    def answer(self, request: Request) -> Reply:
        fault = self._fault(request)
        found = self._files.get(request.path.partition("?")[0])
        if found is None or fault is Fault.MISSING:
            return Reply(404, "not found")
        content, media_type = found
        size = len(content) if isinstance(content, bytes) else content.stat().st_size
        headers = {"Content-Type": media_type} | ({"Accept-Ranges": "bytes"} if self.invites_parts else {})
        start, end = 0, size
        if wanted := re.fullmatch(r"bytes=(\d+)-(\d*)", request.headers.get("Range", "")):
            start, end = int(wanted[1]), min(int(wanted[2] or size) + 1, size)
            if start >= end:
                return Reply(416, headers={"Content-Range": f"bytes */{size}"})
            headers["Content-Range"] = f"bytes {start}-{end - 1}/{size}"
        headers["Content-Length"] = str(end - start)

        def stream(connection: socket.socket) -> bool:
            with io.BytesIO(content) if isinstance(content, bytes) else content.open("rb") as file:
                return _transfer(connection, file, start, end, fault)

        return Reply(206 if wanted else 200, headers=headers, stream=stream)

    def _fault(self, request: Request) -> Fault | None:
        with self._lock:
            for spell in self._spells:
                if spell.match in request.name and spell.times > 0:
                    spell.times -= 1
                    return spell.fault
        return None


def _transfer(connection: socket.socket, file: BinaryIO, start: int, end: int, fault: Fault | None) -> bool:
    def send(first: int, last: int) -> None:
        if first < last:
            file.seek(first)
            connection.sendfile(file, first, last - first)

    middle = (start + end) // 2
    match fault:
        case Fault.WRONG_BYTES:
            send(start, middle)
            file.seek(middle)
            connection.sendall(bytes(byte ^ 0xFF for byte in file.read(1)))
            send(middle + 1, end)
        case Fault.STALL | Fault.CUT:
            send(start, middle)
            if fault is Fault.STALL:
                connection.recv(1)
            return False
        case Fault.THROTTLE:
            for offset in range(start, end, THROTTLED_CHUNK):
                send(offset, min(offset + THROTTLED_CHUNK, end))
                time.sleep(THROTTLED_PAUSE)
        case _:
            send(start, end)
    return True
