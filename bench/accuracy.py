"""How far what tr reports is from what programs know that they did. It wants an idle machine."""

import json
import math
import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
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


def whole_pct(bench: Bench) -> float:
    info = bench.json("info")
    return float(100 - 100 * info["cut_stacks"] / info["samples"])


@case
def whole_stacks(bench: Bench) -> Figures:
    build("stacks/shapes.c", "shapes")
    inputs = Path(__file__).resolve().parent / "inputs"
    Path("numbers").write_text(" ".join(str(n * n % 999983) for n in range(400000)))
    scenes = "plain grown realigned library vdso callback signaled".split()
    programs: list[tuple[str, list[object], int]] = [
        ("frames of every shape", ["-F", 5000, "-e", "cpu-clock:u", "./shapes", 60, *scenes], 99),
        ("Python", [sys.executable, inputs / "interpret.py"], 99),
        ("xz", ["xz", "-T2", "--block-size=500000", "numbers"], 99),
        ("g++", ["g++", "-O2", "-c", inputs / "compile.cc"], 98),
    ]
    for name, argv, least in programs:
        record(bench, *argv)
        yield Figure(f"{name}, %", whole_pct(bench), 100, low=least)


def record_jit(bench: Bench, *argv: object) -> list[list[str]]:
    """Gives each sample's stack, from its innermost frame."""
    record(bench, "--no-store", *argv)
    samples = events(bench)
    Path(f"/tmp/perf-{samples[0]['pid']}.map").unlink(missing_ok=True)
    return [sample["stack"] for sample in samples]


@case
def jit_code(bench: Bench) -> Figures:
    build("jit/tiny.c", "tiny")
    for start, least in ("map", 20), ("dump", 95), ("tsc", 95):
        stacks = record_jit(bench, "./tiny", start, *"load=a run=250 load=b run=250".split())
        named = [stack[0] == "b" for stack in stacks if stack[1:2] == ["run_1"]]
        yield Figure(f"Reused address named, {start}, %", 100 * fmean(named), 100, low=least)
    for flag in "--perf-basic-prof", "--perf-prof":
        stacks = record_jit(bench, "node", flag, PROGRAMS / "jit/work.js", 400)
        yield Figure(f"Whole, node {flag}, %", whole_pct(bench), 100, low=90)
        share = 100 * fmean(stack[0] == "JS:fib" for stack in stacks)
        yield Figure(f"Self of fib, node {flag}, %", share, 400 / 6, low=20)
    output("javac", "-d", ".", PROGRAMS / "jit/Work.java")
    java, fib = "java -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit", "int Work.fib(int)"
    for flag in "-XX:+PreserveFramePointer", "-XX:-PreserveFramePointer":
        stacks = record_jit(bench, *java.split(), flag, "Work", 700)
        whole = [s[-1] != "[cut]" and s.count(fib) > 3 for s in stacks if s[0] == fib]
        yield Figure(f"Whole, java {flag}, %", 100 * fmean(whole), 100, low=90)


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
