"""Programs, and the files that they name, neither hold tr up nor borrow its rights."""

import os
import shutil
import struct

import pytest
from binaries import build, build_here, need_mounts, split_debug
from captures import replay
from mistrust import OTHER, plant, read_every_way, stored_images
from workspace import need, need_root


def test_a_huge_file_of_holes_is_not_read(ws):
    os.truncate(build(ws, "app"), 1 << 42)
    replay(ws, "./app")
    read_every_way(ws)
    assert ws.json("info")["samples"] and all(len(copy) < 1 << 30 for copy in stored_images(ws))


def test_sections_that_all_claim_the_whole_file(ws):
    app = build(ws, "app")
    image = bytearray(app.read_bytes() + bytes(4 << 20))
    count = 60000
    note = struct.pack("<IIQQQQIIQQ", 0, 7, 0, 0, len(image) - (4 << 20), 4 << 20, 0, 0, 4, 0)
    struct.pack_into("<Q", image, 40, len(image))
    struct.pack_into("<HH", image, 60, count, 0)
    app.write_bytes(image + bytes(64) + note * (count - 1))
    replay(ws, "./app")
    assert "sections overlap" in ws.tr("list", "./app", status=2).stderr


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
    replay(ws, "./app")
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
    said = replay(ws, "./app").stderr
    assert ("it may be private" in said) == (mode == 0o600)
    assert (roots.read_bytes() in stored_images(ws)) == (mode == 0o644)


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
    (ws / "box/proc").mkdir()
    script = "mount --bind box box && cd box && mount --rbind /proc proc && pivot_root . ."
    script += " && exec ./app"
    replay(ws, "unshare", "-m", "sh", "-c", script)
    assert (debug.read_bytes() in stored_images(ws)) == (place == "inside")


@pytest.mark.parametrize("target", [None, "/dev/zero", "/proc/self/pagemap"])
def test_a_recorded_path_makes_no_reader_wait_run_or_write(ws, target):
    app = build(ws, "$(touch ran) `touch ran`/-o ran;touch ran|'\"", "alpha", "-g")
    replay(ws, "--no-store", app)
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
