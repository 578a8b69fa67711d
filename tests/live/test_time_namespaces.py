"""A time namespace shifts the clocks of its processes, and not the kernel's timestamps."""

import os
import platform
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
from jit import assert_names, attach
from workspace import need, need_agent, need_root
from marking import marked_program

DAY = 86400


def kernel_ns():
    """The tests may be in a time namespace too."""
    _, seconds, nanoseconds = Path("/proc/self/timens_offsets").read_text().split()[:3]
    return time.monotonic_ns() - int(seconds) * 10**9 - int(nanoseconds)


def offset(sign):
    """No clock may be set to before 0."""
    return sign * (DAY if sign > 0 else kernel_ns() // 10**9 // 2)


def shifted(monotonic, boottime=0):
    """What runs a command with its clocks ahead (1) or behind (-1)."""
    offsets = [f"--monotonic={offset(monotonic)}", f"--boottime={offset(boottime)}"]
    return ["unshare", "--time", *offsets, "--fork"]


@pytest.fixture(autouse=True)
def need_namespaces(ws):
    need_root()
    need("unshare")
    if ws.run("unshare", "--time", "--fork", "true", status=None).returncode:
        pytest.skip("time namespaces cannot be made here")


def started(ws):
    return ws.json("info")["started_realtime_ns"] / 10**9


@contextmanager
def on_time(ws):
    """The trace that is made meanwhile has the kernel's times, and today's date."""
    first, date = kernel_ns(), time.time()
    yield
    last = kernel_ns()
    times = [event["time_ns"] for event in ws.events()]
    assert times and first < min(times) and max(times) < last
    assert date <= started(ws) <= time.time()


@pytest.mark.parametrize("sampler", ["perf", "ptrace"])
@pytest.mark.parametrize("sign", [-1, 1])
def test_samples_and_waits(ws, one_cpu, sampler, sign):
    ws.env["TR_SAMPLER"] = sampler
    ws.program("running/sleeper.c", "sleeper")
    with on_time(ws):
        ws.run(*shifted(sign), ws.trtool, "record", "--off-cpu", "./sleeper", 4, 8, 0, 5)
    events = ws.events()
    assert any(e["event"] == "cpu-clock" and e["stack"][:2] == ["compute", "main"] for e in events)
    assert any(e["event"] == "off-cpu" and "nap" in e["stack"] for e in events)
    assert max(event["weight"] for event in events) <= ws.json("info")["duration_ns"]


@pytest.mark.parametrize("is_inside", [False, True])
@pytest.mark.parametrize("sign", [-1, 1])
def test_the_agent(ws, is_inside, sign):
    need_agent()
    ws.env["TR_SAMPLER"] = "agent"
    ws.program("shares.c", "shares")
    record, shift = [ws.trtool, "record"], shifted(sign)
    with on_time(ws):
        ws.run(*(shift + record if is_inside else record + shift), "./shares", 60)
    assert "sixty" in ws.rows()


@pytest.mark.parametrize("sign", [-1, 1])
def test_top(ws, sign):
    ws.program("shares.c", "shares")
    result = ws.run(*shifted(sign), ws.trtool, "top", "--", "./shares", 20)
    assert "sixty" in result.stdout


@pytest.mark.parametrize("clock", ["default", "monotonic"])
@pytest.mark.parametrize("ours, theirs", [(0, 1), (0, -1), (1, 0), (-1, 1)])
def test_markers_on_both_sides_of_a_fork(ws, clock, ours, theirs):
    ws.env["TR_MARK_CLOCK"] = clock
    marked_program(ws, "shifted.c", "app")
    with on_time(ws):
        ws.run(*shifted(ours), ws.trtool, "record", "-e", "app:*", "./app", f"{offset(theirs)} 999")
    events = ws.events()
    assert [event["event"] for event in events] == ["app:before", "app:child", "app:after"]
    before, child, after = (event["time_ns"] for event in events)
    # A wrong offset would pin a hit to the start of the recording, or to when it was collected.
    assert before < child < after < before + ws.json("info")["duration_ns"]


@pytest.mark.parametrize("sign", [-1, 1])
def test_a_trace_that_the_program_writes_has_its_date(ws, sign):
    marked_program(ws, "shifted.c", "app")
    date = time.time()
    ws.run(*shifted(sign), "./app", "0 0", env={"TR_MARK_OUTPUT": "tr.dat"})
    assert date <= started(ws) <= time.time()


@pytest.fixture
def tiny(ws):
    if platform.machine() != "x86_64":
        pytest.skip("it makes x86-64 code")
    return ws.program("jit/tiny.c", "tiny")


@pytest.mark.parametrize("ours, theirs", [(0, "-1 900000000"), (1, "0 100000000"), (-1, "0 0")])
def test_a_jitdump_is_dated_by_its_own_clock(ws, tiny, ours, theirs):
    """A tenth of a second is little enough for a time to be believed."""
    steps = "fork dump load=jit_a run=15 load=jit_b run=15 load=jit_c run=15".split()
    ws.run(*shifted(ours), ws.trtool, "record", "--no-store", tiny, f"shift={theirs}", *steps)
    assert_names(ws, "jit_a", "jit_b", "jit_c")


@pytest.mark.parametrize("monotonic, boottime", [(0, -1), (0, 1), (1, 0)])
def test_an_attached_process_is_younger_than_a_stale_map(ws, tiny, monotonic, boottime):
    """Only /proc tells when it started."""
    (ws / "stale").write_text("10000000 80 jit_stale\n")
    os.utime(ws / "stale", (time.time() - 0.1,) * 2)
    command = [tiny, "load=x", "sh=mv stale $MAP; echo", "run=60000"]
    attach(ws, command, *shifted(monotonic, boottime))
    assert_names(ws, "0x", at_least=1)
    assert "older than the process" in ws.tr("report", "--format", "folded").stderr
