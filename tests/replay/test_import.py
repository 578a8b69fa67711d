"""perf.data that is handmade, and public recordings if TR_PERF_DATA names them."""

import os
import platform
from pathlib import Path

import perf_data
import pytest
from binaries import copy_library, described, symbols
from perf_data import Recording
from workspace import need

BASE = 0x10000000
PUBLIC = {
    "i686-3.4.data": 703,
    "armv7.perf_3.14-3.8.data": 700,
    "callgraph-3.8.data": 1768,
    "group_desc-4.14.data": 13,
    "lost_samples-4.4.data": 191,
    "remmap-3.2.data": 198,
    "piped.hw_and_sw-3.4.data": 4275,
    "piped.no_attr_ids-4.14.data": 7,
    "sleep.compressed.data": 8,
    "sleep.compressed2.data": 7,
    "fibo.compressed2.pipe.data": 547,
}


@pytest.mark.parametrize("name", PUBLIC)
def test_public_recordings(ws, name):
    if "TR_PERF_DATA" not in os.environ:
        pytest.skip("TR_PERF_DATA names no folder of recordings")
    path = Path(os.environ["TR_PERF_DATA"], name).resolve()
    info = ws.json("info", path)
    assert (info["samples"], info["complete"]) == (PUBLIC[name], True)
    assert info["lost"] == (2 if name.startswith("lost") else 0)
    times = [event["time_ns"] for event in ws.events(path)]
    assert len(times) == PUBLIC[name] and times == sorted(times)
    assert "malformed" not in ws.tr("report", "--format", "folded", path).stderr


@pytest.fixture
def library(ws):
    return copy_library(ws)


@pytest.mark.parametrize("order", "<>")
def test_either_byte_order(ws, library, order):
    made = Recording(platform.machine(), order, perf_data.PERIOD | perf_data.CALLCHAIN)
    made.comm("far-away")
    made.map(ws / "lib.so", BASE)
    made.list_build_id(ws / "lib.so", "0123456789abcdef")
    chain = [perf_data.CONTEXT_USER, BASE + library["inner"], BASE + library["outer"] + 1]
    made.sample(chain[1], 100, made.pack("5Q", 7, 3, *chain))
    made.sample(chain[1], 200, made.pack("6Q", 7, 4, *chain, 0x42))
    made.add(2, made.pack("QQ", 0, 5), 300)
    made.add(5, made.pack("QQQ", 0, 0, 0), 400)
    made.write(ws / "made")
    assert sorted(ws.stacks("made")) == [
        (["far-away", "[cut]", "outer", "inner"], 1),
        (["far-away", "outer", "inner"], 1),
    ]
    assert [event["time_ns"] for event in ws.events("made")] == [100, 200]
    assert described(ws, "lib.so", "made")["matched_by"] == "build-id"
    warnings = ws.tr("report", "--format", "folded", "made").stderr
    assert "5 samples of cpu-clock" in warnings and "paused cpu-clock 1 time" in warnings


def test_records_take_effect_in_the_order_of_time(ws, library):
    made = Recording(platform.machine())
    made.map(ws / "lib.so", BASE)
    for time in range(1, 1001):
        made.sample(BASE + library["inner"], time * 10)
        made.data += made.record(68, 0, b"")
    made.map("//anon", BASE, time=3005)
    made.comm("late")
    made.write(ws / "made")
    assert dict((s[-1], n) for s, n in ws.stacks("made") if s[0] == "late")["inner"] == 300


def with_library(ws, library, *arguments):
    """A recording that has it mapped, an address in inner, and one that outer's call returns to."""
    made = Recording(platform.machine(), *arguments)
    made.comm("app")
    made.map(ws / "lib.so", BASE)
    return made, BASE + library["inner"], BASE + library["outer"] + 1


def stacks_in_order(ws, made):
    return [event["stack"] for event in ws.events(made.write(ws / "made"))]


def warnings_of(ws, *argv):
    return ws.tr("report", "--format", "folded", *argv).stderr


IN_KERNEL = 0xFFFFFFFF81000000


def defer(made, cookie, time, ip=IN_KERNEL, **more):
    kernel = [perf_data.CONTEXT_KERNEL, ip] if ip == IN_KERNEL else []
    chain = made.counted(*kernel, perf_data.CONTEXT_DEFERRED, cookie)
    made.sample(ip, time, chain, perf_data.KERNEL if kernel else perf_data.USER, **more)


def deliver(made, cookie, time, *chain, **more):
    made.add(perf_data.DEFERRED_CHAIN, made.pack("Q", cookie) + made.counted(*chain), time, **more)


@pytest.mark.parametrize("order", "<>")
def test_deferred_chains_join_their_samples(ws, library, order):
    made, inner, outer = with_library(ws, library, order, perf_data.CALLCHAIN)
    made.bits.append(perf_data.DEFER_BIT)
    # Thread 2 is in the kernel all along. Its chain comes many batches after its samples.
    defer(made, 7, 10, tid=2)
    defer(made, 7, 11, tid=2)
    for cookie in range(1, 301):
        defer(made, cookie, 100 * cookie, inner)
        deliver(made, cookie, 100 * cookie + 1, inner, *[outer] * (cookie % 3))
    deliver(made, 7, 50000, outer, outer, tid=2)
    # A thread that moved to another CPU may have its chain earlier in the file.
    deliver(made, 999, 60001, inner, outer)
    for time in range(200):
        made.add(3, made.pack("II", 1, 3) + perf_data.padded("other"), 55000 + time, tid=3)
    defer(made, 999, 60000)
    defer(made, 999, 60002)
    kernel = hex(IN_KERNEL)
    assert stacks_in_order(ws, made) == [
        *[[kernel, "outer", "outer"]] * 2,
        *[["inner"] + ["outer"] * (cookie % 3) for cookie in range(1, 301)],
        *[[kernel, "inner", "outer"]] * 2,
    ]
    assert "cut" not in warnings_of(ws, "made")


def test_a_deferred_chain_that_is_missing_or_of_the_next_program(ws, library):
    made, inner, outer = with_library(ws, library, "<", perf_data.CALLCHAIN)
    made.bits.append(perf_data.DEFER_BIT)
    defer(made, 1, 10, inner)
    defer(made, 2, 20)
    defer(made, 3, 30)
    made.comm("next", 31, perf_data.COMM_EXEC)
    deliver(made, 3, 32, outer)
    kernel = hex(IN_KERNEL)
    assert stacks_in_order(ws, made) == [["inner", "[cut]"], [kernel, "[cut]"], [kernel, "[cut]"]]
    warnings = warnings_of(ws, "made")
    assert "lacks the deferred user stack of 2 samples" in warnings
    assert "cannot be unwound" not in warnings


@pytest.mark.parametrize("writer", ["perf", "simpleperf"])
def test_tracing_data_is_skipped_once(ws, library, writer):
    made, inner, _ = with_library(ws, library)
    size, data = made.pack("I", 128), b"\xff" * 128
    if writer == "perf":
        made.data += made.record(66, 0, size + bytes(4)) + data
    else:
        made.data += made.record(66, 0, size + data)
    for time in range(1, 21):
        made.sample(inner, time)
    assert stacks_in_order(ws, made) == [["inner"]] * 20
    assert ws.json("info", "made")["complete"]


@pytest.mark.parametrize("is_raw", [False, True])
@pytest.mark.parametrize("has_ended", [False, True])
def test_the_sums_of_time_off_the_cpu(ws, library, is_raw, has_ended):
    fields = perf_data.PERIOD | (perf_data.RAW if is_raw else perf_data.CALLCHAIN)
    made, inner, outer = with_library(ws, library, "<", fields)
    made.config = perf_data.BPF_OUTPUT

    def wait(time, ns, *chain):
        rest = made.pack("Q", ns) + made.counted(perf_data.CONTEXT_USER, *chain)
        if not is_raw:
            return made.sample(chain[0], time, rest)
        raw = made.pack("II", perf_data.PID, perf_data.PID) + rest + bytes(12)
        made.sample(IN_KERNEL, time, made.pack("QI", 1, len(raw)) + raw, perf_data.KERNEL, tid=0)

    made.comm("app", 1000)
    wait(5000, 700, outer)
    if has_ended:
        made.exit(8000)
    made.add(5, made.pack("QQQ", 0, 0, 0), 9000, tid=2)
    wait(2**64 - 2**32, 3000, inner, outer)
    wait(2**64 - 2**32 + 1, 200, inner, *[outer] * 31)
    events = ws.events(made.write(ws / "made"))
    end = 8000 if has_ended else 9000
    assert [(e["event"], e["comm"], e["time_ns"], e["weight"], e["stack"]) for e in events] == [
        ("offcpu-time", "app", 5000, 700, ["outer"]),
        ("offcpu-time", "app", end, 3000, ["inner", "outer"]),
        ("offcpu-time", "app", end, 200, ["inner", *["outer"] * 31, "[cut]"]),
    ]
    assert ws.json("info", "made")["duration_ns"] == 8000
    assert "blocked time" in ws.tr("report", "made").stdout


def test_time_off_the_cpu_keeps_its_chain_beside_branch_records(ws, library):
    """With --call-graph lbr the event asks for branches, which perf's own samples lack."""
    fields = perf_data.PERIOD | perf_data.CALLCHAIN | perf_data.BRANCH_STACK
    made, inner, outer = with_library(ws, library, "<", fields)
    made.config, made.branch_type = perf_data.BPF_OUTPUT, 1 | 1 << 11
    rest = made.pack("Q", 7) + made.counted(perf_data.CONTEXT_USER, inner, outer)
    made.sample(inner, 2**64 - 2**32, rest)
    assert [event["stack"] for event in ws.events(made.write(ws / "made"))] == [["inner", "outer"]]


def test_a_stack_dump_of_32_bit_arm_code_counts_as_cut(ws):
    made = Recording("aarch64", "<", perf_data.REGS_USER | perf_data.STACK_USER, 2**33 - 1)
    dump = made.pack("44Q", 1, *[0] * 33, 64, *[0] * 8, 64)
    made.sample(BASE, 10, dump)
    made.sample(IN_KERNEL, 20, dump, misc=perf_data.KERNEL)
    events = ws.events(made.write(ws / "made"))
    assert [event["stack"][1:] for event in events] == [["[cut]"], ["[cut]"]]


def test_stacks_of_branch_records(ws, library):
    """The kernel adds a chain along frame pointers too, which is what they are there to replace."""
    fields = perf_data.CALLCHAIN | perf_data.BRANCH_STACK
    made, inner, outer = with_library(ws, library, "<", fields)
    made.branch_type = 1 | 1 << 11 | 1 << 17  # user, call stack, and the index in the hardware
    made.features[28] = made.pack("I", 1) + made.string("branches") + made.string("3")
    # A call may be the first instruction of its function.
    call = made.pack("3Q", outer - 1, inner, 0)
    user = [perf_data.CONTEXT_USER, inner, inner + 1]
    made.sample(inner, 10, made.counted(*user) + made.pack("QQ", 2, 0) + 2 * call)
    made.sample(inner, 20, made.counted(*user) + made.pack("QQ", 3, 0) + 3 * call)
    chain = made.counted(perf_data.CONTEXT_KERNEL, IN_KERNEL, *user)
    made.sample(IN_KERNEL, 30, chain + made.pack("QQ", 1, 0) + call, perf_data.KERNEL)
    assert stacks_in_order(ws, made) == [
        ["inner", "outer", "outer"],
        ["inner", "outer", "outer", "outer", "[cut]"],
        [hex(IN_KERNEL), "inner", "outer"],
    ]
    assert ws.json("info", "made")["events"][0]["call_graph"] == "lbr"
    warnings = warnings_of(ws, "made")
    assert "1 stack of cpu-clock (33.3%) cut" in warnings
    assert "branch records" in warnings and "frame pointers" not in warnings


def test_nothing_is_taken_from_this_machine(ws, library):
    """Process 1 is running here too, and the path leads to a file."""
    made = Recording("s390x")
    made.map(ws / "lib.so", BASE)
    made.sample(BASE + library["inner"], 10)
    result = ws.tr("report", "--format", "folded", made.write(ws / "made"))
    assert result.stdout.startswith("[unknown];lib.so+0x")
    assert "not a binary for s390x" in result.stderr


def test_a_file_with_no_build_id_that_was_rebuilt_gives_no_names(ws, library):
    made, inner, _ = with_library(ws, library)
    made.features[3] = made.string(platform.node())
    made.sample(inner, 10)
    assert stacks_in_order(ws, made) == [["inner"]]
    earlier = (ws / "lib.so").stat().st_mtime - 1
    os.utime(ws / "made", (earlier, earlier))
    assert ws.events("made")[0]["stack"][0].startswith("lib.so+0x")
    assert "the file that ran was not found" in warnings_of(ws, "made")
    assert list(ws.rows("made", "--sysroot", "/")) == ["inner"]


@pytest.mark.parametrize("is_the_same", [False, True])
def test_an_older_file_that_was_moved_into_place_gives_no_names(ws, library, is_the_same):
    """As a package's files are. A change of mode or links makes the same file look no different."""
    status = (ws / "lib.so").stat()
    made = Recording(platform.machine())
    made.features[3] = made.string(platform.node())
    made.map(ws / "lib.so", BASE, inode=status.st_ino + (not is_the_same))
    made.sample(BASE + library["inner"], 10)
    os.utime(made.write(ws / "made"), (status.st_mtime - 1,) * 2)
    os.utime(ws / "lib.so", (status.st_mtime - 2,) * 2)
    assert (list(ws.rows("made")) == ["inner"]) == is_the_same


def test_a_listed_build_id_is_not_that_of_an_earlier_file_or_a_guest(ws, library):
    made = Recording(platform.machine())
    made.list_build_id(ws / "lib.so", "0123456789abcdef")
    for inode in (1, 2):
        made.map(ws / "lib.so", BASE, time=inode * 10, inode=inode)
        made.sample(BASE + library["inner"], inode * 10 + 1)
    made.sample(BASE + library["inner"], 30, misc=perf_data.GUEST_USER)
    assert ws.rows(made.write(ws / "made"))["inner"]["self_samples"] == 1


def test_cached_kernel_symbols_of_another_boot_and_bpf(ws):
    base, module, program = 0xFFFFFFFF85000000, 0xFFFFFFFFC0000000, 0xFFFFFFFFD0000000
    cache = ws / "home/.debug/.build-id/ab" / ("ab" * 19)
    cache.mkdir(parents=True)
    (cache / "kallsyms").write_text(
        "ffffffff81000000 T _text\nffffffff81000100 T schedule\nffffffff81000200 T _etext\n"
        "ffffffffc0000000 t stale\t[made_up]\n"
    )
    made = Recording()
    made.list_build_id("[kernel.kallsyms]", "ab" * 20, perf_data.KERNEL)
    made.map("[kernel.kallsyms]_text", base, offset=base, misc=perf_data.KERNEL)
    made.map("/lib/modules/made-up.ko", module, misc=perf_data.KERNEL)
    made.add(17, made.pack("QIHH", program, 64, 1, 0) + perf_data.padded("bpf_prog_1_f"), 5)
    for address in (base + 0x180, module + 4, program + 4):
        made.sample(address, 10, misc=perf_data.KERNEL)
    names = {row["dso"]: name for name, row in ws.rows(made.write(ws / "made")).items()}
    assert (names["[kernel]"], names["[bpf]"]) == ("schedule", "bpf_prog_1_f")
    assert "0x" in names["[made_up]"]


def test_an_aarch64_stack_dump_is_unwound(ws):
    need("clang", "ld.lld")
    (ws / "arm.s").write_text(
        ".text\n"
        ".type root, %function\nroot: .cfi_startproc\n.cfi_undefined x30\nbl middle\nnop\n"
        ".cfi_endproc\n.size root, .-root\n"
        ".type middle, %function\nmiddle: .cfi_startproc\nstr x30, [sp, -32]!\n"
        ".cfi_def_cfa_offset 32\n.cfi_offset x30, -32\nbl leaf\nnop\n"
        ".cfi_endproc\n.size middle, .-middle\n"
        ".type leaf, %function\nleaf: .cfi_startproc\nnop\nret\n.cfi_endproc\n.size leaf, .-leaf\n"
    )
    flags = "--target=aarch64-linux-gnu -shared -nostdlib -fuse-ld=lld -Wl,-z,separate-code"
    ws.run("clang", *flags.split(), "arm.s", "-o", "arm.so")
    at = {name: BASE + address for name, address in symbols(ws, "arm.so").items()}
    made = Recording("aarch64", "<", perf_data.REGS_USER | perf_data.STACK_USER, 2**33 - 1)
    made.comm("arm")
    made.map(ws / "arm.so", BASE)
    registers = [0] * 30 + [at["middle"] + 8, 0x7000, at["leaf"]]
    stack = [at["root"] + 4] + [0] * 7
    made.sample(at["leaf"], 10, made.pack("44Q", 2, *registers, 64, *stack, 64))
    assert ws.stacks(made.write(ws / "made")) == [(["arm", "root", "middle", "leaf"], 1)]
    # In a guest the address is not the host's, but the registers are those of the host's thread.
    dump = made.pack("44Q", 2, *registers, 64, *stack, 64)
    made.sample(at["leaf"], 20, dump, misc=perf_data.GUEST_USER)
    guest = max((frames for frames, _ in ws.stacks(made.write(ws / "made"))), key=len)
    assert guest[:-1] == ["arm", "root", "middle", "leaf"] and guest[-1] != "leaf"
