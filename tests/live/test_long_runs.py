"""Limits on size, rotation, the flight recorder, and a recorder that stays small."""

import contextlib
import os
import signal
from pathlib import Path

import pytest
from workspace import need_root
from marking import marked_program
from serving import PIPES, build_service, recording, service, started, wait_until, weight_in

DATED = "tr.dat.2*"


@pytest.fixture
def ws(ws):
    build_service(ws)
    ws.record("-o", "probe.dat", "true")
    return ws


def dated(ws):
    return sorted(path.name for path in ws.path.glob(DATED))


def is_whole(ws, trace):
    info = ws.json("info", trace)
    return info["complete"] and all(each["matched_by"] != "none" for each in info["binaries"])


@contextlib.contextmanager
def recorded_service(ws, *options):
    """What the recorder says is in the file `said`."""
    with open(ws / "said", "w") as said:
        with service(ws, ws.trtool, "record", *options, "./service", stderr=said) as recorder:
            yield recorder
            recorder.communicate(timeout=120)
            assert recorder.returncode == 0, (ws / "said").read_text()


def test_the_trace_stops_at_its_size_and_the_command_goes_on(ws):
    with recorded_service(ws, "-F", 20000, "--max-size", "12K") as app:
        while "limit of 12" not in (ws / "said").read_text():
            app.ask("work 20")
        app.ask("work 1")
    assert 9 * 1024 < (ws / "tr.dat").stat().st_size <= 12 * 1024 and is_whole(ws, "tr.dat")
    assert f"{ws.json('info')['samples']:,} samples" in (ws / "said").read_text()
    said = ws.tr("report")
    assert "what followed is missing" in said.stdout + said.stderr


def test_rotation_loses_nothing_and_each_file_stands_alone(ws):
    (ws / "tr.dat").write_text("earlier")
    faults = 1  # the service's own, as it starts
    options = ["--switch-output=50ms", "-e", "page-faults:u", "-c", 1, "--call-graph", "none"]
    with recorded_service(ws, *options) as app:
        while len(dated(ws)) < 3 and faults < 2000:  # the ring holds that many
            app.ask("touch 1")
            app.ask("work 1")
            faults += 1
        wait_until(lambda: len(dated(ws)) >= 3)
    (ws / "service").unlink()
    assert all(is_whole(ws, trace) for trace in dated(ws))
    samples = sum(ws.json("info", each)["samples"] for each in dated(ws))
    assert f"{samples:,} samples" in (ws / "said").read_text()
    assert sum(weight_in(ws.stacks(each), "touch") for each in dated(ws)) == faults
    assert (ws / "tr.dat").read_text() == "earlier"


def test_rotation_by_size_keeps_the_newest_of_its_own(ws, one_cpu):
    (ws / "tr.dat.20000101-000000.000").write_text("another's")
    seen = set()
    with recorded_service(ws, "-F", 20000, "--switch-output", "8K", "--switch-max-files", 2) as app:
        while len(seen) < 1 + 3:
            app.ask("work 10")
            seen.update(dated(ws))
        app.ask("child 5")
    other, *ours = dated(ws)
    assert (ws / other).read_text() == "another's" and len(ours) == 2
    assert sum(weight_in(ws.stacks(each), "in_child") for each in ours)
    assert 5 * 1024 < (ws / ours[0]).stat().st_size < 24 * 1024


def test_rotation_on_a_signal(ws):
    with service(ws) as app:
        with recording(ws, "--switch-output=signal", "-p", app.pid, ready=DATED) as recorder:
            app.ask("work 15")
            recorder.send_signal(signal.SIGUSR2)
            wait_until(lambda: len(dated(ws)) == 2)
            app.ask("child 15")
    first, second = (ws.stacks(each) for each in dated(ws))
    assert weight_in(first, "in_main") and not weight_in(first, "in_child")
    assert weight_in(second, "in_child") and not weight_in(second, "in_main")


def pieces(recorder):
    """The inodes of the files in memory that a flight recorder has now."""
    found = set()
    for link in Path(f"/proc/{recorder.pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            if "tr-flight" in os.readlink(link):
                found.add(link.stat().st_ino)
    return found


def test_the_flight_recorder_writes_the_last_stretch_when_asked_and_at_the_end(ws, one_cpu):
    with service(ws, ws.trtool, "record", "--flight-recorder", "200ms", "./service") as recorder:
        recorder.ask("work 15")
        print("load ./plugin.so 1000000", file=recorder.stdin, flush=True)
        # Samples that are still on their way go to the next piece.
        earlier = wait_until(lambda: pieces(recorder))
        with_the_work = earlier | wait_until(lambda: pieces(recorder) - earlier)
        wait_until(lambda: not pieces(recorder) & with_the_work)
        assert not any(ws.path.glob("tr.dat*"))
        recorder.send_signal(signal.SIGUSR2)
        (snapshot,) = wait_until(lambda: dated(ws))
        recorder.terminate()
        assert recorder.wait() == 128 + signal.SIGTERM
    for trace in [snapshot, "tr.dat"]:
        stacks = ws.stacks(trace)
        assert weight_in(stacks, "plugin_work") and not weight_in(stacks, "in_main")
        assert is_whole(ws, trace)
        said = ws.tr("report", trace)
        assert "no samples" not in said.stdout + said.stderr


def test_a_probe_asks_the_flight_recorder_for_a_file(ws):
    need_root()
    options = ["--flight-recorder", "60s", "--switch-output-event", "service:request"]
    with service(ws, ws.trtool, "record", *options, "./service") as recorder:
        recorder.ask("work 15")
        recorder.ask("mark 7")
        (snapshot,) = wait_until(lambda: dated(ws))
        recorder.stdin.close()
        assert recorder.wait() == 0
    assert [event["args"] for event in ws.events(snapshot) if "args" in event] == [[7]]
    assert weight_in(ws.stacks(snapshot), "in_main")


@pytest.mark.parametrize("sampler", ["perf", "ptrace"])
@pytest.mark.parametrize("options", [[], ["--flight-recorder", "60s"]])
def test_a_marker_of_the_library_asks_for_a_file(ws, one_cpu, sampler, options):
    marked_program(ws, "mark_reading/shop.c", "shop")
    os.mkfifo(ws / "gate")
    ws.env["TR_SAMPLER"] = sampler
    argv = [*options, "-e", "cpu-clock,shop:order", "--switch-output-event", "door:close"]
    with recording(ws, *argv, "./shop", 2, 10, "gate", ready=DATED, stop=None):
        wait_until(lambda: len(dated(ws)) == (1 if options else 2))
        (ws / "gate").write_text("")
    first = dated(ws)[0]
    marks = [event["event"] for event in ws.events(first) if event["event"] != "cpu-clock"]
    assert marks == ["shop:order", "shop:order", "door:close"] and is_whole(ws, first)
    assert weight_in(ws.stacks(first, "--event", "cpu-clock"), "serve")


def test_memory_and_descriptors_stay_flat_over_many_processes(ws):
    def size(recorder, processes):
        print(f"for i in $(seq {processes}); do /bin/true; done; echo", file=recorder.stdin)
        recorder.stdin.flush()
        recorder.stdout.readline()
        status = Path(f"/proc/{recorder.pid}/status").read_text()
        kib = int(status.split("RssAnon:")[1].split()[0])
        return kib, len(list(Path(f"/proc/{recorder.pid}/fd").iterdir()))

    sanitizer = {"ASAN_OPTIONS": "quarantine_size_mb=0:thread_local_quarantine_size_kb=0"}
    # The kernel's symbols take megabytes, from whenever its first sample comes.
    with started(
        ws, ws.trtool, "record", "-e", "cpu-clock:u", "sh", env=sanitizer, **PIPES
    ) as recorder:
        before, after = size(recorder, 500), size(recorder, 2000)
        recorder.stdin.close()
        assert recorder.wait() == 0
    assert after[0] < before[0] + 6 * 1024 and after[1] < before[1] + 10


def test_each_rotated_file_knows_the_cpu_time_that_it_did_not_see(ws):
    ws.program("short_tasks.c", "tasks")
    ws.record("-F", 9, "--switch-output", "100ms", "./tasks", 150, 2000)
    files = sorted(ws.path.glob("tr.dat.2*"))
    unseen = [ws.json("report", file)["unseen_ns"] for file in files]
    assert sum(ns > 0 for ns in unseen) > 1
    assert 0 < ws.json("report", *files)["unseen_ns"] <= sum(unseen)
