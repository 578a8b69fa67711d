"""What `tr top` counts of a trace that comes through a pipe (tests/tools/top_of_trace.c)."""

import re

import pytest
from objects import ANONYMOUS, Binary, Embedded, Frame
from trace_builder import CUT, Trace
from workspace import BUILD, PROGRAMS, need


def top(ws, trace):
    """The tables of functions, binaries and threads. A row is its two shares and its names."""
    tool = BUILD / "tests/tools/top_of_trace"
    tables = ws.run(tool, input=trace.to_bytes(ws), text=False).stdout.decode().split("\n\n")
    return [rows(table) for table in tables[:3]]


def rows(table):
    found = re.findall(r"^ *([\d.]+)% +([\d.]+)% +(.*)", table, re.M)
    return sorted((" ".join(names.split()), float(own), float(all)) for own, all, names in found)


def report(ws, trace):
    found = ws.json("report", "--children", trace.save(ws))["rows"]

    def title(row):
        detail = row.get("detail", "")
        return row["symbol"] + (f" [{detail}]" if detail and detail[0] != "(" else detail)

    return sorted(
        (f"{row['dso']} {title(row)}", row["self_pct"], row["total_pct"]) for row in found
    )


@pytest.fixture(scope="module")
def namesakes(module_ws):
    need("g++")
    for part, name in enumerate(["one.cc", "two.cc"], 1):
        source = (PROGRAMS / "top/namesakes.cc").read_text()
        (module_ws / name).write_text(f"#define PART {part}\n{source}")
    module_ws.run("g++", "-O1", "-g", "one.cc", "two.cc", "-o", "app")
    return Binary(module_ws / "app")


@pytest.mark.parametrize("one_by_one", [False, True])
def test_it_tells_namesakes_apart_as_a_report_does(ws, namesakes, one_by_one):
    app, trace = namesakes, Trace(namesakes).start()
    main = app.call("main")
    for stack, ms in [
        ([main, app.at("_ZL6helperv")], 2),
        ([main, app.at("_Z5scalei")], 4),
        ([main, app.at("_ZL3mixi")], 6),
        ([main, app.call("_Z5otherv"), app.at("_ZL6helperv", nth=1)], 10),
        ([main, app.at("_Z5scaled")], 18),
        ([main, app.at("_ZL3mixl")], 25),
        ([app.at("main", line="mix short")], 35),
    ]:
        trace.work(stack, ms)
        if one_by_one:
            trace.checkpoint()
    functions = top(ws, trace.end())[0]
    assert functions == report(ws, trace)
    assert functions == [
        ("app helper [one.cc]", 2, 2),
        ("app helper [two.cc]", 10, 10),
        ("app main", 0, 100),
        ("app mix [#3]", 35, 35),
        ("app mix(int)", 6, 6),
        ("app mix(long)", 25, 25),
        ("app other", 0, 10),
        ("app scale(double)", 18, 18),
        ("app scale(int)", 4, 4),
    ]


def test_a_sample_counts_once_for_a_function_a_binary_and_a_thread(ws):
    jit = Embedded("[anon]", "", ANONYMOUS)
    trace = Trace().start().work("walk;walk;walk", 50).checkpoint().thread(8, "worker")
    trace.work("walk", 30, end=CUT).checkpoint()
    trace.work([Frame(jit, 16)], 10).work([Frame(jit, 32)], 10)
    functions, binaries, threads = top(ws, trace.end())
    assert functions == [
        ("[anon] [unknown]", 20, 20),
        ("[cut]", 0, 30),
        ("app main", 0, 80),
        ("app walk", 80, 80),
    ]
    assert binaries == [("[anon]", 20, 20), ("app", 80, 80)]
    assert threads == [("7/7 app", 50, 50), ("7/8 worker", 50, 50)]


def test_light_threads_that_are_idle_become_one_row(ws):
    trace = Trace().start().work("work", 2000)
    for tid in range(100, 2100):
        trace.thread(tid, f"task {tid}").work("work", 1).skip(9)
        if tid % 100 == 0:
            trace.checkpoint()
    threads = top(ws, trace.end())[2]
    assert len(threads) <= 1025 and ("7/7 app", 50, 50) in threads
    assert [total for name, _, total in threads if name == "[other threads]"][0] >= 24
