"""What the recorder makes of time off the CPU. bench/accuracy.py measures its lengths."""

import os
import platform
import signal
import time
from pathlib import Path

import pytest
from workspace import need_root
from serving import build_service, recording, service, state, wait_until


def record_sleeper(ws, as_root, *argv):
    ws.program("running/sleeper.c", "sleeper")
    need_root() if as_root else ws.become_nobody()
    ws.record("--off-cpu", *argv)
    events = ws.events()
    # It has one thread, which does one thing at a time.
    assert time_in(events, "off-cpu cpu-wait") <= ws.json("info")["duration_ns"]
    return events


def time_in(events, names, function=None):
    return sum(
        event["weight"]
        for event in events
        if event["event"] in names.split() and (not function or function in event["stack"])
    )


def intervals(ws, function, after, **more):
    """The starts of those that end after that time."""
    return [
        event["time_ns"] - event["weight"]
        for event in ws.events(**more)
        if event["event"] != "cpu-clock"
        and event["time_ns"] > after
        and (not function or any(function in name for name in event["stack"]))
    ]


@pytest.mark.parametrize("as_root", [True, False])
def test_long_and_short_sleeps_have_their_stacks(ws, one_cpu, as_root):
    events = record_sleeper(ws, as_root, "./sleeper", 6, 10, 4, 2)
    assert time_in(events, "cpu-clock", "compute")
    naps = [e["stack"] for e in events if e["event"] == "off-cpu" and "nap" in e["stack"]]
    assert naps and all(stack[-1] == "_start" for stack in naps)
    assert any("do_nanosleep" in stack for stack in naps) == as_root
    assert time_in(events, "off-cpu", "doze") or not as_root
    said = ws.tr("report", "--event", "off-cpu")
    assert ("without root" in said.stdout + said.stderr) == (not as_root)


@pytest.mark.parametrize("as_root", [True, False])
def test_waits_cover_the_time_that_a_thread_was_seen_to_be_blocked(ws, as_root):
    build_service(ws)
    need_root() if as_root else ws.become_nobody()
    ws.record("true")  # It skips the test where nothing can be recorded.
    command = "sh", "-c", "echo $$ >pid; exec ./service"
    with service(ws, ws.trtool, "record", "--off-cpu", *command) as recorder:
        pid = int((ws / "pid").read_text())
        # This file has a number only once the thread has left its CPU.
        wait_until(lambda: Path(f"/proc/{pid}/syscall").read_text()[0].isdigit())
        start = time.monotonic_ns()
        ws.run("true")
        end = time.monotonic_ns()
        recorder.communicate()
    waits = [event for event in ws.events() if event["event"] != "cpu-clock"]
    overlaps = (min(e["time_ns"], end) - max(e["time_ns"] - e["weight"], start) for e in waits)
    assert sum(max(overlap, 0) for overlap in overlaps) == end - start


@pytest.fixture
def crowded(ws, one_cpu):
    """Another process wants the CPU all the time."""
    with service(ws, build_service(ws)) as rival:
        print("work 1000000", file=rival.stdin, flush=True)
        yield


@pytest.mark.parametrize("as_root", [True, False])
def test_waiting_for_a_cpu_is_not_being_blocked(ws, crowded, as_root):
    events = record_sleeper(ws, as_root, "./sleeper", 1, 0, 0, 40)
    assert time_in(events, "cpu-wait", "compute" if as_root else None)
    assert time_in(events, "off-cpu", "compute") == 0


@pytest.mark.parametrize("as_root", [True, False])
def test_the_wait_after_a_wake_up_is_not_being_blocked(ws, crowded, as_root):
    """A batch thread that wakes must wait for the end of the other's turn."""
    events = record_sleeper(ws, as_root, "chrt", "-b", 0, "./sleeper", 50, 1, 0, 0)
    assert time_in(events, "cpu-wait", "nap" if as_root else None)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="its code is what is read")
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize("flags", ["-O0", "-fno-omit-frame-pointer"])
def test_frame_pointers_that_proc_does_not_give(ws, one_cpu, compiler, flags):
    ws.program("running/frames.c", "frames", flags, compiler=compiler)
    ws.become_nobody()
    ws.record("--off-cpu", "./frames")
    stacks = [stack for stack, _ in ws.stacks("--event", "off-cpu")]

    def callers(name):
        return {tuple(stack[1 : stack.index(name)]) for stack in stacks if name in stack}

    for name in ["small", "large", "pushes"]:
        assert [(each[0], each[-1]) for each in callers(name)] == [("_start", "main")], name
    assert callers("grows") == callers("grows_later") == {("[cut]",)}


def test_threads_that_were_blocked_before_are_written_in_slices(ws):
    need_root()
    build_service(ws)
    with service(ws) as app:
        app.ask("threads 2 1")
        tids = [int(name) for name in os.listdir(f"/proc/{app.pid}/task")]
        wait_until(lambda: all(state(tid) == "S" for tid in tids))
        with recording(ws, "--off-cpu", "-p", app.pid):
            start = time.monotonic_ns()
            wait_until(lambda: intervals(ws, "run_thread", start, status=None))
            length = time.monotonic_ns() - start
    slices = [event for event in ws.events() if "run_thread" in event["stack"]]
    assert len({event["tid"] for event in slices}) == 2 and len(slices) >= 4
    assert time_in(slices, "off-cpu") > 2 * length


def test_triggers_bound_an_interval(ws):
    need_root()
    build_service(ws)
    with service(ws) as app:
        app.ask("threads 1 1")
        wait_until(lambda: {state(t) for t in os.listdir(f"/proc/{app.pid}/task")} == {"S"})
        with recording(ws, "--off-cpu", "--start-on", "service:request", "-p", app.pid):
            app.ask("work 20")
            app.ask("mark 1")
            app.ask("work 10")
    events = ws.events()
    (start,) = [event["time_ns"] for event in events if event["event"] == "service:request"]
    assert 0 < time_in(events, "off-cpu", "run_thread") <= events[-1]["time_ns"] - start


def test_no_interval_covers_switches_that_were_lost(ws):
    """The service works while they are lost, and then blocks without a switch that is seen."""
    need_root()
    build_service(ws)
    with service(ws) as app:
        os.sched_setaffinity(app.pid, [min(os.sched_getaffinity(0))])
        with recording(ws, "--off-cpu", "-p", app.pid) as recorder:
            recorder.send_signal(signal.SIGSTOP)
            wait_until(lambda: state(recorder.pid) == "T")
            app.ask("chatter 60000")
            lost_from = time.monotonic_ns()
            app.ask("work 10")
            wait_until(lambda: state(app.pid) == "S")
            lost_to = time.monotonic_ns()
            recorder.send_signal(signal.SIGCONT)
            wait_until(lambda: intervals(ws, "read", lost_to, status=None))
    assert ws.json("info")["lost"] > 1000
    assert all(start > lost_to for start in intervals(ws, None, lost_from))
