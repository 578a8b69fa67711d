"""libtr-mark in programs that start threads, fork, crash and misbehave."""

import contextlib
import json
import os
import re
import select
import signal
import subprocess
import tempfile
from collections import defaultdict
from pathlib import Path

import pytest
from workspace import Workspace, need, need_root
from marking import INCLUDE, compile_marked
from serving import wait_until
from probing import need_syscall_events

SMALLEST = ("--mark-buffer", "128K")


@pytest.fixture(scope="module")
def lives():
    with tempfile.TemporaryDirectory(prefix="tr-test-") as path:
        yield compile_marked(Workspace(Path(path)), "marks/lives.c", "lives", "-rdynamic")


@pytest.fixture(scope="module")
def first_hits():
    with tempfile.TemporaryDirectory(prefix="tr-test-") as path:
        yield compile_marked(Workspace(Path(path)), "marks/first_hits.c", "first_hits")


def record(ws, *argv, **more):
    return ws.record("-e", "t:*", *argv, **more)


def alone(ws, *argv, output="tr.dat", env=None, **more):
    return ws.run(*argv, env={"TR_MARK_OUTPUT": output, **(env or {})}, **more)


def texts(ws, *argv):
    return [event["text"] for event in ws.events(*argv)]


def by_thread(ws, *argv, event="t:count"):
    """The first argument of each hit, in a list for each thread."""
    threads = defaultdict(list)
    for hit in ws.events(*argv):
        if hit["event"] == event:
            threads[hit["tid"]].append(hit["args"][0])
    return list(threads.values())


def tally(ws, *argv):
    info = ws.json("info", *argv)
    return info["marks"], info["lost"]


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


def test_an_exit_leaves_threads_in_their_hits(ws, lives):
    alone(ws, lives, "abandon", 100)
    threads = by_thread(ws)
    assert len(threads) == 2
    for hits in threads:
        assert len(hits) >= 100 and hits == [i % 100 for i in range(len(hits))]
    assert ws.json("info")["complete"]


def test_thousands_of_threads_share_a_few_blocks(ws, lives):
    record(ws, "--mark-buffer", "2M", "--mark-wait", lives, "churn", 2)
    assert tally(ws) == (6000, 0)


def test_thousands_of_threads_with_no_recorder(ws, lives):
    alone(ws, lives, "churn", 2)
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


def test_a_fork_interrupts_a_hit_with_no_recorder(ws, lives):
    alone(ws, lives, "split")
    assert texts(ws) == ["10", "11", "12", "20 parent", "21", "22"]
    assert sorted(texts(ws, path) for path in ws.path.glob("tr.dat.*")) == [
        ["15", "16"],
        ["25", "26"],
    ]


@pytest.mark.parametrize("scene, death", [("killed", signal.SIGKILL), ("crashed", signal.SIGSEGV)])
def test_committed_hits_outlive_the_program(ws, lives, scene, death):
    record(ws, lives, scene, 7000, status=128 + death)
    assert by_thread(ws) == [list(range(7000))]
    assert tally(ws) == (7000, 0)


@either_way
def test_handlers_interrupt_hits(ws, lives, run):
    handled = int(run(ws, lives, "signals", 40000).stdout)
    assert by_thread(ws) == [list(range(40000))]
    assert by_thread(ws, event="t:handler") == [list(range(handled))]
    assert tally(ws) == (40001 + handled, 0)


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


def test_probes_come_and_go_under_hits_and_forks(ws, lives):
    assert int(ws.run(lives, "probes", 3_000_000).stdout) == 3_000_003


def test_a_plugin_attaches_its_probe_until_it_is_unloaded(ws, lives):
    source = INCLUDE.parent.parent / "tests/programs/marks/plugin.c"
    ws.run("gcc", "-shared", "-fPIC", "-DPROBE", f"-I{INCLUDE}", source, "-o", "plugin.so")
    record(ws, lives, "threaded_plugins", 5)
    assert by_thread(ws, event="t:plugin") == by_thread(ws, event="t:probe") == [list(range(5))]


def test_a_plugin_with_a_library_of_its_own(ws, lives):
    flags = ["-shared", "-fPIC", "-Wl,--exclude-libs,ALL"]
    compile_marked(ws, "marks/plugin.c", "plugin.so", *flags)
    record(ws, lives, "threaded_plugins", 20)
    assert by_thread(ws, event="t:plugin") == [list(range(20))]
    alone(ws, lives, "threaded_plugins", 3, output="own")
    assert sorted(texts(ws, path) for path in ws.path.glob("own.*")) == [["0"], ["1"], ["2"]]


def read_line(process):
    assert select.select([process.stdout], [], [], 120)[0], "the program hangs"
    return process.stdout.readline()


@contextlib.contextmanager
def cued(ws, *argv, **more):
    """Runs the scene on_cue as far as its wait, in a process group of its own."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    options = ws.options(**pipes, start_new_session=True, **more)
    with subprocess.Popen([str(word) for word in argv], **options) as process:
        try:
            assert read_line(process) == b"ready\n"
            yield process
        except BaseException:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            raise


def finish(process):
    process.stdin.write(b"\n")
    assert read_line(process) == b"done\n"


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
    gaps = compile_marked(ws, "marks/gaps.c", "gaps")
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
    gaps = compile_marked(ws, "marks/gaps.c", "gaps")
    triggers = ["--start-on", "t:whole", "--start-on", "t:start", "--stop-on", "t:stop"]
    record(ws, *triggers, *probes, gaps)
    assert spans(ws)["t:step"] == (1, third_step(ws))
    assert spans(ws)["t:whole"][0] == 1
    assert tally(ws)[1] == 0


def test_a_thread_in_a_pid_namespace_has_our_ids_and_its_stack(ws):
    need_root()
    gaps = compile_marked(ws, "marks/gaps.c", "gaps")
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


def test_output_of_a_child_has_its_pid(ws, lives):
    alone(ws, lives, "family")
    (child,) = ws.path.glob("tr.dat.*")
    assert by_thread(ws) == [[0, 1, 2, 3]]
    assert [(hit["pid"], hit["text"]) for hit in ws.events(child)] == [
        (int(child.suffix[1:]), text) for text in ("10", "11")
    ]


@pytest.mark.parametrize("name", ["tr.dat", "link"])
def test_an_earlier_output_is_kept(ws, lives, name):
    (ws / "link").symlink_to("tr.dat")
    alone(ws, lives, "plain", 1)
    alone(ws, lives, "plain", 2, output=name)
    assert (texts(ws, "tr.dat.old"), texts(ws)) == (["0"], ["0", "1"])
    assert (ws / "link").is_symlink()


def test_output_from_before_an_exec_is_kept_and_known_to_be_unfinished(ws, lives):
    alone(ws, lives, "replace", 7000)
    assert texts(ws) == ["0", "1", "2"]
    old = ws.json("info", "tr.dat.old")
    assert old["marks"] > 5000 and not old["complete"]


def test_output_of_a_child_survives_its_exec(ws, lives):
    alone(ws, lives, "spawn", 7000)
    before, after = sorted(ws.path.glob("tr.dat.*"))
    assert tally(ws, before)[0] > 5000
    assert (texts(ws, after), texts(ws)) == (["0", "1", "2"], ["0"])


def test_output_never_goes_to_a_descriptor_that_was_used_again(ws, lives):
    assert "cannot write TR_MARK_OUTPUT" in alone(ws, lives, "closing", 7000).stderr
    assert (ws / "own").read_bytes() == b""


def test_a_pipe_takes_one_processes_trace(ws, lives):
    (ws / "pipe").symlink_to("/proc/self/fd/1")
    result = alone(ws, lives, "spawn", 7000, output="pipe", text=False)
    (ws / "tr.dat").write_bytes(result.stdout)
    assert texts(ws) == ["0"] and ws.json("info")["complete"]
    assert b"busy" in result.stderr and not list(ws.path.glob("pipe.*"))


def test_a_pipe_that_loses_its_reader_does_not_end_the_program(ws, lives):
    reader, writer = os.pipe()
    more = {"env": {"TR_MARK_OUTPUT": f"/proc/self/fd/{writer}"}, "pass_fds": [writer]}
    with cued(ws, lives, "on_cue", 20000, **more) as program:
        os.close(reader)
        os.close(writer)
        finish(program)
    assert program.returncode == 0


def test_an_unwritable_output_is_told_once(ws, lives):
    told = alone(ws, lives, "plain", 20000, output="missing/tr.dat").stderr
    assert told == "tr-mark: cannot write TR_MARK_OUTPUT: No such file or directory\n"


def test_events_are_chosen_by_the_environment(ws, lives):
    alone(ws, lives, "signals", 5, env={"TR_MARK_EVENTS": "t:o?e,*:count"})
    assert texts(ws) == ["7", "0", "1", "2", "3", "4"]


def test_a_flight_recorder_keeps_the_newest_hits_in_a_core(ws, lives):
    need("gdb")
    commands = ["-ex", "run", "-ex", "gcore dump", "--args", lives, "crashed", 100000]
    told = ws.run("gdb", "-nx", "-batch", *commands, env={"TR_MARK_FLIGHT": "256K"}, status=None)
    if re.search("ptrace|Could not trace", told.stderr):
        pytest.skip("gdb may not trace programs here")
    ws.tr("extract", "dump", "-o", "tr.dat")
    (hits,) = by_thread(ws)
    assert 15000 < len(hits) < 22000 and hits == list(range(100000 - len(hits), 100000))
