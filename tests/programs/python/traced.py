"""Holds what stepper.c walks against what Python says, at each line of some varied work."""

import ctypes
import gc
import sys
import threading

stepper = ctypes.PyDLL(sys.argv[1])
stepper.here.restype = stepper.misled.restype = ctypes.c_char_p
assert stepper.prepare() == 0
seen, wrong = set(), []
gc.disable()


def describe(frame):
    names = []
    while frame:
        name = getattr(frame.f_code, "co_qualname", frame.f_code.co_name)
        names.append(f"{name}:{frame.f_lineno or frame.f_code.co_firstlineno}")
        frame = frame.f_back
    return names[::-1]


def trace(frame, event, argument):
    if event == "line" and (frame.f_code, frame.f_lasti) not in seen:
        seen.add((frame.f_code, frame.f_lasti))
        ours = stepper.here().decode().split(";")[:-1]
        if ours != describe(frame):
            wrong.append((ours, describe(frame)))
    return trace


def work():
    import argparse

    argparse.ArgumentParser().format_help()
    # Lines that are far apart, in both directions, in a table of many pieces.
    far = "def größe_λ_𠀀(x):\n for i in x:" + "\n" * 70000 + "  x = [\n" + "i + 1,\n" * 900 + "]"
    exec(far + "\ngröße_λ_𠀀([1, 2])", {})


def recurse(depth):
    return recurse(depth - 1) if depth else stepper.here().decode().split(";")


# In a free-threaded build, a second thread has bytecode of its own.
threading.settrace(trace)
thread = threading.Thread(target=work)
thread.start()
thread.join()
assert not wrong, wrong[0]
assert len(seen) > 1000

assert stepper.misled() == stepper.here()

sys.setrecursionlimit(20000)
assert len(recurse(5000)) == 5002
if sys.version_info >= (3, 11):
    deep = recurse(19000)
    assert deep[0] == "[cut]" and len(deep) > 10000
