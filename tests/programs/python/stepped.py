"""Enters and leaves frames in every way, under stepper.c. Each name tells its only caller."""

import ctypes
import sys


def a1(x):
    return x


def a(x):
    return a1(x)


def b1(x):
    yield x
    yield x


def b(x):
    for _ in b1(x):
        pass
    return sum(b1(x))


async def c11():
    return 1


async def c1():
    return await c11()


def c(x):
    try:
        c1().send(None)
    except StopIteration:
        return x


def d11(x):
    raise KeyError(x)


def d1(x):
    try:
        d11(x)
    except KeyError:
        return x


def d(x):
    return sorted([x], key=d1)


def e1(self):
    self.x = 1


def e2(self):
    self.x = 2


class Thing:
    __init__ = e1
    __del__ = e2


def e(x):
    Thing()


def f11():
    try:
        yield
    except KeyError:
        yield


def f1():
    yield from f11()


def f(x):
    started = f1()
    next(started)
    started.throw(KeyError(x))
    next(started, None)


def run(rounds):
    for x in range(rounds):
        a(x)
        b(x)
        c(x)
        d(x)
        e(x)
        f(x)


stepper = ctypes.PyDLL(sys.argv[1])
start, stop = stepper.start, stepper.stop
assert stepper.prepare() == 0
run(300)  # so that the bytecode is specialized
assert start() == 0
run(1)
stop()
