"""Long traces, which are read in shards and by their index."""

import os
import re
import shutil
import subprocess

import pytest
from workspace import BUILD, need


@pytest.fixture(scope="module")
def generated(tmp_path_factory):
    """It has four segments."""
    path = tmp_path_factory.mktemp("large") / "tr.dat"
    with path.open("wb") as out:
        subprocess.run(
            [BUILD / "tests/tools/generate_trace", "520000", "2000"], stdout=out, check=True
        )
    return path


@pytest.fixture
def ws(ws, generated):
    """A trace with no index is read from start to end, on one CPU."""
    shutil.copy(generated, ws / "tr.dat")
    (ws / "plain.dat").write_bytes(generated.read_bytes()[:-1])
    return ws


def same_both_ways(ws, *argv):
    sharded, plain = (ws.tr(*argv, name).stdout for name in ["tr.dat", "plain.dat"])
    assert sharded == plain
    return sharded


def test_shards_give_what_one_reading_does(ws):
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("there is only one CPU")
    same_both_ways(ws, "report", "--format=csv", "--children", "--sort=symbol,tid,cpu")
    assert ws.json("info")["samples"] == 520000


def test_a_narrow_range_reads_only_its_segments(ws):
    need("strace")
    lines = same_both_ways(ws, "script", "--format=jsonl", "--time=15s,15.1s").splitlines()
    assert abs(len(lines) - 1600) <= 1
    assert same_both_ways(ws, "report", "--format=csv", "--time=100s,").count("\n") == 1
    trace = ["strace", "-f", "-o", "calls", "-P", ws / "tr.dat", "-e", "trace=read,pread64"]
    no_leak_check = {"ASAN_OPTIONS": "detect_leaks=0"}
    report = ws.run(*trace, ws.trtool, "report", "--time=15s,15.1s", env=no_leak_check).stdout
    read = sum(map(int, re.findall(r"= (\d+)$", (ws / "calls").read_text(), re.MULTILINE)))
    assert 0 < read < 0.5 * (ws / "tr.dat").stat().st_size
    assert "only the part" in report


def test_damage_in_a_shard_is_told_as_any_other(ws):
    data = bytearray((ws / "tr.dat").read_bytes())
    data[len(data) * 3 // 4] ^= 1
    (ws / "tr.dat").write_bytes(data)
    info = ws.json("info")
    assert not info["complete"] and 520000 - 170000 < info["samples"] < 520000
    assert re.search(r"held from [\d.]+ s to [\d.]+ s is missing", ws.tr("report").stdout)
