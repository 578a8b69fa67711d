"""Reads the clock under some frames, and writes the percentage of its time that went in gaps.

Usage: stolen.py FILE. It starts to count after a moment, so that a profiler can attach."""

import sys
import time

SHORTEST_GAP_NS = 2_000
DEPTH = 20


def spin(duration_ns: int) -> float:
    clock = time.perf_counter_ns
    start = last = clock()
    stolen = 0
    while last - start < duration_ns:
        now = clock()
        if now - last > SHORTEST_GAP_NS:
            stolen += now - last
        last = now
    return 100 * stolen / (last - start)


def descend(depth: int) -> float:
    if depth:
        return descend(depth - 1)
    spin(700_000_000)
    return spin(1_000_000_000)


with open(sys.argv[1], "w", encoding="ascii") as out:
    print(descend(DEPTH), file=out)
