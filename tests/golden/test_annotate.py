"""tr annotate: shares by line and instruction, from the file that ran and its own source."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest
from binaries import need_attributes
from examples import lines_program, lines_trace
from expecting import assert_expected
from objects import ANONYMOUS, KERNEL, Binary, Embedded, compiled, keep_in_store
from trace_builder import Trace
from workspace import PROGRAMS, need

BRIEF = '#include "spin.h"\n%s\nKEEP void hot(void) { SPIN(60); /* original */ }\n'
BRIEF += "int main(void) { hot(); return 0; }\n"


@pytest.fixture(autouse=True)
def needs(ws):
    need("objdump")
    need_attributes(ws)


@pytest.fixture(scope="module")
def written(module_ws):
    lines_trace(lines_program()).end().save(module_ws)
    return module_ws


def write_brief(ws, *flags, compiler="gcc", prelude="", then=()):
    (ws / "app.c").write_text(BRIEF % prelude)
    app = Binary(ws.compile("app.c", "app", *flags, compiler=compiler))
    stack = [app.call("main"), app.at("hot", line="original")]
    for argv in then:
        ws.run(*argv)
    Trace().start().work(stack, 60).end().save(ws)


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


def test_lines_have_their_shares_and_agree_with_the_report(written):
    work = annotate(written, "work")
    for word, kind, share in (
        ("heavy", "self", 40),
        ("light", "self", 10),
        ("inlines", "inlined", 15),
        ("calls", "calls", 15),
        ("pointer", "calls", 10),
        ("cold", "calls", 10),
    ):
        assert line(work, word)[f"{kind}_pct"] == share, word
    row = written.rows()["work"]
    for key in ("self_samples", "total_samples"):
        assert work[key] == row[key] == sum(each[key] for each in work["lines"])
        assert row[key] == sum(each[key] for each in work["instructions"])
    assert annotate(written) == work and not work["notes"]


def test_instructions_are_those_of_the_file_and_calls_have_their_callees(written):
    found, file = annotate(written, "work")["instructions"], lines_program().file
    parts = re.findall(r"\w (work(?:\.cold)?)$", written.run("nm", file).stdout, re.M)
    real = {}
    for part in parts:
        listing = written.run("objdump", f"--disassemble={part}", "--no-show-raw-insn", file)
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


def test_a_function_that_is_only_inlined(written):
    inlined = annotate(written, "only_inlined")
    assert line(inlined, "inner")["total_pct"] == 100
    by_host = {"main": 0, "work": 0}
    for each in inlined["instructions"]:
        by_host[each["host"]] += each["total_pct"]
    assert by_host == {"main": 40, "work": 60}
    assert "inlined in main:" in written.tr("annotate", "only_inlined").stdout
    flat = annotate(written, "work", "--no-inline")
    assert line(flat, "inlines")["self_pct"] == 15 and not flat["inlined_samples"]


def test_recursion_counts_once(written):
    descend = annotate(written, "descend")
    assert line(descend, "recurs")["calls_pct"] == line(descend, "bottom")["total_pct"] == 100


def test_text(written):
    source = written.tr("annotate", "work", "--no-asm").stdout
    assert_expected("annotate.txt", source.replace(f"{PROGRAMS}/", ""))
    text = written.tr("annotate", "work").stdout
    assert re.search(r"^ 40\.00% .* \d+ \| +SPIN\(160\);", text, re.M)
    assert re.search(r"% +[0-9a-f]+  (call|bl) +0x\w+ <leaf>$", text, re.M)
    assert "-> leaf" in text and "older than the binary, by mtime" in text
    assert "<leaf>" not in written.tr("annotate", "work", "--no-asm").stdout
    assert "SPIN" not in written.tr("annotate", "work", "--no-source").stdout
    if "%rax" in text:
        assert "%r" not in written.tr("annotate", "work", "-M", "intel").stdout


def test_choosing_functions_and_samples(written):
    def names(*argv):
        return [each["symbol"] for each in written.json("annotate", *argv)["functions"]]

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
        result = written.tr("annotate", *argv, status=2)
        assert complaint in result.stderr and not result.stdout


def test_without_a_fit_objdump_there_are_lines_and_advice(written, ws):
    def notes():
        work = annotate(written, "work", env={"PATH": str(ws.path)})
        assert line(work, "heavy")["self_pct"] == 40 and line(work, "calls")["calls_pct"] == 15
        assert not any(each["text"] for each in work["instructions"])
        return " ".join(work["notes"])

    assert "objdump was not found; install binutils" in notes()
    (ws / "objdump").write_text("#!/bin/sh\necho cannot use supplied machine >&2; exit 1\n")
    (ws / "objdump").chmod(0o755)
    assert re.search(r"supplied machine\); install binutils-\S+ or binutils-multiarch", notes())


def test_cxx_names(ws):
    app, trace = compiled("annotate/shop.cc", "-g", compiler="g++"), Trace().start()
    for symbol, word, ms in [
        ("5priceEi", "int", 60),
        ("5priceEd", "double", 30),
        ("4cartIiEixEi", "index", 30),
        ("4cartIiE3sumEv", "sum", 30),
        ("4cartIcE3sumEv", "sum", 30),
    ]:
        trace.work([app.at(f"_ZN4shop{symbol}", line=f"/* {word} */")], ms)
    trace.end().save(ws)
    both = ws.json("annotate", "price")["functions"]
    assert [each["detail"] for each in both] == ["(int)", "(double)"]
    assert line(both[1], "double")["total_pct"] == 100
    for word in ("shop::price(double)", "price(double)", "_ZN4shop5priceEd"):
        assert annotate(ws, word) == both[1]
    assert line(annotate(ws, "shop::cart<int>::operator[]"), "index")["total_pct"] == 100
    assert len(ws.json("annotate", "cart::sum")["functions"]) == 2


def test_versions_at_one_path_keep_their_own_code(ws):
    trace = Trace().start()
    for number in (1, 2):
        (ws / f"v{number}.c").write_text(BRIEF.replace("60", f"{number}00") % ("\n" * number))
        app = Binary(ws.compile(f"v{number}.c", f"v{number}", "-g")).mapped_as(ws / "app")
        trace.work([app.at("hot", line="original")], 100 * number)
        keep_in_store(ws, app)
    trace.end().save(ws)
    for name in ("v1", "v2"):
        (ws / name).unlink()
    shutil.copy("/bin/true", ws / "app")
    hot = "hot", "--source-dir", "."
    new, old = ws.json("annotate", *hot)["functions"]
    assert new["dso"] != old["dso"] and annotate(ws, *hot, "-d", old["dso"]) == old
    assert "SPIN(200)" in hottest(new["lines"])["text"] and hottest(new["instructions"])["text"]
    assert "SPIN(100)" in hottest(old["lines"])["text"] and hottest(old["instructions"])["text"]
    shutil.rmtree(ws.store)
    lost = annotate(ws)
    assert "was not found" in lost["notes"][0] and not hottest(lost["instructions"])["text"]


def test_a_newer_source_is_flagged_and_a_bundle_has_the_original(ws):
    write_brief(ws, "-g")
    assert source(annotate(ws, "hot")) == ("older", "mtime")
    ws.tr("archive", "--sources", "-o", "all.tar.zst")
    (ws / "app.c").write_text(BRIEF.replace("original", "edited") % "")
    hot = annotate(ws, "hot")
    assert source(hot) == ("newer", "mtime")
    assert not hottest(hot["lines"])["text"] and "edited" in hottest(hot["lines"])["doubtful_text"]
    text = ws.tr("annotate", "hot").stdout
    assert "NEWER than the binary, by mtime" in text
    assert set(re.findall(r"\d (\S) .*edited", text)) == {"?"}
    (ws / "app").unlink()
    for inputs in (["all.tar.zst"], ["tr.dat", "all.tar.zst"]):
        hot = annotate(ws, "hot", *inputs)
        assert line(hot, "original")["total_pct"] == 100 and hottest(hot["instructions"])["text"]
        assert hot["files"][0]["read_from"].startswith("all.tar.zst(")


def test_a_bundle_may_have_more_sources_than_there_are_descriptors(ws):
    body = ""
    for number in range(40):
        (ws / f"{number}.h").write_text(f"KEEP void f{number}(void) {{ /* {number} */ }}")
        body += f'#include "{number}.h"\n'
    calls = "".join(f"f{number}();" for number in range(40))
    (ws / "many.c").write_text(f'#include "spin.h"\n{body}int main(void) {{ {calls} }}\n')
    trace = Trace(Binary(ws.compile("many.c", "many", "-g"))).start()
    for number in range(40):
        trace.work(f"f{number}", 1)
    trace.end().save(ws)
    ws.tr("archive", "--sources", "-o", "all.tar.zst")
    for header in ws.path.glob("*.h"):
        header.unlink()
    argv = ("annotate", "f[0-9]*", "all.tar.zst", "--format", "json")
    result = ws.run("sh", "-c", 'ulimit -n 30; exec "$@"', "sh", ws.trtool, *argv)
    functions = json.loads(result.stdout)["functions"]
    assert len(functions) == 40 and all(line(each, each["symbol"][1:]) for each in functions)


def test_md5_overrules_mtime(ws):
    write_brief(ws, "-gdwarf-5", compiler="clang")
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
    write_brief(ws, "-g")
    for make in (os.mkfifo, lambda path: path.symlink_to("/dev/zero"), Path.mkdir):
        (ws / "app.c").unlink()
        make(ws / "app.c")
        hot = annotate(ws, "hot")
        assert source(hot) == ("missing", None) and hottest(hot["lines"])["line"] == 3
    assert "--source-dir" in ws.tr("annotate", "hot").stdout


def test_source_stays_text(ws):
    write_brief(ws, "-g", prelude="/* \033]2;wrecked\a \u009b2J */")
    text = ws.tr("annotate", "hot").stdout
    assert r"\x1b]2;wrecked\x07 \xc2\x9b2J" in text and "\033" not in text


def test_stripped_code_has_instructions(ws):
    write_brief(ws, "-g", then=[("strip", "app")])
    hot = annotate(ws)
    assert hot["symbol"] == "app+" + hot["instructions"][0]["address"]
    assert all(each["text"] for each in hot["instructions"]) and len(hot["instructions"]) > 10
    assert not hot["lines"] and "Build it with -g" in hot["notes"][0]


def test_a_separate_debug_file(ws):
    split = ("objcopy", "--only-keep-debug", "app", "app.debug")
    strip = ("objcopy", "--strip-all", "--add-gnu-debuglink=app.debug", "app")
    write_brief(ws, "-g", then=(split, strip))
    hot = annotate(ws, "hot")
    assert line(hot, "original")["total_pct"] == 100 and hottest(hot["instructions"])["text"]
    (ws / "app").unlink()
    hot = annotate(ws, "hot", "--search", ".")
    assert line(hot, "original")["total_pct"] == 100 and "only the debug file" in hot["notes"][0]


def test_a_symbols_only_trace_has_lines(written, ws):
    written.tr("archive", "--symbols-only", "-o", ws / "names.dat")
    work = annotate(ws, "work", "names.dat")
    assert line(work, "heavy") == line(annotate(written, "work"), "heavy")
    assert "--symbols-only" in work["notes"][0]


def test_a_long_function_is_folded(ws):
    filler = "".join(f"    sink = {number};\n" for number in range(200))
    (ws / "long.c").write_text(
        f'#include "spin.h"\nvolatile int sink;\nint main(void) {{\n{filler}SPIN(60);\n}}\n'
    )
    app = Binary(ws.compile("long.c", "long", "-g"))
    Trace().start().work([app.at("main", line="SPIN(60)")], 60).end().save(ws)
    text = ws.tr("annotate", "main").stdout
    assert "SPIN(60)" in text and "sink = 199;" in text and "left out (--full)" in text
    assert text.count("sink = ") < 60 < 400 <= ws.tr("annotate", "--full").stdout.count("sink = ")


def test_kernel_code_has_offsets(ws):
    kernel = Embedded("[kernel]", "cc", KERNEL, base=0xFFFFFFFF00000000 - 2**40)
    frames = kernel.at("clear_user", 4), kernel.at("clear_user", 32)
    Trace().start().work(frames[:1], 30).work(frames[1:], 10).end().save(ws)
    hot = annotate(ws, "clear_user")
    assert "the kernel's names" in hot["notes"][0]
    found = [(each["address"], each["offset"], each["self_pct"]) for each in hot["instructions"]]
    addresses = [hex(kernel.base + frame.offset) for frame in frames]
    assert found == list(zip(addresses, [4, 32], [75, 25]))


def test_time_off_the_cpu(ws):
    (ws / "nap.c").write_text("#include <unistd.h>\nint main(void) {\nusleep(200000); /* nap */\n}")
    app, libc = Binary(ws.compile("nap.c", "nap", "-g")), Embedded("/lib/libc.so.6")
    stack = [app.call("main", "usleep"), libc.at("usleep")]
    Trace(waits=True).start().wait(stack, 200).end().save(ws)
    assert line(annotate(ws, "main", "-e", "off-cpu"), "nap")["self_pct"] == 100


def test_code_from_a_jit_has_its_lines(ws):
    frame = Embedded("[jit]", None, ANONYMOUS).at("jit_a", file="tiny.src", line=42)
    Trace().start().work([frame], 60).end().save(ws)
    (ws / "tiny.src").write_text("\n" * 41 + "loop\n")
    hot = annotate(ws, "jit_a", "--source-dir", ".")
    assert source(hot, "tiny.src") == ("unchecked", None) and "at run time" in hot["notes"][0]
    assert hottest(hot["lines"])["doubtful_text"] == "loop"
