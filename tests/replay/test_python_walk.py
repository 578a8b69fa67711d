"""The walker inside each Python, with no recorder. Python itself is the judge."""

import argparse
import asyncio.base_events
import dataclasses
import platform
import sys
import types
import unittest.mock
from pathlib import Path

import pytest
import pythons
from pythons import each_version
from workspace import PROGRAMS, TOP, compiled

HERE = PROGRAMS / "python"
OURS = ["-D_GNU_SOURCE", f"-I{TOP}"]
AWKWARD = '''\
class A:
    """
def not_one():
    \\""" still a string
    """
# class B:
    @staticmethod
    # between decorators
    @(lambda f: f)
    async def f(x=(
1), y='"#('):
        z = 1 + \\
2
        class C: pass
        return lambda: x

    def g(self): return 1
\fdef g():
\tdef größe(): pass
'''


def sources(*patterns):
    return [path for pattern in patterns for path in sorted(TOP.glob(pattern))]


@pytest.fixture
def stepper():
    ours = sources(
        "agent/python/*.c", "recorder/runtimes/python/parse.c", "base/buffer.c", "base/vec.c"
    )
    return compiled("gcc", *OURS, "-shared", "-fPIC", HERE / "stepper.c", *ours)


@each_version
def test_names_and_lines_are_those_that_python_gives(ws, stepper, version):
    ws.run(pythons.find(version), "-S", HERE / "traced.py", stepper)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="it steps with x86's trap flag")
@pytest.mark.parametrize("version", ["3.10", "3.11", "3.12", "3.15"])
def test_no_instruction_gives_an_impossible_stack(ws, stepper, version):
    lines = ws.run(pythons.find(version), "-S", HERE / "stepped.py", stepper).stdout.split()
    seen = set()
    for line in set(lines):
        names = [frame.split(":")[0] for frame in line.split(";")]
        # 3.10 makes a generator the current frame before it links it to its caller.
        if names in (["[cut]"], ["[cut]", "f1"]):
            continue
        assert names[:2] in (["<module>"], ["<module>", "run"]), line
        assert all(callee[:-1] == caller for caller, callee in zip(["", *names[2:]], names[2:]))
        seen.update(names[2:])
    assert seen == set("a a1 b b1 c c1 c11 d d1 d11 e e1 e2 f f1 f11".split())


@pytest.mark.parametrize("version", ["3.9", "3.10", "3.11", "3.12"])
def test_a_table_agrees_with_the_headers(ws, version):
    folder = pythons.headers(pythons.find(version))
    flags = [*OURS, "-O0", f"-I{folder}", f"-I{folder}/internal"]
    check = compiled("gcc", *flags, HERE / "layout.c", TOP / "agent/python/identify.c")
    assert ws.run(check).stdout == ""


def codes_in(code):
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield constant
            yield from codes_in(constant)


@pytest.mark.skipif(sys.version_info[:2] < (3, 11), reason="it has no qualified names to compare")
def test_the_source_gives_the_qualified_names(ws):
    ours = sources("recorder/runtimes/python/scopes.c", "base/arena.c", "base/map.c", "base/vec.c")
    scopes = compiled("gcc", *OURS, HERE / "scopes.c", *ours, "-lxxhash")
    (ws / "awkward.py").write_text(AWKWARD)
    (ws / "crlf.py").write_text(AWKWARD.replace("\n", "\r\n"))
    modules = argparse, asyncio.base_events, dataclasses, unittest.mock
    for path in ws / "awkward.py", ws / "crlf.py", *(Path(each.__file__) for each in modules):
        codes = list(codes_in(compile(path.read_bytes(), path, "exec")))
        # Within a lambda or a comprehension, the source does not tell how deep one is.
        codes = [
            code
            for code in codes
            if code.co_qualname.replace("<locals>", "").count("<") < 2
            and code.co_name != "__annotate__"
        ]
        asked = "".join(f"{code.co_name} {code.co_firstlineno}\n" for code in codes)
        for code, name in zip(codes, ws.run(scopes, path, input=asked).stdout.split(), strict=True):
            assert name == code.co_qualname or name == code.co_name == "<lambda>"
    # The source has changed since it ran.
    assert ws.run(scopes, "awkward.py", input="g 17 h 17 g 16").stdout.split() == ["A.g", "h", "g"]
