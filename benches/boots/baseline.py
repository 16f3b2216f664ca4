"""The plainest fast way to get the assets: each through curl, openssl and tar, all at once. It starts nothing."""

import os

from standins import FileServer, Node

from .assets import Assets, serve, size
from .results import MB, Figure, Figures

# tee and the pipe on descriptor 3 let one download be hashed and stored at once.
FETCH = """
fetch() {
    case $2 in
    *.tgz | *.tar.gz) store="tar -xz" ;;
    *) store="cat >${2##*/}" ;;
    esac
    { curl -sf "$2" | tee /dev/fd/3 | eval "$store"; } 3>&1 | openssl dgst -sha256 | grep -q "$1"
}
"""


def measure(node: Node, assets: Assets, server: FileServer) -> Figures:
    jobs = [f"fetch {asset.sha256} {serve(asset, server)} & jobs+=($!)" for asset in assets.values()]
    script = [FETCH, "mkdir /opt/baseline; cd /opt/baseline; start=$EPOCHREALTIME", *jobs]
    script += ['for job in "${jobs[@]}"; do wait $job; done', "echo $start $EPOCHREALTIME"]
    script += ["sed -n 's/^write_bytes://p' /proc/$$/io", "rm -r /opt/baseline"]
    os.sync()
    start, end, written = map(float, node.run("\n".join(script)).split())
    return {Figure.FINISHED: end - start, Figure.FETCHED: size(assets) / MB, Figure.WRITTEN: written / MB}
