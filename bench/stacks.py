"""How many stacks of real programs are whole and named, by one rule for tr and perf."""

import re
import sys
from collections import Counter
from collections.abc import Callable
from statistics import fmean

from common import PERF_RECORD, Bench, output, table
from programs import prepared, remove_perf_maps

FRAME = re.compile(r"^\t *([0-9a-f]+) (.*?) \([^()]*(?:\(deleted\))?\)$", re.MULTILINE)
KERNEL = 0xFFFF800000000000
NO_USER_STACK = re.compile(r" (do_exit|load_elf_binary) \(")
# Where glibc and Go start a thread or a goroutine, and where Go's scheduler starts afresh.
ROOTS = re.compile(
    r"(_start|_dl_start\w*|__libc_start_\w*main\w*|start_thread|_*(GI_+)?clone3?)(@.*)?"
    r"|runtime\.(rt0_go|mstart|goexit|mcall|gopreempt_m|preemptPark)(\.abi0)?"
)
# What either tool prints for want of a name, and the JVM's one name for all that it interprets.
NO_NAME = re.compile(r"\[.*\]|(.*[+-])?0x[0-9a-f]+|Interpreter")
TARGET = 99.5

Stack = list[str]


def stacks_of(script: str) -> list[Stack]:
    """The user frames, innermost first, of each sample in either tool's script."""
    return [
        [name for address, name in FRAME.findall(sample) if 0 < int(address, 16) < KERNEL]
        for sample in script.split("\n\n")
        if sample.strip() and not NO_USER_STACK.search(sample)
    ]


def is_whole(stack: Stack) -> bool:
    return any(ROOTS.fullmatch(name) for name in stack)


def is_named(stack: Stack) -> bool:
    return bool(stack) and not NO_NAME.fullmatch(stack[0])


def share(test: Callable[[Stack], bool], stacks: list[Stack]) -> float:
    return 100 * fmean(map(test, stacks))


def by_tr(bench: Bench, command: list[str]) -> list[Stack]:
    output(bench.trtool, "record", "--", *command)
    script = output(bench.trtool, "script", "--no-inline", "--interpreter")
    remove_perf_maps(script)
    return stacks_of(script)


def by_perf(mode: str, command: list[str]) -> list[Stack]:
    output(*PERF_RECORD, "-N", "-F", 999, "--call-graph", mode, "--", *command)
    flags = ["--no-inline", "--max-stack", "4096", "-F", "pid,tid,ip,sym,dso"]
    script = output("perf", "script", "-i", "perf.data", *flags)
    remove_perf_maps(script)
    return stacks_of(script)


def commonest_cuts(stacks: list[Stack]) -> str:
    ends = Counter(stack[-1] if stack else "the kernel" for stack in stacks if not is_whole(stack))
    return ", ".join(f"{n / len(stacks):.1%} at {name}" for name, n in ends.most_common(3))


def measure(bench: Bench) -> None:
    rows = []
    for program, command in prepared(bench):
        ours = by_tr(bench, command)
        modes = {mode: by_perf(mode, command) for mode in ("fp", "dwarf")}
        best = max(modes, key=lambda mode: share(is_whole, modes[mode]))
        figures = [
            share(is_whole, ours),
            share(is_whole, modes[best]),
            share(is_named, ours),
            max(share(is_named, stacks) for stacks in modes.values()),
        ]
        cells = [f"{figure:.1f}" for figure in figures]
        cells[1] += f" ({best})"
        rows.append([program.name, program.language, f"{len(ours):,}", *cells])
        if figures[0] < TARGET:
            print(f"{program.name}: tr's cut stacks: {commonest_cuts(ours)}", file=sys.stderr)
    perf = "perf " + output("perf", "version").split()[-1]
    titles = [f"{what}, %: {tool}" for what in ("Whole", "Named") for tool in ("tr", perf)]
    table(["Program", "Language", "Samples", *titles], rows)
