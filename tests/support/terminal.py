"""Runs a command on the full screen under a tmux of our own, and reads the tables of tr top."""

import contextlib
import os
import re
import shlex
import subprocess

from serving import started, wait_until
from workspace import need

TOP_ROW = re.compile(r"^ *([\d.]+)% +([\d.]+)% +(?:\S+  +)?(\S.*?) *$", re.M)


class Terminal:
    """A shell that runs the command, and then tells its status and whether the modes are back."""

    def __init__(self, ws):
        self.ws = ws

    def tmux(self, *argv, **more):
        return self.ws.run("tmux", "-S", self.ws / "tmux", "-f", "/dev/null", *argv, **more).stdout

    def start(self, *argv):
        command = shlex.join(map(str, argv))
        (self.ws / "command.sh").write_text(f"echo $$ >command.pid; exec {command}")
        script = (
            "trap : INT; ulimit -c 0; modes=$(stty -g); echo before; sh command.sh; status=$?; "
            '[ "$modes" = "$(stty -g)" ] && echo restored $status; exec sleep 120'
        )
        self.tmux("new-session", "-d", "-x", "100", "-y", "30", "sh", "-c", script)
        return self

    def signal(self, number):
        os.kill(int((self.ws / "command.pid").read_text()), number)

    def screen(self):
        return self.tmux("capture-pane", "-p")

    def until(self, holds, *keys):
        if keys:
            self.tmux("send-keys", *keys)
        return wait_until(self.screen, (lambda s: holds in s) if isinstance(holds, str) else holds)

    def cursor(self):
        """The row that is in reverse, between the two bars."""
        rows = self.tmux("capture-pane", "-p", "-e").splitlines()[2:-1]
        return next((row for row in rows if re.search(r"\033\[(\d+;)*7m", row)), "")

    def until_at(self, text, *keys):
        self.tmux("send-keys", *keys)
        return wait_until(self.cursor, lambda row: text in row)

    def assert_restored(self, status, *keys):
        screen = self.until(f"restored {status}", *keys)
        assert self.tmux("display", "-p", "#{alternate_on} #{cursor_flag}") == "0 1\n"
        return screen


@contextlib.contextmanager
def open_terminal(ws):
    need("tmux")
    terminal = Terminal(ws)
    try:
        yield terminal
    finally:
        terminal.tmux("kill-server", status=None)


def on_terminal(ws, stream, *argv, env):
    """All that tr writes to `stream`, "stdout" or "stderr", when that is a terminal."""
    ours, theirs = os.openpty()
    streams = {"stdout": subprocess.DEVNULL, stream: theirs}
    with open(ours, "rb", buffering=0) as screen:
        with started(ws, ws.trtool, *argv, env=env, **streams) as process:
            os.close(theirs)
            text = b""
            with contextlib.suppress(OSError):  # Linux's way to say that the other side has closed
                while chunk := screen.read(65536):
                    text += chunk
            assert process.wait() == 0
    return text.decode()


def top_rows(text):
    """Self and total by name, in the table's order; of namesakes, the first."""
    found = {}
    for own, total, name in TOP_ROW.findall(text):
        found.setdefault(name, (float(own), float(total)))
    return found


def top_samples(text):
    return int(re.search(r"([\d,]+) samples? \(", text)[1].replace(",", ""))


def top_tables(result):
    return result.stdout.strip().split("\n\n")
