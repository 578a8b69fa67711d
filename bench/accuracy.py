"""How far what tr reports is from what programs know that they did. It wants an idle machine."""

import contextlib
import json
import math
import os
import shutil
import subprocess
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


def record_as_nobody(bench: Bench, *argv: object) -> str:
    """Without root it takes other ways to the same figures."""
    if os.geteuid():
        return record(bench, *argv)
    Path.cwd().chmod(0o777)
    trtool = shutil.copy(bench.trtool, ".")
    for agent in bench.trtool.parent.glob("libtr-agent.so"):
        shutil.copy(agent, ".")
    nobody = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
    return output(*nobody, "env", "TR_SAMPLER=perf", trtool, "record", "--no-store", *argv)


USERS = {"nobody": record_as_nobody, **({} if os.geteuid() else {"root": record})}


@contextlib.contextmanager
def on_one_cpu() -> Iterator[None]:
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)


@contextlib.contextmanager
def running(*argv: str) -> Iterator[subprocess.Popen[bytes]]:
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            yield process
        finally:
            process.kill()


def rows(bench: Bench, *argv: object) -> dict[str, Any]:
    return {row["symbol"]: row for row in reversed(bench.json("report", *argv)["rows"])}


def events(bench: Bench, *argv: object) -> list[Any]:
    lines = output(bench.trtool, "script", "--format", "jsonl", *argv).splitlines()
    return [json.loads(line) for line in lines]


def time_in(found: list[Any], names: str, function: str = "") -> float:
    """In milliseconds."""
    chosen = [each for each in found if each["event"] in names.split()]
    return math.fsum(e["weight"] for e in chosen if not function or function in e["stack"]) / 1e6


SHARES = {"sixty": 60, "thirty": 30, "ten": 10}


@case
def shares(bench: Bench) -> Figures:
    build("shares.c", "shares")
    for user, record_as in USERS.items():
        record_as(bench, "./shares", 1500)
        found = rows(bench)
        # The program's clock also runs while the kernel reads it, which is no function's self time.
        own = sum(found[name]["self_pct"] for name in SHARES)
        yield Figure(f"{user}: Self of all three, %", own, 100, low=91)
        for name, share in SHARES.items():
            yield near(f"{user}: Total of {name}, %", found[name]["total_pct"], share, 3)
            yield near(f"{user}: Self of {name}, %", 100 * found[name]["self_pct"] / own, share, 3)


@case
def rates(bench: Bench) -> Figures:
    build("shares.c", "shares")
    for options, period in ("-F 999", 1000 / 999), ("-F 4000", 0.25), ("-c 2000000", 2):
        record(bench, *options.split(), "./shares", 300)
        info = bench.json("info")
        yield near(f"{options}, ms", (info["samples"] + info["lost"]) * period, 300, 90)


def build_plugins(source: str, *flags: str) -> None:
    for name in ["alpha", "omega"]:
        build(source, f"{name}.so", "-shared", "-fPIC", f"-DNAME={name}", *flags)


@case
def plugins_and_losses(bench: Bench) -> Figures:
    build("record/host.c", "host")
    build_plugins("record/plugin.c")
    record(bench, "./host", "turns")
    for name in ["alpha", "omega"]:
        yield Figure(f"Self of {name}, %", rows(bench)[name]["self_pct"], 50, low=25)
    record(bench, "-F", 2000, "./host", "stall")
    info = bench.json("info")
    yield near("samples, kept and lost", info["samples"] + info["lost"], 460, 138)


@case
def kernel_time(bench: Bench) -> Figures:
    build("record/kernel_work.c", "work")
    record_as_nobody(bench, "./work", 200)
    if not any(row["dso"] == "[kernel]" for row in rows(bench).values()):
        yield Figure("hidden, ms", bench.json("report")["hidden_kernel_ns"] / 1e6, 200, low=100)
    if "root" in USERS:
        record(bench, "./work", 200)
        yield Figure("Total of vfs_read, %", rows(bench)["vfs_read"]["total_pct"], 100, low=60)


@case
def unseen_time_of_a_rotation(bench: Bench) -> Figures:
    build("short_tasks.c", "tasks")
    record(bench, "-F", 9, "--switch-output", "100ms", "./tasks", 150, 2000)
    report = bench.json("report", *sorted(Path().glob("tr.dat.2*")))
    yield Figure("ms", report["unseen_ns"] / 1e6, 300, low=150)


@case
def attaching(bench: Bench) -> Figures:
    build("running/service.c", "service")
    build("running/plugin.c", "plugin.so", "-shared", "-fPIC")
    with running("./service") as service:

        def asking(*lines: str) -> list[str]:
            fds = f"/proc/{service.pid}/fd"
            script = (f"echo {line} >{fds}/0; read done <{fds}/1" for line in lines)
            return ["sh", "-c", "; ".join(script)]

        output(*asking("threads 3 100"))
        orders = asking("go", "work 100", "child 100", "load ./plugin.so 100")
        record(bench, "-p", service.pid, "--", *orders)
        found = events(bench)
        for name, ms in (
            ("in_thread", 300),
            ("in_main", 100),
            ("in_child", 100),
            ("plugin_work", 100),
        ):
            yield near(f"{name}, ms", time_in(found, "cpu-clock", name), ms, 0.3 * ms)
        output(*asking("threads 1000 2"))
        record(bench, "-F", 4000, "-p", service.pid, "--", *asking("go"))
        yield near("1,000 threads, ms", time_in(events(bench), "cpu-clock", "in_thread"), 2000, 600)
        if "root" in USERS:
            output(*asking("threads 1 1"))
            options = ["--off-cpu", "--start-on", "service:request", "-p", str(service.pid)]
            record(bench, *options, "--", *asking("work 300", "mark 1", "work 50"))
            found = events(bench)
            ms = (found[-1]["time_ns"] - found[0]["time_ns"]) / 1e6
            blocked = time_in(found, "off-cpu", "run_thread")
            yield near("blocked after a trigger, ms", blocked, ms, 0.2 * ms)


WAITS = "off-cpu cpu-wait"


@case
def waits(bench: Bench) -> Figures:
    def sleeper(*argv: object) -> list[float]:
        """Its own times: one sleep, many short ones, and work by the wall and by the CPU."""
        return [int(word) / 1e6 for word in record_as(bench, "--off-cpu", *argv).split()[:4]]

    build("running/sleeper.c", "sleeper")
    pinned = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]
    for user, record_as in USERS.items():
        napped, _, computed, _ = sleeper("./sleeper", 10, 80, 0, 20)
        found = events(bench)
        share = time_in(found, WAITS, "nap") / time_in(found, f"{WAITS} cpu-clock")
        yield near(f"{user}: asleep, %", 100 * share, 100 * napped / (napped + computed), 5)

        napped, dozed, _, _ = sleeper("./sleeper", 20, 20, 10, 1)
        found, both = events(bench), napped + dozed
        long, short = time_in(found, WAITS, "nap"), time_in(found, WAITS, "doze")
        yield Figure(f"{user}: all sleeps, ms", time_in(found, WAITS), both, low=0.98 * both)
        yield Figure(f"{user}: long sleeps, ms", long, napped, high=1.2 * napped)
        yield Figure(f"{user}: short sleeps, ms", short, dozed, low=0.4 * dozed)

        with running(*pinned, "sh", "-c", "while :; do :; done"):
            _, _, computed, ran = sleeper(*pinned, "./sleeper", 1, 0, 0, 200)
            preempted = time_in(events(bench), "cpu-wait", "compute" if user == "root" else "")
            # A batch thread that wakes must wait for the end of the other's turn.
            napped, *_ = sleeper(*pinned, "chrt", "-b", 0, "./sleeper", 300, 1, 0, 0)
        yield Figure(
            f"{user}: preempted, ms", preempted, computed - ran, low=0.7 * (computed - ran)
        )
        found, late = events(bench), napped - 300 * 1.1
        ready, blocked = time_in(found, "cpu-wait"), time_in(found, "off-cpu")
        yield Figure(f"{user}: ready after waking, ms", ready, late, low=0.5 * late)
        yield Figure(
            f"{user}: blocked before, ms", blocked, napped - late, high=napped - 0.4 * late
        )


# The tracer goes by the thread's clock, stalls and all.
BY_THE_CLOCK = "-DSTALL_MS=1e9"


def trace(bench: Bench, *argv: object) -> dict[str, Any]:
    record(bench, *argv, sampler="ptrace")
    return rows(bench)


def sampled_and_spent(bench: Bench) -> tuple[float, float]:
    """In milliseconds."""
    info = bench.json("info")
    spent = sum(run["user_ns"] + run["system_ns"] for run in info["runs"])
    return info["events"][0]["weight"] / 1e6, spent / 1e6


@case
def agent_shares(bench: Bench) -> Figures:
    build("shares.c", "shares", BY_THE_CLOCK)
    record(bench, "./shares", 1000, sampler="agent")
    for name, share in SHARES.items():
        yield near(f"Total of {name}, %", rows(bench)[name]["total_pct"], share, 2)
    sampled, spent = sampled_and_spent(bench)
    yield near("all samples, ms", sampled, spent, 0.02 * spent)
    build("fallback/work.c", "work", "-DSCALE=10", BY_THE_CLOCK)
    record(bench, "./work", "kernel", sampler="agent")
    for name in ["in_kernel", "compute"]:
        yield near(f"Total of {name}, %", rows(bench)[name]["total_pct"], 50, 5)
    for tasks in ["threads", "processes"]:
        record(bench, "./work", tasks, sampler="agent")
        sampled, spent = sampled_and_spent(bench)
        yield Figure(f"short {tasks}: all samples, ms", sampled, spent, 0.6 * spent, 1.15 * spent)


@case
def python_totals(bench: Bench) -> Figures:
    """Half in the kernel, which an ordinary user's perf events cannot see."""
    script = """if 1:
        import os, time
        def until(seconds, work):
            while time.process_time() < seconds: work()
        def compute(): sum(range(9999))
        def in_kernel(): os.urandom(65536)
        until(0.5, compute); until(1, in_kernel)"""
    for user, record_as in USERS.items():
        record_as(bench, "/usr/bin/python3", "-c", script)
        sampled, spent = sampled_and_spent(bench)
        yield near(f"{user}: all samples, ms", sampled, spent, 0.03 * spent)
        for name in ["in_kernel", "compute"]:
            yield near(f"{user}: Total of {name}, %", rows(bench)[name]["total_pct"], 50, 4)


@case
def ptrace_shares(bench: Bench) -> Figures:
    build("shares.c", "shares", BY_THE_CLOCK)
    found = trace(bench, "./shares", 500)
    for name, share in SHARES.items():
        yield near(f"Total of {name}, %", found[name]["total_pct"], share, 4)
    sampled, spent = sampled_and_spent(bench)
    yield near("all samples, ms", sampled, spent, 0.02 * spent)
    yield Figure("cut stacks", bench.json("info")["cut_stacks"], 0, high=2)
    diff = ["diff", "--format", "json", "--run", "./shares 40", "./shares 120", "--repeat", "3"]
    total = json.loads(output("env", "TR_SAMPLER=ptrace", bench.trtool, *diff))["total"]
    yield near("thrice the work is called slower", total["verdict"] == "slower", 1, 0)
    build("record/family.c", "family", BY_THE_CLOCK)
    found = trace(bench, "./family", "./shares", 170)
    for name in ["in_main", "in_thread", "in_child", "sixty"]:
        yield near(f"samples of {name}", found[name]["total_samples"], 100, 25)


@case
def ptrace_hard_cases(bench: Bench) -> Figures:
    build("fallback/work.c", "work", "-DSCALE=5", BY_THE_CLOCK)
    with on_one_cpu():
        kernel, turns = trace(bench, "./work", "kernel"), trace(bench, "./work", "turns")
    for name in ["in_kernel", "compute"]:
        yield near(f"one CPU: Total of {name}, %", kernel[name]["total_pct"], 50, 5)
    yield Figure("one CPU: work between wake-ups, %", turns["brief"]["total_pct"], 100, low=85)
    for tasks in ["threads", "processes"]:
        found = trace(bench, "./work", tasks)
        ends = {"_exit", "_Exit", "start_thread"} & set(found)
        share = sum(found[name]["self_samples"] for name in ends) / found["brief"]["total_samples"]
        yield Figure(f"short {tasks}: end against work", share, 0, high=1 / 3)
    for threads, processes in (300, 0), (0, 300):
        found = trace(bench, "./work", "crowd", threads, processes)
        name = f"samples beside 300 {'threads' if threads else 'processes'}"
        yield near(name, found["compute"]["total_samples"], 200, 25)
    deep = trace(bench, "./work", "deep")["compute"]["total_weight"] / 1e6
    yield Figure("time on a deep stack, ms", deep, 150, low=100)
    build_plugins("record/plugin.c", BY_THE_CLOCK)
    found = trace(bench, "./work", "rewrite")
    for name in ["alpha", "omega"]:
        yield near(f"samples of {name}, written in place", found[name]["total_samples"], 150, 35)


@case
def ptrace_waits(bench: Bench) -> Figures:
    build("fallback/work.c", "work", "-O0", "-DSCALE=5", BY_THE_CLOCK)
    for stops in [0, 2000]:
        said = record(bench, "--off-cpu", "./work", "sleepy", stops, sampler="ptrace")
        times = dict(zip(["nap", "await"], map(float, said.split())))
        found, slack = events(bench), 0.05 * sum(times.values())
        for name, ms in times.items():
            blocked, waited = time_in(found, "off-cpu", name), time_in(found, WAITS, name)
            yield Figure(f"{stops} stops: {name} blocked, ms", blocked, ms, high=ms + slack)
            yield Figure(f"{stops} stops: {name} off the CPU, ms", waited, ms, low=ms - slack)
        blocked = time_in(found, "off-cpu", "compute")
        yield Figure(f"{stops} stops: compute blocked, ms", blocked, 0, high=slack)
    record(bench, "--off-cpu", "./work", "long", sampler="ptrace")
    yield near("a long sleep, ms", time_in(events(bench), "off-cpu", "nap"), 2300, 115)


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
    top.chmod(0o755)
    results = []
    for function in CASES:
        (top / function.__name__).mkdir()
        os.chdir(top / function.__name__)
        results += [(function.__name__.replace("_", " "), figure) for figure in function(bench)]
    titles = ["Case", "Figure", "Measured", "Truth", "Error", "Bounds"]
    table(titles, ([name, *figure.row()] for name, figure in results))
    if wrong := [f"{name}: {figure.name}" for name, figure in results if not figure.holds()]:
        sys.exit(f"out of bounds: {'; '.join(wrong)}")
