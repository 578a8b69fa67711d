"""Python beside py-spy and austin: what each takes from a thread, and its impossible stacks."""

import os
import re
import shutil
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

from common import INPUTS, Bench, output, spread, table

PYTHON = os.environ.get("BENCH_PYTHON", "/usr/bin/python3")
PAIRS = [["left_outer", "left_inner"], ["right_outer", "right_inner"]]


@dataclass
class Profiler:
    name: str
    argv: list[object]  # a command follows, or the pid of one that it is to attach to
    attaches: bool = False


def profilers(bench: Bench) -> list[Profiler]:
    record: list[object] = [bench.trtool, "record"]
    spy: list[object] = ["py-spy", "record", "-r", 999, "-f", "raw", "-o", "stacks"]
    every = [
        Profiler("Nothing", ["env"]),
        Profiler("Timer interrupts alone", [*record, "--no-agent", "--call-graph", "none"]),
        Profiler("tr", record),
        Profiler("tr, as a shell's child", [*record, "sh", "-c", '"$@"; exit', "sh"]),
        Profiler("tr, with no perf events", ["env", "TR_SAMPLER=agent", *record]),
        Profiler("tr -p", [*record, "-p"], attaches=True),
        Profiler("py-spy", [*spy, "-p"], attaches=True),
        Profiler("py-spy --native", [*spy, "--native", "-p"], attaches=True),
        Profiler("py-spy --nonblocking", [*spy, "--nonblocking", "-p"], attaches=True),
        Profiler("austin", ["austin", "-i", 1001, "-o", "stacks", "-p"], attaches=True),
    ]
    return [each for each in every if shutil.which(str(each.argv[0]))]


def run(profiler: Profiler, script: str) -> None:
    for old in ("tr.dat", "stacks"):
        Path(old).unlink(missing_ok=True)
    command = [PYTHON, str(INPUTS / script), "stolen"]
    if not profiler.attaches:
        output(*profiler.argv, *command)
        return
    with subprocess.Popen(command) as program:
        time.sleep(0.1)
        argv = [*map(str, profiler.argv), str(program.pid)]
        with subprocess.Popen(argv, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL):
            program.wait()


def stolen(profiler: Profiler) -> float:
    run(profiler, "stolen.py")
    return float(Path("stolen").read_text())


def impossible_stacks(bench: Bench, profiler: Profiler) -> str:
    """austin writes a line for each sample, and the others a count after each stack."""
    run(profiler, "pairs.py")
    if Path("tr.dat").exists():
        text = output(bench.trtool, "report", "--format", "folded")
    elif Path("stacks").exists():
        text = Path("stacks").read_text(errors="replace")
    else:
        return ""
    wrong = total = 0
    for line in text.splitlines():
        names = re.findall(r"(?:left|right)_(?:outer|inner)", line)
        if names:
            count = 1 if profiler.name == "austin" else int(line.split()[-1])
            total += count
            wrong += count * all(names != pair[: len(names)] for pair in PAIRS)
    return f"{wrong:,} of {total:,}" if total else ""


def measure(bench: Bench) -> None:
    every = profilers(bench)
    rounds = [[stolen(profiler) for profiler in every] for _ in range(bench.rounds)]
    table(
        ["At 999 Hz", "Taken from the thread, %", "Impossible stacks"],
        [
            [
                profiler.name,
                spread((taken[i] - (taken[0] if i else 0) for taken in rounds), ".1f"),
                impossible_stacks(bench, profiler),
            ]
            for i, profiler in enumerate(every)
        ],
    )
