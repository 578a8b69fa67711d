"""libtr-mark in programs that start threads, fork, crash and misbehave."""

import json
import os
import platform
import re
import signal

import pytest
from workspace import need, need_root
from marking import (
    INCLUDE,
    alone,
    build_everything,
    build_portable,
    by_thread,
    check_everything,
    check_portable,
    cued,
    finish,
    library,
    marked_program,
    read_line,
    tally,
    texts,
)
from serving import wait_until
from probing import need_syscall_events

SMALLEST = ("--mark-buffer", "128K")


@pytest.fixture(scope="module")
def lives(module_ws):
    return marked_program(module_ws, "marks/lives.c", "lives", "-rdynamic")


@pytest.fixture(scope="module")
def first_hits(module_ws):
    return marked_program(module_ws, "marks/first_hits.c", "first_hits")


def record(ws, *argv, **more):
    return ws.record("-e", "t:*", *argv, **more)


either_way = pytest.mark.parametrize("run", [record, alone])


@either_way
def test_each_thread_keeps_its_order(ws, lives, run):
    run(ws, lives, "together", 12000)
    assert by_thread(ws) == [list(range(12000))] * 4
    assert ws.json("info")["complete"]


@either_way
@pytest.mark.parametrize("scene", ["overtaken", "half_stored"])
@pytest.mark.parametrize("is_worded", [False, True])
def test_hits_in_the_middle_of_a_markers_first(ws, first_hits, run, scene, is_worded):
    run(ws, first_hits, scene, int(is_worded))
    worded = ["1 emit", "2 list", "3 reserve", "4 first", "5 later"]
    assert texts(ws) == (worded if is_worded else ["1", "2", "3", "4", "5"])


@either_way
def test_threads_make_first_hits_together(ws, first_hits, run):
    run(ws, first_hits, "crowd", 2000)
    assert by_thread(ws, event="t:fresh") == [[1, 2, 3] * 2000] * 4


def test_thousands_of_threads_share_a_few_blocks(ws, lives):
    record(ws, "--mark-buffer", "2M", "--mark-wait", lives, "churn", 2)
    assert tally(ws) == (6000, 0)


def test_a_child_has_blocks_of_its_own(ws, lives):
    record(ws, lives, "family")
    assert by_thread(ws) == [[0, 1, 2, 3], [10, 11]]


def test_waiting_outlasts_blocks_that_dead_children_hold(ws, lives):
    record(ws, *SMALLEST, "--mark-wait", lives, "orphans", 7)
    assert by_thread(ws) == [[i] for i in range(7)]


@pytest.mark.parametrize("scene", ["replace", "closing"])
def test_hits_on_both_sides_of_an_exec(ws, lives, scene):
    record(ws, lives, scene, 2)
    assert by_thread(ws) == [[0, 1, 0, 1, 2]]


def test_a_hit_that_a_fork_interrupts_is_the_parents(ws, lives):
    record(ws, lives, "split")
    assert texts(ws) == ["10", "11", "12", "15", "16", "20 parent", "21", "22", "25", "26"]
    assert by_thread(ws) == [[11, 12, 21, 22], [15, 16], [25, 26]]
    assert tally(ws) == (10, 0)


@pytest.mark.parametrize("scene, death", [("killed", signal.SIGKILL), ("crashed", signal.SIGSEGV)])
def test_committed_hits_outlive_the_program(ws, lives, scene, death):
    record(ws, lives, scene, 7000, status=128 + death)
    assert by_thread(ws) == [list(range(7000))]
    assert tally(ws) == (7000, 0)


@either_way
def test_handlers_interrupt_hits(ws, lives, run):
    handled = int(run(ws, lives, "signals", 15000).stdout)
    assert by_thread(ws) == [list(range(15000))]
    assert by_thread(ws, event="t:handler") == [list(range(handled))]
    assert tally(ws) == (15001 + handled, 0)


@either_way
def test_a_hit_with_the_wrong_fields_is_dropped_and_counted(ws, lives, run):
    run(ws, lives, "mistyped")
    assert texts(ws) == ["3 right"]
    assert tally(ws) == (1, 3)


@either_way
def test_unusable_formats_are_refused_at_run_time(ws, lives, run):
    assert "t:sly" in run(ws, lives, "refused").stderr
    assert texts(ws) == ["0"]


@either_way
def test_null_unterminated_and_long_strings(ws, lives, run):
    run(ws, lives, "strings")
    null, short, longest, cut, cut_early = texts(ws)
    assert (null, short, longest) == ("(null)", "xxxxx", "x" * 1024)
    mark = cut.removeprefix(longest)
    assert mark and "x" not in mark
    assert cut_early == "x" * 1023 + mark


@pytest.mark.parametrize("clock, slack", [("", 50_000), ("monotonic", 0)])
def test_times_are_those_of_the_monotonic_clock(ws, lives, clock, slack):
    """A hit falls between the reading that it carries and the next, however slow the machine."""
    record(ws, lives, "clocks", 100, env={"TR_MARK_CLOCK": clock})
    hits = ws.events()
    assert len(hits) == 100
    for hit, following in zip(hits, hits[1:]):
        assert hit["args"][0] - slack <= hit["time_ns"] <= following["args"][0] + slack


def test_a_plugin_attaches_its_probe_until_it_is_unloaded(ws, lives):
    ws.program("marks/plugin.c", "plugin.so", "-shared", "-fPIC", "-DPROBE", f"-I{INCLUDE}")
    record(ws, lives, "threaded_plugins", 5)
    assert by_thread(ws, event="t:plugin") == by_thread(ws, event="t:probe") == [list(range(5))]


def test_a_plugin_with_a_library_of_its_own(ws, lives):
    flags = ["-shared", "-fPIC", "-Wl,--exclude-libs,ALL"]
    marked_program(ws, "marks/plugin.c", "plugin.so", *flags)
    record(ws, lives, "threaded_plugins", 20)
    assert by_thread(ws, event="t:plugin") == [list(range(20))]
    alone(ws, lives, "threaded_plugins", 3, output="own")
    assert sorted(texts(ws, path) for path in ws.path.glob("own.*")) == [["0"], ["1"], ["2"]]


def test_a_full_buffer_drops_and_counts(ws, lives):
    with cued(ws, ws.trtool, "record", "-e", "t:*", *SMALLEST, lives, "on_cue", 100000) as recorder:
        recorder.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, recorder.pid, os.WSTOPPED)
        finish(recorder)
        recorder.send_signal(signal.SIGCONT)
    marks, lost = tally(ws)
    assert lost and marks + lost == 100000
    assert by_thread(ws) == [list(range(marks))]


def marks_so_far(ws):
    result = ws.tr("info", "--format", "json", status=None)
    return 0 if result.returncode else json.loads(result.stdout)["marks"]


def spans(ws):
    """By name: the spans that have both ends, and their total time."""
    markers = [marker for marker in ws.json("report")["markers"] if marker.get("spans")]
    return {m["name"]: (m["spans"]["count"], m["spans"]["total_ns"]) for m in markers}


def third_step(ws):
    times = [hit["time_ns"] for hit in ws.events() if hit["event"] == "t:step"]
    return times[2] - times[1]


def test_a_span_does_not_end_with_the_end_of_one_that_was_lost(ws):
    gaps = marked_program(ws, "marks/gaps.c", "gaps")
    with cued(ws, ws.trtool, "record", "-e", "t:*", *SMALLEST, gaps, "flood") as recorder:
        recorder.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, recorder.pid, os.WSTOPPED)
        recorder.stdin.write(b"\n")
        assert read_line(recorder) == b"ready\n"
        recorder.send_signal(signal.SIGCONT)
        wait_until(lambda: marks_so_far(ws) > 16000)
        recorder.stdin.write(b"\n")
    assert spans(ws)["t:step"] == (1, third_step(ws))
    assert spans(ws)["t:whole"][0] == 1
    assert sum(tally(ws)) == 100010


@pytest.mark.parametrize("probes", [[], ["--stop-on", "syscalls:sys_enter_sync"]])
def test_a_span_does_not_end_with_the_end_of_one_that_was_switched_off(ws, probes):
    """With a probe among the triggers, it is the recorder that leaves hits out."""
    if probes:
        need_root()
        need_syscall_events()
    gaps = marked_program(ws, "marks/gaps.c", "gaps")
    triggers = ["--start-on", "t:whole", "--start-on", "t:start", "--stop-on", "t:stop"]
    record(ws, *triggers, *probes, gaps)
    assert spans(ws)["t:step"] == (1, third_step(ws))
    assert spans(ws)["t:whole"][0] == 1
    assert tally(ws)[1] == 0


def test_a_thread_in_a_pid_namespace_has_our_ids_and_its_stack(ws):
    need_root()
    gaps = marked_program(ws, "marks/gaps.c", "gaps")
    inside = ["unshare", "--pid", "--fork", "--mount-proc"]
    if ws.run(*inside, "true", status=None).returncode:
        pytest.skip("namespaces cannot be made here")
    with cued(ws, ws.trtool, "record", "-e", "t:step/stack/", "--", *inside, gaps, "flood") as tr:
        wait_until(lambda: marks_so_far(ws))
        pid = ws.events()[0]["pid"]
        assert os.readlink(f"/proc/{pid}/exe") == str(gaps)
        tr.stdin.write(b"\n\n")
        tr.wait()
    hits = [(hit["pid"], hit["tid"], hit["stack"][0]) for hit in ws.events()]
    assert hits == [(pid, pid, "main")] * 6


def test_waiting_loses_none(ws, lives):
    record(ws, "--mark-buffer", "256K", "--mark-wait", lives, "together", 250000)
    assert tally(ws) == (1000000, 0)


def test_nobody_waits_for_a_dead_recorder(ws, lives):
    command = [ws.trtool, "record", "-e", "t:*", *SMALLEST, "--mark-wait"]
    with cued(ws, *command, lives, "on_cue", 1000000) as recorder:
        recorder.kill()
        finish(recorder)


@pytest.mark.parametrize("seed", range(1, 7))
def test_the_recorder_survives_scribbling(ws, lives, seed):
    record(ws, "--mark-buffer", "512K", lives, "scribble", seed, errors="replace")
    info = ws.json("info", errors="replace")
    assert info["complete"] and not info["damaged"]
    script = ws.tr("script", "--format", "jsonl", errors="replace")
    assert script.stdout.count("\n") == info["marks"]
    assert "overwr" in script.stderr


def test_a_flight_recorder_keeps_the_newest_hits_in_a_core(ws, lives):
    need("gdb")
    commands = ["-ex", "run", "-ex", "gcore dump", "--args", lives, "crashed", 100000]
    told = ws.run("gdb", "-nx", "-batch", *commands, env={"TR_MARK_FLIGHT": "256K"}, status=None)
    if re.search("ptrace|Could not trace", told.stderr):
        pytest.skip("gdb may not trace programs here")
    ws.tr("extract", "dump", "-o", "tr.dat")
    (hits,) = by_thread(ws)
    assert 15000 < len(hits) < 22000 and hits == list(range(100000 - len(hits), 100000))


def test_every_macro_reaches_the_recorder(ws):
    build_everything(ws, "gcc", "-O2", libraries=[library()])
    check_everything(ws, lambda ws, *argv: ws.record("-e", "all*:*", *argv))


def test_only_the_markers_that_are_named_are_evaluated(ws):
    build_everything(ws, "gcc", libraries=[library()])
    assert ws.record("-e", "all:probe,all:a_b", "./app").stdout == "1\n"
    assert [hit["event"] for hit in ws.events()] == ["all:a_b", "all:probe"]


@pytest.mark.parametrize("compiler", ["gcc", "g++", "clang"])
def test_a_debugger_stops_at_a_marker_and_reads_its_arguments(ws, compiler):
    need("gdb")
    build_everything(ws, compiler, "-O2", libraries=[library()])
    notes = ws.run("readelf", "-n", "app").stdout
    assert re.search(
        r"Provider: all\s+Name: named\n.*Semaphore: 0x0*[1-9a-f].*\n.*: -4@\S+ \d@", notes
    )
    commands = ["break -probe-stap all:named", "run"]
    commands += ['printf "<%d %s>\\n", $_probe_arg0, (char *)$_probe_arg1', "continue"]
    told = ws.run("gdb", "-nx", "-batch", *(f"-ex={line}" for line in commands), "app", status=None)
    if re.search("ptrace|Could not trace", told.stderr):
        pytest.skip("gdb may not trace programs here")
    assert "<1 ann>\n1\n" in told.stdout, told.stderr


@pytest.mark.skipif(platform.machine() != "x86_64", reason="this needs an x86-64 machine")
def test_an_i386_program_under_the_recorder(ws):
    build_portable(ws, "gcc", "-m32")
    check_portable(ws, ws.record("-e", "table:*", "./app").stdout)
