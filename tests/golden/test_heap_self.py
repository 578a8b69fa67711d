"""Whose Self an allocation is: which inner frames of the heap's stacks are folded away."""

import pytest
from objects import Embedded, Frame, Script, compiled
from python_stacks import CALL, EXTENSION, LIBC, LIBPYTHON, START_UP, python
from trace_builder import CUT, Trace

APP = Embedded()
STDCXX = Embedded("/lib/libstdc++.so.6", "11")
SQLITE = Embedded("/lib/libsqlite3.so.0", "12")
NUMPY = Embedded("/lib/python3/dist-packages/numpy/core/_multiarray_umath.so", "13")
NUMERIC = Script("/lib/python3/dist-packages/numpy/core/numeric.py")
JSON = Embedded("/lib/python3.12/lib-dynload/_json.so", "14")
F, NEW = Script("/src/numpy/app.py")("f"), STDCXX.at("_Znwm")


def rust(*path):
    """As the older scheme mangles it."""
    escapes = {"<": "$LT$", ">": "$GT$", " ": "$u20$", "::": "..", "&": "$RF$"}
    parts = []
    for part in path:
        for plain, escaped in escapes.items():
            part = part.replace(plain, escaped)
        parts.append("_" * part.startswith("$") + part)
    return "_ZN" + "".join(f"{len(part)}{part}" for part in parts) + "17h0123456789abcdefE"


def self_of(ws, *stack, **more):
    Trace(heap=True).start().alloc(list(stack), 100, **more).end().save(ws)
    ((frames, count),) = ws.stacks("-e", "leak")
    assert count == 100
    return frames[-1]


PLUMBING = [
    *"_Znwm _Znam _ZnwmRKSt9nothrow_t _ZN4NodenwEm __cxa_allocate_exception".split(),
    "_ZNSt6vectorIiSaIiEE17_M_realloc_insertIJRKiEEEvN9__gnu_cxx17__normal_iteratorIPiS1_EEDpOT_",
    "_ZNSt3__16vectorIiNS_9allocatorIiEEE7reserveEm",
    "_ZN9__gnu_cxx13new_allocatorIiE8allocateEmPKv",
    "_ZN4absl18container_internal12raw_hash_set6resizeEm",
    "_ZN5boost9container6vectorIiE7reserveEm",
    *"xmalloc xcalloc xrealloc.cold xstrdup xreallocarray g_malloc0_n g_strdup zmalloc".split(),
    *"ztrycalloc_usable sqlite3Malloc sqlite3DbMallocRawNN sqlite3_malloc64 CRYPTO_zalloc".split(),
    *"__rust_alloc __rust_alloc_zeroed __rdl_realloc xmalloc\txcalloc".split(" "),
    rust("alloc", "raw_vec", "finish_grow"),
    rust("hashbrown", "raw", "RawTable<T>", "reserve_rehash"),
    rust("core", "fmt", "write"),
    rust("<alloc::vec::Vec<T> as core::clone::Clone>", "clone"),
    rust("<T as alloc::string::ToString>", "to_string"),
    rust("<&mut W as core::fmt::Write>", "write_str"),
    rust("<app::Counting as core::alloc::global::GlobalAlloc>", "alloc"),
    "_RNvNtCs1234_5alloc7raw_vec11finish_grow",
]
OWN = [
    *"leak_alloc allocate_table small_allocs alloc via_malloc do_realloc malloc_loop".split(),
    "xmalloc\tparse",
    "_ZN4core5parseEv",
    "_ZN3app3std4growEv",
    "_ZN4Tree6insertESt6vectorIiSaIiEE",
    "_ZNSt17_Function_handlerIFvvE4WorkE9_M_invokeERKSt9_Any_data",
    rust("alloc", "main"),
    rust("<app::Node as core::clone::Clone>", "clone"),
    rust("<alloc::vec::Vec<T> as app::Grow>", "grow"),
]


def test_names_that_are_plumbing_and_names_that_only_look_so(ws):
    trace = Trace(heap=True).start()
    for size, name in enumerate(PLUMBING + OWN):
        trace.alloc(APP.stack(f"caller{size}", name), 1000 + size)
    trace.end().save(ws)
    depths = {count - 1000: len(stack) - 1 for stack, count in ws.stacks("-e", "alloc")}
    assert [name for i, name in enumerate(PLUMBING + OWN) if depths[i] == 1] == PLUMBING


MAIN, GROW = APP.at("main"), APP.at("_ZNSt6vectorIiSaIiEE7reserveEm")
STACKS = {
    "libc": ("main", [MAIN, *LIBC.stack("getline", "_IO_file_doallocate")]),
    "stripped library": ("main", [MAIN, Frame(STDCXX, 0x1234), NEW]),
    "called back": ("build", [MAIN, GROW, APP.at("build"), GROW, NEW]),
    "behind a wrapper": ("main", [MAIN, SQLITE.at("sqlite3Malloc"), Frame(SQLITE, 0x10)]),
    "no name": ("libsqlite3.so.0+0x10", [MAIN, SQLITE.at("sqlite3_step"), Frame(SQLITE, 0x10)]),
    "nobody called": ("setlocale", [APP.at("_start"), *LIBC.stack("setlocale", "strdup")]),
    "only plumbing": ("operator new", [NEW]),
    "object": ("f", python(F, *LIBPYTHON.stack("PyList_New", "_PyObject_GC_New"))),
    "libc for Python": ("f", python(F, *CALL, LIBC.at("opendir"))),
    "module of Python's": ("f", python(F, *CALL, JSON.at("scan"), LIBPYTHON.at("PyDict_New"))),
    "array": ("f", python(F, NUMERIC("ones"), *CALL, NUMPY.at("PyDataMem_UserNEW"))),
    "dispatch": ("f", python(F, Script("<__array_function__ internals>")("stack"), *CALL)),
    "import": ("<module> [numeric.py]", python(F, NUMERIC("<module>"), *CALL)),
    "extension": ("spin", python(F, *CALL, EXTENSION.at("spin"), NEW)),
    "extension's object": ("f", python(F, *CALL, EXTENSION.at("spin"), LIBPYTHON.at("PyList_New"))),
    "host's object": ("main", [MAIN, LIBPYTHON.at("PyList_New")]),
    "as Python starts": (
        "Py_InitializeFromConfig",
        [*START_UP, *LIBPYTHON.stack("Py_InitializeFromConfig", "PyType_Ready")],
    ),
    "no script": ("run_mod", [*START_UP, LIBPYTHON.at("PyMem_RawMalloc")]),
}


@pytest.mark.parametrize("case", STACKS)
def test_self(ws, case):
    assert self_of(ws, *STACKS[case][1]) == STACKS[case][0]


def test_a_cut_stack_keeps_a_frame(ws):
    assert self_of(ws, GROW, NEW, end=CUT) == "std::vector<int, std::allocator<int> >::reserve"


def test_time_keeps_its_frames_and_an_option_shows_all(ws):
    stack = [MAIN, LIBC.at("strdup")]
    Trace(heap=True).start().work(stack, 3).alloc(stack, 8).end().save(ws)
    assert ws.stacks() == [(["app", "main", "strdup"], 3)]
    for event in "alloc", "peak", "leak":
        assert ws.stacks("-e", event) == [(["app", "main"], 8)]
        assert ws.stacks("-e", event, "--interpreter") == [(["app", "main", "strdup"], 8)]
        assert [len(sample["stack"]) for sample in ws.events("-e", event)] == [1]


@pytest.mark.parametrize(
    "compiler, debug", [("g++", "-g"), ("g++", "-g1"), ("clang++", "-gline-tables-only")]
)
def test_inlined_plumbing_leaves_the_programs_line(ws, compiler, debug):
    app = compiled("askers/containers.cc", "-O2", debug, "-pthread", compiler=compiler)
    ends = [at for at, _ in app.instructions("by_vector")[1:]]
    news = [
        app.frame(end, exact=False)
        for end, (_, text) in zip(ends, app.instructions("by_vector"))
        if "<_Znwm" in text
    ]
    stack = [app.call("main", "by_vector"), news[1], NEW]
    trace = Trace(heap=True).start().work(stack[:2], 1).alloc(stack, 4096).end()
    trace.save(ws)
    assert ws.stacks("-e", "leak") == [(["app", "main", "by_vector"], 4096)]
    assert ws.stacks()[0][0][-1].endswith("allocate")

    (function,) = ws.json("annotate", "-e", "leak")["functions"]
    (line,) = [line for line in function["lines"] if line["self_weight"]]
    assert line["self_weight"] == 4096 and line["text"].endswith("// reserve")

    piped = ws.events("-", "-e", "alloc", input=trace.to_bytes(ws), text=False)
    assert [sample["stack"] for sample in piped] == [["by_vector", "main"]]
