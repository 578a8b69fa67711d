"""libtr, from programs that are built against it."""

import json
import re
import shutil

import pytest
from examples import lines_program, lines_trace
from libtr import FLAGS, HEADER, LIBS, with_libtr
from objects import Script
from perf_data import Recording
from python_stacks import CALL, python
from trace_builder import CUT, Trace
from workspace import BUILD, PROGRAMS, TOP, need

FUNCTIONS = set(re.findall(r"\b(tr_\w+)\(", HEADER.read_text()))
KINDS = [None, "mark", "begin", "end", "counter"]


@pytest.fixture
def dump():
    return with_libtr("g++", PROGRAMS / "libtr/dump.cc")


def read(ws, dump, *argv, **more):
    result = ws.run(dump, *argv, **more)
    *events, summary = map(json.loads, result.stdout.splitlines())
    return events, summary, result.stderr


def write(ws):
    """Samples with an inlined frame, and a hit of each kind with arguments of each type."""
    trace = lines_trace(lines_program().copy_to(ws / "app"))
    arguments = "%d %llu %hhd %.1f %s|%s|%s", -3, 2**64 - 1, -1, 1.5, "one", "", None
    with trace.work("work", 1, end=CUT).lose(2).skip(1).span("app:work"):
        trace.skip(1).mark("app:all", *arguments, stack="descend")
        trace.skip(1).counter("app:level", 7).skip(1)
    trace.end().save(ws)


def as_dumped(event):
    frames = [
        [frame["symbol"], int(frame["address"], 16), frame.get("line", 0), frame["inlined"]]
        for frame in event.get("frames", [])
        if frame["symbol"] != "[cut]"
    ]
    head = [event[key] for key in ["time_ns", "tid", "comm", "event"]]
    rest = [event.get("weight", 1), event.get("text", ""), event.get("args", [])]
    return [*head, KINDS.index(event.get("kind")), *rest, frames]


@pytest.mark.parametrize("env, options", [({}, []), ({"DUMP_INTERPRETER": "1"}, ["--interpreter"])])
def test_python_stacks_are_folded_as_by_script(ws, dump, env, options):
    Trace().start().work(python(Script("/app.py")("f"), *CALL), 1).end().save(ws)
    (event,), _, _ = read(ws, dump, "tr.dat", env=env)
    assert [frame[0] for frame in event[-1]] == ws.events(*options)[0]["stack"]


def test_a_walk_gives_what_script_prints(ws, dump):
    write(ws)
    events, summary, _ = read(ws, dump, "tr.dat")
    for event in events:
        event[-1] = [[*frame[:3], bool(frame[3] & 1)] for frame in event[-1]]
    assert events == [as_dumped(event) for event in ws.events("--lines")]
    assert {event[4] for event in events} == set(range(len(KINDS)))
    assert any(frame[0] == "only_inlined" and frame[3] for event in events for frame in event[-1])
    (hit,) = [event for event in events if event[3] == "app:all"]
    assert hit[7] == [-3, 2**64 - 1, -1, 1.5, "one", "", None]
    assert "descend" in [frame[0] for frame in hit[-1]]
    assert summary[:3] == [481, 4, 2]


def test_perf_data_opens(ws, dump):
    app = lines_program().copy_to(ws / "app")
    recording = Recording()
    recording.comm("app")
    recording.map(ws / "app", 0x400000)
    for time in range(1, 4):
        recording.sample(0x400000 + app.at("work", 4).offset, time)
    recording.write(ws / "perf.data")
    events, summary, _ = read(ws, dump, "perf.data")
    assert [(event[0], event[2], event[-1][-1][0]) for event in events] == [
        (time, "app", "work") for time in range(1, 4)
    ]
    assert summary[:3] == [3, 0, 0]


def test_binaries_are_found_or_missed_aloud(ws, dump):
    write(ws)
    whole = read(ws, dump, "tr.dat")[0]
    ws.tr("archive", "-o", "all.tar.zst")
    (ws / "moved").mkdir()
    shutil.move(ws / "app", ws / "moved")
    events, _, warnings = read(ws, dump, "tr.dat")
    ours = [frame for event in events for frame in event[-1] if frame[0].startswith("app+0x")]
    assert ours and all(frame[3] == 2 for frame in ours)
    assert re.search(r"heard: .*/app\b", warnings)
    assert read(ws, dump, "tr.dat", "moved")[0] == whole
    assert read(ws, dump, "all.tar.zst")[0] == whole


def test_damage_is_a_warning_and_nonsense_a_failure(ws, dump):
    events, summary, warnings = read(ws, dump, TOP / "spec/vectors/damaged-samples.dat")
    assert events and not summary[4] and "heard: the trace is damaged" in warnings
    assert ws.run(dump, HEADER, status=1).stderr.startswith(f"failed: {HEADER}: ")


def test_the_static_library_keeps_its_contract_and_writes_what_trtool_reads(ws):
    need("gcc")
    private = re.search(r"Libs.private: (.*)", (BUILD / "libtr/tr.pc").read_text())[1].split()
    source = PROGRAMS / "libtr/contract.c"
    ws.run("gcc", *FLAGS, "-no-pie", source, "-o", "contract", LIBS / "libtr.a", *private)
    result = ws.run("./contract")
    assert result.stdout + result.stderr == ""
    assert sorted(ws.stacks("written.dat")) == [
        (["app", "[cut]", "write_trace", "draw"], 1),
        (["app", "write_trace", "draw"], 119999),
    ]
    info = ws.json("info", "written.dat")
    assert (info["complete"], info["lost"], info["cut_stacks"]) == (True, 3, 1)
    assert ws.json("diff", "written.dat", "written.dat")["total"]["change_pct"] == 0


def test_names_of_written_traces_stay_apart_in_a_sum(ws):
    link = [f"-L{LIBS}", f"-Wl,-rpath,{LIBS}", "-ltr"]
    need("gcc")
    ws.run("gcc", *FLAGS, TOP / "libtr/examples/unfold.c", "-o", "unfold", *link)
    for name, lines in {"a.dat": "main;read 2\n", "b.dat": "start;write 3\nmain;read 4\n"}.items():
        with open(ws / name, "wb") as trace:
            ws.run("./unfold", input=lines, stdout=trace)
    result = ws.tr("report", "--format", "folded", "a.dat", "b.dat")
    assert sorted(result.stdout.splitlines()) == ["folded;main;read 6", "folded;start;write 3"]
    assert result.stderr == ""


def test_only_the_api_is_exported_and_all_of_it_is_documented(ws):
    need("nm")

    def defined(*argv):
        return set(re.findall(r" [B-Z] (\S+)", ws.run("nm", "--defined-only", *argv).stdout))

    assert defined("-g", LIBS / "libtr.a") == FUNCTIONS
    assert defined("-D", LIBS / "libtr.so") == {f"{name}@@TR_1" for name in FUNCTIONS}
    assert set(re.findall(r"\\fB(tr_\w+)", (TOP / "man/libtr.3").read_text())) == FUNCTIONS
    needed = set(ws.run("nm", "-uj", LIBS / "libtr.a").stdout.split())
    assert "calloc" in needed and not needed & {"exit", "stdout", "stderr", "puts", "printf"}


@pytest.mark.parametrize("compiler, language", [("gcc", "c99"), ("g++", "c++11")])
def test_the_header_is_standard(ws, compiler, language):
    need(compiler)
    strict = ["-pedantic", "-Wall", "-Wextra", "-Werror", "-fsyntax-only"]
    ws.run(compiler, f"-std={language}", *strict, "-x", language[:-2], HEADER)
