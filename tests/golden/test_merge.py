"""Several traces read as one, and tr merge."""

import shutil

import pytest
from marking import compile_marked
from objects import FILE, KERNEL, Embedded, compiled
from trace_builder import KERNEL_DENIED, MS, Trace


def simple(ws, host, function="work", ms=100, build="aa", kind=FILE, **more):
    trace = Trace(Embedded(build_id=build, kind=kind), host, **more)
    return trace.start().work(function, ms).end().save(ws, f"{host}.dat")


def shares(ws, *argv, keys=("symbol",)):
    rows = ws.json("report", "--sort", ",".join(keys[-1:]), *argv)["rows"]
    return {" ".join(str(r[key]) for key in keys): r["self_pct"] for r in rows if r["self_pct"]}


def test_two_hosts_with_one_binary_add_up(ws):
    app = compiled("shares.c")
    traces = []
    for host, ms, period in ("web1", 300, 1), ("web2", 100, 0.25):
        trace = Trace(app, host, period=period).start().rename("app", is_exec=True).map(app)
        trace.work("sixty", ms).fork(8).exit().end()
        traces.append(trace.save(ws, host))
    assert shares(ws, *traces, keys=["host"]) == {"web1": 75, "web2": 25}
    assert ws.rows(*traces)["sixty"]["total_weight"] == 400 * MS
    assert "2 traces from 2 hosts" in ws.tr("merge", *traces, "-o", "all.dat").stderr
    assert ws.tr("report", "all.dat").stdout == ws.tr("report", *traces).stdout
    assert [binary["path"] for binary in ws.json("info", "all.dat")["binaries"]] == [str(app.path)]
    shown = ws.events("all.dat", "--show-task-events", "--show-mmap-events", "--host", "web2")
    alone = ws.events("web2", "--show-task-events", "--show-mmap-events")
    assert {event["event"] for event in alone} == {"comm", "mmap3", "cpu-clock", "fork", "exit"}
    assert [(e["host"], e["event"], e.get("stack")) for e in shown] == [
        (e["host"], e["event"], e.get("stack")) for e in alone
    ]


def test_bundles_bring_their_binaries(ws):
    for name in "alpha", "gamma":
        app = compiled("shares.c", f"-Dsixty={name}").copy_to(ws / "app")
        Trace(app, name).start().work(name, 60).end().save(ws, name)
        ws.tr("archive", name, "-o", f"{name}.tar.zst")
    (ws / "app").unlink()
    bundles = "alpha.tar.zst", "gamma.tar.zst"
    assert "in a bundle" in ws.tr("merge", *bundles, "-o", "both").stderr
    ws.tr("archive", "--symbols-only", *bundles, "-o", "names")
    for traces in bundles, ["both"], ["names"]:
        rows = ws.rows(*traces)
        assert rows["alpha"]["dso"] != rows["gamma"]["dso"]


def test_marks_keep_their_values_under_other_ids(ws):
    (ws / "odd.c").write_text(
        """#include <math.h>
        #include <tr/mark.h>
        int main(void) {
            tr_mark(shop, order, "%.20Lg %Lg %Lg %s %s", -1.0L / 3, (long double)INFINITY, 0.0L,
                    "", (char *)0);
            for (int i = 0; i < 5000; i++)
                tr_mark(odd, many, "%d %lld %g", -i, 1LL << (i % 63), i / 7.0);
        }"""
    )
    compile_marked(ws, "odd.c", "odd", "-w")
    ws.run("./odd", env={"TR_MARK_OUTPUT": "a"})
    for name, wall, orders, event, stack in ("b", 0, 3, "cpu-clock", "serve"), (
        "c",
        50,
        2,
        None,
        None,
    ):
        trace = Trace(host=name, wall=wall, event=event).start()
        for order in range(orders):
            trace.skip(1).mark("shop:order", "id %d by %s", order, "ann", stack=stack)
            with trace.span("shop:pay"):
                trace.work("serve", 2) if event else trace.skip(2)
        trace.end().save(ws, name)

    def marks(*traces):
        keys = "event", "text", "args", "pid", "stack"
        return [[e.get(key) for key in keys] for e in ws.events(*traces) if "text" in e]

    assert len(marks("a")) == 5001
    assert marks("c", "a", "b") == marks("b") + marks("c") + marks("a")
    markers = {marker["name"]: marker for marker in ws.json("report", "a", "b", "c")["markers"]}
    assert markers["shop:order"]["hits"] == 6 and markers["shop:pay"]["spans"]["count"] == 5
    assert "cpu-clock was recorded in only some" in ws.tr("report", "a", "b").stdout


def test_shares_follow_weights_at_any_rate(ws):
    traces = simple(ws, "a", "slow", 300, period=10), simple(ws, "b", "fast", 100)
    assert shares(ws, *traces) == {"slow": 75, "fast": 25}
    assert {stack[-1]: count for stack, count in ws.stacks(*traces)} == {"slow": 300, "fast": 100}
    assert "130 samples of cpu-clock at several rates" in ws.tr("report", *traces).stdout


def test_hosts_keep_equal_pids_apart(ws):
    traces = simple(ws, "a", ms=300), simple(ws, "b")
    assert shares(ws, *traces, keys=["host", "pid"]) == {"a 7": 75, "b 7": 25}
    assert ws.tr("report", *traces, "-s", "host", "--format", "csv").stdout.startswith("host,")
    assert (["b", "app", "main", "work"], 100) in ws.stacks(*traces, "-s", "host")
    assert ws.json("report", *traces, "--host", "[b-z]")["samples"] == 100
    assert "no host 'c', only a, b" in ws.tr("report", *traces, "--host", "c", status=2).stderr


def test_equal_builds_become_one_and_others_stay_apart(ws):
    traces = simple(ws, "a"), simple(ws, "b"), simple(ws, "c", ms=200, build="bb")
    assert sorted(b["build_id"] for b in ws.json("info", *traces)["binaries"]) == ["aa", "bb"]
    assert shares(ws, *traces, keys=["dso"]) == {"app#aa": 50, "app#bb": 50}


def test_kernels_of_other_builds_stay_apart(ws):
    traces = [
        simple(ws, host, build=build, kind=KERNEL)
        for host, build in zip("abcd", ["aa", "aa", "aa", "bb"])
    ]
    assert shares(ws, *traces, keys=["dso"]) == {"app#aa": 75, "app#bb": 25}


def test_clocks_are_aligned_by_the_wall_clock(ws):
    late = simple(ws, "late", ms=40, period=10, boot=5, wall=15)
    early = simple(ws, "early", ms=40, period=10, boot=9_000_000)
    events = [(e["host"][0], e["time_ns"] // MS - 9_000_000) for e in ws.events(late, early)]
    assert events == list(zip("eelelell", [10, 20, 25, 30, 35, 40, 45, 55]))
    assert ws.tr("script", late, early).stdout.startswith("early:app 7/7 ")


def piece(ws, number, host="here", ms=100):
    trace = Trace(host=host).start(number * 1000).work("work", ms).end(user=ms)
    return trace.save(ws, f"{host}.{number}")


def test_pieces_of_a_recording_are_one_run(ws):
    pieces = [piece(ws, number) for number in (3, 1, 2)]
    info = ws.json("info", *pieces)
    assert (info["samples"], info["duration_ns"], info["complete"]) == (300, 300 * MS, True)
    assert [run["user_ns"] for run in info["runs"]] == [300 * MS]
    assert "1.80 s between the pieces" in ws.tr("report", *pieces).stdout
    assert "between the pieces" not in ws.tr("report", piece(ws, 0, ms=1000), pieces[1]).stdout
    other = simple(ws, "other", ms=300)
    diff = ws.json("diff", "--old", *pieces, "--new", other, "--per", "second")
    assert (diff["old_runs"], diff["total"]["change_pct"]) == (1, 0)


def test_merged_files_merge_again(ws):
    traces = [piece(ws, 1), simple(ws, "a", "x", period=2), piece(ws, 2), simple(ws, "b", wall=-9)]
    ws.tr("merge", *traces[:2], "-o", "first")
    ws.tr("merge", *traces[2:], "-o", "second")
    ws.tr("merge", "first", "second", "-o", "all")
    assert ws.events("all") == ws.events(*traces)
    assert {**ws.json("info", "all"), "size": 0} == {**ws.json("info", *traces), "size": 0}
    assert len(ws.json("info", "all")["runs"]) == 3


def test_nothing_counts_twice(ws):
    a, b, c = (simple(ws, host) for host in "abc")
    shutil.copy(ws / a, ws / "copy")
    ws.tr("merge", a, b, "-o", "ab")
    ws.tr("merge", b, c, "-o", "bc")
    assert "a.dat is named twice" in ws.tr("report", a, a).stderr
    assert "a.dat is left out, as ab has all" in ws.tr("report", a, "ab").stderr
    for traces in [a, b, a], [a, "copy", b], [a, "ab"], ["ab", b]:
        assert ws.json("info", *traces)["samples"] == 200
    assert "would count twice" in ws.tr("report", "ab", "bc", status=2).stderr


def test_gaps_stay_visible(ws):
    Trace(host="a").start().work("work", 50).save(ws, "cut", finished=False)
    trace = Trace(host="b", wall=86_400_000).start().work("work", 50).flush().work("more", 50)
    data = bytearray((ws / trace.end().save(ws, "hurt")).read_bytes())
    data[-150] ^= 1
    (ws / "hurt").write_bytes(data)
    assert "cut is unfinished" in ws.tr("merge", "cut", "hurt", "-o", "once").stderr
    ws.tr("merge", "once", simple(ws, "c"), "-o", "twice")
    ws.tr("archive", "--symbols-only", "twice", "-o", "names")
    for name in "twice", "names":
        text = ws.tr("report", name).stdout
        assert "cut (from a) was unfinished" in text and "hurt (from b) was damaged in 1" in text
        info = ws.json("info", name)
        assert [origin["complete"] for origin in info["origins"]] == [False, False, True]
        assert (info["complete"], info["damaged"], info["duration_ns"]) == (False, 1, 250 * MS)


def test_kernel_time_is_hidden_only_where_it_was(ws):
    Trace(host="a", flags=KERNEL_DENIED).start().work("work", 300).end(300, 200).save(ws, "a")
    Trace(host="b").start().work("work", 500).end(100, 400).save(ws, "b")
    assert ws.json("report", "a", "b")["hidden_kernel_ns"] == 200 * MS
    assert "has no samples" not in ws.tr("report", "a", "b").stdout


def test_diff_takes_each_recording_for_a_run(ws):
    sides = {}
    for side, ms, wall in ("old", 100, 0), ("new", 200, 60_000):
        sides[side] = [
            Trace(host=host, wall=wall).start().work("work", ms + more).end().save(ws, side + host)
            for more, host in enumerate("abc")
        ]
        ws.tr("merge", *sides[side], "-o", side)
    diff = ws.json("diff", "old", "new")
    assert diff == ws.json("diff", "--old", *sides["old"], "--new", *sides["new"])
    assert (diff["old_runs"], diff["total"]["verdict"]) == (3, "slower")
    one = ws.json("diff", "--old", *sides["old"], "--new", "new", "--host", "b")
    assert (one["new_runs"], one["total"]["old"], one["total"]["new"]) == (1, 101 * MS, 201 * MS)


@pytest.mark.parametrize(
    "argv, message",
    [
        (["a.dat"], "with -o"),
        (["-o", "out"], "name the traces"),
        (["a.dat", "missing", "-o", "out"], "missing: No such file"),
        (["a.dat", "junk", "-o", "out"], "junk: "),
        (["junk", "a.dat", "-o", "a.dat"], "would replace a.dat"),
    ],
)
def test_mistakes_write_nothing(ws, argv, message):
    before = (ws / simple(ws, "a")).read_bytes()
    (ws / "junk").write_text("This is no trace at all.\n")
    assert message in ws.tr("merge", *argv, status=2).stderr
    assert not (ws / "out").exists() and (ws / "a.dat").read_bytes() == before
