"""Builds programs that have markers."""

import atexit
import functools
import shutil
import subprocess
import tempfile
from pathlib import Path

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
