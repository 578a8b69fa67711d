"""Which native frames of a Python stack are folded away, and that every view agrees."""

import gzip
import json

import pytest
from objects import ANONYMOUS, INTERPRETER, Embedded, Frame, Script, compiled
from python_stacks import CALL, EVAL, EXTENSION, LIBC, LIBPYTHON, LINUX, START_UP, python
from trace_builder import CUT, Trace

APP = Script("/src/app.py")
F, G = APP("f"), APP("g")
LIBM, LOADER = Embedded("/lib/libm.so.6", "06"), Embedded("/lib/ld-linux-x86-64.so.2", "07")
HOST = Embedded("/bin/game", "08")
SPIN, FAULT = EXTENSION.at("spin"), LINUX.at("page_fault")
JIT = Frame(Embedded("[jit]", "", ANONYMOUS), 0x7000)
MALLOC = LIBC.stack("malloc", "_int_malloc", "sysmalloc")


def folded(ws, *argv):
    return {";".join(stack[1:]): count for stack, count in ws.stacks(*argv)}


CASES = {
    "f;g": python(F, G, LIBPYTHON.at("long_add")),
    "f": python(F, LIBPYTHON.at("PyList_New"), *MALLOC),
    "g": python(G, LIBPYTHON.at("list_resize"), Frame(LIBC, 0x1234)),
    "g;g": python(G, G, EVAL, LOADER.at("__tls_get_addr")),
    "f;page_fault": python(F, EVAL, LIBC.at("__memmove_avx_unaligned_erms"), FAULT),
    "f;write": python(F, *CALL, LIBC.at("write")),
    "f;fopen;malloc": python(F, *CALL, *LIBC.stack("fopen", "malloc")),
    "f;sin": python(F, *CALL, LIBM.at("sin")),
    "f;spin": python(F, *CALL, SPIN, LIBPYTHON.at("PyLong_FromLong"), *MALLOC),
    "g;spin": python(G, *CALL, SPIN, EXTENSION.at("PyLong_FromLong@plt")),
    "f;spin;malloc;_int_malloc;sysmalloc": python(F, *CALL, SPIN, *MALLOC),
    "f;spin;qsort;compare;g": python(
        F, *CALL, SPIN, LIBC.at("qsort"), EXTENSION.at("compare"), *CALL, G
    ),
    "_start;f;f": python(F, Embedded("//anon", "", ANONYMOUS).at("py::f:/src/app.py"), F),
    "g;sin": python(G, EVAL, JIT, LIBPYTHON.at("math_sin"), LIBM.at("sin")),
    "g;spin;0x7000": python(G, *CALL, SPIN, JIT),
    "g;f": [*LIBC.stack("clone3", "start_thread"), LIBPYTHON.at("thread_run"), EVAL, G, F],
    "start_thread;spin;f": [LIBC.at("start_thread"), SPIN, *CALL, EVAL, F],
    "main;tick;f;draw": [*HOST.stack("main", "tick"), *CALL, EVAL, F, *CALL, HOST.at("draw")],
    "_start;__libc_start_main;Py_BytesMain;run_mod;malloc": [*START_UP, MALLOC[0]],
    "_start;Py_FinalizeEx;free": [
        START_UP[0],
        LIBPYTHON.at("Py_FinalizeEx"),
        Frame(LIBPYTHON, 0x123),
        LIBC.at("free"),
    ],
}


def every_case():
    trace = Trace().start()
    for weight, stack in enumerate(CASES.values(), 1):
        trace.work(stack, weight)
    return trace.end()


def test_only_the_plumbing_goes(ws):
    every_case().save(ws)
    expected = {stack: weight for weight, stack in enumerate(CASES, 1)}
    assert folded(ws) == expected


def test_interpreter_shows_every_frame(ws):
    every_case().save(ws)
    events = ws.events("--interpreter")
    assert {len(event["stack"]) for event in events} == {len(stack) for stack in CASES.values()}
    assert ws.rows("--interpreter")["long_add"]["self_samples"] == 1


def test_script_agrees_on_a_file_and_on_a_pipe(ws):
    trace = every_case().checkpoint().work(CASES["f;sin"], 1)
    trace.save(ws)
    piped = ws.tr("script", "--format", "jsonl", "-", input=trace.to_bytes(ws), text=False)
    for events in ws.events(), [json.loads(line) for line in piped.stdout.splitlines()]:
        assert {";".join(reversed(event["stack"])) for event in events} == set(CASES)


@pytest.mark.parametrize("form", ["pprof", "speedscope", "chrome", "svg", "html"])
def test_exports_have_no_plumbing_unless_asked(ws, form):
    Trace().start().work(CASES["f;spin"], 5).end().save(ws)
    for options in [], ["--interpreter"]:
        ws.tr("export", "--format", form, "-o", "out", *options)
        data = (ws / "out").read_bytes()
        data = gzip.decompress(data) if form == "pprof" else data
        assert b"spin" in data
        assert (b"PyLong_FromLong" in data) == (b"_int_malloc" in data) == bool(options)


def test_a_wait_keeps_its_call_and_counts_to_the_python_function(ws):
    stack = python(F, *CALL, LIBC.at("sem_wait"))
    trace = Trace(waits=True).start().work(stack, 2).wait(stack, 3, "cpu-wait")
    trace.wait([*stack, LINUX.at("schedule")], 5).end().save(ws)
    assert folded(ws, "--event", "wall") == {"f": 5000, "f;sem_wait;schedule": 5000}
    assert "f > sem_wait" in ws.tr("report").stdout


def test_a_wait_for_the_gil_counts_to_its_remark(ws):
    gil = Script("[python]")("[waiting for the GIL]", 0)
    stack = [*python(F, *CALL, LIBC.at("pthread_cond_timedwait")), gil, LINUX.at("schedule")]
    Trace(waits=True).start().wait(stack, 5).end().save(ws)
    assert folded(ws, "--event", "wall") == {"f;[waiting for the GIL];schedule": 5000}
    assert ws.rows("--event", "wall")["[waiting for the GIL]"]["self_pct"] == 100
    assert "f > [waiting for the GIL]" in ws.tr("report").stdout
    assert "Line" not in ws.tr("annotate", "--event", "wall").stdout
    assert "1 source file not found" in ws.tr("archive", "--sources", "-o", "b.tar.zst").stderr


def test_a_cut_stack_stays_cut(ws):
    Trace().start().work([*CALL, EVAL, F, EVAL], 1, CUT).end().save(ws)
    assert folded(ws) == {"[cut];f": 1}


@pytest.mark.parametrize("path", ["/gone/libpython3.12.so", "/gone/libc.so.6"])
def test_a_missing_file_matters_only_if_its_frames_are_shown(ws, path):
    gone = Embedded(path, "09", flags=INTERPRETER * ("python" in path))
    trace = Trace().start().declare(gone, is_named=False)
    trace.work([EVAL, F, Frame(gone, 0x100)], 1).end().save(ws)
    assert ws.tr("report").stderr == "" and ws.json("report")["gaps"] == []
    assert "was not found" in ws.tr("report", "--interpreter").stderr


def test_an_archive_keeps_the_interpreter_for_those_who_ask(ws):
    app = compiled("shares.c", "-g").copy_to(ws / "python3")
    Trace().start().work([app.call("main", "ten"), F, app.at("ten")], 1).end().save(ws)
    ws.tr("archive", "--symbols-only", "-o", "named.dat")
    app.file.unlink()
    assert folded(ws, "named.dat") == {"f": 1}
    assert folded(ws, "--interpreter", "named.dat") == {"main;f;ten": 1}


@pytest.mark.parametrize("is_stripped", [False, True])
def test_a_program_keeps_its_own_functions_when_python_is_linked_into_it(ws, is_stripped):
    flags = "-O0", "-rdynamic", "-fno-toplevel-reorder"
    game = compiled("linked_python.c", *flags).copy_to(ws / "game")
    game.flags = INTERPRETER
    if is_stripped:
        ws.run("strip", "game")
    outer = map(game.at, ["main", "tick", "PyRun_SimpleString", "run_mod", "_PyEval_EvalFrame"])
    inner = map(game.at, ["cfunction_call", "draw", "PyLong_FromLong", "long_new"])
    Trace().start().work([*outer, F, *inner, *MALLOC], 1).end().save(ws)
    tick, draw = (f"game+{game.addresses(name).start:#x}" for name in ["tick", "draw"])
    assert folded(ws) == {f"main;{tick};f;{draw}" if is_stripped else "main;tick;f;draw": 1}
