"""How often tr diff --span names the function that was made to slow a few requests, or another."""

from common import INPUTS, Bench, output, table

SEEDS = 20
# By the function that is to blame, if there is one.
FAULTS = {
    "none": "Nothing",
    "size": "1% are 20 times as large in every step",
    "look_up": "1% do 50 times as much in one step",
    "rehash": "1% call a function as long as 50 steps",
    "fetch": "1% sleep for 10 ms",
    "enter": "A lock is held for 10 ms in every 60",
}
# That is true of the slowest requests on any busy machine.
NO_FUNCTION = "[waiting for a CPU]"


def blamed(bench: Bench, fault: str, seed: int) -> set[str]:
    events = ["--off-cpu", "-e", "cpu-clock,web:get"]
    output(bench.trtool, "record", "-o", f"{fault}.{seed}", *events, "./requests", seed, fault)
    rows = bench.json("diff", "--span", "web:get", f"{fault}.{seed}")["rows"]
    return {row["symbol"] for row in rows if row["verdict"] in ("slower", "new")} - {NO_FUNCTION}


def row(bench: Bench, fault: str) -> list[str]:
    results = [blamed(bench, fault, seed) for seed in range(SEEDS)]
    found = f"{sum(fault in names for names in results)} of {SEEDS}"
    false = f"{sum(bool(names - {fault}) for names in results)} of {SEEDS}"
    return [FAULTS[fault], "-" if fault in ("none", "size") else found, false]


def measure(bench: Bench) -> None:
    flags = ["-O2", "-g", "-pthread", f"-I{INPUTS.parents[1]}/marker/include"]
    library = bench.trtool.parent / ".libs/libtr-mark.a"
    output("gcc", *flags, INPUTS / "requests.c", library, "-o", "requests")
    table(["Planted", "Its function named", "Another named"], (row(bench, each) for each in FAULTS))
