"""A program whose one stack passes through more libraries than there may be descriptors."""

import resource
import shutil

from captures import capture_object
from workspace import PROGRAMS, compiled

SOURCE = PROGRAMS / "many_libraries.c"
LIBRARIES = 400
CHAIN = ["main"] + [f"link_{number:05}" for number in range(LIBRARIES)] + ["at_the_end"]


def limit(count):
    return {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (count, count))}


FEW = limit(100)


def build_libraries(ws):
    shutil.copy(compiled("gcc", SOURCE, capture_object()), ws / "many")
    flags = ["-DLIBRARY", "-shared", "-fPIC", "-Wl,--build-id=none", "-Wl,-Bsymbolic"]
    model = compiled("gcc", SOURCE, *flags).read_bytes()
    (ws / "lib").mkdir()
    for number in range(LIBRARIES):
        (ws / f"lib/{number}.so").write_bytes(model.replace(b"link_00000", b"link_%05d" % number))


def check_stacks(ws, *argv):
    stacks = [stack for stack, _ in ws.stacks(*argv, **FEW) if "at_the_end" in stack]
    assert stacks
    for stack in stacks:
        assert stack[1] == "_start" and stack[stack.index("main") :][: len(CHAIN)] == CHAIN
