"""Unwinding from the kernel's own copies and chains. tests/replay/test_stacks.py has the cases."""

import platform
import re
import sys
from pathlib import Path

import pytest
import pythons
from shapes import SCENES, USUAL, check, path_of, recorded_stacks, within
from workspace import BUILD, PROGRAMS, compiled, need, need_root

x86_only = pytest.mark.skipif(platform.machine() != "x86_64", reason="it builds x86 code")
FAST = ["--no-store", "-F", 5000, "-e", "cpu-clock:u"]


def sample(ws, *scenes, mode="dwarf", flags=()):
    flags = ["-pthread", "-fno-omit-frame-pointer", *flags]
    program = compiled("gcc", *flags, PROGRAMS / "stacks/shapes.c")
    ws.record(*FAST, "--call-graph", mode, program, 20, *scenes)
    return recorded_stacks(ws)


@pytest.mark.parametrize("flags", [[], pytest.param(["-m32"], marks=x86_only)])
def test_stacks_are_whole_and_exact(ws, flags):
    whole, cut = check(sample(ws, *USUAL, flags=flags))
    # Start-up code that has no unwind information may be cut, but nothing that main called.
    assert set(cut) <= {"*"}, cut
    assert all(within(whole, scene) for scene in USUAL)


def test_a_stack_beyond_the_copy_is_cut_and_a_thread_has_its_own_root(ws):
    whole, cut = check(sample(ws, "deep", "abyss", "elsewhere", "&plain", mode="dwarf,64K"))
    assert whole[path_of("deep")] and not within(cut, "deep")
    assert within(cut, "recurse") and not whole[path_of("abyss")]
    assert within(cut, "handler") and not within(whole, "handler")
    assert any(line.startswith("* direct plain") for line in whole) and not within(cut, "plain")


def test_small_copy_cuts_sooner(ws):
    _, cut = check(sample(ws, "deep", mode="dwarf,2048", flags=["-fomit-frame-pointer"]))
    assert 5 < max(line.count("recurse") for line in cut) <= 2048 // 128


@pytest.mark.parametrize("mode", ["fp", "dwarf,2048"])
def test_frame_pointers_are_followed_past_the_copy(ws, mode):
    whole, cut = check(sample(ws, "deep", "&deep", mode=mode))
    assert whole[path_of("deep")] and whole[f"* direct {SCENES['deep']}"]
    assert not within(cut, "recurse")


def test_no_call_graph_gives_one_frame_and_no_cut(ws):
    stacks = [frames for frames, _ in sample(ws, "deep", mode="none")]
    assert {len(frames) for frames in stacks} == {1} and ["leaf"] in stacks
    assert ws.json("info")["cut_stacks"] == 0


@pytest.mark.parametrize("as_root", [True, False])
def test_an_array_that_was_never_used_cuts_only_the_first_stacks(ws, as_root):
    ws.compile("unused_array.c", "app", "-fno-stack-clash-protection")
    need_root() if as_root else ws.become_nobody()
    ws.record("--no-store", "./app")
    stacks = [stack for stack, _ in ws.stacks() if "after" in stack]
    assert stacks and all("main" in stack for stack in stacks)


TRAMPOLINES = """
import os, time
def leaf():
    while time.thread_time() < 0.4:
        sum(number for number in range(1000))
leaf()
print(os.getpid(), flush=True)
time.sleep(0.3)
"""


@x86_only
def test_the_stubs_of_python_that_keep_no_frame_pointer_are_passed(ws):
    python = pythons.find("3.13")
    pid = ws.record(*FAST, "--no-agent", python, "-X", "perf", "-c", TRAMPOLINES).stdout.split()[0]
    Path(f"/tmp/perf-{pid}.map").unlink()
    stacks = [(frames, count) for frames, count in recorded_stacks(ws) if "leaf" in str(frames)]
    whole = sum(count for frames, count in stacks if frames[0] == "_start")
    assert whole > 0.9 * sum(count for _, count in stacks)


def build_go(ws, source, *flags, go="go", cgo="0"):
    need(go)
    env = {"GOCACHE": str(BUILD / "tests/go-cache"), "CGO_ENABLED": cgo, "GOFLAGS": ""}
    ws.run(go, "build", *flags, "-o", "app", PROGRAMS / "stacks" / source, env=env)


GO_CALLERS = {
    "in_c": r"runtime\.goexit runtime\.main main\.main main\.callsC \S*_Cfunc_in_c \S*cgocall ",
    "runtime.callers.func1": r"runtime\.goexit runtime\.main main\.main main\.traces "
    r"(runtime\.Callers )?runtime\.callers runtime\.systemstack ",
    # Since Go 1.22 nothing leads back from morestack.
    "runtime.copystack": r"runtime\.morestack |runtime\.goexit .*(\[unknown]|grows) \S*morestack ",
}


@x86_only
@pytest.mark.parametrize("mode", ["dwarf", "fp"])
@pytest.mark.parametrize("go", ["go", str(BUILD / "recent-go/bin/go")], ids=["system", "recent"])
def test_go_is_followed_back_to_the_goroutine(ws, go, mode):
    build_go(ws, "switches.go", go=go, cgo="1")
    ws.record(*FAST, "--call-graph", mode, "./app", env={"GOGC": "off"})
    stacks = recorded_stacks(ws)
    for name, callers in GO_CALLERS.items():
        within_it = [(" ".join(frames), count) for frames, count in stacks if name in frames]
        right = sum(count for line, count in within_it if re.match(callers, line))
        assert right > 0.9 * sum(count for _, count in within_it), (name, within_it)


def test_stripped_go_is_unwound_from_its_own_tables_and_named_from_the_store(ws):
    build_go(ws, "shapes.go", "-ldflags=-s -w")
    ws.record("-F", 5000, "-e", "cpu-clock:u", "./app", env={"GODEBUG": "asyncpreemptoff=1"})
    (ws / "app").unlink()
    chain = ["main.outer", "main.middle", "main.leaf"]
    seen = set()
    for (_, *frames), _ in ws.stacks():
        if frames[-1] in chain:
            depth = chain.index(frames[-1]) + 1
            assert frames[0] == "runtime.goexit" and frames[-depth:] == chain[:depth], frames
            seen.add((tuple(frames[1:-depth][-2:]), depth))
    assert (("runtime.main", "main.main"), 3) in seen
    assert {callers[-1] for callers, depth in seen if depth == 3} == {"main.main", "main.worker"}


@x86_only
def test_go_that_faults_in_its_first_instruction_is_the_caller_of_its_panic(ws):
    build_go(ws, "fault.go")
    ws.record("--no-store", "-e", "cpu-clock:u", "./app")
    stacks = [frames for frames, _ in ws.stacks() if frames[-1] == "main.rescue"]
    callers = {tuple(frames[: frames.index("runtime.sigpanic")][-2:]) for frames in stacks}
    assert callers == {("main.main", "main.load")}


@pytest.mark.parametrize(
    "command",
    [
        [sys.executable, "-c", "import json, re"],
        ["xz", "-T2", "--block-size=50000", "numbers"],
        ["g++", "-O2", "-fsyntax-only", "work.cc"],
    ],
    ids=["python", "xz", "g++"],
)
def test_the_systems_own_programs_reach_the_root(ws, command):
    """bench/accuracy.py counts how often."""
    need(command[0])
    (ws / "work.cc").write_text("#include <vector>\n")
    (ws / "numbers").write_text(" ".join(str(n * n % 999983) for n in range(20000)))
    ws.record(*FAST, *command)
    assert any(len(frames) > 6 and frames[0] != "[cut]" for frames, _ in recorded_stacks(ws))
