"""A tree of 10,000 short processes: what recording it costs, and how soon each view reads it."""

import resource
from pathlib import Path

from common import Bench, output, spread, table, timed

PROCESSES = 10_000
LOOP = ["sh", "-c", 'for file in files/*; do cat "$file"; done']
VIEWS = [
    "report",
    "report --sort command",
    "report --sort command --format json",
    "report --sort pid,symbol",
    "report --sort waker,lock",
    "report --sort waker -g",
    "report --event latency",
    "script",
    "info",
    "export -o out.html",
    "export -o out.json",
    "export -o out.pb.gz",
    "export -o out.speedscope.json",
    "diff tr.dat tr.dat",
    "archive -o out.bundle",
]


def cpu_seconds(*argv: object) -> float:
    """Of the command and all that it waits for."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    output(*argv)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def missed(bench: Bench) -> int:
    rows = bench.json("report", "--sort", "command")["rows"]
    return PROCESSES - len([row for row in rows if row["command"].startswith("cat files/")])


def record(bench: Bench) -> None:
    ways: dict[str, list[object]] = {"Alone": []}
    if bench.baseline:
        ways["The baseline's `tr record`"] = [bench.baseline, "record", "-o", "baseline.dat"]
    ways["`tr record`"] = [bench.trtool, "record"]
    ways["`tr record --off-cpu`"] = [bench.trtool, "record", "--off-cpu"]
    seconds: dict[str, list[float]] = {name: [] for name in ways}
    misses: dict[str, list[float]] = {name: [] for name in ways}
    for _ in range(bench.rounds):
        for name, way in ways.items():
            seconds[name].append(cpu_seconds(*way, *LOOP))
            if way and "baseline.dat" not in way:
                misses[name].append(missed(bench))
    table(
        [f"{PROCESSES:,} times `cat FILE`", "CPU seconds, with tr's", "Command lines missed"],
        (
            [name, spread(seconds[name]), spread(misses[name], ".0f") if misses[name] else ""]
            for name in ways
        ),
    )


def read(bench: Bench) -> None:
    rows = []
    for view in VIEWS:
        usages = [timed(bench.trtool, *view.split()) for _ in range(bench.rounds)]
        peak = max(usage.peak_bytes for usage in usages) / 2**20
        rows.append([f"`tr {view}`", spread(usage.seconds for usage in usages), f"{peak:.0f}"])
    table(["Of the trace with `--off-cpu`", "Seconds", "MiB"], rows)


def measure(bench: Bench) -> None:
    Path("files").mkdir()
    for number in range(PROCESSES):
        Path(f"files/{number}.txt").touch()
    record(bench)
    read(bench)
