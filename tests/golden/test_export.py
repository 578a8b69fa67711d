"""Exports, as their real consumers read them; and names that must stay text in every format."""

import base64
import csv
import gzip
import io
import json
import os
import re
from collections import Counter
from xml.etree import ElementTree

import browsing
import pytest
from expecting import assert_expected
from heap_story import KIB, MIB, later_file, story
from objects import Frame, compiled
from serving import wait_until
from trace_builder import BEGIN, COUNT, END, FORGOTTEN, MS, NOT_TAKEN, Trace
from workspace import BUILD, need, need_browser

SPEEDSCOPE = BUILD / "consumers/node_modules/speedscope/dist/release/index.html"


def program(*flags):
    return compiled("export/work.c", "-g", *flags, name="work")


def add_work(trace, heavy="heavy"):
    """150 ms in a function that is inlined into `heavy`, and 50 ms in `light`."""
    app = trace.program
    trace.work([app.call("main", heavy), app.at(heavy, line="SPIN(150)")], 150)
    return trace.work([app.call("main", "light"), app.at("light", line="SPIN(50)")], 50)


def write_work(ws, app=None):
    add_work(Trace(app or program()).thread(7, "work").start()).end().save(ws)


def pprof(ws, *argv):
    need("go")
    result = ws.run("go", "tool", "pprof", *argv, "tr.pb.gz")
    return result.stdout


def pprof_stacks(ws):
    """As ws.stacks() gives them."""
    stacks = Counter()
    for block in pprof(ws, "-traces", "-sample_index=samples").split("-----------+")[1:-1]:
        lines = block.splitlines()[1:]
        (comm,) = [line.split(":  ")[1] for line in lines if line.strip().startswith("comm:")]
        frames = [line for line in lines if line[10] != ":"]
        names = [line[13:].removesuffix(" (inline)") for line in frames]
        stacks[(comm, *reversed(names))] += int(frames[0][:10])
    return stacks


def test_pprof_has_the_stacks_of_the_report(ws):
    write_work(ws)
    assert "wrote tr.pb.gz" in ws.tr("export", "--format", "pprof").stderr
    assert pprof_stacks(ws) == {
        ("work", "main", "heavy", "folded_in"): 150,
        ("work", "main", "light"): 50,
    }
    assert re.search(r"folded_in \S*work\.c:6 \(inline\)", pprof(ws, "-top", "-lines"))
    raw = pprof(ws, "-raw")
    (binary,) = [each for each in ws.json("info")["binaries"] if each["path"].endswith("/work")]
    assert f"{binary['path']} {binary['build_id']} [FN][FL][LN][IN]" in raw
    assert "samples/count cpu/nanoseconds[dflt]" in raw
    assert "pid:[7" in raw


def test_pprof_takes_no_names_from_a_rebuilt_binary(ws):
    write_work(ws, program().copy_to(ws / "work"))
    program("-Dheavy=impostor").copy_to(ws / "work")
    assert "unresolved" in ws.tr("export", "-o", "tr.pb.gz").stderr
    assert "work+0x" in pprof(ws, "-top") and "impostor" not in pprof(ws, "-top")
    assert "unresolved" in pprof(ws, "-comments")


def test_pprof_has_waiting_time(ws):
    Trace(waits=True).start().work("compute", 20).wait("nap", 60).wait("poll", 20).end().save(ws)
    ws.tr("export", "-o", "tr.pb.gz")
    for event, share in ("off-cpu", 75), ("wall", 60):
        top = pprof(ws, "-top", "-cum", f"-sample_index={event}")
        assert float(re.search(r"([\d.]+)%  nap\n", top)[1]) == share


def speedscope_totals(ws, name):
    """Each function's total share, from the table that speedscope itself draws."""
    if not SPEEDSCOPE.exists():
        pytest.skip("this build has no speedscope; scripts/test fetches it")
    need_browser()
    data = base64.b64encode((ws / name).read_bytes()).decode()
    (ws / "load.js").write_text(f"speedscope.loadFileFromBase64('{name}', '{data}')")
    with browsing.chromium("--enable-unsafe-swiftshader") as browser:
        browser.open(SPEEDSCOPE, f"#localProfilePath={ws / 'load.js'}&view=sandwich")
        cells = wait_until(lambda: browser.texts("td"), lambda cells: "main" in cells)
    shares = (float(re.search(r"\([<>]?([\d.]+)%\)", cell)[1]) for cell in cells[::3])
    return dict(zip(cells[2::3], shares))


def test_speedscope_shows_the_shares_of_the_report(ws):
    write_work(ws)
    ws.tr("export", "-o", "out.speedscope.json")
    totals = speedscope_totals(ws, "out.speedscope.json")
    assert totals == {"main": 100, "heavy": 75, "folded_in": 75, "light": 25}


def test_speedscope_has_each_thread_and_their_sum(ws):
    trace = add_work(Trace(program()).thread(7, "work").start())
    add_work(trace.at(0.5).thread(8, pid=8)).end().save(ws)
    whole, *threads = json.loads(ws.tr("export", "--format=speedscope", "-o-").stdout)["profiles"]
    assert sum(thread["name"].startswith("work ") for thread in threads) == 2
    assert sum(whole["weights"]) == sum(thread["endValue"] for thread in threads) == 400 * MS


def chrome_events(ws, *argv):
    return json.loads(ws.tr("export", "--format", "chrome", "-o", "-", *argv).stdout)["traceEvents"]


def test_chrome_spans_markers_and_counters(ws):
    """Spans that nest, cross and never end."""
    trace = Trace(event=None).thread(7, "spans").start().skip(1)
    with trace.mark("job:outer", "id %d", 7, kind=BEGIN).skip(1).span("job:inner"):
        trace.skip(1).mark("job:note", "by %s", b'"ann"\xff', names="who")
        trace.skip(1).counter("job:depth", -3).skip(0.001234)
    with trace.skip(1).span("job:crossing"):
        trace.skip(1).mark("job:outer", kind=END).skip(1)
    trace.skip(1).mark("job:endless", kind=BEGIN).skip(1).end().save(ws)
    assert_expected("spans.chrome.json", ws.tr("export", "--format", "chrome", "-o", "-").stdout)


def test_chrome_stacks_make_a_flame_chart(ws):
    write_work(ws)
    open_frames, spent, last = [], Counter(), 0
    for event in chrome_events(ws):
        if event["ph"] in "BE":
            assert event["ts"] >= last
            last = event["ts"]
        if event["ph"] == "B":
            open_frames.append(event)
        elif event["ph"] == "E":
            frame = open_frames.pop()
            spent[frame["name"]] += event["ts"] - frame["ts"]
    assert not open_frames
    assert spent == {"main": 200_000, "heavy": 150_000, "folded_in": 150_000, "light": 50_000}


def test_an_event_that_is_not_time(ws):
    """Slices have a width and a count, and the other formats have the counts too."""
    trace = Trace(event="page-faults", unit=COUNT, period=0).at(0.001).rename("app")
    for address, ns, count in [(1, 3000, 2), (1, 4000, 1), (2, 4500, 4), (1, 11000, 3)]:
        trace.at(ns / MS).sample([Frame(None, address)], count, end=NOT_TAKEN)
    trace.save(ws)
    events = [event for event in chrome_events(ws) if event["ph"] in "BE"]
    slices = [
        (begin["name"], begin["ts"], end["ts"], end["args"]["count"])
        for begin, end in zip(events[::2], events[1::2])
    ]
    assert slices == [("0x1", 0, 3, 3), ("0x2", 3, 3.5, 4), ("0x1", 7, 10, 3)]
    ws.tr("export", "--format", "speedscope")
    (profile,) = json.loads((ws / "tr.speedscope.json").read_text())["profiles"]
    assert (profile["unit"], profile["weights"], profile["endValue"]) == ("none", [3, 4, 3], 10)
    ws.tr("export", "--format", "pprof")
    assert "of 10 total" in pprof(ws, "-top") and "page-faults/count[dflt]" in pprof(ws, "-raw")


def test_an_export_loses_nothing(ws):
    write_work(ws)
    trace = (ws / "tr.dat").read_bytes()
    assert "the trace itself" in ws.tr("export", "--format=svg", "-o", "./tr.dat", status=2).stderr
    assert "names no format" in ws.tr("export", "-o", "out.png", status=2).stderr
    assert not (ws / "out.png").exists()
    assert (ws / "tr.dat").read_bytes() == trace
    (ws / "out.json").write_text("earlier")
    assert "no event 'x'" in ws.tr("export", "-e", "x", "-o", "out.json", status=2).stderr
    assert (ws / "out.json").read_text() == "earlier"
    assert "No space" in ws.tr("export", "--format=chrome", "-o", "/dev/full", status=2).stderr


HOSTILE = b'=1+1;</script><b>&]]>,"`|\x1b[2J\n\xff\xc2\x9b\xe2\x80\xae\xef\xbf\xbf x'


def test_names_stay_text_everywhere(ws):
    stand_in, name = "h" * len(HOSTILE), os.fsdecode(b"@a;\x1b[H\n\xff<i>")
    app = program(f"-Dheavy={stand_in}").copy_to(ws / name)
    app.file.write_bytes(app.file.read_bytes().replace(stand_in.encode(), HOSTILE))
    trace = Trace(app, command=[f"./{name}"]).thread(7, name).start()
    add_work(trace, stand_in).work(stand_in, 300).end().save(ws)

    def output(*argv):
        result = ws.tr(*argv, text=False)
        data = gzip.decompress(result.stdout) if "pprof" in argv else result.stdout
        assert b"\x1b[2J" not in data + result.stderr and b"1+1" in data
        if "pprof" in argv:
            return None
        text = data.decode()
        assert not re.search("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202e\uffff]", text)
        return text

    for command in ["report -g", "report", "script", "diff tr.dat tr.dat --children", "annotate"]:
        output(*command.split())
    for line in output("report", "--format", "folded").splitlines():
        assert re.fullmatch(r".* \d+", line) and ";</script>" not in line
    for command in ["report", "diff tr.dat tr.dat"]:
        json.loads(output(*command.split(), "--format", "json"))
        rows = list(csv.reader(io.StringIO(output(*command.split(), "--format", "csv"))))
        assert len({len(row) for row in rows}) == 1
        assert not any(cell.startswith(("=", "@")) for row in rows for cell in row)
    for line in output("script", "--format", "jsonl").splitlines():
        json.loads(line)
    for kind in ["chrome", "speedscope"]:
        json.loads(output("export", "--format", kind, "-o", "-"))
    output("export", "--format", "pprof", "-o", "-")
    assert "</script><b>" not in output("export", "--format", "html", "-o", "-")
    picture = ElementTree.fromstring(output("export", "--format", "svg", "-o", "-"))
    assert not [node for node in picture.iter() if node.tag.endswith(("}b", "}i"))]


def pprof_flat(ws, *argv):
    """Self values by function, in bytes, calls or milliseconds."""
    unit = "ms" if "-sample_index=cpu" in argv else "B"
    top = pprof(ws, "-top", "-nodefraction=0", f"-unit={unit}", *argv)
    rows = re.findall(r"^ *(-?\d+)\w* .*%  (\S+)$", top, re.MULTILINE)
    return {name: int(value) for value, name in rows if int(value)}


def test_pprof_has_the_heap_and_the_cpu_profile(ws):
    story().leave().end().save(ws)
    ws.tr("export", "-o", "tr.pb.gz")
    expected = {
        "alloc_space": dict(
            table=2 * MIB, scratch=4 * MIB, cache=2 * MIB, burst=8 * MIB, churn=640 * KIB
        ),
        "alloc_objects": dict(table=1, scratch=1, cache=2, burst=1, churn=640),
        "inuse_space": dict(table=2 * MIB, cache=2 * MIB),
        "inuse_objects": dict(table=1, cache=2),
        "peak_space": dict(table=2 * MIB, cache=MIB, burst=8 * MIB),
        "peak_objects": dict(table=1, cache=1, burst=1),
        "cpu": dict(compute=50),
    }
    assert {name: pprof_flat(ws, f"-sample_index={name}") for name in expected} == expected
    raw = pprof(ws, "-raw")
    assert "PeriodType: space bytes" in raw
    assert "alloc_space/bytes inuse_objects/count inuse_space/bytes[dflt]" in raw


@pytest.mark.parametrize(
    "argv, default",
    [
        (["-e", "alloc"], "alloc_space"),
        (["-e", "peak"], "peak_space"),
        (["-e", "leak"], "inuse_space"),
        (["-e", "cpu-clock"], "cpu"),
        (["--time", ",60ms"], "alloc_space"),
    ],
)
def test_pprof_opens_on_the_event(ws, argv, default):
    story().end().save(ws)
    ws.tr("export", "-o", "tr.pb.gz", *argv)
    raw = pprof(ws, "-raw")
    assert re.search(r"(\w+)/\w+\[dflt\]", raw)[1] == default
    assert ("inuse_space" in raw) == (default != "cpu")
    assert ("cpu/" in raw) == (default == "cpu" or "-e" not in argv)


def test_pprof_shows_the_growth_between_two_files(ws):
    ws.tr("export", "-o", "before.pb.gz", story().end().save(ws, "a.dat"))
    ws.tr("export", "-o", "tr.pb.gz", later_file().save(ws, "b.dat"))
    assert pprof_flat(ws, "-diff_base=before.pb.gz") == dict(cache=5 * MIB)


def test_speedscope_has_the_heap_in_bytes(ws):
    story().leave().end().save(ws)
    profiles = json.loads(ws.tr("export", "--format=speedscope", "-o-").stdout)["profiles"]
    assert [(each["unit"], each["endValue"]) for each in profiles] == [
        ("nanoseconds", 50 * MS),
        ("bytes", 16 * MIB + 640 * KIB),
        ("bytes", 11 * MIB),
        ("bytes", 4 * MIB),
    ]
    assert [each["name"] for each in profiles[1:]] == ["alloc", "peak", "leak"]
    ws.tr("export", "-e", "leak", "-o", "out.speedscope.json")
    totals = speedscope_totals(ws, "out.speedscope.json")
    assert totals == dict(main=100, load=50, table=50, serve=50, cache=50)


def counter(events, name):
    """Milliseconds and MiB."""
    found = (each for each in events if each["ph"] == "C" and each["name"] == name)
    return [(each["ts"] / 1000, each["args"]["bytes"] / MIB) for each in found]


def test_chrome_has_counters_of_the_heap(ws):
    story().leave().exit().skip(1).end().save(ws)
    events = chrome_events(ws)
    heap = counter(events, "heap")
    assert heap[:5] == [(100, 6), (200, 3), (300, 11), (300.001, 3), (305.001, 3.0625)]
    assert (400, 4) in heap and heap[-1] == (500, 0)
    assert counter(events, "RSS") == [(50, 2), (100, 7), (400, 5), (500, 0)]
    assert {each["name"] for each in events if each["ph"] == "B"} == {"main", "compute"}

    events = chrome_events(ws, "-e", "alloc", "--comms", "worker", "--time", "360ms,450ms")
    assert {each["ph"] for each in events} == {"C", "M"}
    assert counter(events, "heap")[-2:] == [(360.001, 1), (400, 2)]
    assert not counter(chrome_events(ws, "-e", "cpu-clock"), "heap")


def test_a_curve_begins_with_what_was_live(ws):
    story().end().save(ws)
    events = chrome_events(ws, "--time", "220ms,280ms")
    assert counter(events, "heap") == [(220, 3)] and counter(events, "RSS") == [(220, 7)]


@pytest.mark.parametrize("name", ["html", "svg", "pprof", "chrome", "speedscope"])
def test_each_gap_of_the_heap_is_told_once(ws, name):
    trace = Trace(heap=True).caveat("the heap of app is Go's", "alloc")
    trace.start().work("compute", 5).alloc("table", 99).free("table", FORGOTTEN)
    trace.lose(3, "alloc").end().save(ws)
    told = ws.tr("export", "--format", name, "-o", "out").stderr.splitlines()
    assert [sum(words in line for line in told) for words in ("is Go's", "99 B", ": 3 ")] == [1] * 3
    written = (ws / "out").read_bytes()
    if name != "speedscope":
        assert b"is Go's" in (gzip.decompress(written) if name == "pprof" else written)


def test_pprof_leaves_inlined_plumbing_out_of_the_heap_only(ws):
    app = compiled("askers/containers.cc", "-O2", "-g", "-pthread", compiler="g++")
    code = app.instructions("by_vector")
    *_, grows = (end for (_, text), (end, _) in zip(code, code[1:]) if "<_Znwm" in text)
    stack = [app.call("main", "by_vector"), app.frame(grows, exact=False)]
    Trace(heap=True).start().work(stack, 1).alloc(stack, 4096).end().save(ws)
    ws.tr("export", "-o", "tr.pb.gz")
    assert pprof_flat(ws) == dict(by_vector=4096)
    assert "::allocate" in pprof(ws, "-top", "-sample_index=cpu")
