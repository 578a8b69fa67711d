"""spec/reader.py and tr must agree, on the vectors, on damaged traces and on written ones."""

import json
import os
import random
import re
import struct
import subprocess
import sys
from collections import Counter

import pytest
from examples import lines_program, lines_trace
from second_reader import SPEC, agreed, is_sound, of, reader, shown_as
from trace_builder import CUT, Trace
from workspace import BUILD, TOP

VECTORS = sorted(SPEC.glob("vectors/*.dat"))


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
    names += ["heap"]
    sound = [(SPEC / f"vectors/{name}.dat").read_bytes() for name in names]
    mutants = [f"{number}.dat" for number in range(int(os.environ.get("TR_MUTANTS", 400)))]
    for name in mutants:
        (ws / name).write_bytes(mutate(chance.choice(sound), chance))
    ws.run(BUILD / "tests/unit/make_vectors", "-j", *mutants)
    for name in mutants:
        theirs = json.loads((ws / name).with_suffix(".json").read_text())
        ours = reader.plain(reader.read((ws / name).read_bytes()))
        assert conforming(ours) == conforming(theirs), (ws / name).read_bytes().hex()


def test_samples_in_several_segments(ws):
    """The stacks wander, so that the lists of callees are reordered, and overflow."""
    dice, trace = random.Random(1), Trace(waits=True).start()
    frames, stacks = [trace.program.at(f"f{number}") for number in range(200)], {7: [], 8: []}
    for number in range(1500):
        tid = dice.choice([7, 8])
        stack = stacks[tid] = stacks[tid][: dice.randrange(-3, 12)] + dice.choices(frames, k=3)
        trace.thread(tid, cpu=dice.randrange(4)).skip(dice.uniform(0.5, 30))
        trace.wait(stack, 0.25) if number % 7 == 0 else trace.sample(
            stack, end=CUT * (number % 50 == 0)
        )
        if number % 100 == 0:
            trace.flush()
    found, whole = agreed(ws, trace.end().save(ws))
    assert len(found) == 1500 and whole["segments"] == 3


def test_a_merged_trace_with_names(ws):
    app = lines_program().copy_to(ws / "lines")
    trace = lines_trace(app).end().start(1000, run=1).skip(1)
    trace.mark("shop:order", "by %s", "zoë", stack="work", counters={"page-faults": 3})
    trace.end().save(ws, "a.dat")
    lines_trace(app, host="there", period=4).end().save(ws, "b.dat")
    ws.tr("merge", "-o", "tr.dat", "a.dat", "b.dat", SPEC / "marker-vectors/s390x.dat")
    found, _ = agreed(ws)
    assert {event["run"] for event in found} == {0, 1, 2, 3}

    ws.tr("archive", "--symbols-only", "-o", "named.dat")
    app.file.unlink()
    named, _ = agreed(ws, "named.dat")
    assert len(named) == len(found)
    frames = (frame for event in named for frame in event.get("frames", []))
    calls = {tuple(place["function"] for place in frame["places"]) for frame in frames}
    assert {("main",), ("work", "only_inlined")} <= calls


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
