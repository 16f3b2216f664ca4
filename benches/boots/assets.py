"""The six assets of a kops 1.36 worker on AWS."""

import hashlib
import os
from pathlib import Path

from standins import FileServer
from standins.assets import ARCHITECTURE, Asset, Release
from standins.kops import Document

PROVIDER = "credential-provider"
WORKER_BYTES = 238_000_000
LARGE_BYTES = 1 << 30

Assets = dict[str, Asset]


def size(assets: Assets) -> int:
    return sum(asset.file.stat().st_size for asset in assets.values())


def of_worker(release: Release, folder: Path, extra: int = 0) -> Assets:
    """The test bed's credential provider is a short script. It is padded until all weigh what a real worker's do."""
    script = release.programs[PROVIDER].file
    folder.mkdir()
    padded = folder / script.name
    padded.write_bytes(script.read_bytes() + os.urandom(max(WORKER_BYTES - size(release.programs), 0)))
    os.truncate(padded, padded.stat().st_size + extra)
    with padded.open("rb") as file:
        return release.programs | {PROVIDER: Asset(padded, hashlib.file_digest(file, "sha256").hexdigest())}


def serve(asset: Asset, server: FileServer) -> str:
    return server.put(f"/{ARCHITECTURE}/{asset.file.name}", asset.file)


def offer(config: Document, assets: Assets, *mirrors: FileServer) -> None:
    """Name these assets, and no image: on a real node kubelet pulls those once it runs."""
    entries = [f"{asset.sha256}@{','.join(serve(asset, mirror) for mirror in mirrors)}" for asset in assets.values()]
    config["Assets"] = {ARCHITECTURE: entries}
    config.pop("images", None)
