"""Builds programs against the libtr of the build."""

from workspace import BUILD, SANITIZED, TOP, compiled

LIBS = BUILD / ".libs"
HEADER = TOP / "libtr/include/tr/trace.h"
FLAGS = ["-g", "-Wall", "-Werror", f"-I{HEADER.parent.parent}"]
FLAGS += ["-fsanitize=address,undefined"] if SANITIZED else []


def with_libtr(compiler, source):
    return compiled(compiler, "-O0", *FLAGS, source, f"-L{LIBS}", f"-Wl,-rpath,{LIBS}", "-ltr")
