"""tr record --heap: its cost beside heaptrack's, and its figures beside those of valgrind."""

import os
import re
import statistics
import subprocess
from collections.abc import Sequence
from pathlib import Path

from common import INPUTS, Bench, output, spread, table, timed

Command = Sequence[object]
EVENTS = {"alloc": "Total", "peak": "At t-gmax", "leak": "At t-end"}
PYTHON: Command = ["/usr/bin/python3", INPUTS / "interpret.py"]
SQLITE: Command = ["sqlite3", ":memory:", f".read {INPUTS}/programs/work.sql"]


def compiler() -> Command:
    """heaptrack follows no child, so this is the one that does the work."""
    output("g++", "-E", INPUTS / "compile.cc", "-o", "compile.ii")
    path = output("g++", "-print-prog-name=cc1plus").strip()
    return [path, "-fpreprocessed", "-quiet", "-O1", "compile.ii", "-o", os.devnull]


def cpu_ratio(first: Command, second: Command) -> float:
    """Of all their processes. They run at once on one CPU, so that its noise is the same."""
    pinned = ["taskset", "-c", min(os.sched_getaffinity(0))]
    quiet = subprocess.DEVNULL
    both = [
        subprocess.Popen([*map(str, [*pinned, *each])], stdout=quiet, stderr=quiet)
        for each in (first, second)
    ]
    usages = [os.wait4(each.pid, 0)[2] for each in both]
    first_time, second_time = (usage.ru_utime + usage.ru_stime for usage in usages)
    return float(second_time / first_time)


def percents(values: Sequence[float]) -> str:
    return spread((100 * (value - 1) for value in values), ".1f")


def cost_row(bench: Bench, name: str, command: Command) -> list[str]:
    plain = [bench.trtool, "record", "-o", "plain.dat", *command]
    sampled, every = ([bench.trtool, "record", heap, *command] for heap in ("--heap", "--heap=1"))
    # On cc1plus, the part of heaptrack 1.4 that names frames runs out of memory.
    peer = ["heaptrack", *["--raw"] * (name == "cc1plus"), "-o", "heaptrack", *command]
    output(*sampled)
    ours = [cpu_ratio(plain, sampled) for _ in range(3 * bench.rounds)]
    theirs = [cpu_ratio(command, peer) for _ in range(bench.rounds)]
    # To record each of Python's 18 million objects would take minutes.
    turns = [command, plain, sampled, peer, *[every] * (name != "python3")]
    rounds = [[timed(*each).seconds for each in turns] for _ in range(bench.rounds)]
    walls = map(min, zip(*rounds))
    times = (statistics.median(theirs) - 1) / (statistics.median(ours) - 1)
    return [name, percents(ours), percents(theirs), f"{times:.0f}", *(f"{x:.2f}" for x in walls)]


def cost(bench: Bench) -> None:
    commands = {"cc1plus": compiler(), "sqlite3": SQLITE, "python3": PYTHON}
    added = ["`--heap` adds to `tr record`, %", "heaptrack adds, %", "Times as much"]
    walls = ["Alone, s", "`tr record`", "`--heap`", "heaptrack", "`--heap=1`"]
    table(["", *added, *walls], (cost_row(bench, *each) for each in commands.items()))


def totals(bench: Bench, option: str, command: Command) -> dict[str, tuple[int, int]]:
    """Bytes, and their error."""
    output(bench.trtool, "record", option, *command)
    reports = {event: bench.json("report", "--event", event) for event in EVENTS}
    return {event: (report["weight"], report["error"]) for event, report in reports.items()}


def truth_rows(bench: Bench, name: str, command: Command) -> list[list[str]]:
    keep = ["--run-libc-freeres=no", "--run-cxx-freeres=no"]
    output("valgrind", "--tool=dhat", "--log-file=dhat.log", *keep, *command)
    log = Path("dhat.log").read_text().replace(",", "")
    exact = totals(bench, "--heap=1", command)
    runs = [totals(bench, "--heap", command) for _ in range(10 * bench.rounds)]
    rows = []
    for event, label in EVENTS.items():
        truth = int(re.findall(rf"{label}: +(\d+)", log)[0])
        estimates = [run[event] for run in runs]
        covered = sum(abs(weight - exact[event][0]) <= error for weight, error in estimates)
        mean = statistics.mean(weight for weight, _ in estimates)
        error = statistics.median(error for _, error in estimates)
        figures = (truth, exact[event][0], mean, error)
        rows.append([name, event, *(f"{x:,.0f}" for x in figures), f"{covered} of {len(runs)}"])
    return rows


def truth(bench: Bench) -> None:
    """valgrind sees malloc alone, so these programs map no memory of their own."""
    words = "my %h; $h{$_ * 7 % 50021} .= 'x' x ($_ % 40) for 1 .. 300000; print scalar %h"
    commands = {
        "sqlite3": SQLITE,
        "perl": ["perl", "-e", words],
        "clang": ["clang++", "-std=c++17", "-fsyntax-only", INPUTS / "compile.cc"],
        "ls": ["ls", "-lR", "/usr/include"],
    }
    os.environ["PERL_HASH_SEED"] = "1"
    table(
        ["Bytes", "", "DHAT", "`--heap=1`", "`--heap`, mean", "Its error", "Within that"],
        (row for each in commands.items() for row in truth_rows(bench, *each)),
    )
