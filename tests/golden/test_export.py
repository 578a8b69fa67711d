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
from objects import Frame, compiled
from serving import wait_until
from trace_builder import BEGIN, COUNT, END, MS, NOT_TAKEN, Trace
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


def chrome_events(ws):
    return json.loads(ws.tr("export", "--format", "chrome", "-o", "-").stdout)["traceEvents"]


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
