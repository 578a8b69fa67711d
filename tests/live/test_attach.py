"""Recording what is already running: processes and threads. Whole systems are in test_guest.py."""

import os
import re
import shutil
import signal
import socket
from collections import Counter
from pathlib import Path

import pytest
from workspace import need, need_root, paranoid
from serving import build_service, recording, service, started, state, wait_until, weight_in


@pytest.fixture
def ws(ws):
    if paranoid() > 2:
        need_root()
    build_service(ws)
    return ws


FAULTS = ["-e", "page-faults:u", "-c", 1, "--call-graph", "none"]


def touches(ws):
    """By thread. Unlike the samples of a clock, page faults can be counted."""
    return Counter(event["tid"] for event in ws.events() if event["stack"] == ["touch"])


@pytest.mark.parametrize("as_root", [True, False])
def test_threads_children_and_later_libraries(ws, as_root):
    need_root() if as_root else ws.become_nobody()
    with service(ws) as app:
        app.ask("threads 3 5")
        app.ask("work 1")
        with recording(ws, "-p", app.pid):
            for line in ["go", "work 10", "child 10", "load ./plugin.so 10"]:
                app.ask(line)
        app.ask("work 1")
    stacks = ws.stacks()
    for function in ["in_thread", "in_main", "in_child", "plugin_work"]:
        assert weight_in(stacks, function), function
    assert all(stack[1] == "_start" for stack, _ in stacks if "in_main" in stack)
    info = ws.json("info")
    assert info["complete"] and info["lost"] == 0
    assert {binary["matched_by"] for binary in info["binaries"]} <= {"build-id", "embedded"}


def test_one_thread_of_many(ws):
    with service(ws) as app:
        app.ask("threads 3 15")
        tid = max(int(name) for name in os.listdir(f"/proc/{app.pid}/task") if name != str(app.pid))
        with recording(ws, "-t", tid, stop=None):
            for line in ["load ./plugin.so 10", "go"]:
                app.ask(line)
    assert {event["tid"] for event in ws.events()} == {tid}


def test_a_thousand_threads(ws):
    with service(ws) as app:
        app.ask("threads 1000 0")
        with recording(ws, *FAULTS, "-p", app.pid):
            app.ask("go")
    assert list(touches(ws).values()) == [1] * 1000


def test_threads_that_start_while_we_attach_are_sampled_once(ws):
    with service(ws) as app:
        app.ask("threads 200 0")
        app.ask("churn")
        with recording(ws, *FAULTS, "-p", app.pid):
            app.ask("go")
    assert list(touches(ws).values()) == [1] * 400


@pytest.mark.parametrize("as_root", [True, False])
def test_a_program_that_was_replaced_before(ws, as_root):
    need_root() if as_root else ws.become_nobody()
    with service(ws) as app:
        os.unlink(ws / "service")
        build_service(ws, "-Din_main=renamed", "-O1")
        with recording(ws, "-p", app.pid):
            app.ask("work 15")
    assert weight_in(ws.stacks(), "in_main")


@pytest.mark.parametrize("as_root", [True, False])
def test_a_library_that_was_deleted_before(ws, as_root):
    """An ordinary user cannot open it, but learns its build-id, by which a copy is found."""
    need_root() if as_root else ws.become_nobody()
    if not as_root and [int(part) for part in re.findall(r"\d+", os.uname().release)[:2]] < [6, 11]:
        pytest.skip("a kernel before 6.11 does not tell a mapping's build-id")
    ws.run("sh", "-c", "mkdir copies && cp plugin.so copies/")
    with service(ws) as app:
        app.ask("load ./plugin.so 1")
        os.unlink(ws / "plugin.so")
        with recording(ws, "-p", app.pid):
            app.ask("load ./plugin.so 15")
    stacks = ws.stacks(*([] if as_root else ["--search", "copies"]))
    assert weight_in(stacks, "plugin_work")


def test_a_process_in_a_container(ws):
    need_root()
    need("unshare")
    (ws / "box").mkdir()
    shutil.copy(ws / "service", ws / "inner")
    ws.program("running/service.c", "box/service", "-pthread", "-Din_main=on_the_host")
    inside = "mount -t tmpfs t box && cp inner box/service && rm inner && exec box/service"
    with service(ws, "unshare", "-mp", "--kill-child", "sh", "-c", inside) as app:
        pid = Path(f"/proc/{app.pid}/task/{app.pid}/children").read_text().strip()
        with recording(ws, "-p", pid):
            app.ask("work 15")
    assert weight_in(ws.stacks(), "in_main")


def test_it_ends_with_the_last_process(ws):
    with service(ws) as one, service(ws) as other:
        with recording(ws, "-p", f"{one.pid},{one.pid} {other.pid}", stop=None):
            one.ask("work 15")
            one.stdin.close()
            one.wait()
            other.ask("work 15")
            other.stdin.close()
    assert {event["pid"] for event in ws.events()} == {one.pid, other.pid}


def test_children_that_are_there_already_are_named_unless_it_is_quiet(ws):
    with service(ws, "sh", "-c", "./service; :") as shell:
        child = Path(f"/proc/{shell.pid}/task/{shell.pid}/children").read_text().strip()
        assert f"add -p {child}\n" in ws.record("-p", shell.pid, "true").stderr
        assert ws.record("-q", "-p", shell.pid, "true").stderr == ""


@pytest.mark.parametrize("stop", [signal.SIGHUP, signal.SIGQUIT])
def test_it_does_not_outlive_its_terminal(ws, stop):
    with service(ws) as app:
        argv = ["env", "--default-signal", ws.trtool, "record", "-p", app.pid]
        with started(ws, *argv) as recorder:
            wait_until((ws / "tr.dat").exists)
            recorder.send_signal(stop)
            assert recorder.wait(timeout=120) == 0
    assert ws.json("info")["complete"]


def test_a_trailing_command_is_not_recorded(ws):
    with service(ws) as app:
        script = f"echo work 15 | ./service; echo work 15 >/proc/{app.pid}/fd/0; "
        script += f"head -1 /proc/{app.pid}/fd/1; exit 3"
        ws.record("-p", app.pid, "--", "sh", "-c", script, status=3)
    assert {event["pid"] for event in ws.events()} == {app.pid}
    assert ws.tr("report").stdout.startswith(f"# service -p {app.pid}\n")


def test_a_duration_leaves_a_target_and_ends_a_command(ws):
    with service(ws) as app:
        ws.record("-p", app.pid, "--duration", "20ms")
        app.ask("work 1")
    assert ws.json("info")["complete"]
    ws.record(
        "-e", "page-faults", "-c", 1, "--duration", "100ms", "sh", "-c", "while :; do :; done"
    )
    assert ws.json("info")["complete"] and ws.json("info")["samples"]


def test_markers_of_a_running_program(ws):
    need_root()
    with service(ws) as app:
        app.ask("mark 1")
        with recording(ws, "-e", "service:request", "-p", app.pid, stop=signal.SIGTERM):
            app.ask("mark 2")
    assert [event["args"] for event in ws.events()] == [[2]]


def test_a_process_whose_first_thread_has_ended(ws):
    need_root()
    with service(ws) as app:
        app.ask("load ./plugin.so 1")
        app.ask("retire")
        wait_until(lambda: state(app.pid) == "Z")
        os.unlink(ws / "plugin.so")
        with recording(ws, "-e", "cpu-clock,service:request", "-p", app.pid):
            app.ask("load ./plugin.so 15")
            app.ask("mark 2")
    assert [event["args"] for event in ws.events() if "args" in event] == [[2]]
    assert weight_in(ws.stacks("--event", "cpu-clock"), "plugin_work")


def test_a_stopped_process_stays_so_and_is_recorded_when_it_goes_on(ws):
    with service(ws) as app:
        app.send_signal(signal.SIGSTOP)
        wait_until(lambda: state(app.pid) == "T")
        with recording(ws, "-p", app.pid):
            assert state(app.pid) == "T"
            app.send_signal(signal.SIGCONT)
            app.ask("work 15")
    assert weight_in(ws.stacks(), "in_main")


def test_what_cannot_be_attached_to(ws):
    def refusal(*argv):
        return ws.tr("record", *argv, status=125).stderr

    with service(ws) as app:
        app.ask("threads 1 1")
        (tid,) = set(os.listdir(f"/proc/{app.pid}/task")) - {str(app.pid)}
        assert f"use -t {tid} or -p {app.pid}" in refusal("-p", tid)
        assert "CPU 60000 is not among" in refusal("-p", app.pid, "-C", "60000")
        assert "join them with commas" in refusal("-p", app.pid, tid)
        assert "cannot go with -a" in refusal("-p", app.pid, "-a")
        assert "no such event" in refusal("-p", app.pid, "-e", "service:nothing")
        if os.geteuid() == 0:
            ws.become_nobody()
            assert "another user's" in refusal("-p", app.pid)
    assert f"there is no process {app.pid}" in refusal("-p", app.pid)
    assert "there is no cgroup" in refusal("--cgroup", "no/such")
    assert not (ws / "tr.dat").exists()


def test_redis_is_upgraded_in_place_and_compared(ws):
    need("redis-server", "redis-benchmark")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    load = f"redis-benchmark -h 127.0.0.1 -p {port} -q -n 100000 -P 20 -t get".split()

    def answers():
        return ws.run("redis-cli", "-h", "127.0.0.1", "-p", port, "ping", status=None).stdout

    shutil.copy(shutil.which("redis-server"), ws / "redis")
    for trace in ["old.dat", "new.dat"]:
        options = ["--bind", "127.0.0.1", "--port", port, "--save", "", "--logfile", "log"]
        with started(ws, "./redis", *options) as redis:
            wait_until(answers)
            os.unlink(ws / "redis")
            (ws / "redis").write_bytes(Path(shutil.which("redis-server")).read_bytes() + b"new")
            (ws / "redis").chmod(0o755)
            ws.record("-F", "4000", "-o", trace, "-p", redis.pid, "--", *load)
    os.unlink(ws / "redis")
    assert ws.rows("old.dat", "--children")["aeMain"]["total_samples"]
    rows = ws.json("diff", "old.dat", "new.dat", "--children")["rows"]
    (row,) = [row for row in rows if row["symbol"] == "processCommand"]
    assert row["old"] > 0 and row["new"] > 0
