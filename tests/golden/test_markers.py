"""Markers, as each command that reads shows them."""

import csv
import re
from collections import Counter

import pytest
from expecting import assert_expected
from marking import compile_marked
from objects import compiled
from trace_builder import END, MS, TRIGGERED, Trace


def timed(ws, name, count, ns, step=0):
    """Spans that last for `ns`, `ns + step` and so on, 1 ms apart."""
    trace = Trace(event=None).thread(7, "timed").start().mark("job:stray", kind=END)
    for number in range(count):
        with trace.span("job:step"):
            trace.skip((ns + number * step) / MS)
        trace.counter("job:depth", number - 5).skip(1)
    trace.end().save(ws, name)


def shop(orders, stack=None, ms=0, program=None, **more):
    """With `ms` it also has samples, for so long in each order."""
    trace = Trace(program, event="cpu-clock" if ms else None, **more).thread(7, "shop").start()
    trace.skip(1).mark("migrations:run", "early\n")
    for number in range(orders):
        order = "id %d total %.2f by %s", number, 1.5 * number, "ann"
        trace.skip(1).mark("shop:order", *order, names="id,total,who", stack=stack)
        with trace.skip(1).span("shop:pay", "card %d", number):
            trace.work("render", ms) if ms else trace.skip(1)
        trace.skip(1).counter("shop:stock", 10 - number)
    return trace.skip(1).mark("migrations:run", "late %d", 3)


def markers(ws, *argv):
    return {marker["name"]: marker for marker in ws.json("report", *argv)["markers"]}


def compared(ws, *argv, **more):
    rows = ws.json("diff", *argv, **more)["markers"]
    return {(row["name"], row["measure"]): row for row in rows}


@pytest.mark.parametrize(
    "options, message",
    [
        ("-e shop:", "PROVIDER:NAME"),
        ("-e :order", "PROVIDER:NAME"),
        ("-e a:b:c", "PROVIDER:NAME"),
        ("-e a:b,", "no event is called ''"),
        ("-e cylces:u", "did you mean cycles"),
        ("-e cycles:pp", "no event is called"),
        ("-e a:b/stak/", "not 'stak'"),
        ("-e a:b/read=page-fault/", "did you mean page-faults"),
        ("-e a:b/read=faults,cpu-clock", "must end with a slash"),
        ("-e a:b/read=faults,page-faults/", "named twice"),
        ("-e a:b/read=faults,cs,cycles,branches,instructions/", "at most 4"),
        ("-e a:" + "b" * 126, "at most 127 bytes"),
        ("-e " + ",".join(f"a:b{i}" for i in range(65)), "at most 64"),
        ("--start-on cpu-clock", "PROVIDER:NAME"),
        ("--start-on a:b --stop-on a:b", "both start and stop"),
    ],
    ids=lambda text: text[:30],
)
def test_bad_events_are_refused(ws, options, message):
    assert message in ws.tr("record", *options.split(), "touch", "ran", status=125).stderr
    assert not (ws / "ran").exists()


def test_list(ws):
    compile_marked(ws, "mark_reading/shop.c", "shop", "-s")
    listed = ws.json("list", "shop")["markers"]
    assert [(each["name"], each["kind"], each["format"]) for each in listed] == [
        ("door:close", "mark", ""),
        ("door:open", "mark", ""),
        ("migrations:run", "mark", "early\n"),
        ("migrations:run", "mark", "late %d"),
        ("shop:order", "mark", "id %d total %.2f by %s"),
        ("shop:pay", "begin", "card %d"),
        ("shop:pay", "end", ""),
        ("shop:stock", "counter", "%lld"),
    ]
    text = ws.tr("list", "shop").stdout
    assert re.search(r'shop:order +mark +"id %d total %.2f by %s"  id,total,who\n', text)
    assert "has no markers" in ws.tr("list", ws.trtool).stderr
    (ws / "notes").write_text("no program")
    for path in ("notes", "missing", "."):
        assert f"{path}: " in ws.tr("list", path, status=2).stderr


def test_script_and_info(ws):
    assert_expected("script-markers.txt", ws.tr("script", shop(2).end().save(ws)).stdout)
    _, order = ws.events("--event", "*:order")
    assert (order["comm"], order["pid"], order["tid"]) == ("shop", 7, 7)
    assert (order["args"], order["text"]) == ([1, 1.5, "ann"], "id 1 total 1.50 by ann")
    assert order["fields"] == {"id": 1, "total": 1.5, "who": "ann"}
    assert ws.events("--comm", "other") == []
    assert "only migrations:run, shop:order" in ws.tr("script", "-e", "a:b", status=2).stderr

    info = ws.json("info")
    assert (info["marks"], info["lost"], info["samples"], info["complete"]) == (10, 0, 0, True)
    formats = {(marker["name"], marker["format"]) for marker in info["markers"]}
    assert len(formats) == 6 and ("shop:order", "id %d total %.2f by %s") in formats
    assert "id %d total %.2f by %s" in ws.tr("info").stdout


def test_stacks_and_counters_of_hits(ws):
    trace = shop(3, stack="serve").skip(1)
    counters = {"page-faults": 12, "context-switches": 3}
    trace.mark("door:open", counters=counters).skip(1)
    trace.mark("door:close", "by %s", "bob", counters=counters, stack="serve").end().save(ws)
    text = ws.tr("script").stdout
    assert re.search(r"by ann\n\t +\w+ serve \(", text)
    assert re.search(r"door:open:? page-faults=12 context-switches=3\n", text)
    assert re.search(r"by bob page-faults=12 context-switches=3\n\t +\w+ serve \(", text)
    assert ws.stacks("--event", "shop:order") == [(["shop", "main", "serve"], 3)]
    assert ws.json("info")["samples"] == 0
    assert "no stacks" in ws.tr("report", "--format", "folded", "-e", "door:open").stderr


def test_markers_beside_samples(ws):
    shop(2, ms=10, flags=TRIGGERED).end().save(ws)
    assert_expected("report-markers-and-samples.txt", ws.tr("report").stdout)
    assert "markers are left out" in ws.tr("report", "--format", "csv").stderr
    shop(2, ms=10).end().save(ws, "new.dat")
    assert "was switched on and off" in ws.tr("diff", "tr.dat", "new.dat").stderr


def test_lost_hits_are_shown_by_each_command(ws):
    shop(2).lose(1200, "shop:stock").lose(30, "shop:pay").end().save(ws)
    assert ws.json("info")["lost"] == 1230
    assert [markers(ws)[name]["lost"] for name in ("shop:stock", "shop:pay")] == [1200, 30]
    text = ws.tr("report", "--event", "shop:[ps]*").stdout
    assert "shop:stock  (1,200 lost)" in text and "met another's end" in text
    assert "30 hits of shop:pay lost" in ws.tr("script").stderr
    assert "30 hits of shop:pay" in ws.tr("diff", "tr.dat", "tr.dat").stderr


def test_report_of_spans_and_counters(ws):
    timed(ws, "tr.dat", 100, 1000, 1000)
    found = markers(ws)
    step, spans = found["job:step"], found["job:step"]["spans"]
    assert (step["hits"], spans["count"], spans["unpaired"]) == (100, 100, 0)
    assert step["per_second"] == pytest.approx(100 / 0.10505)
    assert (spans["total_ns"], spans["max_ns"]) == (5_050_000, 100_000)
    # The histogram that they come from is so fine.
    assert (spans["median_ns"], spans["p99_ns"]) == pytest.approx((50_000, 99_000), rel=0.004)
    octaves = Counter(1 << (1000 * i).bit_length() - 1 for i in range(1, 101))
    assert {bar["from_ns"]: bar["count"] for bar in spans["histogram"]} == octaves
    assert found["job:depth"]["counter"] == {"min": -5, "mean": 44.5, "max": 94, "last": 94}
    assert found["job:stray"]["spans"]["unpaired"] == 1

    assert_expected("report-markers.txt", ws.tr("report").stdout)

    lines = ws.tr("report", "--format", "csv").stdout.splitlines()
    rows = {row["marker"]: row for row in csv.DictReader(lines)}
    assert (rows["job:step"]["total_ns"], rows["job:step"]["counter_max"]) == ("5050000", "")
    assert (rows["job:depth"]["hits"], rows["job:depth"]["counter_max"]) == ("100", "94")


def test_report_filters(ws):
    timed(ws, "tr.dat", 100, MS)
    assert list(markers(ws, "--event", "job:s*")) == ["job:step", "job:stray"]
    assert "job:depth" not in ws.tr("report", "--event", "job:step").stdout
    step = markers(ws, "--time", "20ms,40ms")["job:step"]
    assert (step["hits"], step["spans"]["total_ns"], step["per_second"]) == (10, 10 * MS, 500)
    assert markers(ws, "--comm", "timed")["job:step"]["hits"] == 100
    assert markers(ws, "--comm", "other")["job:step"]["hits"] == 0


@pytest.mark.parametrize("options", [[], ["--symbols-only"]])
def test_bundles_keep_marks(ws, options):
    app = compiled("versions.c").copy_to(ws / "app")
    shop(3, "parse", 5, app).end().save(ws)
    before = ws.events(), markers(ws)
    ws.tr("archive", "-o", "bundle.tar.zst", *options)
    app.file.unlink()
    assert (ws.events("bundle.tar.zst"), markers(ws, "bundle.tar.zst")) == before
    assert len(before[0]) == 29 and before[0][1]["stack"] == ["parse", "main"]


def test_diff_of_markers_and_its_gate(ws):
    timed(ws, "old.dat", 50, MS)
    timed(ws, "slow.dat", 50, 2 * MS)
    timed(ws, "more.dat", 100, MS)
    rows = compared(ws, "old.dat", "slow.dat")
    mean = rows["job:step", "span_mean"]
    assert (mean["old"], mean["change_pct"], mean["verdict"]) == (MS, 100, "slower")
    assert rows["job:step", "hits"]["verdict"] == "same"
    gate = ["--fail-over", "5%"]
    text = ws.tr("diff", "old.dat", "slow.dat", *gate, status=1).stdout
    assert re.search(r"\+100.0% .* slower, FAILS +job:step  mean span", text)
    ws.tr("diff", "slow.dat", "old.dat", *gate)
    only = compared(ws, "old.dat", "slow.dat", *gate, "--event", "job:depth")
    assert list(only) == [("job:depth", "hits")]
    assert "[span_mean of job:step]" in ws.tr("diff", "old.dat", "slow.dat", "--format=csv").stdout

    rows = compared(ws, "old.dat", "more.dat", *gate)
    assert rows["job:step", "hits"]["change_pct"] == 100
    assert rows["job:step", "span_mean"]["change_pct"] == 0
    rows = compared(ws, "old.dat", "more.dat", "--per", "job:depth")
    assert rows["job:step", "span_total"]["new"] == pytest.approx(MS)
    rows = compared(ws, "old.dat", "more.dat", "--per", "second", "--time", "20ms,40ms")
    assert (rows["job:step", "hits"]["old"], rows["job:step", "hits"]["new"]) == (500, 500)
    assert "filter" not in ws.tr("diff", "old.dat", "more.dat", "--comm", "timed").stderr
    assert "passes the filter" in ws.tr("diff", "old.dat", "more.dat", "--tid", "0").stderr


@pytest.mark.parametrize("old, new", [((1, 2000), (1, 4000)), ((3, MS, MS), (3, MS, 3 * MS))])
def test_a_few_short_or_uneven_spans_prove_nothing(ws, old, new):
    timed(ws, "old.dat", *old)
    timed(ws, "new.dat", *new)
    mean = compared(ws, "old.dat", "new.dat", "--fail-over", "5%")["job:step", "span_mean"]
    assert (mean["change_pct"], mean["verdict"]) == (100, "unsure")


def test_diff_gives_cost_for_each_hit(ws):
    sides = shop(2, ms=20).end().save(ws, "old.dat"), shop(8, ms=30).end().save(ws, "new.dat")
    for per, costs in ("shop:order", (20, 30)), ("run", (40, 240)):
        result = ws.json("diff", *sides, "--per", per)
        [row] = result["rows"]
        assert (result["per"], (row["old"] / MS, row["new"] / MS)) == (per, costs)
    assert "no hit of a:b" in ws.tr("diff", *sides, "--per", "a:b", status=2).stderr


def test_stacks_on_one_side_are_no_change(ws):
    for name, stack in ("tr.dat.old", None), ("tr.dat", "serve"):
        trace = Trace(event=None).start()
        for _ in range(100):
            trace.skip(1).mark("shop:order", stack=stack)
        trace.end().save(ws, name)
    result = ws.tr("diff", "--fail-over", "5%")
    assert "only markers are compared" in result.stdout
    assert "tr.dat.old has no stacks for shop:order" in result.stderr
