"""Wakers, locks and command lines, from the writer to the keys of a report."""

import gzip
import json
import re

import pytest

from objects import Binary, Embedded
from second_reader import agreed
from trace_builder import CAUSE, MS, WAIT, Trace


def rows(ws, keys, *more):
    """Milliseconds by the values of those keys."""
    report = json.loads(ws.tr("report", "--format", "json", "--sort", keys + ",pid", *more).stdout)
    names = keys.split(",")
    return {
        " ".join(str(row[name]) for name in names): row["self_weight"] / 1e6
        for row in report["rows"]
    }


def test_commands_fall_back_on_the_name(ws):
    trace = Trace().start().work("plan", 10)
    trace.fork(8, "cc1", pid=8, command="cc1 a.c").work("parse", 20)
    trace.fork(9, "cc1", pid=9, command="cc1 b.c").work("parse", 30)
    trace.rename("cc1", True, "cc1 c.c").work("parse", 40).end().save(ws)
    assert rows(ws, "command") == {"app": 10, "cc1 a.c": 20, "cc1 b.c": 30, "cc1 c.c": 40}


def test_ids_hold_for_one_segment(ws):
    trace = Trace(causes=True).start()
    for names in ["pipe 1", "pipe 2"], ["pipe 2", "pipe 1"], ["pipe 2"]:
        for name in names:
            trace.wait("read", 11_000 * int(name[-1]), lock=trace.lock("pipe", name))
        trace.wait("sleep", 11_000).flush()
    trace.end().save(ws)
    assert rows(ws, "lock") == {"pipe 1": 22_000, "pipe 2": 66_000, "[none known]": 33_000}


def wakers(ws, *more):
    return [event.get("waker") for event in ws.events("--event", "off-cpu", *more)]


def contended():
    """Its wakers' stacks and its mutex's are in a library that no sample is in."""
    trace = Trace(causes=True).start().rename("app", True, "app 'a;b'\n.c").work("plan", 5)
    library = Embedded("/lib/libcache.so")
    holder = trace.waker(library.stack("serve", "snapshot"), tid=8, comm="worker")
    mutex = trace.mutex(0x1000, stack=library.stack("insert"))
    trace.wait("lookup", 30, waker=holder, lock=mutex)
    trace.wait("nap", 10, waker=trace.waker(kind="timer"))
    return trace.wait("fetch", 7, lock=trace.lock("pipe", "pipe 9")).wait("fetch", 2, "cpu-wait")


CONTENDED = {"snapshot mutex in insert": 30, "[timer] [none known]": 10, "[unknown] pipe 9": 7}


def causes(ws, *more):
    return {key.split(" (")[0]: ms for key, ms in rows(ws, "waker,lock", *more).items()}


def test_time_that_is_not_blocked_has_no_waker(ws):
    contended().end().save(ws)
    assert causes(ws) == CONTENDED
    assert causes(ws, "--event", "wall") == {
        **CONTENDED,
        "[running] [running]": 5,
        "[waiting for a CPU] [waiting for a CPU]": 2,
    }


def test_script_shows_the_causes(ws):
    contended().end().save(ws)
    lookup, nap, fetch = ws.events("--event", "off-cpu")
    assert (lookup["waker"], lookup["command"]) == ("snapshot", "app 'a;b'\n.c")
    assert lookup["woken_by"] == dict(
        kind="thread", pid=7, tid=8, comm="worker", stack=["snapshot", "serve"]
    )
    assert nap["woken_by"] == dict(kind="timer", stack=[]) and "lock" not in nap
    assert fetch["lock"] == "pipe 9" and "waker" not in fetch
    first = ws.tr("script", "--event", "off-cpu").stdout.split("\n\n")[0].splitlines()
    assert first[3].startswith("# lock: mutex in insert")
    assert first[4] == "# waker: snapshot, thread worker 7/8"
    assert [line.split()[2] for line in first[5:]] == ["snapshot", "serve"]
    agreed(ws)


def test_a_pipe_has_the_same_causes(ws):
    trace = contended().checkpoint()
    trace.wait("nap", 1, waker=trace.waker(kind="disk")).checkpoint().end().save(ws)
    piped = ws.run("sh", "-c", f"cat tr.dat | {ws.trtool} script --format jsonl -").stdout
    assert list(map(json.loads, piped.splitlines())) == ws.events()


def test_folded_lines_survive_any_command(ws):
    contended().end().save(ws)
    [(frames, count)] = ws.stacks("--sort", "command")
    assert (frames, count) == (["app 'a\\x3bb'\\x0a.c", "app", "main", "plan"], 5)


def test_slices_take_the_last_waker(ws):
    trace = Trace(causes=True).start()
    trace.wait("nap", 3000, waker=trace.waker(kind="timer"), slices=3)
    trace.wait("read", 2000, waker=trace.waker(kind="disk"), slices=2)
    trace.long_waits = 0  # another thread has the same numbers
    trace.thread(8).wait("idle", 2000, slices=2).end().save(ws)
    assert rows(ws, "waker") == {"[timer]": 3000, "[disk]": 2000, "[unknown]": 2000}
    assert wakers(ws) == ["[timer]"] * 3 + ["[disk]"] * 2 + [None] * 2
    assert rows(ws, "waker", "--time", "0,1s") == {"[timer]": 1000}
    agreed(ws)


def test_slices_and_wakers_span_segments(ws):
    """With a time, the segments are loaded as parts."""
    trace = Trace(causes=True).start()
    for left in reversed(range(4)):
        for _ in range(2):
            trace.thread(8).wait("read", 6000, waker=trace.waker("feed", tid=9))
        if not left:
            trace.put(CAUSE, trace.waker("finish", tid=8))
        trace.thread(7).sample("join", 12_000 * MS, "off-cpu", attributes=[(WAIT, 1)]).flush()
    trace.end().save(ws)
    assert rows(ws, "waker") == {"feed": 48_000, "finish": 48_000}
    assert rows(ws, "waker", "--time", "13s,25s") == {"feed": 12_000, "finish": 12_000}
    assert wakers(ws, "--time", "13s,25s", "--tid", "7") == ["finish"] * 2


def test_a_merge_renumbers_the_objects_of_causes(ws):
    other = Trace(Embedded("/bin/other"), host="there", waits=True).start()
    other.work(Embedded("/lib/libz.so").stack("inflate"), 1).wait("idle", 4).end().save(ws, "a.dat")
    contended().end().save(ws, "b.dat")
    ws.tr("merge", "-o", "tr.dat", "a.dat", "b.dat")
    assert causes(ws) == {**CONTENDED, "[unknown] [none known]": 4}
    assert rows(ws, "command") == {"app": 1, "app 'a;b'\n.c": 5}
    agreed(ws)


def test_a_repair_keeps_the_causes(ws):
    contended().save(ws, "cut.dat", finished=False)
    ws.tr("check", "--repair", "-o", "tr.dat", "cut.dat", status=None)
    assert causes(ws) == CONTENDED


@pytest.mark.parametrize("options", [["-o", "out.tar.zst"], ["--symbols-only", "-o", "out.dat"]])
def test_an_archive_has_what_only_causes_use(ws, options):
    (ws / "data.c").write_text("long cache_lock[5] = { 1 };\n")
    (ws / "code.c").write_text("int snapshot(int x) { return x + 1; }\n")
    for name in "data", "code":
        ws.compile(f"{name}.c", f"lib{name}.so", "-shared", "-fPIC", "-g")
    data, code = Binary(ws / "libdata.so"), Binary(ws / "libcode.so")
    [address] = re.findall(r"(\w+) D cache_lock", ws.run("nm", "libdata.so").stdout)
    trace = Trace(causes=True).start()
    mutex = trace.mutex(0x7000, data, int(address, 16), stack="lookup")
    trace.wait("lookup", 30, waker=trace.waker([code.at("snapshot")], tid=8), lock=mutex)
    trace.end().save(ws)
    ws.tr("archive", *options)
    for name in "data", "code":
        (ws / f"lib{name}.so").unlink()
    assert rows(ws, "waker,lock", options[-1]) == {"snapshot cache_lock": 30}


def test_python_is_folded_in_a_waker(ws):
    trace = Trace(causes=True).start()
    python = Embedded("/usr/bin/python3.11", flags=32)
    script = Embedded("/srv/jobs.py", kind=4, flags=16)
    stack = [*python.stack("_PyEval_EvalFrameDefault"), *script.stack("produce")]
    trace.wait("consume", 5, waker=trace.waker(stack, tid=8)).end().save(ws)
    [event] = ws.events()
    assert (event["waker"], event["woken_by"]["stack"]) == ("produce", ["produce"])


def test_pprof_has_labels(ws):
    contended().end().save(ws)
    ws.tr("export", "--format", "pprof", "-o", "out.pb.gz")
    strings = gzip.decompress((ws / "out.pb.gz").read_bytes())
    for text in b"waker", b"lock", b"command", b"[timer]", b"pipe 9":
        assert bytes([0x32, len(text)]) + text in strings


def test_ten_thousand_processes_stay_apart(ws):
    trace = Trace(causes=True).start()
    for pid in range(100, 10_100):
        trace.fork(pid, "cc1", pid=pid, command=f"cc1 {pid}.c").work("parse", 1).exit()
        child = trace.waker(tid=pid, kind="child")
        trace.thread(7, "make", pid=7).wait("reap", 2, waker=child)
        if pid % 1000 == 0:
            trace.flush()
    trace.end().save(ws)
    assert rows(ws, "command", "--percent-limit", "0") == {
        f"cc1 {pid}.c": 1 for pid in range(100, 10_100)
    }
    ended = [event["woken_by"]["pid"] for event in ws.events("--event", "off-cpu")]
    assert ended == list(range(100, 10_100))
