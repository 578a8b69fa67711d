"""Unwinding: the stack at every instruction is held against the program's true call graph."""

import itertools
import platform
import re
import sys

import emulator
import pytest
from binaries import symbols
from captures import TOOL, capture_object, replay
from perf_data import CALLCHAIN, EXACT_IP, REGS_USER, STACK_USER, USER, Recording
from shapes import SCENES, USUAL, check, path_of, recorded_stacks, within
from workspace import PROGRAMS, compiled, need

NO_CFI = "-fno-asynchronous-unwind-tables -fno-unwind-tables"
SP_AND_IP = 3 << 7
FRAME_POINTERS = ["--call-graph", "fp", "--stack-bytes", 1024]

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="it steps through x86 code")


def build(source, command):
    compiler, *flags = command.split()
    need(*(f"ld.{name}" for name in re.findall(r"-fuse-ld=(\w+)", command)))
    return compiled(compiler, *flags, PROGRAMS / "stacks" / source, capture_object(*flags))


def step(ws, command, *scenes, options=()):
    program = build("shapes.c", f"{command} -pthread -DSTEPPED")
    replay(ws, "--no-store", *options, program, 0, *scenes, env={"LD_BIND_NOW": "1"})
    return recorded_stacks(ws)


def every_place_in(*scenes):
    """The outline of each stack that those scenes pass through, from `direct` on."""
    paths = [path_of(scene).split() for scene in scenes]
    return {" ".join(path[:end]) for path in paths for end in range(4, len(path) + 1)}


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
        "gcc -fcf-protection -Wl,-z,ibtplt",
        "gcc -m32",
        "gcc -m32 -static",
        "gcc -m32 -fuse-ld=lld",
    ],
)
def test_stacks_are_whole_and_exact(ws, command):
    whole, cut = check(step(ws, command, *USUAL))
    assert not cut and set(whole) == every_place_in(*USUAL)


@pytest.mark.parametrize("linker", ["", "-fuse-ld=gold", "-fuse-ld=lld", "-fuse-ld=mold"])
def test_plt_stubs_are_named_and_passed(ws, linker):
    stacks = step(ws, f"gcc {linker}", "library")
    stubs = [frames[-5:-1] for frames, _ in stacks if frames[-1] == "strlen@plt"]
    assert stubs == [["main", "finish", "direct", "library"]]


@pytest.mark.parametrize("bits", ["-m64", "-m32"])
def test_a_constructor_that_the_loader_runs_is_whole(ws, bits):
    source = '#include "capture.h"\n__attribute__((constructor)) void early(void) { WORK(0); }\n'
    (ws / "early.c").write_text(source)
    (ws / "main.c").write_text("int main(void) {}\n")
    ws.compile(capture_object(bits), "libearly.so", "early.c", "-shared", "-fPIC", bits)
    ws.compile("main.c", "main", "-Wl,--no-as-needed", "./libearly.so", bits)
    replay(ws, "--no-store", "./main")
    [(frames, _)] = recorded_stacks(ws)
    assert frames[-1] == "early" and len(frames) > 2 and "[cut]" not in frames


def test_vdso_is_named_and_passed(ws):
    step(ws, "gcc", "vdso")
    rows = {row["dso"]: row for row in ws.json("report", "--sort", "dso")["rows"]}
    assert rows["[vdso]"]["self_samples"] > 0
    assert {frames[1] for frames, _ in ws.stacks("--dsos", "[vdso]")} == {"_start"}


def test_thread_is_whole_from_its_own_root(ws):
    whole, cut = check(step(ws, "gcc", "&plain"))
    assert not cut
    assert set(whole) == {line.replace(" main finish", "") for line in every_place_in("plain")}


def test_handler_on_another_stack_is_cut_where_the_copy_ends(ws):
    whole, cut = check(step(ws, "gcc", "elsewhere"))
    assert cut["* handler saver leaf"] and not within(whole, "handler")


def test_deep_recursion_is_whole_or_marked_and_counted(ws):
    whole, cut = check(step(ws, "gcc", "deep", "abyss"))
    assert whole[path_of("deep")] and not within(cut, "deep")
    assert within(cut, "leaf") == whole[path_of("deep")] and not whole[path_of("abyss")]
    assert ws.json("info")["cut_stacks"] == sum(cut.values())
    assert "going beyond the copy of the stack" in ws.tr("report").stdout


def test_small_copy_cuts_sooner(ws):
    _, cut = check(step(ws, "gcc", "deep", options=["--stack-bytes", 2048]))
    assert 5 < max(line.count("recurse") for line in cut) <= 2048 // 128


STEPPED = {"main", "main outer", *(f"main outer {f}" for f in ["target", "jumper", "library"])}
OWN = {*" ".join(STEPPED).split(), "pusher", "pushed", "bystander"}
GCC_THUNKS = "gcc -mindirect-branch=thunk -mfunction-return=thunk"
GCC_INLINE = "gcc -mindirect-branch=thunk-inline -mfunction-return=thunk-inline"
LLD_PLT = "clang -mretpoline -fuse-ld=lld -Wl,-z,retpolineplt"


def step_through_calls(ws, command):
    """The stack at each instruction of stepped.c, without thunks, stubs and libraries."""
    replay(ws, "--no-store", build("stepped.c", f"{command} -no-pie -fcf-protection=none"))
    stacks = [event["stack"][::-1] for event in ws.events("--no-inline")]
    lines = [" ".join(filter(OWN.__contains__, frames)) for frames in stacks]
    assert len(lines) > 50
    if command.startswith("clang") and "-m32" in command:  # It makes no tail call there.
        return [line.replace("jumper target", "target") for line in lines]
    return lines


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
    lines = step_through_calls(ws, f"{command} {bits}")
    assert set(lines) == STEPPED
    # Before, between and after its two calls, and not where a thunk's caller was skipped.
    assert [line for line, _ in itertools.groupby(lines)].count("main") == 3


@pytest.mark.parametrize("bits", ["-m64", "-m32"])
@pytest.mark.parametrize("frames", ["-fomit-frame-pointer", "-fno-omit-frame-pointer"])
@pytest.mark.parametrize("command", [GCC_THUNKS, GCC_INLINE, LLD_PLT])
def test_a_retpoline_without_cfi_invents_and_skips_no_caller(ws, command, frames, bits):
    for line in step_through_calls(ws, f"{command} {frames} {bits} -fPIC {NO_CFI}"):
        assert not line or any(f" {path}".endswith(f" {line}") for path in STEPPED), line


def test_a_pointer_to_a_function_is_not_taken_for_a_return_address(ws):
    lines = step_through_calls(ws, "gcc -static -DPUSHED_TARGET")
    pushing = {line for line in lines if "push" in line}
    assert pushing == {"main outer pusher", "main outer pushed"}


@pytest.mark.parametrize("bits", ["-m64", "-m32"])
def test_a_call_of_the_very_next_function_has_a_caller(ws, bits):
    (ws / "next.c").write_text(
        '#include "capture.h"\n_Noreturn void serve(void);\n'
        "void start(void) { serve(); }\n"
        "void serve(void) { CAPTURE_TRAP(); exit(0); }\n"
        "int main(void) { start(); }\n"
    )
    ws.compile("next.c", "next", "-O0", bits, capture_object(bits))
    assert re.search(r"e8 00 00 00 00\s+call.*<serve>", ws.run("objdump", "-d", "next").stdout)
    replay(ws, "--no-store", "./next")
    assert [frames[-3:] for frames, _ in ws.stacks()] == [["main", "start", "serve"]]


@pytest.mark.parametrize("frames", ["-fomit-frame-pointer", "-fno-omit-frame-pointer"])
@pytest.mark.parametrize(
    "compiler", ["gcc", "gcc -O0", "gcc -Os", "clang", "gcc -m32", "clang -m32"]
)
def test_without_cfi_the_code_gives_whole_and_exact_stacks(ws, compiler, frames):
    whole, cut = check(step(ws, f"{compiler} {NO_CFI} {frames}", *USUAL))
    assert not cut and set(whole) == every_place_in(*USUAL)


@pytest.mark.parametrize("compiler", ["gcc", "gcc -Os", "clang", "gcc -m32"])
def test_fp_mode_skips_no_caller_in_code_with_neither(ws, compiler):
    """Functions that use alloca keep a frame pointer even so, which invites skipping to them."""
    command = f"{compiler} {NO_CFI} -fomit-frame-pointer"
    _, cut = check(step(ws, command, *USUAL, options=FRAME_POINTERS))
    assert within(cut, "leaf")


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_fp_mode_follows_frame_pointers_past_its_copy(ws, compiler):
    scenes = ["plain", "grown", "realigned", "deep"]
    command = f"{compiler} -fno-omit-frame-pointer"
    whole, cut = check(step(ws, command, *scenes, options=FRAME_POINTERS))
    # The C library may have no frame pointers, so main's caller can be the last.
    ends = {line.removeprefix("* ") for line in whole + cut}
    assert {f"main finish direct {SCENES[name]}" for name in ["plain", "grown", "deep"]} <= ends


def test_fp_mode_cuts_where_there_are_none(ws):
    whole, cut = check(step(ws, "gcc", "grown", "deep", options=FRAME_POINTERS))
    assert within(cut, "recurse") and not whole[path_of("deep")]


ASSEMBLY = ["pushing", "aligned_by_register", "aligned_by_slot", "switching", "jumping"]


@pytest.mark.parametrize("cfi", ["", "-DMARKED", "-DMISCOUNTED"])
def test_each_instruction_of_assembly_has_its_true_callers(ws, cfi):
    replay(ws, "--no-store", build("assembly.c", f"gcc {cfi}"))
    stacks = [frames for frames, _ in recorded_stacks(ws)]
    assert {frames[0] for frames in stacks} == {"_start"}
    lines = {" ".join(frames[frames.index("main") + 1 :]) for frames in stacks}
    callees = ["leaf", *ASSEMBLY, *(f"{name} leaf" for name in ASSEMBLY)]
    assert lines == {"caller", *(f"caller {rest}" for rest in callees)}


@pytest.mark.parametrize(
    "kind, roots", [("context", 1), ("zero", 0), ("stub", 1), ("garbage", None)]
)
def test_a_fiber_has_a_root_unless_it_returns_to_a_function(ws, kind, roots):
    replay(ws, "--no-store", build("fibers.c", "gcc"), kind)
    stacks = sorted(frames for frames, _ in recorded_stacks(ws))
    outer = ["[cut]"] if roots is None else stacks[0][:roots]
    assert stacks == [[*outer, "body"], [*outer, "body", "leaf"]]
    assert (ws.json("info")["cut_stacks"] > 0) == (roots is None)


PRECISE = """
#define FUNCTION(name, code) __asm__(".globl " name "; .type " name ", @function;" name ":" \
    ".cfi_startproc;" code "; .cfi_endproc; .size " name ", . - " name);
FUNCTION("_start", ".cfi_undefined rip; call middle; in_start: hlt")
FUNCTION("middle", "push %rbx; .cfi_def_cfa_offset 16; at_call: call inner;"
                   "at_pop: pop %rbx; .cfi_def_cfa_offset 8; ret")
FUNCTION("inner", "ret")
"""


@pytest.mark.parametrize("is_carried_out", [True, False])
@pytest.mark.parametrize("place", ["middle", "at_call", "at_pop"])
def test_a_precise_sample_may_have_the_registers_from_after_it(ws, place, is_carried_out):
    (ws / "precise.c").write_text(PRECISE)
    ws.compile("precise.c", "precise", "-nostdlib", "-static")
    at = symbols(ws, "precise")
    bare, framed = [at["in_start"]], [1, at["in_start"]]
    before, after = {
        "middle": (bare, framed),
        "at_call": (framed, [at["at_pop"], *framed]),
        "at_pop": (framed, bare),
    }[place]
    words = [*(after if is_carried_out else before), 2, 3]
    made = Recording(fields=CALLCHAIN | REGS_USER | STACK_USER, registers=SP_AND_IP)
    made.comm("precise")
    made.map(ws / "precise", 0x400000, inode=(ws / "precise").stat().st_ino)
    registers = made.pack("4Q", 0, 2, 0x7000_0000_0000, at[place])
    stack = made.pack(f"{len(words) + 2}Q", 8 * len(words), *words, 8 * len(words))
    made.sample(at[place], 10, registers + stack, misc=USER | EXACT_IP)
    made.write(ws / "perf.data")
    ws.tr("import", "--sysroot", "/", "perf.data")
    assert [frames for frames, _ in recorded_stacks(ws)] == [["_start", "middle"]]


def test_no_call_graph_gives_one_frame_and_no_cut(ws):
    stacks = step(ws, "gcc", "plain", options=["--call-graph", "none"])
    assert sorted(frames for frames, _ in stacks) == [
        [name] for name in ("direct", "leaf", "plain", "roomy", "saver")
    ]
    assert ws.json("info")["cut_stacks"] == 0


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
def test_aarch64_in_an_emulator(ws, flags):
    need("qemu-aarch64", "ld.lld")
    flags_of_all = "--target=aarch64-linux-gnu -static -fuse-ld=lld -pthread -DEMULATED"
    program = compiled("clang", *f"{flags_of_all} {flags}".split(), PROGRAMS / "stacks/shapes.c")
    at = symbols(ws, program)
    captures = emulator.step_through(ws, program, [0, *USUAL], [at[scene] for scene in USUAL])
    captures.replay(ws, "--no-store")
    whole, cut = check(recorded_stacks(ws))
    if flags == NO_CFI:
        assert sum(whole.values()) > sum(cut.values())
    elif flags.startswith(NO_CFI):
        assert within(cut, "leaf")
    else:
        assert not cut and set(whole) == every_place_in(*USUAL) - {"* main finish direct"}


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
    sources = [PROGRAMS / "stacks/greedy_cfi.c", capture_object()]
    greedy = compiled("gcc", *flags.split(), f'-DDIRECTIVES="{directives}"', *sources)
    assert int(ws.run(sys.executable, "-c", PEAK_KIB, TOOL, "--no-store", greedy).stdout) < 1 << 20
    assert [frames[-1] for frames, _ in ws.stacks()] == ["greedy"]
