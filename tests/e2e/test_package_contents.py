"""What the packages carry beside the program, judged by the programs that read it."""

import json
import re
import subprocess
import tomllib

import pytest

from standins.testbed import DIST, REPOSITORY

UNPACK = {"deb": 'dpkg-deb --extract "$0" .', "rpm": 'rpm2archive - <"$0" | tar -xz'}
NOTICES = {"deb": "usr/share/doc/nodeupd/NOTICES", "rpm": "usr/share/licenses/nodeupd/NOTICES"}


def run(*command, cwd=None):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (0, ""), done.stderr
    return done.stdout


def commands(*words):
    """Each command that the help lists, with its options."""
    text = run(DIST / "nodeupd", *words, "--help")
    yield words, set(re.findall(r"(?m)^ {2,6}(?:-\w, )?(--[\w-]+)", text))
    for name in re.findall(r"(?m)^  (\S+)", text.partition("Commands:\n")[2].partition("\n\n")[0]):
        if name != "help":
            yield from commands(*words, name)


@pytest.fixture(scope="module", params=UNPACK)
def root(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("package") / request.param
    folder.mkdir()
    (package,) = DIST.glob(f"*.{request.param}")
    run("bash", "-ec", UNPACK[request.param], package, cwd=folder)
    return folder


def manual(root, name):
    return run("env", "MANWIDTH=300", "LC_ALL=C", "man", "--warnings", "--manpath", root / "usr/share/man", name)


def test_the_program_is_static_and_is_the_one_with_the_hash(root):
    assert run("sha256sum", "--check", DIST / "nodeupd.sha256", cwd=root / "usr/bin") == "nodeupd: OK\n"
    run("cmp", DIST / "nodeupd", root / "usr/bin/nodeupd")
    assert "INTERP" not in run("readelf", "--program-headers", DIST / "nodeupd")


def test_every_command_option_unit_and_setting_is_in_the_manual(root):
    found = dict(commands())
    assert "--node-group" in found["userdata", "eks"]
    for words, options in found.items():
        assert options <= set(re.findall(r"--[\w-]+", manual(root, "-".join(("nodeupd", *words)))))
    for unit in (REPOSITORY / "units").iterdir():
        assert f"{unit.name} - " in manual(root, unit.name)

    schema = json.loads((root / "usr/share/nodeupd/config.schema.json").read_text())
    assert schema == json.loads(run(DIST / "nodeupd", "schema"))
    sections = dict(re.findall(r"(?ms)^   \[+(\w+)\]+$(.*?)(?=^ {0,3}\S)", manual(root, "nodeupd.toml")))
    for name, table in schema["properties"].items():
        assert set(table.get("items", table).get("properties", ())) <= set(re.findall(r"(\w+) \(", sections[name]))


def test_shells_complete_commands_and_options(root):
    share = root / "usr/share"
    bash = (
        'source "$0"; COMP_WORDS=(nodeupd status --wa) COMP_CWORD=2; _nodeupd nodeupd --wa status; echo ${COMPREPLY[@]}'
    )
    assert "--wait" in run("bash", "-c", bash, share / "bash-completion/completions/nodeupd").split()
    fish = f"source {share}/fish/vendor_completions.d/nodeupd.fish; complete -C 'nodeupd rollb'"
    assert run("fish", "--no-config", "-c", fish).startswith("rollback\t")
    (zsh,) = share.glob("zsh/*/_nodeupd")
    run("zsh", "-n", zsh)
    loaded = f"fpath+={zsh.parent}; autoload compinit; compinit -u -D; echo $_comps[nodeupd]"
    assert run("zsh", "-f", "-c", loaded) == "_nodeupd\n"


def test_the_guides_come_with_the_examples_that_they_link_to(root):
    folder = root / "usr/share/doc/nodeupd"
    assert {page.name for page in (REPOSITORY / "docs").iterdir()} == {page.name for page in folder.glob("docs/*")}
    for page in folder.glob("docs/*.md"):
        for link in re.findall(r"\]\(([\w./-]+)[)#]", page.read_text()):
            assert (page.parent / link).exists(), f"{page.name} links to {link}"
    run(DIST / "nodeupd", "check", folder / "examples/overlay.toml")


def test_notices_cover_glibc_and_each_crate_that_the_program_names(root):
    notices = (root / NOTICES[root.name]).read_text()
    assert notices == (DIST / "nodeupd.NOTICES").read_text()
    assert "GNU LESSER GENERAL PUBLIC LICENSE" in notices
    listed = dict(re.findall(r"(?m)^(\S+ \d\S+): .* \[(\d+)\]", notices))
    assert all(f"= [{number}] =" in notices for number in listed.values())

    # The paths in panic messages tell which crates were linked, whatever cargo says.
    program = (DIST / "nodeupd").read_bytes()
    named = {path.decode() for path in re.findall(rb"/registry/src/[^/]+/([\w.+-]+)/", program)}
    locked = tomllib.loads((REPOSITORY / "Cargo.lock").read_text())["package"]
    linked = {f"{it['name']} {it['version']}" for it in locked if f"{it['name']}-{it['version']}" in named}
    assert len(linked) > 100
    assert linked <= listed.keys()
    assert not any(name.startswith("proptest ") for name in listed)
