"""`tr check`, and what the other commands make of damaged files."""

import io
import re
import resource
import tarfile
from collections import Counter

import pytest
from binaries import sealed
from objects import compiled
from perf_data import Recording
from trace_builder import Trace
from workspace import FROZEN, SANITIZED, TOP, need

VECTORS = TOP / "spec/vectors"
FILE_HEADER = 16


@pytest.fixture
def whole(ws):
    """The bytes of a small trace that needs no other file."""
    trace = Trace(compiled("shares.c").copy_to(ws / "app"), command=["./app"]).start()
    trace.work("sixty", 6).work("thirty", 3).flush().work("ten", 1).end().save(ws)
    ws.tr("archive", "--symbols-only", "-o", "whole.dat")
    return (ws / "whole.dat").read_bytes()


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 1 << at % 8]) + data[at + 1 :]


def spread(ws, variants):
    for number, data in enumerate(variants):
        (ws / f"v{number}").write_bytes(data)
    return [f"v{number}" for number in range(len(variants))]


def faulted(result):
    """The files that were called damaged, or refused."""
    lines = [line for line in result.stdout.splitlines() if ": sound" not in line]
    return set(re.findall(r"^(?:tr: )?(v\d+)\b", "\n".join([*lines, result.stderr]), re.MULTILINE))


def folded(ws, name):
    return Counter({tuple(stack): count for stack, count in ws.stacks(name)})


def test_sound_files(ws, whole):
    ws.tr("archive", "-o", "all.tar.zst")
    lines = ws.tr("check", "tr.dat", "whole.dat", "all.tar.zst").stdout.splitlines()
    assert lines[0] == "tr.dat: sound; it has 10 samples and 0 marks"
    assert len(lines) == 4 and all(": sound; " in line for line in lines)
    assert ws.tr("check", "-", input=whole, text=False).stdout.count(b": sound; ") == 1


def test_a_cut_at_any_byte_is_found(ws, whole):
    names = spread(ws, [whole[:size] for size in range(len(whole))])
    result = ws.tr("check", *names, status=1)
    assert ": sound" not in result.stdout and faulted(result) == set(names)


def test_a_flip_of_any_byte_is_found(ws, whole):
    names = spread(ws, [flipped(whole, at) for at in range(len(whole))])
    result = ws.tr("check", *names, status=1)
    assert ": sound" not in result.stdout and faulted(result) == set(names)


def test_no_report_of_a_damaged_trace_is_wrong_or_silent(ws, whole):
    """The unit tests do every byte, on the events themselves."""
    truth = folded(ws, "whole.dat")
    places = range(FILE_HEADER, len(whole), len(whole) // 40)
    readable = 0
    for name in spread(ws, [flipped(whole, at) for at in places] + [whole[:at] for at in places]):
        result = ws.tr("report", "--format=folded", name, status=None)
        assert result.returncode in (0, 2) and re.search("damaged|unfinished|cut", result.stderr)
        for line in result.stdout.splitlines():
            stack, count = line.rsplit(" ", 1)
            frames = tuple(stack.split(";"))
            assert int(count) <= truth[frames] or "+0x" in stack or "[unknown]" in stack
        readable += bool(result.stdout)
    assert readable


def test_a_repair_keeps_what_survives_and_says_what_did_not(ws):
    data = (VECTORS / "damaged-samples.dat").read_bytes()
    (ws / "hurt.dat").write_bytes(data)
    assert "damaged in 2 places" in ws.tr("check", "hurt.dat", status=1).stdout
    ws.tr("check", "--repair", "hurt.dat", "-o", "saved.dat")
    assert (ws / "hurt.dat").read_bytes() == data
    assert (ws / "saved.dat").stat().st_mode & 0o777 == 0o600
    verdict = ws.tr("check", "saved.dat").stdout
    assert ": sound; " in verdict and "made from a trace with gaps" in verdict
    kept = [event for event in ws.events("saved.dat") if "stack" in event]
    assert kept and kept == [event for event in ws.events("hurt.dat") if "stack" in event]
    assert not ws.json("info", "saved.dat")["complete"]
    assert "a copy of a trace that was damaged" in ws.tr("report", "saved.dat").stdout


def test_a_repair_mends_the_header(ws, whole):
    (ws / "hurt.dat").write_bytes(flipped(whole, 1))
    ws.tr("report", "hurt.dat", status=2)
    assert "header is damaged" in ws.tr("check", "--repair", "hurt.dat", "-o", "saved.dat").stderr
    assert folded(ws, "saved.dat") == folded(ws, "whole.dat")


def test_the_original_is_never_the_output(ws, whole):
    (ws / "hurt.dat").write_bytes(whole[:-9])
    (ws / "link.dat").symlink_to("hurt.dat")
    for output in "hurt.dat", "link.dat":
        said = ws.tr("check", "--repair", "hurt.dat", "-o", output, status=2).stderr
        assert "is the original" in said
    assert (ws / "hurt.dat").read_bytes() == whole[:-9]
    assert "go together" in ws.tr("check", "--repair", "hurt.dat", status=2).stderr


def test_what_is_no_trace_cannot_be_judged(ws):
    (ws / "notes").write_text("These are not the bytes of a trace.\n")
    assert "notes: not a tr trace" in ws.tr("check", "notes", status=2).stderr
    assert "not a file or a pipe" in ws.tr("check", ".", status=2).stderr
    assert "No such file" in ws.tr("check", status=2).stderr


def contents(ws, name):
    tar = ws.run("zstd", "-dc", name, text=False).stdout
    with tarfile.open(fileobj=io.BytesIO(tar)) as archive:
        return [archive.extractfile(each).read() for each in archive]


def test_a_cut_or_a_flip_in_a_bundle_is_found_or_changes_no_member(ws):
    need("zstd")
    data = (FROZEN / "bundle.tar.zst").read_bytes()
    cuts = spread(ws, [data[:size] for size in range(1, len(data), 7)])
    assert faulted(ws.tr("check", *cuts, status=None)) == set(cuts)
    flips = spread(ws, [flipped(data, at) for at in range(0, len(data), 5)])
    for name in set(flips) - faulted(ws.tr("check", *flips, status=None)):
        assert contents(ws, name) == contents(ws, FROZEN / "bundle.tar.zst")


def test_a_repaired_bundle_has_the_files_that_were_whole(ws, whole):
    need("zstd")
    ws.tr("archive", "-o", "all.tar.zst")
    tar = ws.run("zstd", "-dc", "all.tar.zst", text=False).stdout
    with tarfile.open(fileobj=io.BytesIO(tar)) as archive:
        trace = next(each for each in archive if each.name.startswith("traces/"))
    (ws / "hurt.tar").write_bytes(flipped(tar, trace.offset_data + trace.size - 20))
    (ws / "app").unlink()
    assert "tr.dat is damaged" in ws.tr("check", "hurt.tar", status=1).stdout
    ws.tr("check", "--repair", "hurt.tar", "-o", "saved.tar.zst")
    ws.tr("check", "saved.tar.zst")
    assert folded(ws, "saved.tar.zst") == folded(ws, "whole.dat")


def capped():
    """A sanitizer needs terabytes of addresses."""
    if not SANITIZED:
        resource.setrlimit(resource.RLIMIT_AS, (256 << 20,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (5, 5))
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20,) * 2)


def test_each_limit_of_a_trace_is_refused_under_a_cap(ws):
    vectors = sorted(VECTORS.glob("over-*.dat"))
    assert len(vectors) > 10
    for vector in vectors:
        result = ws.tr("check", vector, status=1, preexec_fn=capped)
        assert "damaged" in result.stdout and "out of memory" not in result.stderr


def entry(name, size):
    info = tarfile.TarInfo(name)
    info.size = size
    return info.tobuf(tarfile.GNU_FORMAT)


def listing(lines):
    text = sealed(("tr-bundle 1\n" + "".join(lines)).encode())
    return entry("manifest.txt", len(text)) + text + bytes(-len(text) % 512)


@pytest.mark.parametrize(
    "make, limit",
    [
        (lambda: entry("manifest.txt", 1 << 30), "limit of 16 MiB"),
        (lambda: listing([f"file\t{'0' * 32}\t1\ta\t\ta\n"] * 100001), "limit of 100000 members"),
        (
            lambda: listing([f"file\t{'0' * 32}\t{1 << 40}\ta\t\ta\n"]) + entry("a", 1 << 40),
            "limit of 1 GiB",
        ),
    ],
    ids=["manifest", "members", "expansion"],
)
def test_each_limit_of_a_bundle_is_refused_under_a_cap(ws, make, limit):
    (ws / "big.tar").write_bytes(make() + bytes(1024))
    for command in "check", "report":
        assert limit in ws.tr(command, "big.tar", status=2, preexec_fn=capped).stderr


# Holes


def with_hole(ws, data, at):
    """Nothing can read so large a one within the limit on CPU time."""
    with open(ws / "holed", "wb") as file:
        file.write(data[:at])
        file.seek(1 << 40, io.SEEK_CUR)
        file.write(data[at:])
        try:
            file.truncate()
        except OSError:
            pytest.skip("this file system has no room for a hole")


def read_by_all(ws):
    def limit():
        resource.setrlimit(resource.RLIMIT_CPU, (60, 60))

    for command in "report", "report --time 0,1s", "script", "info", "diff holed", "check":
        assert ws.tr(*command.split(), "holed", status=None, preexec_fn=limit).returncode >= 0
    for command in "archive", "merge", "import", "export --format pprof", "check --repair":
        argv = [*command.split(), "holed", "-o", "-"]
        assert ws.tr(*argv, status=None, text=False, preexec_fn=limit).returncode >= 0


@pytest.mark.parametrize("place", ["after", "between", "within", "header"])
def test_a_hole_in_a_trace_is_passed_over(ws, whole, place):
    last_chunk = whole.rindex(b"\xf7trC")
    at = {"between": last_chunk, "within": len(whole) // 2}.get(place, len(whole))
    with_hole(ws, flipped(whole, 1) if place == "header" else whole, at)
    read_by_all(ws)
    assert "damaged" in ws.tr("check", "holed", status=1).stdout
    if place in ("after", "between"):
        assert ws.json("info", "holed")["size"] == len(whole) + (1 << 40)
        ws.tr("archive", "holed", "-o", "packed")
        assert folded(ws, "holed") == folded(ws, "packed") == folded(ws, "whole.dat")
        assert not ws.json("info", "packed")["complete"]


def test_a_hole_in_or_after_a_bundle(ws):
    data = (FROZEN / "bundle.tar.zst").read_bytes()
    with_hole(ws, data, len(data))
    read_by_all(ws)
    result = ws.tr("report", "--format", "folded", "holed")
    assert result.stdout == (FROZEN / "report.folded").read_text() and "lacks" not in result.stderr
    assert "its files are whole" in ws.tr("check", "holed", status=1).stdout
    # After a frame's header, zeros are valid blocks.
    with_hole(ws, data[:4] + b"\0\x58", 6)
    read_by_all(ws)


def test_a_hole_in_or_after_perf_data(ws):
    recording = Recording()
    for time in range(100):
        recording.sample(0x1000, time)
    data = recording.write(ws / "perf.data").read_bytes()
    with_hole(ws, data, len(data) // 2)
    read_by_all(ws)
    with_hole(ws, data, len(data))
    assert ws.json("info", "holed")["samples"] == 100


@pytest.mark.parametrize(
    "flaw, status, verdict",
    [
        (None, 0, "sound; it has 100 samples"),
        ("record", 1, "damaged: 1 malformed record; it has 100 samples"),
        ("end", 1, "unfinished: it was cut short, or is still being written; it has 49 samples"),
    ],
)
def test_perf_data_is_judged_and_repaired(ws, flaw, status, verdict):
    recording = Recording()
    for time in range(100):
        if time == 50 and flaw == "record":
            recording.data += recording.record(9, 2, bytes(8))
        recording.sample(0x1000, time)
    data = recording.write(ws / "perf.data").read_bytes()
    if flaw == "end":
        (ws / "perf.data").write_bytes(data[: data.index(recording.data) + 50 * 32 - 1])
    assert (
        ws.tr("check", "perf.data", status=status).stdout == f"perf.data: {verdict} and 0 marks\n"
    )
    ws.tr("check", "--repair", "-o", "mended.dat", "perf.data")
    assert ws.tr("check", "mended.dat").stdout.startswith("mended.dat: sound;")
    assert ws.events("mended.dat") == ws.events("perf.data")


@pytest.mark.parametrize("command", ["check --repair", "import", "export --format svg", "merge"])
def test_no_output_replaces_a_file_of_a_perf_directory(ws, command):
    recording = Recording()
    recording.sample(0x1000, 1)
    (ws / "perf.data").mkdir()
    data = recording.write(ws / "perf.data/data").read_bytes()
    (ws / "link").symlink_to("perf.data/data")
    for output in "perf.data/data", "link":
        refusal = ws.tr(*command.split(), "perf.data", "-o", output, status=2).stderr
        assert re.search("is the original|would replace|is the trace itself", refusal)
    assert (ws / "perf.data/data").read_bytes() == data
    ws.tr(*command.split(), "perf.data", "-o", "perf.data/other")
