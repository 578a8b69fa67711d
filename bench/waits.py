"""tr record --off-cpu on two threads that do little but wake each other."""

import os
import statistics

from accuracy import USERS, build, record
from common import Bench, output, ratios, spread, table

# The turns of an empty loop between two switches.
WORK = [("ping-pong", 5000), ("ping-pong", 26000), ("ping-pong", 200000), ("rare", 26000)]
TURNS = 15 * 10**8


def slow_share(bench: Bench) -> float:
    """Of the asking thread's wall time, by the trace."""
    rows = bench.json("report", "--event", "wall", "--children")["rows"]
    totals = {row["symbol"]: row["total_weight"] for row in rows}
    return float(totals["ask_much"] / (totals["ask_much"] + totals["ask_little"]))


def row(bench: Bench, mode: str, work: int) -> list[str]:
    pinned = ["taskset", "-c", max(os.sched_getaffinity(0))]
    command = [*pinned, "./wakers", mode, TURNS // (work + 5000), work]
    peer = ["perf", "record", "-q", "-e", "cpu-clock/freq=999/,context-switches/period=1/"]
    times: dict[str, list[int]] = {}
    rates, errors = [], []

    def note(name: str, printed: str) -> list[int]:
        figures = [int(word) for word in printed.split()[:4]]
        times.setdefault(name, []).append(figures[0])
        return figures

    for _ in range(bench.rounds):
        cpu_ns, switches, _, _ = note("alone", output(*command))
        rates.append(switches / cpu_ns * 1e9)
        note("plain", record(bench, "-o", "plain.dat", *command))
        note("nobody", USERS["nobody"](bench, "--off-cpu", "-o", "nobody.dat", *command))
        _, _, little, much = note("root", record(bench, "--off-cpu", *command))
        errors.append(100 * (slow_share(bench) - much / (much + little)))
        note("perf", output(*peer, "--call-graph", "dwarf", "-o", os.devnull, *command))
    alone = times.pop("alone")
    costs = (ratios(each, alone, ".2f") for each in times.values())
    return [
        "1 in 256" if mode == "rare" else "1 in 8",
        f"{statistics.median(rates):,.0f}",
        *costs,
        spread(errors, ".1f"),
    ]


def measure(bench: Bench) -> None:
    """It takes root."""
    build("running/wakers.c", "wakers")
    titles = ["`tr record`", "`--off-cpu`", "`--off-cpu` as root", "perf", "Error, points"]
    table(["Slow answers", "Switches a second", *titles], (row(bench, *each) for each in WORK))
