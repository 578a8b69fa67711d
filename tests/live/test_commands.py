"""From tr record to the output of each command. tests/golden has their exact output."""

import gzip
import json
import re
import shlex
from pathlib import Path

import pytest
from libtr import with_libtr
from marking import marked_program
from objects import compiled
from serving import build_service
from terminal import open_terminal
from workspace import PROGRAMS, TOP, need, need_root

MS = 1_000_000


@pytest.fixture(scope="module")
def recorded(module_ws):
    """For the tests that only read. The binary is left only in the store."""
    ws = module_ws
    compiled("shares.c", "-g").copy_to(ws / "shares")
    ws.record("--off-cpu", "sh", "-c", "./shares 50; sleep 0.02")
    (ws / "shares").unlink()
    return ws


def test_report_script_and_info(recorded):
    events = recorded.events("-e", "cpu-clock")
    stacks = [event["stack"] for event in events if event["stack"][0] == "sixty"]
    assert stacks and all(stack[1] == "main" for stack in stacks)
    assert recorded.rows()["sixty"]["self_samples"] == len(stacks)
    assert recorded.json("report", "-e", "off-cpu", "--comm", "sleep")["weight"] > 0
    info = recorded.json("info")
    assert info["complete"] and info["events"][0]["samples"] == len(events)
    kinds = {
        event["event"] for event in recorded.events("--show-task-events", "--show-mmap-events")
    }
    assert {"fork", "comm", "exit", "mmap3"} <= kinds


def test_wall_time_is_the_sum_of_work_and_waits(recorded):
    weights = [event["weight"] for event in recorded.events()]
    assert recorded.json("report", "-e", "wall")["weight"] == sum(weights)
    assert {"sixty", "clock_nanosleep"} <= set(recorded.rows("-e", "wall"))


def test_odd_names_are_recorded_as_they_are(ws):
    name = 'a;b,"c\n\033[1m'
    compiled("shares.c", "-g").copy_to(ws / name)
    ws.record(f"./{name}", 20)
    assert ws.rows()["sixty"]["dso"] == ws.events("-S", "sixty")[0]["comm"] == name


def test_the_stacks_of_rust_are_whole(ws):
    need("rustc")
    ws.run("rustc", "-O", PROGRAMS / "record/busy.rs", env={"HOME": str(Path.home())})
    ws.record("-e", "cpu-clock:u", "./busy")
    frames, _ = max(ws.stacks("--no-inline"), key=lambda pair: pair[1])
    assert frames[1] == "_start" and frames[-2] == "busy::main"


def test_annotate(recorded):
    (function,) = recorded.json("annotate", "sixty")["functions"]
    assert function["total_samples"] == recorded.rows()["sixty"]["total_samples"]
    assert any(row["total_samples"] and "SPIN(0.6" in row["text"] for row in function["lines"])


def test_the_browser(recorded):
    with open_terminal(recorded) as terminal:
        terminal.start(recorded.trtool, "report", "--tui").until(" sixty")
        terminal.assert_restored(0, "q")


def test_export(recorded):
    for form in "html", "svg", "chrome", "speedscope":
        assert "sixty" in recorded.tr("export", "--format", form, "-o", "-").stdout
    profile = recorded.tr("export", "--format", "pprof", "-o", "-", text=False).stdout
    assert b"sixty" in gzip.decompress(profile)


def test_export_of_markers(ws):
    marked_program(ws, "mark_reading/shop.c", "shop")
    ws.record("-e", "shop:*", "./shop", 3, 0)
    events = json.loads(ws.tr("export", "--format", "chrome", "-o", "-").stdout)["traceEvents"]
    shown = [(event["ph"], event["name"]) for event in events if event["ph"] != "M"]
    assert shown == 3 * [("i", "shop:order"), ("X", "shop:pay"), ("C", "shop:stock")]
    assert "shop:pay" in ws.tr("export", "-o", "-").stdout


def test_libtr(recorded):
    text = recorded.run(with_libtr("gcc", TOP / "libtr/examples/stacks.c")).stdout
    times = [int(time) for time in re.findall(r"^\d+", text, re.M)]
    assert times == [event["time_ns"] for event in recorded.events()]
    in_sixty = re.findall(r"\tsixty \(\S*shares\.c:\d+\)\n\tmain ", text)
    assert len(in_sixty) == len(recorded.events("-S", "sixty")) > 0


def test_archive_and_check(recorded, ws):
    recorded.tr("archive", "-o", ws / "all.tar.zst")
    assert ": sound; " in ws.tr("check", "all.tar.zst", recorded / "tr.dat").stdout
    assert ws.stacks("all.tar.zst") == recorded.stacks()


def test_merge_with_another_host(recorded, ws):
    need("unshare", "hostname")
    if ws.run("unshare", "-u", "true", status=None).returncode:
        pytest.skip("this needs a namespace for the host's name")
    record = ws.trtool, "record", compiled("shares.c", "-g").file, 20
    ws.run("unshare", "-u", "sh", "-c", 'hostname web2 && exec "$@"', "-", *record)
    assert (
        "2 traces from 2 hosts" in ws.tr("merge", recorded / "tr.dat", "tr.dat", "-o", "all").stderr
    )
    assert ws.rows("all", "--host", "web2")["sixty"] == ws.rows()["sixty"]
    weights = [each.rows()["sixty"]["total_weight"] for each in (recorded, ws)]
    rows = ws.json("report", "all", "-S", "sixty")["rows"]
    assert sum(row["total_weight"] for row in rows) == sum(weights)


# tr diff


def test_record_rebuild_record_and_diff(ws):
    for flag in "-g", "-O1":
        compiled("shares.c", flag).copy_to(ws / "app")
        ws.record("./app", 20)
    (ws / "app").unlink()
    result = ws.json("diff")
    (row,) = [row for row in result["rows"] if row["symbol"] == "sixty"]
    assert row["dso"] == "app" and row["old"] > 0 and row["new"] > 0


def test_a_regression_is_found_and_fails_the_gate(ws):
    """Page faults come in the same number on any machine. The service makes one as it starts."""
    build_service(ws)
    options = "-e page-faults:u -c 1 --call-graph none --repeat 3".split()
    for pages in 100, 400:
        ws.record(*options, "sh", "-c", f"echo touch {pages} | ./service")
    row = ws.json("diff", "--fail-over", 20, status=1)["rows"][0]
    assert (row["symbol"], row["old"], row["new"], row["verdict"]) == ("touch", 101, 401, "slower")


def test_run_interleaves_two_commands(ws):
    compiled("shares.c", "-g").copy_to(ws / "app")
    commands = ["echo old >>log; echo noise; ./app 5", "echo new >>log; ./app 5"]
    result = ws.json("diff", "--run", *commands, "--repeat", 2, "--warmup", 1, "--keep", "kept")
    assert (ws / "log").read_text().split() == "old new new old old new".split()
    assert (result["new_runs"], result["interleaved"], result["drift_pct"]) == (2, True, 0)
    kept = ws.json("diff", "kept/old.dat", "kept/new.dat")
    assert (kept["total"], kept["rows"]) == (result["total"], result["rows"])
    assert "sixty" in {row["symbol"] for row in result["rows"]}


def test_run_records_waits_if_they_are_to_be_compared(ws):
    result = ws.json("diff", "-e", "off-cpu", "--repeat", 1, "--run", "sleep 0.02", "sleep 0.02")
    assert result["event"] == "off-cpu" and min(result["total"]["old"], result["total"]["new"]) > 0


def test_a_command_that_fails_is_not_compared(ws):
    result = ws.tr("diff", "--run", "true", "exit 3", status=2)
    assert "the new command ended with status 3" in result.stderr and not result.stdout
    result = ws.tr("diff", "--run", "true", "exit 3", "--ignore-failure", "--repeat", 2)
    assert "the new command's trace: the command ended with status 3" in result.stderr
    assert not list(ws.path.glob("*.dat"))


def test_the_command_that_settles_a_doubt_runs(ws):
    compiled("shares.c", "-g").copy_to(ws / "a b/it's")
    ws.record("-o", ws / "old", "./it's", 10, cwd=ws / "a b")
    ws.record("-o", "new", "sh", "-c", '"a b/it\'s" 10 | cat; echo >>log')
    # With so much allowed for drift, nothing is sure.
    words = shlex.split(ws.json("diff", "old", "new", "--drift", 99)["settle_with"])
    rows = {row["symbol"]: row for row in ws.json(*words[1:], "--repeat", 1)["rows"]}
    assert rows["sixty"]["old"] > 0 and rows["sixty"]["new"] > 0
    assert (ws / "log").read_text() == "\n" * 2


# What the recorder notes for tr diff


def with_file_over(ws, name, text, *command):
    """Records where /proc/NAME is a file of the workspace."""
    need_root()
    if ws.run("unshare", "-m", "true", status=None).returncode:
        pytest.skip("mount namespaces are not allowed here")
    (ws / name).write_text(text)
    script = f'mount --bind {name} /proc/{name} && exec "$@"'
    return ws.run("unshare", "-m", "sh", "-c", script, "-", ws.trtool, "record", *command).stderr


def test_the_cpu_model_is_recorded(ws):
    with_file_over(ws, "cpuinfo", "model name\t: Imaginary 9000\n", "true")
    assert "Imaginary 9000" in json.dumps(ws.json("info"))


def test_stolen_time_is_recorded(ws):
    command = f"{compiled('shares.c', '-g').file} 200; echo cpu 105 0 100 900 0 0 0 57 0 0 >stat"
    said = with_file_over(ws, "stat", "cpu  100 0 100 900 0 0 0 50 0 0\n", "sh", "-c", command)
    assert ws.json("info")["runs"][0]["stolen_ns"] == pytest.approx(70 * MS, abs=1000)
    assert re.search(r"70.0 ms \(\d+%\) stolen by the host", said)


@pytest.mark.parametrize("how", [[], ["unwaited"]])
def test_processes_too_short_for_a_sample_are_counted(ws, how):
    said = ws.record("-F", 99, compiled("short_tasks.c").file, 60, 4000, *how).stderr
    assert re.search(r" 0 lost.*, [\d.]+ m?s \(\d+%\) of CPU time unseen", said)
    assert ws.json("diff", "tr.dat", "tr.dat")["rows"][0]["symbol"] == "[unseen]"


def test_a_recording_that_ends_before_its_command_knows_its_cpu_time(ws):
    ws.record("-F", 9, "--duration", "100ms", compiled("short_tasks.c").file, 10**6, 500)
    assert ws.json("report")["unseen_ns"] > 0
