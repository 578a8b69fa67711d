"""perf.data: fresh from perf, public recordings if TR_PERF_DATA names them, and handmade."""

import os
import platform
import random
import re
import struct
import subprocess
from pathlib import Path

import perf_data
import pytest
from workspace import PROGRAMS, need, need_root
from perf_data import Recording

DWARF = ("--call-graph", "dwarf")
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


def perf_record(ws, *flags, event="cpu-clock", command=("./shares", 100), **more):
    need("perf")
    if not (ws / "shares").exists():
        ws.compile("shares.c", "shares", "-fno-omit-frame-pointer", "-O0")
    record = ["perf", "record", "--no-bpf-event", "-o", "perf.data", "-e", event]
    result = ws.run(*record, *flags, "--", *command, status=None, **more)
    if result.returncode and re.search("perf_event_paranoid|not supported|tracing", result.stderr):
        pytest.skip(result.stderr.strip())
    assert result.returncode == 0, result.stderr


def perf_rows(ws):
    """Percent and samples by function, for the first event."""
    flags = ["--stdio", "--no-children", "--no-inline", "-g", "none", "-n", "--sort", "symbol"]
    text = ws.run("perf", "report", "-i", "perf.data", *flags).stdout.split("# Samples:")[1]
    rows = re.findall(r"^ *([\d.]+)% +(\d+) +\[.\] (\S+)", text, re.M)
    return {name: (float(percent), int(count)) for percent, count, name in rows}


def assert_agrees_with_perf(ws):
    theirs, ours = perf_rows(ws), ws.rows("perf.data")
    assert sum(count for _, count in theirs.values()) == ws.json("report", "perf.data")["samples"]
    for name in ("sixty", "thirty", "ten"):
        assert ours[name]["self_samples"] == theirs[name][1]
        assert ours[name]["self_pct"] == pytest.approx(theirs[name][0], abs=0.02)


def callers(ws, function, *argv):
    stacks = [stack for stack, _ in ws.stacks(*argv) if stack[-1] == function]
    assert stacks
    return stacks


def binary(ws, name, *argv):
    return next(b for b in ws.json("info", *argv)["binaries"] if b["path"].endswith(name))


def symbols(ws, path):
    need("nm")
    lines = (line.split() for line in ws.run("nm", "--defined-only", path).stdout.splitlines())
    return {name: int(address, 16) for address, _, name in lines}


@pytest.mark.parametrize(
    "flags, matched_by",
    [
        ([], "build-id"),
        (["-z", *DWARF], "path"),
        (["--threads", "-g"], "build-id"),
        (["--buildid-mmap", *DWARF], "build-id"),
        (["-g", "-d", "-W", "-R", "--sample-cpu", "--switch-events", "-I"], "build-id"),
    ],
)
def test_shares_agree_with_perf(ws, flags, matched_by):
    perf_record(ws, *flags)
    assert_agrees_with_perf(ws)
    assert binary(ws, "shares", "perf.data")["matched_by"] == matched_by
    warnings = ws.tr("report", "--format", "folded", "perf.data").stderr
    assert ("shares was found by its path alone" in warnings) == (matched_by == "path")
    assert bool(re.search("unwound with files .* by path.*shares", warnings)) == ("-z" in flags)
    if flags:
        assert all(stack[-2] == "main" for stack in callers(ws, "sixty", "perf.data"))
    if "dwarf" in flags:
        assert all(stack[1] == "_start" for stack in callers(ws, "sixty", "perf.data"))


def test_pipe_mode(ws):
    with open(ws / "perf.data", "wb") as out:
        perf_record(ws, "-o", "-", *DWARF, stdout=out)
    assert_agrees_with_perf(ws)
    with subprocess.Popen(["cat", ws / "perf.data"], stdout=subprocess.PIPE) as cat:
        assert ws.events("-", stdin=cat.stdout) == ws.events("perf.data")


def test_every_command_opens_it_and_import_keeps_it(ws):
    perf_record(ws, "--buildid-all", *DWARF)
    assert "name it: perf.data" in ws.tr("report", status=2).stderr
    stacks = ws.stacks("perf.data")
    assert "wrote tr.dat" in ws.tr("import").stderr
    assert ws.stacks() == stacks
    assert (ws / "tr.dat").stat().st_size * 20 < (ws / "perf.data").stat().st_size
    assert not ws.store.exists()
    assert ws.json("diff", "perf.data", "tr.dat")["total"]["change_pct"] == 0
    ws.tr("export", "perf.data", "--format", "speedscope", "-o", "out.json")
    assert "sixty" in (ws / "out.json").read_text()
    assert "sixty" in ws.tr("annotate", "-i", "perf.data", "sixty", "--no-asm").stdout
    ws.tr("merge", "-o", "merged.dat", "perf.data")
    assert ws.stacks("merged.dat") == stacks
    ws.tr("archive", "perf.data", "--symbols-only", "-o", "names.dat")
    assert "not perf.data" in ws.tr("import", "tr.dat", "-o", "again.dat", status=2).stderr
    assert "would replace" in ws.tr("import", "-o", "perf.data", status=2).stderr

    ws.compile("shares.c", "rebuilt")
    (ws / "shares").rename(ws / "kept")
    (ws / "rebuilt").rename(ws / "shares")
    assert ws.stacks("names.dat") == stacks
    assert "/.debug/.build-id/" in binary(ws, "shares", "perf.data")["resolved_path"]
    assert ws.stacks("perf.data") == stacks
    (ws / "home/.debug").rename(ws / "home/gone")
    result = ws.tr("report", "--format", "folded", "perf.data")
    assert "sixty" not in result.stdout and "stacks end in files that were not" in result.stderr
    assert callers(ws, "sixty", "perf.data", "--search", ".")[0][1] == "_start"


@pytest.mark.skipif(platform.machine() != "x86_64", reason="this needs x86-64")
def test_a_32_bit_program_is_unwound(ws):
    if ws.run("gcc", "-O2", "-m32", PROGRAMS / "shares.c", "-o", "shares", status=None).returncode:
        pytest.skip("gcc cannot build 32-bit programs")
    perf_record(ws, *DWARF)
    for stack in callers(ws, "sixty", "perf.data"):
        assert (stack[1], stack[-2]) == ("_start", "main")


def test_a_group_whose_leader_reads_the_counters(ws):
    perf_record(ws, "-c", 500000, event="{cpu-clock,task-clock}:S")
    for event in ("cpu-clock", "task-clock"):
        assert ws.rows("perf.data", "--event", event)["sixty"]["self_pct"] > 30


def test_the_kernel_is_named_only_if_it_is_that_kernel(ws):
    need_root()
    perf_record(ws, "-g", command=["dd", "if=/dev/urandom", "of=/dev/null", "bs=1M", "count=40"])
    if not binary(ws, "[kernel]", "perf.data")["build_id"]:
        pytest.skip("the kernel has no build-id")
    name, (_, count) = max(perf_rows(ws).items(), key=lambda row: row[1])
    assert ws.rows("perf.data")[name]["self_samples"] == count
    (ws / "home/.debug").rename(ws / "home/gone")
    assert ws.rows("perf.data")[name]["self_samples"] == count
    build_id = bytes.fromhex(binary(ws, "[kernel]", "perf.data")["build_id"])
    (ws / "other.data").write_bytes((ws / "perf.data").read_bytes().replace(build_id, b"x" * 20))
    result = ws.tr("report", "--format", "folded", "other.data")
    assert name not in result.stdout and "the kernel's frames stay addresses" in result.stderr


def test_killed_cut_and_damaged_recordings(ws):
    # perf writes one CPU's records after another's, so with two the mappings may come last.
    one_cpu = {min(os.sched_getaffinity(0))}
    perf_record(ws, "-g", preexec_fn=lambda: os.sched_setaffinity(0, one_cpu))
    whole = (ws / "perf.data").read_bytes()
    start, size = struct.unpack_from("QQ", whole, 40)
    samples = ws.json("info", "perf.data")["samples"]
    (ws / "killed").write_bytes(whole[:48] + bytes(8) + whole[56 : start + size])
    (ws / "cut").write_bytes(whole[: start + size // 2 + 1])
    for name, warning in [("killed", "did not close"), ("cut", "cut short, and was read")]:
        info = ws.json("info", name)
        assert not info["complete"] and 0 < info["samples"] <= samples
        assert (info["samples"] == samples) == (name == "killed")
        result = ws.tr("report", "--format", "folded", name)
        assert warning in result.stderr and "sixty" in result.stdout
    (ws / "stub").write_bytes(whole[:60])
    assert "stub: it ends before its first record" in ws.tr("info", "stub", status=2).stderr
    chance = random.Random(1)
    for _ in range(20):
        damaged = bytearray(whole)
        for at in [chance.randrange(8, start + 999), *chance.sample(range(8, len(whole)), 30)]:
            damaged[at] = chance.choice([0, 0xFF, chance.randrange(256)])
        (ws / "damaged").write_bytes(damaged)
        result = ws.tr("import", "damaged", status=None, errors="replace")
        assert result.returncode in (0, 2) and "Sanitizer" not in result.stderr, result.stderr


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
    """The offsets of its functions are their addresses."""
    (ws / "lib.c").write_text("int inner(int x) { return x * x; }\nint outer(int x) { return -x; }")
    ws.compile("lib.c", "lib.so", "-shared", "-fPIC", "-Wl,--build-id=0x0123456789abcdef")
    return symbols(ws, "lib.so")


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
    assert binary(ws, "lib.so", "made")["matched_by"] == "build-id"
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
