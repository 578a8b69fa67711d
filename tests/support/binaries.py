"""What the tests of identity, the store, debug files and bundles share."""

import os
import re
import shutil
from pathlib import Path

import pytest
from captures import capture_object
from workspace import BUILD, PROGRAMS, compiled, need

SOURCES = PROGRAMS / "binaries"
NO_ID = "-Wl,--build-id=none"
FIXED_ID = "-Wl,--build-id=0x0123456789abcdef0123456789abcdef01234567"
PLUGIN = ("-shared", "-fPIC")
NAMES = {"alpha", "gamma", "delta"}  # of one length, so that they give files of one size


def build(ws, output, name="alpha", *flags, salt=None, source="app.c"):
    """A new file at `output`, as a linker makes it, whose time goes to the function `name`."""
    salt = sorted(NAMES).index(name) + 1 if salt is None else salt
    path = ws / output
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    flags = [*flags, *([] if "-shared" in flags else [capture_object(*flags)])]
    shutil.copy(compiled("gcc", SOURCES / source, f"-DNAME={name}", f"-DSALT={salt}", *flags), path)
    return path


def build_here(ws, output, *flags, compiler="gcc"):
    """For when the sources or the compiler's other outputs must be in the workspace."""
    need(compiler)
    if not (ws / "src").exists():
        shutil.copytree(SOURCES, ws / "src/binaries")
        for header in "capture.h", "spin.h":
            shutil.copy(PROGRAMS / header, ws / "src")
    ws.run(compiler, "-O2", *flags, "-c", "src/binaries/app.c", "-o", f"{output}.o")
    ws.run(compiler, f"{output}.o", capture_object(), "-o", output)
    return ws / output


def symbols(ws, path):
    need("nm")
    lines = (line.split() for line in ws.run("nm", "--defined-only", path).stdout.splitlines())
    return {name: int(address, 16) for address, _, name in lines}


def copy_library(ws):
    """Makes lib.so, and gives the offsets of its functions `inner` and `outer`."""
    flags = [*PLUGIN, "-Wl,--build-id=0x0123456789abcdef"]
    shutil.copy(compiled("gcc", SOURCES / "pair.c", *flags), ws / "lib.so")
    return symbols(ws, "lib.so")


def split_debug(ws, binary, debug=None, link=True):
    """Strips the binary, and leaves what was stripped in a debug-only file."""
    debug = ws / (debug or f"{binary}.debug")
    debug.parent.mkdir(parents=True, exist_ok=True)
    ws.run("objcopy", "--only-keep-debug", binary, debug)
    ws.run("objcopy", "--strip-all", *([f"--add-gnu-debuglink={debug}"] if link else []), binary)
    return debug


def build_id(ws, path):
    return re.search(r"Build ID: (\w+)", ws.run("readelf", "-n", path).stdout)[1]


def move(ws, old, new):
    (ws / new).parent.mkdir(parents=True, exist_ok=True)
    os.rename(ws / old, ws / new)


def read(ws, *argv, **more):
    """The names of all frames in the report, and its warnings."""
    result = ws.tr("report", "--format", "folded", *argv, **more)
    stacks = [line.rsplit(" ", 1)[0].split(";")[1:] for line in result.stdout.splitlines()]
    assert stacks
    return {frame for stack in stacks for frame in stack}, result.stderr


def assert_named(ws, *argv, names=("alpha",), inlined=False, **more):
    """The report has just these of the programs' functions, and no warning of a file."""
    frames, warnings = read(ws, *argv, **more)
    assert frames & NAMES == set(names), warnings
    assert "inlined" in frames or not inlined, warnings
    assert not re.search(r"warning: (/|debuginfod)", warnings), warnings


def assert_unnamed(ws, *argv, **more):
    """The program's frames are addresses, and a warning, which is returned, says so."""
    frames, warnings = read(ws, *argv, **more)
    assert not frames & (NAMES | {"enter", "inlined"})
    assert any(re.search(r"\+0x[0-9a-f]+$", frame) for frame in frames)
    assert "its frames stay addresses" in warnings
    return warnings


def described(ws, name, *argv, **more):
    """What `tr info` says of the one binary with that base name."""
    binaries = ws.json("info", *argv, **more)["binaries"]
    [binary] = [binary for binary in binaries if Path(binary["path"]).name == name]
    return binary


def stored(ws, **more):
    """The store's files, the longest unused first."""
    return ws.json("cache", "buildid", "list", **more)["files"]


def stored_names(ws, **more):
    return [Path(file["path"] or "").name for file in stored(ws, **more)]


def stored_path(ws, name):
    [path] = [file["stored_path"] for file in stored(ws) if Path(file["path"]).name == name]
    return Path(path)


def weaken(ws, mode, trace="tr.dat"):
    """Takes from the trace some of what it knows of its files."""
    tool = BUILD / "tests/tools/weaken_trace"
    (ws / trace).write_bytes(ws.run(tool, mode, input=(ws / trace).read_bytes(), text=False).stdout)


def replace_bytes(path, old, new):
    image = path.read_bytes()
    assert old in image and len(old) == len(new)
    path.write_bytes(image.replace(old, new))


def need_mounts(ws):
    need("unshare", "mount")
    if ws.run("unshare", "-m", "mount", "-t", "tmpfs", "none", ws.path, status=None).returncode:
        pytest.skip("this needs the privilege to make a mount namespace")


def need_attributes(ws):
    try:
        os.setxattr(ws / "home", "user.test", b"")
    except OSError:
        pytest.skip("this file system has no extended attributes")


def sealed(text):
    """Completes a manifest."""
    return text + b"seal\t%016x\n" % pytest.importorskip("xxhash").xxh3_64_intdigest(text)
