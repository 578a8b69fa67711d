"""Where perf_event_open is refused: sampling with ptrace, under a real seccomp filter."""

import json
import os
import pty
import signal
import subprocess

import pytest
from workspace import SANITIZED, need_32_bits, need_root
from marking import INCLUDE, marked_program
from serving import build_plugins, build_service, service, status_of, wait_until, weight_in


def build(ws, source, output, *flags):
    if "-m32" in flags:
        need_32_bits()
    return ws.program(source, output, "-pthread", *flags)


@pytest.fixture
def locked(ws):
    if os.uname().machine != "x86_64":
        pytest.skip("tr samples with ptrace only on x86-64")
    ws.env["TR_SAMPLER"] = "ptrace"
    build(ws, "record/refuse.c", "refuse")
    return ws


@pytest.fixture
def unforced(locked):
    """tr chooses the sampler."""
    del locked.env["TR_SAMPLER"]
    return locked


@pytest.fixture
def working(locked, one_cpu):
    """For tests of what is sampled: a tracer that is held up alone would miss all of a function."""
    build(locked, "fallback/work.c", "work")
    return locked


def command(ws, *argv):
    return ["./refuse", str(ws.trtool), "record", *map(str, argv)]


def record(ws, *argv, **more):
    return ws.run(*command(ws, *argv), **more)


def read_pid(path):
    wait_until(lambda: path.exists() and path.read_text().endswith("\n"))
    return int(path.read_text())


def sampled_and_spent(ws):
    info = ws.json("info")
    spent = sum(run["user_ns"] + run["system_ns"] for run in info["runs"])
    return info["events"][0]["weight"], spent


def test_the_user_is_told_once_why_and_what_to_do(unforced):
    lines = record(unforced, "--no-agent", "true").stderr.splitlines()
    said = [line for line in lines if "ptrace" in line]
    assert len(said) == 1 and "kernel" in said[0]
    assert "--cap-add PERFMON" in said[0] or "sysctl" in said[0]


@pytest.mark.parametrize("flags", [[], ["-m32"]])
def test_an_ordinary_user_gets_whole_stacks(locked, one_cpu, flags):
    build(locked, "shares.c", "shares", *flags)
    locked.become_nobody()
    record(locked, "./shares", 60)
    assert {"sixty", "thirty"} <= set(locked.rows())
    info = locked.json("info")
    # The C library's _init and the like have no unwind information.
    cut = [stack for stack, _ in locked.stacks() if stack[1] == "[cut]"]
    assert not {"main", "sixty", "thirty", "ten"} & set().union(*cut)
    assert {binary["matched_by"] for binary in info["binaries"]} <= {"build-id", "embedded"}
    sampled, spent = sampled_and_spent(locked)
    assert sampled <= spent
    report = locked.tr("report")
    assert "ptrace" in report.stdout + report.stderr


def test_a_stop_is_one_sample_however_much_it_stands_for(working):
    """After the copy of a deep stack, a thread is left alone for several periods."""
    record(working, "./work", "deep")
    weights = [event["weight"] for event in working.events() if "compute" in event["stack"]]
    period = working.json("info")["events"][0]["period"]
    assert max(weights) > period and not any(weight % period for weight in weights)


def test_system_time_goes_to_the_caller_on_a_shared_cpu(working):
    record(working, "./work", "kernel")
    assert {"in_kernel", "compute"} <= set(working.rows())


def test_threads_forks_and_an_exec_from_a_thread(locked, one_cpu):
    build(locked, "record/family.c", "family", "-DMS=20")
    build(locked, "shares.c", "shares")
    record(locked, "sh", "-c", "./family ./shares 35; exit 3", status=3)
    expected = {"in_main": "family", "in_thread": "worker", "in_child": "family", "sixty": "shares"}
    seen = {(name, stack[0]) for stack, _ in locked.stacks() for name in expected if name in stack}
    assert seen == set(expected.items())


@pytest.mark.parametrize("tasks", ["threads", "processes", "turns"])
def test_tasks_that_run_for_less_than_a_period_are_seen_at_their_work(working, tasks):
    record(working, "./work", tasks)
    assert weight_in(working.stacks(), "brief")
    sampled, spent = sampled_and_spent(working)
    assert sampled <= spent


def test_very_short_children_are_seen_and_get_no_more_than_they_spent(locked):
    record(locked, "sh", "-c", "for i in $(seq 200); do /bin/true; done")
    sampled, spent = sampled_and_spent(locked)
    assert sampled <= spent
    assert "true" in {stack[0] for stack, _ in locked.stacks()}


@pytest.mark.parametrize("threads, processes", [(300, 0), (0, 300)])
def test_more_tasks_than_descriptors_and_a_leader_that_has_ended(working, threads, processes):
    crowd = command(working, "./work", "crowd", threads, processes)
    working.run("prlimit", "--nofile=128:128", *crowd)
    assert "compute" in working.rows()
    assert {stack[0] for stack, _ in working.stacks()} == {"work"}


def test_a_stack_of_a_megabyte_is_whole(working):
    record(working, "./work", "deep")
    deep = [(stack, count) for stack, count in working.stacks() if "compute" in stack]
    assert deep
    assert all(stack.count("descend") == 251 and stack[1] == "_start" for stack, _ in deep)


def test_a_library_in_the_place_of_another_has_its_own_name(locked, one_cpu):
    build(locked, "record/host.c", "host")
    build_plugins(locked)
    assert len(set(record(locked, "./host", "turns").stdout.split())) == 1
    stacks = [stack for stack, _ in locked.stacks()]
    for name in ["alpha", "omega"]:
        assert {s[s.index(name) - 1] for s in stacks if name in s} == {f"call_{name}"}


def test_a_library_that_is_rewritten_in_place_has_its_own_name(working):
    build_plugins(working)
    record(working, "./work", "rewrite")
    names = [name for e in working.events() for name in ["alpha", "omega"] if name in e["stack"]]
    assert names == sorted(names) and set(names) == {"alpha", "omega"}


def test_markers_with_stacks_and_triggers(locked, one_cpu):
    marked_program(locked, "fallback/marked.c", "marked")
    build_plugins(locked, "fallback/marked.c", f"-I{INCLUDE}")
    record(locked, "-e", "plugin:hit/stack/", "./marked")
    seen = [(hit["args"], hit["stack"][:4]) for hit in locked.events()]
    assert seen == 10 * [
        ([0], ["hit", "alpha", "play", "main"]),
        ([1], ["hit", "omega", "play", "main"]),
    ]
    record(locked, "--start-on", "door:open", "--stop-on", "door:close", "./marked")
    rows = locked.rows()
    assert "outside" not in rows and "inside" in rows


@pytest.mark.parametrize(
    "options, flags",
    [
        (["-F", 5000], []),
        (["-F", 5000], ["-m32"]),
        (["--off-cpu"], []),
        (["-F", 5000, "-e", "cpu-clock,a:b/stack/"], []),
    ],
)
def test_system_calls_are_not_disturbed(locked, options, flags):
    build(locked, "fallback/calls.c", "calls", *flags)
    result = record(locked, *options, "./calls", status=None)
    if result.returncode == 77:
        pytest.skip("all is well but for io_uring, which is turned off here")
    assert result.returncode == 0, result.stderr


def test_timeouts_run_out_where_sockets_cannot_be_looked_into(locked):
    build(locked, "record/refuse.c", "refuse", "-DALSO=SYS_pidfd_getfd")
    build(locked, "fallback/calls.c", "calls")
    record(locked, "./calls", "timeouts")


def test_calls_on_such_a_socket_are_not_followed_unless_they_time_out(locked):
    build(locked, "record/refuse.c", "refuse", "-DALSO=SYS_pidfd_getfd")
    build(locked, "fallback/work.c", "work")
    assert int(record(locked, "./work", "reads").stdout) < 5000


def test_a_fatal_signal_and_a_missing_program_give_their_statuses(locked):
    record(locked, "sh", "-c", "kill -TRAP $$", status=128 + signal.SIGTRAP)
    record(locked, "./missing", status=127)


def test_ctrl_z_and_ctrl_c_reach_the_program_once(locked):
    script = "trap 'echo z >>got' TSTP; trap 'echo c >>got; exit 9' INT; echo $$ >pid"
    (locked / "job").write_text(script + "; while :; do :; done")
    locked.env.update(PS1="", ENV="")
    shell, terminal = pty.fork()
    if not shell:
        os.chdir(locked.path)
        os.execvpe("sh", ["sh", "-i"], locked.env)
    try:
        os.write(terminal, " ".join(command(locked, "sh", "job")).encode() + b"\n")
        recorder = status_of(read_pid(locked / "pid"))["PPid"]
        os.write(terminal, b"\x1a")
        # The handler runs although tr is stopped.
        wait_until(lambda: status_of(recorder)["State"][0] == "T" and (locked / "got").exists())
        os.write(terminal, b"fg; echo $? >status\n")
        wait_until(lambda: status_of(recorder)["State"][0] != "T")
        os.write(terminal, b"\x03")
        assert read_pid(locked / "status") == 9
        assert (locked / "got").read_text() == "z\nc\n"
    finally:
        os.close(terminal)
        os.waitpid(shell, 0)
    assert locked.json("info")["complete"]


def test_a_daemon_is_let_go(locked):
    record(locked, "sh", "-c", "sleep 100 >/dev/null 2>&1 & echo $! >pid")
    daemon = read_pid(locked / "pid")
    try:
        assert status_of(daemon)["TracerPid"] == "0"
        wait_until(lambda: status_of(daemon)["State"][0] == "S")
    finally:
        os.kill(daemon, signal.SIGKILL)


@pytest.mark.parametrize("victim", ["PPid", "TracerPid"])
def test_the_program_outlives_a_kill(locked, victim):
    script = "echo $$ >pid; until [ -e go ]; do :; done; echo 1 >done"
    with subprocess.Popen(command(locked, "sh", "-c", script), **locked.options()) as recorder:
        try:
            program = read_pid(locked / "pid")
            target = int(status_of(program)[victim])
            assert target
            os.kill(target, signal.SIGKILL)
            wait_until(lambda: status_of(program)["TracerPid"] == "0")
        finally:
            (locked / "go").touch()
        assert read_pid(locked / "done") == 1
        assert recorder.wait() == (-signal.SIGKILL if victim == "PPid" else 125)


def test_a_killed_tracer_is_told_of_though_the_program_has_ended(locked):
    script = "echo $$ >pid; until [ -e go ]; do :; done"
    options = locked.options(stderr=subprocess.PIPE, text=True)
    with subprocess.Popen(command(locked, "sh", "-c", script), **options) as recorder:
        try:
            program = read_pid(locked / "pid")
            wait_until(
                lambda: (locked / "tr.dat").exists() and status_of(recorder.pid)["State"][0] == "S"
            )
            recorder.send_signal(signal.SIGSTOP)
            wait_until(lambda: status_of(recorder.pid)["State"][0] == "T")
            tracer = int(status_of(program)["TracerPid"])
            assert tracer
            os.kill(tracer, signal.SIGKILL)
            (locked / "go").touch()
            wait_until(lambda: status_of(program)["State"][0] == "Z")
        finally:
            (locked / "go").touch()
            recorder.send_signal(signal.SIGCONT)
        assert "the tracer was killed" in recorder.stderr.read()
        assert recorder.wait() == 125


@pytest.mark.parametrize("stops_between", [0, 400])
def test_blocked_time_has_the_stack_that_blocked(locked, one_cpu, stops_between):
    build(locked, "fallback/work.c", "work", "-O0")
    record(locked, "--off-cpu", "./work", "sleepy", stops_between)
    waits = [event for event in locked.events() if event["event"] != "cpu-clock"]
    blocked = [event["stack"] for event in waits if event["event"] == "off-cpu"]
    for function in ["nap", "await"]:
        assert any(function in stack and "main" in stack for stack in blocked)
    assert sum(event["weight"] for event in waits) <= locked.json("info")["duration_ns"]


def test_a_long_sleep_comes_in_slices(locked):
    def slices():
        events = locked.events("-e", "off-cpu", status=None)
        return [event for event in events if "serve" in event["stack"] and event["weight"] > 5e8]

    build_service(locked)
    with service(locked, *command(locked, "--off-cpu", "./service")) as recorder:
        wait_until(slices)
        recorder.communicate()
    assert recorder.returncode == 0


def test_the_closing_line_tells_waits_from_samples(locked):
    build(locked, "fallback/work.c", "work")
    said = record(locked, "--off-cpu", "./work", "crowd", 20, 0).stderr
    counts = {event["name"]: event["samples"] for event in locked.json("info")["events"]}
    assert f" {counts['cpu-clock']} samples" in said
    assert f" {counts['off-cpu'] + counts['cpu-wait']} waits" in said


def test_repeats_and_diffs(locked, one_cpu):
    build(locked, "shares.c", "shares")
    runs = ["--run", "./shares 10", "./shares 20", "--repeat", 3, "--keep", "."]
    result = locked.run("./refuse", locked.trtool, "diff", "--format", "json", *runs)
    assert any(row["symbol"] == "sixty" for row in json.loads(result.stdout)["rows"])
    record(locked, "--repeat", 3, "./shares", 5)
    for trace in ["old.dat", "new.dat", "tr.dat"]:
        assert len(locked.json("info", trace)["runs"]) == 3


@pytest.mark.parametrize("event", ["cycles", "page-faults", "cpu-clock:k"])
def test_what_needs_perf_events_is_refused_with_the_remedy(unforced, event):
    said = record(unforced, "-e", event, "touch", "ran", status=125).stderr
    assert f"{event} needs perf events" in said and ("PERFMON" in said or "sysctl" in said)
    assert not (unforced / "ran").exists() and not (unforced / "tr.dat").exists()


def test_both_causes_are_given_if_ptrace_is_refused_too(unforced):
    build(unforced, "record/refuse.c", "refuse", "-DALSO=SYS_ptrace", "-DERROR=ENOSYS")
    if SANITIZED:  # LeakSanitizer needs ptrace too
        unforced.env["ASAN_OPTIONS"] += ":detect_leaks=0"
    said = record(unforced, "--no-agent", "touch", "ran", status=125).stderr
    assert "perf_event_open" in said and "ptrace, which is refused too" in said
    assert not (unforced / "ran").exists() and not (unforced / "tr.dat").exists()


def test_the_sampler_can_be_chosen(locked):
    assert "ptrace" in locked.tr("record", "true", env={"TR_SAMPLER": "ptrace"}).stderr
    said = locked.tr("record", "true", env={"TR_SAMPLER": "dtrace"}, status=125).stderr
    assert "perf, agent or ptrace" in said


@pytest.mark.parametrize("flags", [[], ["-m32"]])
@pytest.mark.parametrize("start", ["./work ids last", "./script"])
def test_a_set_uid_program_keeps_its_privileges(locked, flags, start):
    need_root()
    program = build(locked, "fallback/work.c", "work", *flags)
    (locked / "script").write_text("#!./work ids\n")
    (locked / "script").chmod(0o755)
    locked.become_nobody()
    os.chown(program, 4321, 8765)
    program.chmod(0o6755)
    locked.env["WORD"] = "kept"
    if os.statvfs(locked.path).f_flag & os.ST_NOSUID:
        pytest.skip("the folder for tests is mounted nosuid")
    # The filter that refuses perf events would rule out privileges too.
    result = locked.tr("record", *start.split(), status=5)
    assert result.stdout == f"4321 8765 {start.split()[-1]} kept\n"
    assert "have no samples" in result.stderr and "set-uid" in json.dumps(locked.json("info"))
    assert "set-uid" not in record(locked, *start.split(), status=5).stderr
