"""Limits on size, rotation, the flight recorder, and a recorder that stays small."""

import os
import signal
from pathlib import Path

import pytest
from workspace import need_root
from marking import compile_marked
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


def test_the_trace_stops_at_its_size_and_the_command_goes_on(ws):
    result = ws.record("-F", 20000, "--max-size", "12K", "./service", input="work 1000\n")
    assert result.stdout == "done\n" and "limit of 12" in result.stderr
    assert 9 * 1024 < (ws / "tr.dat").stat().st_size <= 12 * 1024 and is_whole(ws, "tr.dat")
    assert f"{ws.json('info')['samples']:,} samples" in result.stderr
    said = ws.tr("report")
    assert "what followed is missing" in said.stdout + said.stderr


def test_rotation_loses_nothing_and_each_file_stands_alone(ws):
    (ws / "tr.dat").write_text("earlier")
    said = ws.record("--switch-output=200ms", "./service", input="work 700\n").stderr
    (ws / "service").unlink()
    assert len(dated(ws)) >= 3 and all(is_whole(ws, trace) for trace in dated(ws))
    assert f"{sum(ws.json('info', each)['samples'] for each in dated(ws)):,} samples" in said
    assert 600 < sum(weight_in(ws.stacks(each), "in_main") for each in dated(ws)) < 800
    assert (ws / "tr.dat").read_text() == "earlier"


def test_rotation_by_size_keeps_the_newest_of_its_own(ws):
    (ws / "tr.dat.20000101-000000.000").write_text("another's")
    options = ["-F", 20000, "--switch-output", "8K", "--switch-max-files", 2]
    ws.record(*options, "./service", input="work 1000\nchild 20\n")
    other, *ours = dated(ws)
    assert (ws / other).read_text() == "another's" and len(ours) == 2
    assert sum(weight_in(ws.stacks(each), "in_child") for each in ours) > 200
    assert 5 * 1024 < (ws / ours[0]).stat().st_size < 24 * 1024


def test_rotation_on_a_signal(ws):
    with service(ws) as app:
        with recording(ws, "--switch-output=signal", "-p", app.pid, ready=DATED) as recorder:
            app.ask("work 50")
            recorder.send_signal(signal.SIGUSR2)
            wait_until(lambda: len(dated(ws)) == 2)
            app.ask("child 50")
    first, second = (ws.stacks(each) for each in dated(ws))
    assert weight_in(first, "in_main") > 30 and not weight_in(first, "in_child")
    assert weight_in(second, "in_child") > 30 and not weight_in(second, "in_main")


def test_the_flight_recorder_writes_the_last_stretch_when_asked_and_at_the_end(ws):
    with service(ws, ws.trtool, "record", "--flight-recorder", "300ms", "./service") as recorder:
        recorder.ask("work 100")
        # This returns at the first answer, so the last stretch has work even if we are late.
        recorder.ask("child 900\nchild 400")
        assert not any(ws.path.glob("tr.dat*"))
        recorder.send_signal(signal.SIGUSR2)
        (snapshot,) = wait_until(lambda: dated(ws))
        print("load ./plugin.so 900", file=recorder.stdin)
        recorder.stdin.close()
        assert recorder.wait() == 0
    for trace, last, gone in [
        (snapshot, "in_child", "in_main"),
        ("tr.dat", "plugin_work", "in_child"),
    ]:
        stacks = ws.stacks(trace)
        assert 0 < weight_in(stacks, last) < 800 and not weight_in(stacks, gone)
        assert is_whole(ws, trace)
        said = ws.tr("report", trace)
        assert "no samples" not in said.stdout + said.stderr


def test_a_probe_asks_the_flight_recorder_for_a_file(ws):
    need_root()
    options = ["--flight-recorder", "60s", "--switch-output-event", "service:request"]
    with service(ws, ws.trtool, "record", *options, "./service") as recorder:
        recorder.ask("work 50")
        recorder.ask("mark 7")
        (snapshot,) = wait_until(lambda: dated(ws))
        recorder.stdin.close()
        assert recorder.wait() == 0
    assert [event["args"] for event in ws.events(snapshot) if "args" in event] == [[7]]
    assert weight_in(ws.stacks(snapshot), "in_main") > 30


@pytest.mark.parametrize("sampler", ["perf", "ptrace"])
@pytest.mark.parametrize("options", [[], ["--flight-recorder", "60s"]])
def test_a_marker_of_the_library_asks_for_a_file(ws, sampler, options):
    compile_marked(ws, "mark_reading/shop.c", "shop")
    os.mkfifo(ws / "gate")
    ws.env["TR_SAMPLER"] = sampler
    argv = [*options, "-e", "cpu-clock,shop:order", "--switch-output-event", "door:close"]
    with recording(ws, *argv, "./shop", 2, 20, "gate", ready=DATED, stop=None):
        wait_until(lambda: len(dated(ws)) == (1 if options else 2))
        (ws / "gate").write_text("")
    first = dated(ws)[0]
    marks = [event["event"] for event in ws.events(first) if event["event"] != "cpu-clock"]
    assert marks == ["shop:order", "shop:order", "door:close"] and is_whole(ws, first)
    assert weight_in(ws.stacks(first, "--event", "cpu-clock"), "serve") > 20


@pytest.mark.parametrize(
    "options, cause",
    [
        ("--switch-output 10", "not a time such as"),
        ("--switch-output 1s -o -", "not a file"),
        ("--max-size 100", "at least 8"),
        ("--switch-max-files 2", "needs --switch-output"),
        ("--flight-recorder 1s --repeat 2", "single file"),
        ("--duration 0", "not a length of time"),
    ],
)
def test_options_that_make_no_sense(ws, options, cause):
    assert cause in ws.tr("record", *options.split(), "true", status=125).stderr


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
    ws.compile("short_tasks.c", "tasks")
    ws.record("-F", 9, "--switch-output", "100ms", "./tasks", 150, 2000)
    files = sorted(ws.path.glob("tr.dat.2*"))
    unseen = [ws.json("report", file)["unseen_ns"] for file in files]
    assert sum(ns > 0 for ns in unseen) > 1
    assert 0.5 * 300e6 < ws.json("report", *files)["unseen_ns"] <= sum(unseen)
