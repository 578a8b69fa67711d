"""Sampling with ptrace: what is already running, Python, beside other samplers, and in gVisor."""

import itertools
import json
import os
import signal
import sys
from pathlib import Path

import pytest
from workspace import PROGRAMS, SANITIZED, need, need_root
from serving import build_service, recording, service, state, status_of, wait_until, weight_in


@pytest.fixture
def ws(ws):
    if os.uname().machine != "x86_64":
        pytest.skip("tr samples with ptrace only on x86-64")
    ws.env["TR_SAMPLER"] = "ptrace"
    return ws


@pytest.fixture
def may_attach():
    """Yama lets an ordinary user trace only descendants, which the tracer has none of."""
    if os.path.exists("/proc/sys/kernel/yama"):
        need_root()


@pytest.fixture
def app(ws, one_cpu, may_attach):
    build_service(ws)
    with service(ws) as process:
        yield process


def threads(pid):
    return sorted(int(name) for name in os.listdir(f"/proc/{pid}/task"))


def tracers(pid):
    return {status_of(tid).get("TracerPid") for tid in threads(pid)} - {None}


def test_threads_children_and_later_libraries(ws, app):
    app.ask("threads 3 15")
    with recording(ws, "-p", app.pid):
        for line in ["go", "work 15", "child 15", "load ./plugin.so 15"]:
            app.ask(line)
    assert tracers(app.pid) == {"0"}
    app.ask("work 1")
    stacks = ws.stacks()
    for function in ["in_thread", "in_main", "in_child", "plugin_work"]:
        assert weight_in(stacks, function), function
    assert all(stack[:2] == ["service", "_start"] for stack, _ in stacks if "in_main" in stack)
    assert {row["sampler"] for row in ws.json("report", "--sort", "sampler")["rows"]} == {"ptrace"}


def test_one_thread_of_many_and_the_end_of_it(ws, app):
    app.ask("threads 3 15")
    tid = next(tid for tid in threads(app.pid) if tid != app.pid)
    with recording(ws, "-t", tid, stop=None):
        for line in ["work 10", "child 10", "go"]:
            app.ask(line)
    assert {event["tid"] for event in ws.events()} == {tid}


def test_threads_that_start_while_we_attach_are_all_traced(ws, app):
    app.ask("threads 200 0")
    app.ask("churn")
    with recording(ws, "-p", app.pid):
        wait_until(lambda: len(threads(app.pid)) >= 401)
        wait_until(lambda: "0" not in tracers(app.pid))
        app.ask("go")


def test_a_process_whose_first_thread_has_ended_and_the_end_of_it(ws, app):
    app.ask("retire")
    wait_until(lambda: state(app.pid) == "Z")
    with recording(ws, "-p", app.pid, stop=None):
        app.ask("work 15")
        app.stdin.close()
    assert app.wait() == 0
    assert weight_in(ws.stacks(), "in_main")


def test_the_tracer_is_no_mere_fork_of_a_recorder_that_may_have_threads(ws, app):
    with recording(ws, "-p", app.pid):
        tracer = Path("/proc", status_of(app.pid)["TracerPid"])
        assert (tracer / "cmdline").read_bytes() == b"tr-tracer\0"


def test_a_sleeper_is_not_woken(ws, app):
    wait_until(lambda: state(app.pid) == "S")
    before = status_of(app.pid)["voluntary_ctxt_switches"]
    ws.record("-p", app.pid, "--duration", "30ms")
    assert status_of(app.pid)["voluntary_ctxt_switches"] == before


def test_a_wait_that_began_before_has_its_stack(ws, app):
    with recording(ws, "--off-cpu", "-p", app.pid):
        wait_until(lambda: ws.events("-e", "off-cpu", status=None))
    assert weight_in(ws.stacks("-e", "off-cpu"), "serve")


def test_a_stopped_process_stays_so(ws, app):
    app.send_signal(signal.SIGSTOP)
    wait_until(lambda: state(app.pid) == "T")
    ws.record("-p", app.pid, "--duration", "10ms")
    wait_until(lambda: state(app.pid) == "T")
    app.send_signal(signal.SIGCONT)
    app.ask("work 1")


def test_a_refusal_names_its_cause(ws, app):
    def refusal(*argv):
        return ws.tr("record", "-o", "other.dat", *argv, status=125).stderr

    assert "need perf events" in refusal("-a")
    with recording(ws, "-p", app.pid):
        assert f"already traced, by {status_of(app.pid)['TracerPid']}" in refusal("-p", app.pid)
    if os.geteuid() == 0:
        ws.become_nobody()
        assert "another user" in refusal("-p", app.pid)


def python_calls(stack):
    return tuple(name for name in stack if name.startswith(("left", "right")))


def test_a_python_has_only_stacks_that_can_occur(ws, one_cpu, may_attach):
    with service(ws, sys.executable, PROGRAMS / "fallback/pairs.py") as app:
        with recording(ws, "-F", 4000, "-p", app.pid):
            app.ask("work")
    seen = {python_calls(stack) for stack, _ in ws.stacks()}
    assert seen - {(), ("left",), ("right",)} == {("left", "left_leaf"), ("right", "right_leaf")}


def test_brief_turns_of_many_threads_are_counted(ws, one_cpu, may_attach):
    with service(ws, sys.executable, PROGRAMS / "fallback/crowd.py") as app:
        with recording(ws, "-p", app.pid):
            app.ask("a second")
            app.ask("another")
    assert 600 < weight_in(ws.stacks(), "turn") < 3000


def test_each_wait_has_its_own_python_frames_and_the_gil_is_told(ws, one_cpu):
    ws.record("--off-cpu", sys.executable, PROGRAMS / "fallback/pairs.py", input="nap\nvie\n")
    waits = [event["stack"] for event in ws.events("-e", "off-cpu")]
    naps = [name for stack in waits for name in stack if name.endswith("_nap")]
    assert [name for name, _ in itertools.groupby(naps)] == ["left_nap", "right_nap"]
    for_gil = {name for stack in waits if "[waiting for the GIL]" in stack for name in stack}
    assert "work" in for_gil and not for_gil & set(naps)


def samplers_of(ws, function):
    rows = ws.json("report", "--sort", "symbol,sampler", "--children")["rows"]
    return {row["sampler"] for row in rows if row["symbol"] == function}


def test_beside_perf_events_a_python_and_its_forks_are_traced_until_they_exec(ws, may_attach):
    need_root()
    ws.env["TR_SAMPLER"] = "perf"
    ws.program("shares.c", "shares")
    with service(ws, sys.executable, PROGRAMS / "fallback/pairs.py") as app:
        with recording(ws, "-p", app.pid):
            wait_until(lambda: "0" not in tracers(app.pid))
            app.ask("fork grep TracerPid /proc/$$/status >seen; ./shares 30")
        assert tracers(app.pid) == {"0"}
    assert (ws / "seen").read_text().split()[1] == "0"
    assert samplers_of(ws, "work") == {"ptrace"} and samplers_of(ws, "sixty") == {"perf"}


def test_beside_the_agent_a_dynamic_program_below_a_static_one_is_handed_back(ws, one_cpu):
    ws.env.update(TR_SAMPLER="agent", LD_PRELOAD="libm.so.6")
    if SANITIZED:
        ws.env["ASAN_OPTIONS"] += ":verify_asan_link_order=0"
    ws.program("record/family.c", "family", "-pthread", "-DMS=20", "-static")
    ws.program("shares.c", "shares")
    argv = ["./family", "/bin/sh", "-c", "grep TracerPid /proc/$$/status; env; ./shares 60"]
    assert ws.record("--repeat", 2, *argv).stdout == 2 * ws.run(*argv).stdout
    assert samplers_of(ws, "in_main") == {"ptrace"} and samplers_of(ws, "sixty") == {"agent"}


@pytest.mark.parametrize(
    "script",
    [
        '"$0" record ./steady',
        # The file of the trace appears once the tracer is there.
        '(until [ -e tr.dat ]; do sleep 0.1; done; echo) | ./steady wait & "$0" record -p $!',
    ],
    ids=["command", "attached"],
)
def test_gvisor(ws, script):
    need_root()
    need("runsc")
    if SANITIZED:
        pytest.skip("gVisor does not run a sanitized build")
    sandbox = ["runsc", f"--root={ws / 'state'}", "--network=none", "--ignore-cgroups", "do"]
    ws.program("fallback/steady.c", "steady", "-static")
    script = f'echo; {script} && "$0" report --format json'
    result = ws.run(*sandbox, "sh", "-c", script, ws.trtool, status=None)
    if not result.stdout:
        pytest.skip("gVisor does not run here")
    assert result.returncode == 0, result.stderr
    _, spent_ns, report = result.stdout.split("\n", 2)
    rows = {row["symbol"]: row for row in json.loads(report)["rows"]}
    assert not any(row["dso"] == "[jit]" for row in rows.values())
    assert 0.7 < rows["work"]["total_weight"] / int(spent_ns) < 1.3
