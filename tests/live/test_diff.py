"""tr diff on real recordings. The programs burn set amounts of CPU time, so they are steady."""

import csv
import re

import pytest
from workspace import need_root

SIGNIFICANT = {"slower", "faster", "new", "gone"}


def record(ws, trace, *flags, name="app", options=()):
    """Of user time only: on a busy host the kernel stalls, which would be a real change."""
    ws.compile("versions.c", name, *flags)
    ws.record("-o", trace, "-e", "cpu-clock:u", "-F", 2000, *options, f"./{name}")


def diff(ws, *argv, key="symbol", **more):
    """Without the warnings, which have the names of the files."""
    result = ws.json("diff", *argv, **more)
    del result["warnings"]
    return result, {row[key]: row for row in reversed(result["rows"])}


def changed(result, key="symbol"):
    return [(row[key], row["verdict"]) for row in result["rows"] if row["verdict"] in SIGNIFICANT]


def test_edit_rebuild_record_and_diff(ws):
    record(ws, "tr.dat")
    record(ws, "tr.dat", "-DRENDER=400", "-DREORDERED")
    (ws / "app").unlink()
    result, rows = diff(ws)
    assert changed(result) == [("render", "slower")]
    assert result["rows"][0]["dso"] == "app"
    assert rows["render"]["old"] == pytest.approx(100e6, rel=0.15)
    assert rows["render"]["ci_low_pct"] < 300 < rows["render"]["ci_high_pct"]
    assert rows["render"]["path"][-2:] == ["main", "render"]
    assert result["total"]["verdict"] == "slower"
    assert rows["parse"]["verdict"] == "unsure"

    text = ws.tr("diff").stdout
    assert re.match(r"The new one is slower: CPU time a run went from 2\d\d ms to 5\d\d ms", text)
    assert "variation between runs was not measured" in text
    assert "15% is allowed for drift" in text
    assert "mostly by main > render" in text


def test_twice_as_slow_at_another_rate(ws):
    ws.compile("shares.c", "shares")
    ws.record("-o", "old.dat", "-e", "cpu-clock:u", "-F", 4000, "./shares", 300)
    ws.record("-o", "new.dat", "-e", "cpu-clock:u", "-F", 499, "./shares", 600)
    result, rows = diff(ws, "old.dat", "new.dat")
    assert result["total"]["change_pct"] == pytest.approx(100, abs=15)
    assert result["total"]["verdict"] == rows["sixty"]["verdict"] == "slower"
    ws.tr("diff", "old.dat", "new.dat", "--fail-over", "5%", status=1)
    ws.tr("diff", "old.dat", "new.dat", "--fail-over", "150%")
    assert "passes" in ws.tr("diff", "new.dat", "old.dat", "--fail-over", "5%").stdout

    result, rows = diff(ws, "old.dat", "new.dat", "--per", "share")
    assert changed(result) == []
    assert rows["sixty"]["new"] == pytest.approx(60, abs=5)
    result, _ = diff(ws, "old.dat", "new.dat", "--per", "second")
    durations = [ws.json("info", name)["duration_ns"] for name in ["old.dat", "new.dat"]]
    assert result["total"]["new"] == pytest.approx(600e6 / durations[1] * 1e9, rel=0.15)
    assert result["total"]["old"] == pytest.approx(300e6 / durations[0] * 1e9, rel=0.15)


def test_thirty_percent_shows_without_interleaving(ws):
    record(ws, "old.dat", "-DPARSE=200", options=["--repeat", 5])
    record(ws, "new.dat", "-DPARSE=260", options=["--repeat", 5])
    result, _ = diff(ws, "old.dat", "new.dat")
    assert (result["old_runs"], result["interleaved"], result["drift_pct"]) == (5, False, 15)
    assert changed(result) == [("parse", "slower")]
    assert changed(diff(ws, "old.dat", "new.dat", "--drift", "40")[0]) == []
    # The total is within the gate, and the function fails it only if it adds enough to matter.
    gate = ["diff", "old.dat", "new.dat", "--fail-over", "24"]
    assert "slower, FAILS" in ws.tr(*gate, status=1).stdout
    ws.tr(*gate, "--fail-share", "25")


def test_run_interleaves_two_commands(ws):
    ws.compile("versions.c", "app")
    ws.compile("versions.c", "app2", "-DSHARED_BY_RENDER=60")
    commands = ["echo old >>log; echo noise; ./app", "echo new >>log; ./app2"]
    result, rows = diff(ws, "--run", *commands, "--repeat", 4, "--warmup", 1, "--keep", "kept")
    assert (ws / "log").read_text().split() == "old new new old old new new old old new".split()
    assert (result["new_runs"], result["interleaved"], result["drift_pct"]) == (4, True, 0)
    assert changed(result) == [("shared", "slower")]
    assert rows["shared"]["path"][-3:] == ["main", "render", "shared"]

    kept = ["kept/old.dat", "kept/new.dat"]
    assert diff(ws, *kept)[0] == result
    assert diff(ws, *kept, "--threshold", 20)[1]["parse"]["verdict"] == "same"
    assert diff(ws, *kept, "--threshold", 1)[1]["parse"]["verdict"] == "unsure"
    _, rows = diff(ws, *kept, "--children")
    assert rows["render"]["verdict"] == rows["main"]["verdict"] == "slower"
    assert changed(diff(ws, *kept, "--sort", "dso")[0], "dso") == [("app2", "slower")]
    assert changed(diff(ws, *kept, "--sort", "comm")[0], "comm") == [("app2", "slower")]


def test_a_command_that_fails_is_not_compared(ws):
    result = ws.tr("diff", "--run", "true", "exit 3", status=2)
    assert "the new command ended with status 3" in result.stderr and not result.stdout
    result = ws.tr("diff", "--run", "true", "exit 3", "--ignore-failure", "--repeat", 2)
    assert "the new command's trace: the command ended with status 3" in result.stderr
    assert not list(ws.path.glob("*.dat"))


def test_separate_files_and_bundles(ws):
    for run in "abc":
        record(ws, f"old-{run}.dat", "-g", "-DPARSE=50", "-DRENDER=30")
        record(ws, f"new-{run}.dat", "-g", "-DPARSE=150", "-DRENDER=30")
    sides = ["--old", "old-a.dat", "old-b.dat", "old-c.dat"]
    sides += ["--new", "new-a.dat", "new-b.dat", "new-c.dat"]
    result, _ = diff(ws, *sides)
    assert (result["old_runs"], result["new_runs"], result["interleaved"]) == (3, 3, True)
    assert changed(result) == [("parse", "slower")]
    line = (ws / "versions.c").read_text().splitlines().index("\tSPIN(PARSE);") + 1
    by_line, _ = diff(ws, *sides, "--sort", "srcline")
    assert changed(by_line, "srcline") == [(f"versions.c:{line}", "slower")]

    plain, _ = diff(ws, "old-a.dat", "new-a.dat")
    ws.tr("archive", "old-a.dat", "-o", "old.tar.zst")
    ws.tr("archive", "new-a.dat", "--symbols-only", "-o", "new.small")
    (ws / "app").unlink()
    assert diff(ws, "old.tar.zst", "new.small", env={"HOME": "/nonexistent"})[0] == plain


def test_functions_that_come_and_go(ws):
    record(ws, "plain.dat")
    record(ws, "first.dat", "-DEXTRA=first", "-DEXTRA_MS=300")
    record(ws, "second.dat", "-DEXTRA=second", "-DEXTRA_MS=300")
    result, rows = diff(ws, "plain.dat", "first.dat", "--fail-over", 200, status=1)
    assert changed(result) == [("first", "new")]
    assert (rows["first"]["old"], rows["first"]["change_pct"]) == (0, None)
    renamed, _ = diff(ws, "first.dat", "second.dat", "--fail-over", 5)
    assert sorted(changed(renamed)) == [("first", "gone"), ("second", "new")]


@pytest.mark.parametrize("debug", ["-g", "-g0"])
def test_inlining_in_one_build_is_no_change(ws, debug):
    record(ws, "old.dat", debug, "-DHELPER=KEEP")
    record(ws, "new.dat", debug, "-DHELPER=inline __attribute__((always_inline))")
    for pair in [("old.dat", "new.dat"), ("new.dat", "old.dat")]:
        result, rows = diff(ws, *pair)
        assert changed(result) == []
        assert rows["helper" if debug == "-g" else "host"]["new"] > 170e6
        assert rows["host"].get("with_inlined_callees", False) == (debug == "-g0")


def unit(function, ms, label=""):
    name = f'__asm__("{label}")' if label else ""
    return (
        f'#include "spin.h"\nKEEP static void work(void) {name};\n'
        f"static void work(void) {{ SPIN({ms}); }}\nvoid {function}(void) {{ work(); }}\n"
    )


def record_units(ws, trace, library, units, *flags):
    for name, text in units.items():
        (ws / name).write_text(text)
    (ws / "main.c").write_text("void a(void), b(void);\nint main(void) { a(); b(); }\n")
    first, *rest = units
    ws.compile(first, library, *rest, "-shared", "-fPIC", *flags)
    ws.compile("main.c", "app", f"./{library}")
    ws.record("-o", trace, "-F", 2000, "./app")


def test_namesakes_stay_apart_across_library_versions(ws):
    record_units(ws, "old.dat", "libw.so.1.2", {"a.c": unit("a", 100), "b.c": unit("b", 400)})
    record_units(ws, "new.dat", "libw.so.1.3", {"b.c": unit("b", 100), "a.c": unit("a", 400)})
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
    idle = "void b(void) {}\n"
    record_units(ws, "old.dat", "libold.so", {"v1.c": unit("a", 100, old) + idle})
    record_units(ws, "new.dat", "libnew.so", {"v2.c": unit("a", 100, new) + idle})
    result, _ = diff(ws, "old.dat", "new.dat")
    (row,) = [row for row in result["rows"] if re.fullmatch("(app::)?work", row["symbol"])]
    assert min(row["old"], row["new"]) > 80e6 and changed(result) == []


def test_unnamed_code_is_compared_by_file_unless_the_build_is_the_same(ws):
    record(ws, "old.dat", "-s")
    record(ws, "again.dat", "-s")
    record(ws, "new.dat", "-s", "-DREORDERED", "-DPARSE=300")
    record(ws, "named.dat")
    result, _ = diff(ws, "old.dat", "new.dat")
    assert changed(result) == [("[unnamed code in app]", "slower")]
    assert not any(row["symbol"].startswith("app+") for row in result["rows"])
    _, rows = diff(ws, "old.dat", "again.dat")
    assert sum(name.startswith("app+0x") and row["old"] > 30e6 for name, row in rows.items()) == 3
    result, rows = diff(ws, "old.dat", "named.dat")
    assert changed(result) == [] and rows["[all code in app]"]["new"] > 200e6


def test_formats(ws):
    record(ws, "tr.dat")
    record(ws, "tr.dat", "-DPARSE=250")
    result, rows = diff(ws)
    table = list(csv.DictReader(ws.tr("diff", "--format", "csv").stdout.splitlines()))
    assert [row["symbol"] for row in table] == ["[total]", *(r["symbol"] for r in result["rows"])]
    assert float(table[1]["change_pct"]) == pytest.approx(rows["parse"]["change_pct"], abs=1e-3)
    lines = ws.tr("diff", "--format", "markdown").stdout.splitlines()
    assert lines[0].startswith("**The new one is slower**")
    cells = [line.split(" | ") for line in lines if line.startswith("| ")]
    assert {len(row) for row in cells} == {6}
    assert cells[1][4] == "slower" and cells[1][5].startswith("`parse`")


def test_what_cannot_be_compared(ws):
    record(ws, "clock.dat", options=["--no-store"])
    ws.record("-o", "faults.dat", "-e", "page-faults", "./app")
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

    whole = (ws / "clock.dat").read_bytes()
    (ws / "cut.dat").write_bytes(whole[:-10])
    assert "cut.dat: the trace is unfinished" in ws.tr("diff", "clock.dat", "cut.dat").stderr
    (ws / "app").unlink()
    result = ws.tr("diff", "clock.dat", "clock.dat", env={"HOME": "/nonexistent"})
    assert "app: the file that ran was not found" in result.stderr


def test_another_cpu_model_is_warned_of(ws):
    need_root()
    record(ws, "here.dat")
    (ws / "cpuinfo").write_text("model name\t: Imaginary 9000\n")
    script = (
        'mount --bind cpuinfo /proc/cpuinfo && exec "$0" record -e cpu-clock:u -o there.dat ./app'
    )
    if ws.run("unshare", "-m", "sh", "-c", script, ws.trtool, status=None).returncode:
        pytest.skip("mount namespaces are not allowed here")
    assert "there.dat has 'Imaginary 9000'" in ws.tr("diff", "here.dat", "there.dat").stderr


def test_lost_samples_are_warned_of(ws):
    ws.compile("shares.c", "shares")
    ws.record("-F", 4000, "sh", "-c", "kill -STOP $PPID; ./shares 400; kill -CONT $PPID")
    said = ws.tr("diff", "tr.dat", "tr.dat").stderr
    assert re.search(r"tr.dat: [\d,]+ samples of cpu-clock \(.*\) lost", said)


@pytest.mark.parametrize(
    "option",
    ["--start-on=a:b", "--call-graph=fp", "--no-store", "--mark-wait", "--ignore-failure"],
)
def test_options_for_recording_need_run(ws, option):
    assert "need --run" in ws.tr("diff", option, "a", "b", status=2).stderr


@pytest.mark.parametrize("per", ["run", "second", "share"])
def test_traces_with_no_samples(ws, per):
    ws.record("-o", "none.dat", "-F", 1, "true")
    ws.compile("shares.c", "shares")
    ws.record("-o", "some.dat", "./shares", 50)
    for pair in [("none.dat", "none.dat"), ("none.dat", "some.dat"), ("some.dat", "none.dat")]:
        for form in ("text", "json", "csv", "markdown"):
            text = ws.tr("diff", *pair, "--per", per, "--format", form).stdout
            assert text and not re.search(r"\b(nan|inf)\b", text)
    result = ws.tr("diff", "none.dat", "none.dat", "--per", per, "--format", "json")
    assert "nothing to compare" in result.stderr


def test_children_need_stacks_on_both_sides(ws):
    ws.record("--call-graph", "none", "true")
    ws.record("true")
    assert "--children needs" in ws.tr("diff", "--children").stderr
    assert "--children needs" not in ws.tr("diff").stderr
