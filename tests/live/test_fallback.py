"""Where perf_event_open is refused: sampling with ptrace, under a real filter and a real sysctl."""

import json
import os
import pty
import signal
import subprocess
from pathlib import Path

import pytest
from workspace import PROGRAMS, SANITIZED, need_root
from marking import INCLUDE, compile_marked
from qemu import booted
from serving import wait_until


def build(ws, source, output, *flags):
    if "-m32" in flags and ws.run("gcc", "-m32", PROGRAMS / "shares.c", status=None).returncode:
        pytest.skip("gcc cannot build 32-bit programs")
    # The tracer goes by the thread's clock, stalls and all.
    ws.run("gcc", "-O2", "-pthread", "-DSTALL_MS=1e9", PROGRAMS / source, "-o", output, *flags)
    return ws / output


@pytest.fixture
def locked(ws):
    if os.uname().machine != "x86_64":
        pytest.skip("tr samples with ptrace only on x86-64")
    del ws.env["TR_SAMPLER"]
    build(ws, "record/refuse.c", "refuse")
    return ws


def command(ws, *argv):
    return ["./refuse", str(ws.trtool), "record", *map(str, argv)]


def record(ws, *argv, **more):
    return ws.run(*command(ws, *argv), **more)


def status_of(pid):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return {key: value.strip() for key, _, value in (line.partition(":") for line in lines)}


def read_pid(path):
    wait_until(lambda: path.exists() and path.read_text().endswith("\n"))
    return int(path.read_text())


def sampled_and_spent(ws):
    info = ws.json("info")
    spent = sum(run["user_ns"] + run["system_ns"] for run in info["runs"])
    return info["events"][0]["weight"], spent


def weight_under(ws, event, function):
    stacks = ws.stacks("--event", event)
    return sum(count for stack, count in stacks if function in stack and "main" in stack)


@pytest.mark.parametrize("flags", [[], ["-m32"]])
def test_an_ordinary_user_gets_whole_stacks_and_is_told_once(locked, flags):
    build(locked, "shares.c", "shares", *flags)
    locked.become_nobody()
    said = [
        line for line in record(locked, "./shares", 500).stderr.splitlines() if "ptrace" in line
    ]
    assert len(said) == 1 and "kernel" in said[0]
    assert "--cap-add PERFMON" in said[0] or "sysctl" in said[0]
    rows = locked.rows()
    for name, share in [("sixty", 60), ("thirty", 30), ("ten", 10)]:
        assert rows[name]["total_pct"] == pytest.approx(share, abs=4)
    info = locked.json("info")
    # The C library's _init and the like have no unwind information.
    cut = [stack for stack, _ in locked.stacks() if stack[1] == "[cut]"]
    assert info["cut_stacks"] <= 2 and not {"main", "sixty", "thirty", "ten"} & set().union(*cut)
    assert {binary["matched_by"] for binary in info["binaries"]} <= {"build-id", "embedded"}
    sampled, spent = sampled_and_spent(locked)
    assert sampled == pytest.approx(spent, rel=0.02)
    report = locked.tr("report")
    assert "ptrace" in report.stdout + report.stderr


def test_system_time_goes_to_the_caller_on_a_shared_cpu(locked):
    build(locked, "fallback/work.c", "work")
    one = {min(os.sched_getaffinity(0))}
    record(locked, "./work", "kernel", preexec_fn=lambda: os.sched_setaffinity(0, one))
    rows = locked.rows()
    assert rows["in_kernel"]["total_pct"] == pytest.approx(50, abs=5)
    assert rows["compute"]["total_pct"] == pytest.approx(50, abs=5)


def test_threads_forks_and_an_exec_from_a_thread(locked):
    build(locked, "record/family.c", "family")
    locked.compile("shares.c", "shares")
    record(locked, "sh", "-c", "./family ./shares 170; exit 3", status=3)
    counts = {}
    for stack, count in locked.stacks():
        for name in {"in_main", "in_thread", "in_child", "sixty"} & set(stack):
            counts[stack[0], name] = counts.get((stack[0], name), 0) + count
    expected = [("family", "in_main"), ("worker", "in_thread"), ("family", "in_child")]
    assert counts == pytest.approx(dict.fromkeys([*expected, ("shares", "sixty")], 100), abs=25)


@pytest.mark.parametrize("tasks", ["threads", "processes"])
def test_the_time_of_short_tasks_is_not_charged_to_their_end(locked, tasks):
    build(locked, "fallback/work.c", "work")
    record(locked, "./work", tasks)
    stacks = locked.stacks()
    seen = sum(count for stack, count in stacks if "brief" in stack)
    ended = sum(count for stack, count in stacks if stack[-1] in ("_exit", "_Exit", "start_thread"))
    assert seen > 3 * ended
    sampled, spent = sampled_and_spent(locked)
    assert sampled <= spent


def test_very_short_children_are_seen_and_get_no_more_than_they_spent(locked):
    record(locked, "sh", "-c", "for i in $(seq 400); do /bin/true; done")
    sampled, spent = sampled_and_spent(locked)
    assert sampled <= spent
    assert "true" in {stack[0] for stack, _ in locked.stacks()}


def test_a_task_that_waits_for_the_cpu_is_not_sampled_where_it_woke_another(locked):
    build(locked, "fallback/work.c", "work")
    one = {min(os.sched_getaffinity(0))}
    record(locked, "./work", "turns", preexec_fn=lambda: os.sched_setaffinity(0, one))
    assert locked.rows()["brief"]["total_pct"] > 85


@pytest.mark.parametrize("threads, processes", [(300, 0), (0, 300)])
def test_more_tasks_than_descriptors_and_a_leader_that_has_ended(locked, threads, processes):
    build(locked, "fallback/work.c", "work")
    crowd = command(locked, "./work", "crowd", threads, processes)
    locked.run("prlimit", "--nofile=128:128", *crowd)
    assert locked.rows()["compute"]["total_samples"] == pytest.approx(200, abs=25)
    assert {stack[0] for stack, _ in locked.stacks()} == {"work"}


def test_a_stack_of_a_megabyte_is_whole(locked):
    build(locked, "fallback/work.c", "work")
    record(locked, "./work", "deep")
    deep = [(stack, count) for stack, count in locked.stacks() if "compute" in stack]
    assert sum(count for _, count in deep) > 100
    assert all(stack.count("descend") == 251 and stack[1] == "_start" for stack, _ in deep)


def test_a_library_in_the_place_of_another_has_its_own_name(locked):
    build(locked, "record/host.c", "host")
    for name in ["alpha", "omega"]:
        build(locked, "record/plugin.c", f"{name}.so", "-shared", "-fPIC", f"-DNAME={name}")
    assert len(set(record(locked, "./host", "turns").stdout.split())) == 1
    stacks = [stack for stack, _ in locked.stacks()]
    for name in ["alpha", "omega"]:
        assert {s[s.index(name) - 1] for s in stacks if name in s} == {f"call_{name}"}


def test_a_library_that_is_rewritten_in_place_has_its_own_name(locked):
    build(locked, "fallback/work.c", "work")
    for name in ["alpha", "omega"]:
        build(locked, "record/plugin.c", f"{name}.so", "-shared", "-fPIC", f"-DNAME={name}")
    record(locked, "./work", "rewrite")
    rows = locked.rows()
    for name in ["alpha", "omega"]:
        assert rows[name]["total_samples"] == pytest.approx(150, abs=35)


def test_markers_with_stacks_and_triggers(locked):
    compile_marked(locked, "fallback/marked.c", "marked")
    for name in ["alpha", "omega"]:
        flags = ["-shared", "-fPIC", f"-I{INCLUDE}", f"-DNAME={name}"]
        build(locked, "fallback/marked.c", f"{name}.so", *flags)
    record(locked, "-e", "plugin:hit/stack/", "./marked")
    seen = [(hit["args"], hit["stack"][:4]) for hit in locked.events()]
    assert seen == 10 * [
        ([0], ["hit", "alpha", "play", "main"]),
        ([1], ["hit", "omega", "play", "main"]),
    ]
    record(locked, "--start-on", "door:open", "--stop-on", "door:close", "./marked")
    rows = locked.rows()
    assert "outside" not in rows and rows["inside"]["total_samples"] == pytest.approx(100, abs=25)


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


@pytest.mark.parametrize("stops_between", [0, 2000])
def test_blocked_time_has_the_stack_that_blocked(locked, stops_between):
    build(locked, "fallback/work.c", "work", "-O0")
    said = record(locked, "--off-cpu", "./work", "sleepy", stops_between).stdout
    napped, awaited = map(float, said.split())
    slack = 0.05 * (napped + awaited)
    for function, ms in [("nap", napped), ("await", awaited)]:
        blocked, ready = (weight_under(locked, e, function) / 1000 for e in ["off-cpu", "cpu-wait"])
        assert blocked - slack < ms < blocked + ready + slack
    assert weight_under(locked, "off-cpu", "compute") / 1000 < slack


def test_a_long_sleep_comes_in_slices(locked):
    build(locked, "fallback/work.c", "work")
    record(locked, "--off-cpu", "./work", "long")
    assert locked.rows("--event", "off-cpu")["nap"]["total_samples"] >= 3
    assert weight_under(locked, "off-cpu", "nap") == pytest.approx(2.3e6, rel=0.05)


def test_the_closing_line_tells_waits_from_samples(locked):
    build(locked, "fallback/work.c", "work")
    said = record(locked, "--off-cpu", "./work", "crowd", 20, 0).stderr
    counts = {event["name"]: event["samples"] for event in locked.json("info")["events"]}
    assert f" {counts['cpu-clock']} samples" in said
    assert f" {counts['off-cpu'] + counts['cpu-wait']} waits" in said


def test_repeats_and_diffs(locked):
    locked.compile("shares.c", "shares")
    runs = ["--run", "./shares 40", "./shares 120", "--repeat", 3]
    result = locked.run("./refuse", locked.trtool, "diff", "--format", "json", *runs)
    assert json.loads(result.stdout)["total"]["verdict"] == "slower"
    record(locked, "--repeat", 3, "./shares", 40)
    assert len(locked.json("info")["runs"]) == 3


@pytest.mark.parametrize("event", ["cycles", "page-faults", "cpu-clock:k"])
def test_what_needs_perf_events_is_refused_with_the_remedy(locked, event):
    said = record(locked, "-e", event, "touch", "ran", status=125).stderr
    assert f"{event} needs perf events" in said and ("PERFMON" in said or "sysctl" in said)
    assert not (locked / "ran").exists() and not (locked / "tr.dat").exists()


def test_both_causes_are_given_if_ptrace_is_refused_too(locked):
    build(locked, "record/refuse.c", "refuse", "-DALSO=SYS_ptrace", "-DERROR=ENOSYS")
    if SANITIZED:  # LeakSanitizer needs ptrace too
        locked.env["ASAN_OPTIONS"] += ":detect_leaks=0"
    said = record(locked, "touch", "ran", status=125).stderr
    assert "perf_event_open" in said and "ptrace, which is refused too" in said
    assert not (locked / "ran").exists() and not (locked / "tr.dat").exists()


def test_the_sampler_can_be_chosen(locked):
    assert "ptrace" in locked.tr("record", "true", env={"TR_SAMPLER": "ptrace"}).stderr
    said = locked.tr("record", "true", env={"TR_SAMPLER": "dtrace"}, status=125).stderr
    assert "perf or ptrace" in said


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
    result = locked.tr("record", *start.split(), env={"TR_SAMPLER": "ptrace"}, status=5)
    assert result.stdout == f"4321 8765 {start.split()[-1]} kept\n"
    assert "have no samples" in result.stderr and "set-uid" in json.dumps(locked.json("info"))
    assert "set-uid" not in record(locked, *start.split(), status=5).stderr


# The guest's clocks run on while qemu waits for a core, so the work is long beside such a wait.
GUEST_SCRIPT = """
mkdir /etc; echo 'user:x:1000:1000::/tmp:/bin/sh' >/etc/passwd
try() { su user -c "trtool record --no-store -o /out/$1 sh -c '/shares 2000; :'" 2>/out/$1.said; }
echo 1 >/proc/sys/kernel/yama/ptrace_scope; try yama
export TR_SAMPLER=ptrace
for how in "" --off-cpu; do
    timeout 120 trtool record --no-store -o /dev/null $how /calls allocate /dev/ttyS0
    echo $? >>/out/statuses
done 2>/out/calls.said
unset TR_SAMPLER
echo 3 >/proc/sys/kernel/yama/ptrace_scope; try forbidden
"""


@pytest.fixture(scope="module")
def guest():
    programs = {"shares": "shares.c", "calls": "fallback/calls.c"}
    yield from booted(
        GUEST_SCRIPT, lambda ws: {name: build(ws, path, name) for name, path in programs.items()}
    )


def test_calls_that_start_over_come_to_an_end_on_debians_kernel(guest):
    assert (guest / "statuses").read_text() == "0\n0\n", (guest / "calls.said").read_text()


def test_a_user_of_debians_kernel_under_yama(guest):
    said = (guest / "yama.said").read_text()
    assert "sampling with ptrace" in said and "sysctl kernel.perf_event_paranoid=2" in said
    rows = guest.rows("yama", "--search", "root")
    assert rows["sixty"]["total_samples"] == pytest.approx(1200, rel=0.2)
    said = (guest / "forbidden.said").read_text()
    assert "perf_event_paranoid=3" in said and "ptrace_scope=3" in said
