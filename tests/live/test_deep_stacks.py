"""Stacks that the kernel's copy cannot hold: too deep, or going on somewhere else."""

import contextlib
import json
import os
import platform
import signal
import subprocess

import pytest
from serving import recording, started, state, status_of, wait_until
from workspace import BUILD, PROGRAMS, SANITIZED, need, need_agent, need_root

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="ptrace needs x86-64")
DESCENT = ["descend"] * 301
EITHER_USER = pytest.mark.parametrize("as_root", [True, False])


def build(ws, *flags):
    return ws.program("stacks/beyond.c", "app", "-pthread", "-fno-omit-frame-pointer", *flags)


def record(ws, scenes, *options):
    return ws.record("--no-store", *options, "./app", *scenes.split()).stdout.split("\n")[:-1]


def weight(events, *names):
    return sum(event["weight"] for event in events if set(names) <= set(event["stack"]))


def between(event, outer, inner):
    stack = event["stack"]
    return stack[stack.index(inner) + 1 : stack.index(outer)]


def assert_whole(events, outer, frames, inner="leaf"):
    """Of a recording in which `inner` has only that caller."""
    whole = [event for event in events if {outer, inner} <= set(event["stack"])]
    assert all(between(event, outer, inner) == frames for event in whole)
    assert weight(whole) > 0.8 * weight(events, inner) > 0


@EITHER_USER
def test_deep_stacks_are_whole_and_have_their_own_callers_and_shares(ws, as_root):
    build(ws)
    need_root() if as_root else ws.become_nobody()
    record(ws, "warm mixed")
    events = ws.events()
    assert_whole(events, "left", DESCENT, "left_leaf")
    assert_whole(events, "right", DESCENT, "right_leaf")
    assert not weight(events, "left", "right_leaf") + weight(events, "right", "left_leaf")
    assert weight(events, "left_leaf") > weight(events, "right_leaf")
    below = weight(events, "left_leaf") + weight(events, "right_leaf")
    assert 0.6 < below / weight(events, "on_top") < 1.6
    # Each sample is still one of the kernel's, and those within the copy are as they were.
    assert len({event["weight"] for event in events}) == 1
    assert {event["sampler"] for event in events if "on_top" in event["stack"]} == {"perf"}
    assert {event["sampler"] for event in events if "left_leaf" in event["stack"]} >= {"ptrace"}


def test_time_in_the_kernel_stays_there_under_the_code_that_entered_it(ws):
    need_root()
    build(ws)
    record(ws, "warm kernel")
    events = ws.events()

    def under(prefix, *names):
        return weight([e for e in events if any(prefix in f for f in e["stack"])], *names)

    for leaf, entry in [("calls", "entry_SYSCALL"), ("faults", "page_fault")]:
        assert 0.5 < under(entry, "kernel_low", leaf) / under(entry, "kernel_high", leaf) < 2
    assert under("vfs_read", "kernel_low", "calls") > 0.5 * weight(events, "kernel_low", "calls")
    assert not under("entry_SYSCALL", "left_leaf") + under("vfs_read", "faults")


@pytest.mark.parametrize("event", ["cpu-clock", "task-clock:u", "cpu-clock,task-clock"])
def test_time_is_neither_lost_nor_doubled(ws, event):
    build(ws)
    record(ws, "warm deep", "-e", event)
    lost = 1e6 * ws.json("info")["lost"]  # while the recorder waited for a CPU
    for name in event.split(","):
        events = ws.events("-e", name)
        assert_whole(events, "deep", DESCENT)
        assert 150e6 - lost < weight(events, "leaf") < 300e6


@pytest.mark.parametrize("flags", [[], ["-m32"], ["-static"], ["-fomit-frame-pointer"]])
def test_a_later_thread_is_whole(ws, flags):
    build(ws, *flags)
    record(ws, "warm thread")
    assert_whole(ws.events(), "in_thread", DESCENT + ["deep"])


def test_seven_megabytes_are_whole(ws):
    build(ws)
    record(ws, "warm huge")
    assert_whole(ws.events(), "huge", ["descend"] * 7001)


def test_more_frames_than_a_trace_holds_are_cut(ws):
    build(ws)
    record(ws, "warm endless")
    stacks = [event["stack"] for event in ws.events() if "leaf" in event["stack"]]
    assert all(stack[-2:] == ["burrow", "[cut]"] for stack in stacks)
    assert max(map(len, stacks)) > 16000


def test_the_copy_of_a_stack_in_the_heap_grows_as_needed(ws):
    build(ws)
    record(ws, "warm fiber")
    events = ws.events()
    assert weight(events, "in_fiber", "leaf") > 0.3 * weight(events, "leaf")


@pytest.mark.parametrize("sampler", ["perf", "agent", "ptrace"])
@pytest.mark.parametrize("scene", ["signal_static", "signal_local"])
def test_a_handler_on_a_signal_stack_has_its_callers(ws, sampler, scene):
    build(ws)
    if sampler == "agent":
        need_agent()
    ws.env["TR_SAMPLER"] = sampler
    record(ws, f"warm_signal {scene}" if sampler == "perf" else scene)
    events = ws.events()
    assert weight(events, "main", scene, "handler", "leaf") > 0.8 * weight(events, "leaf") > 0


@pytest.mark.parametrize("sampler", ["perf", "ptrace"])
def test_c_code_that_go_has_called_has_its_goroutine(ws, sampler):
    need("go", "gcc")
    ws.env.update(GOCACHE=str(BUILD / "tests/go-cache"), GOFLAGS="")
    ws.run("go", "build", "-o", "app", PROGRAMS / "stacks/beyond.go")
    ws.env["TR_SAMPLER"] = sampler
    record(ws, "")
    events = ws.events()
    assert weight(events, "main.main", "main.outer", "leaf") > 0.5 * weight(events, "leaf") > 0


@contextlib.contextmanager
def listening(ws, scenes):
    """A process whose go_on() runs it up to its next `listen`."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with started(ws, "./app", "listen", *scenes.split(), "listen", **pipes) as app:

        def go_on():
            print(file=app.stdin, flush=True)
            assert app.stdout.readline() == "ready\n"

        app.go_on = go_on
        app.stdout.readline()
        yield app


@EITHER_USER
def test_a_running_process(ws, as_root):
    build(ws)
    need_root() if as_root else ws.become_nobody()
    with listening(ws, "warm deep") as app, recording(ws, "-p", app.pid):
        app.go_on()
    assert_whole(ws.events(), "deep", DESCENT)


def test_what_ran_before_the_tracer_keeps_its_own_frames(ws):
    need_root()  # for a ring that holds dozens of samples
    build(ws)
    with listening(ws, "deep listen warm thread") as app:
        with recording(ws, "-p", app.pid) as recorder:
            recorder.send_signal(signal.SIGSTOP)
            wait_until(lambda: state(recorder.pid) == "T")
            app.go_on()
            recorder.send_signal(signal.SIGCONT)
            app.go_on()
    early = [e for e in ws.events() if e["tid"] == app.pid and "leaf" in e["stack"]]
    assert len(early) > 10 and all(event["stack"][-1] == "[cut]" for event in early)


def test_job_control_works_and_the_process_is_let_go(ws):
    build(ws)
    with listening(ws, "warm listen deep listen shallow") as app:
        with recording(ws, "-p", app.pid):
            app.go_on()
            app.send_signal(signal.SIGSTOP)
            assert os.WIFSTOPPED(os.waitpid(app.pid, os.WUNTRACED)[1])
            app.send_signal(signal.SIGCONT)
            app.go_on()
        assert status_of(app.pid)["TracerPid"] == "0"
        app.go_on()
    assert_whole(ws.events(), "deep", DESCENT)


def test_a_program_that_has_overflowed_is_traced_when_it_runs_again(ws):
    build(ws)
    assert ws.record("sh", "-c", "./app warm; ./app await").stdout == "traced\n"


@pytest.mark.parametrize(
    "scene, options",
    [
        ("shallow", []),
        ("deep", ["--no-agent"]),
        ("deep", ["--call-graph", "fp"]),
        ("deep", ["--call-graph", "dwarf,8K"]),
        ("deep", ["-e", "page-faults", "-c", 1]),
    ],
)
def test_nothing_else_is_traced(ws, scene, options):
    build(ws)
    assert record(ws, f"{scene} tell", *options) == ["free"]


def test_calls_are_not_broken_and_children_are_not_traced(ws):
    build(ws)
    assert record(ws, "warm waits tell child") == ["0 broken", "traced", "free"]


def test_a_set_uid_program_keeps_its_privileges(ws):
    need_root()
    if os.statvfs(ws.path).f_flag & os.ST_NOSUID:
        pytest.skip("the folder for tests is mounted nosuid")
    other = build(ws).rename(ws / "other")
    build(ws)
    ws.become_nobody()
    os.chown(other, 4321, 8765)
    other.chmod(0o4755)
    assert record(ws, "warm tell become ./other ids tell") == ["traced", "4321", "free"]


def test_a_program_that_uses_ptrace_is_left_to_that(ws):
    build(ws, "-DTRACES")
    assert record(ws, "deep trace") == ["mine"]
    assert "app may need ptrace itself" in json.dumps(ws.json("info"))


def test_leak_sanitizer_still_works(ws):
    build(ws, "-fsanitize=leak")
    assert record(ws, "deep tell") == ["free"]


def test_where_ptrace_is_refused_stacks_stay_cut(ws):
    build(ws)
    if SANITIZED:  # LeakSanitizer needs ptrace
        ws.env["ASAN_OPTIONS"] += ":detect_leaks=0"
    ws.program("record/refuse.c", "refuse", "-DCALL=SYS_ptrace")
    ws.run("./refuse", ws.trtool, "record", "./app", "deep")
    events = ws.events()
    assert weight(events, "leaf") == weight(events, "leaf", "[cut]") > 0
    assert "tr cannot trace it" in json.dumps(ws.json("info"))
