"""Who the recorder says has ended a wait, and how it thins the switches of a busy program."""

import os
import platform
import subprocess
from collections import Counter

import pytest
from workspace import need_root

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="the probe is for x86-64")


def record(ws, *argv, as_root=True):
    ws.program("running/wakers.c", "wakers")
    need_root() if as_root else ws.become_nobody()
    return ws.record("--off-cpu", "./wakers", *argv)


def causes(ws, function, **more):
    """Its blocked time, by waker and lock."""
    found = Counter()
    for row in ws.json("report", "--sort", "symbol,waker,lock", **more)["rows"]:
        if row["symbol"] == function:
            found[row["waker"], row["lock"]] += row["self_weight"]
    return +found


def wakers(ws, function, **more):
    return {waker for waker, _ in causes(ws, function, **more)}


def chief(ws, function):
    return causes(ws, function).most_common(1)[0][0]


@pytest.mark.parametrize("as_root", [True, False])
def test_all_in_a_queue_wait_for_the_thread_that_held_the_lock(ws, as_root):
    """Three of the four are woken by another lookup, which had the lock for no time."""
    record(ws, "convoy", 10, as_root=as_root)
    assert chief(ws, "lookup") == ("snapshot", "cache_lock")


@pytest.mark.parametrize("way, lock", [("pipe", "pipe "), ("tcp", "TCP to 127.0.0.1:")])
def test_a_wake_up_crosses_processes(ws, way, lock):
    record(ws, way, 10, 20)
    assert chief(ws, "consume")[0] == "produce" and chief(ws, "consume")[1].startswith(lock)
    assert chief(ws, "ponder")[0] == "[timer]"


@pytest.mark.parametrize("as_root", [True, False])
def test_a_wait_for_any_child_names_the_one_that_ended(ws, as_root):
    record(ws, "pipe", 1, 1, as_root=as_root)
    assert chief(ws, "reap") == ("[wakers]", "child process")


@pytest.mark.parametrize("as_root", [True, False])
def test_a_wait_in_vfork_has_its_caller(ws, as_root):
    record(ws, "vfork", 1, as_root=as_root)
    assert ("[wakers]", "child process") in causes(ws, "spawn")


def test_the_tracer_of_a_deep_stack_is_no_waker(ws):
    """It is the tracer that tells a shell of the end of a job that it traces."""
    need_root()
    ws.program("running/wakers.c", "wakers")
    ws.record("--off-cpu", "sh", "-c", "./wakers deep 100 & wait")
    assert ws.json("report", "--sort", "waker", "-c", "sh")["rows"][0]["waker"] == "[wakers]"


def test_the_slices_of_a_long_wait_have_the_waker_of_its_end(ws):
    record(ws, "pipe", 1, 2500)
    assert len([e for e in ws.events("-e", "off-cpu") if "consume" in e["stack"]]) > 1
    assert wakers(ws, "consume") == {"produce"}


def test_a_timer_is_not_taken_for_the_thread_that_it_interrupted(ws, one_cpu):
    record(ws, "nap", 40)
    assert wakers(ws, "nap") == {"[timer]"}


def test_a_process_that_is_not_recorded_leaves_nothing_in_the_trace(ws):
    need_root()
    reader, writer = os.pipe()
    script = "until [ -s pid ] && grep -qs '^0 0x0 ' /proc/$(cat pid)/syscall; do sleep 0.05; done"
    with subprocess.Popen(["sh", "-c", script + "; echo"], stdout=writer, cwd=ws.path):
        os.close(writer)
        ws.record("--off-cpu", "sh", "-c", "echo $$ >pid; exec head -n1", stdin=reader)
        os.close(reader)
    found = {row["waker"] for row in ws.json("report", "--sort", "waker", "-c", "head")["rows"]}
    assert "[outside]" in found
    assert not any(
        event.get("woken_by", {}).get("tid") for event in ws.events() if event["comm"] == "head"
    )


def test_the_disk(ws):
    need_root()
    if not os.major(os.stat(ws.path).st_dev):
        pytest.skip("the temporary folder is not on a disk")
    ws.record("--off-cpu", "dd", "if=/dev/zero", "of=zeros", "bs=4k", "count=200", "oflag=dsync")
    assert ws.json("report", "--sort", "waker")["rows"][0]["waker"] == "[disk]"


def test_in_a_pid_namespace(ws):
    ws.program("running/wakers.c", "wakers")
    need_root()
    apart = "unshare", "--pid", "--fork", "--mount-proc"
    ws.run(*apart, ws.trtool, "record", "--off-cpu", "./wakers", "pipe", 5, 20)
    assert chief(ws, "consume")[0] == "produce"


def test_a_busy_program_has_few_samples_and_all_its_time(ws, one_cpu):
    printed = record(ws, "ping-pong", 200000, 100).stdout
    _, switches, little, much = map(int, printed.split())
    info, events = ws.json("info"), ws.events()
    waits = [event for event in events if event["event"] != "cpu-clock"]
    assert switches >= 400000 and len(waits) < 5000 + 50000 * info["duration_ns"] / 1e9
    if "lost" not in ws.tr("report").stdout:
        # On one CPU, at least one of the two threads is off it at any time.
        assert sum(event["weight"] for event in waits) > 0.9 * (little + much)
    assert chief(ws, "ask_much")[0] == "answer_slowly"
    assert chief(ws, "ask_little")[0] == "answer_quickly"
    # It happens once, among all those.
    assert sum(e["weight"] for e in waits if "nap" in e["stack"]) > 4_500_000


def test_a_long_wait_that_was_not_looked_at_keeps_its_waker(ws, one_cpu):
    record(ws, "stall", 10000)
    rows = ws.json("report", "--sort", "waker")["rows"]
    assert {row["waker"]: row["self_weight"] for row in rows}["answer_late"] > 390_000_000


def test_a_holder_that_sleeps_has_the_stack_of_that_sleep(ws):
    """Both sleeps are over before the recorder has confirmed its looks at them."""
    record(ws, "doze", 1000, 300, as_root=False)
    assert chief(ws, "lookup") == ("sleep_with_lock", "cache_lock")


def test_threads_that_hardly_live_stand_for_each_other(ws):
    """Each has its first sleep taken, and then one too few to go by."""
    record(ws, "come-and-go", 2000, 50)
    spent = {
        row["symbol"]: row["self_weight"] for row in ws.json("report", "-e", "off-cpu")["rows"]
    }
    assert spent.get("[cut]", 0) < spent["nap_twice"] / 5


def test_root_without_bpf_has_every_stack_and_is_told_what_is_missing(ws):
    ws.program("running/wakers.c", "wakers")
    need_root()
    limited = "setpriv", "--bounding-set", "-bpf,-sys_admin"
    ws.run(*limited, ws.trtool, "record", "--off-cpu", "./wakers", "nap", 3)
    assert any("do_nanosleep" in event["stack"] for event in ws.events())
    assert "wake-ups were not recorded" in ws.tr("report", "--event", "off-cpu").stdout
