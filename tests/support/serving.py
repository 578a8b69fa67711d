"""A service that is already running, and a recorder that runs beside the test."""

import contextlib
import signal
import subprocess
import time
from pathlib import Path

PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}


def wait_until(look, holds=bool):
    deadline, pause = time.monotonic() + 120, 0.002
    while not holds(result := look()):
        assert time.monotonic() < deadline, result
        time.sleep(pause)
        pause = min(2 * pause, 0.04)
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


def status_of(pid):
    """Empty once it is gone."""
    try:
        lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    except OSError:
        return {}
    return {key: value.strip() for key, _, value in (line.partition(":") for line in lines)}


def build_service(ws, *flags):
    ws.program("running/plugin.c", "plugin.so", "-shared", "-fPIC", *flags)
    return ws.program("running/service.c", "service", "-pthread", *flags)


@contextlib.contextmanager
def service(ws, *argv, **more):
    """A process with ask(), which returns when the service has obeyed."""
    with started(ws, *(argv or ["./service"]), **PIPES, **more) as process:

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


def build_plugins(ws, source="record/plugin.c", *flags):
    for name in ["alpha", "omega"]:
        ws.program(source, f"{name}.so", "-shared", "-fPIC", f"-DNAME={name}", *flags)
