"""How often tr diff is right with one run a side, on real programs beside a noisy neighbour."""

import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

from common import INPUTS, Bench, output, table
from diff_rates import is_alarm, share

PAIRS = 50
QUERY = """
create table t as with recursive n(i) as (select 1 union all select i + 1 from n where i < 400000)
    select i, printf('%x', i * 2654435761 % 1000003) as word from n;
create index words on t(word);
select count(*) from t a join t b using (word) where a.word like '%a%';
"""
SCRIPT = "import ast, argparse; ast.dump(ast.parse(6 * open(argparse.__file__).read()))"
PROGRAMS = {
    "sqlite3": ["sqlite3", ":memory:", QUERY],
    "xz": ["xz", "-6", "-kf", "input"],
    "gzip": ["gzip", "-9", "-kf", "input"],
    "python3": [sys.executable, "-c", SCRIPT],
    "job.c": ["./eighth"],
}
# With these, `hash_words` has about an eighth of the time, and then three times the work.
BUILDS = {"eighth": -43, "tripled": 71}


def compare(bench: Bench, old: list[str], new: list[str]) -> Any:
    for command in old, new:
        output(bench.trtool, "record", *command)
    return bench.json("diff")


def spread_of(results: list[Any]) -> str:
    times = [result["total"][side] / 1e9 for result in results for side in ["old", "new"]]
    return f"{statistics.median(times):.2f} ({min(times):.2f} to {max(times):.2f})"


def is_found(result: Any) -> bool:
    return any((r["symbol"], r["verdict"]) == ("hash_words", "slower") for r in result["rows"])


def measure(bench: Bench) -> None:
    Path("input").write_bytes(Path("/bin/bash").read_bytes() + Path("/bin/tar").read_bytes())
    output("gcc", "-O2", INPUTS / "neighbour.c", "-o", "neighbour")
    for name, extra in BUILDS.items():
        output("gcc", "-O2", f"-DEXTRA_PERCENT={extra}", INPUTS / "job.c", "-o", name)
    with subprocess.Popen("./neighbour") as neighbour:
        try:
            alike = {
                name: [compare(bench, command, command) for _ in range(PAIRS)]
                for name, command in PROGRAMS.items()
            }
            tripled = [compare(bench, ["./eighth"], ["./tripled"]) for _ in range(PAIRS)]
        finally:
            neighbour.kill()
    table(
        ["Against itself", "CPU seconds", "False alarms"],
        ([name, spread_of(all_), share([*map(is_alarm, all_)])] for name, all_ in alike.items()),
    )
    print(f"A tripled eighth was found in {share([*map(is_found, tripled)])}.\n")
