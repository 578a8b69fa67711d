"""How often tr diff is right about the heap. --heap=1 gives the truth."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

from common import INPUTS, Bench, output, table
from diff_rates import is_alarm, share

ROUNDS = 30
GROWTHS = [5, 20, 50]
QUERY = """
create table t as with recursive n(i) as (select 1 union all select i + 1 from n where i < {})
    select i, printf('%x', i * 2654435761 % 1000003) as word from n;
create index words on t(word);
"""
SCRIPT = "table = {{i: str(i) * 3 for i in range({})}}"
# Each holds more data by a percentage.
PROGRAMS: dict[str, Callable[[int], list[object]]] = {
    "heap_job.c": lambda more: ["./job", more],
    "sqlite3": lambda more: ["sqlite3", ":memory:", QUERY.format(1000 * (100 + more))],
    "python3": lambda more: [sys.executable, "-c", SCRIPT.format(1000 * (100 + more))],
}


def changes(result: Any) -> dict[str, Any]:
    """The total, and the rows that have a hundredth of it."""
    rows = (row for row in result["rows"] if 100 * row["old"] >= result["total"]["old"])
    return {"": result["total"], **{f"{row['symbol']} {row['dso']}": row for row in rows}}


def holds(row: Any, change: float) -> bool:
    low, high = row["ci_low_pct"], row["ci_high_pct"]
    return low is not None and low - 0.01 <= change and (high is None or change <= high + 0.01)


def judge(bench: Bench, event: str, runs: int) -> list[str]:
    def compare(old: str, new: str, rounds: Sequence[object]) -> Any:
        olds, news = ([f"{name}.{n}" for n in rounds] for name in [old, new])
        return bench.json("diff", "-e", event, "--threshold", 1, "--old", *olds, "--new", *news)

    trials = [range(first, first + runs) for first in range(0, ROUNDS, runs)]
    alarms = [is_alarm(compare("base", "0", rounds)) for rounds in trials]
    held, found = [], []
    for more in GROWTHS:
        truth = changes(compare("0", str(more), ["exact"]))
        results = [compare("base", str(more), rounds) for rounds in trials]
        for rows in map(changes, results):
            held += [holds(rows[key], truth[key]["change_pct"]) for key in truth if key in rows]
        found.append(f"{share([*map(is_alarm, results)])} ({truth['']['change_pct']:+.0f}%)")
    return [share(alarms), share(held), *found]


def measure(bench: Bench) -> None:
    output("gcc", "-O2", INPUTS / "heap_job.c", "-o", "job")
    rows = []
    for name, command in PROGRAMS.items():
        for more in [0, *GROWTHS]:
            output(bench.trtool, "record", "--heap=1", "-o", f"{more}.exact", *command(more))
        for n in range(ROUNDS):
            for label, more in [("base", 0), *((str(more), more) for more in [0, *GROWTHS])]:
                output(bench.trtool, "record", "--heap", "-o", f"{label}.{n}", *command(more))
        for event in ["alloc", "peak"]:
            rows += [[name, event, str(runs), *judge(bench, event, runs)] for runs in [1, 5]]
    titles = [f"{more}% more data found" for more in GROWTHS]
    table(["Program", "Event", "Runs a side", "False alarms", "Intervals that hold", *titles], rows)
