"""Which sampler a process gets, and what the agent's samples are worth."""

import shutil

import pytest
from pythons import SYSTEM
from workspace import AGENT, SANITIZED, need_agent

SPIN = "import time\ndef spin():\n while time.thread_time() < {}: sum(range(2000))\nspin()"


@pytest.fixture(autouse=True)
def shares(ws):
    need_agent()
    ws.program("shares.c", "shares")


@pytest.fixture
def refuse(ws):
    """What runs a command where perf events are refused, and tr is left to choose."""
    del ws.env["TR_SAMPLER"]
    return ws.program("record/refuse.c", "refuse")


def samplers(ws, function):
    return {(e["comm"], e["sampler"]) for e in ws.events() if function in e["stack"]}


def test_it_is_the_default_without_perf_events_for_an_ordinary_user(ws, refuse):
    ws.become_nobody()
    said = ws.run(refuse, ws.trtool, "record", "./shares", 100).stderr.splitlines()
    (warning,) = [line for line in said if "warning" in line]
    assert "agent" in warning and ("--cap-add PERFMON" in warning or "sysctl" in warning)
    assert samplers(ws, "sixty") == {("shares", "agent")}
    assert all(stack[1] == "_start" for stack, _ in ws.stacks() if "sixty" in stack)


def test_the_rate_that_was_reached_is_told(ws, refuse):
    said = ws.run(refuse, ws.trtool, "record", "-F", 10000, "./shares", 100).stderr
    report = ws.json("report")
    assert report["reached_frequency"] == round(1e9 * report["samples"] / report["weight"]) <= 1000
    assert "of the 10,000 asked" in said and "of the 10,000 asked" in ws.tr("report").stdout


def test_each_program_of_a_tree_has_one_sampler(ws, refuse):
    ws.program("shares.c", "static", "-static")
    ws.run(refuse, ws.trtool, "record", "sh", "-c", "./static 60; ./shares 60; ./static 60")
    assert samplers(ws, "sixty") == {("static", "ptrace"), ("shares", "agent")}
    assert len({event["pid"] for event in ws.events() if "sixty" in event["stack"]}) == 3


def test_a_spawned_static_program_is_traced_from_birth_and_its_parent_is_not(ws, refuse):
    ws.program("shares.c", "static", "-static")
    (ws / "Makefile").write_text("all:\n" + "\t./static 0\n" * 20 + "\tcat /proc/$$PPID/status\n")
    assert "TracerPid:\t0\n" in ws.run(refuse, ws.trtool, "record", "make").stdout
    records = ws.tr("script", "--format", "jsonl", "--show-task-events").stdout
    assert records.count('"comm": "static", "event": "comm"') >= 20


def test_it_needs_no_ptrace_and_what_does_is_told_of(ws):
    del ws.env["TR_SAMPLER"]
    if SANITIZED:  # LeakSanitizer needs ptrace
        ws.env["ASAN_OPTIONS"] += ":detect_leaks=0"
    refuse = ws.program("record/refuse.c", "refuse", "-DALSO=SYS_ptrace")
    ws.program("shares.c", "static", "-static")
    said = ws.run(refuse, ws.trtool, "record", "sh", "-c", "./static 9; ./shares 60").stderr
    assert samplers(ws, "sixty") == {("shares", "agent")}
    assert "has no samples" in said and "ptrace is refused" in ws.tr("report").stdout
    said = ws.run(refuse, ws.trtool, "record", "./static", status=125).stderr
    assert "perf_event_open" in said and "ptrace" in said


@pytest.mark.parametrize("how", ["option", "missing"])
def test_without_it_ptrace_serves(ws, refuse, how):
    trtool = shutil.copy(ws.trtool, ws.path) if how == "missing" else ws.trtool
    ws.run(refuse, trtool, "record", *["--no-agent"] * (how == "option"), "./shares", 60)
    assert samplers(ws, "sixty") == {("shares", "ptrace")}


def test_insisting_on_it_names_what_it_cannot_do(ws):
    result = ws.tr("record", "--off-cpu", "true", env={"TR_SAMPLER": "agent"}, status=125)
    assert "only the CPU time of a command" in result.stderr


@pytest.mark.parametrize(
    "argv, is_loaded",
    [
        (["cat", "/proc/self/maps"], False),
        (["sh", "-c", "cat /proc/self/maps"], False),
        ([SYSTEM, "-c", "print(open('/proc/self/maps').read())"], True),
        (["--no-agent", SYSTEM, "-c", "print(open('/proc/self/maps').read())"], False),
    ],
)
def test_with_perf_events_nothing_is_loaded_into_a_native_program(ws, argv, is_loaded):
    assert (AGENT.name in ws.record(*argv).stdout) == is_loaded


def test_perf_events_sample_what_a_python_starts_and_becomes(ws):
    shutil.copy(ws / "shares", ws / "later")
    script = "\nimport os; os.system('./shares 40'); os.execl('./later', 'later', '40')"
    ws.record(SYSTEM, "-c", SPIN.format(0.15) + script)
    assert {sampler for _, sampler in samplers(ws, "spin")} == {"agent"}
    assert samplers(ws, "sixty") == {("shares", "perf"), ("later", "perf")}


def test_perf_events_go_on_in_the_others_when_a_python_is_spared_them(ws):
    shutil.copy(ws / "shares", ws / "later")
    script = 'mkfifo go; (read _ <go; ./shares 40) & "$0" -c "$1"; echo >go; wait; ./later 40'
    ws.record("sh", "-c", script, SYSTEM, SPIN.format(0.15))
    assert samplers(ws, "sixty") == {("shares", "perf"), ("later", "perf")}
    times = [event["time_ns"] for event in ws.events() if event["comm"] == "later"]
    assert len(times) * 1e6 <= times[-1] - times[0] + 3e6, "it is sampled twice"


def test_a_python_gets_more_samples_than_the_kernel_has_ticks(ws):
    """And for longer than the signals last that its perf event is first allowed."""
    ws.record("-F", 10000, SYSTEM, "-c", SPIN.format(0.6))
    spun = [event for event in ws.events() if "spin" in event["stack"]]
    assert {event["sampler"] for event in spun} == {"agent"}
    assert sum(event["weight"] == 100_000 for event in spun) > 2048


def test_a_program_that_runs_only_around_ticks_keeps_the_agent(ws):
    """Each counts as a whole tick of user time. That befalls any program on a busy machine."""
    script = """import time
COARSE = 6
for _ in range(100):
    time.sleep(0.8 * time.clock_getres(COARSE))
    tick = time.clock_gettime(COARSE)
    while time.clock_gettime(COARSE) == tick: pass
print(open("/proc/self/status").read())"""
    assert "TracerPid:\t0\n" in ws.record(SYSTEM, "-c", script).stdout


def test_a_python_is_not_traced_for_being_slow_to_load(ws):
    """Its loader waits at a pipe, which comes before the agent."""
    script = 'mkfifo pipe; (exec >pipe; sleep 0.03) & LD_PRELOAD=./pipe "$0" -c "$1"'
    show = SPIN.format(0.05) + "\nprint(open('/proc/self/status').read())"
    assert "TracerPid:\t0\n" in ws.record("sh", "-c", script, SYSTEM, show).stdout


def test_a_python_that_another_program_starts_is_traced(ws):
    ws.record("perl", "-e", "system @ARGV", SYSTEM, "-c", SPIN.format(0.2))
    assert {sampler for _, sampler in samplers(ws, "spin")} == {"ptrace"}
