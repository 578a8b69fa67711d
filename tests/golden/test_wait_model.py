"""Wakers, locks and command lines, from the writer to the keys of a report."""

import json

from trace_builder import Trace


def rows(ws, keys, *more):
    """Milliseconds by the values of those keys."""
    report = json.loads(ws.tr("report", "--format", "json", "--sort", keys + ",pid", *more).stdout)
    names = keys.split(",")
    return {
        " ".join(str(row[name]) for name in names): row["self_weight"] / 1e6
        for row in report["rows"]
    }


def test_commands_fall_back_on_the_name(ws):
    trace = Trace().start().work("plan", 10)
    trace.fork(8, "cc1", pid=8, command="cc1 a.c").work("parse", 20)
    trace.fork(9, "cc1", pid=9, command="cc1 b.c").work("parse", 30)
    trace.rename("cc1", True, "cc1 c.c").work("parse", 40).end().save(ws)
    assert rows(ws, "command") == {"app": 10, "cc1 a.c": 20, "cc1 b.c": 30, "cc1 c.c": 40}


def test_ids_hold_for_one_segment(ws):
    trace = Trace(causes=True).start()
    for names in ["pipe 1", "pipe 2"], ["pipe 2", "pipe 1"], ["pipe 2"]:
        for name in names:
            trace.wait("read", 11_000 * int(name[-1]), lock=trace.lock("pipe", name))
        trace.wait("sleep", 11_000).flush()
    trace.end().save(ws)
    assert rows(ws, "lock") == {"pipe 1": 22_000, "pipe 2": 66_000, "[none known]": 33_000}
