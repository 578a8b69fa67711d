"""Recording markers: choosing them, their actions and triggers, and reading them as they come."""

import contextlib
import json
import os
import select
import shutil
import signal
import socket
import subprocess
from collections import Counter

import pytest
from marking import compile_marked
from workspace import PROGRAMS

SHOP = {"shop:order", "shop:pay", "shop:stock"}


@pytest.fixture(scope="module")
def program(module_ws):
    return compile_marked(module_ws, "mark_reading/shop.c", "shop", "-g")


@pytest.fixture
def shop(ws, program):
    shutil.copy(program, ws.path)
    return ws


def names(events):
    return {event["event"] for event in events}


def test_events_are_chosen_by_name_glob_and_list(shop):
    for options, expected in [
        (["-e", "shop:*"], SHOP),
        (["-e", "*:o????,door:close"], {"shop:order", "door:close"}),
        (["-e", "door:open", "-e", "door:*"], {"door:open", "door:close"}),
        (["-e", "migrations:run"], {"migrations:run"}),
    ]:
        shop.record(*options, "./shop", 1, 0)
        assert names(shop.events()) == expected
    assert "no marker that matches no:*" in shop.record("-e", "no:*", "./shop", 1, 0).stderr
    assert "no marker was hit" in shop.tr("report", status=2).stderr


def test_actions(shop):
    events = "shop:order/stack,read=page-faults,cs/,shop:stock/read=faults/,door:open"
    shop.record("-e", events, "./shop", 3, 0)
    (shop / "shop").unlink()
    opened, order, stock, *_ = shop.events()
    assert order["stack"][:2] == ["serve", "main"]
    assert list(order["counters"]) == ["page-faults", "context-switches"]
    assert 0 < order["counters"]["page-faults"] <= stock["counters"]["page-faults"]
    assert order["args"] == [0, 0, "ann"]
    assert "stack" not in stock and "counters" not in opened
    [(stack, count)] = shop.stacks("--event", "shop:order")
    assert (stack[-2:], count) == (["main", "serve"], 3)


def test_marks_and_samples_are_on_one_clock(shop):
    shop.record("-e", "cpu-clock,door:*", "./shop", 1, 15)
    events = shop.events()
    times = [event["time_ns"] for event in events]
    assert times == sorted(times)
    phases = iter(["prepare", "serve", "sweep"])
    phase, seen = next(phases), set()
    for event in events:
        if event["event"] != "cpu-clock":
            phase = next(phases)
        elif event["stack"][0] in ("prepare", "serve", "sweep"):
            assert event["stack"][0] == phase
            seen.add(phase)
    assert len(seen) == 3


def test_markers_alone_need_no_perf_events(shop):
    shop.compile(PROGRAMS / "record/refuse.c", "refuse")
    record = ["./refuse", shop.trtool, "record", "-e"]
    shop.run(*record, "cpu-clock", "./shop", 1, 0, status=125)
    shop.run(*record, "shop:order/read=page-faults/", "./shop", 2, 0)
    assert [event["counters"]["page-faults"] > 0 for event in shop.events()] == [True, True]


def test_triggers_switch_samples_and_markers_in_each_run(shop):
    triggers = ["--start-on", "door:open", "--stop-on", "door:close"]
    shop.record("-e", "cpu-clock,*:*", *triggers, "--repeat", 2, "./shop", 1, 15)
    for run in (0, 1):
        events = [event for event in shop.events() if event["run"] == run]
        assert (events[0]["event"], events[-1]["event"]) == ("door:open", "door:close")
        assert names(events[1:-1]) == SHOP | {"cpu-clock"}
    assert {"prepare", "serve", "sweep"} & set(shop.rows()) == {"serve"}
    assert "switched on and off" in shop.tr("report").stdout

    shop.record("--stop-on", "door:open", "./shop", 1, 15)
    assert {"prepare", "serve", "sweep"} & set(shop.rows()) == {"prepare"}


def test_repeat_keeps_the_runs_apart(shop):
    shop.record("-e", "shop:order", "--repeat", 3, "--warmup", 1, "./shop", 2, 0)
    assert Counter(event["run"] for event in shop.events()) == {0: 2, 1: 2, 2: 2}
    assert [marker["marks"] for marker in shop.json("info")["markers"]] == [6]


def test_every_hit_is_kept_or_counted_as_lost(shop):
    script = "kill -STOP $PPID; ./shop 20000 0; kill -CONT $PPID"
    shop.record("-e", "shop:*", "--mark-buffer", "128K", "sh", "-c", script)
    info = shop.json("info")
    assert info["lost"] > 0 and info["marks"] + info["lost"] == 80000
    assert sum(marker["lost"] for marker in shop.json("report")["markers"]) == info["lost"]


def pipe():
    return [os.fdopen(fd, mode) for fd, mode in zip(os.pipe(), ("rb", "wb"))]


def loopback():
    with socket.create_server(("127.0.0.1", 0)) as server:
        sender = socket.create_connection(server.getsockname())
        return server.accept()[0], sender


@contextlib.contextmanager
def started(ws, *argv, **more):
    options = ws.options(start_new_session=True, bufsize=0, **more)
    with subprocess.Popen([ws.trtool, *map(str, argv)], **options) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)


def read_until(stream, name):
    events = []
    while not events or events[-1]["event"] != name:
        assert select.select([stream], [], [], 60)[0], f"{name} did not come"
        events.append(json.loads(stream.readline()))
    return events


@pytest.mark.parametrize(
    "connect, chosen", [(loopback, "*:*"), (pipe, "cpu-clock,*:*,shop:order/stack/")]
)
def test_a_stream_is_read_live(shop, connect, chosen):
    shop.record("-e", chosen, "./shop", 1, 0)  # This skips where sampling is not allowed.
    os.mkfifo(shop / "gate")
    receiver, sender = connect()
    record = ["record", "-o", "-", "-e", chosen, "./shop", 2, 15, "gate"]
    script = ["script", "--format", "jsonl", "-"]
    with started(shop, *record, stdout=sender) as recorder:
        with started(shop, *script, stdin=receiver, stdout=subprocess.PIPE) as reader:
            receiver.close()
            sender.close()
            early = read_until(reader.stdout, "door:close")
            (shop / "gate").write_text("")
            late = read_until(reader.stdout, "migrations:run")
            reader.stdout.read()
            assert (recorder.wait(), reader.wait()) == (0, 0)
    orders = [event for event in early if event["event"] == "shop:order"]
    assert [order["args"][0] for order in orders] == [0, 1]
    assert late[-1]["text"] == "late 4"
    if "cpu-clock" in chosen:
        assert "prepare" in {event["stack"][0] for event in early if event["event"] == "cpu-clock"}
        assert [order["stack"][0] for order in orders] == ["serve", "serve"]


def test_diff_records_the_marker_that_it_divides_by(shop):
    commands = "./shop 2 5", "./shop 8 5"
    result = shop.json(
        "diff", "--run", *commands, "--per", "shop:order", "--repeat", 1, "--keep", "."
    )
    assert result["per"] == "shop:order" and "serve" in {row["symbol"] for row in result["rows"]}
    assert [shop.json("info", trace)["marks"] for trace in ("old.dat", "new.dat")] == [2, 8]
