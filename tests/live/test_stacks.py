"""Unwinding: every stack that is recorded is held against the program's true call graph."""

import bisect
import collections
import itertools
import platform
import re
import sys

import pytest
from workspace import BUILD, PROGRAMS, need, need_root
from serving import wait_until

# All that shapes.c can call, from `direct` inward. A star is one or more frames of libraries.
SCENES = {
    "plain": "plain roomy saver leaf",
    "grown": "grown growing roomy saver leaf",
    "realigned": "realigned saver leaf",
    "library": "library *",
    "vdso": "vdso *",
    "callback": "callback * compare leaf",
    "signaled": "signaled * handler saver leaf",
    "elsewhere": "elsewhere * handler saver leaf",
    "deep": "deep" + " recurse" * 101 + " leaf",
    "abyss": "abyss" + " recurse" * 1001 + " leaf",
}
PATHS = ["* main *", "* main finish *"] + [
    f"{start} direct {rest}" for start in ["* main finish", "*"] for rest in ["*", *SCENES.values()]
]
OWN = {name for path in PATHS for name in path.split()}
USUAL = ["plain", "grown", "realigned", "library", "vdso", "callback", "signaled"]
NO_CFI = "-fno-asynchronous-unwind-tables -fno-unwind-tables"

x86_only = pytest.mark.skipif(platform.machine() != "x86_64", reason="it builds x86 code")


def outline(frames):
    """The program's own functions, with a star for each run of others."""
    names = []
    frames = [name for name in frames if not name.startswith("__x86.get_pc_thunk")] or ["*"]
    for is_own, run in itertools.groupby(frames, OWN.__contains__):
        names += run if is_own else ["*"]
    return " ".join(names)


def check(stacks):
    """No frame is invented or skipped. Gives the outlines of the whole and of the cut stacks."""
    whole, cut = collections.Counter(), collections.Counter()
    for frames, count in stacks:
        if frames[0] == "[cut]":
            line = outline(frames[1:])
            assert any(f" {line} " in f" {path} " for path in PATHS), " ".join(frames)
            cut[line] += count
        else:
            line = outline(frames)
            assert any(f"{path} ".startswith(f"{line} ") for path in PATHS), " ".join(frames)
            assert "main" not in frames or frames[0] == "_start", frames
            assert "main" in frames or "direct" not in frames or "clone" in frames[0], frames
            whole[line] += count
    return whole, cut


def within(outlines, name):
    return sum(count for line, count in outlines.items() if name in line.split())


def build(ws, command):
    compiler, *flags = command.split()
    need(compiler, *(f"ld.{name}" for name in re.findall(r"-fuse-ld=(\w+)", command)))
    ws.run(compiler, "-O2", "-pthread", *flags, PROGRAMS / "stacks/shapes.c", "-o", "shapes")


def sample(ws, *scenes, ms=60, mode="dwarf"):
    ws.record("-F", 5000, "-e", "cpu-clock:u", "--call-graph", mode, "./shapes", ms, *scenes)
    return [(frames[1:], count) for frames, count in ws.stacks("--no-inline")]


def assert_whole(stacks, scenes):
    whole, cut = check(stacks)
    # Start-up code that has no unwind information may be cut, but nothing that main called.
    assert set(cut) <= {"*"} and sum(cut.values()) <= sum(whole.values()) / 100, cut
    for scene in scenes:
        assert whole[f"* main finish direct {SCENES[scene]}"], scene


@pytest.mark.parametrize(
    "command",
    [
        "gcc",
        "gcc -O0 -no-pie",
        "gcc -static",
        "gcc -fuse-ld=gold -no-pie",
        "gcc -fuse-ld=gold",
        "gcc -fuse-ld=lld",
        "gcc -fuse-ld=lld -no-pie",
        "gcc -fuse-ld=mold",
        "gcc -fuse-ld=mold -no-pie",
        "clang -fno-omit-frame-pointer",
        f"gcc -g {NO_CFI}",
        f"gcc -g -gz {NO_CFI}",
        pytest.param("gcc -fcf-protection -Wl,-z,ibtplt", marks=x86_only),
        pytest.param("gcc -m32", marks=x86_only),
        pytest.param("gcc -m32 -static", marks=x86_only),
        pytest.param("gcc -m32 -fuse-ld=lld", marks=x86_only),
    ],
)
def test_stacks_are_whole_and_exact(ws, command):
    build(ws, command)
    assert_whole(sample(ws, *USUAL), USUAL)


@pytest.mark.parametrize("linker", ["bfd", "gold", "lld", "mold"])
def test_plt_stubs_are_named_and_passed(ws, linker):
    build(ws, f"gcc -fuse-ld={linker}")
    # A stub is one instruction, which a whole recording may miss.
    stubs = wait_until(
        lambda: [each for each, _ in sample(ws, "library", ms=300) if each[-1] == "strlen@plt"]
    )
    assert all(frames[-5:-1] == ["main", "finish", "direct", "library"] for frames in stubs)


@pytest.mark.parametrize("flags", [[], pytest.param(["-m32"], marks=x86_only)])
def test_a_constructor_that_the_loader_runs_is_whole(ws, flags):
    source = '#include "spin.h"\n__attribute__((constructor)) void early(void) { SPIN(50); }\n'
    (ws / "early.c").write_text(source)
    ws.compile("early.c", "libearly.so", "-shared", "-fPIC", *flags)
    ws.compile("shares.c", "shares", "-Wl,--no-as-needed", "./libearly.so", *flags)
    ws.record("-e", "cpu-clock:u", "./shares", 0)
    roots = {stack[1] for stack, _ in ws.stacks() if "early" in stack}
    assert roots and "[cut]" not in roots


def test_vdso_is_named_and_passed(ws):
    build(ws, "gcc")
    sample(ws, "vdso", ms=150)
    rows = {row["dso"]: row for row in ws.json("report", "--sort", "dso")["rows"]}
    assert rows["[vdso]"]["self_samples"] > 0
    assert all(frames[1] == "_start" for frames, _ in ws.stacks("--dsos", "[vdso]"))


def test_thread_is_whole_from_its_own_root(ws):
    build(ws, "gcc")
    whole, cut = check(sample(ws, "&plain"))
    assert whole["* direct plain roomy saver leaf"] and not within(cut, "direct")


def test_handler_on_another_stack_is_cut_where_the_copy_ends(ws):
    build(ws, "gcc")
    whole, cut = check(sample(ws, "elsewhere", ms=100))
    assert cut["* handler saver leaf"] and not within(whole, "handler")


def test_deep_recursion_is_whole_or_marked_and_counted(ws):
    build(ws, "gcc")
    whole, cut = check(sample(ws, "deep", "abyss"))
    assert whole[f"* main finish direct {SCENES['deep']}"] and not within(cut, "deep")
    assert within(cut, "leaf") and not whole[f"* main finish direct {SCENES['abyss']}"]
    assert ws.json("info")["cut_stacks"] == sum(cut.values())
    assert "going beyond the copy of the stack" in ws.tr("report").stdout


@pytest.mark.parametrize("as_root", [True, False])
def test_an_array_that_was_never_used_cuts_only_the_first_stacks(ws, as_root):
    need_root() if as_root else ws.become_nobody()
    ws.compile("unused_array.c", "app", "-fno-stack-clash-protection")
    ws.record("./app")
    stacks = [event["stack"] for event in ws.events() if "inside" in event.get("stack", [])]
    assert len(stacks) > 300 and all("main" in stack for stack in stacks[-100:])


def test_small_copy_cuts_sooner(ws):
    build(ws, "gcc")
    _, cut = check(sample(ws, "deep", mode="dwarf,2048"))
    assert 5 < max(line.count("recurse") for line in cut) <= 2048 // 128


def name_by_symbols(ws, program, stacks):
    """Turns lists of addresses into names, by a symbol table that the unwinder did not see."""
    need("llvm-nm")
    lines = ws.run("llvm-nm", "-nS", "--defined-only", program).stdout.splitlines()
    table = [(int(a, 16), int(size, 16), name) for a, size, _, name in map(str.split, lines)]
    table = [entry for entry in table if entry[1]]

    def name(address):
        start, size, found = table[bisect.bisect(table, (address + 1,)) - 1]
        return found if start <= address < start + size else "?"

    return [([f if isinstance(f, str) else name(f) for f in frames], 1) for frames in stacks]


def unwind_dumps(ws, program, *command, env=None):
    """The stacks of a program that dumps its own registers and stack."""
    with open(ws / "dumps", "w+b") as dumps:
        ws.run(*command, stdout=dumps, env=env)
        dumps.seek(0)
        lines = ws.run(BUILD / "tests/tools/unwind_dumps", program, stdin=dumps).stdout
    stacks = [
        ["[cut]"] * (end == "cut") + [int(word, 16) for word in words]
        for end, *words in map(str.split, lines.splitlines())
    ]
    return name_by_symbols(ws, program, stacks)


def step_through(ws, command):
    """The stack at each instruction of stepped.c, without thunks, stubs and libraries."""
    compiler, *flags = command.split()
    need(compiler, "ld.lld")
    source = PROGRAMS / "stacks/stepped.c"
    ws.run(compiler, "-O2", "-no-pie", "-fcf-protection=none", *flags, source, "-o", "stepped")
    stacks = [frames for frames, _ in unwind_dumps(ws, "stepped", "./stepped")]
    lines = [" ".join(f for f in frames if not re.match(r"[_?[]", f)) for frames in stacks]
    assert len(lines) > 50
    if compiler == "clang" and "-m32" in flags:  # It makes no tail call there.
        return [line.replace("jumper target", "target") for line in lines]
    return lines


STEPPED = {"main", "main outer", *(f"main outer {f}" for f in ["target", "jumper", "library"])}
GCC_THUNKS = "gcc -mindirect-branch=thunk -mfunction-return=thunk"
GCC_INLINE = "gcc -mindirect-branch=thunk-inline -mfunction-return=thunk-inline"
LLD_PLT = "clang -mretpoline -fuse-ld=lld -Wl,-z,retpolineplt"


@x86_only
@pytest.mark.parametrize("bits", ["-m64 -fno-pic", "-m32 -fno-pic", "-m32 -fPIC"])
@pytest.mark.parametrize(
    "command",
    [
        GCC_THUNKS,
        GCC_INLINE,
        f"{GCC_INLINE} -Os -Wl,--no-eh-frame-hdr",
        f"{GCC_INLINE} -fno-omit-frame-pointer",
        f"{GCC_INLINE} -g {NO_CFI}",
        "clang -Os -mretpoline",
        LLD_PLT,
        f"{LLD_PLT},-z,now",
    ],
)
def test_each_instruction_of_a_retpoline_has_its_true_callers(ws, command, bits):
    lines = step_through(ws, f"{command} {bits}")
    assert set(lines) == STEPPED
    # Before, between and after its two calls, and not where a thunk's caller was skipped.
    assert [line for line, _ in itertools.groupby(lines)].count("main") == 3


@x86_only
@pytest.mark.parametrize("bits", ["-m64", "-m32"])
@pytest.mark.parametrize("frames", ["-fomit-frame-pointer", "-fno-omit-frame-pointer"])
@pytest.mark.parametrize("command", [GCC_THUNKS, GCC_INLINE, LLD_PLT])
def test_a_retpoline_without_cfi_invents_and_skips_no_caller(ws, command, frames, bits):
    for line in step_through(ws, f"{command} {frames} {bits} -fPIC {NO_CFI}"):
        assert not line or any(f" {path}".endswith(f" {line}") for path in STEPPED), line


@x86_only
@pytest.mark.parametrize("bits", ["-m64", "-m32"])
def test_a_call_of_the_very_next_function_has_a_caller(ws, bits):
    (ws / "next.c").write_text(
        "#include <stdlib.h>\n#include <time.h>\n_Noreturn void serve(void);\n"
        "void start(void) { serve(); }\n"
        "void serve(void) {\n"
        "  while (clock() < CLOCKS_PER_SEC / 20) for (volatile int i = 0; i < 1000000; i++);\n"
        "  exit(0);\n}\n"
        "int main(void) { start(); }\n"
    )
    ws.compile("next.c", "next", "-O0", bits)
    assert re.search(r"e8 00 00 00 00\s+call.*<serve>", ws.run("objdump", "-d", "next").stdout)
    ws.record("-e", "cpu-clock:u", "./next")
    found = {tuple(frames[-3:]) for frames, _ in ws.stacks() if frames[-1] == "serve"}
    assert found == {("main", "start", "serve")}


@x86_only
def test_a_pointer_to_a_function_is_not_taken_for_a_return_address(ws):
    lines = {line for line in step_through(ws, "gcc -static -DPUSHED_TARGET") if "push" in line}
    assert lines == {"main outer pusher", "pusher", "main outer pushed"}


@x86_only
@pytest.mark.parametrize("compiler", ["gcc", "gcc -O0", "clang", "gcc -m32"])
def test_frame_pointers_stand_in_for_cfi(ws, compiler):
    build(ws, f"{compiler} {NO_CFI} -fno-omit-frame-pointer")
    whole, cut = check(sample(ws, "plain", "grown", "realigned", "library"))
    assert within(whole + cut, "main") > 0.8 * sum((whole + cut).values())
    whole, cut = check(sample(ws, *USUAL))
    if "-m32" in compiler:
        # There main realigns its stack, which hides from its caller's CFI where that frame is. With
        # no root to confirm it, a stack ends at the first library that a guess leads into.
        assert cut["* compare leaf"] and cut["* handler saver leaf"]
    else:
        assert sum(whole.values()) > 3 * sum(cut.values())


@x86_only
@pytest.mark.parametrize("mode", ["dwarf", "fp"])
@pytest.mark.parametrize("compiler", ["gcc", "gcc -Os", "clang", "gcc -m32"])
def test_code_with_neither_is_cut_and_not_guessed(ws, compiler, mode):
    """Functions that use alloca keep a frame pointer even so, which invites skipping to them."""
    build(ws, f"{compiler} {NO_CFI} -fomit-frame-pointer")
    _, cut = check(sample(ws, *USUAL, mode=mode))
    assert within(cut, "leaf")


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_fp_mode_follows_frame_pointers_past_its_copy(ws, compiler):
    build(ws, f"{compiler} -fno-omit-frame-pointer")
    whole, cut = check(sample(ws, "plain", "grown", "realigned", "deep", mode="fp"))
    # The C library may have no frame pointers, so main's caller can be the last.
    ends = {line.removeprefix("* ") for line in whole + cut}
    assert {f"main finish direct {SCENES[name]}" for name in ["plain", "grown", "deep"]} <= ends


def test_fp_mode_cuts_where_there_are_none(ws):
    build(ws, "gcc -fomit-frame-pointer")
    whole, cut = check(sample(ws, "grown", "deep", mode="fp"))
    assert within(cut, "recurse") and not whole[f"* main finish direct {SCENES['deep']}"]


def test_no_call_graph_gives_one_frame_and_no_cut(ws):
    build(ws, "gcc")
    stacks = sample(ws, "plain", mode="none")
    assert {len(frames) for frames, _ in stacks} == {1} and ["leaf"] in [f for f, _ in stacks]
    assert ws.json("info")["cut_stacks"] == 0


@x86_only
@pytest.mark.parametrize(
    "flags",
    [
        "",
        "-fomit-frame-pointer",
        "-mbranch-protection=standard",
        f"-g {NO_CFI}",
        NO_CFI,
        f"{NO_CFI} -fomit-frame-pointer",
    ],
)
def test_aarch64_dumps_from_an_emulator(ws, flags):
    need("qemu-aarch64", "ld.lld")
    build(ws, f"clang --target=aarch64-linux-gnu -static -fuse-ld=lld -DSELF_SAMPLED {flags}")
    # With a block for each instruction, a signal can arrive anywhere in a prologue.
    env = {"QEMU_SINGLESTEP": "1", "QEMU_ONE_INSN_PER_TB": "1", "QEMU_CPU": "max,pauth-impdef=on"}
    stacks = unwind_dumps(ws, "shapes", "qemu-aarch64", "shapes", 80, *USUAL, env=env)
    if flags == NO_CFI:
        whole, cut = check(stacks)
        assert sum(whole.values()) > sum(cut.values())
    elif flags.startswith(NO_CFI):
        assert within(check(stacks)[1], "leaf")
    else:
        assert_whole(stacks, USUAL)


def test_stripped_go_is_unwound_from_its_own_tables(ws):
    need("go")
    env = {"GOCACHE": str(BUILD / "tests/go-cache"), "CGO_ENABLED": "0", "GOFLAGS": ""}
    ws.run("go", "build", "-ldflags=-s -w", "-o", "app", PROGRAMS / "stacks/shapes.go", env=env)
    ws.record("-F", 5000, "-e", "cpu-clock:u", "./app", env={"GODEBUG": "asyncpreemptoff=1"})
    chain = ["main.outer", "main.middle", "main.leaf"]
    seen = set()
    for (_, *frames), _ in ws.stacks():
        if frames[-1] in chain:
            depth = chain.index(frames[-1]) + 1
            assert frames[0] == "runtime.goexit" and frames[-depth:] == chain[:depth], frames
            seen.add((frames[-depth - 1], depth))
    assert seen == set(itertools.product(["main.main", "main.worker"], [1, 2, 3]))


@x86_only
def test_go_that_faults_in_its_first_instruction_is_the_caller_of_its_panic(ws):
    need("go")
    env = {"GOCACHE": str(BUILD / "tests/go-cache"), "CGO_ENABLED": "0", "GOFLAGS": ""}
    ws.run("go", "build", "-o", "app", PROGRAMS / "stacks/fault.go", env=env)
    ws.record("-e", "cpu-clock:u", "./app")
    stacks = [frames for frames, _ in ws.stacks() if frames[-1] == "main.rescue"]
    callers = {tuple(frames[: frames.index("runtime.sigpanic")][-2:]) for frames in stacks}
    assert callers == {("main.main", "main.load")}


PYTHON_WORK = """
import json, re, time
def walk(depth):
    return sorted(map(walk, [depth - 1] * 2), key=repr) if depth else [re.sub("a+", "b", "caat")]
while time.process_time() < 0.8:
    json.loads(json.dumps(walk(8)))
"""
COMPILER_WORK = """
#include <map>
#include <string>
#include <vector>
template <int N> struct key { int n; bool operator<(key o) const { return n < o.n; } };
template <int N> int use() { std::map<key<N>, std::vector<std::string>> m; m[{N}].resize(N);
                             return m.size() + use<N - 1>(); }
template <> int use<0>() { return 0; }
int main() { return use<6>(); }
"""


@pytest.mark.parametrize(
    "command, percent",
    [
        ([sys.executable, "work.py"], 99),
        (["xz", "-T2", "--block-size=500000", "-k", "numbers"], 99),
        (["g++", "-O2", "-c", "work.cc"], 98),
    ],
    ids=["python", "xz", "g++"],
)
def test_the_systems_own_programs_reach_the_root(ws, command, percent):
    need(command[0])
    (ws / "work.py").write_text(PYTHON_WORK)
    (ws / "work.cc").write_text(COMPILER_WORK)
    (ws / "numbers").write_text(" ".join(str(n * n % 999983) for n in range(400000)))
    ws.record(*command)
    info = ws.json("info")
    assert info["samples"] > 200
    assert info["cut_stacks"] <= info["samples"] * (100 - percent) / 100


PEAK_KIB = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
HIGH_REGISTER = ".cfi_undefined 100000000"


@pytest.mark.parametrize(
    "flags, directives",
    [
        ("", HIGH_REGISTER),
        ("", r".cfi_undefined 1000\n.rept 100000\n.cfi_remember_state\n.endr"),
        ("-Wl,--no-eh-frame-hdr", HIGH_REGISTER),
        (f"-g {NO_CFI}", HIGH_REGISTER),
    ],
)
def test_cfi_cannot_exhaust_the_recorders_memory(ws, flags, directives):
    source = PROGRAMS / "stacks/greedy_cfi.c"
    ws.run("gcc", "-O2", *flags.split(), f'-DDIRECTIVES="{directives}"', source, "-o", "greedy")
    ws.record("true")  # It skips the test where nothing can be recorded.
    peak = ws.run(sys.executable, "-c", PEAK_KIB, ws.trtool, "record", "./greedy").stdout
    assert int(peak) < 1 << 20
    assert any(frames[-1] == "greedy" for frames, _ in ws.stacks())
