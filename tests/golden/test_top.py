"""tr top, with a written trace in place of its recorder: plain tables, and the full screen."""

import os
import re
import signal

import pytest
from examples import namesakes_program
from expecting import assert_expected
from objects import ANONYMOUS, KERNEL, Embedded, Frame, Script, compiled
from python_stacks import CALL, python
from terminal import TOP_ROW, top_rows, top_samples, top_tables
from trace_builder import COUNT, CUT, Trace
from workspace import BUILD

TOP = BUILD / "tests/tools/playing_trtool", "top"
LIBC = Embedded("/lib/libc.so.6", "bb")
FUTURE = 10**12  # far ahead of the real clock, which would move the window too


def last_table(ws, trace, *options):
    return top_tables(ws.run(*TOP, *options, trace.save(ws)))[-1] + "\n"


@pytest.mark.parametrize("options", ["", "--children", "--sort dso", "--sort thread", "-E 2"])
def test_shares_of_a_whole_run(ws, options):
    app = compiled("shares.c")
    trace = Trace(app).start().work("sixty", 540).work("thirty", 270).checkpoint()
    trace.thread(8, "ev\033[7mil\n").work("ten", 90)
    trace.work(LIBC.stack("memcpy"), 20, end=CUT).lose(5)
    trace.work([app.call("main", "ten"), app.at("ten"), LIBC.at("memcpy")], 80)
    name = "".join(f"-{word.strip('-')}" for word in options.split())
    assert_expected(f"top{name}.txt", last_table(ws, trace.end(), *options.split()))


def test_recursion_counts_once(ws):
    trace = Trace().start().work("deep;deep;deep", 75).work("deep;deep;leaf", 25)
    rows = top_rows(last_table(ws, trace.end()))
    assert rows == {"deep": (75, 100), "leaf": (25, 25), "main": (0, 100)}


def test_python_is_folded_in_every_update(ws):
    app = Script("/app.py")
    trace = Trace().start().work(python(app("f"), *CALL), 75).checkpoint()
    trace.work(python(app("f"), app("g"), *CALL), 25).end()
    assert top_rows(last_table(ws, trace)) == {"f": (75, 100), "g": (25, 25)}
    assert top_rows(last_table(ws, trace, "--interpreter"))["cfunction_call"] == (100, 100)


def test_overloads_stay_apart(ws):
    trace = Trace(compiled("annotate/shop.cc", "-g", compiler="g++")).start()
    trace.work("_ZN4shop5priceEi", 75).work("_ZN4shop5priceEd", 25)
    rows = top_rows(last_table(ws, trace.end()))
    assert (rows["shop::price(int)"], rows["shop::price(double)"]) == ((75, 75), (25, 25))


def test_kernel_samples_wait_for_names_that_come_later(ws):
    kernel = Embedded("[kernel]", "cc", KERNEL, base=1 << 63)
    frame = kernel.at("clear_user")
    trace = Trace().declare(kernel, is_named=False).start()
    trace.work([frame._replace(places=())], 100).checkpoint()
    trace.declare(kernel).work([frame], 100).checkpoint()
    assert top_rows(last_table(ws, trace.end())) == {"clear_user": (100, 100)}


def test_many_threads_are_folded(ws):
    trace = Trace(event="page-faults", unit=COUNT, boot=FUTURE).start()
    for number in range(2000):
        trace.thread(7, f"n{number}").skip(1).sample("touch")
        if number % 100 == 0:
            trace.checkpoint()
    trace.skip(1000).checkpoint().end()
    last = last_table(ws, trace, *"--window 0.1 -s thread -E 9999".split())
    shares = [float(own) for own, _, _ in TOP_ROW.findall(last)]
    assert "[other threads]" in last and len(shares) <= 1025 and top_samples(last) == 2000
    assert round(sum(shares), 2) == 100


def whole_rows(ws, trace, *options):
    """A row is its names and its two shares."""
    table = last_table(ws, trace, "-E", 9999, *options)
    found = re.findall(r"^ *([\d.]+)% +([\d.]+)% +(.*)", table, re.M)
    return sorted((" ".join(names.split()), float(own), float(all)) for own, all, names in found)


def reported_rows(ws, trace):
    found = ws.json("report", "--children", trace.save(ws))["rows"]

    def title(row):
        detail = row.get("detail", "")
        return row["symbol"] + (f" [{detail}]" if detail and detail[0] != "(" else detail)

    return sorted(
        (f"{row['dso']} {title(row)}", row["self_pct"], row["total_pct"]) for row in found
    )


@pytest.mark.parametrize("one_by_one", [False, True])
def test_it_tells_namesakes_apart_as_a_report_does(ws, one_by_one):
    app = namesakes_program(ws)
    trace = Trace(app).start()
    main = app.call("main")
    for stack, ms in [
        ([main, app.at("_ZL6helperv")], 2),
        ([main, app.at("_Z5scalei")], 4),
        ([main, app.at("_ZL3mixi")], 6),
        ([main, app.call("_Z5otherv"), app.at("_ZL6helperv", nth=1)], 10),
        ([main, app.at("_Z5scaled")], 18),
        ([main, app.at("_ZL3mixl")], 25),
        ([app.at("main", line="mix short")], 35),
    ]:
        trace.work(stack, ms)
        if one_by_one:
            trace.checkpoint()
    functions = whole_rows(ws, trace.end())
    assert functions == reported_rows(ws, trace)
    assert functions == [
        ("app helper [one.cc]", 2, 2),
        ("app helper [two.cc]", 10, 10),
        ("app main", 0, 100),
        ("app mix [#3]", 35, 35),
        ("app mix(int)", 6, 6),
        ("app mix(long)", 25, 25),
        ("app other", 0, 10),
        ("app scale(double)", 18, 18),
        ("app scale(int)", 4, 4),
    ]


def test_a_sample_counts_once_for_a_function_a_binary_and_a_thread(ws):
    jit = Embedded("[anon]", "", ANONYMOUS)
    trace = Trace().start().work("walk;walk;walk", 50).checkpoint().thread(8, "worker")
    trace.work("walk", 30, end=CUT).checkpoint()
    trace.work([Frame(jit, 16)], 10).work([Frame(jit, 32)], 10)
    trace.end()
    functions, binaries, threads = (
        whole_rows(ws, trace, "--sort", key) for key in ("symbol", "dso", "thread")
    )
    assert functions == [
        ("[anon] [unknown]", 20, 20),
        ("[cut]", 0, 30),
        ("app main", 0, 80),
        ("app walk", 80, 80),
    ]
    assert binaries == [("[anon]", 20, 20), ("app", 80, 80)]
    assert threads == [("7/7 app", 50, 50), ("7/8 worker", 50, 50)]


def test_light_threads_that_are_idle_become_one_row(ws):
    trace = Trace(boot=FUTURE).start().work("work", 2000)
    for tid in range(100, 2100):
        trace.thread(tid, f"task {tid}").work("work", 1).skip(9)
        if tid % 100 == 0:
            trace.checkpoint()
    threads = whole_rows(ws, trace.end(), "--window", 1, "--sort", "thread")
    assert len(threads) <= 1025 and ("7/7 app", 50, 50) in threads
    assert [total for name, _, total in threads if name == "[other threads]"][0] >= 24


class Feed:
    """A trace that top reads while it grows."""

    def __init__(self, ws, fifo):
        self.ws, self.fifo, self.sent = ws, fifo, 0
        self.trace = Trace(boot=FUTURE).start()

    def send(self):
        data = self.trace.checkpoint().to_bytes(self.ws, finished=False)
        self.fifo.write(data[self.sent :])
        self.fifo.flush()
        self.sent = len(data)


@pytest.fixture
def feed(ws):
    os.mkfifo(ws / "feed")
    with open(os.open(ws / "feed", os.O_RDWR), "wb") as fifo:
        feed = Feed(ws, fifo)
        feed.trace.work("first", 400)
        feed.send()
        yield feed


def test_iterations(ws, feed):
    result = ws.run(*TOP, "-n", 2, "-d", 0.1, "feed")
    assert [table.count("Function") for table in top_tables(result)] == [1, 1]


def test_keys(feed, terminal):
    def until_rows(expected, *keys):
        return terminal.until(lambda screen: list(top_rows(screen).items()) == expected, *keys)

    first = [("first", (100, 100)), ("main", (0, 100))]
    second = [("second", (100, 100)), ("main", (0, 100))]
    terminal.start(*TOP, "-d", 0.1, "--window", 0.5, "feed")
    until_rows(first)
    frozen = terminal.until("PAUSED", "p")
    feed.trace.work("second", 600).checkpoint().work("second", 600)
    for _ in range(5000):  # more than the pipes and buffers hold
        feed.trace.checkpoint()
    feed.send()
    until_rows([("app", (100, 100))], "d")
    terminal.until(lambda screen: screen == frozen, "f")

    until_rows(second, "p")
    until_rows([("second", (75, 75)), ("first", (25, 25)), ("main", (0, 100))], "w")
    screen = until_rows([("main", (0, 100)), ("second", (75, 75)), ("first", (25, 25))], "s")
    assert "*Total" in screen
    until_rows([], "s", "r")
    feed.trace.thread(7, "ev\033[7mil\n").work("second", 100)
    feed.send()
    until_rows(second)
    terminal.until(r"ev\x1b[7mil\x0a", "t")
    for width, height in ((30, 8), (2, 1), (120, 40)):
        terminal.tmux("resize-window", "-x", width, "-y", height)
        terminal.until(lambda s: height == 1 or s.splitlines()[height - 1].startswith("q quit"))
    assert list(top_rows(terminal.assert_restored(0, "f", "q")).items()) == second


@pytest.mark.parametrize("number, status", [(None, 0), (signal.SIGTERM, 0), (signal.SIGABRT, 134)])
def test_the_terminal_is_restored(feed, terminal, number, status):
    terminal.start(*TOP, "feed").until("q quit")
    if number:
        terminal.signal(number)
    assert "before" in terminal.assert_restored(status, *([] if number else ["C-c"]))


@pytest.mark.parametrize(
    "argv, message",
    [
        ([], "name a command"),
        (["-d", "0", "true"], "not a time"),
        (["-e", "cpu-clock,page-faults", "true"], "one sampled event"),
        (["-e", "app:marker", "true"], "one sampled event"),
    ],
)
def test_mistakes(ws, argv, message):
    result = ws.tr("top", *argv, status=2)
    assert message in result.stderr and result.stderr.count("\n") == 1 and not result.stdout


def test_curses_is_not_linked(ws):
    assert "curses" not in ws.run("readelf", "-d", ws.trtool).stdout
