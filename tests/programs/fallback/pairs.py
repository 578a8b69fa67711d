"""Obeys lines on its input: "work" alternates between two pairs of functions, "nap" sleeps twice."""

import sys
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


for line in sys.stdin:
    if line == "work\n":
        end = time.thread_time() + 0.2
        while time.thread_time() < end:
            for _ in range(1000):
                left()
                right()
    elif line == "nap\n":
        left_nap()
        right_nap()
    print("done", flush=True)
