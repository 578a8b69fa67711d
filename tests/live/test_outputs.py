"""What an output may take the place of, and what is on the disk by then."""

import contextlib
import os
import re
import signal
import subprocess
from pathlib import Path

import pytest
from workspace import need, need_root
from marking import marked_program
from perf_data import Recording
from serving import PIPES, started, wait_until

WAITER = ["sh", "-c", "echo; read line; exit 0"]
BUSY = "another process is still writing"


@contextlib.contextmanager
def running(ws, *argv, trace="tr.dat", **more):
    """A recording that lasts as long as the block. What it said is left in `said`."""
    argv = [ws.trtool, "record", *argv, *WAITER]
    with started(ws, *argv, **PIPES, stderr=subprocess.PIPE, **more) as recorder:
        assert recorder.stdout.readline() == "\n"
        wait_until(lambda: not trace or any(ws.path.glob(trace)))
        yield recorder
        recorder.said = recorder.communicate(timeout=120)[1]
        assert recorder.returncode == 0, recorder.said


@pytest.fixture(autouse=True)
def earlier(ws):
    ws.record("-o", "earlier", "true")


def where(said):
    return re.search(r" in (\S+); next: tr report", said)[1]


def command_in(ws, trace):
    info = ws.json("info", trace)
    assert info["complete"]
    return info["command"]


@pytest.mark.parametrize("name", ["tr.dat", "tr.dat.old"])
def test_later_recordings_go_beside_a_running_one(ws, name):
    with running(ws, "-o", name, trace=name) as first:
        if name != "tr.dat":
            ws.record("true")
        later = [ws.record("true", word).stderr for word in "ab"]
        later.append(ws.record("--flight-recorder", "1s", "true", "c").stderr)
        assert f"{BUSY} {name}, so this trace is tr.dat.pid" in ws.record("-q", "true").stderr
    assert where(first.said) == name and command_in(ws, name) == WAITER
    assert [command_in(ws, where(said))[1] for said in later] == list("abc")


def test_recorders_that_start_together_each_keep_a_trace(ws):
    ws.record("true")
    with contextlib.ExitStack() as stack:
        more = {**PIPES, "stderr": subprocess.PIPE}
        argv = [ws.trtool, "record", *WAITER]
        recorders = [stack.enter_context(started(ws, *argv, i, **more)) for i in range(6)]
        wait_until(lambda: len(list(ws.path.glob("tr.dat*"))) == 7)
        said = [recorder.communicate(timeout=120)[1] for recorder in recorders]
    assert [command_in(ws, where(each))[-1] for each in said] == list("012345")
    assert command_in(ws, "tr.dat.old") == ["true"]


def test_a_running_trace_that_cannot_be_opened_is_left_alone(ws):
    need_root()
    with running(ws) as first:
        ws.become_nobody()
        os.chown(ws / "tr.dat", 0, 0)
        assert where(ws.record("true").stderr).startswith("tr.dat.pid")
        ws.user = {}
    assert command_in(ws, where(first.said)) == WAITER


WRITERS = {
    "import": ["import", "perf.data"],
    "merge": ["merge", "earlier", "other"],
    "archive": ["archive", "earlier"],
    "export": ["export", "--format", "pprof", "other"],
    "repair": ["check", "--repair", "earlier"],
}


@pytest.fixture
def inputs(ws):
    ws.record("-o", "other", "sh", "-c", "i=0; while [ $i -lt 20000 ]; do i=$((i+1)); done")
    recording = Recording()
    recording.sample(0x1000, 1)
    recording.write(ws / "perf.data")


def test_no_command_replaces_a_running_trace(ws, inputs):
    with running(ws):
        for argv in WRITERS.values():
            assert f"{BUSY} tr.dat" in ws.tr(*argv, "-o", "tr.dat", status=2).stderr
    assert command_in(ws, "tr.dat") == WAITER
    assert [path.name for path in ws.path.glob("*tr*")] == ["tr.dat"]


def test_the_current_file_of_a_rotation_is_not_replaced(ws):
    with running(ws, "--switch-output", "signal", trace="tr.dat.2*") as recorder:
        recorder.send_signal(signal.SIGUSR2)
        files = wait_until(lambda: sorted(ws.path.glob("tr.dat.2*")), lambda found: found[1:])
        assert BUSY in ws.tr("archive", "earlier", "-o", files[1], status=2).stderr
        ws.tr("archive", "earlier", "-o", files[0])


def test_diff_reads_its_own_traces_beside_a_running_one(ws):
    with running(ws, "-o", "old.dat", trace="old.dat"):
        busy = "i=0; while [ $i -lt 10000 ]; do i=$((i+1)); done"
        result = ws.tr("diff", "--keep", ".", "--repeat", 2, "--run", busy, busy)
        assert "unfinished" not in result.stdout + result.stderr
    assert command_in(ws, "old.dat") == WAITER
    [aside] = ws.path.glob("old.dat.pid*")
    assert command_in(ws, aside)[-1] == busy


def test_a_program_that_writes_its_own_marks_and_a_recorder_spare_each_other(ws):
    marked_program(ws, "survival/patient.c", "patient")
    env = {"TR_MARK_OUTPUT": "tr.dat"}
    for name in "tr.dat", "tr.dat.old":
        with running(ws, "-o", name, trace=name):
            for _ in range(2):
                ws.run("./patient", input="", env=env)
        assert command_in(ws, name) == WAITER
    with started(ws, "./patient", env=env, **PIPES) as program:
        program.stdout.readline()
        for _ in range(2):
            ws.record("true")
        program.communicate("w")
    assert ws.json("info")["marks"] == 1


def test_a_trace_that_is_moved_is_followed_and_one_that_is_removed_is_written_again(ws):
    with running(ws) as recorder:
        (ws / "tr.dat").rename(ws / "home/moved")
    assert where(recorder.said) == str(ws / "home/moved")
    with running(ws) as recorder:
        (ws / "tr.dat").unlink()
    assert "was removed during the recording" in recorder.said
    assert command_in(ws, where(recorder.said)) == WAITER

    (ws / "out").mkdir()
    remover = "until [ -e out/t ]; do sleep 0.01; done; rm -r out"
    assert "was removed" in ws.record("-o", "out/t", "sh", "-c", remover, status=125).stderr


def test_a_killed_recorders_trace_is_an_earlier_trace_like_any_other(ws):
    with started(ws, ws.trtool, "record", *WAITER, **PIPES):
        wait_until((ws / "tr.dat").exists)
    assert where(ws.record("true").stderr) == "tr.dat"
    assert ws.json("info", "tr.dat.old")["command"] == WAITER


@pytest.mark.parametrize("command", ["archive", "merge", "export --format pprof"])
def test_no_input_is_replaced_however_it_is_named(ws, inputs, command):
    ws.tr("archive", "earlier", "other", "-o", "both")
    before = (ws / "both").read_bytes()
    ws.tr(*command.split(), "both:other", "-o", "both", status=2)
    with open(ws / "both") as file:
        ws.tr(*command.split(), "-", "-o", "both", stdin=file, status=2)
    assert (ws / "both").read_bytes() == before


# Syncing


def steps(ws, *argv, follow=False, **more):
    """What is done to the files of the workspace. A file that has no name yet is `new`."""
    need("strace")
    calls = "fsync,fdatasync,rename,renameat,renameat2,unlink,unlinkat"
    env = {"ASAN_OPTIONS": "detect_leaks=0", "TMPDIR": str(ws / "home"), **more.pop("env", {})}
    ws.run("strace", "-f" if follow else "-q", "-yo", "log", "-e", calls, *argv, env=env, **more)
    found = []
    for line in (ws / "log").read_text().splitlines():
        call = re.search(r"(sync|rename|unlink)\w*\(", line)
        if call and "/home/" not in line:
            name = Path(re.findall("<(/.*?)>" if call[1] == "sync" else '"(.*?)"', line)[-1]).name
            found.append(f"{call[1]} {'new' if re.match('#|.tr-draft', name) else name}")
    return found


@pytest.mark.parametrize("writer", WRITERS)
def test_an_output_is_synced_before_it_replaces_a_file(ws, inputs, writer):
    argv = [ws.trtool, *WRITERS[writer], "-o", "out"]
    assert steps(ws, *argv) == ["rename out"]
    if writer == "import":
        assert steps(ws, *argv) == ["sync out", "sync new", "rename out.old", "rename out"]
    else:
        assert steps(ws, *argv) == ["sync new", "rename out"]


def test_a_trace_is_synced_before_it_becomes_the_old_one_and_its_successor_when_it_is_whole(ws):
    argv = [ws.trtool, "record", "true"]
    assert steps(ws, *argv) == ["rename tr.dat"]
    assert steps(ws, *argv) == ["sync tr.dat", "rename tr.dat.old", "rename tr.dat", "sync new"]


def test_a_programs_own_marks_are_synced_before_they_become_the_old_ones(ws):
    marked_program(ws, "survival/patient.c", "patient")
    more = {"env": {"TR_MARK_OUTPUT": "marks"}, "input": ""}
    assert steps(ws, "./patient", **more) == []
    assert steps(ws, "./patient", **more) == ["sync marks", "rename marks.old"]


def test_a_rotation_syncs_its_newest_whole_file_before_it_removes_the_oldest(ws):
    script = """until first=$(ls tr.dat.* 2>/dev/null); do sleep 0.01; done
        kill -USR2 $PPID; while [ -e $first ]; do sleep 0.01; done"""
    argv = ["record", "--switch-output", "signal", "--switch-max-files", 1, "sh", "-c", script]
    done = [step.split()[0] for step in steps(ws, ws.trtool, *argv, follow=True)]
    assert done == ["rename", "rename", "sync", "unlink"]
