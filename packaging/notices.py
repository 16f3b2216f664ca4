"""Writes the licence notices of all that is linked into nodeupd, and prints the SPDX expression of the whole.

usage: notices.py TARGET GLIBC_SOURCE_PACKAGE FILE
"""

import json
import re
import subprocess
import sys
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
NOTICE_NAME = re.compile(r"(licen[cs]e|copying|copyright|notice|unlicense)(?!.*\.(rs|py|sh|toml|ya?ml)$)", re.I)
GLIBC_TEXTS = (Path("/usr/share/doc/libc6-dev/copyright"), Path("/usr/share/common-licenses/LGPL-2.1"))
MIT_OPENING = "Permission is hereby granted, free of charge"

INTRODUCTION = """\
Licence notices for nodeupd

nodeupd is under the Apache License 2.0. Its program is linked statically with
the parts below. Each names its texts, which follow the list.

The GNU C Library is under the LGPL. Its source is the distribution's package
that is named below. To use another version of it, build nodeupd from its source
with packaging/build on a machine that has that version, or with cargo install,
which links it dynamically.
"""

Package = dict[str, Any]


@dataclass
class Part:
    name: str
    licence: str
    texts: list[str]
    remark: str = ""


def linked_crates(target: str) -> list[Package]:
    """Build scripts, macros and tests leave none of their dependencies in the program."""
    command = ["cargo", "metadata", "--quiet", "--locked", "--format-version=1", f"--filter-platform={target}"]
    metadata = json.loads(subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout)
    packages = {package["id"]: package for package in metadata["packages"]}
    edges = {node["id"]: node["deps"] for node in metadata["resolve"]["nodes"]}
    linked: dict[str, Package] = {}
    pending = [metadata["resolve"]["root"]]
    while pending:
        for edge in edges[pending.pop()]:
            package = packages[edge["pkg"]]
            is_macro = any("proc-macro" in built["kind"] for built in package["targets"])
            is_normal = any(use["kind"] is None for use in edge["dep_kinds"])
            if is_normal and not is_macro and package["id"] not in linked:
                linked[package["id"]] = package
                pending.append(package["id"])
    return sorted(linked.values(), key=lambda package: (package["name"], package["version"]))


def notice_files(package: Package) -> Iterator[Path]:
    """A crate that links a C library has that library's notices further down."""
    folder = Path(package["manifest_path"]).parent
    for path in sorted(folder.rglob("*") if package["links"] else folder.iterdir()):
        if NOTICE_NAME.match(path.name):
            yield from sorted(path.iterdir()) if path.is_dir() else [path]


def read(path: Path) -> str:
    return path.read_text(encoding="utf-8", errors="replace").strip("\n").rstrip()


def describe_crates(packages: list[Package], apache: str) -> Iterator[Part]:
    own_texts = [[read(path) for path in notice_files(package)] for package in packages]
    bare_mit = [text for texts in own_texts for text in texts if text.startswith(MIT_OPENING)]
    standard = {"Apache-2.0": [apache], "MIT": bare_mit[:1]}
    for package, texts in zip(packages, own_texts, strict=True):
        licence = re.sub(r"\s*/\s*", " OR ", package["license"] or "")
        part = Part(f"{package['name']} {package['version']}", licence, texts)
        if not texts:
            part.texts = [text for choice in licence.split(" OR ") for text in standard.get(choice, [])]
            authors = ", ".join(package["authors"]) or f"the authors of {package['name']}"
            part.remark = f"By {authors}. The crate has no text of its own, so this is the licence's usual one."
        if not (part.licence and part.texts):
            sys.exit(f"notices.py: {part.name} has no licence, or no text of it")
        yield part


def render(parts: list[Part]) -> str:
    """Texts that differ only in their spacing are given once."""
    numbered: dict[str, tuple[int, str]] = {}
    lines = [INTRODUCTION]
    for part in parts:
        numbers = {numbered.setdefault(" ".join(text.split()), (len(numbered) + 1, text))[0] for text in part.texts}
        lines.append(f"{part.name}: {part.licence} {''.join(f'[{number}]' for number in sorted(numbers))}")
        lines += textwrap.wrap(part.remark, 80, initial_indent="    ", subsequent_indent="    ")
    lines += [f"\n{f' [{number}] ':=^80}\n\n{text}" for number, text in numbered.values()]
    return "\n".join(lines) + "\n"


def expression(parts: list[Part]) -> str:
    """Each distinct condition once. Parentheses are never nested in the crates' own expressions."""
    terms = {term for part in parts for term in re.split(r" AND (?![^(]*\))", part.licence)}
    choices = {tuple(sorted(term.strip("()").split(" OR "))) for term in terms}
    return " AND ".join(
        f"({' OR '.join(choice)})" if len(choice) > 1 else choice[0]
        for choice in sorted(choices, key=lambda choice: (len(choice), choice))
    )


def main(target: str, glibc: str, output: str) -> None:
    for path in GLIBC_TEXTS:
        if not path.exists():
            sys.exit(f"notices.py: {path} is missing: let dpkg install documentation, and install its package again")
    apache = read(ROOT / "LICENSE")
    parts = [
        Part(f"The GNU C Library, from {glibc}", "LGPL-2.1-or-later", [read(path) for path in GLIBC_TEXTS]),
        Part("The Rust standard library", "Apache-2.0", [apache], "By the Rust Project Developers."),
        *describe_crates(linked_crates(target), apache),
    ]
    Path(output).write_text(render(parts), encoding="utf-8")
    print(expression(parts))


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    main(*sys.argv[1:])
