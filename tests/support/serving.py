"""A service that is already running, and a recorder that runs beside the test."""

import contextlib
import signal
import subprocess
import time
from pathlib import Path

from workspace import PROGRAMS

PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}


def wait_until(look, holds=bool):
    deadline = time.monotonic() + 120
    while not holds(result := look()):
        assert time.monotonic() < deadline, result
        time.sleep(0.02)
    return result


@contextlib.contextmanager
def started(ws, *argv, **more):
    with subprocess.Popen([str(word) for word in argv], **ws.options(**more)) as process:
        try:
            yield process
        finally:
            process.kill()


def state(pid):
    return Path(f"/proc/{pid}/stat").read_text().rsplit(") ", 1)[1][0]


def build_service(ws, *flags):
    ws.compile(PROGRAMS / "running/plugin.c", "plugin.so", "-I.", "-shared", "-fPIC", *flags)
    return ws.compile(PROGRAMS / "running/service.c", "service", "-I.", "-pthread", *flags)


@contextlib.contextmanager
def service(ws, *argv):
    """A process with ask(), which returns when the service has obeyed."""
    with started(ws, *(argv or ["./service"]), **PIPES) as process:

        def ask(line):
            print(line, file=process.stdin, flush=True)
            assert process.stdout.readline() == "done\n"

        process.ask = ask
        ask("hello")
        yield process


@contextlib.contextmanager
def recording(ws, *argv, ready="tr.dat", stop=signal.SIGINT):
    """Enters once a file of that glob exists. What the recorder said is left in `said`."""
    with started(ws, ws.trtool, "record", *argv, stderr=subprocess.PIPE, text=True) as recorder:
        wait_until(lambda: any(ws.path.glob(ready)) or recorder.poll() is not None)
        yield recorder
        if stop:
            recorder.send_signal(stop)
        recorder.said = recorder.communicate(timeout=120)[1]
        assert recorder.returncode == 0, recorder.said


def weight_in(stacks, function):
    return sum(count for stack, count in stacks if function in stack)
