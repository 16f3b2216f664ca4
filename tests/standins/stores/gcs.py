"""Google Cloud Storage: gcp-storage-emulator. It knows neither tokens nor conditions, so the front adds them."""

import hashlib
import sys
from urllib.parse import quote

from ..server import Reply, Request
from .front import BUCKET, Store
from .identity import Identity


class Gcs(Store):
    base = f"gs://{BUCKET}"

    def __init__(self, identity: Identity) -> None:
        super().__init__()
        self.identity = identity
        self.variables = {"STORAGE_EMULATOR_HOST": self.url, "NODEUPD_METADATA_ENDPOINT": identity.url}

    def prepare(self) -> None:
        options = (f"--host={self.address}", f"--port={self.backend_port}", f"--default-bucket={BUCKET}")
        self.run(self.backend_port, sys.executable, "-m", "gcp_storage_emulator", "start", "--in-memory", *options)

    def put(self, key: str, text: str) -> None:
        path = f"/upload/storage/v1/b/{BUCKET}/o?uploadType=media&name={quote(key, safe='')}"
        self.must("POST", path, {"Content-Type": "application/octet-stream"}, text)

    def answer(self, request: Request) -> Reply:
        if not self.identity.accepts(request):
            return Reply(401, '{"error": {"code": 401, "message": "Invalid Credentials"}}')
        reply = super().answer(request)
        if reply.status != 200 or not isinstance(reply.body, bytes):
            return reply
        reply.headers["Etag"] = hashlib.sha256(reply.body).hexdigest()
        return Reply(304) if request.headers.get("If-None-Match") == reply.headers["Etag"] else reply
