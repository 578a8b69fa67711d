"""Reading time off the CPU: the events off-cpu, cpu-wait and wall."""

import pytest
from expecting import assert_expected
from objects import KERNEL, Embedded, compiled
from trace_builder import MS, Trace


def day(ws, name="tr.dat", *caveats):
    """100 ms of work, 800 ms of naps in four intervals, and 100 ms of waiting for a CPU."""
    trace = Trace(waits=True).start().work("compute", 100)
    for caveat in caveats:
        trace.caveat(*caveat)
    for _ in range(4):
        trace.wait("nap", 200)
    return trace.wait("compute", 100, "cpu-wait").end(user=100).save(ws, name)


def shares(ws, *argv, key="symbol"):
    rows = ws.json("report", *argv)["rows"]
    return {row[key]: row["self_pct"] for row in rows if row["self_pct"]}


def test_shares_go_by_duration(ws):
    day(ws)
    assert shares(ws, "-e", "wall") == {"nap": 80, "compute": 20}
    assert shares(ws, "-e", "off-cpu") == {"nap": 100}
    assert shares(ws, "-e", "cpu-wait") == shares(ws) == {"compute": 100}
    states = {"blocked": 80, "running": 10, "cpu-wait": 10}
    assert shares(ws, "-e", "wall", "--sort", "state", key="state") == states
    assert shares(ws, "--sort", "state", key="state") == states
    assert "80.00%   80.00%  |- nap" in ws.tr("report", "-e", "wall", "-g").stdout
    table = ws.tr("report", "-e", "wall", "--format", "csv").stdout.splitlines()
    assert table[0].endswith("self_ns,total_ns") and table[1].endswith(f",{800 * MS},{800 * MS}")


def test_folded_counts_are_microseconds(ws):
    day(ws)
    assert ws.stacks("-e", "off-cpu") == [(["app", "main", "nap"], 800_000)]
    assert [count for _, count in ws.stacks("-e", "wall")] == [200_000, 800_000]
    assert (["blocked", "app", "main", "nap"], 800_000) in ws.stacks("--sort", "state")
    assert ws.stacks() == [(["app", "main", "compute"], 100)]


def test_a_filter_by_time_clips_waits(ws):
    day(ws)
    assert ws.json("report", "-e", "off-cpu", "--time", "150ms,250ms")["weight"] == 100 * MS
    assert ws.json("report", "-e", "wall", "--time", "850ms,")["weight"] == 150 * MS
    events = ws.events("-e", "wall", "--time", "250ms,550ms")
    found = [(event["time_ns"] // MS - 1000, event["weight"] // MS) for event in events]
    assert found == [(300, 50), (500, 200), (550, 50)]


def test_script_gives_each_part_of_wall_time(ws):
    day(ws)
    assert {event["event"] for event in ws.events("-e", "wall")} == {
        "cpu-clock",
        "off-cpu",
        "cpu-wait",
    }
    assert [event["stack"] for event in ws.events("-e", "off-cpu")] == [["nap", "main"]] * 4


def test_a_plain_report_sums_up_the_waits(ws):
    assert_expected("report-waits.txt", ws.tr("report", day(ws)).stdout)


def test_waits_are_not_held_against_cpu_time(ws):
    Trace(waits=True).start().work("compute", 5).wait("nap", 1).end(user=900).save(ws, "a")
    assert ws.tr("report", "a", "-e", "wall").stdout.count("has no samples") == 1
    assert "has no samples" not in ws.tr("report", "a", "-e", "off-cpu").stdout


@pytest.mark.parametrize("event", ["wall", "off-cpu", "cpu-wait"])
def test_a_trace_without_waits_says_how_to_get_them(ws, event):
    Trace().start().work("compute", 5).end().save(ws, "tr.dat")
    for command in ["report"], ["script"], ["diff", day(ws, "old.dat"), "tr.dat"]:
        assert "record with --off-cpu" in ws.tr(*command, "-e", event, status=2).stderr


def test_caveats_reach_every_reader(ws):
    second = (["the second gap", event] for event in ("off-cpu", "cpu-wait"))
    day(ws, "a.dat", ["the first gap"], *second)
    Trace(host="other", waits=True).start().work("compute", 5).end().save(ws, "b.dat")
    ws.tr("archive", "--symbols-only", "a.dat", "-o", "names.dat")
    ws.tr("merge", "b.dat", "a.dat", "-o", "both.dat")
    for name in "a.dat", "names.dat", "both.dat":
        for text in (
            ws.tr("report", name).stdout,
            ws.tr("report", name, "-e", "wall").stdout,
            ws.tr("info", name).stdout,
            ws.tr("diff", "b.dat", name, "-e", "wall").stderr,
        ):
            assert text.count("the first gap") == text.count("the second gap") == 1
        assert ws.json("report", name)["caveats"] == ["the first gap"]
        assert ws.json("info", name)["caveats"] == [
            {"event": None, "text": "the first gap"},
            {"event": "off-cpu", "text": "the second gap"},
            {"event": "cpu-wait", "text": "the second gap"},
        ]


def verdict(ws, old, new, event="off-cpu"):
    """Each side is a list of runs, and a run is a list of the lengths of its naps."""
    for name, runs in ("old.dat", old), ("new.dat", new):
        trace = Trace(host=name, waits=True)
        for run, naps in enumerate(runs):
            trace.start(10_000 * run, run).work("compute", 20)
            for ms in naps:
                trace.wait("nap", ms)
            trace.end()
        trace.save(ws, name)
    rows = ws.json("diff", "old.dat", "new.dat", "-e", event, "--drift", "0")["rows"]
    return next(row["verdict"] for row in rows if row["symbol"] == "nap")


@pytest.mark.parametrize("event", ["off-cpu", "wall"])
def test_diff_judges_waits_by_their_lengths(ws, event):
    assert verdict(ws, [[100], [101], [99]], [[120], [121], [119]], event) == "slower"
    assert verdict(ws, [[100], [101], [100]], [[100], [100], [101]], event) == "same"
    assert verdict(ws, [[10] * 30], [[20] * 30], event) == "slower"
    assert verdict(ws, [[]] * 4, [[50], [51], [50], [49]], event) == "new"
    # Many short waits make no single long one any surer.
    assert verdict(ws, [[0.01] * 2000 + [100]], [[0.01] * 2000 + [300]], event) == "unsure"
    assert verdict(ws, [[1]] * 5, [[1]] * 4 + [[5000]], event) == "unsure"
    assert verdict(ws, [[]] * 5, [[]] * 4 + [[5000]], event) == "unsure"


def test_waits_count_to_the_function_of_the_program_that_made_them(ws):
    libc, kernel = Embedded("/lib/libc.so.6", "bb"), Embedded("[kernel]", "cc", KERNEL)
    stack = compiled("shares.c").stack("main", "ten")
    stack += libc.stack("usleep", "clock_nanosleep") + kernel.stack("do_nanosleep", "schedule")
    for name, ms in ("old.dat", 10), ("tr.dat", 100):
        trace = Trace(waits=True)
        for run in range(4):
            trace.start(1000 * run, run).wait(stack, ms).wait(stack, ms).end()
        trace.save(ws, name)
    assert shares(ws, "-e", "off-cpu") == {"ten": 100}
    assert "ten > usleep" in ws.tr("report").stdout
    first = ws.json("diff", "old.dat", "tr.dat", "-e", "off-cpu")["rows"][0]
    assert (first["symbol"], first["change_pct"], first["verdict"]) == ("ten", 900, "slower")
