"""What waits are said to be on and for, against the real kernel and libc."""

import json
import os
import shutil
import subprocess

import pytest
from workspace import PROGRAMS, Workspace, need, need_32_bits, need_root

UNKNOWN = "[unknown]"
# As root the kernel tells who woke a thread, so only the others have to do without a holder.
WAYS = ["user", "ptrace", "root"]
MUTEXES = ["normal", "recursive", "checked", "adaptive", "robust", "pi", "timed", "busy"]


def choose(ws, way):
    if way == "ptrace":
        if os.uname().machine != "x86_64":
            pytest.skip("tr samples with ptrace only on x86-64")
        ws.env["TR_SAMPLER"] = "ptrace"
    if way == "root":
        need_root()
    else:
        ws.become_nobody()


class Causes:
    """The waits of a recording, by the names of their threads."""

    def __init__(self, ws, *command):
        self.printed = ws.record("--off-cpu", "--", *command).stdout
        self.rows = ws.json("report", "--sort", "comm,lock,waker")["rows"]

    def chief(self, comm, key):
        weights = {}
        for row in self.rows:
            if row["comm"] == comm:
                weights[row[key]] = weights.get(row[key], 0) + row["self_weight"]
        return max(weights, key=weights.get)

    def lock(self, comm):
        return self.chief(comm, "lock")

    def wakers(self, comm):
        """All that were given for its chief lock, however briefly."""
        lock = self.lock(comm)
        return {row["waker"] for row in self.rows if (row["comm"], row["lock"]) == (comm, lock)}

    def waker(self, comm):
        return self.chief(comm, "waker")


def own_namespace():
    need("unshare")
    words = ["unshare", "--map-current-user", "--pid", "--fork", "--mount", "--mount-proc"]
    user = {"user": "nobody"} if os.geteuid() == 0 else {}
    if subprocess.run([*words, "true"], capture_output=True, **user).returncode:
        pytest.skip("an ordinary user cannot make a pid namespace")
    return words


@pytest.fixture(
    scope="module",
    params=[*WAYS, "user 32-bit", "ptrace 32-bit", "user namespace", "ptrace filtered"],
)
def all_at_once(request):
    way, _, variant = request.param.partition(" ")
    flags = ["-m32"] if variant == "32-bit" else []
    if flags:
        need_32_bits()
    with Workspace.temporary() as ws:
        ws.program("running/causes.c", "causes", "-g", "-pthread", *flags)
        choose(ws, way)
        if variant == "filtered":  # as by Docker, where no descriptor can be borrowed
            ws.program("record/refuse.c", "refuse", "-DALSO=SYS_pidfd_getfd")
            (ws / "filtered").write_text(f'#!/bin/sh\nexec ./refuse {ws.trtool} "$@"\n')
            ws.trtool = ws / "filtered"
            ws.trtool.chmod(0o755)
        causes = Causes(ws, *(own_namespace() if variant == "namespace" else []), "./causes")
        causes.way, causes.variant, causes.path = way, variant, ws.path
        causes.facts = json.loads(causes.printed)
        yield causes


def test_each_kind_of_mutex_has_its_name_and_its_holder(all_at_once):
    found = {name: (all_at_once.lock(name), all_at_once.waker(name)) for name in MUTEXES}
    assert found == {name: (f"{name}_lock", f"hold_{name}") for name in MUTEXES}


def test_the_holder_of_a_shared_mutex_is_found_in_another_process(all_at_once):
    assert all_at_once.lock("shared").startswith("mutex in wait_shared")
    assert all_at_once.waker("shared") == "hold_shared"


def test_readers_and_writers_wait_for_the_writer(all_at_once):
    for name, lock in [("reader", "read_lock"), ("writer", "write_lock")]:
        assert (all_at_once.lock(name), all_at_once.waker(name)) == (lock, f"hold_{name}")


def test_what_has_no_live_owner_is_given_none(all_at_once):
    locks = {"cond": "condition", "semaphore": "semaphore", "orphan": "orphan_lock"}
    assert {name: all_at_once.lock(name) for name in locks} == locks
    for name in [*locks, "impostor"]:
        assert all_at_once.wakers(name) == {"release" if all_at_once.way == "root" else UNKNOWN}


def test_a_child_and_a_timer_end_their_waits(all_at_once):
    assert (all_at_once.lock("child"), all_at_once.waker("child")) == ("child process", "[awaited]")
    assert all_at_once.waker("sleep") == all_at_once.waker("empty_poll") == "[timer]"


@pytest.mark.parametrize("name", ["join", "pipe", "flock", "fcntl"])
def test_the_thread_or_process_in_the_way_is_the_holder(all_at_once, name):
    if all_at_once.way != "root":
        assert all_at_once.waker(name) == f"hold_{name}"
    assert not all_at_once.wakers(name) & {"hold_other_bytes", "[bystander]"}


def test_descriptors_are_named(all_at_once):
    facts, path = all_at_once.facts, all_at_once.path
    service = f"127.0.0.1:{facts['port']}"
    client, server = f"TCP to {service}", f"TCP {service} from 127.0.0.1"
    names = {
        "pipe": f"pipe {facts['piped']}",
        "select": f"pipe {facts['selected']}",
        "fifo": f"pipe {path}/fifo",
        "flock": f"lock on {path}/whole",
        "fcntl": f"lock on {path}/records",
        "pair": f"unix socket {facts['pair']}",
        "unix_client": "unix socket to door",
        "unix_server": "unix socket door",
        "tcp_client": client,
        "poll": client,
        "tcp_server": server,
        "accept": f"TCP listening on {service}",
        "epoll": f"{server}, eventfd",
    }
    if all_at_once.variant == "filtered":
        del names["unix_client"], names["unix_server"]
    assert {name: all_at_once.lock(name) for name in names} == names
    assert all_at_once.lock("crowd") in [f"{client}, ...", f"{server}, {client}, ..."]
    assert "[network]" not in all_at_once.wakers("tcp_client") | all_at_once.wakers("tcp_server")


@pytest.mark.parametrize("way", WAYS)
def test_a_std_mutex_on_the_heap(ws, way):
    flags = ["-g", "-pthread", "-fno-optimize-sibling-calls"]
    ws.program("running/std_mutex.cc", "program", *flags, compiler="g++")
    choose(ws, way)
    causes = Causes(ws, "./program")
    assert causes.lock("waiter").startswith("mutex in query")
    assert causes.waker("waiter") == "rebuild"


@pytest.mark.parametrize("way", ["user", "ptrace"])
def test_a_mutex_of_rust_is_not_read_as_one_of_glibc(ws, way):
    need("rustc")
    source = PROGRAMS / "running/rust_mutex.rs"
    subprocess.run(["rustc", "-O", "-g", source, "-o", ws / "program"], check=True)
    choose(ws, way)
    causes = Causes(ws, "./program")
    assert "GUARDED" in causes.lock("waiter") and causes.wakers("waiter") == {UNKNOWN}


@pytest.mark.parametrize("way", ["user", "ptrace"])
@pytest.mark.parametrize("script", ["./nap 1.3; :", "./nap 1.3 & wait"])
def test_all_slices_of_a_wait_for_any_child_have_the_one_that_ended(ws, way, script):
    shutil.copy(shutil.which("sleep"), ws / "nap")
    choose(ws, way)
    causes = Causes(ws, "sh", "-c", script)
    assert causes.waker("sh") == "[nap]"


@pytest.mark.parametrize("way", ["user", "ptrace"])
def test_a_pipeline_is_followed_past_the_shell_that_shares_its_end(ws, way):
    choose(ws, way)
    ws.record("--off-cpu", "--", "sh", "-c", "(sleep 1; :) | cat")
    rows = ws.json("report", "--sort", "comm,lock,waker")["rows"]
    row = max((row for row in rows if row["comm"] == "cat"), key=lambda row: row["self_weight"])
    assert row["lock"].startswith("pipe ") and "sleep" in row["waker"]
