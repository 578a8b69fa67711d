"""Self of the heap, in real programs and the libraries that they really use."""

import shutil
import subprocess

import pytest
from pythons import SYSTEM
from workspace import PROGRAMS, need, need_agent

ASKERS = PROGRAMS / "askers"


def assert_all_is_self(ws, *functions):
    rows = ws.rows("-e", "alloc")
    for function in functions:
        row = next(row for name, row in rows.items() if name.split("::")[-1] == function)
        assert row["self_weight"] == row["total_weight"] > 0, function
    return rows


@pytest.mark.parametrize(
    "command",
    [
        "g++ -O0",
        "g++ -O2",
        "g++ -O2 -g",
        "g++ -O2 -static-libstdc++",
        "clang++ -O2 -g -stdlib=libc++",
    ],
)
def test_containers(ws, command):
    compiler, *flags = command.split()
    need(compiler)
    need_agent()
    argv = [compiler, *flags, "-pthread", ASKERS / "containers.cc", "-o", "app"]
    if ws.run(*argv, status=None if "-stdlib=libc++" in flags else 0).returncode:
        pytest.skip("libc++ is not installed")
    ws.record("--heap=1", "./app")
    rows = assert_all_is_self(ws, "by_new", "by_vector", "by_string", "by_maps", "by_strdup")
    assert rows["by_new"]["self_weight"] == rows["widget::widget"]["self_weight"] == 100_000


@pytest.mark.parametrize(
    "flags", ["-Copt-level=0", "-O", "-O -g", "-O -g -Csymbol-mangling-version=v0"]
)
def test_rust(ws, flags):
    need("rustc")
    need_agent()
    subprocess.run(["rustc", *flags.split(), ASKERS / "collections.rs"], cwd=ws.path, check=True)
    ws.record("--heap=1", "./collections")
    assert_all_is_self(ws, "by_vec", "by_collect", "by_string", "by_maps")


def test_python_and_numpy(ws):
    need(SYSTEM)
    need_agent()
    if ws.run(SYSTEM, "-c", "import numpy", status=None).returncode:
        pytest.skip("numpy is not installed")
    shutil.copy(ASKERS / "arrays.py", ws.path)
    ws.record("--heap=16K", SYSTEM, "arrays.py")
    assert_all_is_self(ws, "by_objects", "by_ones", "by_concatenate")
    (function,) = ws.json("annotate", "by_ones", "-e", "peak")["functions"]
    (line,) = [line for line in function["lines"] if line["self_weight"]]
    assert line["text"].endswith("# ones") and line["self_weight"] >= 8 << 20
