"""tr report --tui, under a tmux of our own."""

import os
import re
import shlex
import shutil
import signal

import pytest
from workspace import PROGRAMS, need
from serving import wait_until
from test_top import Terminal


class Browser(Terminal):
    def start(self, *argv):
        report = shlex.join([str(self.ws.trtool), "report", "--tui", *argv])
        (self.ws / "tui.sh").write_text(f"echo $$ >tui.pid; exec {report}")
        script = (
            "trap : INT; ulimit -c 0; modes=$(stty -g); sh tui.sh; status=$?; "
            '[ "$modes" = "$(stty -g)" ] && echo restored $status; exec sleep 120'
        )
        self.tmux("new-session", "-d", "-x", "100", "-y", "30", "sh", "-c", script)
        return self.until("q quit")

    def cursor(self):
        """The row that is in reverse, between the two bars."""
        rows = self.tmux("capture-pane", "-p", "-e").splitlines()[2:-1]
        return next((row for row in rows if re.search(r"\033\[(\d+;)*7m", row)), "")

    def until_at(self, text, *keys):
        self.tmux("send-keys", *keys)
        return wait_until(self.cursor, lambda row: text in row)


@pytest.fixture
def browser(ws):
    need("tmux", "objdump")
    browser = Browser(ws)
    yield browser
    browser.tmux("kill-server", status=None)


def record_lines(ws, *argv):
    shutil.copy(PROGRAMS / "annotate/lines.c", ws.path)
    ws.compile("lines.c", "lines", "-g")
    ws.record(*argv, "./lines")


def record_brief(ws):
    ws.compile("shares.c", "shares")
    ws.record("./shares", "60")


def test_a_walk_through_calls_and_code(ws, browser):
    record_lines(ws)
    work = ws.rows()["work"]
    first = browser.start().splitlines()[3].split()
    assert first[2:] == [str(work["self_samples"]), "lines", "work"]
    assert float(first[1][:-1]) == pytest.approx(work["total_pct"], abs=0.01)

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
    record_lines(ws, "-e", "cpu-clock", "-e", "page-faults")
    assert "of cpu-clock" in browser.start()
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
    record_brief(ws)
    shutil.rmtree(ws.store)
    (ws / "shares").unlink()
    assert re.search(r"\d warnings? \(w\)", browser.start())
    browser.until("the file that ran was not found", "w")
    browser.until("Addresses stand in for instructions", "Left", "a")
    assert "was not found" in browser.assert_restored(0, "q")


def test_names_and_source_stay_text(ws, browser):
    name = "ev\033]2;wrecked\a\nil"
    (ws / "evil.c").write_text(
        '#include "spin.h"\nint main(void) { SPIN(60); /* \033]2;wrecked\a\033[2J */ }\n'
    )
    ws.compile("evil.c", name, "-g")
    ws.record("./" + name)
    assert r"ev\x1b]2;wrecked\x07\x0ail  main" in browser.start()
    browser.until(r"/* \x1b]2;wrecked\x07\x1b[2J */", "a")
    assert "wrecked" not in browser.tmux("display", "-p", "#{pane_title}")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_restores_the_terminal(ws, browser, number):
    record_brief(ws)
    browser.start()
    os.kill(int((ws / "tui.pid").read_text()), number)
    browser.assert_restored(128 + number)


def test_it_needs_a_terminal(ws):
    assert "needs a terminal" in ws.tr("report", "--tui", status=2).stderr
    assert "--format" in ws.tr("report", "--tui", "--format", "json", status=2).stderr
