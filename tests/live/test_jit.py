"""JIT code under the real kernel, and real runtimes. tests/replay/test_jit.py has the cases."""

import os
import subprocess

import pytest
from jit import assert_names, attach, remove_files, warnings, x86_only
from serving import PIPES
from workspace import PROGRAMS, compiled, need, need_root

NAME_JAVA = ["-XX:+UnlockDiagnosticVMOptions", "-XX:+DumpPerfMapAtExit"]
IN_CONTAINER = ["unshare", "-pfm", "sh", "-c", 'mount -t tmpfs none /tmp && "$@"', "sh"]
WITH_RECORDER = ["sh", "-c", 'RECORDER=$PPID exec "$@"', "sh"]
# A step of tiny. Once it has gone, the recorder can no longer read its code to find the callers.
UNTIL_READ = "sh=until ls -l /proc/$RECORDER/fd 2>&1 | grep -q '[0-9]/mem$'; do sleep 0.01; done"
FIB = "int Work.fib(int)"


def record(ws, *command):
    ws.record("--no-store", "--", *command)
    remove_files(ws)


@pytest.fixture
def tiny():
    return compiled("gcc", PROGRAMS / "jit/tiny.c")


@x86_only
@pytest.mark.parametrize(
    "sampler, start", [("perf", "map"), ("perf", "dump"), ("perf", "tsc"), ("ptrace", "dump")]
)
def test_an_address_that_is_reused(ws, tiny, sampler, start):
    ws.env["TR_SAMPLER"] = sampler
    # The lines of a map are dated only by when the recorder read them.
    named = f"sh=until {ws.trtool} script 2>&1 | grep -q jit_a; do sleep 0.05; done"
    pause = named if start == "map" else UNTIL_READ
    steps = ["load=jit_a", "run=40", pause, "load=jit_b", "run=40"]
    record(ws, *WITH_RECORDER, tiny, start, *steps)
    assert_names(ws, "jit_a", "jit_b")


@x86_only
@pytest.mark.parametrize("start", ["map", "dump"])
def test_in_namespaces(ws, start):
    """The /proc that it sees is still ours. Its /tmp is not, so it runs a copy in its directory."""
    need_root()
    if ws.run(*IN_CONTAINER, "true", status=None).returncode:
        pytest.skip("namespaces cannot be made here")
    ws.program("jit/tiny.c", "tiny")
    steps = ["./tiny", start, "load=jit_a", "run=30", UNTIL_READ]
    record(ws, *WITH_RECORDER, *IN_CONTAINER, *steps)
    assert_names(ws, "jit_a", at_least=1)


@x86_only
@pytest.mark.parametrize("start", ["map", "dump", "tsc"])
def test_attaching_finds_what_was_announced_before(ws, tiny, start):
    attach(ws, [tiny, start, "load=jit_old", "load=jit_a", "sh=echo", "run=600000"])
    assert_names(ws, "jit_a")


@x86_only
@pytest.mark.parametrize("flag", ["--perf-basic-prof", "--perf-prof"])
def test_node(ws, flag):
    need("node")
    record(ws, "node", flag, PROGRAMS / "jit/work.js", 100, 0)
    stacks = [stack for stack, _ in ws.stacks() if stack[-1] == "JS:fib" and stack[1] != "[cut]"]
    assert stacks and all("main" in stack or "node::Start" in stack for stack in stacks)
    assert "JIT code" not in warnings(ws)
    if flag == "--perf-prof":
        assert "work.js:8" in ws.tr("report", "--sort", "srcline").stdout


@pytest.fixture(scope="module")
def java(tmp_path_factory):
    need("java", "javac")
    classes = tmp_path_factory.mktemp("classes")
    quickly = ["-J-XX:TieredStopAtLevel=1", "-J-XX:+UseSerialGC", "-proc:none"]
    subprocess.run(["javac", *quickly, "-d", classes, PROGRAMS / "jit/Work.java"], check=True)
    return ["java", "-cp", classes]


def assert_recursion_is_whole(ws):
    """Following a frame pointer that is not kept would skip it."""
    stacks = [stack for stack, _ in ws.stacks() if stack[-1] == FIB]
    assert any(stack[1] != "[cut]" and stack.count(FIB) > 3 for stack in stacks)


@x86_only
def test_java_with_a_map_at_exit(ws, java):
    record(ws, *java, "-XX:-PreserveFramePointer", *NAME_JAVA, "Work", 200)
    assert_recursion_is_whole(ws)


def test_java_with_a_map_on_demand(ws, java):
    need("jcmd")
    work = [*java, "-XX:+PreserveFramePointer", "Work", "200", "wait"]
    ws.record("true")
    command = [ws.trtool, "record", "--no-store", *work]
    with subprocess.Popen(command, **ws.options(**PIPES)) as recorder:
        pid = int(recorder.stdout.readline())
        ws.run("jcmd", pid, "Compiler.perfmap")
    os.unlink(f"/tmp/perf-{pid}.map")
    assert_recursion_is_whole(ws)
