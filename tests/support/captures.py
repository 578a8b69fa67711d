"""Recordings with no kernel in them: tests/tools/replay_captures.c feeds the real pipeline."""

import os
import shutil

from workspace import BUILD, PROGRAMS, compiled

TOOL = BUILD / "tests/tools/replay_captures"
MS = 1_000_000
PID = 5_000_000  # more than any process has, so that nothing is taken from /proc


def capture_object(*flags):
    """What a program that is built with those flags is linked with, to take its own samples."""
    bits = ["-m32"] if "-m32" in flags else []
    return compiled("gcc", "-c", "-fPIC", *bits, PROGRAMS / "capture.c")


def replay(ws, *argv, **more):
    """Like ws.record(), for programs that use tests/programs/capture.h."""
    tool = shutil.copy(TOOL, ws.path) if ws.user else TOOL  # The build may be out of its reach.
    return ws.run(tool, *argv, **more)


class Captures:
    """Written by the test. Times are milliseconds from the start, and a thread is (pid, tid)."""

    def __init__(self):
        self.data = bytearray()

    def say(self, *words):
        line = " ".join(f"{word:x}" if isinstance(word, int) else str(word) for word in words)
        self.data += os.fsencode(line) + b"\n"

    def fork(self, ms, thread, parent=(PID, PID)):
        self.say("fork", ms * MS, *thread, *parent)

    def exec(self, ms, name, thread=(PID, PID)):
        self.say("exec", ms * MS, *thread, name)

    def comm(self, ms, name, thread=(PID, PID)):
        self.say("comm", ms * MS, *thread, name)

    def exit(self, ms, thread=(PID, PID)):
        self.say("exit", ms * MS, *thread)

    def map(self, ms, path, start, size=1 << 20, offset=0, thread=(PID, PID)):
        """The file that is at the path now, or with None, anonymous memory."""
        file = [os.stat(path).st_dev, os.stat(path).st_ino, path] if path else [0, 0]
        self.say("map", ms * MS, *thread, start, start + size, offset, *file)

    def sample(self, ms, *chain, thread=(PID, PID)):
        """The chain starts with its innermost address."""
        self.say("sample", ms * MS, *thread, MS, "chain", *chain)

    def sample_copy(self, ms, machine, registers, stack, thread=(PID, PID)):
        """`machine` is ELF's number for it, and the registers are in DWARF's order."""
        self.say("sample", ms * MS, *thread, MS, "copy", machine, *registers, len(stack))
        self.data += stack

    def wait(self, ms, length, *chain, thread=(PID, PID)):
        self.say("wait", ms * MS, *thread, length * MS, "chain", *chain)

    def ready(self, ms, length, *chain, thread=(PID, PID)):
        self.say("ready", ms * MS, *thread, length * MS, "chain", *chain)

    def lose_samples(self, ms, count):
        self.say("lost", ms * MS, count)

    def lose_changes(self, ms, until):
        self.say("blind", ms * MS, until * MS)

    def advance(self, ms):
        self.say("advance", ms * MS)

    def rotate(self, ms):
        self.advance(ms)
        self.say("rotate")

    def replay(self, ws, *options, **more):
        (ws / "captures").write_bytes(self.data)
        with open(ws / "captures", "rb") as captures:
            return replay(ws, *options, stdin=captures, **more)
