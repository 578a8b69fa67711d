"""Python's frames in recordings. tests/replay/test_python_walk.py has the walker alone."""

import re
import shutil
from pathlib import Path

import pytest
import pythons
from pythons import SYSTEM, each_version
from workspace import PROGRAMS, need, need_root

SCENES = PROGRAMS / "python/scenes.py"
PATHS = {
    "method": "<module>;method;Shop.Order.größe;spin",
    "class_body": "<module>;class_body;class_body.<locals>.Made;spin",
    "builtin": "<module>;builtin;key;spin",
    "generator": "<module>;generator;relay;produce;spin",
    "thread": "Thread._bootstrap;Thread._bootstrap_inner;Thread.run;worker;spin",
}


def record(ws, *command, options=(), with_cut=False):
    ws.program("python/library.c", "library.so", "-shared", "-fPIC")
    shutil.copy(SCENES, ws.path)
    ws.record("--no-store", *options, "--", *command)
    return folded(ws, with_cut=with_cut)


def folded(ws, *options, with_cut=False):
    """A stack that is cut, as any may be, lacks native frames."""
    stacks = (";".join(frames[1:]) for frames, _ in ws.stacks(*options, encoding="utf-8"))
    stacks = (stack for stack in stacks if with_cut or not stack.startswith("[cut]"))
    return [re.sub(r"^\[cut\];|(?<=>) \[[^;]*\]", "", stack) for stack in stacks]


def callers(stacks, function):
    """Each path to it, with itself at the end."""
    found = (re.match(rf"(.*;)?{re.escape(function)}(?=;|$)", stack) for stack in stacks)
    return {match[0] for match in found if match}


def assert_paths(stacks, *scenes):
    assert callers(stacks, "spin") == {PATHS[scene] for scene in scenes}


def assert_callback(stacks):
    (path,) = callers(stacks, "work")
    assert re.fullmatch(r"<module>;callback;(.*;)?call_back;(.*;)?inner_callback;(.*;)?work", path)


def assert_pairs(stacks):
    leaves = callers(stacks, "left_leaf") | callers(stacks, "right_leaf")
    assert leaves <= {f"<module>;alternate;{side};{side}_leaf" for side in ("left", "right")}
    assert not [stack for stack in stacks if "left" in stack and "right" in stack]
    assert callers(stacks, "left") | callers(stacks, "right")


@each_version
def test_every_version(ws, version):
    scenes = *PATHS, "callback", "alternate", "replace"
    stacks = record(ws, pythons.find(version), "-S", "scenes.py", *scenes)
    assert_paths(stacks, *PATHS)
    assert_callback(stacks)
    assert_pairs(stacks)
    made = re.findall(r"outer_(\d+);inner_(\d+)", "\n".join(stacks))
    assert len(set(made)) > 2 and all(outer == inner for outer, inner in made)
    # A Python frame stands inside the loop that runs it, and so inside what called that.
    for path in callers(folded(ws, "--interpreter"), "key"):
        assert "_PyEval_EvalFrameDefault" in path.partition(";builtin;")[2]


@pytest.mark.parametrize("sampler", ["agent", "ptrace"])
def test_without_perf_events(ws, sampler):
    ws.env["TR_SAMPLER"] = sampler
    stacks = record(ws, SYSTEM, "scenes.py", "method", "thread", "callback", "alternate")
    assert_paths(stacks, "method", "thread")
    assert_callback(stacks)
    assert_pairs(stacks)


def test_lines_and_files(ws):
    record(ws, SYSTEM, "scenes.py", "method", "relative")
    line = SCENES.read_text().splitlines().index("        sum(range(500))") + 1
    assert f"scenes.py:{line}" in ws.tr("report", "--sort", "srcline").stdout
    (ws / "elsewhere").mkdir()
    assert "spin()" in ws.tr("annotate", "-i", "../tr.dat", "made", cwd=ws / "elsewhere").stdout


def test_diff_by_line_after_an_edit_above(ws):
    record(ws, SYSTEM, "scenes.py", "method")
    (ws / "scenes.py").write_text("\n" * 1000 + SCENES.read_text())
    ws.record("--no-store", "--", SYSTEM, "scenes.py", "method")
    rows = ws.json("diff", "--sort", "srcline")["rows"]
    assert any(row["old"] and row["new"] for row in rows if row["symbol"] == "spin")


def test_diff_knows_that_the_agent_has_the_kernels_time_for_any_user(ws):
    need_root()
    shutil.copy(SCENES, ws.path)
    command = ["--no-store", "--", SYSTEM, "scenes.py", "method"]
    ws.record("-o", "root.dat", *command)
    ws.become_nobody()
    ws.record("-o", "agent.dat", *command)
    ws.record("-o", "perf.dat", "--no-agent", *command)
    assert "has time in the kernel" not in ws.tr("diff", "root.dat", "agent.dat").stderr
    assert "has time in the kernel" in ws.tr("diff", "agent.dat", "perf.dat").stderr


def test_callbacks_are_not_taken_for_a_jit(ws):
    record(ws, SYSTEM, "scenes.py", "many_callbacks", options=["-F", "10000"])
    assert "JIT" not in ws.tr("report").stdout


def test_the_code_of_the_jit_counts_to_its_python_function(ws):
    ws.env["PYTHON_JIT"] = "1"
    for version in "3.14", "3.15":
        stacks = record(ws, pythons.find(version), "-S", "scenes.py", "alternate")
        assert_pairs(stacks)
        assert not [stack for stack in stacks if re.search(r"(^|;)0x", stack)]


def test_asyncio_and_multiprocessing(ws):
    paths = callers(record(ws, SYSTEM, "scenes.py", "coroutine", "processes"), "spin")
    patterns = [
        r"<module>;coroutine;run;.*;Handle._run;(.*;)?task;leaf;spin",
        r"<module>;processes;.*;BaseProcess.run;forked;spin",
        r"<module>;spawn_main;.*;BaseProcess.run;spawned;spin",
    ]
    assert len(paths) == len(patterns)
    assert all(any(re.fullmatch(pattern, path) for path in paths) for pattern in patterns)


@each_version
def test_an_exception_that_is_passed_down_generators(ws, version):
    """That is how asyncio cancels a task. Those on the way are not run by the loop."""
    stacks = record(ws, pythons.find(version), "-S", "scenes.py", "throw", with_cut=True)
    start = "[missing Python frames];" if version == "3.9" else "<module>;throw;pass_on;"
    paths = callers(stacks, "work")
    assert paths and all(path.startswith(start + "pass_on;catch;") for path in paths)


@pytest.mark.parametrize("version", ["3.9", "3.11"])
def test_deep_recursion(ws, version):
    """In 3.9 the native stack is cut, and the Python frames beyond the cut are still known."""
    stacks = record(ws, pythons.find(version), "-S", "scenes.py", "deep", with_cut=True)
    assert callers(stacks, "spin") == {"<module>;deep;" + "recurse;" * 2001 + "spin"}


def test_a_script_in_a_virtual_environment_that_make_starts(ws):
    need("make")
    ws.run(SYSTEM, "-m", "venv", "--without-pip", "venv")
    (ws / "tool").write_text(f"#!{ws.path}/venv/bin/python\nimport scenes\nscenes.method()\n")
    (ws / "tool").chmod(0o755)
    (ws / "Makefile").write_text("all:\n\t./tool && true\n")
    assert_paths(record(ws, "sh", "-c", "make; true"), "method")


@pytest.mark.parametrize("version", ["3.11", "3.13"])
def test_embedded_and_started_twice(ws, version):
    python = pythons.find(version)
    library = Path(pythons.setting(python, "LIBDIR")) / f"libpython{version}.so"
    if not library.exists():
        pytest.skip(f"{python} has no shared library")
    ws.program("python/embedder.c", "python-host", library, f"-Wl,-rpath,{library.parent}")
    ws.env.update(PYTHONPATH=".", PYTHONHOME=pythons.setting(python, "prefix"))
    load = "import sys; sys.modules['ctypes'] = sys; import scenes; scenes."
    paths = callers(record(ws, "./python-host", load + "method()", load + "builtin()"), "spin")
    assert {path.partition("main;run_script;")[2] for path in paths} == {
        PATHS["method"],
        PATHS["builtin"],
    }


def test_a_subinterpreter(ws):
    inner = "import time\ndef inner():\n while time.thread_time() < 0.15: pass\ninner()"
    outer = f"import _interpreters as i\ndef outer(): i.exec(i.create(), {inner!r})\nouter()"
    (path,) = callers(record(ws, pythons.find("3.13"), "-S", "-c", outer), "inner")
    assert re.fullmatch(r"<module>;outer;(.*;)?<module>;inner", path)


def test_linked_statically(ws):
    """The agent cannot enter it, and it exports no symbols."""
    archive = Path(pythons.setting(SYSTEM, "LIBPL")) / pythons.setting(SYSTEM, "LIBRARY")
    source = PROGRAMS / "python/embedder.c"
    libraries = archive, "-lm", "-lz", "-lexpat"
    if ws.run("gcc", "-O2", "-static", source, *libraries, "-o", "host", status=None).returncode:
        pytest.skip("Python cannot be linked statically here")
    text = "import time\ndef busy():\n while time.process_time() < 0.3: sum(range(999))\nbusy()"
    (path,) = callers(record(ws, "./host", text, "pass"), "busy")
    assert path.endswith("main;run_script;<module>;busy")


def test_each_file_of_a_rotation_has_the_names(ws):
    ws.env["PYTHONPATH"] = str(SCENES.parent)
    text = "import scenes\nfor _ in range(8): scenes.method()"
    ws.record("--no-store", "--rotate", "100ms", "--", SYSTEM, "-B", "-c", text)
    files = [folded(ws, "-i", path) for path in ws.path.glob("tr*.dat*")]
    assert sum(bool(callers(stacks, "spin")) for stacks in files) > 1
    assert not [stack for stacks in files for stack in stacks if "scenes.py+" in stack]


def test_by_frame_pointers(ws):
    """Most builds have none, so the native stack is short. The Python frames are all there."""
    stacks = record(
        ws, SYSTEM, "scenes.py", "builtin", options=["--call-graph", "fp"], with_cut=True
    )
    paths = callers(stacks, "spin")
    assert paths and all(path.endswith(PATHS["builtin"]) for path in paths)


def test_without_stacks(ws):
    record(ws, SYSTEM, "scenes.py", "method", "callback", options=["--call-graph", "none"])
    assert {"spin", "work"} <= set(ws.rows()) and "method" not in ws.rows()


@pytest.mark.parametrize(
    "version, words",
    [
        ("0x031000f0", "this is Python 3.16"),
        ("0x030f00a1", "this is a pre-release of Python 3.15"),
        ("0x030e00f0", "the layout of this build is not known"),
    ],
)
def test_an_unknown_python_gives_native_frames_and_says_so(ws, version, words):
    ws.program("python/future.c", "python3", "-rdynamic", f"-DVERSION={version}")
    (path,) = callers(record(ws, "./python3"), "PyEval_EvalFrameEx")
    assert path.endswith("main;_PyEval_EvalFrameDefault;PyEval_EvalFrameEx")
    report = ws.tr("report")
    assert words in " ".join((report.stdout + report.stderr).split())
    assert words in ws.record("./python3").stderr
