"""tr report --tui, under a tmux of our own."""

import re
import signal

import pytest
from binaries import need_attributes
from examples import lines_program, lines_trace
from objects import Binary, Script, compiled
from python_stacks import python
from trace_builder import COUNT, Trace
from workspace import need


@pytest.fixture
def browser(ws, terminal):
    need("objdump")
    need_attributes(ws)
    return terminal


def start(browser):
    return browser.start(browser.ws.trtool, "report", "--tui").until("q quit")


def test_a_python_line_leads_to_its_callee(ws, browser):
    (ws / "app.py").write_text("def outer():\n    inner()\ndef inner():\n    spin\n")
    app = Script(ws / "app.py")
    trace = Trace().start().work(python(app("outer", 2)), 2)
    trace.work(python(app("outer", 2), app("inner", 4)), 1).end().save(ws)
    start(browser)
    browser.until_at("inner()", "a")
    assert "spin" in browser.until("Annotation of inner", "Enter")


def test_the_title_counts_the_spans(ws, browser):
    trace = Trace().start()
    for ms in 1, 2, 9:
        with trace.span("web:get"):
            trace.work("parse", ms)
    trace.end().save(ws)
    browser.start(ws.trtool, "report", "--tui", "--span", "web:get", "--slower-than", "5ms")
    browser.until("in 1 of 3 spans of web:get")


def test_a_walk_through_calls_and_code(ws, browser):
    lines_trace(lines_program()).end().save(ws)
    first = start(browser).splitlines()[3].split()
    assert first == ["41.67%", "83.33%", "200", "lines", "work"]

    screen = browser.until("Callees", "Enter")
    assert re.search(r"Callers\n100.00% .* main\nSelf\n.* work\nCallees\n.* leaf\n", screen)
    browser.until_at("leaf", "Down", "Down")
    assert re.search(r"Callers\n100.00% .* work\n", browser.until("callees of leaf", "Right"))
    browser.until("callees of work", "Left")

    assert "%" in browser.until_at("SPIN(160)", "Up", "Up", "a")
    browser.until_at("<leaf>", "v", "v", "/", "<leaf", "Enter")
    assert "SPIN" not in browser.screen()
    browser.until("Annotation of leaf", "Enter")
    browser.until_at("/* leaf */", "v")
    browser.until("Annotation of work", "BSpace")
    browser.until_at("only_inlined(60)", "v", "g", "/", "(60)", "Enter")
    browser.until_at("leaf(60)", "n")
    browser.until_at("only_inlined(60)", "N")
    browser.until_at("SPIN(160)", "g", "Tab")
    browser.until("Not found", "/", "nowhere")
    browser.until("Functions by self", "Enter", "Left", "Left")
    browser.assert_restored(0, "q")


def test_filter_order_event_help_and_resize(ws, browser):
    trace = lines_trace(lines_program()).define("page-faults", unit=COUNT)
    trace.sample("work", event="page-faults").end().save(ws)
    assert "of cpu-clock" in start(browser)
    screen = browser.until("with 'DESC'", "/", "DESCx", "BSpace", "Enter")
    assert "descend" in screen and "work" not in screen
    browser.until(" work", "Left")
    screen = browser.until("Functions by total", "s")
    assert screen.index(" main\n") < screen.index(" work\n")
    browser.until("of page-faults", "e")
    browser.until("of cpu-clock", "e")
    browser.until("the next event", "?")
    for width, height in ((5, 2), (60, 10)):
        browser.tmux("resize-window", "-x", str(width), "-y", str(height))
        browser.tmux("send-keys", "NPage")
    browser.until(lambda s: len(s.splitlines()) == 10 and "q quit" in s.splitlines()[-1])
    browser.until_at("quit", "End")
    browser.assert_restored(0, "q")


def test_warnings(ws, browser):
    Trace(compiled("shares.c").copy_to(ws / "shares")).start().work("sixty", 60).end().save(ws)
    (ws / "shares").unlink()
    assert re.search(r"\d warnings? \(w\)", start(browser))
    browser.until("the file that ran was not found", "w")
    browser.until("Addresses stand in for instructions", "Left", "a")
    assert "was not found" in browser.assert_restored(0, "q")


def test_names_and_source_stay_text(ws, browser):
    name = "ev\033]2;wrecked\a\nil"
    (ws / "evil.c").write_text(
        '#include "spin.h"\nint main(void) { SPIN(60); /* \033]2;wrecked\a\033[2J */ }\n'
    )
    app = Binary(ws.compile("evil.c", name, "-g"))
    Trace().start().work([app.at("main", line="SPIN(60)")], 60).end().save(ws)
    assert r"ev\x1b]2;wrecked\x07\x0ail  main" in start(browser)
    browser.until(r"/* \x1b]2;wrecked\x07\x1b[2J */", "a")
    assert "wrecked" not in browser.tmux("display", "-p", "#{pane_title}")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_restores_the_terminal(ws, browser, number):
    Trace().start().work("work", 60).end().save(ws)
    start(browser)
    browser.signal(number)
    browser.assert_restored(128 + number)


def test_it_needs_a_terminal(ws):
    assert "needs a terminal" in ws.tr("report", "--tui", status=2).stderr
    assert "--format" in ws.tr("report", "--tui", "--format", "json", status=2).stderr
