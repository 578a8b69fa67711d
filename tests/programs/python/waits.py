"""Waits in one of several ways, says "ready", and ends when its input does."""

import _thread
import ctypes
import os
import select
import signal
import sys
import time


def sleeper():
    time.sleep(1000)


def locker():
    lock = _thread.allocate_lock()
    lock.acquire()
    lock.acquire()


def reader(pipe):
    os.read(pipe, 1)


def contender(pipe):
    while True:
        os.read(pipe, 1)


def holder(pipe):
    """Calls through a PyDLL keep the GIL."""
    libc = ctypes.PyDLL(None)
    libc.write(pipe, b"x", 1)
    _thread.start_new_thread(time.sleep, (1000,))  # It waits for the GIL, and has no frame.
    libc.write(1, b"ready\n", 6)
    libc.read(0, ctypes.create_string_buffer(1), 1)


def start(function, *arguments):
    def run():
        started.release()
        function(*arguments)

    started = _thread.allocate_lock()
    started.acquire()
    _thread.start_new_thread(run, ())
    started.acquire()


def blocked(sleepers=1):
    # So a thread keeps the GIL until it blocks.
    sys.setswitchinterval(1000)
    out, into = os.pipe()
    for function in [sleeper] * int(sleepers) + [locker]:
        start(function)
    start(reader, os.pipe()[0])
    start(contender, out)
    holder(into)


def consumer(queue):
    queue.get()


def queued():
    import queue

    sys.setswitchinterval(1000)
    start(consumer, queue.Queue())
    holder(os.pipe()[1])


def left():
    return select.select([0], [], [], 0.0002)[0]


def right():
    signal.sigtimedwait([signal.SIGUSR1], 0.0002)


def brief():
    os.write(1, b"ready\n")
    while not left():
        right()


def busy():
    os.write(1, b"ready\n")
    while not select.select([0], [], [], 0)[0]:
        sum(range(10000))


def restless():
    os.write(1, b"ready\n")
    while True:
        pass


globals()[sys.argv[1]](*sys.argv[2:])
os._exit(0)
