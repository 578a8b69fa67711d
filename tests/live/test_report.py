"""Reading: names, the options and formats of report, script and info, and files that are none."""

import csv
import os
import re
import subprocess
import tempfile
from pathlib import Path

import pytest
from workspace import PROGRAMS, Workspace, need

SOURCES = PROGRAMS / "record"


@pytest.fixture(scope="module")
def family():
    """One trace, for the tests that only read."""
    with tempfile.TemporaryDirectory(prefix="tr-test-") as path:
        ws = Workspace(Path(path).resolve())
        ws.run("gcc", "-O2", "-g", "-pthread", SOURCES / "family.c", "-o", "family")
        ws.compile("shares.c", "shares", "-g")
        ws.record("-e", "cpu-clock:u", "./family", "./shares", 600)
        ws.all = ws.events()
        yield ws


def table(text):
    """The rows of a text report, as lists of cells."""
    return [re.split(r"\s\s+", line.strip()) for line in re.findall(r"^ *\d.*", text, re.M)]


def test_header_and_table(family):
    text = family.tr("report").stdout
    assert text.startswith("# ./family ./shares 600\n")
    assert re.search(rf"# [\d.]+ m?s, {len(family.all):,} samples of cpu-clock:u at 999 Hz", text)
    row = family.rows()["sixty"]
    own, total, *rest = table(text)[0]
    assert rest == [str(row["self_samples"]), "shares", "sixty"]
    for cell, samples in [(own, row["self_samples"]), (total, row["total_samples"])]:
        assert re.fullmatch(r"\d+\.\d\d%", cell)
        assert float(cell[:-1]) == pytest.approx(100 * samples / len(family.all), abs=0.005001)


def test_json_counts_are_those_of_the_samples(family):
    report = family.json("report")
    assert (report["event"], report["samples"]) == ("cpu-clock:u", len(family.all))
    assert sum(row["self_samples"] for row in report["rows"]) == len(family.all)
    for name in ["sixty", "in_thread", "main"]:
        rows = [row for row in report["rows"] if row["symbol"] == name]
        stacks = [event["stack"] for event in family.all if name in event["stack"]]
        assert sum(row["total_samples"] for row in rows) == len(stacks)
        assert sum(row["self_samples"] for row in rows) == sum(s[0] == name for s in stacks)
        share = sum(row["total_pct"] for row in rows)
        assert share == pytest.approx(100 * len(stacks) / len(family.all), abs=0.01)


def test_csv_and_folded_agree_with_the_rest(family):
    lines = csv.DictReader(family.tr("report", "--format", "csv").stdout.splitlines())
    keys = ["symbol", "dso", "self_samples", "total_samples"]
    rows = family.json("report")["rows"]
    assert [[line[k] for k in keys] for line in lines] == [[str(r[k]) for k in keys] for r in rows]
    unfolded = [frames for frames, count in family.stacks() for _ in range(count)]
    assert sorted(unfolded) == sorted([e["comm"], *e["stack"][::-1]] for e in family.all)


def test_children_orders_by_total_and_lists_callers(family):
    rows = table(family.tr("report", "--children").stdout)
    totals = [float(row[1][:-1]) for row in rows]
    assert totals == sorted(totals, reverse=True) and ["0", "shares", "main"] in [
        row[2:] for row in rows
    ]
    assert "0" not in [row[2] for row in table(family.tr("report").stdout)]


@pytest.mark.parametrize("keys", ["comm", "pid", "tid", "cpu", "pid,comm"])
def test_sort_by_who_ran(family, keys):
    names = keys.split(",")
    rows = family.json("report", "--sort", keys)["rows"]
    assert len(table(family.tr("report", "-s", keys).stdout)) == len(rows)
    assert sum(row["self_samples"] for row in rows) == len(family.all)
    for row in rows:
        count = sum(all(event[name] == row[name] for name in names) for event in family.all)
        assert row["self_samples"] == row["total_samples"] == count


def test_sort_by_dso(family):
    rows = family.json("report", "--sort", "dso")["rows"]
    assert [row["dso"] for row in rows[:2]] == ["shares", "family"]


def tree(ws, *argv):
    lines = re.findall(r"^ *\d.*", ws.tr("report", "-s", "symbol", *argv).stdout, re.M)
    return [re.sub(r"^[ \d.%]*", "", line) for line in lines]


def test_trees(family):
    chosen = ["--comm", "shares", "--percent-limit", 5]
    down = tree(family, "-g", "-S", "main", *chosen)
    assert down == ["main", "|- sixty", "|- thirty", "`- ten"]
    assert tree(family, "-g", "caller", *chosen)[0] == "_start"
    up = tree(family, "-g", "callee", "-S", "thirty", *chosen)
    assert up[:2] == ["thirty", "main"] and up[-1] == "_start"


def test_filters_by_thread(family):
    worker = next(event for event in family.all if event["comm"] == "worker")
    for option, key in [("--pid", "pid"), ("--tid", "tid"), ("--cpu", "cpu"), ("--comm", "comm")]:
        wanted = [event for event in family.all if event[key] == worker[key]]
        assert family.events(option, worker[key]) == wanted
        assert family.json("report", option, worker[key])["samples"] == len(wanted)
    assert {event["comm"] for event in family.events("-c", "w*,shares")} == {"worker", "shares"}
    assert "0 of them" in family.tr("report", "--comm", "nobody").stdout


def test_filters_by_code(family):
    assert set(family.rows("--symbols", "t*ty,sixty")) == {"thirty", "sixty"}
    assert family.rows("-S", "sixty")["sixty"] == family.rows()["sixty"]
    assert {row["dso"] for row in family.json("report", "--dsos", "fam*")["rows"]} == {"family"}
    assert family.events("-S", "ten") == [e for e in family.all if "ten" in e["stack"]]
    assert "No frame is in" in family.tr("report", "-S", "absent").stdout


def test_filter_by_time(family):
    first, last = (family.all[index]["time_ns"] for index in [100, 200])
    printed = ",".join(f"{time // 10**9}.{time % 10**9:09}" for time in [first, last])
    assert family.events("--time", printed) == family.all[100:200]
    early, late = (family.events("--time", span) for span in [",150ms", "0.15s,"])
    assert late and early + late == family.all
    assert family.json("report", "--time", "150ms,")["samples"] == len(late)


def test_percent_limit(family):
    text = family.tr("report", "--percent-limit", 30).stdout
    assert [row[-1] for row in table(text)] == ["sixty"] and "more under 30%" in text
    assert [frames[-1] for frames, _ in family.stacks("--percent-limit", 30)] == ["sixty"]


def test_script_is_in_time_order(family):
    events = family.events("--show-task-events", "--show-mmap-events")
    times = [event["time_ns"] for event in events]
    assert times == sorted(times) and [event for event in events if "stack" in event] == family.all
    assert {"fork", "comm", "exit", "mmap3"} <= {event["event"] for event in events}
    assert all({"time_ns", "pid", "tid", "comm", "event"} <= set(event) for event in events)


def test_script_text(family):
    blocks = family.tr("script", "-S", "ten", "--lines").stdout.split("\n\n")[:-1]
    assert len(blocks) == family.rows()["ten"]["total_samples"]
    head = r"shares (\d+)/\1 \[\d+\] \d+\.\d{9}: 1001001 cpu-clock:u:\n"
    assert all(re.match(head, block) for block in blocks)
    assert re.search(r"\t +[0-9a-f]+ ten at \S*shares.c:\d+ \(/\S*/shares\)\n.* main ", blocks[0])
    assert len(family.tr("script", "-G").stdout.splitlines()) == len(family.all)


def test_info(family):
    info = family.json("info")
    assert info["format_version"] == 1 and info["complete"] and info["markers"] == []
    assert (info["samples"], info["marks"], info["lost"]) == (len(family.all), 0, 0)
    assert info["cut_stacks"] == sum(event["stack"][-1] == "[cut]" for event in family.all)
    (binary,) = [each for each in info["binaries"] if each["path"] == str(family / "shares")]
    assert binary["build_id"] in family.run("readelf", "-n", "shares").stdout
    assert binary["mtime_ns"] == (family / "shares").stat().st_mtime_ns
    assert binary["matched_by"] == "build-id" and Path(binary["resolved_path"]).exists()
    assert "./family ./shares 600" in family.tr("info").stdout


def on_terminal(ws, *argv, **env):
    master, slave = os.openpty()
    env = {"TERM": "xterm", "NO_COLOR": "", "PAGER": "sed s/^/paged:/", **env}
    output = b""
    with subprocess.Popen([ws.trtool, *argv], **ws.options(env, stdout=slave)) as process:
        os.close(slave)
        try:
            while chunk := os.read(master, 65536):
                output += chunk
        except OSError:
            pass  # Linux's way to say that the other side has closed
    os.close(master)
    assert process.returncode == 0
    return b"\033[" in output, b"paged:" in output, b"sixty" in output


def test_colour_and_pager_only_on_a_terminal(family):
    assert on_terminal(family, "report") == (True, True, True)
    assert on_terminal(family, "report", "--no-pager", NO_COLOR="1") == (False, False, True)
    assert on_terminal(family, "report", "--color", "never", TR_PAGER="") == (False, False, True)
    assert on_terminal(family, "report", "--format", "json") == (False, False, True)
    piped = family.tr("report", env={"PAGER": "echo paged", "TERM": "xterm"}).stdout
    assert "\033" not in piped and "paged" not in piped
    assert "\033[" in family.tr("report", "--color=always").stdout


def test_pager_that_quits_early_is_no_failure(family):
    assert on_terminal(family, "script", PAGER="true") == (False, False, False)


def test_failed_output_is_noticed(family):
    with open("/dev/full", "w") as full:
        assert "No space left" in family.tr("report", stdout=full, status=2).stderr


@pytest.mark.parametrize(
    "argv, message",
    [
        (["--sort", "size"], "not one of"),
        (["--format", "xml"], "not one of"),
        (["--time", "2s,1s"], "ends before"),
        (["--pid", "x"], "list of numbers"),
        (["--percent-limit"], "needs a value"),
        (["--childern"], "did you mean --children"),
        (["-g", "--format", "json"], "folded"),
        (["-", "-i", "-"], "more than once"),
    ],
)
def test_mistakes(family, argv, message):
    result = family.tr("report", *argv, status=2)
    assert message in result.stderr and result.stderr.count("\n") == 1 and not result.stdout


@pytest.mark.parametrize("command", ["report", "script", "info"])
@pytest.mark.parametrize(
    "content, cause",
    [
        (None, "No such file"),
        ("directory", "directory"),
        (b"", "empty"),
        (b"some text, and more than a header of it\n" * 9, "not a"),
        (b"\x17\x08\x44tracing6\0" + bytes(99), "trace-cmd"),
        (b"PERFILE2" + bytes(99), "perf"),
    ],
    ids=["missing", "directory", "empty", "text", "trace-cmd", "perf"],
)
def test_what_is_no_trace_gets_one_line(ws, command, content, cause):
    if content == "directory":
        (ws / "x").mkdir()
    elif content is not None:
        (ws / "x").write_bytes(content)
    result = ws.tr(command, "x", status=2)
    assert re.fullmatch(f"tr: x: .*{cause}.*\n", result.stderr) and not result.stdout


def test_odd_names_break_no_format(ws):
    name = 'a;b,"c\n\033[1m'
    ws.compile("shares.c", name)
    ws.record(f"./{name}", 50)
    assert ws.rows()["sixty"]["dso"] == name and ws.events("-S", "sixty")[0]["comm"] == name
    assert all(frames[1] == "_start" for frames, _ in ws.stacks("-S", "sixty"))
    for argv in [["report"], ["report", "-g", "-s", "comm,dso"], ["script"], ["info"]]:
        assert "\033" not in ws.tr(*argv).stdout


def test_stripped_file_is_grouped_by_unwind_table(ws):
    ws.compile("shares.c", "full", "-rdynamic")
    ws.run("strip", "full", "-o", "shares")
    ws.record("./shares", 300)
    symbols = ws.run("nm", "full").stdout
    starts = [re.search(f"0*(\\w+) t {name}\n", symbols)[1] for name in ["sixty", "thirty", "ten"]]
    rows = [row for row in ws.json("report")["rows"] if row["dso"] == "shares"]
    assert [row["symbol"] for row in rows[:3]] == [f"shares+0x{start}" for start in starts]
    assert ws.rows()["main"]["total_pct"] > 90


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_inlines_lines_and_namesakes(ws, compiler):
    need(compiler, "g++")
    ws.run(compiler, "-O2", "-g", SOURCES / "namesakes.cc", SOURCES / "twin.c", "-o", "app")
    ws.record("-e", "cpu-clock:u", "./app")
    tails = [frames[-3:] for frames, _ in ws.stacks()]
    assert ["main", "host", "folded_in"] in tails
    assert "shop::till<int, char>::ring" in ws.rows("-S", "shop::till<int, char>::ring")
    assert "folded_in" not in ws.rows("--no-inline")
    rows = ws.json("report")["rows"]
    for name, details in [
        ("twin", ["namesakes.cc", "twin.c"]),
        ("shop::price", ["(double)", "(int)"]),
    ]:
        assert [row["detail"] for row in rows if row["symbol"] == name] == details
    text = ws.tr("report").stdout
    assert "twin [twin.c]" in text and "shop::price(int)" in text
    source = (SOURCES / "namesakes.cc").read_text()
    line = source[: source.index("the hot line")].count("\n") + 1
    hottest = ws.json("report", "--sort", "srcline", "-S", "folded_in")["rows"][0]
    assert hottest["srcline"] == f"namesakes.cc:{line}"


@pytest.mark.parametrize("flags", [[], ["-Csymbol-mangling-version=v0"]])
def test_rust_names(ws, flags):
    need("rustc")
    ws.run("rustc", "-O", *flags, SOURCES / "busy.rs", env={"HOME": str(Path.home())})
    ws.record("-e", "cpu-clock:u", "./busy")
    frames, _ = max(ws.stacks("--no-inline"), key=lambda pair: pair[1])
    assert frames[1] == "_start" and frames[-2] == "busy::main"
    assert re.fullmatch("<?busy::engine::Wheel>?::turn", frames[-1])
