"""tr diff: its verdicts and formats, and how it pairs the functions of real builds."""

import csv
import re

import pytest
from expecting import assert_expected
from objects import Binary, Embedded, compiled, keep_in_store
from trace_builder import COUNT, MS, NO_STACKS, Trace
from workspace import PROGRAMS

SIGNIFICANT = {"slower", "faster", "new", "gone"}
USUAL = {"parse": 100, "parse;shared": 40, "render": 100}
HOUR = 3_600_000


def version(*flags, name="app"):
    return compiled("versions.c", *flags, name=name)


def write(ws, name, program=None, costs=USUAL, starts=(0,), comm="app", **more):
    """`costs` may be pairs, for stacks that are no strings. Each start is that of a run."""
    trace = Trace(program, command=[f"./{comm}"], directory=ws.path, **more).thread(7, comm)
    for run, start in enumerate(starts):
        trace.start(start, run)
        for stack, ms in costs.items() if isinstance(costs, dict) else costs:
            trace.work(stack, ms)
        trace.end()
    return trace.save(ws, name)


def diff(ws, *argv, key="symbol", **more):
    """Without the warnings, which have the names of the files."""
    result = ws.json("diff", *argv, **more)
    del result["warnings"]
    return result, {row[key]: row for row in reversed(result["rows"])}


def changed(result, key="symbol"):
    return [(row[key], row["verdict"]) for row in result["rows"] if row["verdict"] in SIGNIFICANT]


def costs_of(rows):
    return {name: (row["old"] / MS, row["new"] / MS) for name, row in rows.items()}


@pytest.mark.parametrize("form", ["text", "json", "csv", "markdown"])
def test_edit_rebuild_and_diff(ws, form):
    for name, flags, render in ("tr.dat.old", [], 100), ("tr.dat", ["-DREORDERED"], 400):
        app = version(*flags).copy_to(ws / "app")
        write(ws, name, app, {**USUAL, "render": render})
        keep_in_store(ws, app)
    (ws / "app").unlink()
    result = ws.tr("diff", "--format", form)
    assert_expected(f"diff.{form}", result.stdout + result.stderr)


def test_twice_as_slow_at_another_rate(ws):
    write(ws, "old.dat", costs={"sixty": 180, "thirty": 90, "ten": 30}, period=0.25)
    write(ws, "new.dat", costs={"sixty": 360, "thirty": 180, "ten": 60}, period=2)
    result, rows = diff(ws, "old.dat", "new.dat")
    assert result["total"]["change_pct"] == 100
    assert result["total"]["verdict"] == rows["sixty"]["verdict"] == "slower"
    ws.tr("diff", "old.dat", "new.dat", "--fail-over", "5%", status=1)
    ws.tr("diff", "old.dat", "new.dat", "--fail-over", "150%")
    assert "passes" in ws.tr("diff", "new.dat", "old.dat", "--fail-over", "5%").stdout

    result, rows = diff(ws, "old.dat", "new.dat", "--per", "share")
    assert changed(result) == [] and rows["sixty"]["old"] == rows["sixty"]["new"] == 60
    result, _ = diff(ws, "old.dat", "new.dat", "--per", "second")
    assert result["total"]["old"] == result["total"]["new"] == 1000 * MS


def test_thirty_percent_shows_without_interleaving(ws):
    for name, ms, wall in ("old.dat", 200, 0), ("new.dat", 260, HOUR):
        write(ws, name, None, {**USUAL, "parse": ms}, range(0, 5000, 1000), wall=wall, period=0.5)
    result, _ = diff(ws, "old.dat", "new.dat")
    assert (result["old_runs"], result["interleaved"], result["drift_pct"]) == (5, False, 15)
    assert changed(result) == [("parse", "slower")]
    assert changed(diff(ws, "old.dat", "new.dat", "--drift", "40")[0]) == []
    # The total is within the gate, and the function fails it only if it adds enough to matter.
    gate = ["diff", "old.dat", "new.dat", "--fail-over", "24"]
    assert "slower, FAILS" in ws.tr(*gate, status=1).stdout
    ws.tr(*gate, "--fail-share", "25")


def test_interleaved_runs_of_two_programs(ws):
    new, grown = version("-DREORDERED", name="app2"), {**USUAL, "render;shared": 60}
    sides = [
        write(ws, "old.dat", version(), USUAL, [0, 3000, 4000, 7000], period=0.25),
        write(ws, "new.dat", new, grown, [1000, 2000, 5000, 6000], "app2", period=0.25),
    ]
    result, rows = diff(ws, *sides)
    assert (result["new_runs"], result["interleaved"], result["drift_pct"]) == (4, True, 0)
    assert changed(result) == [("shared", "slower")]
    assert rows["shared"]["path"] == ["main", "render", "shared"]
    assert diff(ws, *sides, "--threshold", 20)[1]["parse"]["verdict"] == "same"
    assert diff(ws, *sides, "--threshold", 1)[1]["parse"]["verdict"] == "unsure"
    _, rows = diff(ws, *sides, "--children")
    assert rows["render"]["verdict"] == rows["main"]["verdict"] == "slower"
    assert changed(diff(ws, *sides, "--sort", "dso")[0], "dso") == [("app2", "slower")]
    assert changed(diff(ws, *sides, "--sort", "comm")[0], "comm") == [("app2", "slower")]


def test_separate_files_and_bundles(ws):
    sides = []
    for turn, (side, flags, ms) in enumerate([("old", [], 50), ("new", ["-DREORDERED"], 150)]):
        app = version("-g", *flags).copy_to(ws / "app")
        keep_in_store(ws, app)
        costs = [([app.call("main", "parse"), app.at("parse", line="parsing")], ms), ("render", 70)]
        sides.append(f"--{side}")
        for run in range(3):
            sides.append(write(ws, f"{side}{run}", app, costs, wall=2000 * run + 1000 * turn))
    result, _ = diff(ws, *sides)
    assert (result["old_runs"], result["new_runs"], result["interleaved"]) == (3, 3, True)
    assert changed(result) == [("parse", "slower")]
    line = (PROGRAMS / "versions.c").read_text().partition("parsing")[0].count("\n") + 1
    by_line, _ = diff(ws, *sides, "--sort", "srcline")
    assert changed(by_line, "srcline") == [(f"versions.c:{line}", "slower")]

    plain, _ = diff(ws, "old0", "new0")
    ws.tr("archive", "old0", "-o", "old.tar.zst")
    ws.tr("archive", "new0", "--symbols-only", "-o", "new.small")
    (ws / "app").unlink()
    assert diff(ws, "old.tar.zst", "new.small", env={"HOME": "/nonexistent"})[0] == plain


def test_functions_that_come_and_go(ws):
    write(ws, "plain.dat", version())
    for name in "first", "second":
        write(ws, f"{name}.dat", version(f"-DEXTRA={name}"), {**USUAL, name: 300})
    result, rows = diff(ws, "plain.dat", "first.dat", "--fail-over", 200, status=1)
    assert changed(result) == [("first", "new")]
    assert (rows["first"]["old"], rows["first"]["change_pct"]) == (0, None)
    renamed, _ = diff(ws, "first.dat", "second.dat", "--fail-over", 5)
    assert sorted(changed(renamed)) == [("first", "gone"), ("second", "new")]


@pytest.mark.parametrize("has_dwarf", [True, False])
def test_inlining_in_one_build_is_no_change(ws, has_dwarf):
    for name, how in ("old", "KEEP"), ("new", "inline __attribute__((always_inline))"):
        app = version("-g", f"-DHELPER={how}").copy_to(ws / name / "app")
        if not has_dwarf:
            ws.run("strip", "--strip-debug", app.file)
        main = app.call("main", "host")
        helper = "host;helper" if how == "KEEP" else [main, app.at("host", line="helping")]
        costs = [*USUAL.items(), ([main, app.at("host", line="hosting")], 20), (helper, 200)]
        write(ws, f"{name}.dat", app, costs)
    expected = {"host": (20, 20), "helper": (200, 200)} if has_dwarf else {"host": (220, 220)}
    for pair in [("old.dat", "new.dat"), ("new.dat", "old.dat")]:
        result, rows = diff(ws, *pair)
        assert changed(result) == [] and expected.items() <= costs_of(rows).items()
        assert rows["host"].get("with_inlined_callees", False) != has_dwarf


def library(ws, name, units, symbol="work"):
    """Each unit is a file, and a function there that calls its own private `symbol`."""
    for file, function in units.items():
        (ws / file).write_text(
            f'#include "spin.h"\nKEEP static void work(void) __asm__("{symbol}");\n'
            f"static void work(void) {{}}\nKEEP void {function}(void) {{ work(); }}\n"
        )
    first, *rest = units
    return Binary(ws.compile(first, name, *rest, "-shared", "-fPIC", "-nostdlib"))


def test_namesakes_stay_apart_across_library_versions(ws):
    for trace, name, order in ("old.dat", "libw.so.1.2", "ab"), ("new.dat", "libw.so.1.3", "ba"):
        code = library(ws, name, {f"{function}.c": function for function in order})
        stacks = [[code.call(f), code.at("work", nth=nth)] for nth, f in enumerate(order)]
        write(ws, trace, costs=zip(stacks, [100, 400]))
    result, _ = diff(ws, "old.dat", "new.dat")
    assert sorted(changed(result)) == [("work", "faster"), ("work", "slower")]
    verdicts = {row["detail"]: (row["verdict"], row["dso"]) for row in result["rows"][:2]}
    assert verdicts == {"a.c": ("slower", "libw.so.1.3"), "b.c": ("faster", "libw.so.1.3")}


@pytest.mark.parametrize(
    "old, new",
    [
        ("work.constprop.0", "work.isra.0.part.1"),
        ("work.lto_priv.0", "work.llvm.12345"),
        ("work", "work.cold"),
        ("_ZN3app4work17h0123456789abcdefE", "_ZN3app4work17hfedcba9876543210E"),
    ],
)
def test_clones_pair_across_a_renamed_file_and_library(ws, old, new):
    for side, symbol in ("old", old), ("new", new):
        code = library(ws, f"lib{side}.so", {f"{side}.c": "a"}, symbol)
        write(ws, f"{side}.dat", costs=[(code.stack("a", symbol), 100)])
    result, rows = diff(ws, "old.dat", "new.dat")
    assert costs_of(rows) == {"app::work" if "_ZN" in old else "work": (100, 100)}
    assert changed(result) == []


def test_unnamed_code_is_compared_by_file_unless_the_build_is_the_same(ws):
    old, new = version().copy_to(ws / "old/app"), version("-DREORDERED").copy_to(ws / "new/app")
    ws.run("strip", old.file, new.file)
    write(ws, "old.dat", old)
    write(ws, "again.dat", old)
    write(ws, "new.dat", new, {**USUAL, "parse": 400})
    write(ws, "named.dat", version("-DEXTRA=first"))
    result, rows = diff(ws, "old.dat", "new.dat")
    assert changed(result) == [("[unnamed code in app]", "slower")]
    assert costs_of(rows) == {"[unnamed code in app]": (240, 540)}
    assert costs_of(diff(ws, "old.dat", "again.dat")[1]) == {
        f"app+{old.addresses(stack.split(';')[-1]).start:#x}": (ms, ms)
        for stack, ms in USUAL.items()
    }
    result, rows = diff(ws, "old.dat", "named.dat")
    assert changed(result) == [] and costs_of(rows) == {"[all code in app]": (240, 240)}


CLOSURE = "_ZN4main28_$u7b$$u7b$closure$u7d$$u7d$17h{}23456789abcdefE"


@pytest.mark.parametrize(
    "old, new, symbol",
    [
        (["a", "b"], ["a\tb"], "a | b"),
        (["a\tb", "c\td"], ["b\tc\td", "a"], "b | c | d"),
        (
            [CLOSURE.format(n) for n in [10, 11]],
            [CLOSURE.format(n) for n in [20, 21]],
            "main::{{closure}}",
        ),
    ],
)
def test_what_builds_group_otherwise_is_compared_as_a_whole(ws, old, new, symbol):
    for file, build_id, names in [("old.dat", "aa", old), ("new.dat", "bb", new)]:
        write(ws, file, Embedded(build_id=build_id), dict.fromkeys(names, 400 // len(names)))
    rows = ws.json("diff", "old.dat", "new.dat")["rows"]
    assert [(row["symbol"], row["old"], row["new"]) for row in rows] == [(symbol, 400e6, 400e6)]


def test_csv_has_the_rows_of_json(ws):
    write(ws, "tr.dat.old")
    write(ws, "tr.dat", costs={**USUAL, "parse": 250})
    table = csv.DictReader(ws.tr("diff", "--format", "csv").stdout.splitlines())
    result, _ = diff(ws)
    rows = [{"symbol": "[total]", **result["total"]}, *result["rows"]]
    assert [(row["symbol"], float(row["change_pct"])) for row in table] == [
        (row["symbol"], row["change_pct"]) for row in rows
    ]


def test_what_cannot_be_compared(ws):
    write(ws, "clock.dat")
    Trace(event="page-faults", unit=COUNT).start().skip(1).sample("a").end().save(ws, "faults.dat")
    for argv, cause in [
        (["clock.dat", "faults.dat"], "different events cannot be compared"),
        ([], "tr.dat.old: No such file"),
        (["clock.dat"], "name two traces"),
        (["--old", "clock.dat"], "--old and --new go together"),
        (["clock.dat", "clock.dat", "--repeat", 3], "need --run"),
        (["--run", "./app"], "two commands"),
        (["--fail-over", "much"], "not a percentage"),
    ]:
        result = ws.tr("diff", *argv, status=2)
        assert cause in result.stderr and result.stderr.count("\n") == 1


def test_what_weakens_a_comparison_is_warned_of(ws):
    write(ws, "sound", cpu_model="Real 1")
    write(ws, "there", cpu_model="Imaginary 9000")
    write(ws, "gone", version().copy_to(ws / "app"))
    (ws / "app").unlink()
    (ws / "cut").write_bytes((ws / "sound").read_bytes()[:-10])
    Trace().start().work("parse", 100).lose(1900).end().save(ws, "lossy")
    Trace().start().work("parse", 100).end(status=3).save(ws, "failed")
    for name, warning in {
        "there": "there has 'Imaginary 9000'",
        "gone": "app: the file that ran was not found",
        "cut": "cut: the trace is unfinished",
        "lossy": "lossy: 1,900 samples of cpu-clock (95.0%) lost",
        "failed": "failed: the command ended with status 3",
    }.items():
        assert warning in ws.tr("diff", "sound", name).stderr


@pytest.mark.parametrize(
    "option",
    ["--start-on=a:b", "--call-graph=fp", "--no-store", "--mark-wait", "--ignore-failure"],
)
def test_options_for_recording_need_run(ws, option):
    assert "need --run" in ws.tr("diff", option, "a", "b", status=2).stderr


@pytest.mark.parametrize("per", ["run", "second", "share"])
def test_traces_with_no_samples(ws, per):
    Trace(period=1000).start().skip(1).end(user=1).save(ws, "none.dat")
    Trace().start().work("parse", 50).end(user=50).save(ws, "some.dat")
    for pair in [("none.dat", "none.dat"), ("none.dat", "some.dat"), ("some.dat", "none.dat")]:
        for form in ("text", "json", "csv", "markdown"):
            text = ws.tr("diff", *pair, "--per", per, "--format", form).stdout
            assert text and not re.search(r"\b(nan|inf)\b", text)
    result = ws.tr("diff", "none.dat", "none.dat", "--per", per, "--format", "json")
    assert "nothing to compare" in result.stderr


def test_children_need_stacks_on_both_sides(ws):
    write(ws, "tr.dat.old", costs={"": 10}, call_graph=NO_STACKS)
    write(ws, "tr.dat")
    assert "--children needs" in ws.tr("diff", "--children").stderr
    assert "--children needs" not in ws.tr("diff").stderr
