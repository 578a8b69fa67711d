"""A return is given the call number of its own entry."""

import pytest
from workspace import PROGRAMS
from probing import need_probes

BOTH_ENDS = "uprobe:calls:probed_*,uretprobe:calls:probed_*"


@pytest.fixture(autouse=True)
def probes_work():
    need_probes()


def build(ws, *flags):
    ws.run("gcc", "-O2", *flags, PROGRAMS / "probes/calls.c", "-o", "calls")


def record(ws, mode, events=BOTH_ENDS):
    """Gives the entries and the returns."""
    ws.record("-e", events, "./calls", mode)
    hits = ws.events()
    return [[hit for hit in hits if hit["event"].startswith(kind)] for kind in ["upr", "uret"]]


def assert_paired(ws, entries, pairs):
    """`pairs` are the entries and returns that belong together."""
    lengths = {entry["event"]: [] for entry in entries}
    for entry, end in pairs:
        assert end["event"] == entry["event"].replace("uprobe", "uretprobe")
        lengths[entry["event"]].append(end["time_ns"] - entry["time_ns"])
    report = {row["name"]: row.get("spans") for row in ws.json("report")["markers"]}
    for name, wanted in lengths.items():
        left = [entry["event"] for entry in entries].count(name) - len(wanted)
        found = [report[name][key] for key in ["count", "total_ns", "max_ns", "unpaired"]]
        assert found == [len(wanted), sum(wanted), max(wanted, default=0), left]


@pytest.mark.parametrize("machine", ["-m64", "-m32"])
@pytest.mark.parametrize("mode, calls, returned", [("deep", 300, 192), ("jump", 27, 12)])
def test_entries_without_returns(ws, machine, mode, calls, returned):
    if ws.run("gcc", machine, PROGRAMS / "probes/calls.c", status=None).returncode:
        pytest.skip(f"gcc {machine} makes no programs")
    build(ws, machine)
    entries, returns = record(ws, mode)
    assert (len(entries), len(returns)) == (calls, returned)
    assert_paired(ws, entries, [(entries[end["args"][0]], end) for end in returns])
    lost = sum(row["lost"] for row in ws.json("report")["markers"])
    assert lost == (calls - returned if mode == "deep" else 0)


def test_tail_calls(ws):
    build(ws)
    entries, returns = record(ws, "tail")
    chains = [entries[:64], entries[100:105], entries[105:]]
    assert (len(entries), len(returns)) == (110, 74)
    assert_paired(ws, entries, zip([entry for chain in chains for entry in chain[::-1]], returns))


def test_a_function_under_two_names(ws):
    build(ws)
    record(ws, "deep", f"{BOTH_ENDS},uprobe:calls:twin,uretprobe:calls:twin")
    spans = {row["name"]: row.get("spans") for row in ws.json("report")["markers"]}
    assert spans["uprobe:twin"]["count"] == spans["uprobe:probed_deep"]["count"] == 192


def test_a_child_returns_from_what_it_never_entered(ws):
    build(ws)
    record(ws, "fork")
    spans = ws.json("report", "-e", "uprobe:probed_fork")["markers"][0]["spans"]
    assert (spans["count"], spans["unpaired"]) == (3, 3)


@pytest.mark.parametrize("mode", ["stall", "migrate"])
def test_no_span_is_made_across_lost_hits(ws, mode):
    build(ws)
    events = f"{BOTH_ENDS},uprobe:calls:noise/stack/,uprobe:calls:stalled,uretprobe:calls:stalled"
    entries, _ = record(ws, mode, events)
    assert [entry["event"] for entry in entries].count("uprobe:stalled") == 1
    assert ws.json("report", "-e", "uprobe:stalled")["markers"][0]["spans"]["count"] == 0
