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
from terminal import open_terminal, top_rows, top_samples, top_tables
from workspace import need, need_root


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


@pytest.fixture
def terminal(ws):
    with open_terminal(ws) as terminal:
        yield terminal


@pytest.mark.parametrize("sampler", ["perf", "ptrace"])
def test_a_whole_run_of_a_binary_that_is_deleted(ws, sampler):
    compiled("shares.c").copy_to(ws / "shares")
    script = "echo chatter; ./shares 50; rm shares; exit 3"
    result = ws.tr("top", "sh", "-c", script, env={"TR_SAMPLER": sampler})
    last = top_tables(result)[-1]
    assert last.startswith("# cpu-clock, all ") and ("ptrace" in last) == (sampler == "ptrace")
    assert {"sixty", "main"} <= set(top_rows(last)) and "not found" not in result.stderr
    assert "chatter" in result.stderr and "chatter" not in result.stdout
    assert "status 3" in result.stderr
    assert not (ws / "tr.dat").exists()


def test_the_first_kernel_samples_have_names(ws):
    need_root()
    dd = "dd if=/dev/zero of=/dev/null bs=1M count=500 2>/dev/null; read line"
    argv = ws.trtool, "top", "-d", 0.1, "--since-start", "--no-store", "sh", "-c", dd
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with started(ws, *argv, text=True, env={"TR_CACHE_DIR": str(ws / "cold")}, **pipes) as top:
        next(line for line in top.stdout if "%" in line)
        text, said = top.communicate("\n")
    if "[kernel]" not in text or "kptr_restrict" in said:
        pytest.skip("the kernel is hidden")
    assert top_rows(text.strip().split("\n\n")[-1]).get("[unknown]", (0, 0))[0] < 50


def test_iterations_end_the_command(ws):
    result = ws.tr("top", "-n", 1, "-d", 0.1, "./busy")
    assert len(top_tables(result)) == 1 and not is_running(ws)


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
    assert top_samples(summary) > 0 and ", 0 lost, " in summary
