"""What format version 1 wrote stays as it is, and opens in every later tr.

The vectors are read by test_second_reader.py and the unit tests, the bundle and the store by
test_frozen_binaries.py.
"""

import hashlib
import json
import shutil
import tarfile

import pytest
from workspace import FROZEN, TOP

VECTORS = TOP / "spec/vectors"
SUMS = FROZEN / "sums.txt"
BUILD_ID = "385839d507561dd9470b071e66bff0f5f7b7a0ca"


def meaning(members):
    """A later tr may word a fault otherwise, and show a new field as zero or empty."""
    if members.get("item") == "damage":
        return {"item": "damage"}
    return {key: key == "error" or value for key, value in members.items() if value}


def digest(path):
    data = path.read_bytes()
    if path.parent == VECTORS and path.suffix == ".json":
        data = json.dumps(json.loads(data, object_hook=meaning), sort_keys=True).encode()
    return hashlib.sha256(data).hexdigest()


def test_no_frozen_file_is_changed():
    listed = dict(line.split()[::-1] for line in SUMS.read_text().splitlines())
    present = {
        str(path.relative_to(TOP)): digest(path)
        for folder in (FROZEN, VECTORS, TOP / "spec/marker-vectors")
        for path in sorted(folder.rglob("*"))
        if path.is_file() and path != SUMS and path.name != "README.md"
    }
    changed = [name for name in listed if present.get(name) != listed[name]]
    assert not changed, "these are frozen: restore them, and put new files beside them"
    new = "".join(f"{present[name]}  {name}\n" for name in present if name not in listed)
    if new:
        pytest.fail(f"freeze the new files, by adding this to {SUMS}:\n{new}", pytrace=False)


def check_holds(found, expected):
    """Keys may be added, and rows that tie may change places."""
    if isinstance(expected, dict):
        for key in expected:
            check_holds(found[key], expected[key])
    elif isinstance(expected, list):
        assert len(found) == len(expected)
        for pair in zip(sorted(found, key=identity), sorted(expected, key=identity)):
            check_holds(*pair)
    else:
        assert found == expected


def identity(row):
    return [row.get(key) for key in ("symbol", "dso", "name", "from_ns")]


def test_the_recording_gives_its_report(ws):
    trace = FROZEN / "recording.dat"
    check_holds(ws.json("report", trace), json.loads((FROZEN / "recording.json").read_text()))
    folded = ws.tr("report", "--format", "folded", trace).stdout
    expected = (FROZEN / "recording.folded").read_text()
    assert sorted(folded.splitlines()) == sorted(expected.splitlines())


@pytest.fixture
def cached(ws):
    shutil.copytree(FROZEN / "probes", ws.store / "probes", copy_function=shutil.copyfile)
    (ws.store / "probes").chmod(0o700)
    ws.env.update(PATH=str(ws.path), TR_SDT_PATH=str(ws.path), TR_SYSTEM_CACHE_DIR="")
    return ws


def test_saved_probes_apply_to_a_copy_of_their_program(cached):
    with tarfile.open(FROZEN / "store.tar.gz") as store:
        program = store.extractfile("store/files/d8ab80becd8c1e23731e1340accbb073")
        (cached / "copy").write_bytes(program.read())
    where = {"path": str(cached / "copy"), "build_id": BUILD_ID, "offset": 0x110}
    uprobes = [
        {"name": "old:enter", "kind": "uprobe", "arguments": "n=%di:s64 s=+8(%si):string", **where},
        {"name": "old:leave", "kind": "uretprobe", "arguments": "r=$retval:s32", **where},
    ]
    check_holds(cached.json("cache", "query", "old:*@copy")["sites"], uprobes)
    kprobes = [
        {"name": "io:read", "kind": "kprobe", "path": "vfs_read", "arguments": "size=$arg3:u64"},
        {
            "name": "io:done",
            "kind": "kretprobe",
            "path": "vfs_read",
            "arguments": "got=$retval:s64",
        },
    ]
    check_holds(cached.json("cache", "query", "io:*")["sites"], kprobes)


@pytest.mark.parametrize("is_altered", [False, True])
def test_the_table_of_markers_is_not_taken_for_damaged(cached, is_altered):
    """Its program is gone, so no marker is left of it."""
    if is_altered:
        table = cached.store / "probes/markers"
        table.write_text(table.read_text().replace("pay", "pie"))
    assert ("damaged" in cached.tr("list", "sdt").stderr) == is_altered
    assert cached.json("cache", "sdt", "list")["sites"] == []
