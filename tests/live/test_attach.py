"""Recording what is already running: processes and threads here, and whole systems under qemu."""

import os
import re
import shutil
import signal
import socket
from pathlib import Path

import pytest
from workspace import PROGRAMS, need, need_root, paranoid
from qemu import booted
from serving import build_service, recording, service, started, state, wait_until, weight_in


@pytest.fixture
def ws(ws):
    if paranoid() > 2:
        need_root()
    build_service(ws)
    return ws


def about(count, ms):
    """A sample counted twice would give twice as many."""
    return 0.7 * ms < count < 1.3 * ms


@pytest.mark.parametrize("as_root", [True, False])
def test_threads_children_and_later_libraries(ws, as_root):
    need_root() if as_root else ws.become_nobody()
    with service(ws) as app:
        app.ask("threads 3 100")
        app.ask("work 200")
        with recording(ws, "-p", app.pid):
            for line in ["go", "work 100", "child 100", "load ./plugin.so 100"]:
                app.ask(line)
        app.ask("work 1")
    stacks = ws.stacks()
    for function, ms in {"in_thread": 300, "in_main": 100, "in_child": 100}.items():
        assert about(weight_in(stacks, function), ms), function
    assert about(weight_in(stacks, "plugin_work"), 100)
    assert all(stack[1] == "_start" for stack, _ in stacks if "in_main" in stack)
    info = ws.json("info")
    assert info["complete"] and info["lost"] == 0
    assert {binary["matched_by"] for binary in info["binaries"]} <= {"build-id", "embedded"}


def test_one_thread_of_many(ws):
    with service(ws) as app:
        app.ask("threads 3 100")
        tid = max(int(name) for name in os.listdir(f"/proc/{app.pid}/task") if name != str(app.pid))
        with recording(ws, "-t", tid, stop=None):
            for line in ["load ./plugin.so 50", "go"]:
                app.ask(line)
    events = ws.events()
    assert {event["tid"] for event in events} == {tid} and about(len(events), 100)


def test_a_thousand_threads(ws):
    with service(ws) as app:
        app.ask("threads 1000 2")
        with recording(ws, "-F", "4000", "-p", app.pid):
            app.ask("go")
    workers = [event["tid"] for event in ws.events() if "in_thread" in event["stack"]]
    assert len(set(workers)) > 980 and about(len(workers), 8000)


def test_threads_that_start_while_we_attach_are_sampled_once(ws):
    with service(ws) as app:
        app.ask("threads 200 3")
        app.ask("churn")
        with recording(ws, "-F", "4000", "-p", app.pid):
            app.ask("go")
    times = {}
    for event in ws.events():
        if "in_thread" in event["stack"]:
            times.setdefault(event["tid"], []).append(event["time_ns"])
    assert len(times) > 390
    assert sum(len(each) > 18 for each in times.values()) < 10


@pytest.mark.parametrize("as_root", [True, False])
def test_a_program_that_was_replaced_before(ws, as_root):
    need_root() if as_root else ws.become_nobody()
    with service(ws) as app:
        os.unlink(ws / "service")
        build_service(ws, "-Din_main=renamed", "-O1")
        with recording(ws, "-p", app.pid):
            app.ask("work 100")
    assert about(weight_in(ws.stacks(), "in_main"), 100)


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
            app.ask("load ./plugin.so 100")
    stacks = ws.stacks(*([] if as_root else ["--search", "copies"]))
    assert about(weight_in(stacks, "plugin_work"), 100)


def test_a_process_in_a_container(ws):
    need_root()
    need("unshare")
    (ws / "box").mkdir()
    shutil.copy(ws / "service", ws / "inner")
    ws.compile(
        PROGRAMS / "running/service.c", "box/service", "-I.", "-pthread", "-Din_main=on_the_host"
    )
    inside = "mount -t tmpfs t box && cp inner box/service && rm inner && exec box/service"
    with service(ws, "unshare", "-mp", "--kill-child", "sh", "-c", inside) as app:
        pid = Path(f"/proc/{app.pid}/task/{app.pid}/children").read_text().strip()
        with recording(ws, "-p", pid):
            app.ask("work 100")
    assert about(weight_in(ws.stacks(), "in_main"), 100)


def test_it_ends_with_the_last_process(ws):
    with service(ws) as one, service(ws) as other:
        with recording(ws, "-p", f"{one.pid},{one.pid} {other.pid}", stop=None):
            one.ask("work 50")
            one.stdin.close()
            one.wait()
            other.ask("work 50")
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
        script = f"echo work 100 | ./service; echo work 50 >/proc/{app.pid}/fd/0; "
        script += f"head -1 /proc/{app.pid}/fd/1; exit 3"
        ws.record("-p", app.pid, "--", "sh", "-c", script, status=3)
    assert {event["pid"] for event in ws.events()} == {app.pid}
    assert ws.tr("report").stdout.startswith(f"# service -p {app.pid}\n")


def test_a_duration_leaves_a_target_and_ends_a_command(ws):
    with service(ws) as app:
        ws.record("-p", app.pid, "--duration", "100ms")
        app.ask("work 1")
    assert ws.json("info")["complete"]
    ws.record("--duration", "200ms", "sh", "-c", "while :; do :; done")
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
            app.ask("load ./plugin.so 100")
            app.ask("mark 2")
    assert [event["args"] for event in ws.events() if "args" in event] == [[2]]
    assert about(weight_in(ws.stacks("--event", "cpu-clock"), "plugin_work"), 100)


def test_a_stopped_process_stays_so_and_is_recorded_when_it_goes_on(ws):
    with service(ws) as app:
        app.send_signal(signal.SIGSTOP)
        wait_until(lambda: state(app.pid) == "T")
        with recording(ws, "-p", app.pid):
            assert state(app.pid) == "T"
            app.send_signal(signal.SIGCONT)
            app.ask("work 100")
    assert about(weight_in(ws.stacks(), "in_main"), 100)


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
    assert ws.rows("old.dat", "--children")["aeMain"]["total_pct"] > 90
    rows = ws.json("diff", "old.dat", "new.dat", "--children")["rows"]
    (row,) = [row for row in rows if row["symbol"] == "processCommand"]
    assert row["old"] > 0 and row["new"] > 0


SCRIPT = """
mkdir /cg; mount -t cgroup2 c /cg; echo +pids >/cg/cgroup.subtree_control
mkdir -p /cg/outer/inner
for name in early boxed late; do cp /service /$name; done
busy() { echo work 100000 | exec "$@" & }
busy taskset 1 /early
busy taskset 2 sh -c 'echo $$ >/cg/outer/inner/cgroup.procs; exec /boxed'
sleep 0.3
record all -F 200 -a -- sh -c 'echo work 300 | /late'
record cpu -F 200 -C 1 --duration 1s
record cgroup -F 200 --cgroup /cg/outer --duration 1s
record waits -F 100 -a --off-cpu -- sh -c '/sleeper 1 600 0 1 >/out/napped; sleep 0.6'
echo user:x:1000:1000::/tmp:/bin/sh >/passwd; mkdir /etc; mv /passwd /etc
sysctl -q -w kernel.perf_event_paranoid=2
su user -c 'trtool record --no-store -o /out/denied -a true' 2>/out/denied.said
"""


@pytest.fixture(scope="module")
def guest():
    def files(ws):
        sleeper = ws.compile(PROGRAMS / "running/sleeper.c", "sleeper", "-I.")
        return {"service": build_service(ws), "sleeper": sleeper}

    yield from booted(SCRIPT, files)


def workers(guest, trace):
    assert (guest / trace).exists(), (guest / f"{trace}.said").read_text()
    stacks = guest.stacks(trace, "--search", "root")
    return {stack[0] for stack, _ in stacks if stack[1] == "_start" and "in_main" in stack}


def test_the_whole_system(guest):
    assert workers(guest, "all") == {"early", "boxed", "late"}


def test_one_cpu(guest):
    assert workers(guest, "cpu") == {"boxed"}
    assert {row["cpu"] for row in guest.json("report", "cpu", "--sort", "cpu")["rows"]} == {1}


def test_a_cgroup_and_those_below_it(guest):
    assert workers(guest, "cgroup") == {"boxed"}
    assert {event["comm"] for event in guest.events("cgroup")} == {"boxed"}


def test_a_thread_that_has_ended_does_not_wait(guest):
    stacks = guest.stacks("waits", "--search", "root", "--event", "off-cpu", "--comm", "sleeper")
    wall_us = int((guest / "napped").read_text().split()[4]) / 1000
    assert 550_000 < weight_in(stacks, "nap") < wall_us + 1000
    assert weight_in(stacks, "do_exit") < 100_000


def test_the_whole_system_takes_privilege(guest):
    assert "takes root" in (guest / "denied.said").read_text()
