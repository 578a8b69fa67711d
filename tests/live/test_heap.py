"""tr record --heap, on programs whose truth is known."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import time
from collections import Counter
from pathlib import Path

import pytest
from pythons import SYSTEM, each_version, find, setting
from serving import PIPES, started, state, wait_until
from workspace import PROGRAMS, SANITIZED, need, need_agent, need_root

KIB, MIB = 1 << 10, 1 << 20
STRIDE = 512 * KIB
SAMPLERS = pytest.mark.parametrize("sampler", ["perf", "agent", "ptrace"])
ALLOCATORS = pytest.mark.parametrize(
    "library", ["", "libjemalloc.so.2", "libtcmalloc_minimal.so.4", "libmimalloc.so.2"]
)


@pytest.fixture(autouse=True)
def known(ws):
    need_agent()
    ws.program("heap/known.c", "known", "-rdynamic", "-pthread")


def record(ws, mode, option="--heap=1", amount=0, **more):
    return ws.record(option, "./known", mode, amount, **more)


def total(ws, event, *argv):
    """Bytes by the function that asked."""
    sums = Counter()
    for stack, count in ws.stacks("--event", event, *argv):
        sums[stack[-1]] += count
    return sums


def has(ws, event, *argv, **expected):
    sums = total(ws, event, *argv)
    assert {name: sums[name] for name in expected} == expected
    return True


def preloading(ws, library):
    if ws.run("true", env={"LD_PRELOAD": library}).stderr:
        pytest.skip(f"{library} is not installed")
    return ["env", f"LD_PRELOAD={library}"]


@SAMPLERS
def test_a_small_program_is_exact_by_default_and_needs_no_privilege(ws, sampler):
    ws.env["TR_SAMPLER"] = sampler
    ws.become_nobody()
    assert "heap" not in record(ws, "small", "--heap").stderr
    assert has(ws, "alloc", leaks=1000, holds=60000)
    assert has(ws, "peak", leaks=1000, holds=60000)
    assert has(ws, "leak", leaks=1000, holds=0)
    assert all(stack[1] == "_start" for stack, _ in ws.stacks("--event", "alloc"))


@pytest.mark.parametrize("option", ["--heap", "--heap=512K"])
def test_steady_allocations_are_counted_to_the_stride_and_large_ones_exactly(ws, option):
    record(ws, "mixed", option, 10000)
    alloc, leak = total(ws, "alloc"), total(ws, "leak")
    assert alloc["churns"] == pytest.approx(2e9, abs=4 * STRIDE)
    assert leak["leaks"] == alloc["leaks"] == pytest.approx(2e7, abs=2 * STRIDE)
    assert has(ws, "peak", holds=100 * MIB, churns=0, leaks=0)
    assert leak["churns"] == leak["holds"] == 0
    assert any("mixed" in stack for stack, _ in ws.stacks())


def test_what_is_far_smaller_than_a_stride_has_its_due_chance(ws):
    """Each run has 60,000 bytes and so 0.23 samples. The bounds are 6 sigma."""
    ws.record("--heap=256K", "sh", "-c", "for i in $(seq 600); do ./known small 0; done")
    assert total(ws, "alloc")["holds"] == pytest.approx(600 * 60000, rel=0.45)


@ALLOCATORS
def test_malloc_and_its_kin(ws, library):
    argv = [*preloading(ws, library), "./known", "kin", 0]
    assert ws.record("--heap=1", *argv).stdout == ws.run(*argv).stdout
    kin = "calloc realloc reallocarray memalign aligned_alloc posix_memalign valloc strdup".split()
    names = ["leaks", *(f"by_{name}" for name in kin)]
    assert has(ws, "alloc", **dict.fromkeys(names, 2000), churns=40)
    left = {**dict.fromkeys(names, 1000), "by_strdup": 2000}
    assert has(ws, "leak", **left, churns=0, holds=500, holds_later=0)
    assert sum(total(ws, "peak").values()) < MIB


@ALLOCATORS
@pytest.mark.parametrize("binding", ["lazy", "now"])
def test_each_form_of_new(ws, library, binding):
    preloading(ws, library)
    libraries = ["-Wl,--no-as-needed", f"-l:{library}"] if library else []
    ws.program("heap/operators.cc", "app", f"-Wl,-z,{binding}", *libraries, compiler="g++")
    # Debian builds mimalloc as C, whose operator new cannot throw.
    if ws.run("./app", status=None).returncode:
        pytest.skip("that operator new does not throw")
    ws.record("--heap=1", "./app")
    names = ["by_new", "by_array", "by_nothrow", "by_aligned", "by_aligned_array"]
    assert has(ws, "alloc", **dict.fromkeys(names, 2048))
    assert has(ws, "leak", **dict.fromkeys(names, 1024))


@ALLOCATORS
def test_anonymous_mappings(ws, library):
    result = ws.record("--heap", *preloading(ws, library), "./known", "mappings", 0)
    assert "the heap of" not in result.stderr
    kept = {"maps": 3 * MIB, "remaps": 5 * MIB, "commits": 2 * MIB, "reserves": 0}
    assert has(ws, "alloc", **kept, maps_and_trims=40 * KIB, maps_in_vain=2 * MIB)
    assert has(ws, "leak", **kept, maps_and_trims=24 * KIB, maps_in_vain=0)


@SAMPLERS
def test_threads_free_each_others_blocks(ws, sampler):
    ws.env["TR_SAMPLER"] = sampler
    record(ws, "threads")
    assert has(ws, "alloc", holds=8 * 20000 * 100)
    assert has(ws, "leak", holds=0, leaks=8000)
    assert 6400 <= total(ws, "peak")["holds"] <= 7200


@SAMPLERS
def test_a_child_frees_none_of_its_parents_blocks(ws, sampler):
    ws.env["TR_SAMPLER"] = sampler
    record(ws, "forks", "--heap")
    for event in ["alloc", "peak", "leak"]:
        assert has(ws, event, holds=20 * MIB, leaks=3 * MIB)


@SAMPLERS
def test_an_exec_ends_the_old_programs_blocks(ws, sampler):
    ws.env["TR_SAMPLER"] = sampler
    record(ws, "execs")
    assert has(ws, "peak", holds_later=50 * MIB, holds=0)
    assert has(ws, "leak", holds_later=0, leaks=1000)


@SAMPLERS
def test_the_peaks_of_successive_programs_do_not_add_up(ws, sampler):
    ws.env["TR_SAMPLER"] = sampler
    ws.record("--heap", "sh", "-c", "for i in $(seq 30); do ./known is_killed 0; done; true")
    assert has(ws, "peak", leaks=100 * MIB)
    assert has(ws, "leak", leaks=3000 * MIB)


def test_a_program_that_is_killed_leaves_its_profile(ws):
    record(ws, "is_killed", "--heap", status=128 + signal.SIGKILL)
    assert has(ws, "leak", leaks=100 * MIB)


@pytest.mark.parametrize("before", ["", "ulimit -v 100000;"])
@pytest.mark.parametrize("sampler", ["perf", "agent"])
def test_so_does_one_that_runs_out_of_addresses(ws, before, sampler):
    ws.env["TR_SAMPLER"] = sampler
    script = f"ulimit -c 0; {before} exec ./known runs_out 0"
    ws.record("--heap", "sh", "-c", script, status=128 + signal.SIGABRT)
    assert 40 * MIB < total(ws, "leak")["leaks"] < 60 * MIB


def test_deep_stacks_are_whole(ws):
    record(ws, "nests")
    found = [(stack, count) for stack, count in ws.stacks("--event", "leak") if "deep" in stack]
    assert [(s[1], s.count("deep"), count) for s, count in found] == [("_start", 501, 20000)]


def test_a_signal_handler_may_map_memory(ws):
    record(ws, "is_interrupted")
    assert has(ws, "alloc", churns=10**7) and total(ws, "alloc")["maps_in_vain"]
    assert has(ws, "leak", churns=0, maps_in_vain=0)


@SAMPLERS
def test_a_library_that_binds_deeply_and_is_unloaded(ws, sampler):
    ws.env["TR_SAMPLER"] = sampler
    ws.program("heap/plugin.c", "plugin.so", "-shared", "-fPIC")
    record(ws, "frees_in_plugin")
    assert has(ws, "leak", holds=0, plugin_leaks=2 * MIB)


@each_version
def test_python_objects_go_to_their_functions(ws, version):
    result = ws.record("--heap=16K", find(version), PROGRAMS / "heap/objects.py")
    assert "the heap of" not in result.stderr
    small, large, churned = map(int, result.stdout.split())
    alloc, leak = total(ws, "alloc"), total(ws, "leak")
    assert leak["keeps_small"] == pytest.approx(small, rel=0.1)
    assert leak["keeps_large"] == pytest.approx(large, abs=32 * KIB)
    assert alloc["churns"] == pytest.approx(churned, rel=0.2)
    assert leak["churns"] <= 32 * KIB


@pytest.mark.parametrize("allocator", ["pymalloc", "malloc", "debug"])
def test_every_python_object_is_counted_once(ws, allocator):
    script = """import os, sys
def grows(items):
    for i in range(40): items.append(None)
def shrinks(): return os.read(reader, 4000)
reader, writer = os.pipe()
kept, lists = [None] * 1000, [[] for _ in range(1000)]
before = sys.getallocatedblocks()
for i in range(1000): grows(lists[i]); grows([]); os.write(writer, b"ab"); kept[i] = shrinks()
print(sys.getallocatedblocks() - before, sys.getsizeof(lists[0]) - sys.getsizeof([]), flush=True)
os._exit(0)"""
    ws.env["PYTHONMALLOC"] = allocator
    said = ws.record("--heap=1", SYSTEM, "-c", script).stdout
    assert said == ws.run(SYSTEM, "-c", script).stdout
    rows = ws.rows("--event", "leak")
    assert rows["grows"]["self_weight"] == pytest.approx(1000 * int(said.split()[1]), rel=0.01)
    assert rows["grows"]["self_calls"] == rows["shrinks"]["self_calls"] == 1000


def test_so_do_those_of_a_python_that_is_loaded_late(ws):
    python = "/usr/bin/python3"
    library = Path(setting(python, "LIBDIR")) / setting(python, "INSTSONAME")
    if not library.exists():
        pytest.skip("libpython is not installed")
    shutil.copy(library, ws / library.name)
    ws.program("python/late_loader.c", "host")
    script = PROGRAMS / "heap/objects.py"
    said = ws.record("--heap=16K", "./host", ws / library.name, script).stdout
    assert total(ws, "leak")["keeps_small"] == pytest.approx(int(said.split()[0]), rel=0.1)


def says(ws, result, text):
    return text in result.stderr and text in ws.tr("report", stderr=subprocess.STDOUT).stdout


@SAMPLERS
@pytest.mark.parametrize("launcher", [[], ["sh", "-c", '"$@"; true', "sh"]])
def test_a_static_program_is_said_to_be_unseen(ws, sampler, launcher):
    ws.env["TR_SAMPLER"] = sampler
    ws.program("unnoticed/portable.c", "static", "-static", "-pthread")
    assert says(ws, ws.record("--heap", *launcher, "./static", 50), "heap of static cannot be seen")


def test_so_is_a_malloc_of_the_programs_own(ws):
    ws.program("heap/known.c", "known", "-rdynamic", PROGRAMS / "heap/own_malloc.c")
    assert says(ws, record(ws, "small"), "it has a malloc of its own")


def test_so_is_memory_that_no_allocation_explains(ws):
    assert says(ws, record(ws, "moves_the_break"), "came from no allocation that can be seen")


@pytest.mark.parametrize("mode", ["uses_unreserved", "uses_reserved"])
def test_so_is_a_reservation_that_is_put_to_use(ws, mode):
    assert says(ws, record(ws, mode), "lacks what it keeps in reserved addresses")


@SAMPLERS
def test_a_mapped_file_is_not_taken_for_an_unseen_heap(ws, sampler):
    ws.env["TR_SAMPLER"] = sampler
    (ws / "large").write_bytes(bytes(100 * MIB))
    assert "no allocation" not in record(ws, "reads_a_file").stderr


def test_so_are_javas_objects(ws):
    need("java")
    assert says(ws, ws.record("--heap", "java", "-version"), "Java objects cannot be seen")


@SAMPLERS
def test_what_is_freed_after_the_agent_has_left_is_no_leak(ws, sampler):
    ws.env["TR_SAMPLER"] = sampler
    assert says(ws, record(ws, "filters_calls"), "until the agent had to leave")
    assert has(ws, "alloc", holds=2 * MIB) and has(ws, "leak", holds=0)


@SAMPLERS
def test_the_filter_of_a_vforked_child_is_not_its_parents(ws, sampler):
    ws.env["TR_SAMPLER"] = sampler
    record(ws, "filters_in_child")
    assert has(ws, "leak", leaks=MIB)


@contextlib.contextmanager
def serving(ws, *options):
    argv = [ws.trtool, "record", *options, "./known", "serves", 0]
    with started(ws, *argv, **PIPES, stderr=subprocess.DEVNULL) as recorder:

        def ask(line):
            print(line, file=recorder.stdin, flush=True)
            assert recorder.stdout.readline() == "done\n"

        recorder.stdout.readline()
        yield recorder, ask
        recorder.communicate(timeout=300)
        assert recorder.returncode == 0


@contextlib.contextmanager
def stopped(process):
    os.kill(process.pid, signal.SIGSTOP)
    wait_until(lambda: state(process.pid) == "T")
    yield
    os.kill(process.pid, signal.SIGCONT)


def test_frees_go_out_while_the_recorder_is_stopped_and_losses_are_counted(ws):
    with serving(ws, "--heap=1") as (recorder, ask):
        ask("leak 3")
        with stopped(recorder):
            ask("hold 200000")
            ask("free 200000")
    assert has(ws, "leak", holds=0, leaks=3 * MIB)
    lost = ws.json("report", "--event", "alloc")["lost"]
    assert lost and total(ws, "alloc")["holds"] // 16 + lost == 200000


def test_a_lost_free_is_no_leak(ws):
    """Under a limit on its address space, a process has room for 130,000."""
    with serving(ws, "--heap=1", "prlimit", f"--as={1 << 30}") as (recorder, ask):
        ask("hold 200000")
        with stopped(recorder):
            ask("free 200000")
    assert has(ws, "leak", holds=0)
    assert "may have been freed" in ws.tr("report", "--event", "leak").stdout


@pytest.mark.parametrize("option", ["--switch-output=signal", "--flight-recorder=200ms"])
def test_each_file_says_what_is_live(ws, option):
    def dated():
        return sorted(path.name for path in ws.path.glob("tr.dat.2*"))

    is_rotated = "switch" in option
    with serving(ws, "--heap", option) as (recorder, ask):
        for count in [1, 2, 3]:
            wait_until(lambda: len(dated()) == count - 1 + is_rotated)
            ask("leak 10")
            recorder.send_signal(signal.SIGUSR2)
        wait_until(lambda: len(dated()) == 3 + is_rotated)
    for count, name in enumerate(dated()[:3], 1):
        assert has(ws, "leak", name, leaks=count * 10 * MIB)
    if is_rotated:
        assert has(ws, "alloc", dated()[2], leaks=10 * MIB)
        assert has(ws, "leak", *dated(), leaks=30 * MIB)


def test_a_file_has_room_for_more_than_its_live_blocks(ws):
    with serving(ws, "--heap=1", "--switch-output=64K") as (_, ask):
        ask("hold 200000")
        time.sleep(2)
    files = sorted(ws.path.glob("tr.dat.2*"))
    assert 1 < len(files) < 20
    assert has(ws, "leak", *files, holds=16 * 200000)


def test_gvisor_needs_no_perf_events(ws):
    need_root()
    need("runsc")
    if SANITIZED:
        pytest.skip("gVisor does not run a sanitized build")
    sandbox = ["runsc", f"--root={ws / 'state'}", "--network=none", "--ignore-cgroups", "do"]
    del ws.env["TR_SAMPLER"]
    script = 'echo; "$0" record --heap=1 ./known threads 0 && "$0" report -e leak'
    result = ws.run(*sandbox, "sh", "-c", script, ws.trtool, status=None)
    if not result.stdout:
        pytest.skip("gVisor does not run here")
    assert re.search(r"7.8 KiB +exact +8 +known +leaks", result.stdout), result.stderr
    assert "holds" not in result.stdout


def test_each_run_has_its_own_blocks(ws):
    ws.record("--heap", "--repeat", 3, "./known", "small", 0)
    assert has(ws, "alloc", leaks=3000) and has(ws, "leak", holds=0)


@pytest.mark.parametrize(
    "argv, cause",
    [
        (["--heap=0", "true"], "not a size from 1 to 1G"),
        (["--heap=lots", "true"], "not a size from 1 to 1G"),
        (["--heap", "-p", os.getpid()], "needs a command"),
        (["--heap", "--no-agent", "true"], "needs the agent"),
        (["--heap", "--call-graph", "none", "true"], "whole stacks"),
    ],
    ids=["zero", "word", "running", "no-agent", "no-stacks"],
)
def test_what_cannot_be_done_is_refused(ws, argv, cause):
    assert cause in ws.tr("record", *argv, status=125).stderr
