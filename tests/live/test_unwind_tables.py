"""Unwind information is found wherever it lies, and only the binary's own is believed."""

import platform
import shutil
import struct

import pytest
from binaries import build_id, need_mounts, split_debug
from workspace import need

CHAIN = "outer inner leaf"
ONLY_DEBUG_FRAME = ["-g", "-fno-asynchronous-unwind-tables", "-fno-unwind-tables"]
RECORD = ["-F", 5000, "-e", "cpu-clock:u"]
x86_only = pytest.mark.skipif(platform.machine() != "x86_64", reason="its padding is x86 code")


def build(ws, *flags, output="app"):
    return ws.program("placed/chain.c", output, "-fomit-frame-pointer", *flags)


def leaf_stacks(ws, *argv):
    return {" ".join(stack[1:]) for stack, _ in ws.stacks(*argv) if stack[-1] == "leaf"}


def assert_found(ws, *argv):
    assert leaf_stacks(ws, *argv) == {CHAIN}


def section(ws, name, path="app"):
    """Its offset and its size."""
    for line in ws.run("readelf", "-SW", path).stdout.splitlines():
        fields = line.partition("]")[2].split()
        if fields[:1] == [name]:
            return int(fields[3], 16), int(fields[4], 16)
    raise LookupError(name)


def patch(path, offset, data):
    with open(path, "r+b") as file:
        file.seek(offset)
        file.write(data)


def drop_section_headers(ws):
    """The names stay in a twin, for --search."""
    (ws / "twins").mkdir()
    shutil.copy(ws / "app", ws / "twins")
    patch(ws / "app", 0x28, bytes(8))
    patch(ws / "app", 0x3C, bytes(4))


@pytest.mark.parametrize("flaw", ["empty", "partial", "swapped", "astray", "no table", "version"])
def test_the_header_is_only_a_short_cut(ws, flaw):
    app = build(ws)
    start, size = section(ws, ".eh_frame_hdr")
    rows = list(struct.iter_unpack("<ii", app.read_bytes()[start + 12 : start + size]))
    swapped = [(row[0], other[1]) for row, other in zip(rows, rows[1:] + rows[:1])]
    at, data = {
        "empty": (8, bytes(4)),
        "partial": (8, struct.pack("<I", len(rows) - 2)),
        "swapped": (12, b"".join(struct.pack("<ii", *row) for row in swapped)),
        "astray": (12, b"".join(struct.pack("<ii", row[0], 1 << 30) for row in rows)),
        "no table": (2, b"\xff\xff"),
        "version": (0, b"\x07"),
    }[flaw]
    patch(app, start + at, data)
    ws.record(*RECORD, "./app")
    assert_found(ws)


@pytest.mark.parametrize("header", ["--eh-frame-hdr", "--no-eh-frame-hdr"])
@pytest.mark.parametrize("change", ["nothing", "renamed", "no sections"])
def test_eh_frame_needs_neither_a_header_nor_a_name(ws, header, change):
    build(ws, f"-Wl,{header}")
    if change == "renamed":
        ws.run("objcopy", "--rename-section", ".eh_frame=.old.eh_frame", "app")
    elif change == "no sections":
        drop_section_headers(ws)
    ws.record(*RECORD, "./app")
    assert_found(ws, "--search", ws.path)


@x86_only
@pytest.mark.parametrize("compression", ["none", "zlib", "zlib-gnu", "zstd"])
def test_debug_frame_may_be_compressed(ws, compression):
    build(ws, *ONLY_DEBUG_FRAME, "-DPADDING")
    if ws.run("objcopy", f"--compress-debug-sections={compression}", "app", status=None).returncode:
        pytest.skip(f"objcopy lacks {compression}")
    ws.record(*RECORD, "./app")
    assert_found(ws)


@pytest.mark.parametrize("place", ["app.debug", ".debug/app.debug"])
@pytest.mark.parametrize("identity", ["sha1", "none"])
def test_debug_frame_is_taken_from_a_linked_file(ws, place, identity):
    build(ws, *ONLY_DEBUG_FRAME, f"-Wl,--build-id={identity}")
    split_debug(ws, "app", place)
    ws.become_nobody()
    ws.record(*RECORD, "./app")
    assert_found(ws)


@pytest.mark.parametrize("identity", ["sha1", "none", "0x0123456789abcdef"])
def test_the_debug_file_of_another_build_is_not_believed(ws, identity):
    flags = [*ONLY_DEBUG_FRAME, f"-Wl,--build-id={identity}"]
    build(ws, *flags, "-DNO_ROOT")
    own = split_debug(ws, "app").rename(ws / "own.debug")
    build(ws, *flags, output="other")
    split_debug(ws, "other", "app.debug")
    ws.record(*RECORD, "--no-store", "./app")
    own.rename(ws / "app.debug")
    assert leaf_stacks(ws) and CHAIN not in leaf_stacks(ws)


def test_debug_frame_is_taken_from_the_build_id_tree(ws):
    need_mounts(ws)
    build(ws, *ONLY_DEBUG_FRAME)
    digits = build_id(ws, "app")
    split_debug(ws, "app", f"tree/debug/.build-id/{digits[:2]}/{digits[2:]}.debug", link=False)
    script = 'mount --bind tree/debug /usr/lib/debug && exec "$@"'
    ws.run("unshare", "-m", "sh", "-c", script, "sh", ws.trtool, "record", *RECORD, "./app")
    assert_found(ws, "--search", "tree")


def test_debug_frame_is_taken_from_mini_debug_info(ws):
    need("xz")
    build(ws, *ONLY_DEBUG_FRAME)
    split_debug(ws, "app", "mini", link=False)
    ws.run("xz", "mini")
    ws.run("objcopy", "--add-section", ".gnu_debugdata=mini.xz", "app")
    ws.record(*RECORD, "./app")
    assert_found(ws)


@x86_only
@pytest.mark.parametrize("mode", ["hot only", "over the old code", "no sections"])
def test_a_program_that_bolt_rewrote(ws, mode):
    bolt = next(filter(shutil.which, ["llvm-bolt", *(f"llvm-bolt-{n}" for n in range(15, 30))]), "")
    need(bolt or "llvm-bolt")
    build(ws, "-Wl,-q", "-DPADDING", output="plain")
    (ws / "profile").write_text("no_lbr cpu-clock:\n1 leaf 10 1000\n")
    reuse = ["-use-old-text", "-no-huge-pages", "-align-text=16"] if "over" in mode else []
    said = ws.run(bolt, "plain", "-o", "app", "-data", "profile", *reuse)
    assert "too small" not in said.stdout + said.stderr
    if mode == "no sections":
        drop_section_headers(ws)
    ws.record(*RECORD, "./app")
    assert_found(ws, "--search", ws.path)
    assert {len(stack) > 2 for stack, _ in ws.stacks("--search", ws.path) if "bare" in stack} == {
        True
    }
