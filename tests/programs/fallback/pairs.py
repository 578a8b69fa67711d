"""Obeys lines on its input: "work" alternates between two pairs of functions, "vie" does so in
two threads, "fork" in a child, which then execs the rest of the line, and "nap" sleeps twice."""

import os
import sys
import threading
import time


def left_leaf():
    for _ in range(30):
        pass


def right_leaf():
    for _ in range(30):
        pass


def left():
    left_leaf()


def right():
    right_leaf()


def left_nap():
    time.sleep(0.15)


def right_nap():
    time.sleep(0.15)


def work(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        for _ in range(1000):
            left()
            right()


for line in sys.stdin:
    if line == "work\n":
        work(0.2)
    elif line == "vie\n":
        rival = threading.Thread(target=work, args=[0.1])
        rival.start()
        work(0.1)
        rival.join()
    elif line.startswith("fork"):
        if not os.fork():
            work(0.05)
            os.execvp("sh", ["sh", "-c", line[4:]])
        os.wait()
    elif line == "nap\n":
        left_nap()
        right_nap()
    print("done", flush=True)
