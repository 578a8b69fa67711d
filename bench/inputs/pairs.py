"""Two pairs of functions that alternate quickly. No stack can have one of each pair."""

import time


def left_inner() -> int:
    return sum(range(5))


def left_outer() -> int:
    return left_inner()


def right_inner() -> int:
    return sum(range(5))


def right_outer() -> int:
    return right_inner()


end = time.monotonic() + 2
while time.monotonic() < end:
    for _ in range(1000):
        left_outer()
        right_outer()
