"""What tr diff makes of odd runs, and of time that was unseen, lost or stolen."""

import csv
import shlex

import pytest
from objects import FILE, KERNEL, Embedded, compiled
from trace_builder import KERNEL_DENIED, MS, NO_KERNEL, Trace

SIGNIFICANT = {"slower", "faster", "new", "gone"}
STEADY = {"parse": 150, "sort": 100, "print": 100, "hash": 50}


def write(ws, name, costs, runs=1, unseen=0, system=0, stolen=0, lost=0, kind=FILE, **more):
    """Sides are an hour apart, so they are never interleaved."""
    trace = Trace(Embedded(kind=kind), wall=3_600_000 * name.startswith("new"), **more)
    for run in range(runs):
        trace.start(run * 20_000, run)
        for stack, ms in costs.items():
            trace.work(stack, ms)
        cpu = sum(costs.values()) + unseen + system + lost - stolen
        trace.lose(lost).usage(cpu, stolen).end(cpu - system, system)
    return trace.save(ws, name)


def verdicts(ws, *argv):
    result = ws.json("diff", "old", "new", *argv)
    rows = [{"symbol": "[total]", **result["total"]}, *result["rows"]]
    return {row["symbol"]: row["verdict"] for row in rows if row["verdict"] in SIGNIFICANT}


@pytest.mark.parametrize("scale", [1, 20])
@pytest.mark.parametrize(
    "odd",
    [
        {"parse": 225},
        {"hash": 95},
        {"parse": 290, "sort": 150, "print": 130, "hash": 65},
        {"parse": 110, "sort": 160},
        {"compare": 30},
    ],
)
def test_what_real_programs_do_by_chance_takes_several_runs(ws, odd, scale):
    for runs in [1, 5]:
        write(ws, "old", {name: scale * ms for name, ms in STEADY.items()}, runs)
        write(ws, "new", {name: scale * ms for name, ms in {**STEADY, **odd}.items()}, runs)
        assert bool(verdicts(ws)) == (runs > 1)


@pytest.mark.parametrize("pace", [0.8, 1, 1.25])
def test_a_tripled_eighth_is_found_in_one_run(ws, pace):
    write(ws, "old", STEADY)
    write(ws, "new", {name: round(pace * ms) for name, ms in {**STEADY, "hash": 150}.items()})
    found = verdicts(ws)
    found.pop("[total]", None)
    assert found == {"hash": "slower"}
    ws.tr("diff", "old", "new", "--fail-over", 20, status=1)
    assert ws.json("diff", "new", "old")["rows"][0]["verdict"] == "faster"


def test_a_doubling_of_everything_is_found_in_one_run(ws):
    write(ws, "old", STEADY)
    write(ws, "new", {name: 2 * ms for name, ms in STEADY.items()})
    assert {"[total]", "parse", "sort", "print"} <= set(verdicts(ws))


def test_a_lone_run_is_doubted_beside_many(ws):
    write(ws, "old", STEADY, runs=10)
    write(ws, "new", {**STEADY, "parse": 225})
    assert verdicts(ws) == {}


def test_the_cost_of_fresh_pages_is_erratic(ws):
    write(ws, "old", STEADY, kind=KERNEL)
    for stack, ms, is_found in [
        ("handle_mm_fault;clear", 150, False),
        ("handle_mm_fault;clear", 600, True),
        ("do_read;clear", 150, True),
    ]:
        write(ws, "new", {**STEADY, stack: ms}, kind=KERNEL)
        assert ("clear" in verdicts(ws)) == is_found


def test_unseen_time_is_a_row_and_counts_in_the_total(ws):
    write(ws, "old", {"fork": 20}, runs=3, unseen=100)
    write(ws, "new", {"fork": 20}, runs=3, unseen=400)
    result = ws.json("diff", "old", "new", "--fail-over", 20, status=1)
    assert (result["total"]["old"], result["total"]["new"]) == (120 * MS, 420 * MS)
    first = result["rows"][0]
    assert (first["symbol"], first["old"], first["new"]) == ("[unseen]", 100 * MS, 400 * MS)
    assert verdicts(ws) == {"[total]": "slower", "[unseen]": "slower"}
    gap = "new: 1.20 s of CPU time (95.2%) has no samples"
    assert result["warnings"][1].startswith(gap)
    assert gap in ws.tr("diff", "old", "new", "--format", "markdown").stdout
    table = csv.DictReader(ws.tr("diff", "old", "new", "--format", "csv").stdout.splitlines())
    assert [row["symbol"] for row in table] == ["[total]", "[unseen]", "fork"]
    for key in ["dso", "comm", "srcline"]:
        assert ws.json("diff", "old", "new", "--sort", key)["rows"][0]["new"] == 400 * MS
    shares = ws.json("diff", "old", "new", "--per", "share")["rows"]
    assert sum(row["new"] for row in shares) == pytest.approx(100, abs=0.01)

    report = ws.json("report", "new")
    assert report["unseen_ns"] == 1200 * MS and report["gaps"] == [result["warnings"][1][5:]]
    assert ws.json("info", "new")["events"][0]["unseen_ns"] == 1200 * MS
    ws.tr("merge", "old", "new", "-o", "both")
    assert ws.json("report", "both")["unseen_ns"] == 1500 * MS


def test_time_that_the_kernel_hid_counts_too(ws):
    write(ws, "old", STEADY, runs=3, system=100, flags=KERNEL_DENIED)
    write(ws, "new", STEADY, runs=3, system=600, flags=KERNEL_DENIED)
    assert verdicts(ws) == {"[total]": "slower", "[unseen]": "slower"}
    assert "1.80 s of CPU time (60.0%) was in the kernel" in ws.tr("diff", "old", "new").stderr


def test_time_that_was_left_out_by_choice_does_not(ws):
    write(ws, "old", STEADY, runs=3, system=100, flags=NO_KERNEL)
    write(ws, "new", STEADY, runs=3, system=600, flags=NO_KERNEL)
    assert ws.json("diff", "old", "new")["total"]["new"] == 400 * MS


@pytest.mark.parametrize("gap", ["unseen", "lost"])
def test_time_that_only_one_side_saw_is_no_change(ws, gap):
    write(ws, "old", {**STEADY, "parse": 10}, runs=3, **{gap: 140})
    write(ws, "new", STEADY, runs=3)
    assert verdicts(ws) == {}
    assert ws.json("diff", "new", "old", "--fail-over", 5)["gate"] == "passed"
    if gap == "lost":
        assert verdicts(ws, "--comm", "app") == {}


def test_samples_are_not_held_against_cpu_time(ws):
    write(ws, "old", STEADY, runs=3, unseen=800)
    Trace().start().work("parse", 400).end().save(ws, "new")
    result = ws.json("diff", "old", "new")
    assert result["total"]["old"] == result["total"]["new"] == 400 * MS
    assert "has no samples" in result["warnings"][0]


def test_stolen_time_is_blamed_on_no_function(ws):
    write(ws, "old", STEADY, runs=3)
    write(ws, "new", {**STEADY, "hash": 250}, runs=3, stolen=200)
    result = ws.json("diff", "old", "new")
    assert result["total"]["new"] == 400 * MS and verdicts(ws) == {}
    assert "the host stole 600 ms" in result["warnings"][0]
    write(ws, "new", {**STEADY, "hash": 250}, runs=3, stolen=20)
    assert verdicts(ws)["hash"] == "slower"


def test_unsure_comes_with_the_command_that_settles_it(ws):
    write(ws, "old", STEADY, command=["./it's", "20"], directory="/a b")
    write(ws, "new", STEADY, command=["sh", "-c", "app | cat"], directory=ws.path)
    command = ws.json("diff", "old", "new", "--children")["settle_with"]
    assert ws.tr("diff", "old", "new", "--children").stdout.endswith(f"settle it: {command}\n")
    markdown = ws.tr("diff", "old", "new", "--children", "--format", "markdown").stdout
    assert markdown.endswith(f"\n\n    {command}\n")
    words = shlex.split(command)
    assert words[:3] == ["tr", "diff", "--run"] and words[5::2] == ["--repeat", "--children"]
    assert shlex.split(words[3]) == ["cd", "/a b", "&&", "./it's", "20"]
    assert shlex.split(words[4]) == ["sh", "-c", "app | cat"]


def test_the_advice_does_not_compare_a_rebuilt_program_with_itself(ws):
    for name, flags in ("tr.dat.old", []), ("tr.dat", ["-O1"]):
        app = compiled("shares.c", *flags).mapped_as(ws / "app")
        trace = Trace(app, command=["./app", "20"], directory=ws.path)
        trace.start().work("sixty", 20).end().save(ws, name)
    assert ws.json("diff")["settle_with"].startswith("tr diff --run 'OLD COMMAND' './app 20' ")


def test_the_advice_asks_the_same_question(ws):
    options = "--no-inline --comms 'a*' --comms b --threshold 1 --fail-over 20 --fail-share 3"
    write(ws, "old", STEADY)
    write(ws, "new", STEADY)
    assert ws.json("diff", "old", "new", *shlex.split(options))["settle_with"].endswith(options)
