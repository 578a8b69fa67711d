"""spec/reader.py follows the specification and shares no code with tr. The two must agree."""

import json
import math
import os
import random
import re
import struct
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
from workspace import BUILD, need_root
from marking import TOP, compile_marked

pytest.importorskip("xxhash")
pytest.importorskip("zstandard")
SPEC = TOP / "spec"
sys.path.insert(0, str(SPEC))
import events  # noqa: E402
import reader  # noqa: E402

VECTORS = sorted(SPEC.glob("vectors/*.dat"))
SAME = ("time_ns", "host", "pid", "tid", "comm", "event", "run", "cpu", "weight", "args")
CLONE = re.compile(
    r"(\.(cold|localalias)(\.\d+)?|\.(constprop|isra|part|lto_priv|llvm|__uniq|specialized)\.\d+)+$"
)


def shown_as(name):
    """For names that are not mangled."""
    if name.endswith("@verbatim"):
        return name.removesuffix("@verbatim")
    return CLONE.sub("", name.partition("@")[0] or name) + "@plt" * name.endswith("@plt")


def examples(title):
    """The last column of the table under this heading."""
    section = (SPEC / "container.md").read_text().partition(f"### {title}")[2]
    rows = re.findall(r"^\| `.*\| `(.*)` \|$", section.partition("\n#")[0], re.MULTILINE)
    assert rows
    return rows


def conforming(found):
    """Without what the vectors leave to each reader: wording, and the times of damage."""
    items = [{"item": "damage"} if item["item"] == "damage" else item for item in found["items"]]
    return {**found, "items": items, "error": "error" in found}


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
            assert Path(frame["path"]).name == call[0]["dso"]
        if frame["places"]:
            assert len(frame["places"]) == len(call)
        for place, named in zip(frame["places"], call):
            if place["function"]:
                assert named["symbol"] == shown_as(place["function"])
            assert (place["file"], place["line"]) == (named.get("file", ""), named.get("line", 0))


def agreed(ws, trace="tr.dat", is_whole=True):
    """Holds each event against that of tr script, and returns them and the trace's items."""
    found = reader.read((ws / trace).read_bytes())
    assert is_whole == is_sound(found)
    ours, theirs = as_json(events.Trace(found["items"]).events()), ws.events("--lines", trace)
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
    return ours, found


def of(name, found):
    return [event for event in found if event["event"] == name]


@pytest.fixture
def shop(ws):
    compile_marked(ws, "second_reader/shop.c", "shop", "-g")
    return ws


@pytest.mark.parametrize("vector", VECTORS, ids=lambda path: path.stem)
def test_a_vector(ws, vector):
    expected = json.loads(vector.with_suffix(".json").read_text())
    assert conforming(reader.plain(reader.read(vector.read_bytes()))) == conforming(expected)
    if "error" in expected:
        assert expected["error"] in ws.tr("script", vector, status=2).stderr
    else:
        agreed(ws, vector, is_sound(expected))


@pytest.mark.parametrize("machine", ["i386", "powerpc", "s390x"])
def test_the_marks_of_another_machine(ws, machine):
    found, _ = agreed(ws, SPEC / f"marker-vectors/{machine}.dat")
    expected = (SPEC / "marker-vectors/expected.txt").read_text().splitlines()
    assert [event["text"] for event in found] == expected


@pytest.mark.parametrize("kernel", ["le32", "le64", "be32", "be64"])
def test_a_tracepoint_of_another_machine(ws, kernel):
    trace = SPEC / f"vectors/tracepoint-{kernel}.dat"
    (hit,) = of("disk:read", agreed(ws, trace)[0])
    assert hit["fields"] == {"sector": 5000000000, "name": "sda", "port": 8080, "result": -2}
    # libtraceevent does not extend the sign of a 32-bit kernel's %ld.
    assert ws.events(trace)[-1]["text"].startswith("sector=5000000000 name=sda port=8080 result=")


def test_the_frozen_recording(ws):
    """Its expected report comes from tr, so the stacks are added up here once more."""
    frozen = TOP / "tests/frozen"
    found, _ = agreed(ws, frozen / "recording.dat")
    stacks = Counter()
    for sample in of("cpu-clock", found):
        names = [place["function"] for frame in sample["frames"] for place in frame["places"]]
        stacks[";".join([sample["comm"], *map(shown_as, names)])] += 1
    expected = (frozen / "recording.folded").read_text().splitlines()
    assert sorted(f"{stack} {count}" for stack, count in stacks.items()) == sorted(expected)


def test_the_examples_of_text(ws):
    hits = of("a:text", agreed(ws, SPEC / "vectors/formats.dat")[0])
    assert [hit["text"] for hit in hits] == examples("Texts of marks")


def test_the_examples_of_names(ws):
    stack = ws.events(SPEC / "vectors/names.dat")[0]["stack"]
    assert stack[::-1] == examples("Names of functions")
    assert not ws.tr("report", SPEC / "vectors/names.dat").stderr


def mutate(data, chance):
    """Changes a chunk, and mostly mends its checksums, so that the change is decoded."""
    trace = bytearray(data)
    start = chance.choice([found.start() for found in re.finditer(reader.SYNC, data)])
    (size,) = struct.unpack_from("<I", data, start + 16)
    end = min(start + 48 + size, len(data))
    for _ in range(chance.choice([1, 1, 2, 4])):
        in_header = end == start + 48 or chance.random() < 0.2
        at = start + chance.randrange(4, 24) if in_header else chance.randrange(start + 48, end)
        trace[at] = chance.choice([0, 1, 2, 0x7F, 0x80, 0xFF, trace[at] ^ 1 << chance.randrange(8)])
    if chance.random() < 0.9:
        (size,) = struct.unpack_from("<I", trace, start + 16)
        struct.pack_into("<I", trace, start + 40, reader.checksum(trace[start + 48 :][:size]))
        struct.pack_into("<I", trace, start + 44, reader.checksum(trace[start : start + 44]))
    if chance.random() < 0.15:
        at = chance.randrange(len(trace))
        del trace[at : at + chance.choice([1, 60, len(trace)])]
    return bytes(trace)


def test_both_find_the_same_in_damaged_traces(ws):
    """TR_MUTANTS sets how many."""
    chance = random.Random(1)
    names = ["full", "full-zstd", "marks", "merged", "two-segments", "extensions", "limit-numbers"]
    sound = [(SPEC / f"vectors/{name}.dat").read_bytes() for name in names]
    mutants = [f"{number}.dat" for number in range(int(os.environ.get("TR_MUTANTS", 400)))]
    for name in mutants:
        (ws / name).write_bytes(mutate(chance.choice(sound), chance))
    ws.run(BUILD / "tests/unit/make_vectors", "-j", *mutants)
    for name in mutants:
        theirs = json.loads((ws / name).with_suffix(".json").read_text())
        ours = reader.plain(reader.read((ws / name).read_bytes()))
        assert conforming(ours) == conforming(theirs), (ws / name).read_bytes().hex()


def test_samples_in_several_segments(shop):
    shop.record("--flight-recorder", "4s", "-F", "5000", "./shop", "50000")
    (trace,) = shop.path.glob("tr*.dat*")
    found, whole = agreed(shop, trace)
    assert whole["segments"] > 1
    assert len({event["tid"] for event in found}) == 2
    assert max(len(event["frames"]) for event in found) > 8


def test_marks_with_stacks_and_counters(shop):
    shop.record("-e", "shop:*", "-e", "shop:order/stack,read=page-faults/", "./shop")
    found, _ = agreed(shop)
    orders = of("shop:order", found)
    assert len(orders) == 60 and all(hit["frames"] and hit["counters"] for hit in orders)
    assert "id 3 total -3.75 by zoë  |" in [hit["text"] for hit in orders]
    assert of("shop:odd", found)[0]["text"] == f"(null) {'x' * 1024}[...] inf 0.375 -3"


def test_probes_and_a_tracepoint(shop):
    need_root()
    if "syscalls:sys_enter_lseek" not in shop.tr("list", "tracepoint", status=None).stdout:
        pytest.skip("the kernel's tracepoints are out of reach")
    kernel = "syscalls:sys_enter_lseek,sched:sched_process_exec"
    shop.record("-e", kernel, "-e", "%shop:stock/stack/", "-e", "uprobe:shop:order", "./shop")
    found, _ = agreed(shop)
    assert of("sched:sched_process_exec", found)[0]["fields"]["filename"] == "./shop"
    assert len(of("shop:stock", found)) == len(of("uprobe:order", found)) == 60


def test_time_off_the_cpu(shop):
    shop.record("--off-cpu", "./shop")
    assert sum(event["weight"] for event in of("off-cpu", agreed(shop)[0])) > 30_000_000


def test_a_merged_trace_with_names(shop):
    shop.record("-o", "a.dat", "-e", "cpu-clock,shop:*", "--repeat", "2", "./shop")
    shop.record("-o", "b.dat", "-F", "3000", "./shop")
    shop.tr("merge", "-o", "tr.dat", "a.dat", "b.dat", SPEC / "marker-vectors/s390x.dat")
    found, _ = agreed(shop)
    assert {event["run"] for event in found} == {0, 1, 2, 3}

    shop.tr("archive", "--symbols-only", "-o", "named.dat")
    (shop / "shop").unlink()
    named, _ = agreed(shop, "named.dat")
    assert len(named) == len(found)
    frames = (frame for event in named for frame in event.get("frames", []))
    calls = {tuple(place["function"] for place in frame["places"]) for frame in frames}
    assert {("main",), ("descend", "folded_in")} <= calls


@pytest.mark.parametrize(
    "name, status, remark",
    [("marks", 0, ""), ("unfinished", 0, "unfinished"), ("damaged-rank", 1, "rank")]
    + [("refused-version", 2, "version 65535")],
)
def test_the_commands(name, status, remark):
    for script in ("reader.py", "events.py"):
        argv = [sys.executable, "-B", SPEC / script, SPEC / f"vectors/{name}.dat"]
        result = subprocess.run(argv, capture_output=True, text=True)
        assert result.returncode == status and remark in result.stderr
        assert [json.loads(line) for line in result.stdout.splitlines()] or status == 2
