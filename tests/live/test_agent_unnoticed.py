"""A program observes the same with the agent as alone, and is sampled all the same."""

import errno
import os
import signal
import subprocess

import pytest
from pythons import SYSTEM
from workspace import BUILD, PROGRAMS, SANITIZED, need, need_agent, need_root

WORK_MS = 40
AGENT, PTRACE, BOTH = {"agent"}, {"ptrace"}, {"agent", "ptrace"}


@pytest.fixture(autouse=True)
def with_agent(ws):
    need_agent()
    ws.env["TR_SAMPLER"] = "agent"


def build(ws, name, *flags):
    ws.program(f"unnoticed/{name}.c", name, "-rdynamic", "-pthread", "-Wl,-z,now", *flags)
    return f"./{name}"


def build_static(ws):
    ws.program("unnoticed/portable.c", "static", "-static", "-pthread")


def compare(ws, *argv, ms=WORK_MS, **more):
    """The last argument is how long to work, which a program that is alone need not."""
    alone = ws.run(*argv, 0, **more).stdout
    assert ws.record(*argv, ms, **more).stdout.splitlines() == alone.splitlines()
    return alone


def workers(ws, function="work"):
    return {(event["pid"], event["sampler"]) for event in ws.events() if function in event["stack"]}


def samplers(ws, function="work"):
    return {sampler for _, sampler in workers(ws, function)}


@pytest.mark.parametrize(
    "program, mode, expected",
    [
        ("processes", "failures", AGENT),
        ("processes", "vforks", AGENT),
        ("processes", "descriptors", AGENT),
        ("processes", "closes_all", AGENT),
        ("processes", "has_no_descriptor_left", AGENT),
        ("processes", "spawns_beside_a_thread", AGENT),
        ("processes", "forks_beside_threads", AGENT),
        ("signals", "inherited", AGENT),
        ("signals", "blocks_all", AGENT),
        ("signals", "blocks_all_by_syscall", PTRACE),
        ("signals", "inherits_all_blocked", PTRACE),
        ("signals", "calls", AGENT),
        ("signals", "profiles_itself", AGENT),
        ("signals", "profiles_its_threads", PTRACE),
        ("signals", "profiles_later_threads", PTRACE),
        ("signals", "timer_with_thread", AGENT),
        ("signals", "tiny_coroutine", AGENT),
        ("signals", "coroutine_within_stack", AGENT),
        ("signals", "smallest_thread", AGENT),
        ("signals", "small_signal_stack", AGENT),
        ("signals", "tiny_signal_stack", PTRACE),
        ("signals", "stale_signal_stack", PTRACE),
        ("signals", "overflows", AGENT),
        ("signals", "cancels", AGENT),
        ("limits", "locks_memory", PTRACE),
        ("limits", "limits_space", PTRACE),
        ("limits", "limits_space_of_child", BOTH),
        ("limits", "limits_space_as_threads_start", PTRACE),
        ("limits", "limits_data", AGENT),
        ("limits", "filters", PTRACE),
        ("limits", "filters_and_goes_on", PTRACE),
        ("limits", "filters_bare_children", BOTH),
    ],
)
def test_it_observes_the_same(ws, program, mode, expected):
    compare(ws, build(ws, program), mode)
    assert samplers(ws) == expected


@pytest.mark.parametrize(
    "program, mode, expected",
    [
        ("processes", "user_namespace", BOTH),
        ("processes", "pid_namespace", AGENT),
        ("processes", "bare_pid_namespace", AGENT),
        ("processes", "other_root", BOTH),
        ("processes", "other_user", BOTH),
        ("limits", "limits_signals", PTRACE),
    ],
)
def test_root_observes_the_same(ws, program, mode, expected):
    need_root()
    build_static(ws)
    ws.path.chmod(0o755)
    if f"= -1, errno {errno.EPERM}\n" in compare(ws, build(ws, program), mode):
        pytest.skip("even root may not do that here")
    found = workers(ws)
    assert {sampler for _, sampler in found} >= expected
    assert all(pid > 2 for pid, _ in found)


def test_no_signal_comes_on_a_stack_that_is_too_small(ws):
    for _ in range(20):
        compare(ws, build(ws, "signals"), "tiny_stack_under_signals")


@pytest.mark.parametrize("sampler", ["perf", "agent"])
@pytest.mark.parametrize(
    "program, modes",
    [
        ("processes", "failures vforks descriptors has_no_descriptor_left forks_beside_threads"),
        ("signals", "inherited blocks_all blocks_all_by_syscall profiles_its_threads cancels"),
        ("signals", "tiny_coroutine smallest_thread tiny_signal_stack overflows"),
        ("limits", "locks_memory limits_data filters filters_all_threads filters_bare_children"),
    ],
)
def test_it_observes_the_same_while_its_heap_is_followed(ws, sampler, program, modes):
    ws.env["TR_SAMPLER"] = sampler
    for mode in modes.split():
        argv = [build(ws, program), mode, 0]
        assert ws.record("--heap=1", *argv).stdout == ws.run(*argv).stdout


def test_cancelling_unwinds_through_the_agents_handler(ws):
    compare(ws, build(ws, "signals", "-fexceptions"), "cancels")
    assert samplers(ws) == AGENT


def test_an_ordinary_user_can_lock_memory(ws):
    program = build(ws, "limits")
    ws.become_nobody()
    compare(ws, program, "locks_memory")


@pytest.mark.parametrize(
    "mode, function", [("filters_all_threads", "work"), ("filters_strictly", "filters_strictly")]
)
def test_no_thread_meets_the_filter(ws, mode, function):
    compare(ws, build(ws, "limits"), mode)
    assert "ptrace" in samplers(ws, function)


@pytest.mark.parametrize(
    "before, env",
    [
        ([], {}),
        ([], {"LD_PRELOAD": "libresolv.so.2"}),
        ([], {"LD_PRELOAD": ""}),
        (["env", "-i"], {}),
    ],
)
def test_the_environment_is_its_own(ws, before, env):
    if env.get("LD_PRELOAD"):
        ws.env["ASAN_OPTIONS"] = ws.env.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0"
    compare(ws, *before, build(ws, "processes"), "environment", env=env)
    assert samplers(ws) == AGENT


def test_each_way_to_start_a_program_passes_the_agent_on(ws):
    started = compare(ws, build(ws, "processes"), "children", ms=25).count("environment, errno 0")
    assert started == 16
    assert [sampler for _, sampler in workers(ws)] == ["agent"] * started


def test_gvisor_breaks_no_call_and_keeps_the_signal_stacks(ws):
    need_root()
    need("runsc")
    if SANITIZED:
        pytest.skip("gVisor does not run a sanitized build")
    sandbox = ["runsc", f"--root={ws / 'state'}", "--network=none", "--ignore-cgroups", "do"]
    script = 'echo; "$0" record "$1" calls 40 && "$0" record "$2" locks_memory 0'
    programs = build(ws, "signals"), build(ws, "limits")
    result = ws.run(*sandbox, "sh", "-c", script, ws.trtool, *programs, status=None)
    if not result.stdout:
        pytest.skip("gVisor does not run here")
    assert result.returncode == 0, result.stderr
    assert "count_broken_calls(work_ms * 2) = 0," in result.stdout


def test_gprof_gets_its_samples(ws):
    need("gprof")
    ws.program("shares.c", "shares", "-pg")
    ws.record("./shares", 100)
    assert samplers(ws, "sixty") == AGENT
    rows = [line.split() for line in ws.run("gprof", "-bp", "shares").stdout.splitlines()]
    assert [float(row[2]) > 0 for row in rows if row[-1:] == ["sixty"]] == [True]


@pytest.mark.parametrize(
    "compiler, flag, expected",
    [
        ("gcc", "-fsanitize=address,undefined", AGENT),
        ("gcc", "-fsanitize=leak", AGENT),
        ("gcc", "-fsanitize=thread", AGENT),
        ("clang", "-fsanitize=address,undefined", AGENT),
        ("clang", "-fsanitize=thread", AGENT),
        ("clang", "-fsanitize=memory", AGENT),
        ("musl-gcc", "-O2", PTRACE),
        ("gcc", "-m32", PTRACE),
        ("gcc", "-static", PTRACE),
    ],
)
def test_however_it_is_built(ws, compiler, flag, expected):
    ws.program("unnoticed/portable.c", "portable", "-pthread", flag, compiler=compiler)
    if ws.run("./portable", 0, status=None).returncode:
        pytest.skip("it does not run here even alone")
    compare(ws, "env", "-i", "A=1", "./portable")
    assert samplers(ws) == expected
    if "address" in flag or "leak" in flag:
        said = ws.record("sh", "-c", "! env -i ./portable 10 leak").stderr
        assert "1234 byte(s) leaked" in said


def test_go_with_the_systems_loader(ws):
    need("go")
    ws.env.update(GOCACHE=str(BUILD / "tests/go-cache"), GOFLAGS="")
    ws.run("go", "build", PROGRAMS / "unnoticed/portable.go")
    assert b"/ld-linux" in (ws / "portable").read_bytes()
    compare(ws, "env", "./portable")
    assert samplers(ws, "main.work") == PTRACE


def test_a_set_uid_program_has_its_privileges_and_no_invitation(ws):
    need_root()
    program = ws.program("unnoticed/portable.c", "portable", "-pthread")
    ws.become_nobody()
    os.chown(program, 0, 0)
    program.chmod(0o4755)
    compare(ws, "env", "./portable", ms=0)


@pytest.mark.parametrize(
    "tracer",
    [
        ["gdb", "-nx", "-batch-silent", "-return-child-result", "-ex", "run", "--args"],
        ["strace", "-f", "-qq", "-e", "trace=none", "-o", "/dev/stdout"],
    ],
    ids=["gdb", "strace"],
)
def test_a_debugger_can_trace_and_sees_no_signal(ws, tracer):
    need(tracer[0])
    if ws.run(*tracer, "true", status=None).returncode:
        pytest.skip("ptrace is refused")
    compare(ws, *tracer, build(ws, "signals"), "state")


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP, None])
def test_it_and_its_later_children_outlive_the_recorder(ws, fate):
    build_static(ws)
    argv = [build(ws, "processes"), "waits" if fate else "becomes_daemon"]
    alone = ws.run(*argv, 0, input="\n").stdout.splitlines()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([ws.trtool, "record", *argv, "20"], **ws.options(**pipes)) as recorder:
        try:
            recorder.stdout.readline(), recorder.stdout.readline()
            if fate:
                recorder.send_signal(fate)
            if fate != signal.SIGSTOP:
                recorder.wait()
            print(file=recorder.stdin, flush=True)
            assert [recorder.stdout.readline().rstrip("\n") for _ in alone[2:]] == alone[2:]
        finally:
            recorder.send_signal(signal.SIGCONT)
    assert recorder.returncode == (-fate if fate == signal.SIGKILL else 0)


PYTHON = """
import ctypes, os, resource, signal, subprocess, sys, time
ms = int(sys.argv[1])
def work():
    end = time.thread_time() + ms / 1000
    while time.thread_time() < end: sum(range(2000))
work()
"""


@pytest.mark.parametrize(
    "script, expected",
    [
        (
            "print(os.environ, open('/proc/self/environ').read(), os.listdir('/proc/self/fd'))\n"
            "print([signal.getsignal(s) for s in signal.valid_signals()], flush=True)\n"
            "os.system('env'); subprocess.run(['sh', '-c', 'env'], env={})",
            AGENT,
        ),
        ("print(ctypes.CDLL('./signals').count_broken_calls(3 * ms))", AGENT),
        (
            "signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals()); work()\n"
            "print(signal.sigpending(), signal.sigtimedwait(signal.valid_signals(), 0))\n"
            "sys.stdout.flush(); os.execlp('grep', 'grep', '^Sig[PBI]', '/proc/self/status')",
            AGENT,
        ),
        ("resource.setrlimit(resource.RLIMIT_SIGPENDING, (0, 0)); work()", BOTH),
        ("resource.setrlimit(resource.RLIMIT_AS, (64 << 20,) * 2); bytes(20 << 20); work()", BOTH),
    ],
    ids=["environment", "calls", "blocked", "no-signals", "little-space"],
)
def test_a_python_beside_perf_events_observes_the_same(ws, script, expected):
    ws.env["TR_SAMPLER"] = "perf"
    if "CDLL" in script:
        build(ws, "signals", "-shared", "-fPIC")
    compare(ws, "env", SYSTEM, "-c", PYTHON + script, ms=60)
    assert samplers(ws) == expected
