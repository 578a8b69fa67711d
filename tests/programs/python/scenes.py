"""Runs the scenes that it is given. Each spends CPU time in spin(), by a path of its own."""

import ctypes
import sys
import time

SECONDS = 0.04


def spin(_=None):
    end = time.thread_time() + SECONDS
    while time.thread_time() < end:
        sum(range(500))
    return 0


class Shop:
    class Order:
        def größe(self):
            spin()


def method():
    Shop.Order().größe()


def class_body():
    class Made:
        spin()


def key(_):
    return spin()


def builtin():
    sorted([1], key=key)


def callback():
    call_back = ctypes.CDLL("./library.so").call_back
    call_back(ctypes.CFUNCTYPE(None)(inner_callback))


def inner_callback():
    ctypes.CDLL("./library.so").work(int(SECONDS * 1000))


def many_callbacks():
    compare = ctypes.CFUNCTYPE(ctypes.c_int)(int)
    ctypes.CDLL(None).qsort((ctypes.c_int * 100000)(), 100000, 4, compare)


def produce():
    yield spin()


def relay():
    yield from produce()


def generator():
    list(relay())


def catch():
    try:
        yield
    except KeyError:
        yield ctypes.CDLL("./library.so").work(int(SECONDS * 1000))


def pass_on(depth):
    yield from pass_on(depth - 1) if depth else catch()


def throw():
    started = pass_on(1)
    next(started)
    started.throw(KeyError())


async def leaf():
    spin()


async def task():
    await leaf()


def coroutine():
    import asyncio

    asyncio.run(task())


def worker():
    spin()


def thread():
    import threading

    started = threading.Thread(target=worker)
    started.start()
    started.join()


def forked():
    spin()


def spawned():
    spin()


def processes():
    import multiprocessing

    for way, target in ("fork", forked), ("spawn", spawned):
        child = multiprocessing.get_context(way).Process(target=target)
        child.start()
        child.join()


def left_leaf():
    pass


def right_leaf():
    pass


def left():
    left_leaf()


def right():
    right_leaf()


def alternate():
    end = time.thread_time() + 2 * SECONDS
    while time.thread_time() < end:
        for _ in range(1000):
            left()
            right()


def replace():
    """Each function is freed before the next is made, mostly at the same address."""
    for i in range(300):
        names = {}
        inner = f"def inner_{i}():\n for _ in range(10000): pass"
        exec(compile(f"{inner}\ndef outer_{i}(): inner_{i}()", f"<made {i}>", "exec"), names)
        names[f"outer_{i}"]()
        names.clear()


def recurse(depth):
    return recurse(depth - 1) if depth else spin()


def deep():
    sys.setrecursionlimit(3000)
    recurse(2000)


def relative():
    with open("made.py", "w") as file:
        file.write("def made():\n    spin()\n")
    with open("made.py") as file:
        exec(compile(file.read() + "made()", "made.py", "exec"), globals())


if __name__ == "__main__":
    for scene in sys.argv[1:]:
        globals()[scene]()
