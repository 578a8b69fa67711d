"""Python functions in the views: their names, their source, and how diff pairs them."""

import gzip
import os
import shutil

import pytest
from objects import Script
from python_stacks import python
from trace_builder import Trace

SHOP = """\
class Cart:
    def total(self):
        items = list(self.items)

        cost = price(items)
        return cost

def price(items):
    return sum(items)
"""


def trace_of(*works, **more):
    trace = Trace(**more).start()
    for frames, ms in works:
        trace.work(python(*frames), ms)
    return trace.end()


def self_samples(ws, *argv, key="symbol"):
    rows = ws.json("report", *argv)["rows"]
    return {(row[key], row["dso"]): row["self_samples"] for row in rows if row["self_samples"]}


@pytest.fixture
def namesakes(ws):
    paths = "/s/a/__init__.py", "/s/b/__init__.py", "/s/x/v/util.py", "/s/y/v/util.py", "/s/app.py"
    trace_of(*(([Script(path)("<module>", 3)], ms) for ms, path in enumerate(paths, 1))).save(ws)
    return dict(
        zip(["a/__init__.py", "b/__init__.py", "x/v/util.py", "y/v/util.py", "app.py"], range(1, 6))
    )


def test_files_of_one_name_are_told_apart(ws, namesakes):
    assert self_samples(ws) == {("<module>", name): ms for name, ms in namesakes.items()}
    lines = self_samples(ws, "--sort", "srcline", key="srcline")
    assert lines == {(f"{name}:3", None): ms for name, ms in namesakes.items()}
    folded = {stack[1]: count for stack, count in ws.stacks()}
    assert folded == {f"<module> [{name}]": ms for name, ms in namesakes.items()}


def test_a_file_is_chosen_by_any_of_its_names(ws, namesakes):
    for glob, ms in {"util.py": 7, "b/__init__.py": 2, "/s/x/*": 3}.items():
        assert sum(self_samples(ws, "-d", glob).values()) == ms


@pytest.mark.parametrize("form", ["pprof", "speedscope", "chrome", "svg", "html"])
def test_exports_say_whose_module_it_is(ws, namesakes, form):
    ws.tr("export", "--format", form, "-o", "out")
    data = (ws / "out").read_bytes()
    assert b" [b/__init__.py]" in (gzip.decompress(data) if form == "pprof" else data)


def test_names_are_never_demangled(ws):
    names = "_Z3foov", "Cache.cold", "Job.part.1", "f.<locals>.<lambda>"
    trace_of((map(Script("/s/app.py"), names), 1)).save(ws)
    assert ws.stacks() == [(["app", *names], 1)]


def test_merged_traces_add_up_by_function(ws):
    trace_of(([Script("/s/app.py")("f", 1)], 2)).save(ws, "a.dat")
    trace_of(([Script("/s/app.py")("f", 9)], 3), host="there").save(ws, "b.dat")
    ws.tr("merge", "-o", "tr.dat", "a.dat", "b.dat")
    assert self_samples(ws) == {("f", "app.py"): 5}
    assert "Python      1 source file\n" in ws.tr("info").stdout
    assert {script["path"] for script in ws.json("info")["scripts"]} == {"/s/app.py"}
    ws.tr("check")


def save_shop(ws, name="tr.dat", **more):
    shop = Script(ws / "shop.py")
    works = ([shop("Cart.total", 3)], 30), ([shop("Cart.total", 5), shop("price", 9)], 70)
    trace_of(*works, **more).save(ws, name)


@pytest.fixture
def shop(ws):
    (ws / "shop.py").write_text(SHOP)
    save_shop(ws)
    return ws / "shop.py"


def annotated(ws, *argv):
    (function,) = ws.json("annotate", "total", *argv)["functions"]
    return function


def test_annotate_shows_the_whole_function_and_no_instructions(ws, shop):
    assert ws.tr("annotate", "total").stdout.endswith(
        "# It is the file that ran, by its size and mtime.\n"
        "   Self    Calls   Line   Source\n"
        "                      2 |     def total(self):\n"
        " 30.00%               3 |         items = list(self.items)\n"
        "                      4 |\n"
        "          70.00%      5 |         cost = price(items)\n"
        "                      6 |         return cost\n"
    )
    function = annotated(ws)
    assert function["instructions"] == function["notes"] == []
    lines = {line["line"]: (line["total_pct"], line.get("callee")) for line in function["lines"]}
    assert lines == {2: (0, None), 3: (30, None), 5: (70, "price"), 6: (0, None)}


@pytest.mark.parametrize(
    "text, later, state, mark",
    [("\n" + SHOP, 0, "changed", "!"), (SHOP, 1, "newer", "?"), (SHOP, -1, "unchecked", "?")],
    ids=["size", "later", "earlier"],
)
def test_a_changed_file_is_not_shown_as_right(ws, shop, text, later, state, mark):
    mtime = shop.stat().st_mtime_ns + later * 10**9
    shop.write_text(text)
    os.utime(shop, ns=(mtime, mtime))
    function = annotated(ws)
    assert function["files"][0]["state"] == state
    assert [line["text"] for line in function["lines"]] == [None, None]
    assert f" 3 {mark} " in ws.tr("annotate", "total").stdout
    assert "changed since it ran" in ws.tr("archive", "--sources", "-o", "b.tar.zst").stderr


def test_no_text_is_right_for_two_versions(ws, shop):
    shop.write_text("\n" + SHOP)
    save_shop(ws, "new.dat", host="there")
    assert annotated(ws, "new.dat")["files"][0]["state"] == "same"
    assert annotated(ws, "new.dat", "tr.dat")["files"][0]["state"] == "changed"


def test_a_bundle_brings_the_source(ws, shop):
    assert ws.tr("archive", "--sources", "-o", "b.tar.zst").stdout == f"{shop}\n"
    shop.unlink()
    assert annotated(ws)["files"][0]["state"] == "missing"
    assert annotated(ws, "b.tar.zst")["lines"][0]["text"] == "    def total(self):"


def test_a_trace_from_outside_cannot_name_a_file_to_show(ws, shop):
    shutil.copyfile(ws / "tr.dat", ws / "sent.dat")
    assert annotated(ws, "sent.dat")["files"][0]["state"] == "withheld"
    save_shop(ws, "own.dat", host="there")
    assert annotated(ws, "own.dat", "sent.dat")["files"][0]["state"] == "withheld"
    assert annotated(ws, "sent.dat", "--source-dir", ".")["files"][0]["state"] == "same"


def compared(ws, old, new):
    """Each side is the script that was run, and the cost of each path and function."""
    for name, (script, costs) in {"old.dat": old, "new.dat": new}.items():
        line = 1 if name == "old.dat" else 20
        works = (([Script(path)(function, line)], ms) for path, function, ms in costs)
        trace_of(*works, command=["python3", script]).save(ws, name)
    rows = ws.json("diff", "old.dat", "new.dat")["rows"]
    return {(row["symbol"], row["dso"]): row["verdict"] for row in rows}


@pytest.mark.parametrize(
    "old, new", [("/s/app.py", "/s/app.py"), ("/old/app.py", "/new/app.py"), ("/a.py", "/b.py")]
)
@pytest.mark.parametrize("function", ["<module>", "work"])
def test_diff_follows_a_script(ws, old, new, function):
    sides = (old, [(old, function, 300)]), (new, [(new, function, 900)])
    assert compared(ws, *sides) == {(function, os.path.basename(new)): "slower"}


def test_diff_pairs_namesakes_though_only_one_side_has_both(ws):
    old = [("/old/a/util.py", "run", 300), ("/old/b/util.py", "run", 300)]
    verdicts = compared(ws, ("x", old), ("x", [("/new/b/util.py", "run", 1800)]))
    assert verdicts == {("run", "a/util.py"): "gone", ("run", "b/util.py"): "slower"}


def test_diff_follows_a_renamed_module_by_its_functions(ws):
    old = [("/s/util.py", "<module>", 300), ("/s/util.py", "parse", 300)]
    new = [("/s/text.py", "<module>", 1800), ("/s/text.py", "parse", 1800)]
    verdicts = compared(ws, ("x", old), ("x", new))
    assert verdicts == {("<module>", "text.py"): "slower", ("parse", "text.py"): "slower"}


def test_diff_keeps_the_modules_of_unrelated_files_apart(ws):
    old, new = [("/lib/csv.py", "<module>", 300)], [("/lib/pickle.py", "<module>", 300)]
    verdicts = compared(ws, ("x", old), ("x", new))
    assert verdicts == {("<module>", "csv.py"): "gone", ("<module>", "pickle.py"): "new"}


@pytest.mark.parametrize(
    "new_text, old, new, verdicts",
    [
        ("\n" * 9, [(3, 2), (4, 2)], [(4, 3), (5, 3)], {4: "same", 5: "same"}),
        ("\n" * 9, [(2, 2), (6, 6)], [(4, 4), (8, 8)], {4: "same", 8: "same"}),
        ("\n" * 9, [(2, 2), (6, 6)], [(6, 6)], {2: "gone", 6: "same"}),
        (None, [(2, 2)], [(6, 6)], {2: "gone", 6: "new"}),
    ],
    ids=["moved", "namesakes moved", "a namesake is gone", "another namesake ran"],
)
def test_diff_by_line_follows_a_function_that_moved(ws, new_text, old, new, verdicts):
    """Each side has lines, and the first lines of their functions."""
    for name, text, lines in ("old.dat", "\n", old), ("new.dat", new_text, new):
        if text:
            (ws / "app.py").write_text(text)
        trace_of(*(([Script(ws / "app.py")("f", *each)], 3000) for each in lines)).save(ws, name)
    rows = ws.json("diff", "--sort", "srcline", "--drift", "0", "old.dat", "new.dat")["rows"]
    assert {int(row["srcline"].split(":")[1]): row["verdict"] for row in rows} == verdicts


def test_diff_by_line_takes_a_module_whole_if_its_functions_moved(ws):
    for name, by in ("old.dat", 0), ("new.dat", 3):
        (ws / "app.py").write_text("\n" * by)
        app = Script(ws / "app.py")
        trace_of(([app("<module>", 9 + by, 1), app("f", 3 + by, 2 + by)], 300)).save(ws, name)
    rows = ws.json("diff", "--sort", "srcline", "--children", "old.dat", "new.dat")["rows"]
    assert len(rows) == 2 and all(row["old"] == row["new"] for row in rows)


def test_annotate_finds_a_def_after_a_byte_order_mark(ws):
    (ws / "app.py").write_bytes(b"\xef\xbb\xbfdef total():\r\n    pass\r\ntotal()\r\n")
    trace_of(([Script(ws / "app.py")("total", 2)], 1)).save(ws)
    assert [line["text"] for line in annotated(ws)["lines"]] == ["def total():", "    pass"]
