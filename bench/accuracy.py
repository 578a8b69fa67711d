"""How far what tr reports is from what programs know that they did. It wants an idle machine."""

import json
import math
import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from common import Bench, output, table

PROGRAMS = Path(__file__).resolve().parent.parent / "tests/programs"


@dataclass
class Figure:
    name: str
    measured: float
    truth: float
    low: float = -math.inf
    high: float = math.inf

    def holds(self) -> bool:
        return self.low <= self.measured <= self.high

    def row(self) -> list[str]:
        numbers = [
            f"{self.measured:.5g}",
            f"{self.truth:.5g}",
            f"{self.measured - self.truth:+.3g}",
        ]
        bounds = f"{self.low:.5g} to {self.high:.5g}"
        return [self.name, *numbers, bounds if self.holds() else f"**not** {bounds}"]


Figures = Iterator[Figure]
CASES: list[Callable[[Bench], Figures]] = []


def case(function: Callable[[Bench], Figures]) -> Callable[[Bench], Figures]:
    """Each runs in a directory of its own."""
    CASES.append(function)
    return function


def near(name: str, measured: float, truth: float, within: float) -> Figure:
    return Figure(name, measured, truth, low=truth - within, high=truth + within)


def build(source: str, name: str, *flags: str) -> None:
    output("gcc", "-O2", "-pthread", f"-I{PROGRAMS}", PROGRAMS / source, "-o", name, *flags)


def record(bench: Bench, *argv: object, sampler: str = "perf") -> str:
    """Gives what the command printed."""
    return output("env", f"TR_SAMPLER={sampler}", bench.trtool, "record", *argv)


def rows(bench: Bench, *argv: object) -> dict[str, Any]:
    return {row["symbol"]: row for row in reversed(bench.json("report", *argv)["rows"])}


def events(bench: Bench, *argv: object) -> list[Any]:
    lines = output(bench.trtool, "script", "--format", "jsonl", *argv).splitlines()
    return [json.loads(line) for line in lines]


SHARES = {"sixty": 60, "thirty": 30, "ten": 10}


@case
def shares(bench: Bench) -> Figures:
    build("shares.c", "shares")
    record(bench, "./shares", 1500)
    found = rows(bench)
    # The program's clock also runs while the kernel reads it, which is no function's self time.
    own = sum(found[name]["self_pct"] for name in SHARES)
    yield Figure("Self of all three, %", own, 100, low=91)
    for name, share in SHARES.items():
        yield near(f"Total of {name}, %", found[name]["total_pct"], share, 3)
        yield near(f"Self of {name}, %", 100 * found[name]["self_pct"] / own, share, 3)


def measure(bench: Bench) -> None:
    top = Path.cwd()
    results = []
    for function in CASES:
        (top / function.__name__).mkdir()
        os.chdir(top / function.__name__)
        results += [(function.__name__.replace("_", " "), figure) for figure in function(bench)]
    titles = ["Case", "Figure", "Measured", "Truth", "Error", "Bounds"]
    table(titles, ([name, *figure.row()] for name, figure in results))
    if wrong := [f"{name}: {figure.name}" for name, figure in results if not figure.holds()]:
        sys.exit(f"out of bounds: {'; '.join(wrong)}")
