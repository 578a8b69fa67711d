"""Builds binaries in the current directory, and has dso/symbolize name their addresses."""

import json
import platform
import re
import subprocess
from pathlib import Path

import pytest
from workspace import BUILD, PROGRAMS, need

SOURCES = PROGRAMS / "names"
C_FILES = [SOURCES / "first.c", SOURCES / "second.c"]
C_FUNCTIONS = r"(main|twin|second|checked|hidden|shared)\b"

x86_only = pytest.mark.skipif(platform.machine() != "x86_64", reason="it builds x86 code")


def run(command, *arguments, **options):
    words = [*command.split(), *map(str, arguments)]
    need(words[0])
    done = subprocess.run(words, capture_output=True, text=True, timeout=120, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def build(command, *sources, out="app"):
    for linker in re.findall(r"-fuse-ld=(\w+)", command):
        need(f"ld.{linker}")
    run(command, *(sources or C_FILES), "-o", out)
    return out


def lines_of(addresses):
    return "".join(f"{address:#x}\n" for address in addresses)


def drive(binary, addresses, *options):
    driver = BUILD / "tests/tools/name_addresses"
    done = subprocess.run(
        [driver, *options, binary],
        input=lines_of(addresses),
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()], done.stderr.splitlines()


def name(binary, addresses, *options, warning=None):
    """The places of each address. There must be just the one warning given, or none."""
    found, warnings = drive(binary, addresses, *options)
    assert len(warnings) == (1 if warning else 0), warnings
    assert all(warning in text for text in warnings), warnings
    return found


def functions(found):
    return [places[0]["plain"] if places else None for places in found]


def pairs(found):
    return {(place["plain"], place["unit"]) for places in found for place in places}


def symbols(binary, pattern):
    """(name, addresses) of each function that matches."""
    rows = re.findall(r"^(\w+) (\w+) [tTwW] (.*)$", run("nm -nS", binary), re.M)
    found = [
        (symbol, range(int(start, 16), int(start, 16) + int(size, 16)))
        for start, size, symbol in rows
        if re.match(pattern, symbol)
    ]
    assert found
    return found


def code(binary, pattern=C_FUNCTIONS):
    return [address for _, addresses in symbols(binary, pattern) for address in addresses]


def sections(binary):
    """name: (address, offset, size)"""
    rows = re.findall(r"\] (\.\S+) +\w+ +(\w+) (\w+) (\w+)", run("readelf -SW", binary))
    return {row[0]: tuple(int(number, 16) for number in row[1:]) for row in rows}


def assert_lines_agree(found, binary, addresses):
    """Each place has the file and the line that llvm-symbolizer gives."""
    text = run("llvm-symbolizer --output-style=JSON -e", binary, input=lines_of(addresses))
    expected = [
        [(Path(frame["FileName"]), frame["Line"]) for frame in json.loads(line)["Symbol"][::-1]]
        for line in text.splitlines()
    ]
    assert [[(Path(p["file"]), p["line"]) for p in places] for places in found] == expected
    assert any(len(places) > 1 for places in found)


def chains(found):
    return {tuple(place["plain"] for place in places) for places in found}
