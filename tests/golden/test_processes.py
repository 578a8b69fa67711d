"""A tree of processes: `--sort command`, and its lanes in Chrome's trace."""

import csv
import json

import pytest
from process_tree import CC1, build, many
from trace_builder import MS, Trace


def commands(ws, *argv):
    return {row["command"]: row for row in ws.json("report", "--sort", "command", *argv)["rows"]}


def times(row):
    return tuple(row[key] / MS for key in ["start_ns", "duration_ns", "cpu_ns"])


def lines(ws, *argv):
    text = ws.tr("report", "--sort", "command", *argv).stdout
    return text[text.index("Duration") :].split("\n\n")[0].splitlines()[1:]


def chrome(ws, *argv):
    return json.loads(ws.tr("export", "--format", "chrome", "-o", "-", *argv).stdout)["traceEvents"]


def test_each_command_has_its_start_duration_and_cpu_time(ws):
    build().save(ws)
    rows = commands(ws)
    assert [(name, times(row)) for name, row in rows.items()] == [
        (CC1, (20, 300, 300)),
        ("make -j2", (0, 400, 10)),
        ("gcc ... slow.c", (10, 320, 0)),
        ("sleep ...", (15, 80, 0)),
    ]
    assert rows[CC1]["self_samples"] == 300 and rows["sleep ..."]["self_samples"] == 0
    assert [(each["pid"], each["parent_pid"]) for each in rows[CC1]["processes"]] == [(9, 8)]
    assert [times(each) for each in rows["sleep ..."]["processes"]] == [(15, 50, 0), (45, 50, 0)]


def test_the_table(ws):
    build().save(ws)
    first, *_, last = (line.split() for line in lines(ws))
    assert first == "96.77% 300 0.020 s 300 ms 300 ms 1 cc1 ... slow.c ... /tmp/cc1234.s".split()
    assert last == "0.00% 0 0.015 s 80.0 ms - 2 sleep ...".split()
    assert lines(ws, "--percent-limit", 50)[-1] == "# and 3 more under 50%"


def test_filters_choose_processes_with_and_without_samples(ws):
    build().save(ws)
    assert list(commands(ws, "--pid", "9,10")) == [CC1, "sleep ..."]
    assert list(commands(ws, "--comms", "gcc")) == ["gcc ... slow.c"]
    late = commands(ws, "--time", "220ms,400ms")
    assert "sleep ..." not in late and times(late[CC1])[:2] == (20, 300)
    assert late[CC1]["cpu_ns"] == late[CC1]["self_weight"] < 110 * MS


def test_a_trace_with_no_sample_still_lists_them(ws):
    Trace().start().rename("true", True, "true x").skip(5).exit().end().save(ws)
    assert lines(ws)[0].endswith("1  true x")


def test_a_pid_is_used_again_and_a_process_execs_twice_or_never(ws):
    trace = Trace().start().rename("sh", True, "sh run")
    trace.at(10).fork(8, "env", pid=8, command="env ...").skip(5)
    trace.rename("one", True, "one").work("f", 20).exit()
    trace.thread(7, "sh", pid=7).at(50).fork(8, "two", pid=8, command="two").work("f", 30).exit()
    trace.at(100).record("fork", trace.now, 9, 9, 7, 7).thread(9, "sh", pid=9, command="sh run")
    trace.work("f", 10).exit().thread(7, "sh", pid=7).at(120).exit().end().save(ws)
    rows = commands(ws)
    assert {name: [times(life) for life in row["processes"]] for name, row in rows.items()} == {
        "sh run": [(0, 120, 0), (100, 10, 10)],
        "env ...": [(10, 5, 0)],
        "one": [(15, 20, 20)],
        "two": [(50, 30, 30)],
    }


def test_a_process_lasts_until_its_last_thread_ends(ws):
    trace = Trace().start().rename("app", True, "app").fork(8, "worker")
    trace.thread(7, "app").at(10).exit().thread(8, "worker").work("f", 40).exit()
    trace.at(90).end().save(ws)
    assert times(commands(ws)["app"]) == (0, 50, 40)


@pytest.mark.parametrize("lost, expected", [(0, (0, 100, 21)), (1, (40, 20, 21))])
def test_with_no_fork_or_exit_it_lived_throughout_unless_records_were_lost(ws, lost, expected):
    trace = Trace().start().thread(8, "server", pid=8, command="server a.conf").at(39).work("f", 21)
    trace.record("loss", trace.now, 1, 0, lost).at(100).end().save(ws)
    assert times(commands(ws)["server a.conf"]) == expected


def test_runs_and_hosts_are_kept_apart(ws):
    build().save(ws, "a.dat")
    build(host="there").save(ws, "b.dat")
    lives = commands(ws, "a.dat", "b.dat")[CC1]["processes"]
    assert [(life["run"], life["cpu_ns"]) for life in lives] == [(0, 300 * MS), (1, 300 * MS)]


@pytest.mark.parametrize(
    "command, shown",
    [
        ("/usr/bin/cc -c src/a.c", "cc -c src/a.c"),
        ("cc " + "-Dsome=thing " * 9 + "src/a.c -dumpbase a.c", "cc ... src/a.c ..."),
        (f"as /{'long/' * 20}a.s 'x/y z'", "as a.s 'x/y z'"),
        ("./ld " + "é" * 50, "./ld " + "é" * 32 + "..."),
    ],
)
def test_long_commands_are_shortened_in_text_only(ws, command, shown):
    Trace().start().rename("app", True, command).work("f", 5).end().save(ws)
    assert lines(ws)[0].endswith(f"1  {shown}") and list(commands(ws)) == [command]


def test_commands_stay_text(ws):
    Trace().start().rename("app", True, '=cmd,"x"\x1b[2J\n').work("f", 5).exit().end().save(ws)
    assert lines(ws)[0].endswith('=cmd,"x"\\x1b[2J\\x0a')
    text = ws.tr("report", "--sort", "command", "--format", "csv").stdout
    (row,) = csv.DictReader(text.splitlines())
    assert row["command"] == '\'=cmd,"x"\\x1b[2J\\x0a'
    assert [row[key] for key in ["start_ns", "duration_ns", "cpu_ns", "processes"]] == [
        *("0", "5000000", "5000000", "1")
    ]


def test_chrome_has_a_lane_for_each_process(ws):
    build().save(ws)
    events = chrome(ws)
    names = {e["pid"]: e["args"]["name"] for e in events if e.get("name") == "process_name"}
    assert len(names) == 5 and names[9] == "cc1 ... slow.c ... /tmp/cc1234.s"
    lives = {e["pid"]: e for e in events if e.get("cat") == "process" and e["dur"]}
    assert (lives[9]["ts"], lives[9]["dur"]) == (20_000, 300_000)
    assert lives[9]["args"] == {"command": CC1, "cpu_ns": 300 * MS, "parent_pid": 8}
    assert lives[11]["name"] == "sleep ..."
    assert {e["pid"] for e in chrome(ws, "--comms", "sleep")} == {10, 11}


def test_chrome_has_waits_with_arrows_from_their_wakers(ws):
    trace = Trace(waits=True, causes=True).start().work("f", 10)
    trace.wait("lookup", 40, waker=trace.waker("snapshot", 8), lock=trace.lock("file", "/a.db"))
    trace.wait("nap", 5, waker=trace.waker(kind="timer")).end().save(ws)
    events = chrome(ws)
    first, second = (e for e in events if e.get("cat") == "wait")
    assert (first["ts"], first["dur"], second["name"]) == (10_000, 40_000, "[timer]")
    assert first["args"]["waker"] == "snapshot" and "/a.db" in first["args"]["lock"]
    out, back = (e for e in events if "bind_id" in e)
    assert out["flow_out"] and back["flow_in"] and out["bind_id"] == back["bind_id"]
    assert (out["tid"] - back["tid"], back["tid"], out["ts"]) == (1, first["tid"], 50_000)


def test_ten_thousand_processes(ws):
    many(10_000).save(ws)
    assert len(commands(ws)) == 10_001
    assert sum(event.get("name") == "process_name" for event in chrome(ws)) == 10_001


def test_samples_find_their_process_among_many_of_one_pid(ws):
    many(1000, pids=1).save(ws)
    rows = commands(ws)
    for number in range(1000):
        assert [times(life) for life in rows[f"cat {number}.txt"]["processes"]] == [(number, 1, 1)]
