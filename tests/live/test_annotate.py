"""tr annotate: shares by line and instruction, from the file that ran and its own source."""

import json
import os
import platform
import re
import shutil
import tempfile
from pathlib import Path

import pytest
from binaries import need_attributes
from workspace import PROGRAMS, Workspace, need

BRIEF = '#include "spin.h"\n%s\nKEEP void hot(void) { SPIN(60); /* original */ }\n'
BRIEF += "int main(void) { hot(); }\n"


@pytest.fixture(autouse=True)
def objdump():
    need("objdump")


@pytest.fixture(scope="module")
def recorded():
    """One recording of lines.c, for the tests that change nothing."""
    with tempfile.TemporaryDirectory(prefix="tr-test-") as path:
        ws = Workspace(Path(path).resolve())
        shutil.copy(PROGRAMS / "annotate/lines.c", ws.path)
        ws.compile("lines.c", "lines", "-g")
        ws.record("./lines")
        yield ws


def record_brief(ws, *flags, compiler="gcc", prelude="", then=()):
    (ws / "app.c").write_text(BRIEF % prelude)
    ws.compile("app.c", "app", *flags, compiler=compiler)
    for argv in then:
        ws.run(*argv)
    ws.record("./app")


def annotate(ws, *argv, **more):
    (function,) = ws.json("annotate", *argv, **more)["functions"]
    return function


def line(function, word):
    (found,) = [row for row in function["lines"] if f"/* {word} */" in (row["text"] or "")]
    return found


def hottest(rows):
    return max(rows, key=lambda row: row["total_samples"])


def source(function, name="app.c"):
    (found,) = [file for file in function["files"] if Path(file["path"]).name == name]
    return found["state"], found["checked_by"]


def test_lines_have_their_shares_and_agree_with_the_report(recorded):
    work = annotate(recorded, "work")
    for word, kind, share in (
        ("heavy", "self", 40),
        ("light", "self", 10),
        ("inlines", "inlined", 15),
        ("calls", "calls", 15),
        ("pointer", "calls", 10),
        ("cold", "calls", 10),
    ):
        assert line(work, word)[f"{kind}_pct"] == pytest.approx(share, abs=6), word
    row = recorded.rows()["work"]
    for key in ("self_samples", "total_samples"):
        assert work[key] == row[key] == sum(each[key] for each in work["lines"])
        assert row[key] == sum(each[key] for each in work["instructions"])
    assert annotate(recorded) == work and not work["notes"]


def test_instructions_are_those_of_the_file_and_calls_have_their_callees(recorded):
    found = annotate(recorded, "work")["instructions"]
    parts = re.findall(r"\w (work(?:\.cold)?)$", recorded.run("nm", "lines").stdout, re.M)
    real = {}
    for part in parts:
        listing = recorded.run("objdump", f"--disassemble={part}", "--no-show-raw-insn", "lines")
        real.update(re.findall(r"^ *(\w+):\t(\S+)", listing.stdout, re.M))
    assert {each["address"][2:]: each["text"].split()[0] for each in found} == real
    calls = [each for each in found if each["callee"] in ("leaf", "rare")]
    assert all(each["text"].startswith(("call", "bl")) for each in calls)
    assert {(each["target"], each["callee"]) for each in calls} == {
        ("leaf", "leaf"),
        (None, "leaf"),
        ("rare", "rare"),
    }
    assert {each["host"] for each in found} == set(parts)


def test_a_function_that_is_only_inlined(recorded):
    inlined = annotate(recorded, "only_inlined")
    assert line(inlined, "inner")["total_pct"] == 100
    by_host = {"main": 0, "work": 0}
    for each in inlined["instructions"]:
        by_host[each["host"]] += each["total_pct"]
    assert by_host == pytest.approx({"main": 40, "work": 60}, abs=12)
    assert "inlined in main:" in recorded.tr("annotate", "only_inlined").stdout
    flat = annotate(recorded, "work", "--no-inline")
    assert line(flat, "inlines")["self_pct"] > 8 and not flat["inlined_samples"]


def test_recursion_counts_once(recorded):
    descend = annotate(recorded, "descend")
    assert 90 < line(descend, "recurs")["calls_pct"] <= 100
    assert 90 < line(descend, "bottom")["total_pct"] <= 100


def test_text(recorded):
    text = recorded.tr("annotate", "work").stdout
    assert re.search(r"^ [345]\d\.\d\d% .* \d+ \| +SPIN\(160\);", text, re.M)
    assert re.search(r"% +[0-9a-f]+  (call|bl) +0x\w+ <leaf>$", text, re.M)
    assert "-> leaf" in text and "older than the binary, by mtime" in text
    assert "<leaf>" not in recorded.tr("annotate", "work", "--no-asm").stdout
    assert "SPIN" not in recorded.tr("annotate", "work", "--no-source").stdout
    if "%rax" in text:
        assert "%r" not in recorded.tr("annotate", "work", "-M", "intel").stdout


def test_choosing_functions_and_samples(recorded):
    def names(*argv):
        return [each["symbol"] for each in recorded.json("annotate", *argv)["functions"]]

    assert names("[lr][ea][ar]?", "-d", "lines") == ["leaf", "rare"]
    assert names("-S", "rare,leaf") == ["leaf", "rare"]
    assert names("tr.dat") == names("work", "tr.dat") == names("-i", "tr.dat", "work") == ["work"]
    assert names("[lr][ea][ar]?", "-d", "lines", "--percent-limit", "15") == ["leaf"]
    for argv, complaint in (
        (["wrok"], "did you mean 'work'"),
        (["lines"], "no samples in 'lines'"),
        (["work", "absent.dat"], "absent.dat: No such file"),
        (["work", "--comms", "other"], "that pass the filters"),
        (["work", "-e", "cycles"], "no event 'cycles'"),
    ):
        result = recorded.tr("annotate", *argv, status=2)
        assert complaint in result.stderr and not result.stdout


def test_without_a_fit_objdump_there_are_lines_and_advice(recorded, ws):
    def notes():
        work = annotate(recorded, "work", env={"PATH": str(ws.path)})
        assert line(work, "heavy")["self_pct"] > 30 and line(work, "calls")["calls_pct"] > 8
        assert not any(each["text"] for each in work["instructions"])
        return " ".join(work["notes"])

    assert "objdump was not found; install binutils" in notes()
    (ws / "objdump").write_text("#!/bin/sh\necho cannot use supplied machine >&2; exit 1\n")
    (ws / "objdump").chmod(0o755)
    assert re.search(r"supplied machine\); install binutils-\S+ or binutils-multiarch", notes())


def test_cxx_names(ws):
    shutil.copy(PROGRAMS / "annotate/shop.cc", ws.path)
    ws.compile("shop.cc", "shop", "-g", compiler="g++")
    ws.record("./shop")
    both = ws.json("annotate", "price")["functions"]
    assert [each["detail"] for each in both] == ["(int)", "(double)"]
    assert line(both[1], "double")["total_pct"] == 100
    for word in ("shop::price(double)", "price(double)", "_ZN4shop5priceEd"):
        assert annotate(ws, word) == both[1]
    assert line(annotate(ws, "shop::cart<int>::operator[]"), "index")["total_pct"] == 100
    assert len(ws.json("annotate", "cart::sum")["functions"]) == 2


def test_versions_at_one_path_keep_their_own_code(ws):
    for number in (1, 2):
        (ws / f"v{number}.c").write_text(BRIEF.replace("60", f"{number}00") % ("\n" * number))
        ws.compile(f"v{number}.c", f"v{number}", "-g")
    ws.record("sh", "-c", "cp v1 app; ./app; sleep 0.1; rm app; cp v2 app; ./app")
    for name in ("app", "v1", "v2"):
        (ws / name).unlink()
    shutil.copy("/bin/true", ws / "app")
    new, old = ws.json("annotate", "hot")["functions"]
    assert new["dso"] != old["dso"] and annotate(ws, "hot", "-d", old["dso"]) == old
    assert "SPIN(200)" in hottest(new["lines"])["text"] and hottest(new["instructions"])["text"]
    assert "SPIN(100)" in hottest(old["lines"])["text"] and hottest(old["instructions"])["text"]
    shutil.rmtree(ws.store)
    lost = annotate(ws)
    assert "was not found" in lost["notes"][0] and not hottest(lost["instructions"])["text"]


def test_a_newer_source_is_flagged_and_a_bundle_has_the_original(ws):
    record_brief(ws, "-g")
    assert source(annotate(ws, "hot")) == ("older", "mtime")
    ws.tr("archive", "--sources", "-o", "all.tar.zst")
    (ws / "app.c").write_text(BRIEF.replace("original", "edited") % "")
    hot = annotate(ws, "hot")
    assert source(hot) == ("newer", "mtime")
    assert not hottest(hot["lines"])["text"] and "edited" in hottest(hot["lines"])["doubtful_text"]
    text = ws.tr("annotate", "hot").stdout
    assert "NEWER than the binary, by mtime" in text
    assert set(re.findall(r"\d (\S) .*edited", text)) == {"?"}
    shutil.rmtree(ws.store)
    (ws / "app").unlink()
    for inputs in (["all.tar.zst"], ["tr.dat", "all.tar.zst"]):
        hot = annotate(ws, "hot", *inputs)
        assert line(hot, "original")["total_pct"] == 100 and hottest(hot["instructions"])["text"]
        assert hot["files"][0]["read_from"].startswith("all.tar.zst(")


def test_a_bundle_may_have_more_sources_than_there_are_descriptors(ws):
    body = ""
    for number in range(40):
        (ws / f"{number}.h").write_text(f"KEEP void f{number}(void) {{ SPIN(6); /* {number} */ }}")
        body += f'#include "{number}.h"\n'
    calls = "".join(f"f{number}();" for number in range(40))
    (ws / "many.c").write_text(f'#include "spin.h"\n{body}int main(void) {{ {calls} }}\n')
    ws.compile("many.c", "many", "-g")
    ws.record("./many")
    ws.tr("archive", "--sources", "-o", "all.tar.zst")
    for header in ws.path.glob("*.h"):
        header.unlink()
    argv = ("annotate", "f[0-9]*", "all.tar.zst", "--format", "json")
    result = ws.run("sh", "-c", 'ulimit -n 30; exec "$@"', "sh", ws.trtool, *argv)
    functions = json.loads(result.stdout)["functions"]
    assert len(functions) > 30 and all(line(each, each["symbol"][1:]) for each in functions)


def test_md5_overrules_mtime(ws):
    record_brief(ws, "-gdwarf-5", compiler="clang")
    (ws / "app.c").touch()
    assert source(annotate(ws, "hot")) == ("same", "md5")
    (ws / "checkout").mkdir()
    shutil.copy(ws / "app.c", ws / "checkout")
    (ws / "app.c").write_text(BRIEF.replace("original", "edited") % "")
    os.utime(ws / "app.c", (1, 1))
    assert source(annotate(ws, "hot")) == ("changed", "md5")
    text = ws.tr("annotate", "hot").stdout
    assert "CHANGED since the build, by the compiler's MD5" in text
    assert set(re.findall(r"\d (\S) .*edited", text)) == {"!"}
    assert line(annotate(ws, "hot", "--source-dir", "checkout"), "original")


def test_a_source_that_is_no_file_never_blocks(ws):
    record_brief(ws, "-g")
    for make in (os.mkfifo, lambda path: path.symlink_to("/dev/zero"), Path.mkdir):
        (ws / "app.c").unlink()
        make(ws / "app.c")
        hot = annotate(ws, "hot")
        assert source(hot) == ("missing", None) and hottest(hot["lines"])["line"] == 3
    assert "--source-dir" in ws.tr("annotate", "hot").stdout


def test_source_stays_text(ws):
    record_brief(ws, "-g", prelude="/* \033]2;wrecked\a \u009b2J */")
    text = ws.tr("annotate", "hot").stdout
    assert r"\x1b]2;wrecked\x07 \xc2\x9b2J" in text and "\033" not in text


def test_stripped_code_has_instructions(ws):
    record_brief(ws, "-s")
    hot = annotate(ws)
    assert hot["symbol"] == "app+" + hot["instructions"][0]["address"]
    assert all(each["text"] for each in hot["instructions"]) and len(hot["instructions"]) > 10
    assert not hot["lines"] and "Build it with -g" in hot["notes"][0]


def test_a_separate_debug_file(ws):
    need_attributes(ws)
    split = ("objcopy", "--only-keep-debug", "app", "app.debug")
    strip = ("objcopy", "--strip-all", "--add-gnu-debuglink=app.debug", "app")
    record_brief(ws, "-g", then=(split, strip))
    hot = annotate(ws, "hot")
    assert line(hot, "original")["total_pct"] == 100 and hottest(hot["instructions"])["text"]
    shutil.rmtree(ws.store)
    (ws / "app").unlink()
    hot = annotate(ws, "hot", "--search", ".")
    assert line(hot, "original")["total_pct"] == 100 and "only the debug file" in hot["notes"][0]


def test_a_symbols_only_trace_has_lines(recorded, ws):
    need_attributes(ws)
    recorded.tr("archive", "--symbols-only", "-o", ws / "names.dat")
    work = annotate(ws, "work", "names.dat")
    assert line(work, "heavy") == line(annotate(recorded, "work"), "heavy")
    assert "--symbols-only" in work["notes"][0]


def test_a_long_function_is_folded(ws):
    filler = "".join(f"    sink = {number};\n" for number in range(200))
    (ws / "long.c").write_text(
        f'#include "spin.h"\nvolatile int sink;\nint main(void) {{\n{filler}SPIN(60);\n}}\n'
    )
    ws.compile("long.c", "long", "-g")
    ws.record("./long")
    text = ws.tr("annotate", "main").stdout
    assert "SPIN(60)" in text and "sink = 199;" in text and "left out (--full)" in text
    assert text.count("sink = ") < 60 < 400 <= ws.tr("annotate", "--full").stdout.count("sink = ")


def test_kernel_code_has_offsets(ws):
    ws.record("dd", "if=/dev/zero", "of=/dev/null", "bs=1M", "count=2000")
    rows = [row for row in ws.json("report")["rows"] if "kernel" in row["dso"]]
    if not rows or rows[0]["symbol"].startswith("0x"):
        pytest.skip("the kernel is hidden from this user")
    hot = annotate(ws, rows[0]["symbol"])
    assert "the kernel's names" in hot["notes"][0]
    assert len({int(each["address"], 16) - each["offset"] for each in hot["instructions"]}) == 1
    assert sum(each["self_samples"] for each in hot["instructions"]) == rows[0]["self_samples"]


def test_time_off_the_cpu(ws):
    (ws / "nap.c").write_text("#include <unistd.h>\nint main(void) {\nusleep(200000); /* nap */\n}")
    ws.compile("nap.c", "nap", "-g")
    ws.record("--off-cpu", "./nap")
    assert line(annotate(ws, "main", "-e", "off-cpu"), "nap")["self_pct"] > 90


@pytest.mark.skipif(platform.machine() != "x86_64", reason="it makes x86-64 code")
def test_code_from_a_jit_has_its_lines(ws):
    ws.compile(PROGRAMS / "jit/tiny.c", "tiny", "-I.")
    ws.record("./tiny", "dump", "load=jit_a", "run=60")
    (ws / "tiny.src").write_text("\n" * 41 + "loop\n")
    hot = annotate(ws, "jit_a", "--source-dir", ".")
    assert source(hot, "tiny.src") == ("unchecked", None) and "at run time" in hot["notes"][0]
    assert hottest(hot["lines"])["doubtful_text"] == "loop"
