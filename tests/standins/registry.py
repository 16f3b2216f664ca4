"""An image registry that can only be pulled from."""

import hashlib
import json
import tarfile
from pathlib import Path

from .files import FileServer
from .pki import Authority

MANIFEST = "application/vnd.oci.image.manifest.v1+json"


class Registry(FileServer):
    def __init__(self, authority: Authority) -> None:
        super().__init__()
        self.tls = authority.server_context(self.address)

    def push(self, name: str, tag: str, archive: Path) -> str:
        """Serve the image in a `docker save` archive, and return the reference to pull."""
        with tarfile.open(archive) as tar:
            members = {member.name: file.read() for member in tar if (file := tar.extractfile(member))}
        (index,) = json.loads(members["manifest.json"])

        def blob(member: str, media_type: str) -> dict[str, object]:
            content = members[member]
            self.put(f"/v2/{name}/blobs/{_digest(content)}", content)
            return {"mediaType": media_type, "digest": _digest(content), "size": len(content)}

        manifest = json.dumps(
            {
                "schemaVersion": 2,
                "mediaType": MANIFEST,
                "config": blob(index["Config"], "application/vnd.oci.image.config.v1+json"),
                "layers": [blob(layer, "application/vnd.oci.image.layer.v1.tar") for layer in index["Layers"]],
            }
        ).encode()
        for reference in (tag, _digest(manifest)):
            self.put(f"/v2/{name}/manifests/{reference}", manifest, MANIFEST)
        return f"{self.address}:{self.port}/{name}:{tag}"


def _digest(content: bytes) -> str:
    return f"sha256:{hashlib.sha256(content).hexdigest()}"
