"""The event latency, chains of wake-ups and the critical path, on traces with known answers."""

import json
import re

import pytest
from trace_builder import KERNEL_DENIED, MS, Trace

UNSAMPLED = "[not sampled]"


def latency(ws, *argv):
    """Milliseconds by innermost function."""
    sums = {}
    for stack, count in ws.stacks("--event", "latency", *argv):
        sums[stack[-1]] = sums.get(stack[-1], 0) + count / 1000
    return sums


def phases(start=0, run=0, trace=None, serial=1000, **how):
    """Works alone, then in two threads for a second, and then joins one that sleeps for 500 ms."""
    t = (trace or Trace(**how)).thread(7).start(start, run)
    has_waits, has_causes = "off-cpu" in t.events, how.get("causes")

    def wait(stack, ms, tid=0, kind="thread"):
        causes = dict(waker=t.waker(tid=tid, kind=kind)) if has_causes else {}
        return t.wait(stack, ms, **causes) if has_waits else t.skip(ms)

    t.work("serial", serial)
    for tid in 8, 9:
        t.at(start + serial).thread(7).fork(tid).work("parallel", 1000).exit()
    t.at(start + serial).thread(7)
    wait("join", 1000, 9)
    t.fork(10)
    wait("nap", 500, kind="timer").exit()
    t.skip(-500).thread(7)
    return wait("rejoin", 500, 10).end()


def add_bystanders(t, ms, **how):
    """A watchdog, a worker that has no work, and a ticker, whose sleeps all end before others'."""
    timer = dict(waker=t.waker(kind="timer")) if how.get("causes") else {}
    t.at(0).thread(20).wait("watchdog", ms, slices=2 if timer else 1)
    t.at(0).thread(21).wait("idle", ms)
    t.at(0).thread(22).wait("tick", 7, **timer)
    for _ in range(ms // 20 - 1):
        t.skip(0.000_01).wait("tick", 20 - 0.000_01, **timer)
    return t


@pytest.mark.parametrize("how", [dict(causes=True), dict(waits=True)])
def test_a_serial_step_outweighs_parallel_work_and_a_sleep_its_join(ws, how):
    phases(**how).save(ws)
    assert latency(ws) == dict(serial=1000, parallel=1000, nap=500)
    report = ws.json("report", "--event", "latency")
    assert (report["event"], report["unit"], report["weight"]) == ("latency", "ns", 2500 * MS)
    assert "# 2.00 s running (80.0%), 500 ms blocked (20.0%)\n" in text(ws, "--event", "latency")


def text(ws, *argv):
    return ws.tr("report", *argv).stdout


@pytest.mark.parametrize("how", [dict(causes=True), dict(waits=True)])
def test_threads_that_hold_nothing_up_get_nothing(ws, how):
    add_bystanders(phases(**how), 2500, **how).save(ws)
    found = {name: round(ms) for name, ms in latency(ws).items() if ms > 0.5}
    assert found == dict(serial=1000, parallel=1000, nap=500)


def test_with_no_waits_the_time_between_samples_is_shown(ws):
    phases().save(ws)
    assert latency(ws) == {"serial": 1000, "parallel": 1000, UNSAMPLED: 500}
    assert "nothing was sampled for 500 ms" in text(ws, "--event", "latency")


def test_threads_that_take_turns_between_samples_leave_no_gap(ws):
    t = Trace().start()
    for tid, function in (8, "ping"), (9, "pong"):
        t.at(0).thread(7).fork(tid)
        for _ in range(100):
            t.skip(2).sample(function)
    t.end().save(ws)
    assert latency(ws) == dict(ping=100, pong=100)


def test_a_thread_that_is_ready_does_not_run(ws):
    t = Trace(waits=True).start().work("busy", 100).wait("busy", 50, "cpu-wait")
    t.at(0).thread(8).wait("starved", 150, "cpu-wait").end().save(ws)
    assert latency(ws) == dict(busy=125, starved=25)


def test_a_preempted_thread_with_no_stack_is_where_it_ran(ws):
    Trace(waits=True).start().work("busy", 10).wait([], 30, "cpu-wait").end().save(ws)
    assert ws.stacks("--event", "latency") == [(["app", "main", "busy"], 40_000)]


def test_hidden_kernel_time_runs_and_is_shown(ws):
    t = Trace(waits=True, flags=KERNEL_DENIED).start().work("parse", 100).skip(200)
    t.work("parse", 100).at(0).thread(8).work("other", 400).end().save(ws)
    assert latency(ws) == {"parse": 100, "other": 200, UNSAMPLED: 100}


def test_a_sample_stands_for_the_running_between_short_waits(ws):
    t = Trace(waits=True).start()
    for _ in range(10):
        for _ in range(4):
            t.wait("poll", 2).skip(0.25)
        t.sample("handle")
    t.end().save(ws)
    assert latency(ws) == dict(poll=80, handle=10)


def test_without_a_command_the_disk_comes_before_a_timer_and_an_idle_socket(ws):
    t = Trace(causes=True).thread(7, pid=7)
    t.wait("accept", 100, waker=t.waker(kind="network")).work("serve", 1)
    t.at(0).thread(8).wait("housekeep", 30, waker=t.waker(kind="timer")).work("serve", 1)
    t.at(0).thread(9).work("serve", 1).wait("sync", 89, waker=t.waker(kind="disk")).work(
        "serve", 10
    )
    t.save(ws)
    assert latency(ws) == dict(sync=88, serve=12)


def test_each_run_and_each_host_is_a_timeline_of_its_own(ws):
    phases(3000, 1, phases(waits=True)).save(ws, "here.dat")
    assert latency(ws, "-i", "here.dat") == dict(serial=2000, parallel=2000, nap=1000)
    phases(waits=True, host="there").save(ws, "there.dat")
    ws.tr("merge", "here.dat", "there.dat", "-o", "tr.dat")
    assert latency(ws) == dict(serial=3000, parallel=3000, nap=1500)
    assert latency(ws, "--host", "there") == dict(serial=1000, parallel=1000, nap=500)


def test_filters_narrow_the_timeline(ws):
    phases(causes=True).save(ws)
    assert latency(ws, "--time", "1.5s,2.2s") == pytest.approx(dict(parallel=500, nap=200), abs=1)
    assert latency(ws, "--tid", 8) == dict(parallel=1000)
    assert latency(ws, "--tid", 7) == dict(serial=1000, join=1000, rejoin=500)


def requests(**how):
    t = Trace(**how).start()
    for _ in range(3):
        t.work("between", 10)
        with t.span("db:query"):
            t.skip(0.5).work("plan", 20).skip(0.5)
            if how:
                t.wait("fetch", 30, waker=t.waker(tid=8))
            else:
                t.skip(30)
        t.skip(0.5)
    return t.end().at(0).thread(8, "helper").work("load", 200)


def test_spans_are_all_the_time_that_counts(ws):
    requests(causes=True).save(ws)
    found = latency(ws, "--span", "db:query")
    assert (sum(found.values()), found["fetch"]) == (153, 90)
    assert found["plan"] >= 60 and "load" not in found and "between" not in found
    requests().save(ws)
    found = latency(ws, "--span", "db:query")
    assert sum(found.values()) == 153 and 60 <= found["plan"] <= 63 and len(found) == 2


def test_every_view_has_the_shares(ws):
    phases(causes=True).save(ws)
    assert re.search(
        r"40.00% +40.00% +parallel|40.00% +40.00% .*- parallel",
        text(ws, "--event", "latency", "-g"),
    )
    assert ",1000000000,1000000000\n" in text(ws, "--event", "latency", "--format", "csv")
    assert sum(event["weight"] for event in ws.events("--event", "latency")) == 2500 * MS
    for form in "svg", "html", "pprof", "chrome", "speedscope":
        ws.tr("export", "--event", "latency", "--format", form, "-o", form)
    profiles = json.loads((ws / "speedscope").read_text())["profiles"]
    assert [each["endValue"] // MS for each in profiles] == [2500, 1000, 500, 500, 500]
    assert "latency" in ws.tr("annotate", "--event", "latency", "serial").stdout


def test_diff_compares_latency(ws):
    phases(causes=True).save(ws, "old.dat")
    phases(causes=True, serial=2000).save(ws, "new.dat")
    lines = ws.tr("diff", "--event", "latency", "old.dat", "new.dat").stdout.splitlines()
    assert any(re.search(r"1\.00 s +2\.00 s.*serial", line) for line in lines), lines


def test_it_needs_a_clock(ws):
    Trace(event="page-faults", unit=0).start().sample("touch").end().save(ws)
    said = ws.tr("report", "--event", "latency", status=None)
    assert said.returncode and "record with -e cpu-clock" in said.stderr


# Chains


def chains(ws, *argv):
    lines = text(ws, "--sort", "waker", "-g", *argv).splitlines()
    return [line[9:].strip() for line in lines if re.match(r" *[\d.]+%", line)]


def relay():
    t = Trace(causes=True).start().fork(8, "server", pid=8).work("parse", 100)
    t.fork(9, "helper", pid=9).wait("nap", 300, waker=t.waker(kind="timer")).exit()
    t.at(100).thread(8, "server", pid=8).wait("reap", 300, waker=t.waker(tid=9, pid=9)).exit()
    t.at(0).thread(7, "app", pid=7)
    return t.wait("ask", 400, waker=t.waker(tid=8, pid=8), lock=t.lock("pipe", "pipe 5"), slices=4)


RELAY = [
    "400 ms  ask waits on pipe 5  app",
    "300 ms  |- reap waits  server",
    "300 ms  |  `- nap waits  helper",
    "300 ms  |     `- [timer]",
    "100 ms  `- parse runs  server",
]


def test_a_chain_crosses_processes_and_ends_in_a_timer(ws):
    relay().end().save(ws)
    assert chains(ws)[:5] == RELAY and len(chains(ws)) == 10
    assert chains(ws, "--percent-limit", 35) == RELAY[:1]


def test_a_filter_chooses_the_waits_and_not_their_wakers(ws):
    relay().end().save(ws)
    assert chains(ws, "--pid", 7) == chains(ws, "--symbol", "ask") == RELAY
    requests(causes=True).save(ws)
    assert chains(ws, "--span", "db:query") == [
        "90.0 ms  fetch waits  app",
        "90.0 ms  `- load runs  helper",
    ]


def test_work_that_is_spread_over_small_functions_is_one_line(ws):
    t = Trace(causes=True).start().fork(8, "cc1", pid=8).work("parse", 100)
    for i in range(300):
        t.work(f"pass{i}", 1)
    t.exit().at(0).thread(7, "app", pid=7)
    t.wait("reap", 400, waker=t.waker(tid=8, pid=8), lock=t.lock("child", "child process"))
    t.end().save(ws)
    assert chains(ws) == [
        "400 ms  reap waits for a child  app",
        "300 ms  |- [other code] runs  cc1",
        "100 ms  `- parse runs  cc1",
    ]


def test_a_convoy_leads_to_those_who_held_the_lock(ws):
    t = Trace(causes=True).start().work("hold", 10)
    for i in range(1, 4):
        t.at(0).thread(7 + i).wait("take", 10 * i, waker=t.waker(tid=6 + i)).work("hold", 10)
    t.end().save(ws)
    assert chains(ws) == ["60.0 ms  take waits  app", "60.0 ms  `- hold runs  app"]


@pytest.mark.parametrize("second_ms", [100, 120])
def test_a_cycle_of_wakers_ends(ws, second_ms):
    t = Trace(causes=True).start().wait("ping", 100, waker=Trace().waker(tid=8))
    t.at(0).thread(8).wait("pong", second_ms, waker=t.waker(tid=7)).end().save(ws)
    assert 4 <= len(chains(ws)) <= 100
    assert sum(latency(ws).values()) == second_ms


def test_a_waker_that_was_not_recorded_is_marked_as_a_guess(ws):
    phases(waits=True).save(ws)
    assert chains(ws)[:4] == [
        "1.00 s  join waits  app",
        "1.00 s  `- ? parallel runs  app",
        "500 ms  nap waits  app",
        "500 ms  `- [unknown]",
    ]


# The critical path


def path(ws, *argv):
    lines = text(ws, *argv).partition("# The critical path")[2].splitlines()
    return [re.split(r"  +", line.strip())[1:] for line in lines if re.match(r" *[\d.]+%", line)]


def job(t, pid, start, ms, parent=7):
    t.at(start).thread(parent, "make", pid=parent).fork(pid, "cc", pid=pid, command=f"cc {pid}.c")
    return t.work("compile", ms).exit()


def build(**how):
    """Two jobs at a time, and then a link."""
    t = Trace(**how).start().rename("make", True, "make -j2")
    jobs = [(11, 0, 100), (12, 0, 300), (13, 100, 100), (14, 200, 500), (15, 300, 100)]
    for fields in [*jobs, (16, 700, 50)]:
        job(t, *fields)
    t.at(0).thread(7, "make", pid=7)
    for pid, ms in (11, 100), (13, 100), (12, 100), (15, 100), (14, 300), (16, 50):
        waker = t.waker(tid=pid, pid=pid, kind="child") if how.get("causes") else None
        t.wait("reap", ms, waker=waker) if how else t.skip(ms)
    return t.exit().end()


@pytest.mark.parametrize("how", [{}, dict(waits=True), dict(causes=True)])
def test_the_critical_path_of_a_build(ws, how):
    build(**how).save(ws)
    steps = [
        ["0 s", "100 ms", "cc 11.c"],
        ["100 ms", "100 ms", "cc 13.c"],
        ["200 ms", "500 ms", "cc 14.c"],
        ["700 ms", "50.0 ms", "cc 16.c"],
    ]
    assert path(ws) == path(ws, "--event", "latency") == path(ws, "--sort", "command") == steps


def test_a_job_may_wait_for_the_slot_of_another_makes(ws):
    t = Trace().start().rename("make", True, "make")
    for pid in 8, 9:
        t.at(0).thread(7, pid=7).fork(pid, "make", pid=pid, command=f"make -C {pid}")
    job(t, 11, 0, 300, parent=8).thread(8, pid=8).exit()
    job(t, 12, 301, 200, parent=9).thread(9, pid=9).exit().thread(7, pid=7).exit().end().save(ws)
    assert [step[2] for step in path(ws) if "cc" in step[2]] == ["cc 11.c", "cc 12.c"]


@pytest.mark.parametrize("is_on_pipe", [False, True])
def test_a_sleep_that_was_not_looked_at_did_not_wait_for_a_stranger(ws, is_on_pipe):
    t = Trace(causes=True).start().rename("make", True, "make")
    job(t, 11, 0, 99)
    t.at(0).thread(7, "make", pid=7).fork(12, "cc", pid=12, command="cc 12.c")
    t.wait("pause", 100, lock=t.lock("pipe", "pipe 1") if is_on_pipe else None)
    t.work("compile", 100).exit().at(0).thread(7, "make", pid=7)
    child = t.waker(tid=12, pid=12, kind="child")
    t.wait("reap", 200, waker=child, lock=t.lock("child", "child process"))
    t.work("finish", 10).exit().end().save(ws)
    commands = [step[2] for step in path(ws, "--event", "latency")]
    assert commands == ["cc 11.c"] * is_on_pipe + ["cc 12.c", "make"]


def test_one_process_has_no_path_nor_one_that_never_waited_for_its_child(ws):
    phases(causes=True).save(ws)
    assert "critical" not in text(ws) + text(ws, "--event", "latency")
    job(Trace().start(), 11, 10, 200).at(0).thread(7, pid=7).work("busy", 400).exit().end().save(ws)
    assert "critical" not in text(ws)


@pytest.mark.parametrize("other_start, is_shown", [(0, False), (20, True), (1010, True)])
def test_a_script_that_only_starts_one_program_has_no_path(ws, other_start, is_shown):
    t = Trace().start().rename("sh", True, "sh run")
    job(job(t, 11, other_start, 5), 12, 10, 1000).at(1020).thread(7, pid=7).exit().end().save(ws)
    assert bool(path(ws)) == is_shown and path(ws, "--sort", "command")


def test_the_plain_report_has_only_the_largest_steps(ws):
    t = Trace().start()
    for i in range(20):
        job(t, 11 + i, sum(range(10, 10 + i)), 10 + i)
    t.thread(7, pid=7).exit().end().save(ws)
    assert [step[2] for step in path(ws)] == [f"cc {pid}.c" for pid in range(26, 31)]
    assert "# and 255 ms in 15 more" in text(ws) and len(path(ws, "--event", "latency")) == 20


def test_a_server_that_only_forks_has_a_path_when_it_is_asked_for(ws):
    t = Trace().start().rename("server", True, "server")
    t.record("fork", t.now, 8, 8, 7, 7).thread(8, pid=8).work("serve", 100).exit()
    t.thread(7, pid=7).work("stop", 10).exit().end().save(ws)
    assert not path(ws)
    assert [step[1] for step in path(ws, "--event", "latency")] == ["100 ms", "10.0 ms"]


def test_thousands_of_waits_behind_one_busy_thread(ws):
    t = Trace(causes=True).start()
    for _ in range(5000):
        t.work("step", 1).wait("pause", 1, waker=t.waker(kind="timer"))
    for tid in range(100, 2100):
        t.at(0).thread(tid).wait("idle", 10_000, waker=t.waker(tid=7))
    t.end().save(ws)
    assert latency(ws) == dict(step=5000, pause=5000)
    assert [line.split("  ")[0] for line in chains(ws)] == ["20000 s"] + ["10000 s"] * 3


def test_a_servers_main_loop_gives_way_to_its_workers_disk(ws):
    t = Trace(causes=True).start()
    t.wait("listen", 100, waker=t.waker(kind="timer"), lock=t.lock("socket", "TCP")).work("stop", 1)
    t.at(0).thread(8).wait("sync", 90, waker=t.waker(kind="disk")).work("serve", 10)
    t.at(101).end().save(ws)
    assert latency(ws) == dict(sync=90, serve=10, stop=1)


def test_a_waker_that_has_no_cpu_is_shown_where_it_stands(ws):
    t = Trace(causes=True).start().wait("hold", 30, "cpu-wait").wait([], 20, "cpu-wait")
    t.at(0).thread(8).wait("take", 50, waker=t.waker(tid=7)).end().save(ws)
    assert chains(ws)[1:] == [
        "30.0 ms  |- hold waits for a CPU  app",
        "20.0 ms  `- waits for a CPU  app",
    ]


def test_the_browser_shows_it_alone(ws, terminal):
    phases(causes=True).save(ws)
    screen = terminal.start(ws.trtool, "report", "--tui", "--event", "latency").until("q quit")
    assert re.search(r"20.00% +20.00% +500 ms .* nap", screen)
    terminal.until("Latency is shown alone", "e")
