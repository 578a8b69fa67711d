"""tr diff on heaps: bytes, their intervals, and the gate."""

import csv
import random

import pytest
from trace_builder import FORGOTTEN, Trace

KIB, MIB = 1 << 10, 1 << 20
STRIDE = 64 * KIB
SIGNIFICANT = {"slower", "faster", "new", "gone"}
EVENTS = ["alloc", "peak", "leak"]


def sampled(trace, stack, count, stride=STRIDE):
    for _ in range(count):
        trace.alloc(stack, 64, stride)
    return trace


def heap(exact={}, samples={}, stride=STRIDE, **more):
    trace = Trace(heap=True, **more).start().work("spin", 10)
    for stack, size in exact.items():
        trace.alloc(stack, size)
    for stack, count in samples.items():
        sampled(trace, stack, count, stride)
    return trace.skip(10)


def save(ws, old, new):
    old.end().save(ws, "old")
    new.end().save(ws, "new")


def pair(ws, old, new, **more):
    """Two recordings, each given as the arguments of heap()."""
    save(ws, heap(*old, **more), heap(*new, wall=3_600_000, **more))


def compare(ws, event, *argv, status=0):
    result = ws.json("diff", "old", "new", "-e", event, *argv, status=status)
    return {"[total]": result["total"], **{row["symbol"]: row for row in result["rows"]}}


def verdicts(ws, event, *argv):
    rows = compare(ws, event, *argv).items()
    return {name: row["verdict"] for name, row in rows if row["verdict"] in SIGNIFICANT}


def gate(ws, event, *argv):
    done = ws.tr("diff", "old", "new", "-e", event, "--fail-over", 5, *argv, status=None)
    return done.returncode


@pytest.mark.parametrize("event", EVENTS)
def test_exact_bytes_have_no_margin(ws, event):
    pair(ws, [{"table": MIB, "cache": MIB}], [{"table": MIB, "cache": MIB + 128 * KIB}])
    rows = compare(ws, event)
    cache = rows["cache"]
    assert (cache["old"], cache["new"], cache["verdict"]) == (MIB, MIB + 128 * KIB, "slower")
    assert cache["ci_low_pct"] == cache["change_pct"] == cache["ci_high_pct"] == 12.5
    assert (rows["table"]["verdict"], rows["[total]"]["verdict"]) == ("same", "slower")
    assert (gate(ws, event), gate(ws, event, "--fail-over", 13)) == (1, 0)


def test_every_format_has_bytes(ws):
    pair(ws, [{"cache": MIB}], [{"cache": 3 * MIB}], cpu_model="any")
    argv = "diff", "old", "new", "-e", "peak"
    for form in ["text", "markdown"]:
        done = ws.tr(*argv, "--format", form)
        assert "the heap at its peak went from 1.0 MiB to 3.0 MiB, +200.0%" in done.stdout
        assert " more " in done.stdout and not done.stderr
        assert not any(word in done.stdout for word in ["slower", "drift", "CPU", "unseen"])
    result = ws.json(*argv)
    assert (result["event"], result["unit"], result["drift_pct"]) == ("peak", "bytes", 0)
    total = next(csv.DictReader(ws.tr(*argv, "--format", "csv").stdout.splitlines()))
    assert float(total["new"]) == 3 * MIB


@pytest.mark.parametrize("old, new", [({"name": 10}, {"name": 11}), ({}, {"name": 1})])
def test_one_byte_fails_no_gate(ws, old, new):
    pair(ws, [old], [new])
    assert gate(ws, "leak") == gate(ws, "leak", "--fail-over", 0) == 0


def test_a_first_leak_fails_the_gate(ws):
    save(ws, heap({"buffer": 100}).free("buffer"), heap({"buffer": 100}, wall=5000))
    assert verdicts(ws, "leak") == {"[total]": "slower", "buffer": "new"}
    assert (gate(ws, "leak"), gate(ws, "alloc")) == (1, 0)


def test_a_row_without_samples_may_hold_something(ws):
    for count, found in [(3, None), (40, "new")]:
        pair(ws, [{}, {"base": 100}], [{}, {"base": 100, "drip": count}])
        assert verdicts(ws, "leak").get("drip") == found
    # Nor does it help that the other side is exact.
    new = heap(samples={"base": 100}, stride=64, wall=5000)
    save(ws, heap(samples={"base": 1}), sampled(new, "drip", 1000, 64))
    assert verdicts(ws, "leak") == {}


def test_large_blocks_are_exact_among_sampled_ones(ws):
    pair(ws, [{"table": STRIDE}, {"rest": 5}], [{"table": 2 * STRIDE}, {"rest": 5}])
    assert verdicts(ws, "leak") == {"table": "slower"}


def test_small_blocks_may_hide_beside_a_large_one(ws):
    new = sampled(heap({"table": STRIDE}, wall=5000), "table", 1000, 64)
    save(ws, heap({"table": STRIDE}, {"rest": 1}), new)
    assert verdicts(ws, "leak") == {}


@pytest.mark.parametrize("strides", [(STRIDE, STRIDE), (STRIDE, 8 * KIB), (8 * KIB, STRIDE)])
def test_intervals_hold_the_truth(ws, strides):
    """Each of 200 rows has grown by half, and has from 2 to 60 samples at the larger stride."""
    chance = random.Random(1)
    sizes = {f"f{i}": chance.uniform(2, 40) * STRIDE for i in range(200)}

    def draw(stride, factor, **more):
        def poisson(mean):
            count = 0
            while (mean := mean - chance.expovariate(1)) > 0:
                count += 1
            return count

        counts = {name: poisson(factor * size / stride) for name, size in sizes.items()}
        return heap(samples=counts, stride=stride, **more)

    save(ws, draw(strides[0], 1), draw(strides[1], 1.5, wall=5000))
    rows = compare(ws, "leak")
    held = [r["ci_low_pct"] <= 50 <= (r["ci_high_pct"] or 50) for r in rows.values()]
    assert 0.93 <= sum(held) / len(held) < 1
    assert rows["[total]"]["verdict"] == "slower"
    save(ws, draw(strides[0], 1), draw(strides[1], 1, wall=5000))
    assert verdicts(ws, "leak") == {}


def test_the_spread_of_runs_counts(ws):
    def runs(sizes, **more):
        trace = Trace(heap=True, **more)
        for run, size in enumerate(sizes):
            trace.start(100 * run, run).alloc("queue", size * KIB).skip(10).leave().end()
        return trace

    runs([100, 160, 70]).save(ws, "old")
    runs([180, 90, 150], wall=5000).save(ws, "new")
    total = compare(ws, "peak")["[total]"]
    assert (total["old"], total["new"], total["verdict"]) == (110 * KIB, 140 * KIB, "unsure")
    assert "-e peak" in ws.json("diff", "old", "new", "-e", "peak")["settle_with"]
    runs([400, 460, 370], wall=5000).save(ws, "new")
    assert gate(ws, "peak") == 1


def test_runs_that_agree_show_more_than_their_samples(ws):
    for runs, found in [(2, {}), (3, {"[total]": "slower", "cache": "slower"})]:
        for name, count in [("old", 100), ("new", 110)]:
            trace = Trace(heap=True, wall=count * 1000)
            for run in range(runs):
                trace.start(100 * run, run)
                for _ in range(count):
                    sampled(sampled(trace, "cache", 1), "garbage", 1).free("garbage")
                trace.skip(10).leave().end()
            trace.save(ws, name)
        assert verdicts(ws, "leak") == found


def test_a_peak_that_has_only_moved_passes(ws):
    def phases(second, **more):
        trace = heap({"load": 1000 * KIB, "save": 100 * KIB}, **more).free("load")
        return trace.skip(1).alloc("save", second * KIB).skip(1)

    save(ws, phases(999), phases(1001, wall=5000))
    assert gate(ws, "peak") == 0
    save(ws, phases(999), phases(1100, wall=5000))
    assert gate(ws, "peak") == 1


def rotate(ws, gap=0, replaced=0, added=40, ms=1000):
    """A service with a thousand sampled blocks, and its next file."""
    old = heap(samples={"cache": 1000}).at(1000)
    new = Trace(heap=True).start(1000 + gap).restate(old).skip(1)
    for _ in range(replaced):
        new.free("cache")
    save(ws, old, sampled(new, "cache", replaced + added).at(1000 + gap + ms))


def test_consecutive_files_share_their_errors(ws):
    rotate(ws)
    cache = compare(ws, "leak", "--threshold", 1)["cache"]
    assert cache["verdict"] == "slower" and 2 < cache["ci_low_pct"] < 4 < cache["ci_high_pct"] < 6
    backwards = ws.json("diff", "new", "old", "-e", "leak", "--threshold", 1)
    assert backwards["total"]["verdict"] == "faster"


@pytest.mark.parametrize("how", [dict(replaced=1000), dict(gap=5000)])
def test_blocks_that_may_be_others_share_nothing(ws, how):
    rotate(ws, **how)
    result = ws.json("diff", "old", "new", "-e", "leak", "--threshold", 1)
    assert result["total"]["verdict"] == "unsure" and result["settle_with"] is None
    text = ws.tr("diff", "old", "new", "-e", "leak").stdout
    assert ("not consecutive" in text) == ("gap" in how)


def test_pieces_of_a_service_are_compared_by_their_rates(ws):
    rotate(ws, added=3000, ms=3000)
    result = ws.json("diff", "old", "new", "-e", "alloc", "--fail-over", 5)
    assert (result["per"], result["total"]["change_pct"]) == ("second", 0)
    assert compare(ws, "alloc", "--per", "run")["[total]"]["change_pct"] == 200
    refused = ws.tr("diff", "old", "new", "-e", "leak", "--per", "second", status=2)
    assert "live at one moment" in refused.stderr


@pytest.mark.parametrize("blind", [["old"], ["new"], ["old", "new"]])
def test_an_unseen_heap_passes_no_gate(ws, blind):
    for name, wall in [("old", 0), ("new", 5000)]:
        trace = heap({"table": KIB if name in blind else MIB}, wall=wall)
        if name in blind:
            trace.caveat("app has an allocator of its own", "alloc")
        trace.end().save(ws, name)
    for event in EVENTS:
        assert verdicts(ws, event) == {}
        result = ws.json("diff", "old", "new", "-e", event, "--fail-over", 5, status=2)
        assert result["gate"] == "undecided"
    done = ws.tr("diff", "old", "new", "-e", "peak", "--fail-over", 5, status=2)
    assert "not all of the heap could be seen" in done.stderr
    assert "The total is" not in done.stdout
    assert gate(ws, "cpu-clock") == 0


def test_lost_records_pass_no_gate(ws):
    both = {"table": MIB, "drip": MIB}
    save(ws, heap(both), heap(both, wall=5000).free("drip", FORGOTTEN))
    assert (gate(ws, "leak"), gate(ws, "alloc"), verdicts(ws, "leak")) == (2, 0, {})
    save(ws, heap(both).free("drip", FORGOTTEN), heap(both, wall=5000))
    assert gate(ws, "leak") == 0
    save(ws, heap(both), heap(both, wall=5000).lose(1, "alloc"))
    assert [gate(ws, event) for event in EVENTS] == [2, 2, 2]
    heap(both, wall=5000).save(ws, "new", finished=False)
    assert gate(ws, "leak") == 2
    heap({"table": 9 * MIB}, wall=5000).lose(1, "alloc").end().save(ws, "new")
    assert gate(ws, "leak") == 1


def test_both_sides_need_a_heap(ws):
    save(ws, heap({"table": MIB}), Trace(wall=5000).start().work("spin", 10))
    done = ws.tr("diff", "old", "new", "-e", "leak", "--fail-over", 5, status=2)
    assert "new has no heap profile" in done.stderr
    assert "heap" not in ws.tr("diff", "old", "new").stdout


def test_a_plain_diff_leads_to_the_heap(ws):
    save(ws, heap({"table": MIB}).free("table"), heap({"table": 2 * MIB}, wall=5000))
    text = ws.tr("diff", "old", "new").stdout
    assert "alloc 1.0 MiB to 2.0 MiB, peak 1.0 MiB to 2.0 MiB, leak 0 B to 2.0 MiB" in text
    assert "--event" in text


@pytest.mark.parametrize("event", ["cpu-clock", "leak"])
def test_a_filter_that_leaves_nothing_passes_no_gate(ws, event):
    pair(ws, [{"table": MIB}], [{"table": MIB}])
    assert (gate(ws, event, "--comms", "app"), gate(ws, event, "--comms", "typo")) == (0, 2)
    ws.tr("diff", "old", "new", "-e", event, "--comms", "typo")
