"""Reading: names, the options and formats of report, script and info, and files that are none."""

import re
import subprocess

import pytest
from expecting import assert_expected
from objects import Binary, Embedded, compiled
from terminal import on_terminal
from trace_builder import CUT, NO_KERNEL, Trace
from workspace import PROGRAMS, need


def shares():
    return compiled("shares.c", "-g", name="shares")


@pytest.fixture(scope="module")
def family(module_ws):
    """A process, its thread and its child, side by side on three CPUs; and then an exec."""
    ws, libc = module_ws, Embedded("/lib/libc.so.6", "bb")
    app = compiled("record/family.c", "-g", "-pthread", name="family")

    def stack(program, function):
        start = [program.call("_start"), libc.at("__libc_start_main")]
        return start + program.stack("main", function)

    command = ["./family", "./shares", "600"]
    trace = Trace(command=command, event="cpu-clock:u", flags=NO_KERNEL, hz=1000).start()
    trace.rename("family", is_exec=True).map(app).work(stack(app, "in_main"), 120)
    trace.at(0.25).fork(8, "worker", cpu=1)
    trace.work([libc.at("start_thread"), app.at("in_thread")], 100).exit()
    trace.at(0.5).thread(7, "family").fork(9, pid=9, cpu=2).work(stack(app, "in_child"), 80).exit()
    trace.at(120).thread(7, pid=7).rename("shares", is_exec=True).map(shares())
    for function, ms in ("sixty", 360), ("thirty", 180), ("ten", 60):
        trace.work(stack(shares(), function), ms)
    trace.work(libc.stack("memcpy"), 95).work(libc.stack("qsort"), 5, end=CUT).exit().end().save(ws)
    ws.all = ws.events()
    return ws


@pytest.mark.parametrize(
    "name, options",
    [
        ("report.txt", ""),
        ("report.json", "--format json"),
        ("report.csv", "--format csv"),
        ("report.folded", "--format folded"),
        ("report-children.txt", "--children"),
        ("report-by-dso.txt", "--sort dso"),
        ("report-by-thread.txt", "--sort pid,tid,comm,cpu"),
        ("report-callers.txt", "-g caller"),
        ("report-callees.txt", "-g callee -S thirty"),
        ("report-tree.txt", "-g -S main --comm shares"),
        ("report-limit.txt", "--percent-limit 30"),
    ],
)
def test_the_whole_output(family, name, options):
    result = family.tr("report", *options.split())
    assert_expected(name, result.stdout + result.stderr)


def table(text):
    """The rows of a text report, as lists of cells."""
    return [re.split(r"\s\s+", line.strip()) for line in re.findall(r"^ *\d.*", text, re.M)]


def test_folded_agrees_with_script(family):
    unfolded = [frames for frames, count in family.stacks() for _ in range(count)]
    assert sorted(unfolded) == sorted([e["comm"], *e["stack"][::-1]] for e in family.all)


@pytest.mark.parametrize("keys", ["comm", "pid", "tid", "cpu", "pid,comm"])
def test_sort_by_who_ran(family, keys):
    names = keys.split(",")
    rows = family.json("report", "--sort", keys)["rows"]
    assert len(table(family.tr("report", "-s", keys).stdout)) == len(rows)
    assert sum(row["self_samples"] for row in rows) == len(family.all)
    for row in rows:
        count = sum(all(event[name] == row[name] for name in names) for event in family.all)
        assert row["self_samples"] == row["total_samples"] == count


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


def test_the_percent_limit_holds_for_folded_stacks(family):
    assert [frames[-1] for frames, _ in family.stacks("--percent-limit", 30)] == ["sixty"]


def test_script_is_in_time_order(family):
    events = family.events("--show-task-events", "--show-mmap-events")
    times = [event["time_ns"] for event in events]
    assert times == sorted(times) and [event for event in events if "stack" in event] == family.all
    assert {"fork", "comm", "exit", "mmap3"} <= {event["event"] for event in events}
    assert all({"time_ns", "pid", "tid", "comm", "event"} <= set(event) for event in events)


def test_script_text(family):
    blocks = family.tr("script", "-S", "ten", "--lines").stdout.split("\n\n")[:-1]
    assert [block.partition("\n")[0] for block in blocks] == [
        f"shares 7/7 [000] 1.{ms}000000: 1000000 cpu-clock:u:" for ms in range(661, 721)
    ]
    assert re.search(r"\t +[0-9a-f]+ ten at \S*shares.c:\d+ \(/\S*/shares\)\n.* main ", blocks[0])
    assert len(family.tr("script", "-G").stdout.splitlines()) == len(family.all)


def test_info(family):
    info = family.json("info")
    assert info["format_version"] == 1 and info["complete"] and info["markers"] == []
    assert (info["samples"], info["marks"], info["lost"]) == (1000, 0, 0)
    assert info["cut_stacks"] == 5
    (binary,) = [each for each in info["binaries"] if each["path"] == str(shares().path)]
    assert binary["build_id"] in family.run("readelf", "-n", shares().file).stdout
    assert binary["mtime_ns"] == shares().file.stat().st_mtime_ns
    assert binary["matched_by"] == "build-id" and binary["resolved_path"] == binary["path"]
    assert "./family ./shares 600" in family.tr("info").stdout


def shown(ws, *argv, **env):
    """Whether a terminal gets colour, a pager, and the report."""
    env = {"TERM": "xterm", "NO_COLOR": "", "PAGER": "sed s/^/paged:/", **env}
    text = on_terminal(ws, "stdout", *argv, env=env)
    return "\033[" in text, "paged:" in text, "sixty" in text


def test_colour_and_pager_only_on_a_terminal(family):
    assert shown(family, "report") == (True, True, True)
    assert shown(family, "report", "--no-pager", NO_COLOR="1") == (False, False, True)
    assert shown(family, "report", "--color", "never", TR_PAGER="") == (False, False, True)
    assert shown(family, "report", "--format", "json") == (False, False, True)
    piped = family.tr("report", env={"PAGER": "echo paged", "TERM": "xterm"}).stdout
    assert "\033" not in piped and "paged" not in piped
    assert "\033[" in family.tr("report", "--color=always").stdout


def test_pager_that_quits_early_is_no_failure(family):
    assert shown(family, "script", PAGER="true") == (False, False, False)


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
    Trace(shares().copy_to(ws / name)).thread(7, name).start().work("sixty", 5).end().save(ws)
    assert ws.rows()["sixty"]["dso"] == name and ws.events("-S", "sixty")[0]["comm"] == name
    assert [frames[1:] for frames, _ in ws.stacks()] == [["main", "sixty"]]
    for argv in [["report"], ["report", "-g", "-s", "comm,dso"], ["script"], ["info"]]:
        assert "\033" not in ws.tr(*argv).stdout


def test_stripped_file_is_grouped_by_unwind_table(ws):
    app = compiled("shares.c", "-rdynamic").copy_to(ws / "shares")
    ws.run("strip", "shares")
    trace, expected = Trace().start(), {}
    for function, ms in ("sixty", 30), ("thirty", 15), ("ten", 5):
        for offset in 0, -1:
            trace.work([app.call("main", function), app.at(function, offset)], ms)
        expected[f"shares+{app.addresses(function).start:#x}"] = 2 * ms
    trace.end().save(ws)
    assert {name: row["total_pct"] for name, row in ws.rows().items()} == {"main": 100, **expected}


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_inlines_lines_and_namesakes(ws, compiler):
    need(compiler, "g++")
    app = compiled("record/namesakes.cc", "-g", PROGRAMS / "record/twin.c", compiler=compiler)
    trace = Trace(app).start().work("_ZN4shop5priceEi", 30).work("_ZN4shop5priceEd", 90)
    trace.work("_ZN4shop4tillIicE4ringEv", 40)
    trace.work([app.call("main", "_ZL4hostv"), app.at("_ZL4hostv", line="the hot line")], 40)
    twins = [app.frame(addresses.start) for name, addresses in app.symbols() if "twin" in name]
    trace.work(twins[:1], 90).work(twins[1:], 30).end().save(ws)
    assert (["app", "main", "host", "folded_in"], 40) in ws.stacks()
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
    source = (PROGRAMS / "record/namesakes.cc").read_text()
    line = source[: source.index("the hot line")].count("\n") + 1
    hottest = ws.json("report", "--sort", "srcline", "-S", "folded_in")["rows"][0]
    assert hottest["srcline"] == f"namesakes.cc:{line}"


@pytest.mark.parametrize("flags", [[], ["-Csymbol-mangling-version=v0"]])
def test_rust_names(ws, flags):
    need("rustc")
    subprocess.run(["rustc", "-O", *flags, PROGRAMS / "record/busy.rs"], cwd=ws.path, check=True)
    app = Binary(ws / "busy")
    stack = [
        app.at(name)
        for word in ("busy4main", "Wheel4turn")
        for name, _ in app.symbols()
        if word in name
    ]
    Trace().start().work(stack, 10).end().save(ws)
    [(frames, _)] = ws.stacks("--no-inline")
    assert frames[1] == "busy::main" and re.fullmatch("<?busy::engine::Wheel>?::turn", frames[2])


def test_every_view_names_hundreds_of_folded_functions(ws):
    need("ld.lld")
    names = [f"job{n:03}" for n in range(300)]
    (ws / "many.c").write_text(
        "volatile long sink;\n"
        + "".join(f"__attribute__((noinline)) void {job}(void) {{ sink++; }}\n" for job in names)
        + "int main(void) { job250(); return 0; }\n"
    )
    folding = "-ffunction-sections", "-Wl,--icf=all", "-fuse-ld=lld"
    app = Binary(ws.compile("many.c", "many", *folding, compiler="clang"))
    Trace().start().work([app.call("main"), app.at("job250")], 10).end().save(ws)
    title = " | ".join(names[:18]) + " | 282 more"
    assert [(key, row["folded"]) for key, row in ws.rows("-S", "job250").items()] == [
        (title, names)
    ]
    assert ws.stacks() == [(["app", "main", title], 10)]
    for view in ["report", "script", "annotate job250"]:
        assert title in ws.tr(*view.split()).stdout
    ws.tr("archive", "--symbols-only", "-o", "names.dat")
    (ws / "many").unlink()
    assert list(ws.rows("-S", "job250", "names.dat")) == [title]
