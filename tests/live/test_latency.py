"""Latency, chains of wake-ups and the critical path of real programs. Load only adds time, so
these hold to the least that a step takes."""

import re

import pytest
from workspace import need, need_agent, need_root

MS = 1_000_000
# The slow job outlasts the other however busy the machine is.
MAKEFILE = """
all: one two ; ./last relay 300
one: ; until [ -e made ]; do sleep 0.05; done; sleep 0.2; ./slow relay 500
two: ; ./quick relay 100 && touch made
"""


def become(ws, user):
    need_root() if user == "root" else ws.become_nobody()


def record_phases(ws, user, *argv, **more):
    ws.program("running/phases.c", "phases", "-pthread")
    become(ws, user)
    ws.record(*argv, **more)
    report = ws.json("report", "--event", "latency")
    assert report["weight"] == pytest.approx(ws.json("info")["duration_ns"], abs=1000)
    return lambda name: sum(
        count * 1000 for stack, count in ws.stacks("--event", "latency") if name in stack
    )


@pytest.mark.parametrize("user", ["root", "nobody"])
def test_time_goes_to_work_and_to_the_sleep_behind_a_join(ws, user):
    time_in = record_phases(ws, user, "--off-cpu", "./phases", "work", 300)
    assert min(time_in("serial"), time_in("parallel"), time_in("nap")) > 150 * MS
    assert time_in("watchdog") + time_in("idle_worker") + time_in("join") < time_in("serial")


@pytest.mark.parametrize("sampler", ["perf", "agent", "ptrace"])
def test_without_waits_the_sleep_is_time_that_was_not_sampled(ws, sampler):
    if sampler == "agent":
        need_agent()
    time_in = record_phases(ws, "nobody", "./phases", "work", 300, env={"TR_SAMPLER": sampler})
    assert min(time_in("serial"), time_in("parallel"), time_in("[not sampled]")) > 150 * MS


def test_a_chain_of_processes_ends_in_a_timer(ws):
    time_in = record_phases(ws, "root", "--off-cpu", "./phases", "relay", 500)
    assert time_in("nap") > 250 * MS
    tree = ws.tr("report", "--sort", "waker", "-g", "--symbol", "receive").stdout
    assert re.search(r"receive waits on pipe.*reap waits.*nap waits.*\[timer\]", tree, re.S), tree


@pytest.mark.parametrize("user", ["root", "nobody"])
@pytest.mark.parametrize("options", [[], ["--off-cpu"]])
def test_the_critical_path_of_a_make(ws, user, options):
    need("make")
    (ws / "Makefile").write_text(MAKEFILE)
    for name in "slow", "quick", "last":
        ws.program("running/phases.c", name, "-pthread")
    become(ws, user)
    ws.record(*options, "make", "-j2", env={"MAKEFLAGS": ""})
    path = ws.tr("report", "--event", "latency").stdout.partition("# The critical path")[2]
    assert re.search(r"\./slow.*\./last", path, re.S) and "quick" not in path, path
