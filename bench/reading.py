"""What reading costs: flat reports, comparisons, much debug information, and long traces."""

import re
import subprocess
from collections.abc import Sequence
from pathlib import Path

from common import INPUTS, PERF_RECORD, Bench, Usage, output, ratios, spread, table, timed
from versus_perf import FREQUENCY, workloads

COPIES = 60
PATIENCE = 120
Command = Sequence[object]


def race(bench: Bench, title: str, ours: Command, theirs: Command) -> list[str]:
    timed(*ours)
    pairs = [(timed(*ours), timed(*theirs)) for _ in range(bench.rounds)]
    seconds = [[usage.seconds for usage in side] for side in zip(*pairs)]
    peaks = [f"{max(usage.peak_bytes for usage in side) / 1e6:.0f}" for side in zip(*pairs)]
    return [title, *map(spread, seconds), ratios(seconds[1], seconds[0]), " and ".join(peaks)]


def race_with_patience(bench: Bench, title: str, ours: Command, theirs: Command) -> list[str]:
    """For work that may take perf many minutes."""
    if (
        subprocess.run(
            ["timeout", str(PATIENCE), *map(str, theirs)], capture_output=True
        ).returncode
        != 124
    ):
        return race(bench, title, ours, theirs)
    usages = [timed(*ours) for _ in range(bench.rounds)]
    seconds = [usage.seconds for usage in usages]
    peak = f"{max(usage.peak_bytes for usage in usages) / 1e6:.0f}"
    return [title, spread(seconds), f"over {PATIENCE}", f"over {PATIENCE / max(seconds):.0f}", peak]


def record_both(bench: Bench, name: str, rate: int, stacks: bool, command: Command) -> None:
    ours = [] if stacks else ["--call-graph", "none"]
    theirs = ["--call-graph", "dwarf"] if stacks else []
    output(bench.trtool, "record", "-o", f"{name}.dat", "-F", rate, *ours, "--", *command)
    output(*PERF_RECORD, "-o", f"{name}.perf", "-F", rate, *theirs, "--", *command)


def link_large_program() -> float:
    """Each copy keeps code and debug information of its own. Gives the megabytes of the latter."""
    output("g++", "-O2", "-g", "-fno-gnu-unique", "-c", INPUTS / "run_ledger.cc", "-o", "one.o")
    output("ld", "-r", "--force-group-allocation", "one.o", "-o", "whole.o")
    names = [f"work{i}" for i in range(COPIES)]
    for name in names:
        output("objcopy", f"--redefine-sym=work={name}", "-G", name, "whole.o", f"{name}.o")
    calls = " | ".join(f"{name}()" for name in names)
    Path("main.c").write_text(f"int {'(), '.join(names)}();\nint main() {{ return {calls}; }}\n")
    output("gcc", "main.c", *(f"{name}.o" for name in names), "-lstdc++", "-lm", "-o", "large")
    sections = re.findall(r"^\.debug\S+ +(\d+)", output("size", "-A", "large"), re.MULTILINE)
    return sum(map(int, sections)) / 1e6


def compare(bench: Bench) -> None:
    compiler = workloads()["compile"]
    record_both(bench, "flat", 20000, False, compiler)
    record_both(bench, "old", FREQUENCY, True, compiler)
    record_both(bench, "new", FREQUENCY, True, compiler)
    megabytes = link_large_program()
    record_both(bench, "large", 999, True, ["./large"])
    tr, report = bench.trtool, ["perf", "report", "--stdio", "-i"]
    flat = [tr, "report", "flat.dat"], [*report, "flat.perf", "--no-inline"]
    diff = [tr, "diff", "old.dat", "new.dat"], ["perf", "diff", "old.perf", "new.perf"]
    large = [tr, "report", "large.dat"], [*report, "large.perf"]
    table(
        ["Seconds", "tr", "perf", "perf / tr", "Peak MB"],
        [
            race(bench, "Flat report, the compile at 20 kHz", *flat),
            race(bench, "Diff of two compiles at 4 kHz", *diff),
            race_with_patience(bench, f"Inlined frames, {megabytes:.0f} MB of DWARF", *large),
        ],
    )


def bytes_read(command: Command, path: str) -> int:
    output("strace", "-f", "-o", "calls", "-P", Path(path).resolve(), "-eread,pread64", *command)
    return sum(map(int, re.findall(r"= (\d+)$", Path("calls").read_text(), re.MULTILINE)))


def long_trace(bench: Bench, samples: int, stacks: int) -> list[str]:
    with open("long.dat", "wb") as out:
        generator = bench.trtool.parent / "tests/tools/generate_trace"
        subprocess.run([generator, str(samples), str(stacks)], stdout=out, check=True)
    size = Path("long.dat").stat().st_size
    report = [bench.trtool, "report", "long.dat"]
    narrow = [*report, "--time", "35s,35.1s"]
    whole: list[Usage] = [timed(*report) for _ in range(bench.rounds)]
    return [
        f"{samples:,} of {stacks:,}",
        f"{size / 1e6:.1f}",
        spread((usage.seconds for usage in whole), ".2f"),
        spread((usage.peak_bytes / 1e6 for usage in whole), ".0f"),
        spread((timed(*narrow).seconds for _ in range(bench.rounds)), ".2f"),
        f"{bytes_read(narrow, 'long.dat') / 1e6:.1f}",
    ]


def long_traces(bench: Bench) -> None:
    table(
        ["Samples, of so many stacks", "MB", "Report, s", "Peak MB", "0.1 s of it, s", "MB read"],
        [long_trace(bench, n, stacks) for stacks in (2000, 100000) for n in (10**6, 10**7)],
    )
