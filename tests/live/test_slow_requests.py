"""Spans of real programs: one with libtr-mark, and PostgreSQL by its own probes."""

import platform

import pytest
from marking import compile_marked
from postgres import Cluster
from probing import need_probes, need_syscall_events

MS = 1_000_000


def frames(ws, *argv):
    return {frame for stack, _ in ws.stacks(*argv) for frame in stack}


def spans_of(ws, marker, *argv):
    return next(each for each in ws.json("report", *argv)["markers"] if each["name"] == marker)


def test_as_an_ordinary_user(ws):
    compile_marked(ws, "spans/server.c", "server", "-g")
    ws.become_nobody()
    ws.record("-e", "cpu-clock,web:get", "--off-cpu", "./server")
    assert {"between", "elsewhere"} <= frames(ws)
    inside = frames(ws, "--span", "web:get")
    assert "parse" in inside and not {"between", "elsewhere"} & inside

    values = spans_of(ws, "web:get", "--sort", "field:arg1")["values"]
    assert {each["value"]: each["spans"] for each in values} == {"/near": 190, "/far": 10}
    slow = "--span", "web:get", "--slower-than", "150ms"
    waits = ws.json("report", *slow, "-e", "off-cpu", "--sort", "arg1,symbol")
    assert waits["span"]["kept"] >= 10 and waits["weight"] <= waits["span"]["total_ns"]
    assert (waits["rows"][0]["arg1"], waits["rows"][0]["symbol"]) == ("/far", "fetch")
    first = ws.json("diff", *slow, "-e", "off-cpu")["rows"][0]
    assert (first["symbol"], first["new"] > 10 * first["old"]) == ("fetch", True)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="ptrace sampling is for x86-64")
def test_ptrace_dates_a_wait_by_its_end_and_not_by_the_next_look(ws):
    """At a low rate, the next look comes long after the span has begun."""
    compile_marked(ws, "spans/rested.c", "rested", "-g")
    ws.env["TR_SAMPLER"] = "ptrace"
    ws.record("-F", 20, "-e", "cpu-clock,web:get", "--off-cpu", "./rested")
    inside = ws.json("report", "-e", "off-cpu", "--span", "web:get")["weight"]
    assert inside < ws.json("report", "-e", "off-cpu")["weight"] / 20


def test_postgres(ws):
    need_probes()
    cluster = Cluster(ws)
    events = "cpu-clock,%postgresql:query__*@./postgres(arg1:string)"
    with cluster.running(ws.trtool, "record", "--off-cpu", "-e", events, "--"):
        cluster.sql("SELECT 1/0", "SELECT pg_sleep(0.5)", "SELECT 2")
        cluster.bench(clients=2, transactions=20)

    asked = "--span", "postgresql:query"
    spans = spans_of(ws, "postgresql:query__start")["spans"]
    assert spans["count"] >= 2 + 2 * 20 * 7 and spans["unpaired"] >= 1
    values = spans_of(ws, "postgresql:query__start", "--sort", "arg1")["values"]
    counts = {each["value"]: (each["hits"], each["spans"]) for each in values}
    assert (counts["SELECT 1/0"], counts["BEGIN;"]) == ((1, 0), (40, 40))
    rows = ws.json("report", *asked, "-e", "off-cpu", "--sort", "arg1")["rows"]
    assert {row["arg1"]: row["self_weight"] for row in rows}["SELECT pg_sleep(0.5)"] > 250 * MS
    assert "pg_sleep" in frames(ws, *asked, "--slower-than", "500ms", "-e", "off-cpu")
    pair = ws.json("report", "--span", "postgresql:query__start..postgresql:query__done")
    assert pair["span"]["count"] == spans["count"]


def test_two_tracepoints(ws):
    need_probes()
    need_syscall_events()
    begin, end = "syscalls:sys_enter_write", "syscalls:sys_exit_write"
    ws.record("-e", f"{begin},{end}", "dd", "if=/dev/zero", "of=out", "count=7", "status=none")
    found = spans_of(ws, begin, "--span", f"{begin}..{end}", "--sort", "field:ret")
    assert [(each["value"], each["spans"]) for each in found["values"]] == [("512", 7)]
    assert found["spans"]["slowest"][0]["fields"]["count"] == 512


@pytest.mark.parametrize(
    "options",
    ["-e db:* --mark-buffer 128K ./flood 5000", "-e %db:*@./flood/stack/ ./flood 10000"],
    ids=["markers", "probes"],
)
def test_lost_hits_make_no_false_pair(ws, options):
    if "%" in options:
        need_probes()
    compile_marked(ws, "spans/flood.c", "flood")
    ws.record(*options.split())
    begin = spans_of(ws, "db:query_start")
    assert ws.json("info")["lost"] and len(begin["spans"]["slowest"]) == 10
    for span in begin["spans"]["slowest"]:
        assert span["args"][0] == span["end"]["args"][0]


def test_a_wait_between_queries_lends_no_stack_to_one_within(ws):
    """Both end in epoll_wait, and there are too many for each to have its own stack."""
    need_probes()
    cluster = Cluster(ws)
    events = "%postgresql:query__start@./postgres,%postgresql:query__done@./postgres"
    with cluster.running(ws.trtool, "record", "--off-cpu", "-e", events, "--"):
        cluster.bench(clients=4, transactions=300)
    stacks = ws.stacks("--span", "postgresql:query", "-e", "off-cpu")
    between = sum(count for stack, count in stacks if "secure_read" in stack)
    assert between < 0.02 * sum(count for _, count in stacks)
