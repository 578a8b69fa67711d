"""Markers beside LTTng-UST and the floor, which is a bare read of the CPU's counter and a store."""

import os
import shutil
import signal
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from common import INPUTS, Bench, output, spread, table, timed

EVENTS = 5_000_000
CASES = [("counting", 1), ("random", 1), ("counting", 2)]

Figures = dict[str, float]


def build(bench: Bench) -> None:
    libraries = bench.trtool.parent / ".libs"
    flags = ["-O2", "-pthread", f"-I{INPUTS}", f"-I{INPUTS.parents[1]}/marker/include"]
    command = ["gcc", *flags, INPUTS / "two_integers.c", f"-L{libraries}", "-ltr-mark"]
    output(*command, f"-Wl,-rpath,{libraries}", "-o", "ours")
    output(*command, f"-Wl,-rpath,{libraries}", "-DWITH_LTTNG", "-llttng-ust", "-o", "theirs")


@contextmanager
def session_daemon() -> Iterator[None]:
    """Our own, which signals when it is ready. One that is running already is left alone."""
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
    daemon = subprocess.Popen(["lttng-sessiond", "--no-kernel", "--sig-parent", "--quiet"])
    try:
        if not signal.sigtimedwait([signal.SIGUSR1], 10):
            sys.exit("lttng-sessiond did not start; if one is running, run this as another user")
        yield
    finally:
        daemon.terminate()
        daemon.wait()


def measure_lttng(values: str, threads: int) -> Figures:
    lttng = ["lttng", "--no-sessiond"]
    output(*lttng, "create", "bench", f"--output={Path('ctf').resolve()}")
    output(*lttng, "enable-channel", "-u", "wide", "--subbuf-size=8M", "--num-subbuf=8")
    output(*lttng, "enable-event", "-u", "bench:two", "--channel=wide")
    output(*lttng, "start")
    ns = float(output("./theirs", "lttng", values, threads, EVENTS))
    output(*lttng, "destroy", "bench")
    size = sum(path.stat().st_size for path in Path("ctf").rglob("*") if path.is_file())
    read = timed("babeltrace2", "ctf")
    shutil.rmtree("ctf")
    return {"ns": ns, "bytes": size / EVENTS, "read": read.seconds * 1e9 / EVENTS}


def measure_tr(bench: Bench, way: str, values: str, threads: int) -> Figures:
    command = ["./ours", way, values, threads, EVENTS]
    ns = float(output(bench.trtool, "record", "-e", "bench:*", *command))
    info = bench.json("info")
    read = timed(bench.trtool, "script")
    lost = EVENTS - info["marks"]
    return {
        "ns": ns,
        "bytes": info["size"] / EVENTS,
        "read": read.seconds * 1e9 / EVENTS,
        "lost": lost,
    }


def compare_case(bench: Bench, values: str, threads: int) -> None:
    runs: dict[str, list[Figures]] = defaultdict(list)
    floors = []
    for _ in range(bench.rounds):
        floors.append(float(output("./ours", "floor", values, threads, EVENTS)))
        runs["`tr_mark`"].append(measure_tr(bench, "mark", values, threads))
        runs["Reserve and fill"].append(measure_tr(bench, "fill", values, threads))
        runs["LTTng-UST"].append(measure_lttng(values, threads))
    theirs = runs["LTTng-UST"]

    def lead(key: str, ours: list[Figures]) -> str:
        return (
            "" if ours is theirs else spread((b[key] / a[key] for a, b in zip(ours, theirs)), ".1f")
        )

    table(
        [f"{values.capitalize()} values, {threads} thread{'s' * (threads > 1)}", *runs],
        [
            ["CPU ns an event", *(spread((r["ns"] for r in rs), ".1f") for rs in runs.values())],
            [f"Times the floor of {spread(floors, '.1f')} ns"]
            + [spread((r["ns"] / f for r, f in zip(rs, floors)), ".2f") for rs in runs.values()],
            ["LTTng / this", *(lead("ns", rs) for rs in runs.values())],
            ["Events lost"]
            + [
                spread((r["lost"] for r in rs), ",.0f") if rs is not theirs else ""
                for rs in runs.values()
            ],
            ["Bytes an event", *(spread((r["bytes"] for r in rs), ".2f") for rs in runs.values())],
            ["ns to print one", *(spread((r["read"] for r in rs), ".0f") for rs in runs.values())],
            ["babeltrace2 / `tr script`", *(lead("read", rs) for rs in runs.values())],
        ],
    )


def compare(bench: Bench) -> None:
    os.environ["LTTNG_HOME"] = os.getcwd()
    build(bench)
    with session_daemon():
        for values, threads in CASES:
            compare_case(bench, values, threads)
    off = (
        float(output("./ours", "mark", "counting", 1, 100 * EVENTS)) for _ in range(bench.rounds)
    )
    print(f"A marker that is off takes {spread(off, '.2f')} ns, with the loop around it.\n")
