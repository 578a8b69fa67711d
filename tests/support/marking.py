"""Builds and runs programs that have markers, and reads their hits."""

import atexit
import contextlib
import functools
import os
import select
import shutil
import signal
import subprocess
import tempfile
from collections import defaultdict
from pathlib import Path

import pytest
from workspace import BUILD, PROGRAMS, need

TOP = PROGRAMS.parent.parent
INCLUDE = TOP / "marker/include"


@functools.cache
def library(compiler="gcc", *flags):
    """libtr-mark.a, built once from the sources: the build's own may need a sanitizer's runtime."""
    need(compiler, "ar")
    directory = Path(tempfile.mkdtemp(prefix="tr-mark-"))
    atexit.register(shutil.rmtree, directory)
    directory.chmod(0o755)
    sources = [TOP / "format/mark_format.c", *sorted(TOP.glob("marker/*.c"))]
    options = ["-std=gnu11", "-O2", "-g", "-fPIC", "-fvisibility=hidden", *flags]
    includes = ["-include", BUILD / "config.h", f"-I{TOP}", f"-I{INCLUDE}"]
    subprocess.run([compiler, *options, *includes, "-c", *sources], cwd=directory, check=True)
    subprocess.run(["ar", "rcs", "libtr-mark.a", *directory.glob("*.o")], cwd=directory, check=True)
    return directory / "libtr-mark.a"


def compile_marked(ws, source, output, *flags, compiler="gcc"):
    """As ws.compile(): `source` is a file of tests/programs, such as marks/x.c, or one in `ws`."""
    path = ws / source if (ws / source).exists() else PROGRAMS / source
    need(compiler)
    includes = [f"-I{INCLUDE}", f"-I{PROGRAMS}"]
    ws.run(compiler, "-O2", "-pthread", *includes, path, "-o", output, *flags, library())
    return ws / output


def marked_program(ws, source, output, *flags):
    """As ws.program()."""
    return ws.program(source, output, "-pthread", f"-I{INCLUDE}", *flags, library())


def alone(ws, *argv, output="tr.dat", env=None, **more):
    return ws.run(*argv, env={"TR_MARK_OUTPUT": output, **(env or {})}, **more)


def texts(ws, *argv):
    return [event["text"] for event in ws.events(*argv)]


def by_thread(ws, *argv, event="t:count"):
    """The first argument of each hit, in a list for each thread."""
    threads = defaultdict(list)
    for hit in ws.events(*argv):
        if hit["event"] == event:
            threads[hit["tid"]].append(hit["args"][0])
    return list(threads.values())


def tally(ws, *argv):
    info = ws.json("info", *argv)
    return info["marks"], info["lost"]


def read_line(process):
    assert select.select([process.stdout], [], [], 120)[0], "the program hangs"
    return process.stdout.readline()


@contextlib.contextmanager
def cued(ws, *argv, **more):
    """Runs the scene on_cue as far as its wait, in a process group of its own."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    options = ws.options(**pipes, start_new_session=True, **more)
    with subprocess.Popen([str(word) for word in argv], **options) as process:
        try:
            assert read_line(process) == b"ready\n"
            yield process
        except BaseException:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            raise


def finish(process):
    process.stdin.write(b"\n")
    assert read_line(process) == b"done\n"


EVERYTHING = PROGRAMS / "marks/everything.c"


VECTORS = TOP / "spec/marker-vectors"


STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-Werror"]


LANGUAGES = {
    "gcc": ["-std=c11"],
    "clang": ["-std=c11"],
    "g++": ["-std=c++17", "-xc++"],
    "clang++": ["-std=c++17", "-xc++"],
}


def build_everything(ws, compiler, *flags, libraries=()):
    need(compiler)
    options = [*LANGUAGES[compiler], *STRICT, f"-I{INCLUDE}", *flags]
    ws.run(compiler, *options, EVERYTHING, "-xnone", *libraries, "-o", "app")


def build_portable(ws, compiler, *flags):
    """config.h is the host's, so it lacks what a 32-bit configure would add."""
    need(compiler)
    (ws / "empty.c").write_text("int main(void) { return 0; }\n")
    if ws.run(compiler, *flags, "empty.c", status=None).returncode:
        pytest.skip(f"{compiler} {' '.join(flags)} cannot link: its libraries are not installed")
    archive = library(compiler, *flags, "-O1", "-D_FILE_OFFSET_BITS=64", "-idirafter/usr/include")
    options = ["-O2", "-w", "-DPORTABLE", "-static", f"-I{INCLUDE}", *flags]
    ws.run(compiler, *options, PROGRAMS / "marks/formats.c", archive, "-o", "app")


def check_portable(ws, printed):
    assert texts(ws) == printed.splitlines() == (VECTORS / "expected.txt").read_text().splitlines()


EXPECTED = """\
all:bare mark
all:words mark only words
all:odd mark 5 odd 1.5 -2 2.5
all:named mark 1 ann
all_a:b mark
all:a_b mark
all:inlined mark 1
all:inlined mark 2
all:generic mark 3
all:generic mark 4
all:lambda mark 5
all:outer begin
all:scope begin 6
all:scope end
all:outer end
all:level counter 7
all:probe mark 2 bob
all:handle mark -1 1099511627776 0.5 str
all:made mark direct 1
all:made mark list 2
""".splitlines()


def check_everything(ws, run=alone, **more):
    assert ws.run("./app", **more).stdout == "0\n", "arguments were evaluated with markers off"
    assert run(ws, "./app", **more).stdout == "2\n"
    hits = ws.events()
    assert ["{event} {kind} {text}".format(**hit).strip() for hit in hits] == EXPECTED
    assert hits[3]["fields"] == {"id": 1, "who": "ann"}
