"""Recording: privileges, events, and what passes through to the command."""

import fcntl
import os
import re
import resource
import shlex
import shutil
import signal
import subprocess
import termios

import pytest
from serving import PIPES, build_plugins, build_service, service, started, wait_until
from workspace import SANITIZED, need, need_root, paranoid


@pytest.mark.parametrize("who", ["self", "nobody"])
def test_each_function_is_seen_under_its_caller(ws, who):
    ws.program("shares.c", "shares")
    if who == "nobody":
        ws.become_nobody()
    ws.record("./shares", 50)
    assert {("sixty", "main"), ("thirty", "main")} <= {tuple(e["stack"][:2]) for e in ws.events()}


def build(ws, source, output, *flags):
    ws.program(f"record/{source}", output, "-pthread", *flags)


def test_threads_forks_and_execs_are_followed(ws):
    build(ws, "family.c", "family", "-DMS=12")
    ws.program("shares.c", "shares")
    ws.record("sh", "-c", "./family ./shares 20; true")
    who = {}
    for event in ws.events():
        who.setdefault(event["stack"][0], []).append((event["comm"], event["pid"], event["tid"]))
    names = ["in_main", "in_thread", "in_child", "sixty"]
    assert all(len(set(who[name])) == 1 for name in names)
    main, thread, child, replaced = (who[name][0] for name in names)
    assert main == ("family", main[1], main[1]) and replaced == ("shares", main[1], main[1])
    assert thread[:2] == ("worker", main[1]) and thread[2] != main[1]
    assert child == ("family", child[1], child[1]) and child[1] != main[1]


@pytest.mark.parametrize(
    "flags, period", [([], 10**9 // 999), (["-F", 4000], 250000), (["-c", 2000000], 2000000)]
)
def test_frequency_and_period(ws, flags, period):
    ws.program("shares.c", "shares")
    ws.record(*flags, "./shares", 30)
    report = ws.json("report")
    assert 0 < report["weight"] == report["samples"] * period <= ws.json("info")["duration_ns"]


def test_page_faults_are_counted_exactly(ws):
    build(ws, "kernel_work.c", "work")
    ws.record("-e", "faults", "-c", 1, "--call-graph", "none", "./work", 0)
    assert ws.rows()["touch"]["self_samples"] == pytest.approx(2000, abs=2)


def test_several_events_stay_apart(ws):
    build(ws, "kernel_work.c", "work")
    ws.record("-e", "page-faults,task-clock", "-e", "cpu-clock:u", "./work", 10)
    names = ["page-faults", "task-clock", "cpu-clock:u"]
    counts = [ws.json("report", "--event", name)["samples"] for name in names]
    assert counts[0] and sum(counts) == ws.json("info")["samples"]
    assert [len(ws.events("-e", name)) for name in names] == counts
    assert re.findall(r"samples? of (\S+) at", ws.tr("report").stdout) == names
    assert "--event task-clock" in ws.tr("report", "--format", "csv").stderr
    assert ", ".join(names) in ws.tr("report", "-e", "cycles", status=2).stderr


def test_hardware_event_works_or_says_why_not(ws):
    ws.program("shares.c", "shares")
    ws.record("true")
    result = ws.tr("record", "-e", "cycles", "./shares", 10, status=None)
    if result.returncode == 0:
        assert ws.json("report")["event"] == "cycles"
    else:
        assert result.returncode == 125 and result.stderr.count("\n") == 1
        assert "no hardware counter" in result.stderr and "cpu-clock" in result.stderr


@pytest.mark.parametrize(
    "argv, message", [(["-F", 99999999], "max_sample_rate"), (["-c", 100], "10000 or more")]
)
def test_a_rate_beyond_the_kernels_limit_runs_nothing(ws, argv, message):
    said = ws.record(*argv, "touch", "ran", status=125).stderr
    assert message in said and said.count("\n") == 1
    assert not (ws / "ran").exists() and not (ws / "tr.dat").exists()


def test_earlier_trace_is_kept_and_survives_a_failure(ws):
    ws.record("true")
    first = (ws / "tr.dat").read_bytes()
    ws.record("./absent", status=127)
    assert (ws / "tr.dat").read_bytes() == first and not (ws / "tr.dat.old").exists()
    ws.record("true")
    assert (ws / "tr.dat.old").read_bytes() == first != (ws / "tr.dat").read_bytes()


def test_closing_line_gives_a_command_that_works(ws):
    ws.program("shares.c", "shares")
    line = ws.record("-o", "my trace", "./shares", 20).stderr
    match = re.fullmatch(r"tr: (\d+) samples, 0 lost.*; .*B in my trace; next: tr (.*)\n", line)
    assert f"{match[1]} samples" in ws.tr(*shlex.split(match[2])).stdout
    assert ws.record("-q", "true").stderr == ""


def test_pipe_carries_the_trace_and_not_the_commands_output(ws):
    ws.program("shares.c", "shares")
    result = ws.record("-o", "-", "sh", "-c", "echo hello; ./shares 20", text=False)
    assert result.stderr.startswith(b"hello\n") and not (ws / "tr.dat").exists()
    assert b"sixty" in ws.tr("report", "-", input=result.stdout, text=False).stdout


def test_repeat_and_warmup(ws):
    ws.program("shares.c", "shares")
    script = "echo $$ >> pids; exec ./shares 5"
    # At this rate, samples are there before the recorder has heard that the exec succeeded.
    ws.record("-F", 10000, "--repeat", 3, "--warmup", 2, "sh", "-c", script)
    pids = [int(word) for word in (ws / "pids").read_text().split()]
    assert len(pids) == 5
    assert {(event["run"], event["pid"]) for event in ws.events()} == set(enumerate(pids[2:]))
    assert "in 3 runs" in ws.tr("report").stdout


def test_kernel_frames_are_named_and_travel_in_the_trace(ws):
    need_root()
    if not int(open("/proc/kallsyms").readlines(1 << 16)[-1].split()[0], 16):
        pytest.skip("the kernel hides its addresses")
    build(ws, "kernel_work.c", "work")
    ws.record("./work", 30)
    shutil.rmtree(ws.store)
    through = [frames for frames, _ in ws.stacks() if "vfs_read" in frames and "main" in frames]
    assert through and all(frames[1] == "_start" for frames in through)
    assert all(frames.index("read_zeros") < frames.index("vfs_read") for frames in through)
    assert ws.rows()["vfs_read"]["dso"] == "[kernel]"
    assert ws.json("report")["hidden_kernel_ns"] == 0
    hottest = next(row for row in ws.json("report")["rows"] if row["dso"] == "[kernel]")
    instructions = ws.json("annotate", hottest["symbol"])["functions"][0]["instructions"]
    assert len({int(each["address"], 16) - each["offset"] for each in instructions}) == 1
    assert sum(each["self_samples"] for each in instructions) == hottest["self_samples"]


def test_hidden_kernel_time_is_told(ws):
    if paranoid() < 2:
        pytest.skip("perf_event_paranoid hides nothing")
    build(ws, "kernel_work.c", "work")
    ws.become_nobody()
    ws.record("./work", 100)
    report = ws.json("report")
    assert report["hidden_kernel_ns"] > 0
    assert "[kernel]" not in {row["dso"] for row in report["rows"]}
    assert "in the kernel, which is hidden" in ws.tr("report").stdout
    assert "only in the kernel" in ws.record("-e", "cs", "true").stderr
    assert "perf_event_paranoid" in ws.tr("record", "-e", "cpu-clock:k", "true", status=125).stderr


def test_ordinary_user_needs_no_locked_memory(ws):
    ws.program("shares.c", "shares")
    # The kernel's free allowance is a user's, and other tests may be spending nobody's.
    ws.become_nobody(uid=64321)
    ws.record("./shares", 30, preexec_fn=limit(resource.RLIMIT_MEMLOCK, 0))
    assert "main" in ws.rows()


def test_refusal_gives_cause_and_remedy_if_perf_is_insisted_on(ws):
    build(ws, "refuse.c", "refuse")
    result = ws.run("./refuse", ws.trtool, "record", "touch", "ran", status=125)
    assert "seccomp" in result.stderr and "--cap-add PERFMON" in result.stderr
    assert not (ws / "ran").exists() and not (ws / "tr.dat").exists()


@pytest.mark.parametrize("error", ["ENODEV", "ENOENT", "EOPNOTSUPP", "EINVAL"])
def test_a_sandbox_without_perf_events_gets_the_agent(ws, one_cpu, error):
    if os.uname().machine != "x86_64":
        pytest.skip("tr samples with ptrace only on x86-64")
    del ws.env["TR_SAMPLER"]
    build(ws, "refuse.c", "refuse", f"-DERROR={error}")
    ws.program("shares.c", "shares")
    assert "agent" in ws.run("./refuse", ws.trtool, "record", "./shares", 200).stderr
    assert "main" in ws.rows()


def test_gvisor(ws):
    need_root()
    need("runsc")
    sandbox = ["runsc", f"--root={ws / 'state'}", "--network=none", "--ignore-cgroups", "do"]
    if SANITIZED:
        pytest.skip("gVisor does not run a sanitized build")
    del ws.env["TR_SAMPLER"]
    ws.program("shares.c", "shares")
    build(ws, "naps.c", "naps")
    # Its CPU clocks move in steps that the program takes for stalls, so this runs far longer.
    script = 'echo; "$0" record ./naps && "$0" record ./shares 30 && "$0" report --format folded'
    result = ws.run(*sandbox, "sh", "-c", script, ws.trtool, status=None)
    if not result.stdout:
        pytest.skip("gVisor does not run here")
    assert re.search(r"^shares;_start;.*main;.*sixty", result.stdout, re.M), result.stderr
    assert "\n0 broken\n" in result.stdout and "agent" in result.stderr


def test_input_and_output_pass_through(ws):
    result = ws.record("-q", "sh", "-c", "cat; echo err >&2; exit 7", input="in\n", status=7)
    assert (result.stdout, result.stderr) == ("in\n", "err\n")


def test_command_inherits_nothing_of_ours(ws):
    def prepare():
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
        resource.setrlimit(resource.RLIMIT_NOFILE, (99, 999))

    for command in [
        ["grep", "-Eh", "^Sig(Blk|Ign)|open files", "/proc/self/status", "/proc/self/limits"],
        ["ls", "/proc/self/fd"],
        ["nice"],
        ["env"],
    ]:
        recorded = ws.record("--repeat", 2, *command, preexec_fn=prepare).stdout
        assert recorded == 2 * ws.run(*command, preexec_fn=prepare).stdout


@pytest.mark.parametrize(
    "argv, status",
    [(["./absent"], 127), (["./home"], 126), (["sh", "-c", "kill -KILL $$"], 137), (["false"], 1)],
)
def test_exit_status(ws, argv, status):
    ws.record(*argv, status=status)
    assert (ws / "tr.dat").exists() == (status not in [126, 127])


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1])
def test_signal_to_the_recorder_reaches_the_command(ws, number):
    def prepare():
        signal.signal(number, signal.SIG_DFL)

    ws.record("true")
    with started(ws, ws.trtool, "record", "cat", **PIPES, preexec_fn=prepare) as recorder:
        print(file=recorder.stdin, flush=True)
        recorder.stdout.readline()
        recorder.send_signal(number)
        assert recorder.wait(60) == 128 + number
    assert ws.json("info")["complete"]


def test_hangup_under_nohup_does_not_end_the_runs(ws):
    script = "echo run; kill -HUP $PPID"
    result = ws.record(
        *["--repeat", 3, "sh", "-c", script],
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN),
    )
    assert result.stdout == 3 * "run\n"


def test_ctrl_c_ends_all_runs_with_a_whole_file(ws):
    def take_terminal():
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        os.setsid()
        fcntl.ioctl(0, termios.TIOCSCTTY, 0)

    master, slave = os.openpty()
    how = {"stdin": slave, "stdout": subprocess.PIPE, "preexec_fn": take_terminal}
    ws.record("true")
    with started(ws, ws.trtool, "record", "--repeat", 3, "cat", **how) as recorder:
        os.write(master, b"\n")
        recorder.stdout.readline()
        os.write(master, b"\x03")
        assert recorder.wait(60) == 130 and recorder.stdout.read() == b""
    os.close(master)
    os.close(slave)
    assert ws.json("info")["complete"]


def limit(kind, value):
    return lambda: resource.setrlimit(kind, (value, value))


def test_failed_write_is_told_and_the_command_goes_on(ws):
    argv = [ws.trtool, "record", "-o", "/dev/full", "cat"]
    with started(ws, *argv, **PIPES, stderr=subprocess.PIPE) as recorder:
        assert any("the command goes on" in line for line in recorder.stderr)
        echoed, said = recorder.communicate("done\n")
    assert (recorder.returncode, echoed) == (125, "done\n")
    assert "/dev/full" in said and "No space left" in said


def test_trace_that_outgrows_its_limit_is_readable_and_unfinished(ws):
    build_service(ws)
    argv = [ws.trtool, "record", "--no-store", "./service"]
    with service(ws, *argv, stderr=subprocess.PIPE) as recorder:
        recorder.ask("work 20")
        wait_until(lambda: "in_main" in ws.tr("report", status=None).stdout)
        resource.prlimit(recorder.pid, resource.RLIMIT_FSIZE, [(ws / "tr.dat").stat().st_size] * 2)
        recorder.ask("work 20")
        assert "File too large" in recorder.communicate()[1] and recorder.returncode == 125
    assert "unfinished" in ws.tr("report").stdout and "in_main" in ws.rows()


def test_closed_pipe_is_an_error_and_not_a_signal(ws):
    reader, writer = os.pipe()
    os.close(reader)
    assert "Broken pipe" in ws.record("-o", "-", "true", stdout=writer, status=125).stderr
    os.close(writer)


def record_plugins(ws, mode, *flags):
    """Checks that the plugins shared an address, and that neither was given the other's name."""
    build(ws, "host.c", "host", "-ldl")
    build_plugins(ws)
    result = ws.record(*flags, "./host", mode)
    assert len(set(result.stdout.split())) == 1
    for frames, _ in ws.stacks():
        for name in {"alpha", "omega"}.intersection(frames):
            assert frames[frames.index(name) - 1] == f"call_{name}", frames
    return result.stderr


def test_range_reused_by_dlopen(ws):
    record_plugins(ws, "turns")
    rows = ws.rows()
    for name in ["alpha", "omega"]:
        assert rows[name]["dso"] == f"{name}.so"


def test_lost_samples_are_counted(ws, one_cpu):
    closing = record_plugins(ws, "stall", "-F", 2000)
    info = ws.json("info")
    assert info["lost"] and f"{info['lost']:,} lost" in closing
    assert (info["samples"] + info["lost"]) * 500_000 <= info["duration_ns"]
    assert f"{info['lost']:,} samples of cpu-clock" in ws.tr("report").stdout
    losses = [event for event in ws.events("--show-lost-events") if "fields" in event]
    assert sum(event["fields"]["count"] for event in losses) == info["lost"]


def test_lost_mappings_give_unknown_frames_and_then_recover(ws):
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("this needs two CPUs")
    assert "task records lost" in record_plugins(ws, "flood", "--call-graph", "dwarf,4096")
    assert "of mappings and tasks lost" in ws.tr("report").stdout
    rows = ws.rows()
    assert rows["afterward"]["self_samples"] > 0
    assert "[unknown]" in {row["dso"] for row in rows.values()}


@pytest.mark.parametrize("sampler", ["agent", "ptrace"])
def test_started_as_an_argument_of_the_loader(ws, sampler):
    loader = "/lib64/ld-linux-x86-64.so.2"
    need(loader)
    ws.program("shares.c", "shares")
    ws.run(loader, ws.trtool, "record", "./shares", 200, env={"TR_SAMPLER": sampler})
    assert "sixty" in ws.rows()
