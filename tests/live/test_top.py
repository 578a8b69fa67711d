"""tr top with its recorder: the command, the process that it attaches to, and the terminal."""

import os
import pty
import re
import signal
import subprocess
import termios
from pathlib import Path

import pytest
from objects import compiled
from serving import started, wait_until
from terminal import top_rows, top_samples, top_tables
from workspace import need, need_root


PIPES = {"text": True, **dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)}


def read_until(top, wanted):
    text = ""
    while wanted not in text:
        line = top.stdout.readline()
        assert line, text
        text += line
    return text


def is_running(ws):
    try:
        return ") Z" not in Path("/proc", (ws / "pid").read_text(), "stat").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return False


@pytest.fixture(autouse=True)
def busy(ws):
    compiled("top/busy.c").copy_to(ws / "busy")
    ws.record("-o", "/dev/null", "true")  # It skips the test where nothing can be recorded.
    yield
    (ws / "stop").touch()
    wait_until(lambda: not is_running(ws))


@pytest.fixture
def running(ws):
    with started(ws, "./busy") as process:
        wait_until((ws / "pid").exists)
        yield process


@pytest.mark.parametrize("sampler", ["perf", "ptrace"])
def test_a_whole_run_of_a_binary_that_is_deleted(ws, sampler):
    argv = ws.trtool, "top", "-d", 0.1, "-E", 999, "sh", "-c", "echo chatter; ./busy; exit 3"
    with started(ws, *argv, env={"TR_SAMPLER": sampler}, **PIPES) as top:
        wait_until((ws / "pid").exists)
        (ws / "busy").unlink()
        early = read_until(top, " work\n")
        (ws / "stop").touch()
        text, said = early + top.stdout.read(), top.stderr.read()
        assert top.wait() == 0
    last = text.strip().split("\n\n")[-1]
    assert last.startswith("# cpu-clock, all ") and ("ptrace" in last) == (sampler == "ptrace")
    assert {"work", "main"} <= set(top_rows(last)) and "busy: " not in said
    assert "chatter" in said and "chatter" not in text and "status 3" in said
    assert not (ws / "tr.dat").exists()


def test_the_first_kernel_samples_have_names(ws):
    need_root()
    dd = "dd if=/dev/zero of=/dev/null bs=1M count=2000 2>/dev/null; read line"
    argv = ws.trtool, "top", "-d", 0.1, "--since-start", "--no-store", "sh", "-c", dd
    with started(ws, *argv, env={"TR_CACHE_DIR": str(ws / "cold")}, **PIPES) as top:
        read_until(top, "%  ")
        text, said = top.communicate("\n")
    if "[kernel]" not in text or "kptr_restrict" in said:
        pytest.skip("the kernel is hidden")
    assert top_rows(text.strip().split("\n\n")[-1]).get("[unknown]", (0, 0))[0] < 10


def test_iterations_end_the_command(ws):
    sampling = "-e", "page-faults", "-c", 1, "--call-graph", "none"
    (table,) = top_tables(ws.tr("top", "-n", 1, "-d", 0.1, *sampling, "./busy"))
    assert table.startswith("# page-faults") and not is_running(ws)


def test_a_reader_that_leaves(ws):
    script = f"set -o pipefail; {ws.trtool} top -d 0.1 ./busy | head -n 1"
    assert ws.run("bash", "-c", script).stderr == ""
    assert not is_running(ws)


@pytest.mark.parametrize("option", ["-p", "-t"])
def test_a_running_process_is_left_running(ws, running, option):
    result = ws.tr("top", option, running.pid, "--duration", 0.1)
    assert top_tables(result)[-1].startswith("# cpu-clock, all ") and running.poll() is None


@pytest.mark.parametrize("option", ["-p", "-t"])
def test_the_screen_ends_with_its_process(ws, running, terminal, option):
    (ws / "busy").unlink()
    terminal.start(ws.trtool, "top", "-d", 0.1, option, running.pid)
    terminal.until(lambda screen: "work" in top_rows(screen))
    (ws / "stop").touch()
    assert "work" in top_rows(terminal.assert_restored(0))


@pytest.mark.parametrize(
    "argv, message", [(["./absent"], "cannot run ./absent"), (["-p", "2147483647"], "2147483647")]
)
def test_mistakes(ws, argv, message):
    result = ws.tr("top", *argv, status=2)
    assert message in result.stderr and result.stderr.count("\n") == 1 and not result.stdout


def test_the_commands_output_is_held_back(ws, terminal):
    script = "echo direct >/dev/tty; cat; exec ./busy noisy"
    terminal.start(ws.trtool, "top", "-d", 0.1, "sh", "-c", script)
    screen = terminal.until("noise 19999")
    assert screen.startswith("# cpu-clock") and r"\x1b[2J" in screen
    assert "wrecked" not in terminal.tmux("display", "-p", "#{pane_title}")
    terminal.until("noise 19990", "o")
    terminal.assert_restored(0, "q")
    assert not is_running(ws)
    assert "noise 19999" in terminal.tmux("capture-pane", "-p", "-S", "-100")


@pytest.mark.parametrize("number, status", [(signal.SIGTERM, 0), (signal.SIGABRT, 134)])
def test_the_command_ends_when_top_is_ended(ws, terminal, number, status):
    terminal.start(ws.trtool, "top", "./busy").until("q quit")
    wait_until((ws / "pid").exists)
    terminal.signal(number)
    terminal.assert_restored(status)
    wait_until(lambda: not is_running(ws))


def test_a_stalled_terminal_costs_no_samples(ws):
    need("setsid")
    compiled("shares.c").copy_to(ws / "shares")
    ours, theirs = pty.openpty()
    command = "until [ -e go ]; do sleep 0.01; done; ./shares 200; seq 100000; touch done"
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
    assert top_samples(summary) > 160 and ", 0 lost, " in summary
