"""The events that `tr list` finds in this kernel."""

import pytest
from workspace import need_root


@pytest.fixture(autouse=True)
def nothing_to_scan(ws):
    ws.env.update(
        PATH=str(ws / "home"), TR_SDT_PATH=str(ws / "home"), TR_SYSTEM_CACHE_DIR=str(ws / "system")
    )


def test_events_by_kind(ws):
    events = ws.json("list")["events"]
    if not any(event["kind"] == "software" for event in events):
        pytest.skip("perf_event_open is refused")
    assert {"name": "page-faults", "kind": "software", "alias": "faults"} in events
    for kind in ("software", "hardware", "tracepoint"):
        assert ws.json("list", kind)["events"] == [e for e in events if e["kind"] == kind]
    assert ws.tr("list", "software", "*-clock").stdout.split()[::2] == ["cpu-clock", "task-clock"]
    assert not (ws.store / "probes").exists()


def test_tracepoints(ws):
    need_root()
    if not ws.json("list", "tracepoint")["events"]:
        pytest.skip("tracefs cannot be had")
    for glob in ("sched", "sched_switch", "sched:*switch"):
        listed = ws.tr("list", "tracepoint", glob).stdout.split()[::2]
        assert "sched:sched_switch" in listed and all(n.startswith("sched:") for n in listed)


def test_an_ordinary_user_hears_what_needs_root(ws):
    ws.become_nobody()
    result = ws.tr("list")
    assert "cpu-clock" in result.stdout and "needs root" in result.stdout
