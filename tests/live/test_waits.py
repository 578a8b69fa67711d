"""What the report says of the waits of real programs, however they were built."""

import re
from pathlib import Path

import pytest
from workspace import PROGRAMS, need, need_root


def selves(ws):
    return {name for name, row in ws.rows("-e", "off-cpu").items() if row["self_weight"]}


@pytest.mark.parametrize("as_root", [True, False])
@pytest.mark.parametrize(
    "build", ["g++ -g", "g++ -O0", "g++ -O0 -g", "g++ -static", "clang++ -g -stdlib=libc++"]
)
def test_a_contended_mutex_has_its_waiter_its_name_and_its_holder(ws, build, as_root):
    compiler, *flags = build.split()
    ws.program("blocking/cache.cc", "cache", "-pthread", *flags, compiler=compiler)
    need_root() if as_root else ws.become_nobody()
    ws.record("--off-cpu", "./cache", 25)
    rows = ws.json("report", "--sort", "symbol,waker,lock")["rows"]
    found = {(row["symbol"], row["waker"], row["lock"]) for row in rows if row["self_weight"]}
    assert ("lookup", "snapshot", "cache_lock") in found
    assert not [row for row in found if row[1:] == ("copy_entries", "cache_lock")]
    blocked, idle = ws.tr("report").stdout.split("Idle in")
    assert re.search(r"lookup > \S*lock on cache_lock, held by .*snapshot", blocked)
    assert "take_jobs > " in idle
    # A library that waits for its pages as it sets itself up has no caller in the program.
    own = {"main", "serve", "save", "take_jobs"}
    stacks = [event["stack"] for event in ws.events("-e", "off-cpu")]
    called = {name for stack in stacks if own & {*stack} for name in stack}
    assert "lookup" in called
    assert not [name for name in selves(ws) & called if re.match("std::|__gthread", name)]


@pytest.mark.parametrize("as_root", [True, False])
@pytest.mark.parametrize("flags", ["-g", "-O0 -g", "-static"])
def test_a_programs_own_guards_hide_neither_lock_nor_holder(ws, flags, as_root):
    ws.program("blocking/guards.cc", "guards", "-pthread", *flags.split(), compiler="g++")
    need_root() if as_root else ws.become_nobody()
    ws.record("--off-cpu", "./guards")
    rows = ws.json("report", "--sort", "waker,lock")["rows"]
    chiefs = {row["lock"]: row["waker"] for row in reversed(rows) if "mutex" in row["lock"]}
    assert sorted(chiefs.values()) == ["compact", "flush"]


@pytest.mark.parametrize("flags", ["-g -O", "-Copt-level=0"])
def test_rusts_library_is_passed_over(ws, flags):
    need("rustc")
    need_root()
    ws.run("rustc", *flags.split(), PROGRAMS / "blocking/stuck.rs", env={"HOME": str(Path.home())})
    ws.record("--off-cpu", "./stuck")
    assert re.search(
        r"stuck::lookup > .* on stuck::CACHE, held by stuck::snapshot", ws.tr("report").stdout
    )


def waits_for_input(ws):
    need_root()
    ws.record("--off-cpu", "sh", "-c", "sleep 0.7 | ./piped")
    return selves(ws)


def test_gos_library_is_passed_over(ws):
    need("go")
    ws.run("go", "build", PROGRAMS / "blocking/piped.go")
    assert "main.request" in waits_for_input(ws)


@pytest.mark.parametrize("flags", ["-g -D_FORTIFY_SOURCE=2", "-static"])
def test_a_read_counts_to_its_caller(ws, flags):
    ws.program("blocking/piped.c", "piped", *flags.split())
    assert "request" in waits_for_input(ws)
