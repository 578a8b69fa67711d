"""The objects and the native frames that a recording of Python has, for written traces."""

from objects import INTERPRETER, KERNEL, Embedded, Script

LAUNCHER = Embedded("/usr/bin/python3.12", "01")
LIBPYTHON = Embedded("/usr/lib/libpython3.12.so.1.0", "02", flags=INTERPRETER)
LIBC = Embedded("/usr/lib/libc.so.6", "03")
EXTENSION = Embedded("/site/fast.cpython-312.so", "04")
LINUX = Embedded("[kernel]", "05", KERNEL, base=0xFFFFFFFF81000000)

START_UP = [
    LAUNCHER.at("_start"),
    LIBC.at("__libc_start_main"),
    *LIBPYTHON.stack("Py_BytesMain", "run_mod"),
]
EVAL = LIBPYTHON.at("_PyEval_EvalFrameDefault")
CALL = LIBPYTHON.stack("_PyObject_MakeTpCall", "cfunction_call")


def python(*frames):
    """The whole stack of a main thread: each Python frame gets its evaluation loop."""
    stack = list(START_UP)
    for frame in frames:
        stack += [EVAL, frame] if isinstance(frame.object, Script) else [frame]
    return stack
