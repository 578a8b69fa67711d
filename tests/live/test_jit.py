"""JIT code gets the name that it had when it ran, or stays an address."""

import os
import platform
import re
import subprocess
from collections import Counter
from pathlib import Path

import pytest
from workspace import PROGRAMS, SANITIZED, need, need_root

NAME_JAVA = ["-XX:+UnlockDiagnosticVMOptions", "-XX:+DumpPerfMapAtExit"]
ADDRESS = "0x"
IN_CONTAINER = ["unshare", "-pfm", "sh", "-c", 'mount -t tmpfs none /tmp && "$@"', "sh"]
x86_only = pytest.mark.skipif(platform.machine() != "x86_64", reason="it makes x86-64 code")


def remove_files(ws, trace="tr.dat"):
    for pid in {event["pid"] for event in ws.events(trace)}:
        Path(f"/tmp/perf-{pid}.map").unlink(missing_ok=True)
    for dump in ws.path.glob("jit-*.dump"):
        dump.unlink()


def record(ws, *command, trace="tr.dat"):
    """Nothing is left for the report to read but the trace."""
    ws.record("--no-store", "-o", trace, "--", *command)
    remove_files(ws, trace)


def attach(ws, command, *wrapper):
    """Records for a while, from when the command has printed a line."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, **ws.options()) as program:
        try:
            program.stdout.readline()
            options = ["--no-store", "-p", program.pid, "--duration", "0.4"]
            ws.run(*wrapper, ws.trtool, "record", *options) if wrapper else ws.record(*options)
        finally:
            program.kill()
    remove_files(ws)


def warnings(ws):
    return ws.tr("report", "--format", "folded").stderr


def share(stacks, test):
    return sum(count for stack, count in stacks if test(stack)) / sum(n for _, n in stacks)


@pytest.fixture
def tiny(ws):
    if platform.machine() != "x86_64":
        pytest.skip("it makes x86-64 code")
    ws.compile(PROGRAMS / "jit/tiny.c", "tiny", "-I.")
    return "./tiny"


def names_by_run(ws, *argv):
    """For each `run` of tiny, the samples by the name that its code got."""
    runs = [Counter(), Counter(), Counter()]
    for stack, count in ws.stacks(*argv):
        for caller, callee in zip(stack, stack[1:]):
            if caller.startswith("run_") and callee.startswith(("jit_", ADDRESS)):
                runs[int(caller[4])][ADDRESS if callee.startswith(ADDRESS) else callee] += count
    return [run for run in runs if run]


def assert_names(ws, *expected, at_least=0.5):
    runs = names_by_run(ws)
    assert len(runs) == len(expected), runs
    for run, name in zip(runs, expected):
        assert set(run) <= {name, ADDRESS}, runs
        assert run[name] >= at_least * sum(run.values()), runs


@pytest.mark.parametrize("start", ["map", "dump", "tsc"])
def test_an_address_that_is_reused(ws, tiny, start):
    record(ws, tiny, start, *"load=jit_a run=250 load=jit_b run=250 load=jit_a run=250".split())
    assert_names(ws, "jit_a", "jit_b", "jit_a", at_least=0.2 if start == "map" else 0.95)


@pytest.mark.parametrize("start", ["map", "dump"])
def test_reuse_that_is_told_only_at_exit_gives_no_wrong_name(ws, tiny, start):
    record(ws, tiny, "hold", start, *"load=jit_a run=300 load=jit_b run=300".split())
    assert_names(ws, "jit_a", "jit_b", at_least=0)


def test_a_map_at_exit_does_not_name_code_that_was_replaced(ws, tiny):
    record(ws, tiny, *"load=jit_a run=600 load=jit_b run=600 map say=jit_b".split())
    assert_names(ws, ADDRESS, "jit_b", at_least=0.2)


def test_moved_code_keeps_its_name_and_lines(ws, tiny):
    record(ws, tiny, *"dump load=jit_a run=60 move run=60".split())
    assert_names(ws, "jit_a", "jit_a", at_least=1)
    assert "tiny.src:42" in ws.tr("report", "--sort", "srcline").stdout


def test_a_child_inherits_names_and_has_its_own(ws, tiny):
    record(ws, tiny, *"map load=jit_a run=60 fork run=400 map load=jit_b run=400".split())
    assert_names(ws, "jit_a", "jit_a", "jit_b", at_least=0.2)


def test_processes_do_not_share_names(ws, tiny):
    script = f"{tiny} map load=jit_a run=80 & {tiny} load=x run=0 run=80 & "
    record(ws, "sh", "-c", script + f"{tiny} map load=jit_c run=0 run=0 run=80; wait")
    assert_names(ws, "jit_a", ADDRESS, "jit_c", at_least=1)
    assert "/tmp/perf-PID.map or a jitdump" in warnings(ws)


@pytest.mark.parametrize("start", ["map", "dump"])
def test_in_namespaces(ws, tiny, start):
    need_root()
    if ws.run(*IN_CONTAINER, "true", status=None).returncode:
        pytest.skip("namespaces cannot be made here")
    record(ws, *IN_CONTAINER, tiny, start, "load=jit_a", "run=300")
    assert_names(ws, "jit_a", at_least=1)


@pytest.mark.parametrize(
    "start, name", [("none", ADDRESS), ("append", ADDRESS), ("map", "jit_new")]
)
def test_the_map_of_an_earlier_program_with_the_pid(ws, tiny, start, name):
    stale = "echo 10000000 80 jit_stale >/tmp/perf-$$.map; sleep 0.1"
    announce = "say=jit_new" if start == "map" else ""
    record(ws, "sh", "-c", f"{stale}; exec {tiny} load=x {start} {announce} run=400")
    assert_names(ws, name, at_least=1)
    assert ("older than the process" in warnings(ws)) == (name == ADDRESS)


@pytest.mark.parametrize(
    "command, why",
    [
        ("ln -s $PWD/secret $MAP", "is not a regular file"),
        ("ln -s /dev/zero $MAP", "is not a regular file"),
        ("mkfifo $MAP", "is not a regular file"),
        ("cp secret x && chown nobody x && mv x $MAP", "belongs to another user"),
        ("truncate -s 100G $MAP", "is malformed"),
        ("printf '%4096s' '10000000 80 jit_sec' >$MAP", "had not written out the end"),
        ("echo 10000000,80,jit_secret >$MAP", "not 'START SIZE NAME'"),
    ],
)
def test_bad_maps(ws, tiny, command, why):
    if "chown" in command:
        need_root()
    (ws / "secret").write_text("10000000 80 jit_secret\n")
    record(ws, tiny, f"sh={command}", "load=x", "run=60")
    assert_names(ws, ADDRESS)
    assert why in warnings(ws)


@pytest.mark.parametrize(
    "text",
    [
        "20 8 other\r\n10000000 80 jit_a\r\n",
        "\ufeff10000000 80 jit_a\n",
        "20 8 other\n10000000 80 jit_a",
        "\ufeff10000000 80 jit_a\r20 8 other\r",
    ],
)
@pytest.mark.parametrize("writer", ["itself", "another"])
def test_the_forms_of_a_text_file(ws, tiny, text, writer):
    (ws / "text").write_bytes(text.encode())
    write = ["map", f"put={text}"] if writer == "itself" else ["sh=cp text $MAP"]
    record(ws, tiny, "load=x", *write, "run=60")
    assert_names(ws, "jit_a", at_least=1)
    assert "JIT code" not in warnings(ws)


HALF_A_LINE = ["load=x", "map", "put=10000000 80 jit_sec"]


def test_a_line_that_is_finished_later(ws, tiny):
    record(ws, tiny, *HALF_A_LINE, "run=200", "put=ond\n")
    assert_names(ws, "jit_second", at_least=1)


def test_a_line_that_is_still_being_written(ws, tiny):
    command = [tiny, *HALF_A_LINE, "sh=echo", "run=60000"]
    attach(ws, command)
    assert_names(ws, ADDRESS)
    assert "had not written out the end" in warnings(ws)


def test_a_line_whose_writer_was_killed(ws, tiny):
    if [int(number) for number in re.findall(r"\d+", platform.release())[:2]] < [6, 15]:
        pytest.skip("before Linux 6.15 only its parent learns how a process ended")
    # The recorder, which is the parent of tiny, has looked at the line once it watches tiny.
    recorder = "/proc/$(cut -d' ' -f4 /proc/$PPID/stat)"
    seen = f'ls -l {recorder}/fd | grep -q $MAP && grep -qs "^Pid:.$PPID$" {recorder}/fdinfo/*'
    kill = f"sh=for i in $(seq 1000); do {seen} && break; sleep 0.05; done; kill -9 $PPID"
    ws.record("--no-store", tiny, *HALF_A_LINE, "run=100", kill, status=137)
    remove_files(ws)
    assert_names(ws, ADDRESS)


@pytest.mark.parametrize("start", ["map", "dump", "tsc"])
def test_attaching_finds_what_was_announced_before(ws, tiny, start):
    command = [tiny, start, "load=jit_old", "load=jit_a", "sh=sleep 0.1; echo", "run=60000"]
    attach(ws, command)
    assert_names(ws, "jit_a")


def test_without_perf_events(ws, tiny):
    ws.env["TR_SAMPLER"] = "ptrace"
    record(ws, tiny, *"dump load=jit_a run=200 load=jit_b run=200".split())
    assert_names(ws, "jit_a", "jit_b")


def test_names_travel(ws, tiny):
    ws.record(tiny, "map", "load=jit_a", "run=60")
    remove_files(ws)
    ws.tr("archive", "-o", "all.tar.zst")
    ws.tr("archive", "--symbols-only", "-o", "names.tar.zst")
    for bundle in "all.tar.zst", "names.tar.zst":
        assert set(names_by_run(ws, bundle)[0]) == {"jit_a"}


@x86_only
@pytest.mark.parametrize("flag", ["--perf-basic-prof", "--perf-prof"])
def test_node(ws, flag):
    need("node")
    record(ws, "node", flag, PROGRAMS / "jit/work.js", 400)
    stacks = ws.stacks()
    assert share(stacks, lambda stack: stack[-1] == "JS:fib") > 0.2
    assert share(stacks, lambda stack: stack[1] != "[cut]") > 0.9
    assert "JIT code" not in warnings(ws)
    for stack, _ in stacks:
        if stack[-1] == "JS:fib" and stack[1] != "[cut]":
            assert "main" in stack or "node::Start" in stack
    if flag == "--perf-prof":
        assert "work.js:8" in ws.tr("report", "--sort", "srcline").stdout


@pytest.mark.parametrize(
    "name, row", [("+'fib", "JS:fib"), ("o*fib", "JS:fib"), ("*'", "JS:(anonymous a.js:3)")]
)
@pytest.mark.parametrize("is_released", [False, True])
def test_the_tiers_of_node_26(ws, tiny, name, row, is_released):
    """What follows a ~ gets into the trace, as these marks did in the first release."""
    name = "~" + name.lstrip("+*") if is_released else name
    record(ws, tiny, "map", f"load=JS:{name} /a.js:3:1", "run=30")
    assert [symbol for symbol in ws.rows() if symbol.startswith("JS:")] == [row]


def test_node_without_names_is_told_the_flag(ws):
    need("node")
    record(ws, "node", PROGRAMS / "jit/work.js", 100)
    assert "run node with --perf-basic-prof" in warnings(ws)


def test_diff_pairs_functions_of_a_script_that_moved(ws):
    need("node")
    (ws / "work.js").write_text("\n\n" + (PROGRAMS / "jit/work.js").read_text())
    record(ws, "node", "--perf-basic-prof", PROGRAMS / "jit/work.js", 200, trace="old.dat")
    record(ws, "node", "--perf-basic-prof", "work.js", 700, trace="new.dat")
    rows = [row for row in ws.json("diff", "old.dat", "new.dat")["rows"] if "fib" in row["symbol"]]
    assert len(rows) == 1 and 0 < 2 * rows[0]["old"] < rows[0]["new"]


@pytest.fixture
def java(ws):
    need("java", "javac")
    ws.run("javac", "-d", ".", PROGRAMS / "jit/Work.java")
    return "java"


@x86_only
@pytest.mark.parametrize("frames", ["-XX:+PreserveFramePointer", "-XX:-PreserveFramePointer"])
def test_java_with_a_map_at_exit(ws, java, frames):
    record(ws, java, frames, *NAME_JAVA, "Work", 700)
    stacks = [pair for pair in ws.stacks() if pair[0][-1] == "int Work.fib(int)"]
    assert sum(count for _, count in stacks) > 300
    # Following a frame pointer that is not kept would skip the recursion.
    assert share(stacks, lambda s: s[1] != "[cut]" and s.count("int Work.fib(int)") > 3) > 0.9


def test_java_with_a_map_on_demand(ws, java):
    need("jcmd")
    command = [ws.trtool, "record", "--no-store", java, "Work", "500", "wait"]
    ws.record("true")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **ws.options(**pipes)) as recorder:
        pid = int(recorder.stdout.readline())
        ws.run("jcmd", pid, "Compiler.perfmap")
    os.unlink(f"/tmp/perf-{pid}.map")
    assert ws.rows()["int Work.fib(int)"]["self_samples"] > 200


def test_memory_and_descriptors_do_not_grow_with_processes(ws, tiny):
    """The recorder is the shell's parent. Each process has generated code and a map."""
    script = f"""
        batch() {{
            for i in $(seq 250); do
                {tiny} map load=jit_a & wait; rm /tmp/perf-$!.map
            done
            sleep 1
            echo $(ls /proc/$PPID/fd | wc -l) $(awk '/RssAnon/ {{print $2}}' /proc/$PPID/status)
        }}
        batch; batch"""
    lines = ws.record("--no-store", "sh", "-c", script).stdout.splitlines()
    (files, memory), (later_files, later_memory) = (map(int, line.split()) for line in lines)
    assert later_files <= files + 5
    assert SANITIZED or later_memory < memory + 2048
