"""Markers from the command line: choosing them, and reading them with each command."""

import contextlib
import csv
import json
import os
import re
import select
import signal
import socket
import subprocess
from collections import Counter

import pytest
from workspace import PROGRAMS
from marking import compile_marked

SHOP = {"shop:order", "shop:pay", "shop:stock"}
MS = 1_000_000


@pytest.fixture
def shop(ws):
    compile_marked(ws, "mark_reading/shop.c", "shop", "-g")
    return ws


@pytest.fixture
def timed(ws):
    """Makes traces whose times are exact."""
    compile_marked(ws, "mark_reading/timed.c", "timed")

    def make(trace, count, ns, step=0):
        ws.run("./timed", count, ns, step, env={"TR_MARK_OUTPUT": trace})

    return make


def names(events):
    return {event["event"] for event in events}


def markers(ws, *argv):
    return {marker["name"]: marker for marker in ws.json("report", *argv)["markers"]}


def compared(ws, *argv, **more):
    rows = ws.json("diff", *argv, **more)["markers"]
    return {(row["name"], row["measure"]): row for row in rows}


def test_events_are_chosen_by_name_glob_and_list(shop):
    for options, expected in [
        (["-e", "shop:*"], SHOP),
        (["-e", "*:o????,door:close"], {"shop:order", "door:close"}),
        (["-e", "door:open", "-e", "door:*"], {"door:open", "door:close"}),
        (["-e", "migrations:run"], {"migrations:run"}),
    ]:
        shop.record(*options, "./shop", 1, 0)
        assert names(shop.events()) == expected
    assert "no marker that matches no:*" in shop.record("-e", "no:*", "./shop", 1, 0).stderr
    assert "no marker was hit" in shop.tr("report", status=2).stderr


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


def test_actions(shop):
    events = "shop:order/stack,read=page-faults,cs/,shop:stock/read=faults/,door:open"
    shop.record("-e", events, "./shop", 3, 0)
    (shop / "shop").unlink()
    opened, order, stock, *_ = shop.events()
    assert order["stack"][:2] == ["serve", "main"]
    assert list(order["counters"]) == ["page-faults", "context-switches"]
    assert 0 < order["counters"]["page-faults"] <= stock["counters"]["page-faults"]
    assert order["args"] == [0, 0, "ann"]
    assert "stack" not in stock and "counters" not in opened
    text = shop.tr("script").stdout
    assert re.search(r"by ann page-faults=\d+ context-switches=\d+\n\t +\w+ serve \(", text)
    [(stack, count)] = shop.stacks("--event", "shop:order")
    assert (stack[-2:], count) == (["main", "serve"], 3)
    assert shop.json("info")["samples"] == 0
    assert "no stacks" in shop.tr("report", "--format", "folded", "-e", "door:open").stderr


def test_marks_and_samples_are_on_one_clock(shop):
    shop.record("-e", "cpu-clock,door:*", "./shop", 1, 60)
    events = shop.events()
    times = [event["time_ns"] for event in events]
    assert times == sorted(times)
    phases = iter(["prepare", "serve", "sweep"])
    phase, seen = next(phases), set()
    for event in events:
        if event["event"] != "cpu-clock":
            phase = next(phases)
        elif event["stack"][0] in ("prepare", "serve", "sweep"):
            assert event["stack"][0] == phase
            seen.add(phase)
    assert len(seen) == 3
    assert re.search(r"serve\n(.|\n)* 1 .* door:open\n", shop.tr("report").stdout)
    assert "markers are left out" in shop.tr("report", "--format", "csv").stderr


def test_markers_alone_need_no_perf_events(shop):
    shop.compile(PROGRAMS / "record/refuse.c", "refuse")
    record = ["./refuse", shop.trtool, "record", "-e"]
    shop.run(*record, "cpu-clock", "./shop", 1, 0, status=125)
    shop.run(*record, "shop:order/read=page-faults/", "./shop", 2, 0)
    assert [event["counters"]["page-faults"] > 0 for event in shop.events()] == [True, True]


def test_triggers_switch_samples_and_markers_in_each_run(shop):
    triggers = ["--start-on", "door:open", "--stop-on", "door:close"]
    shop.record("-e", "cpu-clock,*:*", *triggers, "--repeat", 2, "./shop", 1, 40)
    for run in (0, 1):
        events = [event for event in shop.events() if event["run"] == run]
        assert (events[0]["event"], events[-1]["event"]) == ("door:open", "door:close")
        assert names(events[1:-1]) == SHOP | {"cpu-clock"}
    assert {"prepare", "serve", "sweep"} & set(shop.rows()) == {"serve"}
    assert "switched on and off" in shop.tr("report").stdout

    shop.record("--stop-on", "door:open", "./shop", 1, 40)
    assert {"prepare", "serve", "sweep"} & set(shop.rows()) == {"prepare"}
    shop.record("./shop", 1, 5)
    assert "was switched on and off" in shop.tr("diff").stderr


def test_repeat_keeps_the_runs_apart(shop):
    shop.record("-e", "shop:order", "--repeat", 3, "--warmup", 1, "./shop", 2, 0)
    assert Counter(event["run"] for event in shop.events()) == {0: 2, 1: 2, 2: 2}
    assert [marker["marks"] for marker in shop.json("info")["markers"]] == [6]


def test_list(shop):
    shop.run("strip", "shop")
    listed = shop.json("list", "shop")["markers"]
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
    text = shop.tr("list", "shop").stdout
    assert re.search(r'shop:order +mark +"id %d total %.2f by %s"  id,total,who\n', text)
    assert "has no markers" in shop.tr("list", shop.trtool).stderr
    (shop / "notes").write_text("no program")
    for path in ("notes", "missing", "."):
        assert f"{path}: " in shop.tr("list", path, status=2).stderr


def test_script_and_info_with_the_program_deleted(shop):
    shop.record("-e", "shop:*,migrations:*", "./shop", 2, 0)
    (shop / "shop").unlink()
    lines = shop.tr("script").stdout.splitlines()
    texts = [re.fullmatch(r"shop \d+/\d+ \d+\.\d{9}: (.*)", line)[1] for line in lines]
    assert texts[0] == "migrations:run: early"
    assert texts[5:] == [
        "shop:order: id 1 total 1.50 by ann",
        "shop:pay: begin card 1",
        "shop:pay: end",
        "shop:stock: 9",
        "migrations:run: late 3",
    ]
    _, order = shop.events("--event", "*:order")
    assert (order["comm"], order["pid"]) == ("shop", order["tid"])
    assert (order["args"], order["text"]) == ([1, 1.5, "ann"], "id 1 total 1.50 by ann")
    assert order["fields"] == {"id": 1, "total": 1.5, "who": "ann"}
    assert shop.events("--comm", "other") == []
    assert "only migrations:run, shop:order" in shop.tr("script", "-e", "a:b", status=2).stderr

    info = shop.json("info")
    assert (info["marks"], info["lost"], info["samples"], info["complete"]) == (10, 0, 0, True)
    formats = {(marker["name"], marker["format"]) for marker in info["markers"]}
    assert len(formats) == 6 and ("shop:order", "id %d total %.2f by %s") in formats
    assert "id %d total %.2f by %s" in shop.tr("info").stdout


def test_lost_hits_are_shown_by_each_command(shop):
    script = "kill -STOP $PPID; ./shop 20000 0; kill -CONT $PPID"
    shop.record("-e", "shop:*", "--mark-buffer", "128K", "sh", "-c", script)
    info = shop.json("info")
    assert info["lost"] > 0 and info["marks"] + info["lost"] == 80000
    assert sum(marker["lost"] for marker in markers(shop).values()) == info["lost"]
    text = shop.tr("report", "--event", "shop:[ps]*").stdout
    assert re.search(r"shop:stock  \([\d,]+ lost\)", text) and "met another's end" in text
    assert "hits of shop:pay lost" in shop.tr("script").stderr
    assert "hits of shop:pay" in shop.tr("diff", "tr.dat", "tr.dat").stderr


def pipe():
    return [os.fdopen(fd, mode) for fd, mode in zip(os.pipe(), ("rb", "wb"))]


def loopback():
    with socket.create_server(("127.0.0.1", 0)) as server:
        sender = socket.create_connection(server.getsockname())
        return server.accept()[0], sender


@contextlib.contextmanager
def started(ws, *argv, **more):
    options = ws.options(start_new_session=True, bufsize=0, **more)
    with subprocess.Popen([ws.trtool, *map(str, argv)], **options) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)


def read_until(stream, name):
    events = []
    while not events or events[-1]["event"] != name:
        assert select.select([stream], [], [], 60)[0], f"{name} did not come"
        events.append(json.loads(stream.readline()))
    return events


@pytest.mark.parametrize("connect", [pipe, loopback])
@pytest.mark.parametrize("chosen", ["*:*", "cpu-clock,*:*,shop:order/stack/"])
def test_a_stream_is_read_live(shop, connect, chosen):
    shop.record("-e", chosen, "./shop", 1, 0)  # This skips where sampling is not allowed.
    os.mkfifo(shop / "gate")
    receiver, sender = connect()
    record = ["record", "-o", "-", "-e", chosen, "./shop", 2, 20, "gate"]
    script = ["script", "--format", "jsonl", "-"]
    with started(shop, *record, stdout=sender) as recorder:
        with started(shop, *script, stdin=receiver, stdout=subprocess.PIPE) as reader:
            receiver.close()
            sender.close()
            early = read_until(reader.stdout, "door:close")
            (shop / "gate").write_text("")
            late = read_until(reader.stdout, "migrations:run")
            reader.stdout.read()
            assert (recorder.wait(), reader.wait()) == (0, 0)
    orders = [event for event in early if event["event"] == "shop:order"]
    assert [order["args"][0] for order in orders] == [0, 1]
    assert late[-1]["text"] == "late 4"
    if "cpu-clock" in chosen:
        assert "prepare" in {event["stack"][0] for event in early if event["event"] == "cpu-clock"}
        assert [order["stack"][0] for order in orders] == ["serve", "serve"]


def test_report_of_spans_and_counters(ws, timed):
    timed("tr.dat", 100, 1000, 1000)
    found = markers(ws)
    step, spans = found["job:step"], found["job:step"]["spans"]
    assert (step["hits"], spans["count"], spans["unpaired"]) == (100, 100, 0)
    assert step["per_second"] == pytest.approx(100 / 0.105, rel=0.02)
    assert (spans["total_ns"], spans["max_ns"]) == (5_050_000, 100_000)
    assert (spans["median_ns"], spans["p99_ns"]) == pytest.approx((50_000, 99_000), rel=0.004)
    octaves = Counter(1 << (1000 * i).bit_length() - 1 for i in range(1, 101))
    assert {bar["from_ns"]: bar["count"] for bar in spans["histogram"]} == octaves
    assert found["job:depth"]["counter"] == {"min": -5, "mean": 44.5, "max": 94, "last": 94}
    assert found["job:stray"]["spans"]["unpaired"] == 1

    text = ws.tr("report").stdout
    assert re.search(r" 100 +9\d\d  job:step\n", text)
    assert re.search(r" 100 +5.05 ms +\S+ .s +\S+ .s +100 .s  job:step\n", text)
    assert re.search(r" 35  from +65.5 .s  #{40}\n", text)
    assert re.search(r" -5 +44.5 +94 +94  job:depth\n", text)
    assert "1 more lack a beginning or an end" in text

    lines = ws.tr("report", "--format", "csv").stdout.splitlines()
    rows = {row["marker"]: row for row in csv.DictReader(lines)}
    assert (rows["job:step"]["total_ns"], rows["job:step"]["counter_max"]) == ("5050000", "")
    assert (rows["job:depth"]["hits"], rows["job:depth"]["counter_max"]) == ("100", "94")


def test_report_filters(ws, timed):
    timed("tr.dat", 100, MS)
    assert list(markers(ws, "--event", "job:s*")) == ["job:step", "job:stray"]
    assert "job:depth" not in ws.tr("report", "--event", "job:step").stdout
    step = markers(ws, "--time", "20ms,40ms")["job:step"]
    assert (step["hits"], step["spans"]["total_ns"], step["per_second"]) == (10, 10 * MS, 500)
    assert markers(ws, "--comm", "timed")["job:step"]["hits"] == 100
    assert markers(ws, "--comm", "other")["job:step"]["hits"] == 0


@pytest.mark.parametrize("options", [[], ["--symbols-only"]])
def test_bundles_keep_marks(shop, options):
    shop.record("-e", "cpu-clock,shop:*,shop:order/stack/", "./shop", 3, 5)
    before = shop.events(), markers(shop)
    shop.tr("archive", "-o", "bundle.tar.zst", *options)
    (shop / "shop").unlink()
    shop.env["TR_CACHE_DIR"] = str(shop / "empty")
    assert (shop.events("bundle.tar.zst"), markers(shop, "bundle.tar.zst")) == before
    assert names(before[0]) == SHOP | {"cpu-clock"}


def test_diff_of_markers_and_its_gate(ws, timed):
    timed("old.dat", 50, MS)
    timed("slow.dat", 50, 2 * MS)
    timed("more.dat", 100, MS)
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
def test_a_few_short_or_uneven_spans_prove_nothing(ws, timed, old, new):
    timed("old.dat", *old)
    timed("new.dat", *new)
    mean = compared(ws, "old.dat", "new.dat", "--fail-over", "5%")["job:step", "span_mean"]
    assert (mean["change_pct"], mean["verdict"]) == (100, "unsure")


def test_diff_gives_cost_for_each_hit(shop):
    result = shop.json(
        "diff",
        "--run",
        "./shop 2 20",
        "./shop 8 20",
        "--per",
        "shop:order",
        "--repeat",
        2,
        "--keep",
        ".",
    )
    [serve] = [row for row in result["rows"] if row["symbol"] == "serve"]
    assert result["per"] == "shop:order"
    assert serve["old"] > 0
    per_run = {row["symbol"]: row for row in shop.json("diff", "old.dat", "new.dat")["rows"]}
    assert per_run["serve"]["old"] == pytest.approx(2 * serve["old"])
    assert per_run["serve"]["new"] == pytest.approx(8 * serve["new"])
    refusal = shop.tr("diff", "old.dat", "new.dat", "--per", "a:b", status=2)
    assert "no hit of a:b" in refusal.stderr


def test_stacks_on_one_side_are_no_change(shop):
    shop.record("-e", "shop:order", "./shop", 100, 0)
    shop.record("-e", "shop:order/stack/", "./shop", 100, 0)
    result = shop.tr("diff", "--fail-over", "5%")
    assert "only markers are compared" in result.stdout
    assert "tr.dat.old has no stacks for shop:order" in result.stderr
