"""--span and --slower-than, pairs of markers, the slowest spans, and sorting by a field."""

import json

import pytest
from trace_builder import BEGIN, END, MS, Trace


def times(ws, *argv, key="symbol", **more):
    """Self time in milliseconds, by that key."""
    rows = ws.json("report", *argv, **more)["rows"]
    return {row[key]: row["self_weight"] / MS for row in rows if row["self_weight"]}


def markers(ws, *argv):
    return {marker["name"]: marker for marker in ws.json("report", *argv)["markers"]}


def requests():
    """Thread 7 serves three, of which the second waits. Thread 8 works all the while."""
    trace = Trace(waits=True).start()
    for number, wait in enumerate([0, 30, 0]):
        trace.work("idle", 2).mark("web:note", "before").work("idle", 3)
        trace.mark("web:get", "/%s %d", "ab"[number % 2], number, names="path,id", kind=BEGIN)
        trace.work("parse", 2).mark("web:note", "in %d", number).work("render", 2)
        if wait:
            trace.wait("lock", wait)
        trace.mark("web:get", kind=END)
    return trace.at(0).thread(8).work("other", 57).end()


def test_only_the_spans_own_thread_and_time(ws):
    requests().save(ws)
    assert times(ws, "--span", "web:get") == {"parse": 6, "render": 6}
    slow = "--span", "web:get", "--slower-than", "10ms"
    assert times(ws, *slow, "-e", "wall") == {"parse": 2, "render": 2, "lock": 30}
    assert ws.json("report", *slow)["span"] == dict(
        name="web:get", count=3, kept=1, total_ns=34 * MS, unended=0, slower_than_ns=10 * MS
    )
    assert "1 of 3 spans of web:get slower than 10.0 ms" in ws.tr("report", *slow).stdout
    assert times(ws, *slow, "-e", "latency")["lock"] == 30
    assert markers(ws, *slow)["web:note"]["hits"] == 1
    assert times(ws, "--span", "web:*", "--time", "10ms,") == {"parse": 4, "render": 4}


def test_every_command_and_a_pipe(ws):
    data = requests().to_bytes(ws)
    (ws / "tr.dat").write_bytes(data)
    slow = "--span", "web:get", "--slower-than", "10ms"
    script = ws.tr("script", *slow).stdout
    assert "in 1" in script and "in 0" not in script and "other" not in script
    assert ws.tr("script", "-", *slow, input=data, text=False).stdout.decode() == script
    for name in "chrome", "speedscope":
        ws.tr("export", "--format", name, "-o", "out", *slow)
        assert "parse" in (ws / "out").read_text() and "idle" not in (ws / "out").read_text()
    rows = ws.json("diff", "tr.dat", "tr.dat", *slow)["rows"]
    assert {row["symbol"]: row["new"] for row in rows} == {"parse": 2 * MS, "render": 2 * MS}


def test_a_wait_is_cut_to_each_span_and_ends_with_it(ws):
    trace = Trace(waits=True).start().work("idle", 1)
    for start, name in (10, "a"), (20, "b"):
        with trace.at(start).span("web:get", "%s", name):
            trace.skip(3 if name == "a" else 4)
    trace.at(1).wait("fetch", 40).end().save(ws)
    asked = "--span", "web:get", "-e", "off-cpu"
    assert times(ws, *asked) == {"fetch": 7}
    assert times(ws, *asked, "--time", "11ms,22ms") == {"fetch": 4}
    assert times(ws, *asked, "--sort", "field:arg1", key="arg1") == {"a": 3, "b": 4}
    assert times(ws, "-e", "off-cpu", "-s", "field:arg1", key="arg1")["[none]"] == 33
    waits = [(each["time_ns"], each["weight"]) for each in ws.events(*asked)]
    assert waits == [(1013 * MS, 3 * MS), (1024 * MS, 4 * MS)]


def test_nested_and_overlapping_spans_count_once(ws):
    trace = Trace().start()
    with trace.span("a:walk", "outer"):
        with trace.work("one", 2).span("a:walk", "inner"):
            trace.work("two", 3)
        trace.mark("a:other", kind=BEGIN).work("three", 4)
    trace.work("four", 5).mark("a:other", kind=END).work("five", 6).end().save(ws)
    assert times(ws, "--span", "a:walk") == {"one": 2, "two": 3, "three": 4}
    assert times(ws, "--span", "a:*") == {"one": 2, "two": 3, "three": 4, "four": 5}
    assert ws.json("report", "--span", "a:*")["span"]["total_ns"] == 14 * MS


def test_a_span_across_segments_and_pieces(ws):
    trace = Trace(period=0.1).start()
    with trace.work("before", 100).span("job:long"):
        for _ in range(25):
            trace.work("inside", 1000).flush()
    trace.work("after", 100).end().save(ws)
    assert times(ws, "--span", "job:long") == {"inside": 25000}
    assert times(ws, "--span", "job:long", "--time", "12s,13s") == {"inside": 1000}
    Trace().start().work("before", 5).mark("job:long", kind=BEGIN).work("one", 5).save(ws, "1")
    Trace().at(10).work("two", 5).mark("job:long", kind=END).work("after", 5).end().save(ws, "2")
    assert times(ws, "1", "2", "--span", "job:long") == {"one": 5, "two": 5}


def test_joined_waits_are_where_they_end(ws):
    trace = Trace(waits=True).start()
    for name in "accept", "reply":
        with trace.skip(0.2).span("web:get"):
            trace.skip(0.2)
            if name == "reply":
                trace.sample(name, 300_000, "off-cpu")
        if name == "accept":
            trace.skip(0.1).sample(name, 300_000, "off-cpu")
    trace.end().save(ws)
    assert times(ws, "--span", "web:get", "-e", "off-cpu") == {"reply": 0.3}


def test_no_pair_reaches_across_lost_hits(ws):
    trace = Trace().start().mark("db:query_start").skip(1).mark("db:query_done").skip(1)
    with trace.span("db:session"):
        trace.mark("db:query_start").skip(1).gap(50).gap(20).mark("db:query_done")
        trace.mark("db:query_start").skip(2).mark("db:query_done")
    trace.end().save(ws)
    found = markers(ws)
    assert [each["duration_ns"] for each in found["db:query_start"]["spans"]["slowest"]] == [
        2 * MS,
        MS,
    ]
    assert found["db:session"]["spans"]["count"] == 1
    assert ws.json("report", "--span", "db:query")["span"]["total_ns"] == 3 * MS


def test_no_span_reaches_across_a_missing_piece(ws):
    for piece in range(3):
        trace = Trace().start(20 * piece).skip(1).mark("db:query", kind=END)
        trace.mark("db:query", kind=BEGIN).skip(17).mark("db:query", kind=END)
        trace.mark("db:query", kind=BEGIN).skip(2).end().save(ws, f"{piece}.dat")

    def durations(*pieces):
        spans = markers(ws, *(f"{piece}.dat" for piece in pieces))["db:query"]["spans"]
        return [each["duration_ns"] / MS for each in spans["slowest"]]

    assert durations(0, 1, 2) == [17, 17, 17, 3, 3]
    assert durations(2, 0) == [17, 17]


def test_lost_hits_and_damage_are_told(ws):
    trace = Trace().start().mark("job:step", "%s", "", kind=BEGIN).work("first", 1).flush()
    for number in range(2000):
        trace.mark("job:step", kind=END).mark("job:step", "%s", f"{number**7:x}", kind=BEGIN).skip(
            1
        )
    trace.flush().mark("job:step", kind=END).skip(1).mark("job:step", "%s", "", kind=BEGIN)
    data = bytearray(
        trace.work("last", 2).mark("job:step", kind=END).lose(3, "job:step").to_bytes(ws)
    )
    data[len(data) // 2] ^= 1
    (ws / "tr.dat").write_bytes(data)
    assert times(ws, "--span", "job:step") == {"last": 2}
    gaps = " ".join(ws.json("report", "--span", "job:step")["gaps"])
    assert "1 beginning of job:step had no end" in gaps and "3 hits of job:step lost" in gaps


def test_blocks_belong_to_where_they_were_allocated(ws):
    trace = Trace(heap=True).start().skip(1).alloc("early", 1000).skip(1)
    with trace.span("web:get", "%s", "a"):
        trace.skip(1).alloc("kept", 200).alloc("freed", 30).free("early").skip(1)
    trace.skip(1).restate().skip(1).free("freed").alloc("late", 4).end().save(ws)
    for event, expected in dict(alloc=230, peak=230, leak=200).items():
        asked = "--span", "web:get", "-e", event
        assert ws.json("report", *asked)["weight"] == expected
        assert times(ws, *asked, "-s", "field:arg1", key="arg1") == {"a": expected / MS}


def test_probed_calls(ws):
    trace = Trace().start().mark("uprobe:app:f", kind=BEGIN, call=1).work("left", 3)
    trace.mark("uprobe:app:f", kind=BEGIN, call=2).work("called", 2)
    trace.mark("uretprobe:app:f", "retval=%d", 5, names="retval", kind=END, call=2)
    trace.work("after", 1).end().save(ws)
    assert times(ws, "--span", "uprobe:app:f") == {"called": 2}
    assert times(ws, "--span", "uprobe:app:f", "-s", "field:retval", key="retval") == {"5": 2}
    assert "-> retval=5" in ws.tr("report").stdout


@pytest.mark.parametrize(
    "options, message",
    [
        ("--span web:post", "no span 'web:post', only web:get"),
        ("--span web:note", "web:note is not a span; pair it"),
        ("--span web:note..web:gone", "no marker 'web:gone', only web:note, web:get"),
        ("--span web:note..", "neither PROVIDER:NAME nor BEGIN..END"),
        ("--span web:note..web:note", "twice"),
        ("--span web:get --span web:note", "once"),
        ("--slower-than 5ms", "needs --span"),
        ("--span web:get --slower-than 5", "needs a unit"),
        ("--span web:get --slower-than fast", "not a time"),
        ("--span web:get --slower-than 34ms", "the slowest of 3 took 34.0 ms"),
        ("--span web:get --tid 8", "no span of web:get passes the filter"),
        ("--sort field:size", "no marker has such a field, only path, id"),
    ],
)
def test_wrong_questions(ws, options, message):
    requests().save(ws)
    assert message in ws.tr("report", *options.split(), status=2).stderr


def queries(begin="db:query__start", end="db:query__done"):
    """The second fails, and the last is answered twice."""
    trace = Trace().start()
    for number, ms in enumerate([2, 3, 4, 5]):
        trace.work("idle", 10).mark(begin, "%d", number).work(f"query{number}", ms)
        if number != 1:
            trace.mark(end)
    return trace.work("idle", 10).mark(end).end()


def test_markers_are_paired_by_their_names(ws):
    queries().save(ws)
    found = markers(ws)
    assert found["db:query__start"]["hits"] == found["db:query__done"]["hits"] == 4
    spans = found["db:query__start"]["spans"]
    assert (spans["name"], spans["count"], spans["total_ns"]) == ("db:query", 3, 11 * MS)
    assert spans["unpaired"] == 2
    assert times(ws, "--span", "db:query") == {"query0": 2, "query2": 4, "query3": 5}
    assert {each["kind"] for each in ws.events("-e", "db:*")} == {"mark"}
    rows = ws.json("diff", "tr.dat", "tr.dat")["markers"]
    assert ("db:query", "span_total") in {(row["name"], row["measure"]) for row in rows}


def test_any_two_markers_make_spans_in_exports(ws):
    queries("db:ask", "net:reply").save(ws)
    assert not any("spans" in marker for marker in markers(ws).values())
    pair = "--span", "db:ask..net:reply"
    assert times(ws, *pair) == {"query0": 2, "query2": 4, "query3": 5}
    queries().save(ws, "named.dat")
    for name, argv in ("db:ask..net:reply", pair), ("db:query", ["named.dat"]):
        ws.tr("export", "--format", "chrome", "-o", "out", *argv)
        events = json.loads((ws / "out").read_text())["traceEvents"]
        assert [e["dur"] for e in events if e.get("name") == name and "dur" in e] == [2e3, 4e3, 5e3]


def test_a_pair_may_begin_and_end_with_parts_of_spans(ws):
    trace = Trace().start()
    with trace.work("before", 1).span("a:read"):
        trace.work("one", 1)
    with trace.work("two", 2).span("a:write"):
        trace.work("three", 3)
    trace.work("after", 1).end().save(ws)
    assert times(ws, "--span", "a:read..a:write") == {"one": 1, "two": 2, "three": 3}


def test_entries_and_returns_nest(ws):
    trace = Trace().start().mark("py:call__entry").work("outer", 1).mark("py:call__entry")
    trace.work("inner", 2).mark("py:call__return").work("outer", 3).mark("py:call__return").save(ws)
    slowest = markers(ws)["py:call__entry"]["spans"]["slowest"]
    assert [span["duration_ns"] for span in slowest] == [6 * MS, 2 * MS]


def test_names_that_only_look_like_a_pair(ws):
    trace = Trace(event=None).start()
    for _ in range(10):
        trace.skip(1).mark("app:cold_start").mark("io:read_start").mark("io:read_start")
        trace.skip(1).mark("io:read_done").mark("io:read_done")
    trace.end().save(ws)
    assert not any("spans" in marker for marker in markers(ws).values())


def test_the_slowest_can_be_cut_out_by_their_times(ws):
    trace = Trace(period=0.1).start()
    for number in range(30):
        with trace.thread(7 + number % 2).work("idle", 1).span("web:get", "id\n  %d", number):
            trace.work(f"f{number}", 1 + number * 7 % 30 / 10)
    trace.end().save(ws)
    slowest = markers(ws)["web:get"]["spans"]["slowest"]
    assert [span["duration_ns"] for span in slowest] == [(39 - n) * MS // 10 for n in range(10)]
    first = slowest[0]
    assert (first["args"], first["tid"], first["comm"]) == ([17], 8, "app")
    assert times(ws, "--time", first["time"], "--tid", 8)["f17"] == 3.9
    assert f"3.90 ms  {first['time']}        8  app     id 17\n" in ws.tr("report").stdout


def test_sorting_by_a_field(ws):
    requests().save(ws)
    by_path = "--sort", "field:path"
    assert times(ws, *by_path, "--span", "web:get", "-e", "wall", key="path") == {"a": 8, "b": 34}
    assert times(ws, *by_path, key="path") == {"a": 8, "b": 4, "[none]": 72}
    assert markers(ws, *by_path)["web:get"]["values"] == [
        dict(value="b", hits=1, spans=1, total_ns=34 * MS, max_ns=34 * MS),
        dict(value="a", hits=2, spans=2, total_ns=8 * MS, max_ns=4 * MS),
    ]
    table = ws.tr("report", *by_path, "-e", "web:get", "--format", "csv").stdout
    assert "web:get,a,2,2,8000000,4000000" in table


def test_a_markers_stacks_by_its_own_field(ws):
    trace = Trace(event=None).start()
    for size in 1, 2, 2:
        trace.skip(1).mark("io:read", "%5d", size, names="size", stack="load")
    trace.end().save(ws)
    rows = ws.json("report", "--sort", "field:size")["rows"]
    assert {row["size"]: row["self_samples"] for row in rows} == {"1": 1, "2": 2}


def test_ptrace_is_too_coarse_for_the_waits_of_brief_spans(ws):
    trace = Trace(waits=True).record("stream", 3, "ptrace").start()
    for ms in 1, 1, 1, 20:
        with trace.span("web:get"):
            trace.wait("fetch", ms)
    trace.end().save(ws)
    assert "ptrace places a wait" in ws.tr("report", "--span", "web:get").stdout
    assert "places" not in ws.tr("report", "--span", "web:get", "--slower-than", "5ms").stdout
