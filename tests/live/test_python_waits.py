"""Python's frames in the waits of --off-cpu, which are read from outside the process."""

import os
import re
import shutil
import signal
from pathlib import Path

import pytest
import pythons
from pythons import SYSTEM, each_version
from serving import PIPES, recording, started, state, status_of, wait_until, weight_in
from workspace import PROGRAMS, need, need_root

GIL = "[waiting for the GIL]"
WAITERS = "sleeper", "locker", "reader", "contender", "holder"

each_user = pytest.mark.parametrize("user", ["root", "nobody"])
each_sampler = pytest.mark.parametrize("sampler", ["perf", "ptrace"])


def prepare(ws, user="root", sampler="perf"):
    shutil.copy(PROGRAMS / "python/waits.py", ws.path)
    ws.env["TR_SAMPLER"] = sampler
    need_root() if user == "root" else ws.become_nobody()


def youngest(pid):
    """The Python at the end of a line of processes."""
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    others = [child for child in children if status_of(child).get("Name") not in (None, "trtool")]
    return youngest(others[0]) if others else pid


def let_look(ws, recorder, pid, rounds):
    """Returns when whoever looks at the threads has slept that often."""
    looker = recorder.pid
    if ws.env["TR_SAMPLER"] == "ptrace":
        looker = wait_until(lambda: int(status_of(pid)["TracerPid"]))

    def sleeps():
        return int(status_of(looker)["voluntary_ctxt_switches"])

    goal = sleeps() + rounds
    wait_until(lambda: sleeps() >= goal)


def wait_for_threads(pid):
    wait_until(lambda: {state(tid) for tid in os.listdir(f"/proc/{pid}/task")} == {"S"})


def launch(ws, *command, options=(), rounds=40, within=()):
    record = *within, ws.trtool, "record", "--no-store", "--off-cpu", *options, "--"
    with started(ws, *record, *command, **PIPES) as recorder:
        assert "ready\n" in recorder.stdout
        pid = youngest(recorder.pid)
        if "blocked" in command:
            wait_for_threads(pid)
        let_look(ws, recorder, pid, rounds)
        recorder.communicate(timeout=120)
        assert recorder.returncode == 0
    return ws.stacks("--event", "off-cpu")


def attach(ws, *command, rounds=40):
    with started(ws, *command, **PIPES) as app:
        assert "ready\n" in app.stdout
        if {"blocked", "queued"} & set(command):
            wait_for_threads(app.pid)
        with recording(ws, "--no-store", "--off-cpu", "-p", app.pid) as recorder:
            let_look(ws, recorder, app.pid, rounds)
    return ws.stacks("--event", "off-cpu")


def assert_waits(stacks, has_gil=True):
    for name in WAITERS:
        own = [stack for stack, _ in stacks if name in stack]
        assert own, (name, stacks)
        assert any(GIL in stack for stack in own) == (has_gil and name == "contender"), own
        for stack in own:
            assert stack[stack.index(name) - 1].endswith("blocked" if name == "holder" else "run")
            assert set(WAITERS) & set(stack) == {name}


@each_version
def test_every_version(ws, version):
    prepare(ws)
    stacks = launch(ws, pythons.find(version), "-S", "waits.py", "blocked")
    assert_waits(stacks, has_gil=not version.endswith("t"))


@each_user
@each_sampler
@pytest.mark.parametrize("record", [launch, attach])
def test_the_gil_is_told_from_other_waits(ws, user, sampler, record):
    prepare(ws, user, sampler)
    stacks = record(ws, SYSTEM, "-S", "waits.py", "blocked")
    assert_waits(stacks)
    assert [s for s, _ in stacks if GIL in s and not any("run" in name for name in s)]
    has_kernel_frames = any("do_nanosleep" in s for s, _ in stacks if "sleeper" in s)
    assert not has_kernel_frames or (user, sampler) == ("root", "perf")
    assert has_kernel_frames or (user, sampler, record) != ("root", "perf", launch)
    assert "was waiting for the GIL" in ws.tr("report").stdout


def test_the_summary_names_who_waits_in_a_library_and_sums_the_gil(ws):
    prepare(ws)
    attach(ws, SYSTEM, "-S", "waits.py", "queued")
    summary = ws.tr("report").stdout
    assert "consumer > ... > Condition.wait > " in summary
    assert re.search(r"Of the blocked time, .* was waiting for the GIL", summary)


def test_without_the_agent_and_in_another_pid_namespace(ws):
    need("unshare")
    prepare(ws)
    if ws.run("unshare", "-pf", "true", status=None).returncode:
        pytest.skip("there are no pid namespaces here")
    command = "unshare", "-pf", "--kill-child", SYSTEM, "-S", "waits.py", "blocked"
    assert_waits(launch(ws, *command, options=["--no-agent"]))


def test_in_a_sandbox_that_lacks_process_vm_readv(ws):
    ws.program("record/refuse.c", "refuse", "-DALSO=SYS_process_vm_readv")
    prepare(ws, sampler="ptrace")
    assert_waits(launch(ws, SYSTEM, "-S", "waits.py", "blocked", within=["./refuse"]))


@each_user
def test_a_library_that_was_loaded_later_and_deleted(ws, user):
    library = Path(pythons.setting(SYSTEM, "LIBDIR")) / pythons.setting(SYSTEM, "INSTSONAME")
    if not library.exists():
        pytest.skip("libpython is not installed")
    shutil.copy(library, ws.path)
    ws.program("python/late_loader.c", "host")
    prepare(ws, user)
    assert_waits(attach(ws, "./host", f"./{library.name}", "-S", "waits.py", "blocked"))


def test_each_of_many_threads_is_looked_at(ws):
    prepare(ws, "nobody")
    attach(ws, SYSTEM, "-S", "waits.py", "blocked", 200, rounds=250)
    assert len({event["tid"] for event in ws.events() if "sleeper" in event["stack"]}) == 200


@each_user
@pytest.mark.parametrize("record", [launch, attach])
def test_short_waits_go_to_the_functions_that_make_them(ws, user, record):
    """Few of them are seen, and a look often spans the end of one and the start of the next."""
    prepare(ws, user)
    stacks = record(ws, SYSTEM, "-S", "waits.py", "brief", rounds=150)
    for function, call, other in ("left", "select", "right"), ("right", "sigtimedwait", "left"):
        calls = [(stack, count) for stack, count in stacks if any(call in n for n in stack)]
        assert weight_in(calls, function) and not weight_in(calls, other)
    bare = weight_in(stacks, "[cut]") + weight_in(stacks, "[missing Python frames]")
    assert weight_in(stacks, "brief") > bare


@each_user
def test_the_tracers_stops_are_not_waits(ws, user):
    prepare(ws, user)
    blocked = attach(ws, SYSTEM, "-S", "waits.py", "restless", rounds=150)
    assert "ptrace" in ws.tr("report", "--sort", "sampler").stdout
    assert not blocked


@each_user
def test_a_program_that_is_stopped_waits(ws, one_cpu, user):
    prepare(ws, user)
    with started(ws, SYSTEM, "-S", "waits.py", "restless", **PIPES) as app:
        assert "ready\n" in app.stdout
        with recording(ws, "--no-store", "--off-cpu", "-p", app.pid) as recorder:
            wait_until(lambda: int(status_of(app.pid)["TracerPid"]))
            app.send_signal(signal.SIGSTOP)
            let_look(ws, recorder, app.pid, 40)
    assert weight_in(ws.stacks("--event", "off-cpu"), "restless")


@each_user
def test_a_preempted_thread_has_its_frames(ws, one_cpu, user):
    """It is the recorder that takes the CPU."""
    prepare(ws, user)
    launch(ws, SYSTEM, "-S", "waits.py", "busy")
    stacks = [stack for stack, _ in ws.stacks("--event", "cpu-wait") if "busy" in stack]
    assert stacks and all("[cut]" in stack for stack in stacks) == (user == "nobody")
