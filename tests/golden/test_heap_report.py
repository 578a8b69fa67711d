"""The heap in tr report, tr annotate, the browser and tr top."""

import csv
import math

import pytest
from expecting import assert_expected
from objects import Script
from python_stacks import CALL, python
from trace_builder import FORGOTTEN, Trace

KIB, MIB = 1 << 10, 1 << 20


def service():
    """Small blocks stand for 64 KiB each, and large ones are exact."""
    trace = Trace(heap=True, command=["./app"]).start().work("serve;parse", 30)
    for _ in range(400):
        trace.alloc("serve;parse", 64, 64 * KIB).free("serve;parse")
    for _ in range(25):
        trace.alloc("serve;remember", KIB, 64 * KIB)
    trace.work("load", 10).alloc("load", 100 * MIB).skip(10).resident(110 * MIB).free("load")
    return trace.skip(50).leave().end(user=40)


@pytest.mark.parametrize(
    "name, options",
    {
        "plain": "",
        "tree": "-e alloc -g",
        "callers": "-e leak -g callee",
        "children": "-e peak --children",
        "filtered": "--time 45ms, --sort pid,comm",
    }.items(),
)
def test_text(ws, name, options):
    service().save(ws)
    assert_expected(f"heap-report-{name}.txt", ws.tr("report", *options.split()).stdout)


def test_times_after_the_end_are_no_empty_heap(ws):
    service().save(ws)
    text = ws.tr("report", "-e", "leak", "--time", "1s,").stdout
    assert "Live at the end: not known, since --time starts after the trace ends" in text


def test_machine_output_has_bytes_errors_and_calls(ws):
    service().save(ws)
    # Of 24 pairs of neighbours, all but two are taken to be sure.
    error = math.ceil(1.96 * math.sqrt(25 * 64 * 63 - 22 * 63 * 63) * KIB)
    report = ws.json("report", "-e", "peak")
    assert (report["unit"], report["weight"]) == ("bytes", 100 * MIB + 1600 * KIB)
    assert (report["error"], report["calls"]) == (error, 1601)
    assert (report["peak_rss"], report["peak_ns"]) == (110 * MIB, 40_000_000)

    keys = "self_weight", "self_error", "self_calls", "total_error", "total_calls"
    expected = {
        "load": [100 * MIB, 0, 1, 0, 1],
        "remember": [1600 * KIB, error, 1600, error, 1600],
        "serve": [0, 0, 0, error, 1600],
        "main": [0, 0, 0, error, 1601],
    }
    assert {row["symbol"]: [row[key] for key in keys] for row in report["rows"]} == expected
    table = csv.DictReader(ws.tr("report", "-e", "peak", "--format", "csv").stdout.splitlines())
    keys = "self_bytes", *keys[1:]
    assert {row["symbol"]: [int(row[key]) for key in keys] for row in table} == expected
    assert ws.stacks("-e", "leak") == [(["app", "main", "serve", "remember"], 1600 * KIB)]


def test_the_plain_report_has_only_the_top_of_each(ws):
    trace = Trace(heap=True).start()
    for i in range(13):
        trace.alloc(f"f{i}", 100 + i)
    trace.end().save(ws)
    text = ws.tr("report").stdout
    assert text.count(" f3\n") == 3 and " f2\n" not in text
    assert "# and 3 more: --event peak\n" in text
    assert " f0\n" in ws.tr("report", "-e", "peak").stdout
    assert ws.tr("report", "--percent-limit", "1").stdout.count(" f0\n") == 3


@pytest.mark.parametrize("options", [[], ["-e", "alloc"], ["-e", "peak"], ["-e", "leak"]])
def test_a_heap_that_was_not_seen_is_not_empty(ws, options):
    trace = Trace(heap=True).start().caveat("app is linked statically", "alloc")
    trace.work("spin", 5).end(user=5).save(ws)
    text = ws.tr("report", *options).stdout
    assert text.count("app is linked statically") == 1
    assert "none seen" in text and "0 B" not in text and "-F" not in text


def test_a_total_allows_for_small_blocks_that_had_no_sample(ws):
    trace = Trace(heap=True).start().alloc("small", 8, MIB).free("small").skip(1)
    trace.alloc("large", 100 * MIB).skip(1).free("large").end().save(ws)
    text = ws.tr("report").stdout
    assert "Live at the peak: 100.0 MiB (±3.0%)" in text
    assert "Live at the end: none seen (sampling may miss up to 3.0 MiB)" in text
    assert ws.rows("-e", "peak")["large"]["self_error"] == 0

    trace = Trace(heap=True).start().alloc("small", 8, MIB).free("small").alloc("early", 100)
    trace.end().save(ws)
    assert "Live at the end: 100 B (±3.0 MiB)" in ws.tr("report").stdout


def test_gaps_of_bytes_are_told_once_and_those_of_time_not_at_all(ws):
    trace = Trace(heap=True).start().alloc("a", 4096).alloc("b", 8).lose(7, "alloc")
    trace.free("a", FORGOTTEN).work("spin", 10).end(user=900).save(ws)
    heap, time = ws.tr("report").stdout.split("samples of cpu-clock")
    assert heap.count("# 7 ") == 1 and "4.0 KiB" in heap.split("\n\n")[0]
    assert "CPU time" not in heap and "-F" not in heap and "has no samples" in time


def test_a_block_is_no_key(ws):
    Trace(heap=True).start().alloc("cache", MIB).end().save(ws)
    assert "is not one of" in ws.tr("report", "--sort", "block", status=2).stderr


def test_python_lines(ws):
    (ws / "app.py").write_text("def fill():\n    a = [0] * n\n    b = str(n)\n    make()\n")
    app = Script(ws / "app.py")
    trace = Trace(heap=True).start().work(python(app("other")), 1)
    trace.alloc(python(app("fill", 2), *CALL), 3 * MIB)
    for _ in range(16):
        trace.alloc(python(app("fill", 3), *CALL), 64, 32 * KIB)
    trace.alloc(python(app("fill", 4), app("make", 9)), 512 * KIB).end().save(ws)
    text = ws.tr("annotate", "fill", "-e", "leak").stdout
    assert_expected("heap-annotate.txt", text.replace(str(ws.path), ""))

    # It has no CPU samples, so the heap is what is left to show.
    annotation = ws.json("annotate", "fill")
    lines = annotation["functions"][0]["lines"]
    assert annotation["event"] == "alloc"
    assert [line["self_calls"] for line in lines] == [0, 1, 8192, 0]


def test_the_browser_goes_through_the_events(ws, terminal):
    service().save(ws)
    screen = terminal.start(ws.trtool, "report", "--tui").until("q quit")
    assert screen.startswith("alloc, 126.6 MiB") and "Allocations" in screen
    assert "exact" in terminal.until("peak, 101.6 MiB", "e")
    assert "load" not in terminal.until("leak, 1.6 MiB", "e")
    assert "serve" in terminal.until("Callers", "Enter")
    terminal.until("40 samples of cpu-clock", "e")


@pytest.mark.parametrize("event", ["alloc", "peak", "leak"])
def test_top_says_where_the_heap_is(ws, event):
    assert "tr record --heap" in ws.tr("top", "-e", event, "true", status=2).stderr
