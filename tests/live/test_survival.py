"""A recorder that is killed, or cannot write, keeps what it had and leaves nothing behind."""

import contextlib
import os
import resource
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from binaries import build, need_mounts
from workspace import need, need_root
from marking import marked_program
from serving import PIPES, started, status_of, wait_until
from probing import kernel_has, probes_of

SAMPLERS = ["perf", "ptrace"]
MARKS = ["-e", "cpu-clock", "-e", "patient:*"]
PROBE = ["-e", "uprobe:./patient:work"]


@pytest.fixture
def patient(ws, one_cpu):
    marked_program(ws, "survival/patient.c", "patient")
    return ws


def choose(ws, sampler):
    if sampler == "ptrace" and os.uname().machine != "x86_64":
        pytest.skip("tr samples with ptrace only on x86-64")
    ws.env["TR_SAMPLER"] = sampler
    ws.record("-o", "/dev/null", "--no-store", "true")


@contextlib.contextmanager
def watched(ws, *argv, **more):
    """A recorder of ./patient, whose pid is in `program`, and which ends with the block."""
    more = {**PIPES, "stderr": subprocess.PIPE, "start_new_session": True, **more}
    with started(ws, ws.trtool, "record", *argv, "./patient", **more) as recorder:

        def tell(letter):
            print(letter, end="", file=recorder.stdin, flush=True)

        def ask(letter):
            tell(letter)
            assert recorder.stdout.readline() == "done\n"

        recorder.tell, recorder.ask = tell, ask
        recorder.program = int(recorder.stdout.readline())
        yield recorder


def wait_for_event(ws, name, trace="tr.dat"):
    """Reads the trace while it is being written."""
    wait_until((ws / trace).exists)
    wait_until(lambda: any(event["event"] == name for event in ws.events(trace)))


def wait_for_the_work(ws, trace="tr.dat"):
    wait_for_event(ws, "patient:worked", trace)
    wait_until(lambda: "work" in ws.rows(trace, "--event", "cpu-clock"))


def is_alive(pid):
    """Not once it has ended, even if nobody reaps it."""
    return status_of(pid).get("State", "X")[0] not in "ZX"


def helpers_of(recorder):
    pids = (int(path.name) for path in Path("/proc").glob("[0-9]*"))
    children = [pid for pid in pids if status_of(pid).get("PPid") == str(recorder.pid)]
    return [pid for pid in children if pid != recorder.program and is_alive(pid)]


def assert_has_the_work(ws, trace="tr.dat"):
    info = ws.json("info", trace)
    assert not info["complete"] and info["marks"]
    assert ws.rows(trace, "--event", "cpu-clock")["work"]["total_samples"]


# Killed


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_a_growing_trace_is_read_and_an_idle_program_holds_nothing_back(patient, sampler):
    choose(patient, sampler)
    with watched(patient, *MARKS) as recorder:
        recorder.ask("w")
        wait_for_the_work(patient)
        assert_has_the_work(patient)
        assert "unfinished" in patient.tr("report").stdout
        recorder.communicate()
    assert recorder.returncode == 0 and patient.json("info")["complete"]


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_a_kill_leaves_the_trace_and_a_running_program(patient, sampler):
    choose(patient, sampler)
    before = set(os.listdir(patient.path))
    with watched(patient, *MARKS, "--mark-wait", "--mark-buffer", "128K") as recorder:
        recorder.ask("w")
        recorder.tell("b")
        wait_for_the_work(patient)
        wait_for_event(patient, "patient:busy")
        helpers = helpers_of(recorder)
        assert len(helpers) == (sampler == "ptrace")
        maps = Path(f"/proc/{recorder.program}/maps").read_text().splitlines()
        recorder.kill()
        recorder.wait()
        wait_until(lambda: not any(map(is_alive, helpers)))
        assert status_of(recorder.program)["TracerPid"] == "0"
        # More marks than the buffer holds, which nobody empties now.
        assert recorder.communicate("f", timeout=120)[0] == "done\ndone\n"
    # Memory that has no name goes with its last user.
    shared = {line.split(None, 5)[5] for line in maps if line.split()[1].endswith("s")}
    assert shared == {"/memfd:tr-marks (deleted)"}
    assert set(os.listdir(patient.path)) == before | {"tr.dat"}
    (patient / "patient").rename(patient / "moved")
    assert "work" in patient.rows("--event", "cpu-clock", "--search", ".")


@pytest.fixture
def probed(patient):
    need_root()
    need("unshare")
    if not kernel_has("uprobe_events"):
        pytest.skip("this kernel has no uprobes, or tracefs cannot be mounted")
    return patient


@pytest.mark.parametrize("kill", [os.kill, os.killpg])
def test_a_kill_leaves_no_probe(probed, kill):
    with watched(probed, *PROBE) as recorder:
        recorder.ask("w")
        wait_for_event(probed, "uprobe:work")
        (sweeper,) = helpers_of(recorder)
        assert probes_of(recorder.pid)
        kill(recorder.pid, signal.SIGKILL)
        # Left unreaped, it is not for other recorders to clean up after.
        wait_until(lambda: not is_alive(sweeper))
        assert not probes_of(recorder.pid)
        if kill is os.kill:
            recorder.ask("w")
    assert probed.json("info")["marks"] == 1


def test_the_next_recorder_sweeps_if_the_sweeper_was_killed_too(probed):
    with watched(probed, *PROBE) as recorder:
        (sweeper,) = helpers_of(recorder)
        os.kill(sweeper, signal.SIGKILL)
        recorder.kill()
        os.waitid(os.P_PID, recorder.pid, os.WEXITED | os.WNOWAIT)
        assert probes_of(recorder.pid)
    with watched(probed, *PROBE) as second:
        (sweeper,) = helpers_of(second)
        second.communicate()
    assert not probes_of(recorder.pid) and not is_alive(sweeper)


# Writes that fail


@pytest.fixture
def disk(patient):
    """A small file system with a trace on it, which goes with the process that has it mounted."""
    need_mounts(patient)
    (patient / "mounted").mkdir()
    script = "mount -t tmpfs -o size=128k none mounted && echo && read line"
    with started(patient, "unshare", "-m", "sh", "-c", script, **PIPES) as holder:
        assert holder.stdout.readline()
        (patient / "disk").symlink_to(f"/proc/{holder.pid}/root{patient / 'mounted'}")
        build(patient, "app")
        patient.record("-o", "disk/tr.dat", "./app", 10)
        yield patient / "disk"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def fill(disk):
    with pytest.raises(OSError, match="No space"):
        (disk / "filler").write_bytes(bytes(1 << 20))


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_a_disk_that_is_full_keeps_both_earlier_traces(patient, disk, sampler):
    choose(patient, sampler)
    shutil.copy(disk / "tr.dat", disk / "tr.dat.old")
    fill(disk)
    before = contents(disk)
    said = patient.record("-o", "disk/tr.dat", "./app", 10, status=125).stderr
    assert "tr: disk/tr.dat: cannot write the trace: No space left on device\n" in said
    assert contents(disk) == before


@pytest.mark.parametrize(
    "command",
    [
        ["merge", "disk/tr.dat", "disk/tr.dat"],
        ["archive", "disk/tr.dat"],
        ["archive", "--symbols-only", "disk/tr.dat"],
        ["export", "--format", "chrome", "disk/tr.dat"],
    ],
    ids=lambda command: "".join(command[:-1]),
)
def test_no_command_gives_up_an_earlier_output_for_nothing(patient, disk, command):
    (disk / "out").write_text("earlier")
    fill(disk)
    before = contents(disk)
    assert "No space left" in patient.tr(*command, "-o", "disk/out", status=2).stderr
    assert contents(disk) == before


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_a_disk_that_fills_keeps_the_start_and_the_earlier_trace(patient, disk, sampler):
    choose(patient, sampler)
    earlier = (disk / "tr.dat").read_bytes()
    with watched(patient, *MARKS, "--mark-wait", "-o", "disk/tr.dat") as recorder:
        recorder.ask("w")
        wait_until(lambda: (disk / "tr.dat.old").exists())
        wait_for_the_work(patient, "disk/tr.dat")
        recorder.ask("f")
        assert any("the command goes on" in line for line in recorder.stderr)
        recorder.ask("w")
        said = recorder.communicate()[1]
    assert recorder.returncode == 125
    assert said.endswith("disk/tr.dat: cannot write the trace: No space left on device\n")
    assert (disk / "tr.dat.old").read_bytes() == earlier
    assert_has_the_work(patient, "disk/tr.dat")


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_a_pipe_that_closes(ws, sampler):
    choose(ws, sampler)
    build(ws, "app")
    argv = [ws.trtool, "record", "-o", "-", "sh", "-c", "read line; ./app 10; echo ended"]
    with started(ws, *argv, stderr=subprocess.PIPE, **PIPES) as recorder:
        assert os.read(recorder.stdout.fileno(), 1)
        recorder.stdout.close()
        recorder.stdin.close()
        said = recorder.stderr.read()
        assert recorder.wait() == 125
    assert "ended\n" in said
    assert said.endswith("tr: standard output: cannot write the trace: Broken pipe\n")


def test_a_limit_on_file_size_is_an_error_and_not_a_signal(ws):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    build(ws, "app")
    ws.record("./app", 10)
    (ws / "out").write_text("earlier")
    for command in (["merge", "tr.dat"], ["export", "--format", "chrome"], ["archive"]):
        assert "too large" in ws.tr(*command, "-o", "out", status=2, preexec_fn=limit).stderr
    assert (ws / "out").read_text() == "earlier"
    # The command still gets the signal.
    script = ["sh", "-c", "exec head -c 200 /dev/zero >big"]
    ws.record("-o", "/dev/null", *script, status=128 + signal.SIGXFSZ, preexec_fn=limit)
