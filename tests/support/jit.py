"""Runs programs that generate code, and tells which names that code got."""

import os
import platform
import subprocess
from collections import Counter
from pathlib import Path

import pytest

ADDRESS = "0x"
x86_only = pytest.mark.skipif(platform.machine() != "x86_64", reason="it makes x86-64 code")

# Returns once the process $0 has run for that many more clock ticks.
OUTLAST = f"""
ticks() {{ cut -d' ' -f14 /proc/$0/stat; }}
end=$(($(ticks) + {os.sysconf("SC_CLK_TCK") // 20}))
while [ $(ticks) -lt $end ]; do sleep 0.01; done
"""


def remove_files(ws, trace="tr.dat"):
    """Leaves nothing for the report to read but the trace."""
    for pid in {event["pid"] for event in ws.events(trace)}:
        Path(f"/tmp/perf-{pid}.map").unlink(missing_ok=True)
    for dump in ws.path.glob("jit-*.dump"):
        dump.unlink()


def attach(ws, command, *wrapper):
    """Records 50 ms of the command's work, from when it has printed a line."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, **ws.options()) as program:
        try:
            program.stdout.readline()
            options = ["--no-store", "-p", program.pid, "--", "sh", "-c", OUTLAST, program.pid]
            ws.run(*wrapper, ws.trtool, "record", *options) if wrapper else ws.record(*options)
        finally:
            program.kill()
    remove_files(ws)


def warnings(ws):
    return ws.tr("report", "--format", "folded").stderr


def names_by_run(ws, *argv):
    """For each `run` of tests/programs/jit/tiny.c, the samples by the name that its code got."""
    runs = [Counter(), Counter(), Counter()]
    for stack, count in ws.stacks(*argv):
        for caller, callee in zip(stack, stack[1:]):
            if caller.startswith("run_") and callee.startswith(("jit_", ADDRESS)):
                runs[int(caller[4])][ADDRESS if callee.startswith(ADDRESS) else callee] += count
    return [run for run in runs if run]


def assert_names(ws, *expected, at_least=0):
    """Each run has its name in one sample or more, and in that share. None has another's."""
    runs = names_by_run(ws)
    assert len(runs) == len(expected), runs
    for run, name in zip(runs, expected):
        assert set(run) <= {name, ADDRESS}, runs
        assert run[name] >= max(1, at_least * sum(run.values())), runs
