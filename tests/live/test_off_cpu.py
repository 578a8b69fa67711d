"""What the recorder makes of time off the CPU, held against the program's own clocks."""

import functools
import os
import platform
import signal
import time

import pytest
from workspace import PROGRAMS, need_root
from serving import build_service, recording, service, started, state, wait_until


def sleeper(ws, as_root, *argv, **more):
    """Gives the program's own times: one sleep, many short ones, work by the wall and the CPU."""
    ws.compile(PROGRAMS / "running/sleeper.c", "sleeper", "-I.")
    need_root() if as_root else ws.become_nobody()
    return [int(word) for word in ws.record("--off-cpu", *argv, **more).stdout.split()[:4]]


@functools.cache
def samples(ws):
    return ws.events()


def time_in(ws, event, function):
    return sum(
        sample["weight"]
        for sample in samples(ws)
        if sample["event"] in event.split() and (not function or function in sample["stack"])
    )


def stretches(ws, function, after, **more):
    """The starts of those that end after that time."""
    return [
        event["time_ns"] - event["weight"]
        for event in ws.events(**more)
        if event["event"] != "cpu-clock"
        and event["time_ns"] > after
        and (not function or any(function in name for name in event["stack"]))
    ]


@pytest.mark.parametrize("as_root", [True, False])
def test_a_program_that_mostly_sleeps(ws, as_root):
    napped, _, computed, _ = sleeper(ws, as_root, "./sleeper", 10, 80, 0, 20)
    share = time_in(ws, "off-cpu cpu-wait", "nap") / time_in(ws, "off-cpu cpu-wait cpu-clock", "")
    assert share == pytest.approx(napped / (napped + computed), abs=0.05)
    naps = [event["stack"] for event in ws.events() if "nap" in event["stack"]]
    assert all(stack[-1] == "_start" for stack in naps)
    assert any("do_nanosleep" in stack for stack in naps) == as_root
    said = ws.tr("report", "--event", "off-cpu")
    assert ("without root" in said.stdout + said.stderr) == (not as_root)


@pytest.mark.parametrize("as_root", [True, False])
def test_short_sleeps_are_not_put_down_to_long_ones(ws, as_root):
    napped, dozed, _, _ = sleeper(ws, as_root, "./sleeper", 20, 20, 10, 1)
    assert time_in(ws, "off-cpu cpu-wait", "") > 0.98 * (napped + dozed)
    assert time_in(ws, "off-cpu cpu-wait", "nap") < 1.2 * napped
    assert time_in(ws, "off-cpu cpu-wait", "doze") > 0.4 * dozed


@pytest.mark.parametrize("as_root", [True, False])
def test_waiting_for_a_cpu_is_not_being_blocked(ws, as_root):
    pinned = ["taskset", "-c", min(os.sched_getaffinity(0))]
    with started(ws, *pinned, "sh", "-c", "while :; do :; done"):
        _, _, computed, ran = sleeper(ws, as_root, *pinned, "./sleeper", 1, 0, 0, 200)
    assert time_in(ws, "cpu-wait", "compute" if as_root else "") > 0.7 * (computed - ran)
    assert time_in(ws, "off-cpu", "compute") == 0


@pytest.mark.parametrize("as_root", [True, False])
def test_the_wait_after_a_wake_up_is_not_being_blocked(ws, as_root):
    """A batch thread that wakes must wait for the end of the other's turn."""
    pinned = ["taskset", "-c", min(os.sched_getaffinity(0))]
    with started(ws, *pinned, "sh", "-c", "while :; do :; done"):
        napped, *_ = sleeper(ws, as_root, *pinned, "chrt", "-b", 0, "./sleeper", 300, 1, 0, 0)
    late = napped - 300 * 1.1e6
    assert time_in(ws, "cpu-wait", "") > 0.5 * late
    assert time_in(ws, "off-cpu", "") < napped - 0.4 * late


@pytest.mark.skipif(platform.machine() != "x86_64", reason="its code is what is read")
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize("flags", ["-O0", "-fno-omit-frame-pointer"])
def test_frame_pointers_that_proc_does_not_give(ws, compiler, flags):
    ws.compile(PROGRAMS / "running/frames.c", "frames", "-I.", flags, compiler=compiler)
    ws.become_nobody()
    ws.record("--off-cpu", "./frames")
    stacks = [stack for stack, _ in ws.stacks("--event", "off-cpu")]

    def callers(name):
        return {tuple(stack[1 : stack.index(name)]) for stack in stacks if name in stack}

    for name in ["small", "large", "pushes"]:
        assert [(each[0], each[-1]) for each in callers(name)] == [("_start", "main")], name
    assert callers("grows") == callers("grows_later") == {("[cut]",)}


def test_threads_that_were_blocked_before(ws):
    need_root()
    build_service(ws)
    with service(ws) as app:
        app.ask("threads 2 1")
        with recording(ws, "--off-cpu", "-p", app.pid):
            start = time.monotonic_ns()
            time.sleep(1)
            wait_until(lambda: stretches(ws, "run_thread", start, status=None))
            length = time.monotonic_ns() - start
    slices = [event for event in ws.events() if "run_thread" in event["stack"]]
    assert len({event["tid"] for event in slices}) == 2 and len(slices) >= 4
    assert time_in(ws, "off-cpu", "run_thread") > 2 * length


def test_triggers_bound_a_stretch(ws):
    need_root()
    build_service(ws)
    with service(ws) as app:
        app.ask("threads 1 1")
        with recording(ws, "--off-cpu", "--start-on", "service:request", "-p", app.pid):
            app.ask("work 300")
            app.ask("mark 1")
            app.ask("work 50")
    events = ws.events()
    (start,) = [event["time_ns"] for event in events if event["event"] == "service:request"]
    expected = events[-1]["time_ns"] - start
    assert time_in(ws, "off-cpu", "run_thread") == pytest.approx(expected, rel=0.2)


def test_no_stretch_covers_switches_that_were_lost(ws):
    """The service works while they are lost, and then blocks without a switch that is seen."""
    need_root()
    build_service(ws)
    with service(ws) as app:
        os.sched_setaffinity(app.pid, [min(os.sched_getaffinity(0))])
        with recording(ws, "--off-cpu", "-p", app.pid) as recorder:
            recorder.send_signal(signal.SIGSTOP)
            wait_until(lambda: state(recorder.pid) == "T")
            app.ask("chatter 3000")
            lost_from = time.monotonic_ns()
            app.ask("work 100")
            wait_until(lambda: state(app.pid) == "S")
            lost_to = time.monotonic_ns()
            recorder.send_signal(signal.SIGCONT)
            wait_until(lambda: stretches(ws, "read", lost_to, status=None))
    assert ws.json("info")["lost"] > 1000
    assert all(start > lost_to for start in stretches(ws, None, lost_from))
