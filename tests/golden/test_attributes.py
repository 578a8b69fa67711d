"""Attributes on samples. The state of a wait is the one that there is."""

import shutil

import pytest
from trace_builder import NS, WAITING, Trace
from workspace import TOP

STATE, BLOCKED, READY = 0, 2, 3


def states(ws, *traces):
    rows = ws.json("report", "--sort", "state", "--event", "wall", *traces)["rows"]
    return {row["state"]: row["self_weight"] for row in rows}


def with_wait(name, attributes, host="here"):
    """4 ms on a CPU, and a wait of 6 ms in an event that is defined as given."""
    trace = Trace(host=host).start().work("run", 4)
    trace.events[name] = 1
    trace.record("event", 1, 0, name, NS, 0, 0, WAITING, 2, 0, attributes)
    return trace.wait("rest", 6, event=name).end()


@pytest.mark.parametrize(
    "name, attributes, state",
    [
        ("queued", [(STATE, READY)], "cpu-wait"),
        ("cpu-wait", [(STATE, BLOCKED)], "blocked"),
        ("queued", [(99, 1), (STATE, 77)], "blocked"),
        ("cpu-wait", [], "cpu-wait"),
        ("queued", [], "blocked"),
    ],
)
def test_the_name_of_an_event_counts_only_where_no_state_is_stated(ws, name, attributes, state):
    with_wait(name, attributes).save(ws)
    assert states(ws) == {"running": 4_000_000, state: 6_000_000}


def test_samples_of_one_event_keep_their_states_in_a_merge(ws):
    with_wait("queued", [(STATE, READY)]).save(ws, "a.dat")
    with_wait("queued", [], "there").save(ws, "b.dat")
    ws.tr("merge", "-o", "both.dat", "a.dat", "b.dat")
    ws.tr("archive", "--symbols-only", "-o", "copy.dat", "both.dat")
    for traces in [["a.dat", "b.dat"], ["both.dat"], ["copy.dat"]]:
        assert states(ws, *traces) == {
            "running": 8_000_000,
            "blocked": 6_000_000,
            "cpu-wait": 6_000_000,
        }


def test_states_that_vary_within_a_thread_are_rows_of_their_own(ws):
    shutil.copy(TOP / "spec/vectors/attributes.dat", ws / "tr.dat")
    rows = ws.json("report", "--sort", "state", "--event", "wait")["rows"]
    assert {row["state"]: row["self_weight"] for row in rows} == {"blocked": 2, "cpu-wait": 1}
