"""Samples that several samplers took, some of which weigh several periods."""

import pytest
from trace_builder import AGENT, PERF, PTRACE, Trace


@pytest.fixture
def mixed(ws):
    trace = Trace(hz=1000, sampler=PERF).start().work("native", 100)
    trace.work("script", 200, periods=4, sampler=AGENT).work(
        "static", 100, periods=2, sampler=PTRACE
    )
    trace.end().save(ws)


def weights(ws, *argv):
    rows = ws.json("report", "--sort", "sampler", *argv)["rows"]
    return {row["sampler"]: row["self_weight"] // 10**6 for row in rows}


def test_the_samplers_and_the_rate_are_told(ws, mixed):
    for command in "report", "info":
        text = ws.tr(command).stdout
        assert "at 500 Hz of the 1,000 asked" in text
        assert "by perf events (25.0%), by the agent (50.0%), by ptrace (25.0%)\n" in text
    for event in ws.json("report"), ws.json("info")["events"][0]:
        assert (event["frequency"], event["reached_frequency"]) == (1000, 500)
        counts = {each["sampler"]: each["samples"] for each in event["samplers"]}
        assert counts == {"perf": 100, "agent": 50, "ptrace": 50}


@pytest.mark.parametrize("sampler, line", [(PERF, None), (AGENT, "# Sampled by the agent")])
def test_one_sampler_at_its_full_rate(ws, sampler, line):
    Trace(hz=1000, sampler=sampler).start().work("f", 10).end().save(ws)
    lines = ws.tr("report").stdout.splitlines()
    assert "at 1,000 Hz (" in lines[1] and (lines[2] or None) == line


def test_shares_go_by_weight(ws, mixed):
    assert ws.rows()["script"]["self_pct"] == 50
    assert weights(ws) == {"perf": 100, "agent": 200, "ptrace": 100}
    assert ws.stacks("--sort", "sampler") == [
        (["perf", "app", "main", "native"], 100),
        (["agent", "app", "main", "script"], 200),
        (["ptrace", "app", "main", "static"], 100),
    ]
    assert {(event["sampler"], event["stack"][0]) for event in ws.events()} == {
        ("perf", "native"),
        ("agent", "script"),
        ("ptrace", "static"),
    }


def test_a_merge_gives_no_sampler_to_samples_that_had_none(ws, mixed):
    Trace(host="there", hz=1000).start().work("f", 7).end().save(ws, "old.dat")
    assert weights(ws, "tr.dat", "old.dat")["unknown"] == 7


def test_a_sampler_of_a_later_version_is_unknown(ws):
    Trace(sampler=77).start().work("f", 3).work("f", 4, sampler=78).end().save(ws)
    assert weights(ws) == {"unknown": 7}


def test_lost_samples_weigh_what_the_others_do(ws):
    Trace().start().work("f", 400, periods=4).lose(100).usage(800).end(user=800).save(ws)
    assert ws.json("report")["unseen_ns"] == 0


def test_diff_is_less_sure_of_fewer_and_heavier_samples(ws):
    def width(periods):
        for name in "old.dat", "new.dat":
            trace = Trace().start().work("light", 800)
            trace.work("heavy", 800, periods=periods).end().save(ws, name)
        rows = ws.json("diff", "old.dat", "new.dat")["rows"]
        (row,) = (row for row in rows if row["symbol"] == "heavy")
        return row["ci_high_pct"]

    assert width(1) < width(4) < width(16)
