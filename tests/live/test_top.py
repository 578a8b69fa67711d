"""tr top: plain tables, and the full screen under a tmux of our own."""

import os
import pty
import re
import shlex
import signal
import subprocess
import termios
import time
from pathlib import Path

import pytest
from workspace import need, need_root
from serving import wait_until

# Burns in first() until the file `go` appears, then in second(). It is noisy if given a word.
PHASES = r"""
#define _GNU_SOURCE
#include <stdio.h>
#include <sys/prctl.h>
#include <unistd.h>
#include "spin.h"
KEEP void first(void) { SPIN(5); }
KEEP void second(void) { SPIN(5); }
int main(int argc, char **argv)
{
    FILE *pid = fopen("pid.new", "w");
    fprintf(pid, "%d", getpid());
    fclose(pid);
    rename("pid.new", "pid");
    alarm(120);
    for (int i = 0; argc > 1 && i < 20000; i++)
        printf("\033[2J\033]2;wrecked\a some noise %d\n", i);
    fflush(stdout);
    prctl(PR_SET_NAME, "ev\033[7mil\n");
    while (access("stop", F_OK)) {
        access("go", F_OK) ? first() : second();
        usleep(10000);
    }
}
"""
ROW = re.compile(r"^ *([\d.]+)% +([\d.]+)% +(?:\S+  +)?(\S.*?) *$", re.M)


def rows(text):
    """Self and total by name, in the table's order; of namesakes, the first."""
    found = {}
    for own, total, name in ROW.findall(text):
        found.setdefault(name, (float(own), float(total)))
    return found


def leader(text):
    return next(iter(rows(text)), None)


def samples(text):
    return int(re.search(r"([\d,]+) samples? \(", text)[1].replace(",", ""))


def tables(result):
    return result.stdout.strip().split("\n\n")


def is_running(ws):
    try:
        return ") Z" not in Path("/proc", (ws / "pid").read_text(), "stat").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return False


@pytest.fixture
def phases(ws):
    (ws / "phases.c").write_text(PHASES)
    ws.compile("phases.c", "phases")
    ws.record("-o", "/dev/null", "true")
    yield
    (ws / "stop").touch()
    wait_until(lambda: not is_running(ws))


class Terminal:
    """A shell that runs top, and then tells its status and whether the modes are as before."""

    def __init__(self, ws):
        self.ws = ws

    def tmux(self, *argv, **more):
        return self.ws.run("tmux", "-S", self.ws / "tmux", "-f", "/dev/null", *argv, **more).stdout

    def start(self, *argv):
        top = shlex.join([str(self.ws.trtool), "top", "-d", "0.1", *argv])
        (self.ws / "top.sh").write_text(f"echo $$ >top.pid; exec {top}")
        script = (
            "trap : INT; ulimit -c 0; modes=$(stty -g); echo before; sh top.sh; status=$?; "
            '[ "$modes" = "$(stty -g)" ] && echo restored $status; exec sleep 120'
        )
        self.tmux("new-session", "-d", "-x", "100", "-y", "30", "sh", "-c", script)

    def screen(self):
        return self.tmux("capture-pane", "-p")

    def until(self, holds, *keys):
        if keys:
            self.tmux("send-keys", *keys)
        return wait_until(self.screen, (lambda s: holds in s) if isinstance(holds, str) else holds)

    def assert_restored(self, status, *keys):
        screen = self.until(f"restored {status}", *keys)
        assert self.tmux("display", "-p", "#{alternate_on} #{cursor_flag}") == "0 1\n"
        wait_until(lambda: not is_running(self.ws))
        return screen


@pytest.fixture
def terminal(ws, phases):
    need("tmux")
    terminal = Terminal(ws)
    yield terminal
    terminal.tmux("kill-server", status=None)


def test_shares_of_a_whole_run(ws, phases):
    ws.compile("shares.c", "shares")
    result = ws.tr("top", "sh", "-c", "echo chatter; ./shares 500; exit 3")
    last = tables(result)[-1]
    assert last.startswith("# cpu-clock, all ") and ", 0 lost, " in last
    assert samples(last) == pytest.approx(500, rel=0.25)
    for name, share in (("sixty", 60), ("thirty", 30), ("ten", 10)):
        assert rows(last)[name][0] == pytest.approx(share, abs=7)
    assert rows(last)["main"][0] < 2 < 90 < rows(last)["main"][1]
    assert "chatter" in result.stderr and "chatter" not in result.stdout
    assert "status 3" in result.stderr
    assert not (ws / "tr.dat").exists()


def test_recursion_counts_once_and_a_deleted_binary_has_names(ws, phases):
    (ws / "deep.c").write_text(
        '#include <unistd.h>\n#include "spin.h"\n'
        "KEEP void deep(int n) { if (n) deep(n - 1); else SPIN(100); }\n"
        'int main(void) { deep(9); unlink("deep"); deep(9); }\n'
    )
    ws.compile("deep.c", "deep")
    result = ws.tr("top", "--children", "./deep")
    assert 90 < rows(tables(result)[-1])["deep"][1] <= 100
    assert "not found" not in result.stderr


def test_the_first_kernel_samples_have_names(ws, phases):
    need_root()
    dd = "dd if=/dev/zero of=/dev/null bs=1M count=2000 2>/dev/null; sleep 1"
    result = ws.tr("top", "--no-store", "sh", "-c", dd, env={"TR_CACHE_DIR": str(ws / "cold")})
    if "[kernel]" not in result.stdout or "kptr_restrict" in result.stderr:
        pytest.skip("the kernel is hidden")
    assert rows(tables(result)[-1]).get("[unknown]", (0, 0))[0] < 10


def test_where_perf_events_are_not_used(ws, phases):
    ws.compile("shares.c", "shares")
    last = tables(ws.tr("top", "./shares", "300", env={"TR_SAMPLER": "ptrace"}))[-1]
    assert leader(last) == "sixty" and "ptrace" in last


def test_iterations_end_the_command(ws, phases):
    result = ws.tr("top", "-n", "3", "-d", "0.2", "-E", "1", "--sort", "thread", "./phases")
    assert [table.count("Thread") for table in tables(result)] == [1, 1, 1]
    assert all(len(rows(table)) <= 1 for table in tables(result))
    assert "\033" not in result.stdout
    assert not is_running(ws)


@pytest.fixture
def running(ws, phases):
    with subprocess.Popen(["./phases"], **ws.options()) as process:
        wait_until((ws / "pid").exists)
        yield process
        process.kill()


@pytest.mark.parametrize("option", ["-p", "-t"])
def test_a_running_process_is_left_running(ws, running, option):
    (ws / "phases").unlink()
    result = ws.tr("top", option, running.pid, "--duration", "0.6")
    assert leader(tables(result)[-1]) == "first" and running.poll() is None


def test_the_screen_ends_with_its_process(ws, running, terminal):
    terminal.start("-p", str(running.pid))
    terminal.until(lambda screen: leader(screen) == "first")
    (ws / "stop").touch()
    assert "first" in rows(terminal.assert_restored(0))


def test_many_threads_are_folded(ws, phases):
    (ws / "names.c").write_text(
        "#include <stdio.h>\n#include <sys/prctl.h>\n#include <sys/mman.h>\n#include <unistd.h>\n"
        "int main(void) { for (int i = 0; i < 1500; i++) { char name[16];\n"
        'sprintf(name, "n%d", i); prctl(PR_SET_NAME, name); usleep(100);\n'
        "*(char *)mmap(0, 1, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) = 1; } sleep(1); }\n"
    )
    ws.compile("names.c", "names")
    options = "-e page-faults -c 1 --call-graph none --window 0.1 -s thread -E 9999".split()
    last = tables(ws.tr("top", *options, "./names"))[-1]
    assert "[other threads]" in last and len(ROW.findall(last)) <= 1025 < samples(last)
    assert sum(float(own) for own, _, _ in ROW.findall(last)) == pytest.approx(100, abs=5)


def test_a_reader_that_leaves(ws, phases):
    script = f"set -o pipefail; {ws.trtool} top -d 0.1 ./phases | head -n 1"
    assert ws.run("bash", "-c", script).stderr == ""
    assert not is_running(ws)


@pytest.mark.parametrize(
    "argv, message",
    [
        ([], "name a command"),
        (["./absent"], "cannot run ./absent"),
        (["-p", "2147483647"], "2147483647"),
        (["-d", "0", "true"], "not a time"),
        (["-e", "cpu-clock,page-faults", "true"], "one sampled event"),
        (["-e", "app:marker", "true"], "one sampled event"),
    ],
)
def test_mistakes(ws, phases, argv, message):
    result = ws.tr("top", *argv, status=2)
    assert message in result.stderr and result.stderr.count("\n") == 1 and not result.stdout


def test_curses_is_not_linked(ws):
    assert "curses" not in ws.run("readelf", "-d", ws.trtool).stdout


def test_keys(ws, terminal):
    terminal.start("--window", "0.5", "./phases")
    terminal.until(lambda screen: leader(screen) == "first")
    frozen = terminal.until("PAUSED", "p")
    (ws / "go").touch()
    time.sleep(0.6)
    assert terminal.screen() == frozen
    terminal.until(lambda screen: leader(screen) == "second" and "first" not in screen, "p")
    terminal.until(lambda screen: {"first", "second"} <= set(rows(screen)), "w")
    terminal.until(lambda screen: "second" in screen and "first" not in screen, "r")
    totals = [float(total) for _, total, _ in ROW.findall(terminal.until("*Total", "s"))]
    assert totals == sorted(totals, reverse=True)
    terminal.until(lambda screen: "Function" not in screen and "libc.so.6" in rows(screen), "d")
    terminal.until(r"ev\x1b[7mil\x0a", "t")
    for width, height in ((30, 8), (2, 1), (120, 40)):
        terminal.tmux("resize-window", "-x", width, "-y", height)
        terminal.until(lambda s: height == 1 or s.splitlines()[height - 1].startswith("q quit"))
    screen = terminal.assert_restored(0, "f", "q")
    assert "second" in rows(screen)


def test_the_commands_output_is_held_back(ws, terminal):
    terminal.start("sh", "-c", "echo direct >/dev/tty; cat; exec ./phases noisy")
    screen = terminal.until(lambda s: "noise 19999" in s and leader(s) == "first")
    assert screen.startswith("# cpu-clock") and r"\x1b[2J" in screen
    assert "wrecked" not in terminal.tmux("display", "-p", "#{pane_title}")
    terminal.until("noise 19990", "o")
    (ws / "stop").touch()
    terminal.assert_restored(0)
    assert "noise 19999" in terminal.tmux("capture-pane", "-p", "-S", "-100")


@pytest.mark.parametrize("number, status", [(None, 0), (signal.SIGTERM, 0), (signal.SIGABRT, 134)])
def test_the_terminal_is_restored(ws, terminal, number, status):
    terminal.start("./phases")
    terminal.until("q quit")
    wait_until((ws / "pid").exists)
    if number:
        os.kill(int((ws / "top.pid").read_text()), number)
    assert "before" in terminal.assert_restored(status, *([] if number else ["C-c"]))


def test_a_stalled_terminal_costs_no_samples(ws, phases):
    need("setsid")
    ws.compile("shares.c", "shares")
    ours, theirs = pty.openpty()
    command = "until [ -e go ]; do sleep 0.05; done; ./shares 500; seq 100000; touch done"
    top = subprocess.Popen(
        ["setsid", "-c", ws.trtool, "top", "-d", "0.1", "sh", "-c", command],
        **ws.options(env={"TERM": "xterm"}, stdin=theirs, stdout=theirs, stderr=theirs),
    )
    try:
        text = b""
        while b"quit" not in text:
            text += os.read(ours, 65536)
        termios.tcflow(theirs, termios.TCOOFF)
        (ws / "go").touch()
        wait_until((ws / "done").exists)
        termios.tcflow(theirs, termios.TCOON)
        while not re.search(rb"cpu-clock, all .*\n", text[-100000:]):
            text += os.read(ours, 65536)
        assert top.wait(60) == 0
    finally:
        top.kill()
        os.close(ours)
        os.close(theirs)
    summary = text[text.rindex(b"cpu-clock, all") :].decode()
    assert samples(summary) > 400 and ", 0 lost, " in summary
