"""`tr` in front of coreutils' tr, and how it is installed."""

import re
import shutil

import pytest
from workspace import BUILD, PROGRAMS, SANITIZED, need

SYSTEM = "/usr/bin:/bin"

pytestmark = pytest.mark.skipif(not (BUILD / "tr").exists(), reason="built without the tr name")


def place(ws, folder, *names):
    (ws / folder).mkdir()
    for name in names:
        shutil.copy(BUILD / name, ws / folder)
    return ws / folder


def tr(ws, path, *argv, **more):
    return ws.run("tr", *argv, env={"PATH": path}, **more)


@pytest.mark.parametrize(
    "argv",
    [["a-z", "A-Z"], ["-d", "record"], ["recor", "x"], ["--", "list", "x"], ["", ""], []]
    + [["--help"], ["--version"], ["--no-such-option"]],
)
def test_other_words_reach_coreutils_untouched(ws, argv):
    ours, theirs = (
        tr(ws, path, *argv, input="a record\n", status=None)
        for path in [f"{place(ws, 'ours', 'tr')}:{SYSTEM}", SYSTEM]
    )
    assert ours.stdout or ours.stderr
    assert (ours.returncode, ours.stdout) == (theirs.returncode, theirs.stdout)
    assert ours.stderr == theirs.stderr


def test_copies_and_links_of_ours_are_passed_over(ws):
    first, second, third = place(ws, "a", "tr"), place(ws, "b", "tr"), place(ws, "c")
    (third / "tr").symlink_to(first / "tr")
    for rest in [f":{SYSTEM}", ""]:
        assert tr(ws, f"{first}:{second}:{third}:{first}{rest}", "a", "b", input="a").stdout == "b"


def test_the_next_on_path_is_taken_and_not_a_wrapper_before(ws):
    ours = place(ws, "ours", "tr")
    for name, line in [("wrapper", f'exec {ours}/tr "$@"'), ("next", 'echo next "$@"')]:
        script = place(ws, name) / "tr"
        script.write_text(f"#!/bin/sh\n{line}\n")
        script.chmod(0o755)
    assert tr(ws, f"{ws / 'wrapper'}:{ours}:{ws / 'next'}", "a", "b").stdout == "next a b\n"
    assert tr(ws, f"{ws / 'wrapper'}:{ours}", "a", "b", input="a").stdout == "b"


def test_every_command_reaches_the_trtool_beside_it(ws):
    links = place(ws, "links")
    (links / "tr").symlink_to(place(ws, "ours", "tr", "trtool") / "tr")
    commands = re.findall(r"^  (\w+) ", tr(ws, str(links), "help").stdout, re.M)
    assert {"record", "report", "script", "info", "version"} <= set(commands)
    for command in commands:
        assert tr(ws, str(links), command, "--help").stdout.startswith(f"Usage: tr {command}")
    assert tr(ws, str(links), "version").stdout == ws.tr("--version").stdout


def test_missing_trtool_is_named(ws):
    result = tr(ws, str(place(ws, "ours", "tr")), "report", status=127)
    assert "ours/trtool" in result.stderr


@pytest.mark.skipif(SANITIZED, reason="the sanitizers bring their own libraries")
def test_it_links_libc_only(ws):
    dynamic = ws.run("readelf", "-d", BUILD / "tr").stdout
    assert re.findall(r"NEEDED.*\[(.*)\]", dynamic) == ["libc.so.6"]


def make(ws, *argv):
    need("make")
    where = [f"DESTDIR={ws / 'root'}", "bindir=/bin"]
    return ws.run("make", "-C", BUILD, *where, *argv, env={"MAKEFLAGS": ""}).stdout


def test_install_replaces_our_own_even_if_stripped(ws):
    make(ws, "install-strip")
    assert sorted(path.name for path in (ws / "root/bin").iterdir()) == ["tr", "trtool"]
    assert "is not ours" not in make(ws, "install")
    assert (ws / "root/bin/tr").read_bytes() == (BUILD / "tr").read_bytes()
    make(ws, "uninstall")
    assert not list((ws / "root/bin").iterdir())


@pytest.mark.parametrize("kind", ["file", "dangling link"])
def test_install_leaves_a_foreign_tr(ws, kind):
    foreign = ws / "root/bin/tr"
    foreign.parent.mkdir(parents=True)
    if kind == "file":
        shutil.copy(shutil.which("tr", path=SYSTEM), foreign)
    else:
        foreign.symlink_to("busybox")
    before = foreign.lstat()
    assert "is not ours" in make(ws, "install")
    assert (ws / "root/bin/trtool").exists()
    make(ws, "uninstall")
    assert (foreign.lstat().st_ino, foreign.lstat().st_ctime) == (before.st_ino, before.st_ctime)


def test_disable_tr_name_leaves_the_front_door_out(ws):
    need("make")
    source = PROGRAMS.parent.parent
    if (source / "config.status").exists():
        pytest.skip("a tree that is configured in place cannot be configured again elsewhere")
    ws.run(source / "configure", "--disable-tr-name", "--disable-dependency-tracking")
    plan = ws.run("make", "-n", "install", env={"MAKEFLAGS": ""}).stdout
    assert "trtool" in plan and "front_door" not in plan and "front door" not in plan
