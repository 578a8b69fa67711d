"""tr and perf on the same work, in turn."""

import time
from collections import defaultdict
from pathlib import Path

from common import INPUTS, Bench, output, spread, table, timed
from stacks import is_whole, share, stacks_of

FREQUENCY = 4000

Figures = dict[str, float]


def workloads() -> dict[str, list[object]]:
    compiler = Path(output("gcc", "-print-prog-name=cc1").strip())
    Path("blob").write_bytes(compiler.read_bytes()[: 8 << 20])
    return {
        "compile": ["g++", "-O2", "-c", INPUTS / "compile.cc"],
        "python3": ["/usr/bin/python3", INPUTS / "interpret.py"],
        "xz -T2": ["xz", "-T2", "-3", "--block-size=1MiB", "--keep", "--force", "blob"],
    }


def measure_tr(bench: Bench, command: list[object]) -> Figures:
    output(bench.trtool, "record", "-F", FREQUENCY, "--", *command)
    info = bench.json("info")
    report = timed(bench.trtool, "report")
    return {
        "samples": info["samples"],
        "lost": info["lost"],
        "whole": 100 - 100 * info["cut_stacks"] / info["samples"],
        "bytes": info["size"] / info["samples"],
        "seconds": report.seconds,
        "megabytes": report.peak_bytes / 1e6,
    }


def measure_perf(command: list[object], *flags: str) -> Figures:
    record = ["perf", "record", "--no-bpf-event", "-e", "cpu-clock", "--call-graph", "dwarf"]
    output(*record, "-F", FREQUENCY, *flags, "-o", "perf.data", "--", *command)
    script = output("perf", "script", "-i", "perf.data", "--no-inline", "-F", "ip,sym,dso")
    samples = script.count("\n\n")
    report = timed("perf", "report", "-i", "perf.data", "--stdio", "--no-inline")
    size = Path("perf.data").stat().st_size
    Path("perf.data").unlink()
    return {
        "samples": samples,
        "whole": share(is_whole, stacks_of(script)),
        "bytes": size / samples,
        "seconds": report.seconds,
        "megabytes": report.peak_bytes / 1e6,
    }


def compare_on(bench: Bench, name: str, command: list[object]) -> None:
    runs: dict[str, list[Figures]] = defaultdict(list)
    for _ in range(bench.rounds):
        runs["tr"].append(measure_tr(bench, command))
        runs["perf"].append(measure_perf(command))
        runs["perf -z"].append(measure_perf(command, "-z"))

    def row(title: str, key: str, form: str, with_ratio: bool = False) -> list[str]:
        cells = [spread((r[key] for r in rs), form) if key in rs[0] else "" for rs in runs.values()]
        if not with_ratio:
            return [title, *cells, ""]
        ratios = (min(a[key], b[key]) / ours[key] for ours, a, b in zip(*runs.values()))
        return [title, *cells, spread(ratios, ".0f")]

    table(
        [name, *runs, "perf's best / tr"],
        [
            row("Samples", "samples", ",.0f"),
            row("Samples lost", "lost", ".0f"),
            row("Whole stacks, %", "whole", ".1f"),
            row("Bytes a sample", "bytes", ",.1f", True),
            row("Report, seconds", "seconds", ".2f", True),
            row("Report, peak MB", "megabytes", ".0f", True),
        ],
    )


def compare(bench: Bench) -> None:
    for name, command in workloads().items():
        compare_on(bench, name, command)


def read_perf_data(bench: Bench) -> None:
    """Both tools read the same recording of perf's."""
    record = ["perf", "record", "--no-bpf-event", "-e", "cpu-clock", "--call-graph", "dwarf"]
    output(*record, "-F", FREQUENCY, "-o", "perf.data", "--", *workloads()["compile"])
    runs = [
        (
            timed(bench.trtool, "report", "perf.data"),
            timed("perf", "report", "-i", "perf.data", "--stdio", "--no-inline"),
        )
        for _ in range(bench.rounds)
    ]
    output(bench.trtool, "import")
    info, size = bench.json("info"), Path("perf.data").stat().st_size

    def row(title: str, pairs: list[tuple[float, float]], form: str) -> list[str]:
        ours, theirs = zip(*pairs)
        ratios = spread((b / a for a, b in pairs), ".1f")
        return [title, spread(ours, form), spread(theirs, form), ratios]

    table(
        [f"{info['samples']:,} samples", "tr", "perf", "perf / tr"],
        [
            row("Report, seconds", [(a.seconds, b.seconds) for a, b in runs], ".2f"),
            row(
                "Report, peak MB",
                [(a.peak_bytes / 1e6, b.peak_bytes / 1e6) for a, b in runs],
                ".0f",
            ),
            row("File to keep, MB", [(info["size"] / 1e6, size / 1e6)], ".2f"),
        ],
    )


def delay_ms(recorder: list[object], seconds: int) -> float:
    """The command prints the time as its last act."""
    ended = int(output(*recorder, "--", "./busy", seconds))
    return (time.monotonic_ns() - ended) / 1e6


def exit_delay(bench: Bench) -> None:
    output("gcc", "-O2", INPUTS / "busy.c", "-o", "busy")
    tr: list[object] = [bench.trtool, "record"]
    perf: list[object] = ["perf", "record", "--no-bpf-event", "-F", 999, "--call-graph", "dwarf"]
    perf += ["-o", "perf.data"]
    delay_ms(tr, 1)
    delay_ms(perf, 1)
    rows = []
    for seconds, rounds in [(1, 3 * bench.rounds), (60, max(bench.rounds - 1, 1))]:
        pairs = [(delay_ms(tr, seconds), delay_ms(perf, seconds)) for _ in range(rounds)]
        ours, theirs = zip(*pairs)
        ratios = spread((b / a for a, b in pairs), ".0f")
        rows.append([f"{seconds} s", spread(ours, ".1f"), spread(theirs, ".0f"), ratios])
    table(["Recording", "tr, ms", "perf, ms", "perf / tr"], rows)
