"""What the reader makes of the heap's samples: alloc, peak and leak."""

from trace_builder import Trace


def sizes(ws, event, *argv, **more):
    """Bytes by the function that allocated them."""
    found = {}
    for stack, count in ws.stacks("--event", event, *argv, **more):
        found[stack[-1]] = found.get(stack[-1], 0) + count
    return found


def phases():
    trace = Trace(heap=True).start().work("spin", 10)
    trace.at(10).alloc("table", 1000).alloc("first", 5000).at(20).free("first")
    trace.at(30).alloc("second", 3000).alloc("second", 4000).at(40).free("second").free("second")
    return trace.at(50).alloc("late", 200).at(60)


def test_the_three_events(ws):
    phases().leave().end().save(ws)
    assert sizes(ws, "alloc") == dict(table=1000, first=5000, second=7000, late=200)
    assert sizes(ws, "peak") == dict(table=1000, second=7000)
    assert sizes(ws, "leak") == dict(table=1000, late=200)


def test_a_range_of_time(ws):
    phases().leave().end().save(ws)
    assert sizes(ws, "alloc", "--time", "15ms,35ms") == dict(second=7000)
    assert sizes(ws, "peak", "--time", "15ms,25ms") == dict(table=1000, first=5000)
    assert sizes(ws, "peak", "--time", "45ms,") == dict(table=1000, late=200)
    assert sizes(ws, "leak", "--time", "12ms,15ms") == dict(table=1000, first=5000)
