"""JIT code gets the name that it had when it ran, or stays an address.

The program samples five instructions of each run itself, and waits for the recorder after each.
"""

import platform
import re
import shlex

import pytest
from captures import capture_object, replay
from jit import ADDRESS, assert_names, names_by_run, remove_files, warnings, x86_only
from workspace import PROGRAMS, SANITIZED, compiled, need_root

pytestmark = x86_only
STEPS = 5
LOOK = "tell=flush"  # The recorder reads the program's files, as it does between samples.


@pytest.fixture
def tiny():
    return str(compiled("gcc", "-DSTEPPED", PROGRAMS / "jit/tiny.c", capture_object()))


def record(ws, *command, trace="tr.dat", **more):
    replay(ws, "--no-store", "-o", trace, *command, **more)
    remove_files(ws, trace)


def assert_all_named(ws, *names):
    assert names_by_run(ws) == [{name: STEPS} for name in names]


@pytest.mark.parametrize("start", ["map", "dump", "tsc"])
def test_an_address_that_is_reused(ws, tiny, start):
    steps = f"load=jit_a run load=jit_b {LOOK} run load=jit_a {LOOK} run"
    record(ws, tiny, start, *steps.split())
    assert_all_named(ws, "jit_a", "jit_b", "jit_a")


@pytest.mark.parametrize("start", ["map", "dump", "tsc"])
def test_new_code_that_runs_before_the_recorder_has_read_of_it(ws, tiny, start):
    """A map has no times in it, so there the first sample may be of either code."""
    record(ws, tiny, start, *"load=jit_a run load=jit_b run load=jit_a run".split())
    assert_names(ws, "jit_a", "jit_b", "jit_a", at_least=(STEPS - (start == "map")) / STEPS)


@pytest.mark.parametrize("start", ["map", "dump"])
def test_reuse_that_is_told_only_at_exit_gives_no_wrong_name(ws, tiny, start):
    record(ws, tiny, "hold", start, *"load=jit_a run load=jit_b run".split())
    first, second = names_by_run(ws)
    assert set(first) <= {"jit_a", ADDRESS} and set(second) <= {"jit_b", ADDRESS}


def test_a_map_at_exit_does_not_name_code_that_was_replaced(ws, tiny):
    """What ran between the recorder's two looks is in doubt. It dates those to the millisecond."""
    steps = ["load=jit_a", "run", "load=jit_b", "run", "sh=sleep 0.003", "run", "map", "say=jit_b"]
    record(ws, tiny, *steps)
    old, doubtful, new = names_by_run(ws)
    assert (old, new) == ({ADDRESS: STEPS}, {"jit_b": STEPS})
    assert set(doubtful) <= {ADDRESS, "jit_b"}


def test_a_jitdump_that_breaks_off_does_not_hide_the_map(ws, tiny):
    """A record claims more bytes than will ever come, and so swallows those that follow."""
    claim = r"sh=printf '\0\0\0\0\0\0\1\0' | dd of=$(echo jit-*.dump) oflag=append conv=notrunc"
    steps = ["map", "dump", "load=jit_a", "run", claim, "put=10000000 40 jit_b\n", LOOK, "run"]
    record(ws, tiny, *steps)
    assert_all_named(ws, "jit_a", "jit_b")


def test_moved_code_keeps_its_name_and_lines(ws, tiny):
    record(ws, tiny, *"dump load=jit_a run move run".split())
    assert_all_named(ws, "jit_a", "jit_a")
    assert "tiny.src:42" in ws.tr("report", "--sort", "srcline").stdout


def test_a_child_inherits_names_and_has_its_own(ws, tiny):
    record(ws, tiny, *f"map load=jit_a run fork run map load=jit_b {LOOK} run".split())
    assert_all_named(ws, "jit_a", "jit_a", "jit_b")


def test_processes_do_not_share_names(ws, tiny):
    """Each runs while those before it are still there."""
    third = f"{tiny} map load=jit_c skip skip run"
    second = shlex.join([tiny, "load=x", f"sh={third}", "skip", "run"])
    record(ws, tiny, "map", "load=jit_a", f"sh={second}", "run")
    assert_all_named(ws, "jit_a", ADDRESS, "jit_c")
    assert "/tmp/perf-PID.map or a jitdump" in warnings(ws)


@pytest.mark.parametrize(
    "start, name", [("none", ADDRESS), ("append", ADDRESS), ("map", "jit_new")]
)
def test_the_map_of_an_earlier_program_with_the_pid(ws, tiny, start, name):
    # File times tell which came first only to within two ticks of the kernel.
    stale = "echo 10000000 80 jit_stale >/tmp/perf-$$.map; sleep 0.03"
    announce = "say=jit_new" if start == "map" else ""
    record(ws, "sh", "-c", f"{stale}; exec {tiny} load=x {start} {announce} run")
    assert_all_named(ws, name)
    assert ("older than the process" in warnings(ws)) == (name == ADDRESS)


@pytest.mark.parametrize(
    "command, why",
    [
        ("ln -s $PWD/secret $MAP", "is not a regular file"),
        ("ln -s /dev/zero $MAP", "is not a regular file"),
        ("mkfifo $MAP", "is not a regular file"),
        ("cp secret x && chown nobody x && mv x $MAP", "belongs to another user"),
        ("truncate -s 100G $MAP", "is malformed"),
        ("printf '%4096s' '10000000 80 jit_sec' >$MAP", "had not written out the end"),
        ("echo 10000000,80,jit_secret >$MAP", "not 'START SIZE NAME'"),
    ],
)
def test_bad_maps(ws, tiny, command, why):
    if "chown" in command:
        need_root()
    (ws / "secret").write_text("10000000 80 jit_secret\n")
    record(ws, tiny, f"sh=rm -f $MAP; {command}", "load=x", "run")
    assert_all_named(ws, ADDRESS)
    assert why in warnings(ws)


@pytest.mark.parametrize(
    "text",
    [
        "20 8 other\r\n10000000 80 jit_a\r\n",
        "\ufeff10000000 80 jit_a\n",
        "20 8 other\n10000000 80 jit_a",
        "\ufeff10000000 80 jit_a\r20 8 other\r",
    ],
)
@pytest.mark.parametrize("writer", ["itself", "another"])
def test_the_forms_of_a_text_file(ws, tiny, text, writer):
    (ws / "text").write_bytes(text.encode())
    write = ["map", f"put={text}"] if writer == "itself" else ["sh=rm -f $MAP; cp text $MAP"]
    record(ws, tiny, "load=x", *write, "run")
    assert_all_named(ws, "jit_a")
    assert "JIT code" not in warnings(ws)


HALF_A_LINE = ["load=x", "map", "put=10000000 80 jit_sec", "run"]


def test_a_line_that_is_finished_later(ws, tiny):
    record(ws, tiny, *HALF_A_LINE, "put=ond\n")
    assert_all_named(ws, "jit_second")


def test_a_line_that_is_still_being_written(ws, tiny):
    record(ws, tiny, *HALF_A_LINE, "tell=end")
    assert_all_named(ws, ADDRESS)
    assert "had not written out the end" in warnings(ws)


def test_a_line_whose_writer_was_killed(ws, tiny):
    if [int(number) for number in re.findall(r"\d+", platform.release())[:2]] < [6, 15]:
        pytest.skip("before Linux 6.15 only its parent learns how a process ended")
    record(ws, tiny, *HALF_A_LINE, "sh=kill -9 $PPID", status=137)
    assert_all_named(ws, ADDRESS)


def test_names_travel(ws, tiny):
    replay(ws, tiny, "map", "load=jit_a", "run")
    remove_files(ws)
    ws.tr("archive", "-o", "all.tar.zst")
    ws.tr("archive", "--symbols-only", "-o", "names.tar.zst")
    for bundle in "all.tar.zst", "names.tar.zst":
        assert names_by_run(ws, bundle) == [{"jit_a": STEPS}]


@pytest.mark.parametrize(
    "name, row", [("+'fib", "JS:fib"), ("o*fib", "JS:fib"), ("*'", "JS:(anonymous a.js:3)")]
)
@pytest.mark.parametrize("is_released", [False, True])
def test_the_tiers_of_node_26(ws, tiny, name, row, is_released):
    """What follows a ~ gets into the trace, as these marks did in the first release."""
    name = "~" + name.lstrip("+*") if is_released else name
    record(ws, tiny, "map", f"load=JS:{name} /a.js:3:1", "run")
    assert [symbol for symbol in ws.rows() if symbol.startswith("JS:")] == [row]


def test_diff_pairs_functions_of_a_script_that_moved(ws, tiny):
    record(ws, tiny, "map", "load=JS:*fib /old/work.js:7:13", "run", trace="old.dat")
    record(ws, tiny, "map", "load=JS:~fib /new/work.js:9:13", *["run"] * 3, trace="new.dat")
    [row] = [row for row in ws.json("diff", "old.dat", "new.dat")["rows"] if "fib" in row["symbol"]]
    assert row["new"] == 3 * row["old"] > 0


def test_memory_and_descriptors_do_not_grow_with_processes(ws, tiny):
    """The recorder is the shell's parent. Each process has generated code and a map.

    The system's libraries are not counted: one is opened anew when anyone makes a link to it.
    """
    script = f"""
        batch() {{
            maps=
            for i in $(seq 150); do
                {tiny} map load=jit_a run & wait
                printf 'exit now %x %x\\nadvance now\\n' $! $! >&9
                maps="$maps /tmp/perf-$!.map"
            done
            printf 'flush\\nsync\\n' >&9; read answer <&9
            rm $maps
            files=$(ls -l /proc/$PPID/fd | grep -vcF .so)
            echo $files $(awk '/RssAnon/ {{print $2}}' /proc/$PPID/status)
        }}
        batch; batch"""
    lines = replay(ws, "--no-store", "sh", "-c", script).stdout.splitlines()
    (files, memory), (later_files, later_memory) = (map(int, line.split()) for line in lines)
    assert later_files == files
    assert SANITIZED or later_memory < memory + 1024
