"""Files and links that others control neither hold tr up nor borrow its rights."""

import os
import random
import stat
import struct

import pytest
from binaries import build
from mistrust import OTHER, plant, read_every_way, stored_images
from workspace import need, need_root

PAGE = 4096


# Mapped files


@pytest.fixture
def mapper(ws, one_cpu):
    """The start of a command that runs burn() of good.so, which is in the file's second page."""
    need("nm")
    if os.uname().machine != "x86_64":
        pytest.skip("the layout of the library is x86-64's")
    source = "survival/mapper.c"
    ws.program(source, "mapper")
    ws.program(source, "good.so", "-g", "-DLIBRARY", "-shared", "-fPIC")
    (line,) = [line for line in ws.run("nm", "good.so").stdout.splitlines() if " burn" in line]
    offset = int(line.split()[0], 16)
    assert offset // PAGE == 1
    return ["./mapper", f"at={offset}"]


def spoil(good, dice):
    """A copy with wild numbers in one of its tables, and its code as it was."""
    image = bytearray(good)
    segments, sections = struct.unpack_from("<QQ", good, 32)
    start, end = dice.choice(
        [
            (4, 64),
            (segments, segments + 56 * good[56]),
            (sections, len(good)),
            (64, 1024),  # notes and dynamic symbols
            (2 * PAGE, 2 * PAGE + 160),  # call frame information
            (3 * PAGE, sections),  # DWARF and symbols
        ]
    )
    for _ in range(dice.choice([1, 4, 16])):
        size = dice.choice([1, 2, 4, 8])
        at = dice.randrange(start, end - size + 1) // size * size
        top = 1 << 8 * size
        value = dice.choice([0, 1, top - 1, top // 2, top // 2 - 1, dice.randrange(top)])
        image[at : at + size] = value.to_bytes(size, "little")
    return image[: dice.randrange(2 * PAGE, len(good))] if dice.random() < 0.1 else image


def test_malformed_files(ws, mapper):
    """TR_TEST_SPOILED asks for more files, for a longer search."""
    good, dice = (ws / "good.so").read_bytes(), random.Random(1)
    for number in range(int(os.environ.get("TR_TEST_SPOILED", 100))):
        (ws / f"{number}.so").write_bytes(spoil(good, dice))
        mapper += [f"map={number}.so", "run-briefly"]
    ws.record("-F", 4000, *mapper, "map=good.so", "run", "run", errors="replace")
    assert "burn" in read_every_way(ws)
    info = ws.json("info", errors="replace")
    assert info["complete"] and len(info["binaries"]) > 50


@pytest.mark.parametrize("first", [["run"], []], ids=["used", "unused"])
def test_a_file_that_shrinks(ws, mapper, first):
    cut = f"sh=truncate -s {2 * PAGE} good.so"
    ws.record(*mapper, "map=good.so", *first, cut, "run", "run", "sh=: >good.so")
    read_every_way(ws)
    assert ws.json("info")["complete"] and b"" not in stored_images(ws)


@pytest.mark.parametrize("swap", ["mkfifo", "ln -s /dev/zero", "ln -s secret.so"])
def test_something_else_comes_to_a_mapped_path(ws, mapper, swap):
    secret = build(ws, "secret.so").read_bytes()
    swap = f"sh=rm good.so && {swap} good.so"
    ws.record(*mapper, "stop", "map=good.so", swap, "go", "run", "run")
    assert "alpha" not in read_every_way(ws)
    assert ws.json("info")["complete"] and secret not in stored_images(ws)


def test_a_device_that_is_mapped(ws, mapper):
    try:
        os.mknod(ws / "zero", stat.S_IFCHR | 0o600, os.stat("/dev/zero").st_rdev)
        (ws / "zero").open().close()
    except PermissionError:
        pytest.skip("no device can be made here")
    ws.record(*mapper, "map=zero", "map=good.so", "run", "run")
    assert "burn" in ws.rows()


def test_an_interpreter_is_not_run_to_find_libraries(ws):
    (ws / "odd.c").write_text(
        '#include <stdio.h>\nint main(void) { fputs("x", fopen("ran", "a")); }'
    )
    ws.compile("odd.c", "ld-odd", "-static").rename(ws / "odd")
    (ws / "ld-odd.so").symlink_to("odd")
    build(ws, "app", "alpha", "-Wl,--dynamic-linker=./ld-odd.so")
    ws.record("-e", "%no:such", "./app", status=125)
    assert not (ws / "ran").exists()


# Outputs


def test_outputs_are_private_whatever_the_umask_and_the_earlier_file(ws):
    build(ws, "app")
    (ws / "out").mkdir()
    (ws / "out/plain").touch()
    (ws / "out/plain").chmod(0o666)
    ws.record("./app", 10)
    ws.record("-o", "out/plain", "./app", 0, umask=0)
    ws.record("-o", "out/piece", "--switch-output", "signal", "./app", 0, umask=0)
    ws.record("-o", "out/flight", "--flight-recorder", "1s", "./app", 0, umask=0)
    for command in (
        ["merge", "-o", "out/merged", "tr.dat"],
        ["archive", "-o", "out/bundle"],
        ["archive", "-o", "out/names", "--symbols-only"],
        ["export", "-o", "out/export", "--format", "pprof"],
    ):
        ws.tr(*command, umask=0)
    (ws / "out/plain.old").unlink()
    assert [stat.S_IMODE(path.stat().st_mode) for path in (ws / "out").iterdir()] == [0o600] * 7


@pytest.mark.parametrize("user", ["root", "nobody"])
def test_anothers_link_or_fifo_is_no_output(ws, user):
    need_root()
    build(ws, "app")
    (ws / "own").mkdir()
    (ws / "own/file").write_text("mine")
    if user == "nobody":
        ws.become_nobody()
    shared = ws / "shared"
    shared.mkdir()
    shared.chmod(0o1777)
    ws.record("./app", 10)
    for target, output in (("file", "out"), ("new", "out"), ("", "out/file")):
        plant(shared / "out", ws / "own" / target)
        said = ws.record("-o", shared / output, "./app", status=125).stderr
        assert "another user's symbolic link" in said
        assert "symbolic link" in ws.tr("archive", "-o", shared / output, status=2).stderr
    os.mkfifo(shared / "fifo")
    os.chown(shared / "fifo", OTHER, OTHER)
    (shared / "fifo").chmod(0o666)
    assert "another user's FIFO" in ws.record("-o", shared / "fifo", "./app", status=125).stderr
    assert {path.name: path.read_text() for path in (ws / "own").iterdir()} == {"file": "mine"}


def test_links_of_either_kind_at_the_old_name_are_replaced(ws):
    (ws / "guarded").write_text("mine")
    os.link(ws / "guarded", ws / "tr.dat")
    (ws / "tr.dat.old").symlink_to("guarded")
    for _ in range(2):
        ws.record("--no-store", "true")
    assert (ws / "guarded").read_text() == "mine"


def test_own_links_and_descriptors_are_outputs(ws):
    (ws / "real").mkdir()
    (ws / "folder").symlink_to("real")
    (ws / "link").symlink_to("folder/../real/new.dat")
    ws.record("--no-store", "-o", "link", "true")
    assert (ws / "link").is_symlink() and ws.json("info", "real/new.dat")["complete"]
    piped = ws.record("--no-store", "-o", "/dev/stdout", "true", text=False).stdout
    (ws / "piped.dat").write_bytes(piped)
    assert ws.json("info", "piped.dat")["complete"]
    (ws / "loop").symlink_to("loop")
    assert "Too many levels" in ws.record("-o", "loop", "true", status=125).stderr


def test_the_systems_links_are_followed_in_a_user_namespace(ws):
    need("unshare")
    ws.record("--no-store", "true")
    ws.become_nobody()
    if ws.run("unshare", "-r", "true", status=None).returncode:
        pytest.skip("ordinary users may not make namespaces")
    ws.run("sh", "-c", 'unshare -r "$0" merge -o /dev/stdout tr.dat | cat >copy.dat', ws.trtool)
    assert ws.json("info", "copy.dat")["complete"]


def test_root_keeps_no_store_behind_anothers_link(ws):
    need_root()
    build(ws, "app")
    (ws / "guarded/files").mkdir(parents=True)
    (ws / "guarded/files" / ("ab" * 16)).write_text("named like a copy")
    before = set((ws / "guarded").rglob("*"))
    plant(ws / "cache", ws / "guarded")
    ws.env["TR_CACHE_DIR"] = str(ws / "cache")
    assert "another user's symbolic link" in ws.record("./app", 10).stderr
    ws.tr("cache", "buildid", "prune", "--max-size", "0", status=None)
    assert set((ws / "guarded").rglob("*")) == before
