"""Running, timing and tabulating."""

import json
import statistics
import subprocess
import sys
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

INPUTS = Path(__file__).resolve().parent / "inputs"
PERF_RECORD = ["perf", "record", "--no-bpf-event", "-e", "cpu-clock", "-o", "perf.data"]


@dataclass
class Bench:
    trtool: Path
    rounds: int
    baseline: Path | None
    only: list[str]

    def json(self, command: str, *argv: object) -> Any:
        return json.loads(output(self.trtool, command, "--format", "json", *argv))


@dataclass
class Usage:
    seconds: float
    peak_bytes: int


def output(*argv: object) -> str:
    done = subprocess.run([str(word) for word in argv], capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{argv[0]} failed: {done.stderr}")
    return done.stdout


def timed(*argv: object) -> Usage:
    """Through GNU time, since a child of ours would start out with our own peak of memory."""
    command = ["time", "--format=%M", *map(str, argv)]
    start = time.perf_counter()
    done = subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    seconds = time.perf_counter() - start
    if done.returncode:
        sys.exit(f"{argv[0]} failed: {done.stderr}")
    return Usage(seconds, int(done.stderr.split()[-1]) * 1024)


def spread(values: Iterable[float], form: str = ".3g") -> str:
    """The median, and the range if there is one."""
    ordered = sorted(values)
    middle, low, high = (
        f"{x:{form}}" for x in (statistics.median(ordered), ordered[0], ordered[-1])
    )
    return middle if low == high else f"{middle} ({low} to {high})"


def ratios(numerators: Iterable[float], denominators: Iterable[float], form: str = ".1f") -> str:
    """Round by round."""
    return spread((a / b for a, b in zip(numerators, denominators)), form)


def table(titles: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print(f"| {' | '.join(titles)} |\n{'|---' * len(titles)}|")
    for row in rows:
        print(f"| {' | '.join(row)} |")
    print(flush=True)
