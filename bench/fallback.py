"""What sampling with ptrace costs a program, and how much of its CPU time is accounted for."""

import os

from common import Bench, spread, table, timed
from versus_perf import workloads

SHORT_PROCESSES = "for i in $(seq 2000); do /bin/true; done"


def compare_on(bench: Bench, name: str, command: list[object]) -> list[str]:
    slowdowns, covered, whole = [], [], []
    for _ in range(bench.rounds):
        alone = timed(*command).seconds
        timed(bench.trtool, "record", "--", *command)
        info = bench.json("info")
        run = info["runs"][0]
        slowdowns.append(100 * ((run["end_ns"] - run["start_ns"]) / 1e9 / alone - 1))
        covered.append(100 * info["events"][0]["weight"] / (run["user_ns"] + run["system_ns"]))
        whole.append(100 - 100 * info["cut_stacks"] / info["samples"])
    return [name, *(spread(values, ".1f") for values in (slowdowns, covered, whole))]


def measure(bench: Bench) -> None:
    commands = workloads()
    commands["2,000 short processes"] = ["sh", "-c", SHORT_PROCESSES]
    os.environ["TR_SAMPLER"] = "ptrace"
    try:
        table(
            ["ptrace at 999 Hz", "Slowdown, %", "CPU time sampled, %", "Whole stacks, %"],
            [compare_on(bench, name, command) for name, command in commands.items()],
        )
    finally:
        del os.environ["TR_SAMPLER"]
