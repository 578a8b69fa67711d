"""The store: what it keeps, how it fails, and `tr cache buildid`."""

import os
import re
import resource
import signal
import stat
import subprocess
import time

import pytest
from binaries import (
    NO_ID,
    PLUGIN,
    assert_named,
    assert_unnamed,
    build,
    build_here,
    build_id,
    described,
    need_mounts,
    read,
    replace_bytes,
    split_debug,
    stored,
    stored_names,
    stored_path,
)
from captures import TOOL, replay
from serving import wait_until
from workspace import need, need_root


def cache(ws, *argv, **more):
    return ws.tr("cache", "buildid", *argv, **more)


def pad(path, megabytes):
    """So that copying it takes a while."""
    with open(path, "ab") as file:
        file.write(os.urandom(1 << 20) * megabytes)


def outwait_the_clock(path):
    """Until a change of the file would give it another ctime."""
    tick = 0.03 if path.stat().st_ctime_ns % 10**9 else 2.1
    wait_until(lambda: time.time() > path.stat().st_ctime + tick)


def start_recording(ws, *argv, **more):
    argv = [TOOL, *argv]
    return subprocess.Popen(argv, **ws.options(stderr=subprocess.PIPE, text=True, **more))


def test_it_keeps_callers_and_not_what_was_only_mapped(ws):
    build(ws, "host", source="host.c")
    build(ws, "plugin.so", "alpha", *PLUGIN)
    (ws / "idle.c").write_text("int idle;\n")
    ws.compile("idle.c", "idle.so", "-nostdlib", *PLUGIN)
    replay(ws, "sh", "-c", "LD_PRELOAD=./idle.so ASAN_OPTIONS= ./host open:./plugin.so")
    names = stored_names(ws)
    assert {"host", "plugin.so"} <= set(names) and "idle.so" not in names
    assert any(name.startswith("libc.") for name in names)
    assert not any(file["path"].startswith("/usr/lib/debug") for file in stored(ws))
    for name in "host", "plugin.so":
        assert stored_path(ws, name).read_bytes() == (ws / name).read_bytes()
        (ws / name).unlink()
    assert {"main", "run_plugin", "enter", "alpha"} <= read(ws)[0]


def test_it_is_private_and_holds_no_hard_link(ws):
    app = build(ws, "app")
    replay(ws, "./app", umask=0)
    for path in [ws.store, *ws.store.rglob("*")]:
        assert path.is_symlink() or not stat.S_IMODE(path.stat().st_mode) & 0o077, path
    assert app.stat().st_nlink == stored_path(ws, "app").stat().st_nlink == 1


def test_a_file_that_was_seen_is_not_copied_again(ws):
    app = build(ws, "app", "alpha", "-g", NO_ID)
    split_debug(ws, "app")
    outwait_the_clock(app)
    replay(ws, "./app")
    with open(stored_path(ws, "app")) as copy, open(stored_path(ws, "app.debug")) as debug:
        replay(ws, "./app")
        assert [os.fstat(file.fileno()).st_nlink for file in (copy, debug)] == [1, 1]


def test_tr_cache_dir_moves_it(ws):
    env = {"TR_CACHE_DIR": str(ws / "some/where")}
    build(ws, "app")
    replay(ws, "./app", env=env)
    (ws / "app").unlink()
    assert not ws.store.exists()
    assert_named(ws, env=env)
    assert "the recorder left one in its own store" in assert_unnamed(ws)


def test_recorders_at_once(ws):
    pad(build(ws, "app"), 8)
    recorders = [start_recording(ws, "-o", f"{i}.dat", "./app") for i in range(4)]
    for recorder in recorders:
        said = recorder.communicate()[1]
        assert recorder.returncode == 0 and "cannot keep" not in said, said
    (ws / "app").unlink()
    assert stored_names(ws).count("app") == 1
    assert " 0 damaged" in cache(ws, "verify").stdout
    for i in range(4):
        assert_named(ws, f"{i}.dat")


def test_death_in_the_middle_of_a_copy(ws):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (3 << 20, 3 << 20))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

    pad(build(ws, "app"), 4)
    replay(ws, "./app", preexec_fn=limit_files, status=-signal.SIGXFSZ)
    assert "app" not in stored_names(ws)
    assert " 0 damaged" in cache(ws, "verify").stdout
    replay(ws, "./app")
    (ws / "app").unlink()
    assert_named(ws, "--verify")


def test_the_least_recently_used_file_goes_first_and_the_report_says_so(ws):
    env = {"TR_CACHE_SIZE": "5M"}
    for name in "alpha", "gamma", "delta":
        pad(build(ws, name, name, "-static"), 1)
        replay(ws, "-o", f"{name}.dat", f"./{name}", env=env)
        (ws / name).unlink()
        if name == "gamma":
            os.utime(stored_path(ws, "alpha"), (1, 1))
            os.utime(stored_path(ws, "gamma"), (2, 2))
            assert_named(ws, "alpha.dat")  # which is a use
    assert sum(file["size"] for file in stored(ws)) <= 5 << 20
    assert_named(ws, "alpha.dat")
    assert_named(ws, "delta.dat", names=["delta"])
    assert "its copy was pruned" in assert_unnamed(ws, "gamma.dat")


def test_the_limit(ws):
    assert ws.json("cache", "buildid", "list")["limit"] == 5 << 30
    assert "TR_CACHE_SIZE" in cache(ws, "list", env={"TR_CACHE_SIZE": "big"}, status=2).stderr
    build(ws, "app")
    said = replay(ws, "./app", env={"TR_CACHE_SIZE": "1K"}).stderr
    assert "larger than the store's limit" in said
    assert stored(ws) == []
    assert_named(ws)


@pytest.mark.parametrize("how", ["full", "read-only", "forbidden", "a-file", "no-home"])
def test_a_store_that_cannot_be_written_costs_one_warning(ws, how):
    pad(build(ws, "app", "alpha", NO_ID), 1)
    record = [TOOL, "./app"]
    if how in ("full", "read-only"):
        need_mounts(ws)
        script = f'mount -t tmpfs -o {"size=64k" if how == "full" else "ro"} none home; "$@"'
        said = ws.run("unshare", "-m", "sh", "-ec", script, "sh", *record).stderr
    elif how == "no-home":
        said = ws.run("env", "-u", "HOME", *record).stderr
    else:
        ws.become_nobody()
        if how == "forbidden":
            (ws / "home").chmod(0o500)
        else:
            (ws / "home/.debug").touch()
        said = replay(ws, "./app").stderr
    assert said.count("warning: cannot keep a copy") == 1
    assert ws.json("info")["complete"]
    assert_named(ws)
    # The hash was taken all the same.
    mtime = (ws / "app").stat().st_mtime_ns
    replace_bytes(ws / "app", b"alpha", b"gamma")
    os.utime(ws / "app", ns=(mtime, mtime))
    assert "other bytes" in assert_unnamed(ws)


def test_another_users_store_is_left_alone(ws):
    need_root()
    build(ws, "app")
    ws.become_nobody()
    replay(ws, "./app")
    ws.user = {}
    assert "belongs to another user" in replay(ws, "./app").stderr
    assert all(path.lstat().st_uid for path in ws.store.rglob("*"))
    # Under sudo, HOME may still be the user's.
    listed = ws.json("cache", "buildid", "list", env={"SUDO_UID": "1"})
    assert listed["directory"] == os.path.expanduser("~root/.debug/tr")


def test_add_list_del_and_prune(ws):
    assert cache(ws, "list").stdout.startswith("# 0 files")
    app = build(ws, "app", "alpha", "-g")
    split_debug(ws, "app")
    number = build_id(ws, app)
    replay(ws, "--no-store", "./app")
    assert cache(ws, "add", "app").stdout.startswith(f"added    {number}")
    assert cache(ws, "add", "app").stdout.startswith(f"present  {number}")
    assert sorted(stored_names(ws)) == ["app", "app.debug"]
    assert [line.split()[0] for line in cache(ws, "list").stdout.splitlines()[1:]] == [number] * 2
    app.unlink()
    (ws / "app.debug").unlink()
    assert_named(ws, inlined=True)

    cache(ws, "del", "app.debug")
    assert stored_names(ws) == ["app"]
    cache(ws, "del", number[:8])
    assert "pruned or deleted" in assert_unnamed(ws)
    cache(ws, "add", build(ws, "bare", "gamma", NO_ID))
    cache(ws, "del", stored(ws)[0]["content"])
    assert stored(ws) == []

    cache(ws, "add", "bare")
    assert cache(ws, "prune").stdout.startswith("removed 0 files")
    assert cache(ws, "prune", "--max-size", "0").stdout.startswith("removed 1 file ")
    assert not list(ws.store.glob("files/*")) and not list(ws.store.glob("keys/*/*"))


@pytest.mark.parametrize(
    "argv, complaint",
    [
        (["add", "text"], "text: not an ELF file"),
        (["add", "home"], "home: Is a directory"),
        (["add", "nothing"], "nothing: No such file"),
        (["add"], "name at least one file"),
        (["del", "0123456789"], "the store has nothing"),
        (["del", ""], "the store has nothing"),
        (["list", "more"], "'more' was not expected"),
        (["polish"], "not one of add|list|del|prune|verify"),
    ],
)
def test_misuse(ws, argv, complaint):
    (ws / "text").write_text("text\n")
    assert complaint in cache(ws, *argv, status=2).stderr


def test_verify_finds_a_damaged_copy(ws):
    app = build(ws, "app")
    replay(ws, "./app")
    assert_named(ws, "--verify")
    assert " 0 damaged" in cache(ws, "verify").stdout
    copy = stored_path(ws, "app")
    replace_bytes(copy, b"alpha", b"gamma")
    frames, warnings = read(ws, "--verify")
    assert "alpha" in frames and "gamma" not in frames
    assert f"{copy} is damaged" in warnings
    assert " 1 damaged" in cache(ws, "verify", status=1).stdout
    assert not copy.exists()
    replay(ws, "./app")
    assert copy.read_bytes() == app.read_bytes()


def spoil(path, old=b"alpha", new=b"gamma"):
    """In place, and with the size and the mtime that it had."""
    before = path.stat()
    replace_bytes(path, old, new)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("name", ["app", "app.debug", "app.dwo"])
def test_a_damaged_copy_is_not_believed_or_packed_and_a_recording_replaces_it(ws, name):
    build_here(ws, "app", "-g", "-gsplit-dwarf", "-DNAME=alpha", "-DSALT=1", "-rdynamic")
    split_debug(ws, "app")
    replay(ws, "./app")
    copy = stored_path(ws, name)
    outwait_the_clock(copy)
    spoil(copy, b"GCC: (" if name == "app" else b"alpha", b"gcc: (" if name == "app" else b"gamma")
    frames, warnings = read(ws)
    assert "alpha" in frames and "gamma" not in frames and f"{copy} is damaged" in warnings
    ws.tr("archive")
    packed = ws.run("tar", "-xOf", "tr.tar.zst", text=False).stdout
    assert (ws / name).read_bytes() in packed and copy.read_bytes() not in packed
    replay(ws, "./app")
    assert copy.read_bytes() == (ws / name).read_bytes()
    assert_named(ws, inlined=True)


def test_a_damaged_copy_with_no_original_leaves_addresses(ws):
    app = build(ws, "app")
    replay(ws, "./app")
    app.unlink()
    replace_bytes(stored_path(ws, "app"), b"alpha", b"gamma")
    assert "it is damaged" in assert_unnamed(ws)
    ws.tr("archive", status=1)


def test_a_copy_is_hashed_again_only_if_its_seal_does_not_hold(ws):
    def is_hashed(*argv):
        trace = ["strace", "-fo", "log", "-e", "read,pread64", "-P", copy]
        ws.run(*trace, ws.trtool, *argv, env={"ASAN_OPTIONS": "detect_leaks=0"})
        return sum(map(int, re.findall(r"= (\d+)$", (ws / "log").read_text(), re.M))) > 4 << 20

    def reseal(field, value):
        fields = os.readlink(seal).split(",")
        fields[field] = value
        seal.unlink()
        seal.symlink_to(",".join(fields))
        outwait_the_clock(copy)

    need("strace")
    pad(build(ws, "app"), 4)
    replay(ws, "./app")
    copy = stored_path(ws, "app")
    seal = ws.store / "seals" / copy.name
    assert not is_hashed("report") and not is_hashed("report")
    assert not is_hashed("cache", "buildid", "add", "app")
    assert is_hashed("archive", "--symbols-only")
    for field, value in (0, str(int(time.time()) - 25 * 3600)), (1, "lastboot"):
        reseal(field, value)
        assert is_hashed("report") and not is_hashed("report")
    cache(ws, "prune", "--max-size", "0")
    assert not seal.is_symlink()


def test_verify_insists_on_the_very_file(ws):
    app = build(ws, "app")
    replay(ws, "--no-store", "./app")
    replace_bytes(app, b"GCC: (", b"gcc: (")
    assert_named(ws)
    assert "--verify asks for the very file" in assert_unnamed(ws, "--verify")


def test_a_copy_that_was_cut_short_is_refused_and_made_anew(ws):
    app = build(ws, "app")
    replay(ws, "./app")
    copy = stored_path(ws, "app")
    os.truncate(copy, app.stat().st_size - 100)
    assert described(ws, "app")["resolved_path"] == str(app)
    replay(ws, "./app")
    assert copy.read_bytes() == app.read_bytes()
