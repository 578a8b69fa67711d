"""Written captures: address spaces in time, losses, waits, and where the trace goes."""

import pytest
from binaries import copy_library
from captures import MS, PID, Captures

BASE = 0x10000000
CHILD, THREAD = (PID + 1, PID + 1), (PID, PID + 2)


@pytest.fixture
def at(ws):
    """The addresses of `inner`, and of a return into `outer`, in lib.so at BASE."""
    symbols = copy_library(ws)
    return BASE + symbols["inner"], BASE + symbols["outer"] + 1


@pytest.fixture
def app(ws, at):
    captures = Captures()
    captures.exec(0, "app")
    captures.map(0, ws / "lib.so", BASE)
    return captures


def seen(ws, *argv):
    return [(event["comm"], event["stack"]) for event in ws.events(*argv)]


def test_changes_that_come_early_and_out_of_order_take_effect_at_their_times(ws, app, at):
    app.map(30, ws / "lib.so", BASE)
    app.comm(20, "renamed")
    app.map(10, ws / "lib.so", BASE, offset=1 << 24)
    for ms in 9, 10, 20, 30:
        app.sample(ms, at[0])
    app.replay(ws)
    elsewhere = f"lib.so+{at[0] - BASE + (1 << 24):#x}"
    assert seen(ws) == [
        ("app", ["inner"]),
        ("app", [elsewhere]),
        ("renamed", [elsewhere]),
        ("renamed", ["inner"]),
    ]


def test_a_mapping_leaves_what_lies_on_either_side_of_it(ws, app, at):
    app.map(1, None, BASE, size=16)
    app.map(1, None, BASE + (1 << 19), size=4096)
    app.sample(2, *at)
    app.replay(ws)
    assert seen(ws) == [("app", ["inner", "outer"])]


def test_a_child_has_a_copy_of_the_address_space_and_a_thread_shares_it(ws, app, at):
    app.fork(1, CHILD)
    app.fork(1, THREAD)
    app.map(2, None, BASE)
    app.sample(3, at[0], thread=CHILD)
    app.sample(4, at[0], thread=THREAD)
    app.exec(5, "next", CHILD)
    app.sample(6, at[0], thread=CHILD)
    app.replay(ws)
    region = f"{BASE:#x}-{BASE + (1 << 20):#x}"
    assert seen(ws) == [("app", ["inner"]), ("app", [region]), ("next", [hex(at[0])])]


def test_a_pid_that_is_used_again_inherits_nothing(ws, app, at):
    app.exit(1)
    app.sample(2, at[0])
    app.replay(ws)
    assert seen(ws) == [("[unknown]", [hex(at[0])])]


def test_after_lost_changes_no_mapping_is_believed(ws, app, at):
    app.lose_changes(10, until=20)
    app.map(15, ws / "lib.so", BASE)
    app.map(30, ws / "lib.so", BASE)
    for ms in 5, 16, 25, 31:
        app.sample(ms, at[0])
    app.replay(ws)
    assert [stack for _, stack in seen(ws)] == [["inner"], [hex(at[0])], [hex(at[0])], ["inner"]]


def test_a_chain_is_cut_where_it_leaves_the_code(ws, app, at):
    app.sample(1, *at, 0x42, at[1])
    app.sample(2, *at, 0)
    app.replay(ws)
    assert [stack for _, stack in seen(ws)] == [["inner", "outer", "[cut]"], ["inner", "outer"]]
    assert ws.json("info")["cut_stacks"] == 1


def test_lost_samples_are_counted(ws, app, at):
    app.sample(1, *at)
    app.lose_samples(2, 3)
    app.lose_samples(3, 4)
    app.replay(ws)
    info = ws.json("info")
    assert (info["samples"], info["lost"]) == (1, 7)
    assert "7 samples of cpu-clock" in ws.tr("report", "--format", "folded").stderr


def test_a_wait_has_its_stack_and_its_length(ws, app, at):
    app.sample(1, at[0])
    app.wait(26, 25, *at)
    app.replay(ws, "--off-cpu")
    assert [(event["event"], event["weight"], event["stack"]) for event in ws.events()] == [
        ("cpu-clock", MS, ["inner"]),
        ("off-cpu", 25 * MS, ["inner", "outer"]),
    ]


def test_a_wait_keeps_a_state_that_is_not_the_usual_one_of_its_event(ws, app, at):
    app.wait(26, 25, *at)
    app.ready(30, 4, *at)
    app.replay(ws, "--off-cpu")
    rows = ws.json("report", "--sort", "state", "--event", "off-cpu")["rows"]
    assert [(row["state"], row["self_weight"]) for row in rows] == [
        ("blocked", 25 * MS),
        ("cpu-wait", 4 * MS),
    ]


def test_each_file_of_a_rotation_stands_alone(ws, app, at):
    for ms in range(1, 7):
        app.sample(ms, *at)
        if ms in (1, 3):
            app.rotate(ms)
    app.replay(ws, "--rotate")
    files = sorted(ws.path.glob("tr.dat.*"))
    assert [ws.stacks(file) for file in files] == [
        [(["app", "outer", "inner"], n)] for n in (1, 2, 3)
    ]
    assert all(ws.json("info", file)["complete"] for file in files)


def test_a_trace_ends_whole_below_its_limit(ws, app, at):
    for ms in range(1, 5000):
        app.sample(ms, *at, *[at[1] + ms * ms % 3] * (ms * ms * ms % 4999 % 17))
    app.replay(ws, "--max-size", 8192)
    info = ws.json("info")
    assert info["complete"] and 0 < info["samples"] < 4999 and info["size"] <= 8192
