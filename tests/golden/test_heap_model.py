"""What the reader makes of the heap's samples: alloc, peak and leak."""

import math
import struct

import pytest
from trace_builder import BLOCK, CHANGE, FORGOTTEN, HEAP_EVENTS, Trace
from workspace import TOP


def sizes(ws, event, *argv, **more):
    """Bytes by the function that allocated them."""
    found = {}
    for stack, count in ws.stacks("--event", event, *argv, **more):
        found[stack[-1]] = found.get(stack[-1], 0) + count
    return found


def gaps(ws, event, *argv):
    return "\n".join(ws.json("report", "--event", event, *argv)["gaps"])


def peak_rss(ws, *argv):
    return ws.json("report", "--event", "peak", *argv)["peak_rss"]


def phases():
    trace = Trace(heap=True).start().work("spin", 10)
    trace.at(10).alloc("table", 1000).alloc("first", 5000).at(20).free("first")
    trace.at(30).alloc("second", 3000).alloc("second", 4000).at(40).free("second").free("second")
    return trace.at(50).alloc("late", 200).at(60)


def test_the_three_events(ws):
    phases().leave().end().save(ws)
    assert sizes(ws, "alloc") == dict(table=1000, first=5000, second=7000, late=200)
    assert sizes(ws, "peak") == dict(table=1000, second=7000)
    assert sizes(ws, "leak") == dict(table=1000, late=200)


def test_a_range_of_time(ws):
    phases().leave().end().save(ws)
    assert sizes(ws, "alloc", "--time", "15ms,35ms") == dict(second=7000)
    assert sizes(ws, "peak", "--time", "15ms,25ms") == dict(table=1000, first=5000)
    assert sizes(ws, "peak", "--time", "45ms,") == dict(table=1000, late=200)
    assert sizes(ws, "leak", "--time", "12ms,15ms") == dict(table=1000, first=5000)


def test_a_block_belongs_to_the_thread_that_made_it(ws):
    trace = Trace(heap=True).start().alloc("own", 100).resident(5000)
    trace.fork(8, "worker").alloc("given", 900).alloc("kept", 30).thread(7, "app").free("given")
    trace.fork(9, "child", pid=9).skip(1).alloc("childs", 500).resident(7000).skip(1).leave()
    trace.thread(7, "app", pid=7).skip(1).alloc("last", 400).resident(0, 8000, pid=0).end().save(ws)
    assert sizes(ws, "peak") == dict(own=100, given=900, kept=30)
    assert sizes(ws, "leak") == dict(own=100, kept=30, childs=500, last=400)
    assert sizes(ws, "peak", "--tid", "7") == dict(own=100, last=400)
    assert sizes(ws, "leak", "--comm", "worker") == dict(kept=30)
    assert sizes(ws, "peak", "--pid", "9") == dict(childs=500)
    # The child ended before that.
    assert sizes(ws, "leak", "--time", "2.5ms,") == dict(own=100, kept=30, last=400)
    assert [peak_rss(ws, *only) for only in ([], ["--pid", "7"])] == [8000, 5000]


def test_the_peak_rss_is_of_the_times_that_are_read(ws):
    trace = Trace(heap=True).start().alloc("a", 1).resident(900, 1000)
    trace.at(10).resident(300, 1000).at(20).resident(400, 1000).at(30).resident(500, 2000)
    trace.end().save(ws)
    times = [",5ms", "5ms,25ms", "5ms,"]
    assert [peak_rss(ws, "--time", each) for each in times] == [1000, 400, 2000]


def test_each_run_has_its_own_peak(ws):
    trace = Trace(heap=True).start().alloc("a", 100).skip(1).free("a").alloc("b", 60).end()
    trace.start(10, run=1).alloc("a", 70).skip(1).free("a").alloc("b", 80).end().save(ws)
    assert sizes(ws, "peak") == dict(a=100, b=80)
    assert sizes(ws, "leak") == dict(b=140)


def test_estimates(ws):
    Trace(heap=True).start().alloc("small", 64, 4096).alloc("empty", 0).end().save(ws)
    found = {event["stack"][0]: event for event in ws.events()}
    assert (found["small"]["weight"], found["small"]["calls"]) == (4096, 64)
    assert found["small"]["error"] == math.ceil(1.96 * math.sqrt(4096 * (4096 - 64)))
    assert (found["empty"]["calls"], found["empty"]["error"]) == (1, 0)


def test_only_allocations_count_as_samples(ws):
    phases().leave().end().save(ws)
    info = ws.json("info")
    assert (info["samples"], info["cut_stacks"]) == (15, 0)
    assert {event["name"]: event["weight"] for event in info["events"][1:]} == dict(
        alloc=13200, peak=8000, leak=1200
    )
    assert not any(event["gaps"] for event in info["events"])
    assert "it has 15 samples" in ws.tr("check").stdout
    assert {event["event"] for event in ws.events()} == {"cpu-clock", "alloc"}


@pytest.mark.parametrize("event", ["alloc", "peak", "leak"])
def test_a_pipe_gives_what_the_file_does(ws, event):
    data = phases().checkpoint().leave().end().to_bytes(ws)
    (ws / "tr.dat").write_bytes(data)
    piped = ws.tr("script", "--event", event, "-", input=data, text=False).stdout
    assert piped and piped == ws.tr("script", "--event", event, text=False).stdout


@pytest.mark.parametrize("event", ["alloc", "peak", "leak"])
def test_a_trace_without_a_heap(ws, event):
    Trace().start().work("spin", 1).end().save(ws)
    assert "tr record --heap" in ws.tr("report", "--event", event, status=2).stderr


@pytest.mark.parametrize("event", ["alloc", "peak", "leak"])
def test_what_was_not_seen_is_told_for_each_event(ws, event):
    Trace(heap=True).start().caveat("it is static", "alloc").lose(3, "alloc").end().save(ws)
    told = gaps(ws, event)
    assert "it is static" in told and "3 samples of the heap lost" in told
    assert "no allocation was seen" in told and "-F" not in told
    assert not gaps(ws, "cpu-clock")


def test_a_block_whose_end_was_lost_is_no_leak(ws):
    trace = Trace(heap=True).start().alloc("unsure", 2048).at(20).leave(FORGOTTEN)
    trace.alloc("later", 100).at(30).alloc("sure", 10).at(40).leave(FORGOTTEN).end().save(ws)
    assert not sizes(ws, "leak")
    assert sizes(ws, "peak") == dict(unsure=2048)
    # Nothing of the process came between, so the loss may be older than that time.
    assert not sizes(ws, "leak", "--time", ",10ms")
    assert "2.0 KiB were live when samples were lost" in gaps(ws, "leak", "--time", ",10ms")
    assert sizes(ws, "leak", "--time", ",25ms") == dict(later=100)


def segments():
    """One of 11 seconds for each line."""
    trace = Trace(heap=True).start()
    trace.alloc("freed", 4096).alloc("lasting", 1024).at(11000).work("spin", 1).flush()
    trace.free("freed").alloc("hidden", 9).at(22000).work("spin", 1).flush()
    trace.alloc("after", 50).at(33000).work("spin", 1).flush()
    return trace.alloc("end", 3).end()


def test_a_range_of_time_needs_the_segments_before_it(ws):
    segments().save(ws)
    assert sizes(ws, "leak", "--time", "23s,24s") == dict(lasting=1024, hidden=9, after=50)


def samples_chunks(data):
    """Where each starts and ends."""
    at = 16
    while at < len(data):
        kind, size = struct.unpack_from("<H10xI", data, at + 4)
        if kind == 3:
            yield at, at + 48 + size
        at += 48 + size


@pytest.mark.parametrize("harm", ["payload", "header", "removed"])
@pytest.mark.parametrize("copy", [None, "check", "merge", "archive"])
def test_a_free_that_damage_took_is_no_leak(ws, harm, copy):
    data = bytearray(segments().to_bytes(ws))
    start, end = list(samples_chunks(data))[1]
    if harm == "removed":
        del data[start:end]
    else:
        data[end - 1 if harm == "payload" else start + 9] ^= 1
    (ws / ("bad.dat" if copy else "tr.dat")).write_bytes(data)
    if copy == "check":
        ws.tr("check", "--repair", "-o", "tr.dat", "bad.dat")
    elif copy == "merge":
        ws.tr("merge", "bad.dat", Trace(host="b").start().save(ws, "b"), "-o", "tr.dat")
    elif copy:
        ws.tr("archive", "--symbols-only", "bad.dat", "-o", "tr.dat")
    assert sizes(ws, "leak") == dict(after=50, end=3)
    assert not sizes(ws, "leak", "--time", ",12s")
    assert "5.0 KiB were live when samples were lost" in gaps(ws, "leak")


def test_a_trace_that_breaks_off(ws):
    data = segments().to_bytes(ws)
    (ws / "tr.dat").write_bytes(data[: list(samples_chunks(data))[2][1] - 1])
    assert sizes(ws, "leak") == dict(lasting=1024, hidden=9)
    assert "leak is what was live where the trace breaks off" in gaps(ws, "leak")


def rotated(ws):
    """Each file ends with a chunk of the very instant at which the next begins."""
    a = Trace(heap=True).start().restate().alloc("base", 1000).alloc("old", 300).alloc("x", 1)
    a.at(1000).flush().free("x").alloc("edge", 7).end().save(ws, "a")
    b = Trace(heap=True).start(1000).restate(a).flush().at(1500).free("old").alloc("spike", 5000)
    b.at(1600).free("spike").at(2000).flush().alloc("grown", 200).end().save(ws, "b")
    c = Trace(heap=True).start(2000).restate(b).at(2500).free("edge").alloc("grown", 250)
    c.at(3000).end().save(ws, "c")


def test_a_rotated_file_says_what_is_live(ws):
    rotated(ws)
    assert sizes(ws, "alloc", "b") == dict(spike=5000, grown=200)
    assert sizes(ws, "peak", "b") == dict(base=1000, edge=7, spike=5000)
    assert sizes(ws, "leak", "b") == dict(base=1000, edge=7, grown=200)


@pytest.mark.parametrize("files", ["abc", "cba", "bca", "ac", "ca", "mb", "bm"])
def test_rotated_files_add_up_in_any_order(ws, files):
    rotated(ws)
    ws.tr("merge", "a", "c", "-o", "m")
    assert sizes(ws, "leak", *files) == dict(base=1000, grown=450)
    top = dict(base=1000, edge=7, spike=5000) if "b" in files else dict(base=1000, grown=450)
    assert sizes(ws, "peak", *files) == top
    assert sizes(ws, "alloc", *files)["base"] == 1000
    assert "were lost" not in gaps(ws, "leak", *files)


def test_the_vector(ws):
    found = ws.json("info", TOP / "spec/vectors/heap.dat")["events"]
    assert [event["weight"] for event in found] == [12024, 11024, 3000]
    assert found[2]["forgotten"] == 3024


def test_hostile_values(ws):
    trace, most = Trace(heap=True).start(), 2**64 - 1
    for change in range(10):
        for event in HEAP_EVENTS:
            trace.sample("a", most, event, attributes=[(CHANGE, change), (BLOCK, most - change)])
            trace.alloc("b", most, 1).alloc("c", 1, most).at(-change)
    trace.resident(most, most).save(ws)
    for event in "alloc", "peak", "leak":
        for command in "report", "script":
            ws.tr(command, "--event", event)
    ws.tr("info")
