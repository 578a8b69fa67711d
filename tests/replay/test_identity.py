"""Never a wrong name: files that change, move or hide between recording and reading."""

import os
import re
import shutil

import pytest
from binaries import (
    FIXED_ID,
    NAMES,
    NO_ID,
    PLUGIN,
    assert_named,
    assert_unnamed,
    build,
    build_id,
    described,
    move,
    read,
    split_debug,
    weaken,
)
from captures import replay
from workspace import need

either_id = pytest.mark.parametrize("flags", [(), (NO_ID,)], ids=["build-id", "no-build-id"])


def hot_rows(ws, *argv):
    return {
        row["symbol"]: row for row in ws.json("report", *argv)["rows"] if row["symbol"] in NAMES
    }


# Rebuilds

REBUILDS = {
    "build-id": ((), None, "its build-id is [0-9a-f]{40}"),
    "no-build-id": ((NO_ID,), None, "it was modified .*, and has other bytes"),
    "clamped-mtime": ((NO_ID,), None, "it has the same size and mtime, but other bytes"),
    "in-place": ((), None, "its build-id is"),
    "in-place-no-build-id": ((NO_ID,), None, "has other bytes"),
    "equal-build-id": ((FIXED_ID,), None, "it has the same build-id, but other code"),
    "only-renamed": ((), 1, "(its build-id is|other functions)"),
    "only-renamed-equal-build-id": (
        (FIXED_ID,),
        1,
        "it has the same build-id, but other functions",
    ),
}


@pytest.mark.parametrize("how", REBUILDS)
def test_a_rebuild_changes_no_name(ws, how):
    flags, salt, refusal = REBUILDS[how]
    app, new = build(ws, "app", "alpha", *flags), build(ws, "new", "gamma", *flags, salt=salt)
    assert app.stat().st_size == new.stat().st_size
    if how == "clamped-mtime":
        for path in app, new:
            os.utime(path, (1, 1))
    replay(ws, "-o", "bare.dat", "--no-store", "./app")
    replay(ws, "./app")
    if how.startswith("in-place"):
        inode = app.stat().st_ino
        ws.run("cp", "new", "app")
        assert app.stat().st_ino == inode
    else:
        new.rename(app)

    assert_named(ws)
    found = described(ws, "app")
    assert found["matched_by"] == ("content" if NO_ID in flags else "build-id")
    assert found["resolved_path"].startswith(str(ws.store))

    # What the store remembers of the old file must not be taken for the new one.
    replay(ws, "-o", "new.dat", "./app")
    assert_named(ws, "new.dat", names=["gamma"])
    assert_named(ws)

    shutil.rmtree(ws.store)
    assert re.search(f"{app}: .*{refusal}", assert_unnamed(ws, "bare.dat"))
    assert described(ws, "app", "bare.dat")["matched_by"] == "none"


@either_id
@pytest.mark.parametrize("replace", ["mv", "cp"])
def test_a_plugin_that_is_replaced_and_opened_again(ws, flags, replace):
    build(ws, "host", source="host.c")
    os.utime(build(ws, "plugin.so", "alpha", *PLUGIN, *flags), (1e9, 1e9))
    build(ws, "new.so", "gamma", *PLUGIN, *flags)
    replay(ws, "./host", "open:./plugin.so", f"sh:{replace} new.so plugin.so", "open:./plugin.so")
    (ws / "plugin.so").unlink()
    rows = hot_rows(ws)
    assert set(rows) == {"alpha", "gamma"}
    assert rows["alpha"]["dso"] != rows["gamma"]["dso"]
    tag = r"@\d{4}-\d\d-\d\dT[\d:.]+" if flags else "#[0-9a-f]{8}"
    assert all(re.fullmatch(f"plugin.so{tag}", row["dso"]) for row in rows.values())
    entries = [row for row in ws.json("report", "--children")["rows"] if row["symbol"] == "enter"]
    assert {row["dso"] for row in entries} == {row["dso"] for row in rows.values()}


@either_id
def test_two_programs_from_one_path_that_are_then_deleted(ws, flags):
    build(ws, "one", "alpha", *flags)
    build(ws, "two", "gamma", *flags)
    replay(ws, "sh", "-c", "for p in one two; do mv $p app; ./app; rm app; done")
    assert_named(ws, names=["alpha", "gamma"])
    assert len({row["dso"] for row in hot_rows(ws).values()}) == 2


# Build-ids


@pytest.mark.parametrize("size", [8, 16, 20, 32])
def test_build_ids_of_each_size(ws, size):
    """The two differ only in the last byte."""
    old, new = (f"{'ab' * (size - 1)}{last}" for last in ("01", "02"))
    build(ws, "app", "alpha", f"-Wl,--build-id=0x{old}")
    replay(ws, "./app")
    build(ws, "app", "gamma", f"-Wl,--build-id=0x{new}", salt=1)
    assert_named(ws)
    found = described(ws, "app")
    assert (found["build_id"], found["matched_by"]) == (old, "build-id")
    shutil.rmtree(ws.store)
    assert f"its build-id is {new}" in assert_unnamed(ws)


@pytest.mark.parametrize("stripped", [False, True])
def test_different_programs_with_one_build_id(ws, stripped):
    for directory, name in ("one", "alpha"), ("two", "gamma"):
        build(ws, f"{directory}/app", name, "-g", FIXED_ID)
        if stripped:
            split_debug(ws, f"{directory}/app")
    replay(ws, "sh", "-c", "one/app; one/app; two/app")
    for directory in "one", "two":
        shutil.rmtree(ws / directory)
    ws.tr("archive")
    for trace in "tr.dat", "tr.tar.zst":
        rows = hot_rows(ws, trace, "--no-inline")
        assert rows["alpha"]["dso"] != rows["gamma"]["dso"]
        assert (rows["alpha"]["self_samples"], rows["gamma"]["self_samples"]) == (2, 1)
        shutil.rmtree(ws.store, ignore_errors=True)


@pytest.mark.parametrize("store", [[], ["--no-store"]], ids=["store", "no-store"])
def test_the_debug_file_of_another_program_with_the_same_build_id(ws, store):
    for path, name in ("app", "alpha"), ("other", "gamma"):
        build(ws, path, name, "-g", FIXED_ID)
        split_debug(ws, path)
    move(ws, "other.debug", "app.debug")
    replay(ws, *store, "./app")
    frames, warnings = read(ws)
    assert not frames & NAMES
    assert f"{ws / 'app.debug'} is not used: its checksum" in warnings


def test_a_debug_file_is_not_believed_beside_an_impostor(ws):
    build(ws, "app", "alpha", "-g", FIXED_ID)
    split_debug(ws, "app")
    replay(ws, "--no-store", "./app")
    build(ws, "app", "gamma", "-g", FIXED_ID)
    split_debug(ws, "app")
    assert "no code to tell it from the other program" in assert_unnamed(ws)


# Twins


@pytest.mark.parametrize("tool", ["twin", "objcopy", "eu-strip"])
def test_a_stripped_file_is_paired_with_what_was_stripped(ws, tool):
    build(ws, "app", "alpha", "-g")
    (ws / "symbols").mkdir()
    if tool == "twin":
        shutil.copy(ws / "app", ws / "symbols/other-name")
        ws.run("strip", "app")
    elif tool == "objcopy":
        split_debug(ws, "app", "symbols/other-name", link=False)
    else:
        need("eu-strip")
        ws.run("eu-strip", "-f", "symbols/other-name", "app")
    replay(ws, "--no-store", "./app")
    assert not read(ws)[0] & NAMES
    assert_named(ws, "--search", "symbols", inlined=True)
    found = described(ws, "app", "--search", "symbols")
    assert (found["resolved_path"], found["debug_path"]) == (str(ws / "app"), "symbols/other-name")
    (ws / "app").unlink()
    assert_named(ws, "--search", "symbols", inlined=True)


def test_a_file_that_is_stripped_after_it_ran(ws):
    build(ws, "app", "alpha", "-g")
    replay(ws, "--no-store", "./app")
    split_debug(ws, "app")
    assert_named(ws, inlined=True)


# Files that only moved


@either_id
def test_touched_moved_and_copied(ws, flags):
    def matched(*argv):
        assert_named(ws, *argv)
        found = described(ws, "app", *argv)
        return found["matched_by"], found["resolved_path"]

    by_time, by_bytes = ("mtime", "content") if flags else ("build-id", "build-id")
    app = build(ws, "app", "alpha", *flags)
    os.utime(app, ns=(0, 1234567890123456789))
    replay(ws, "--no-store", "./app")
    assert described(ws, "app")["mtime_ns"] == 1234567890123456789
    assert matched() == (by_time, str(app))
    move(ws, "app", "far/down/renamed")
    build(ws, "far/app", "gamma", *flags)
    assert_unnamed(ws)
    assert matched("--search", "far") == (by_time, "far/down/renamed")
    shutil.copyfile(ws / "far/down/renamed", app)
    assert matched() == (by_bytes, str(app))
    os.utime(ws / "far/down/renamed")
    app.unlink()
    assert matched("--search", "far") == (by_bytes, "far/down/renamed")


def test_an_untouched_file_matches_by_mtime_though_it_is_stored(ws):
    app = build(ws, "app", "alpha", NO_ID)
    replay(ws, "./app")
    assert f"mtime, at {app}\n" in ws.tr("info").stdout


def test_of_two_copies_that_ran_the_one_that_is_left_serves_for_both(ws):
    build(ws, "one/app")
    build(ws, "two/app")
    replay(ws, "--no-store", "sh", "-c", "one/app; two/app")
    (ws / "two/app").unlink()
    assert_named(ws)
    binaries = [b for b in ws.json("info")["binaries"] if b["path"].endswith("/app")]
    assert [binary["resolved_path"] for binary in binaries] == [str(ws / "one/app")] * 2


@either_id
def test_sysroot(ws, flags):
    build(ws, "app", "alpha", "-g", *flags)
    split_debug(ws, "app")
    replay(ws, "--no-store", "./app")
    move(ws, "app", f"root{ws.path}/app")
    move(ws, "app.debug", f"root/usr/lib/debug{ws.path}/app.debug")
    build(ws, "app", "gamma", *flags)
    assert_named(ws, "--sysroot", "root", inlined=True)


@pytest.mark.parametrize("option", ["--search", "--sysroot"])
def test_a_directory_that_does_not_exist_is_an_error(ws, option):
    replay(ws, "true")
    assert "nowhere: No such file" in ws.tr("report", option, "nowhere", status=2).stderr


def test_perfs_cache_is_checked_and_never_written(ws):
    def snapshot():
        paths = [path for path in cache.rglob("*") if ws.store not in [path, *path.parents]]
        return {path: path.lstat().st_ctime_ns for path in paths}

    app = build(ws, "app")
    cache, number = ws / "home/.debug", build_id(ws, app)
    entry = cache / f"{str(app)[1:]}/{number}"
    link = cache / f".build-id/{number[:2]}/{number[2:]}"
    for directory in entry, link.parent:
        directory.mkdir(parents=True)
    link.symlink_to(os.path.relpath(entry, link.parent))
    shutil.copy(app, entry / "elf")
    before = snapshot()
    replay(ws, "./app")
    ws.tr("cache", "buildid", "prune", "--max-size", "0")
    app.unlink()
    assert_named(ws)
    assert described(ws, "app")["resolved_path"] == str(link / "elf")
    assert snapshot() == before
    # perf's entries are hard links, so that a cp over the original changes them.
    build(ws, entry / "elf", "gamma")
    assert f"{link}/elf: its build-id is" in assert_unnamed(ws)


# When nothing fits


def test_the_warning_says_what_was_wanted_where_it_looked_and_what_to_do(ws):
    app = build(ws, "app")
    wanted, size = build_id(ws, app), app.stat().st_size
    replay(ws, "--no-store", "./app")
    assert not (ws / "home/.debug").exists()
    app.unlink()
    other = build_id(ws, build(ws, "near/app", "gamma"))
    lines = assert_unnamed(ws, "--search", "near").splitlines()
    for expected in [
        f"tr: warning: {app}: the file that ran was not found",
        f"  wanted: build-id {wanted}, {size:,} bytes, modified 2",
        f"  {app}: No such file or directory",
        f"  near/app: its build-id is {other}",
        f"  /usr/lib/debug/.build-id/{wanted[:2]}/{wanted[2:]}.debug: No such file",
        f"  the store in {ws.store}: it has no copy, as none was made",
        "  If you have that very file, name its directory with --search DIR",
    ]:
        assert any(line.startswith(expected) for line in lines), expected
    assert "unresolved, and shown as addresses: app" in ws.tr("report").stdout
    found = described(ws, "app")
    assert (found["matched_by"], found["resolved_path"]) == ("none", None)


@pytest.mark.parametrize(
    "what, refusal",
    [
        ("fifo", "not a regular file"),
        ("directory", "Is a directory"),
        ("text", "not an ELF file"),
        ("truncated", "it is cut short"),
    ],
)
def test_something_else_at_the_recorded_path(ws, what, refusal):
    app = build(ws, "app")
    replay(ws, "--no-store", "./app")
    image = app.read_bytes()
    app.unlink()
    {
        "fifo": lambda: os.mkfifo(app),
        "directory": app.mkdir,
        "text": lambda: app.write_text("#!/bin/sh\n"),
        "truncated": lambda: app.write_bytes(image[:3000]),
    }[what]()
    assert f"  {app}: {refusal}" in assert_unnamed(ws)


def test_only_trust_path_overrules_a_key(ws):
    build(ws, "app")
    replay(ws, "--no-store", "./app")
    assert_named(ws, "--trust-path")
    build(ws, "app", "gamma")
    frames, warnings = read(ws, "--trust-path")
    assert frames & NAMES == {"gamma"}
    assert "only because of --trust-path; its names may be wrong" in warnings
    assert described(ws, "app", "--trust-path")["matched_by"] == "path"


# Traces that know less


def test_a_path_alone_is_used_with_a_warning_that_every_copy_keeps(ws):
    build(ws, "app", "alpha", "-g")
    split_debug(ws, "app")
    replay(ws, "--no-store", "./app")
    weaken(ws, "path")
    assert described(ws, "app")["matched_by"] == "path"
    ws.tr("archive", "--sysroot", "/")
    ws.tr("archive", "--symbols-only", "--sysroot", "/")
    for trace in "tr.dat", "tr.tar.zst", "tr.symbols.dat":
        frames, warnings = read(ws, trace)
        assert {"alpha", "inlined"} <= frames
        assert re.search(r"app\)? was found by its path alone", warnings)
        for name in "app", "app.debug":
            (ws / name).unlink(missing_ok=True)
    assert_unnamed(ws)


@either_id
def test_an_unproven_file_needs_a_build_id(ws, flags):
    build(ws, "app", "alpha", "-g", *flags)
    split_debug(ws, "app")
    replay(ws, "./app")
    weaken(ws, "unproven")
    (ws / "app.debug").unlink()
    if flags:
        assert "nothing shows that it is the file that ran" in assert_unnamed(ws)
    else:
        (ws / "app").unlink()
        assert_named(ws, inlined=True)


@pytest.mark.parametrize("mtime", [1, 1e9])
def test_without_a_hash_an_mtime_counts_unless_it_is_clamped(ws, mtime):
    app = build(ws, "app", "alpha", NO_ID)
    os.utime(app, (mtime, mtime))
    replay(ws, "--no-store", "./app")
    weaken(ws, "unhashed")
    if mtime == 1:
        assert "every build has that mtime" in assert_unnamed(ws)
    else:
        assert_named(ws)
        os.utime(app)
        assert "it was modified" in assert_unnamed(ws)
