"""How often tr diff is right, on real recordings of a fixed job.

Each round records every variant once, in a shuffled order. A trial compares two variants over
some consecutive rounds, which are thus interleaved, or one variant over two stretches of rounds.
No two trials of one row of the table share a recording.
"""

import random
import statistics
from typing import Any

from common import INPUTS, Bench, output, table

ROUNDS = 200
FREQUENCY = 3999  # as tr diff --run has it
SIGNIFICANT = {"slower", "faster", "new", "gone"}
# The percentage by which the function `hash_words` does more work.
VARIANTS = {"base": 0, "same": 0, "plus20": 20, "plus10": 10, "plus5": 5}


def record_all(bench: Bench) -> None:
    for name, extra in VARIANTS.items():
        output("gcc", "-O2", f"-DEXTRA_PERCENT={extra}", INPUTS / "job.c", "-o", name)
    order = list(VARIANTS)
    shuffler = random.Random(0)
    for number in range(ROUNDS):
        shuffler.shuffle(order)
        for name in order:
            output(bench.trtool, "record", "-F", FREQUENCY, "-o", f"{name}.{number}", f"./{name}")


def compare(bench: Bench, runs: int, first: int, new: str, new_first: int, *flags: object) -> Any:
    olds = [f"base.{first + i}" for i in range(runs)]
    news = [f"{new}.{new_first + i}" for i in range(runs)]
    return bench.json("diff", "--no-inline", *flags, "--old", *olds, "--new", *news)


def share(outcomes: list[bool]) -> str:
    return f"{sum(outcomes)} of {len(outcomes)}"


def is_alarm(result: Any) -> bool:
    return any(row["verdict"] in SIGNIFICANT for row in [result["total"], *result["rows"]])


def false_alarms(bench: Bench, runs: int, gap: int, *flags: object) -> str:
    results = (
        compare(bench, runs, first, "same", (first + gap) % ROUNDS, *flags)
        for first in range(0, ROUNDS, runs)
    )
    return share([*map(is_alarm, results)])


def found(bench: Bench, runs: int, variant: str) -> str:
    tops = (compare(bench, runs, n, variant, n)["rows"][0] for n in range(0, ROUNDS, runs))
    return share([(top["symbol"], top["verdict"]) == ("hash_words", "slower") for top in tops])


def measure(bench: Bench) -> None:
    record_all(bench)
    times = [bench.json("info", f"base.{n}")["events"][0]["weight"] / 1e9 for n in range(ROUNDS)]
    mean = statistics.mean(times)
    whole = compare(bench, ROUNDS // 10, 0, "same", 0)
    target = next(row for row in whole["rows"] if row["symbol"] == "hash_words")
    print(f"A run takes {mean:.2f} s of CPU time, which varies by", end=" ")
    print(f"{100 * statistics.stdev(times) / mean:.1f}%; the function holds", end=" ")
    print(f"{100 * target['old'] / whole['total']['old']:.0f}% of it.\n")
    table(
        ["Interleaved runs a side", "False alarms", "+20% found", "+10% found", "+5% found"],
        (
            [str(runs), false_alarms(bench, runs, 0)]
            + [found(bench, runs, variant) for variant in ["plus20", "plus10", "plus5"]]
            for runs in [5, 10, 20, 40, 100]
        ),
    )
    table(
        ["False alarms, not interleaved", "Default allowance", "`--drift 0`"],
        (
            [title, false_alarms(bench, runs, gap), false_alarms(bench, runs, gap, "--drift", 0)]
            for title, runs, gap in [
                ("5 runs a side, back to back", 5, 5),
                ("5 runs a side, minutes apart", 5, ROUNDS // 2),
                ("1 run a side, back to back", 1, 1),
                ("1 run a side, minutes apart", 1, ROUNDS // 2),
            ]
        ),
    )
