"""What recording costs: the start, the recorder's own time, the program's, and samples lost."""

import os
import re
import resource
import shutil
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path

from common import INPUTS, PERF_RECORD, Bench, output, ratios, spread, table
from programs import prepared, remove_perf_maps
from versus_perf import FREQUENCY, workloads

NOBODY = 65534


def milliseconds(command: Sequence[object]) -> float:
    start = time.perf_counter()
    output(*command)
    return 1000 * (time.perf_counter() - start)


def start_up(bench: Bench) -> None:
    output("gcc", "-O2", INPUTS / "bare_loop.c", "-o", "bare_loop")
    commands: dict[str, list[object]] = {
        "tr": [bench.trtool, "record", "true"],
        "perf": [*PERF_RECORD, "-B", "-N", "true"],
        "A bare loop": ["./bare_loop", "true"],
    }
    rows = []
    # The kernel takes some milliseconds to switch its hooks on, and leaves them on for a second.
    for title, pause in [("Back to back", 0.0), ("After a pause", 1.5)]:
        times: dict[str, list[float]] = {name: [] for name in commands}
        for _ in range(1 + 3 * bench.rounds):
            for name, command in commands.items():
                time.sleep(pause)
                times[name].append(milliseconds(command))
        ours, perf, bare = (each[1:] for each in times.values())
        cells = [spread(each, ".1f") for each in (ours, perf, bare)]
        rows.append([title, *cells, ratios(perf, ours), ratios(ours, bare)])
    table(["`record true`, ms", *commands, "perf / tr", "tr / bare"], rows)


def microseconds(recorder: Sequence[object], command: Sequence[object]) -> tuple[float, float]:
    """The CPU time of the recorder with its threads and helpers, and that of the command."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    output(*recorder, "-F", FREQUENCY, "--", "bash", "-c", '"$@" && times >spent', "-", *command)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    both = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    times = re.findall(r"(\d+)m(\d+)\D(\d{3})s", Path("spent").read_text())
    spent = sum(60 * int(m) + int(s) + int(ms) / 1000 for m, s, ms in times)
    return 1e6 * (both - spent), 1e6 * spent


def own_time(bench: Bench) -> None:
    rows = []
    for name, command in workloads().items():
        ours, theirs = [], []
        output(bench.trtool, "record", "--", *command)
        for _ in range(bench.rounds):
            spent, _ = microseconds([bench.trtool, "record"], command)
            ours.append(spent / bench.json("info")["samples"])
            spent, _ = microseconds([*PERF_RECORD, "--call-graph", "dwarf", "-z"], command)
            theirs.append(
                spent / output("perf", "script", "-iperf.data", "-G", "-F", "tid").count("\n")
            )
        rows.append([name, spread(ours, ".1f"), spread(theirs, ".1f"), ratios(theirs, ours)])
    table(["The recorder's CPU time, µs a sample", "tr", "perf -z", "perf / tr"], rows)


def against_baseline(bench: Bench) -> None:
    if not bench.baseline:
        print("The part baseline is left out for want of --baseline.\n")
        return

    def cost(trtool: object, command: list[str]) -> tuple[float, float]:
        own, spent = microseconds([trtool, "record"], command)
        remove_perf_maps(output(bench.trtool, "script", "--hide-call-graph"))
        return own / bench.json("info")["samples"], spent

    rows = []
    for program, command in prepared(bench):
        # The first round fills the store.
        rounds = [
            (*cost(bench.baseline, command), *cost(bench.trtool, command))
            for _ in range(1 + bench.rounds)
        ]
        old, old_spent, new, new_spent = zip(*rounds[1:])
        cells = [spread(old, ".1f"), spread(new, ".1f"), ratios(new, old, ".2f")]
        rows.append([program.name, *cells, ratios(new_spent, old_spent, ".2f")])
    titles = ["Baseline", "tr", "tr / baseline", "The program's CPU time, tr / baseline"]
    table(["The recorder's CPU time, µs a sample", *titles], rows)


def slowdown(bench: Bench) -> None:
    output("gcc", "-O2", INPUTS / "stolen.c", "-o", "stolen")
    recorders: dict[str, list[object]] = {
        "Not recorded": [],
        "tr, no stacks": [bench.trtool, "record", "--call-graph", "none"],
        "tr": [bench.trtool, "record"],
        "perf -z": [*PERF_RECORD, "-F", 999, "--call-graph", "dwarf", "-z"],
    }
    rows = []
    for kib in 0, 16, 64:
        rounds = [
            [float(output(*recorder, "./stolen", kib)) for recorder in recorders.values()]
            for _ in range(2 * bench.rounds)
        ]
        cells = [spread(column, ".2f") for column in zip(*rounds)]
        rows.append([f"{kib} KiB of stack", *cells, spread((r[2] - r[1] for r in rounds), ".2f")])
    table(["Time taken from the program at 999 Hz, %", *recorders, "Stacks add"], rows)


def lost_percent(bench: Bench, frequency: int, user: int) -> tuple[float, float]:
    """Also how many of the stacks are whole, since an ordinary user gets shorter dumps."""
    home = Path(f"user{user}").resolve()
    if not home.exists():
        home.mkdir()
        shutil.copy(INPUTS / "compile.cc", home)
        shutil.copy(bench.trtool, home)
        os.chown(home, user, -1)
    compiles = "for i in $(seq $(nproc)); do g++ -O2 -c compile.cc -o $i.o & done; wait"
    command = ["./trtool", "record", "-F", str(frequency), "sh", "-c", compiles]
    environment = {**os.environ, "HOME": str(home), "TR_SAMPLER": "perf"}
    subprocess.run(command, cwd=home, env=environment, user=user, capture_output=True, check=True)
    info = bench.json("info", home / "tr.dat")
    return (
        100 * info["lost"] / (info["lost"] + info["samples"]),
        100 - 100 * info["cut_stacks"] / info["samples"],
    )


def losses(bench: Bench) -> None:
    os.chmod(".", 0o755)
    users = {"root": 0, "an ordinary user": NOBODY} if not os.geteuid() else {"you": os.geteuid()}
    rows = []
    for name, user in users.items():
        for frequency in 4000, 10000:
            rounds = [lost_percent(bench, frequency, user) for _ in range(bench.rounds)]
            rows.append([f"{frequency:,} Hz as {name}", *(spread(c, ".2f") for c in zip(*rounds))])
    table(["A compile on every core", "Samples lost, %", "Whole stacks, %"], rows)
