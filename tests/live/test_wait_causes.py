"""What waits are said to be on and for, against the real kernel and libc."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from postgres import Cluster
from workspace import PROGRAMS, SANITIZED, Workspace, need, need_32_bits, need_root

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


def unshared(*options):
    need("unshare")
    words = ["unshare", "--map-root-user", *options]
    user = {"user": "nobody"} if os.geteuid() == 0 else {}
    if subprocess.run([*words, "true"], capture_output=True, **user).returncode:
        pytest.skip("an ordinary user cannot make such a namespace")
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
        inside = unshared("--pid", "--fork", "--mount-proc") if variant == "namespace" else []
        causes = Causes(ws, *inside, "./causes")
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


@pytest.mark.parametrize("is_held_up", [False, True])
@pytest.mark.parametrize("way", WAYS)
def test_a_descriptor_that_keeps_changing_never_has_the_others_name(ws, way, is_held_up):
    ws.program("running/reused.c", "reused", "-g")
    if is_held_up:
        if SANITIZED:
            pytest.skip("the sanitizer must be the first library")
        ws.env["LD_PRELOAD"] = str(
            ws.program("running/slow_links.c", "slow.so", "-shared", "-fPIC")
        )
    choose(ws, way)
    ws.record("--off-cpu", "./reused")
    rows = ws.json("report", "--sort", "symbol,lock")["rows"]
    named = {(row["symbol"], row["lock"]) for row in rows if row["lock"].startswith("pipe /")}
    pairs = {(f"wait_for_{name}", f"pipe {ws.path}/{name}") for name in ["first", "second"]}
    assert {pair for pair in named if pair[0].startswith("wait_for_")} == pairs


# All of 192.0.2.0/24 is given to the loopback device of a network that is this program's alone.
ELSEWHERE = """
import fcntl, socket, struct
SET_FLAGS, SET_ADDRESS, UP = 0x8914, 0x8916, 1
udp = socket.socket(type=socket.SOCK_DGRAM)
fcntl.ioctl(udp, SET_FLAGS, struct.pack("16sH22x", b"lo", UP))
fcntl.ioctl(udp, SET_ADDRESS, struct.pack("16sH2x4B16x", b"lo", socket.AF_INET, 192, 0, 2, 1))
udp.bind(("192.0.2.1", 0))
udp.connect(("192.0.2.2", 53))
udp.settimeout(1)
try:
    udp.recv(1)
except TimeoutError:
    pass
"""


@pytest.mark.parametrize("way", ["user", "ptrace"])
def test_a_socket_to_another_host_waits_for_the_network(ws, way):
    choose(ws, way)
    causes = Causes(ws, *unshared("--net"), sys.executable, "-c", ELSEWHERE)
    row = max(causes.rows, key=lambda row: row["self_weight"])
    assert (row["lock"], row["waker"]) == ("UDP to 192.0.2.2:53", "[network]")


SYNCING = """
import os, time
fd, end = os.open("journal", os.O_WRONLY | os.O_CREAT), time.monotonic() + 1
while time.monotonic() < end:
    os.pwrite(fd, bytes(1 << 20), 0)
    os.fsync(fd)
"""


@pytest.mark.parametrize("way", ["user", "ptrace"])
def test_a_file_waits_for_the_disk(ws, way):
    if not os.major(ws.path.stat().st_dev):
        pytest.skip("the temporary directory may not be on a disk")
    choose(ws, way)
    rows = Causes(ws, sys.executable, "-c", SYNCING).rows
    assert {row["waker"] for row in rows if row["lock"] == f"{ws.path}/journal"} == {"[disk]"}


@pytest.mark.parametrize("way", ["user", "ptrace"])
def test_a_server_waits_on_its_clients_under_one_name(ws, way):
    choose(ws, way)
    cluster = Cluster(ws)
    with cluster.running(ws.trtool, "record", "--off-cpu", "--"):
        cluster.bench("--rate", 100, transactions=25)
    service = f"127.0.0.1:{cluster.port}"
    locks = {row["lock"] for row in ws.json("report", "--sort", "lock")["rows"]}
    sockets = {lock.split(", ")[0] for lock in locks if service in lock}
    assert sockets == {f"TCP listening on {service}", f"TCP {service} from 127.0.0.1"}
