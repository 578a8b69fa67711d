"""What sampling without perf events costs a program, and how much of its CPU time is seen."""

from common import Bench, spread, table, timed
from versus_perf import workloads

SHORT_PROCESSES = "for i in $(seq 2000); do /bin/true; done"


def compare_on(bench: Bench, sampler: str, name: str, command: list[object]) -> list[str]:
    slowdowns, covered, rates, whole = [], [], [], []
    for _ in range(bench.rounds):
        alone = timed(*command).seconds
        timed("env", f"TR_SAMPLER={sampler}", bench.trtool, "record", "--", *command)
        info = bench.json("info")
        run, weight = info["runs"][0], info["events"][0]["weight"]
        slowdowns.append(100 * ((run["end_ns"] - run["start_ns"]) / 1e9 / alone - 1))
        covered.append(100 * weight / (run["user_ns"] + run["system_ns"]))
        rates.append(1e9 * info["samples"] / weight)
        whole.append(100 - 100 * info["cut_stacks"] / info["samples"])
    figures = (spread(values, ".1f") for values in (slowdowns, covered, whole))
    return [name, sampler, *figures, spread(rates, ".0f")]


def measure(bench: Bench) -> None:
    commands = workloads()
    commands["2,000 short processes"] = ["sh", "-c", SHORT_PROCESSES]
    table(
        ["999 Hz asked", "Sampler", "Slowdown, %", "CPU time sampled, %", "Whole stacks, %", "Hz"],
        [
            compare_on(bench, sampler, name, command)
            for sampler in ("agent", "ptrace")
            for name, command in commands.items()
        ],
    )
