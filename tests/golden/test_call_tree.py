"""The inverted call tree, which grows only under the nodes that are shown."""

import random

from trace_builder import Trace
from workspace import SANITIZED


def wander(ws, samples, depth):
    """Two functions that call each other at random, sampled at every level of a few descents."""
    trace, chance = Trace().start(), random.Random(1)
    for _ in range(samples // depth):
        frames = trace.program.stack("main", *chance.choices("ab", k=depth))
        for level in range(2, depth + 2):
            trace.sample(frames[:level])
    trace.end().save(ws)


def shares(ws, limit):
    lines = ws.tr("report", "-g", "callee", "--percent-limit", limit).stdout.splitlines()
    rows = [line.split() for line in lines if not line.startswith("#")]
    return [(float(row[0][:-1]), row[-1]) for row in rows if row and row[0].endswith("%")]


def test_a_limit_leaves_the_larger_nodes_of_the_whole_tree(ws):
    wander(ws, 200, 20)
    whole = shares(ws, "0")
    larger = [node for node in whole if node[0] >= 2]
    assert shares(ws, "2") == larger and 20 < len(larger) < len(whole)


def test_memory_does_not_grow_with_the_square_of_the_depth(ws):
    """The whole tree has nearly two million nodes."""
    wander(ws, 2000, 2000)
    limit = [] if SANITIZED else ["prlimit", f"--data={64 << 20}"]
    assert "`- " in ws.run(*limit, ws.trtool, "report", "-g", "callee").stdout
