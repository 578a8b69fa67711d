"""Files and links that others control neither hold tr up nor borrow its rights."""

import os
import random
import shutil
import stat
import struct

import pytest
from binaries import build, build_here, need_mounts, split_debug
from workspace import PROGRAMS, need, need_root

OTHER = 54331
PAGE = 4096
READERS = [
    ["report", "--sort", "dso,symbol,srcline"],
    ["script"],
    ["info"],
    ["diff", "tr.dat", "tr.dat"],
    ["export", "--format", "pprof", "-o", "/dev/null"],
    ["archive", "--sources", "--allow-missing", "-o", "/dev/null"],
]


def read_every_way(ws):
    """Gives all that was said."""
    results = [ws.tr(*command, errors="replace") for command in READERS]
    return "".join(result.stdout + result.stderr for result in results)


def stored(ws):
    return [path.read_bytes() for path in ws.store.glob("files/*")]


def plant(path, target, owner=OTHER):
    path.unlink(missing_ok=True)
    path.symlink_to(target)
    os.lchown(path, owner, owner)


# Mapped files


@pytest.fixture
def mapper(ws):
    """The start of a command that runs burn() of good.so, which is in the file's second page."""
    need("nm")
    if os.uname().machine != "x86_64":
        pytest.skip("the layout of the library is x86-64's")
    source = PROGRAMS / "survival/mapper.c"
    ws.compile(source, "mapper")
    ws.compile(source, "good.so", "-g", "-DLIBRARY", "-shared", "-fPIC")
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
        mapper += [f"map={number}.so", "run"]
    ws.record(*mapper, "map=good.so", "run", "run", errors="replace")
    assert "burn" in read_every_way(ws)
    info = ws.json("info", errors="replace")
    assert info["complete"] and len(info["binaries"]) > 50


@pytest.mark.parametrize("first", [["run"], []], ids=["used", "unused"])
def test_a_file_that_shrinks(ws, mapper, first):
    cut = f"sh=truncate -s {2 * PAGE} good.so"
    ws.record(*mapper, "map=good.so", *first, cut, "run", "run", "sh=: >good.so")
    read_every_way(ws)
    assert ws.json("info")["complete"] and b"" not in stored(ws)


@pytest.mark.parametrize("swap", ["mkfifo", "ln -s /dev/zero", "ln -s secret.so"])
def test_something_else_comes_to_a_mapped_path(ws, mapper, swap):
    secret = build(ws, "secret.so").read_bytes()
    swap = f"sh=rm good.so && {swap} good.so"
    ws.record(*mapper, "stop", "map=good.so", swap, "go", "run", "run")
    assert "alpha" not in read_every_way(ws)
    assert ws.json("info")["complete"] and secret not in stored(ws)


def test_a_device_that_is_mapped(ws, mapper):
    try:
        os.mknod(ws / "zero", stat.S_IFCHR | 0o600, os.stat("/dev/zero").st_rdev)
        (ws / "zero").open().close()
    except PermissionError:
        pytest.skip("no device can be made here")
    ws.record(*mapper, "map=zero", "map=good.so", "run", "run")
    assert "burn" in ws.rows()


def test_a_huge_file_of_holes_is_not_read(ws):
    os.truncate(build(ws, "app"), 1 << 42)
    ws.record("./app")
    read_every_way(ws)
    assert ws.json("info")["samples"] and all(len(copy) < 1 << 30 for copy in stored(ws))


def test_sections_that_all_claim_the_whole_file(ws):
    app = build(ws, "app")
    image = bytearray(app.read_bytes() + bytes(4 << 20))
    count = 60000
    note = struct.pack("<IIQQQQIIQQ", 0, 7, 0, 0, len(image) - (4 << 20), 4 << 20, 0, 0, 4, 0)
    struct.pack_into("<Q", image, 40, len(image))
    struct.pack_into("<HH", image, 60, count, 0)
    app.write_bytes(image + bytes(64) + note * (count - 1))
    ws.record("./app")
    assert "sections overlap" in ws.tr("list", "./app", status=2).stderr


def test_an_interpreter_is_not_run_to_find_libraries(ws):
    (ws / "odd.c").write_text(
        '#include <stdio.h>\nint main(void) { fputs("x", fopen("ran", "a")); }'
    )
    ws.compile("odd.c", "ld-odd", "-static").rename(ws / "odd")
    (ws / "ld-odd.so").symlink_to("odd")
    build(ws, "app", "alpha", "-Wl,--dynamic-linker=./ld-odd.so")
    ws.record("-e", "%no:such", "./app", status=125)
    assert not (ws / "ran").exists()


# Files that a binary or a trace names


@pytest.mark.parametrize("kind", ["debuglink", "dwo", "dwz"])
def test_a_fifo_in_place_of_a_debug_file(ws, kind):
    need("objcopy")
    build_here(ws, "app", "-g", *(["-gsplit-dwarf"] if kind == "dwo" else []))
    if kind == "dwz":
        need("dwz")
        shutil.copy(ws / "app", ws / "twin")
        ws.run("dwz", "-m", ws / "common", "app", "twin")
    named = split_debug(ws, "app") if kind == "debuglink" else ws / "app.dwo"
    for path in (named, ws / "common", ws / "app.dwp", ws / "src/binaries/app.c"):
        path.unlink(missing_ok=True)
        os.mkfifo(path)
    ws.record("./app")
    assert ("alpha" in read_every_way(ws)) == (kind != "debuglink")


@pytest.mark.parametrize("mode", [0o600, 0o644])
def test_anothers_binary_gets_only_the_debug_files_that_its_owner_can_read(ws, mode):
    need_root()
    need("objcopy")
    ws.path.chmod(0o755)
    os.chown(build(ws, "app", "alpha", "-g"), OTHER, OTHER)
    roots = split_debug(ws, "app").rename(ws / "roots")
    roots.chmod(mode)
    plant(ws / "app.debug", roots)
    said = ws.record("./app").stderr
    assert ("it may be private" in said) == (mode == 0o600)
    assert (roots.read_bytes() in stored(ws)) == (mode == 0o644)


@pytest.mark.parametrize("place", ["outside", "inside"])
def test_a_link_does_not_lead_out_of_a_container(ws, place):
    need_mounts(ws)
    need("objcopy", "pivot_root")
    if tuple(map(int, os.uname().release.split(".")[:2])) < (5, 6):
        pytest.skip("this kernel has no openat2")
    build(ws, "box/app", "alpha", "-g", "-static")
    home = ws.path if place == "outside" else ws / f"box{ws.path}"
    home.mkdir(parents=True, exist_ok=True)
    debug = split_debug(ws, "box/app").rename(home / "real.debug")
    (ws / "box/app.debug").symlink_to(ws / "real.debug")
    script = "mount --bind box box && cd box && pivot_root . . && exec ./app 300"
    ws.record("unshare", "-m", "sh", "-c", script)
    assert (debug.read_bytes() in stored(ws)) == (place == "inside")


@pytest.mark.parametrize("target", [None, "/dev/zero", "/proc/self/pagemap"])
def test_a_recorded_path_makes_no_reader_wait_run_or_write(ws, target):
    app = build(ws, "$(touch ran) `touch ran`/-o ran;touch ran|'\"", "alpha", "-g")
    ws.record("--no-store", app)
    before = set(ws.path.rglob("*"))
    assert "alpha" in read_every_way(ws)
    if shutil.which("objdump"):
        ws.tr("annotate", "alpha")
    app.unlink()
    if target:
        app.symlink_to(target)
    else:
        os.mkfifo(app)
    said = read_every_way(ws) + ws.tr("report", "--trust-path").stdout
    assert "not a regular file" in said and "alpha" not in said
    assert set(ws.path.rglob("*")) == before


# Outputs


def test_outputs_are_private_whatever_the_umask_and_the_earlier_file(ws):
    build(ws, "app")
    (ws / "out").mkdir()
    (ws / "out/plain").touch()
    (ws / "out/plain").chmod(0o666)
    ws.record("./app")
    ws.record("-o", "out/plain", "./app", umask=0)
    ws.record("-o", "out/piece", "--switch-output", "signal", "./app", umask=0)
    ws.record("-o", "out/flight", "--flight-recorder", "1s", "./app", umask=0)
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
    ws.record("./app")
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
    assert "another user's symbolic link" in ws.record("./app").stderr
    ws.tr("cache", "buildid", "prune", "--max-size", "0", status=None)
    assert set((ws / "guarded").rglob("*")) == before
