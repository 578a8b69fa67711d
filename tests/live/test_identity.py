"""Files that vanish, hide or are replaced while they run. tests/replay has the other cases."""

import shutil
import subprocess

import pytest
from binaries import NO_ID, PLUGIN, assert_named, build, described, need_mounts, split_debug
from serving import started, wait_until
from workspace import need, need_root

either_id = pytest.mark.parametrize("flags", [(), (NO_ID,)], ids=["build-id", "no-build-id"])


def record(ws, command, *turns, wrapper=()):
    """Each program of the command works until the store has the files of its turn."""

    def has(contents):
        assert recorder.poll() is None
        copies = [path for path in ws.store.glob("files/*") if not path.name.startswith(".")]
        return contents <= {path.read_bytes() for path in copies}

    ws.record("true")  # It skips the test where nothing can be recorded.
    turns = [{(ws / name).read_bytes() for name in turn.split()} for turn in turns]
    argv = [*wrapper, ws.trtool, "record", *command]
    with started(ws, *argv, stdin=subprocess.PIPE, bufsize=0, env={"UNTIL_TOLD": "1"}) as recorder:
        for contents in turns:
            wait_until(lambda: has(contents))
            recorder.stdin.write(b"x")
        assert recorder.wait() == 0


@pytest.mark.parametrize("flags, replace", [((), "mv"), ((), "cp"), ((NO_ID,), "cp")])
def test_a_plugin_that_is_replaced_and_opened_again(ws, flags, replace):
    build(ws, "host", source="host.c")
    build(ws, "plugin.so", "alpha", *PLUGIN, *flags)
    build(ws, "new.so", "gamma", *PLUGIN, *flags)
    steps = ["open:./plugin.so", f"sh:{replace} new.so plugin.so", "open:./plugin.so"]
    record(ws, ["./host", *steps], "plugin.so", "new.so")
    (ws / "plugin.so").unlink()
    assert_named(ws, names=["alpha", "gamma"])


@either_id
def test_two_programs_from_one_path_that_are_then_deleted(ws, flags):
    build(ws, "one", "alpha", *flags)
    build(ws, "two", "gamma", *flags)
    script = "for p in one two; do mv $p app; ./app 20; rm app; done"
    record(ws, ["sh", "-c", script], "one", "two")
    assert_named(ws, names=["alpha", "gamma"])


@either_id
@pytest.mark.parametrize("who", ["root", "nobody"])
def test_a_library_and_a_program_in_memfds(ws, flags, who):
    build(ws, "host", source="host.c")
    build(ws, "plugin.so", "alpha", *PLUGIN, *flags)
    build(ws, "app", "gamma", *flags)
    need_root() if who == "root" else ws.become_nobody()
    record(ws, ["./host", "memfd:plugin.so", "exec:app"], "plugin.so", "app")
    for name in "plugin.so", "app":
        (ws / name).unlink()
    assert_named(ws, names=["alpha", "gamma"])


# Other views of the file system. The host has `gamma` at each path where `alpha` runs.

VIEWS = {
    "tmpfs": "mount -t tmpfs none view; cp -p real/* view; view/app 20; umount view",
    "bind": "mount --bind real view; view/app 20; umount view",
    "overlay": "mount -t overlay none -o lowerdir=real:empty view; view/app 20; umount view",
    "chroot": "mkdir -p .$PWD/view; cp real/* .$PWD/view; chroot . $PWD/view/app 20",
    "mounted-chroot": "mount -t tmpfs none empty; mkdir -p empty$PWD/view; "
    "cp real/* empty$PWD/view; chroot empty $PWD/view/app 20; umount empty",
    "pivot-root": "mount -t tmpfs none empty; mkdir -p empty$PWD/view empty/old; "
    "cp real/* empty$PWD/view; at=$PWD; cd empty; pivot_root . old; exec $at/view/app 20",
}


@either_id
@pytest.mark.parametrize("view", VIEWS)
def test_a_process_with_its_own_view_of_the_files(ws, flags, view):
    """It is gone before the recording ends, and the recorder must not keep its mounts busy."""
    need_mounts(ws)
    need("chroot", "pivot_root")
    if view == "overlay" and "overlay" not in open("/proc/filesystems").read():
        pytest.skip("this kernel has no overlay file system")
    for directory, name in ("real", "alpha"), ("view", "gamma"):
        build(ws, f"{directory}/app", name, "-g", "-static", *flags)
        split_debug(ws, f"{directory}/app")
    (ws / "empty").mkdir()
    record(ws, ["sh", "-ec", 'unshare -m sh -ec "$0"', VIEWS[view]], "real/app real/app.debug")
    shutil.rmtree(ws / "real")
    assert_named(ws, inlined=True)
    assert described(ws, "app")["path"] == str(ws / "view/app")


def test_a_command_can_unmount_what_it_mounted_beside_the_recorder(ws):
    need_mounts(ws)
    build(ws, "real/app", "alpha", NO_ID)
    build(ws, "view/app", "gamma", NO_ID)
    build(ws, "other/app", "delta", NO_ID)
    script = f"{VIEWS['bind']}; {VIEWS['tmpfs'].replace('real', 'other')}; view/app 20"
    record(
        ws, ["sh", "-ec", script], "real/app", "other/app", "view/app", wrapper=["unshare", "-m"]
    )
    assert_named(ws, names=["alpha", "gamma", "delta"])
