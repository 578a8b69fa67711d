"""perf.data that is fresh from perf. tests/replay/test_import.py has handmade ones."""

import os
import platform
import random
import re
import shutil
import struct
import subprocess

import pytest
from binaries import described
from workspace import PROGRAMS, compiled, need, need_root

DWARF = ("--call-graph", "dwarf")


def perf_record(ws, *flags, event="cpu-clock", command=("./shares", 40), **more):
    need("perf")
    if not (ws / "shares").exists():
        shutil.copy(
            compiled("gcc", "-O0", "-fno-omit-frame-pointer", PROGRAMS / "shares.c"), ws / "shares"
        )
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
    assert described(ws, "shares", "perf.data")["matched_by"] == matched_by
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
    assert "/.debug/.build-id/" in described(ws, "shares", "perf.data")["resolved_path"]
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
        assert ws.rows("perf.data", "--event", event)["sixty"]["self_samples"]


def test_the_kernel_is_named_only_if_it_is_that_kernel(ws):
    need_root()
    perf_record(ws, "-g", command=["dd", "if=/dev/urandom", "of=/dev/null", "bs=1M", "count=10"])
    if not described(ws, "[kernel]", "perf.data")["build_id"]:
        pytest.skip("the kernel has no build-id")
    name, (_, count) = max(perf_rows(ws).items(), key=lambda row: row[1])
    assert ws.rows("perf.data")[name]["self_samples"] == count
    (ws / "home/.debug").rename(ws / "home/gone")
    assert ws.rows("perf.data")[name]["self_samples"] == count
    build_id = bytes.fromhex(described(ws, "[kernel]", "perf.data")["build_id"])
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


def test_what_perf_recorded_here_is_trusted_to_name_its_sources(ws):
    def shown():
        ws.tr("archive", "--sources", "--allow-missing", "-o", "out", "perf.data")
        packed = b"the diary" in ws.run("tar", "-xOf", "out", text=False).stdout
        return "the diary" in ws.tr("annotate", "--no-asm", "main", "perf.data").stdout, packed

    (ws / "diary").write_text("the diary\n")
    (ws / "made").mkdir()
    source = f'#include "spin.h"\n#line 1 "{ws / "diary"}"\nint main(void) {{ SPIN(20); }}\n'
    (ws / "app.c").write_text(source)
    perf_record(ws, event="cpu-clock:u", command=[ws.compile("app.c", "made/app", "-g")])
    assert shown() == (True, True)
    shutil.rmtree(ws / "home/.debug")
    assert shown() == (False, False)
