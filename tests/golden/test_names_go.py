"""Names from Go's own tables."""

import os
import re
import struct
import subprocess
from pathlib import Path

import pytest
from naming import SOURCES, assert_lines_agree, chains, code, drive, functions, name, run, sections
from workspace import BUILD, need

pytestmark = pytest.mark.usefixtures("in_scratch_directory")


def build_go(go, *flags):
    if go != "go" and not Path(go).exists():
        pytest.skip("this build has no recent Go; scripts/recent-go fetches one")
    env = {**os.environ, "GOCACHE": str(BUILD / "tests/go-cache"), "GOFLAGS": ""}
    env.pop("GOROOT", None)
    need(go)
    command = [go, "build", "-o", "app", *flags, SOURCES / "program.go"]
    subprocess.run(command, env=env, check=True, timeout=600)
    run("strip app -o stripped")
    return code("app", r"main\.cold|runtime\.mallocgc$")


RECENT_GO = str(BUILD / "recent-go/bin/go")
LLD_PIE = ["-buildmode=pie", "-ldflags=-linkmode=external -extldflags=-fuse-ld=lld"]


@pytest.mark.parametrize(
    "go, flags",
    [("go", []), ("go", ["-buildmode=pie"]), ("go", LLD_PIE), (RECENT_GO, [])],
    ids=["plain", "pie", "lld", "recent"],
)
def test_stripped_go(go, flags):
    need("ld.lld")
    addresses = build_go(go, *flags)
    found = name("stripped", addresses)
    assert set(functions(found)) == {"main.cold", "runtime.mallocgc"}
    assert ("main.cold", "main.middle", "main.inner") in chains(found)
    assert_lines_agree(found, "app", addresses)
    assert name("app", addresses) == found

    def frames(pattern):
        return [frame for [frame] in name("stripped", code("app", pattern), "-g")]

    deltas = [frame["sp_delta"] for frame in frames(r"main\.cold")]
    assert deltas[0] == 0 and 40 * 8 <= max(deltas) < 50 * 8
    assert not any(frame["is_top"] or frame["writes_sp"] for frame in frames(r"main\.cold"))
    assert all(frame["is_top"] for frame in frames(r"runtime\.goexit(\.abi0)?$"))
    assert all(frame["writes_sp"] for frame in frames(r"runtime\.systemstack(\.abi0)?$"))


def edit(path, change):
    Path(path).write_bytes(change(Path(path).read_bytes()))


def test_an_unknown_version_of_go_is_read_from_dwarf():
    addresses = build_go("go")
    expected = name("app", addresses)
    for path in ["app", "stripped"]:
        edit(path, lambda image: re.sub(rb"go1\.\d\d", b"go1.99", image))
    found = name("app", addresses, warning="Go 1.99 is an unknown version")
    assert_lines_agree(found, "app", addresses)
    assert ("main.cold", "main.middle", "main.inner") in chains(found)
    assert "come from DWARF" in drive("app", [])[1][0]
    assert name("stripped", addresses, warning="there is no DWARF") == expected


def test_go_whose_module_has_changed_is_read_from_dwarf():
    addresses = build_go("go")
    start = sections("app")[".gopclntab"][0]

    def move_words(image):
        """Puts seven more before those of the types."""
        table = struct.pack("Q", start)
        at = image.index(table, sections("app").get(".go.module", sections("app")[".noptrdata"])[1])
        cut, end = at + 35 * 8, at + 45 * 8
        return image[:cut] + bytes(56) + image[cut:end] + image[end + 56 :]

    edit("app", move_words)
    found = name("app", addresses, warning="come from DWARF")
    assert_lines_agree(found, "app", addresses)
    assert ("main.cold", "main.middle", "main.inner") in chains(found)
    run("strip app -o stripped")
    found = name("stripped", addresses, warning="are missing")
    assert chains(found) == {("main.cold",), ("runtime.mallocgc",)}
