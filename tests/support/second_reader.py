"""Holds spec/reader.py, which follows the specification and shares no code with tr, against tr."""

import math
import re
import sys

import pytest
from workspace import TOP

pytest.importorskip("xxhash")
pytest.importorskip("zstandard")
SPEC = TOP / "spec"
sys.path.insert(0, str(SPEC))
import events  # noqa: E402
import reader  # noqa: E402

SAME = ("time_ns", "host", "pid", "tid", "comm", "event", "run", "cpu", "weight", "args", "sampler")
CLONE = re.compile(
    r"(\.(cold|warm|localalias)(\.\d+)?"
    r"|\.(org|constprop|isra|part|lto_priv|llvm|__uniq|specialized)\.\d+)+$"
)


def shown_as(name):
    """For names that are not mangled."""
    if name.endswith("@verbatim"):
        return name.removesuffix("@verbatim")
    return CLONE.sub("", name.partition("@")[0] or name) + "@plt" * name.endswith("@plt")


def is_sound(found):
    return found["finished"] and not any(item["item"] == "damage" for item in found["items"])


def as_json(value):
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if isinstance(value, dict):
        return {key: as_json(each) for key, each in value.items()}
    return [as_json(each) for each in value] if isinstance(value, list) else reader.plain(value)


def compare_stacks(ours, theirs):
    shown = theirs.get("frames", [])
    is_cut = shown[-1:] == [{"symbol": "[cut]"}]
    assert is_cut == (ours.get("end", 0) >= 2 or ours.get("frames") == [])
    calls = []
    for frame in reversed(shown[:-1] if is_cut else shown):
        if frame["inlined"]:
            calls[-1].append(frame)
        else:
            calls.append([frame])
    assert len(calls) == len(ours.get("frames", []))
    for frame, call in zip(ours.get("frames", []), calls):
        assert frame["address"] == int(call[0]["address"], 16)
        if frame["path"].startswith("/") and not frame["path"].startswith("//"):
            assert f"/{frame['path']}".endswith("/" + call[0]["dso"])
        if frame["places"]:
            assert len(frame["places"]) == len(call)
        for place, named in zip(frame["places"], call):
            if place["function"]:
                assert named["symbol"] == shown_as(place["function"])
            assert (place["file"], place["line"]) == (named.get("file", ""), named.get("line", 0))


def compare_causes(ours, theirs):
    assert ours.get("command") == theirs.get("command")
    assert ours.keys() & {"lock", "woken_by"} == theirs.keys() & {"lock", "woken_by"}
    if ours.get("lock", {}).get("name"):
        assert ours["lock"]["name"] == theirs["lock"]
    if waker := ours.get("woken_by"):
        shown = theirs["woken_by"]
        assert all(waker[key] == shown[key] for key in shown.keys() - {"stack", "frames"})
        if waker["frames"]:
            compare_stacks(waker, shown)


def agreed(ws, trace="tr.dat", is_whole=True):
    """Holds each event against that of tr script, and returns them and the trace's items."""
    found = reader.read((ws / trace).read_bytes())
    assert is_whole == is_sound(found)
    ours, theirs = as_json(events.Trace(found["items"]).events()), ws.events(
        "--lines", "--interpreter", trace
    )
    assert [event["time_ns"] for event in ours] == [event["time_ns"] for event in theirs]

    def order(event):
        return event["time_ns"], event["tid"], event["event"]

    for one, other in zip(sorted(ours, key=order), sorted(theirs, key=order)):
        assert [one.get(key) for key in SAME] == [other.get(key) for key in SAME]
        for key in ("fields", "counters"):
            assert one.get(key, {}) == other.get(key, {})
        if "text" in one:
            assert one["text"] == other["text"]
        compare_stacks(one, other)
        compare_causes(one, other)
    return ours, found


def of(name, found):
    return [event for event in found if event["event"] == name]
