"""Frames and fibers that people make by hand, at every instruction."""

import platform
import re

import pytest
from captures import capture_object, replay
from workspace import PROGRAMS, compiled

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="it steps through x86 code")
each_build = pytest.mark.parametrize("flags", ["-m64", "-m64 -fno-omit-frame-pointer", "-m32"])

FUNCTIONS = re.findall(r"^function (\w+)", (PROGRAMS / "stacks/by_hand.S").read_text(), re.M)
# What each has on the stack beneath `outer`, where that is more than itself and `leaf`.
PATHS = {
    "jumps": ["jumps", "pushes leaf"],
    "jumps_by_pointer": ["jumps_by_pointer", "uncovers leaf"],
    "calls_within": ["calls_within calls_within leaf"],
    "passes": ["passes takes"],
    "never_returns": ["never_returns leaf", "never_returns escape"],
}
# At some of their instructions the code does not tell where the frame ends.
MAY_BE_CUT = {
    "aligns_by_size",
    "aligns_by_slot",
    "pops_return",
    "pushes_in_loop",
    "runs_blocks",
    "switches",
}


def build(flags, *sources):
    flags = [*flags.split(), "-no-pie", "-fno-pic"]
    sources = [PROGRAMS / "stacks" / source for source in sources]
    return compiled("gcc", *flags, "-rdynamic", *sources, capture_object(*flags))


def lines(ws):
    """The stacks, with no frames of the C library's."""
    stacks = (frames[1:] for frames, _ in ws.stacks("--no-inline"))
    return {" ".join(name for name in frames if "libc" not in name) for frames in stacks}


def beginnings(path):
    names = path.split()
    return {" ".join(names[:end]) for end in range(1, len(names) + 1)}


@each_build
@pytest.mark.parametrize("cfi", [0, 1])
def test_assembly_has_its_true_callers_over_stale_ones(ws, flags, cfi):
    names = [name for name in FUNCTIONS if name != "takes"]
    replay(ws, "--no-store", build(f"{flags} -DCFI={cfi}", "by_hand.c", "by_hand.S"), *names)
    paths = [path for name in names for path in PATHS.get(name, [f"{name} leaf"])]
    true = {
        line for path in [*paths, "decoy " * 13] for line in beginnings(f"_start main outer {path}")
    }
    cut = {line for name in MAY_BE_CUT for line in beginnings(f"[cut] {name} leaf")}
    found = lines(ws)
    assert found - true - cut == set()
    assert {f"_start main outer {name}" for name in names} <= found


@each_build
@pytest.mark.parametrize("cfi", ["", "-fno-asynchronous-unwind-tables -fno-unwind-tables"])
def test_a_fiber_has_a_root_however_it_was_started(ws, flags, cfi):
    stubs = ["trap", "leave", "finish", "caller"]
    replay(ws, "--no-store", build(f"{flags} {cfi}", "started.c"), "zero", "context", *stubs)
    context = "makecontext" if "-m32" in flags else "__start_context"
    assert lines(ws) == {
        f"{root} {first} {rest}".strip()
        for root in ["", context, *stubs]
        for first in ["returns", "stays"]
        for rest in ["work", "work leaf"]
    }


@pytest.mark.parametrize("cfi", [0, 1])
@pytest.mark.parametrize("switcher, most_cut", [("by_return", 0), ("by_jump", 2)])
def test_a_switch_belongs_to_one_fiber_and_then_to_the_other(ws, cfi, switcher, most_cut):
    """The jump's target has yet to be loaded at one instruction each way."""
    replay(ws, "--no-store", build(f"-m64 -DCFI={cfi}", "switched.c"), switcher)
    whole = beginnings(f"_start main yield {switcher}") | beginnings(f"fiber yield {switcher}")
    assert lines(ws) - {f"[cut] {switcher}"} == whole - {"_start"}
    assert ws.json("info")["cut_stacks"] <= most_cut
