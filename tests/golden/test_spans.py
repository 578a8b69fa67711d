"""A return is paired with the entry that has its call number, in every view."""

import json
import re

import pytest
from trace_builder import BEGIN, END, MS, Trace

# A letter enters that function and its capital returns, with the call's number, one each ms.
# Then for each function the lengths of its spans in ms, and how many entries get no return.
CASES = {
    "nested": ("f1 f2 g3 G3 F2 F1", {"f": ([3, 5], 0), "g": ([1], 0)}),
    "too deep for returns": ("f1 f2 f3 f4 F2 F1", {"f": ([3, 5], 2)}),
    "left by longjmp": ("f1 g2 f3 F1 g4 G4", {"f": ([3], 1), "g": ([1], 1)}),
    "tail calls": ("f1 g2 f3 F3 G2 F1", {"f": ([1, 5], 0), "g": ([3], 0)}),
    "never returns": ("f1 g2 G2", {"f": ([], 1), "g": ([1], 0)}),
}


def write(ws, hits):
    trace = Trace(event=None).start()
    for hit in hits.split():
        name, kind = (f"uprobe:{hit[0]}", BEGIN) if hit.islower() else (f"uretprobe:{hit[0]}", END)
        trace.skip(1).mark(name.lower(), kind=kind, call=int(hit[1:]))
    trace.skip(1).end().save(ws)


@pytest.mark.parametrize("case", CASES)
def test_every_view_has_the_same_spans(ws, case):
    hits, expected = CASES[case]
    write(ws, hits)
    report = {row["name"]: row.get("spans") for row in ws.json("report")["markers"]}
    chrome = json.loads(ws.tr("export", "--format", "chrome", "-o", "-").stdout)["traceEvents"]
    page = ws.tr("export", "--format", "html", "-o", "-").stdout
    tracks = json.JSONDecoder().raw_decode(page, re.search(r'"tracks":\s*', page).end())[0]
    tracks = {track["name"]: track["spans"] for track in tracks}
    diff = ws.json("diff", "tr.dat", "tr.dat")["markers"]
    totals = {row["name"]: row["old"] for row in diff if row["measure"] == "span_total"}
    for function, (lengths, left) in expected.items():
        name, wanted = f"uprobe:{function}", [ms * MS for ms in lengths]
        found = [report[name][key] for key in ["count", "total_ns", "max_ns", "unpaired"]]
        assert found == [len(wanted), sum(wanted), max(wanted, default=0), left]
        assert totals.get(name, 0) == sum(wanted)
        slices = [event for event in chrome if event.get("name") == name]
        assert sorted(event["ph"] for event in slices) == ["X"] * len(wanted) + ["i"] * left
        assert sorted(round(e["dur"] * 1000) for e in slices if "dur" in e) == sorted(wanted)
        drawn = sorted((span[3], span[4]) for span in tracks[name])
        assert drawn == [(0, True)] * left + [(length, False) for length in sorted(wanted)]


def test_entries_without_returns_are_told_of(ws):
    write(ws, CASES["too deep for returns"][0])
    told = "no return was seen for 2 probed calls"
    assert told in ws.tr("report").stdout and told in ws.tr("diff", "tr.dat", "tr.dat").stderr


@pytest.mark.parametrize("hits", ["f1 F0", "f1 F2"])
def test_a_return_takes_no_entry_of_another_call(ws, hits):
    write(ws, hits)
    spans = ws.json("report", "-e", "uprobe:f")["markers"][0]["spans"]
    assert (spans["count"], spans["unpaired"]) == (0, 2)
