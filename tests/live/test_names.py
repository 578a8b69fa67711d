"""dso/symbolize, held against independent readers: those of LLVM, binutils and elfutils."""

import hashlib
import json
import os
import platform
import random
import re
import shutil
import struct
import subprocess
from pathlib import Path

import pytest
from workspace import BUILD, need
from spelling import Spelled

SOURCES = Path(__file__).resolve().parents[1] / "programs" / "names"
C_FILES = [SOURCES / "first.c", SOURCES / "second.c"]
C_FUNCTIONS = r"(main|twin|second|checked|hidden|shared)\b"

x86_only = pytest.mark.skipif(platform.machine() != "x86_64", reason="it builds x86 code")


@pytest.fixture(autouse=True)
def in_scratch_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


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
    driver = Path(os.environ["TR_BUILD"]) / "tests/tools/name_addresses"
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


# DWARF


@pytest.mark.parametrize(
    "command",
    [
        "gcc -gdwarf-5",
        "gcc -gdwarf-4",
        "gcc -gdwarf-2",
        "gcc -g -gdwarf64",
        "gcc -g -flto",
        "gcc -g -no-pie -fuse-ld=gold",
        "gcc -g -fuse-ld=mold",
        pytest.param("gcc -g -m32", marks=x86_only),
        "clang -gdwarf-5 -ffunction-sections -fuse-ld=lld",
        "clang -gdwarf-4",
        "clang -g -flto=thin -fuse-ld=lld",
    ],
)
def test_inlined_calls_lines_and_units(command):
    app = build(f"{command} -O2")
    found = name(app, code(app))
    assert_lines_agree(found, app, code(app))
    assert {("twin", "middle", "inner"), ("twin", "shared")} <= chains(found)
    assert pairs(found) - {("second", "")} == {
        *[(function, "") for function in ["main", "checked", "hidden"]],
        *[(function, "first.c") for function in ["twin", "middle", "inner"]],
        ("twin", "second.c"),
        ("shared", "common.h"),
    }


def test_units_with_and_without_aranges_in_one_file():
    app = build("gcc -O2 -g", C_FILES[0], build("clang -O2 -g -c", C_FILES[1], out="second.o"))
    assert_lines_agree(name(app, code(app)), app, code(app))


@pytest.mark.parametrize("compiler", ["g++", "g++ -flto", "clang++"])
def test_a_private_cxx_function_has_one_name_inlined_or_not(compiler):
    app = build(f"{compiler} -O2 -g", SOURCES / "classes.cc")
    addresses = code(app, "_Z|main")
    found = name(app, addresses)
    assert_lines_agree(found, app, addresses)
    scaled = ("outer::(anonymous namespace)::scaled<long>", "classes.cc")
    inlined = ("outer::(anonymous namespace)::Counter::only_inlined", "classes.cc")
    assert scaled in pairs(places[:1] for places in found)
    assert pairs(places[1:] for places in found) == {scaled, inlined}
    assert any(chain[0].endswith("operator()") and inlined[0] in chain for chain in chains(found))


@pytest.mark.parametrize("scheme", ["", "-Csymbol-mangling-version=v0"])
def test_rust(scheme):
    app = build(f"rustc -O -g {scheme}", SOURCES / "program.rs")
    addresses = code(app, ".*7program4spin")
    found = name(app, addresses)
    assert_lines_agree(found, app, addresses)
    assert set(functions(found)) == {"program::spin"}
    assert any(re.fullmatch(r"<?program::Counter>?::step", plain) for plain, _ in pairs(found))
    assert {unit for _, unit in pairs(found)} == {""}


@pytest.mark.parametrize("linker", ["bfd", "gold", "lld"])
def test_discarded_code_does_not_shadow_what_was_kept(linker):
    """The DWARF of `unused` counts up from address 0, and reaches over the whole program."""
    body = 'asm(".skip 16");\n' * 2000
    Path("unused.c").write_text(f"void unused(void) {{\n{body}}}\n#include <first.c>\n")
    flags = f"-O2 -g -I{SOURCES} -ffunction-sections -Wl,--gc-sections -fuse-ld={linker}"
    app = build(f"gcc {flags}", "unused.c", C_FILES[1])
    found = name(app, code(app))
    assert {Path(place["file"]).parent for places in found for place in places} == {SOURCES}
    assert ("twin", "middle", "inner") in chains(found)


@pytest.mark.parametrize("compression", ["none", "zlib", "zlib-gnu", "zstd"])
@pytest.mark.parametrize("bits", ["", pytest.param("-m32", marks=x86_only)])
def test_separate_debug_file(compression, bits):
    if compression not in run("objcopy --help"):
        pytest.skip(f"this objcopy cannot write {compression}")
    app = build(f"gcc -O2 -g {bits}")
    run(f"objcopy --only-keep-debug --compress-debug-sections={compression} app app.debug")
    run("strip app -o stripped")
    expected = name(app, code(app))
    assert name("stripped", code(app), "-d", "app.debug") == expected
    assert name("-", code(app), "-d", "app.debug") == expected


def test_dwarf_names_what_has_no_symbol():
    app = build("gcc -O2 -g")
    run("objcopy --strip-all --keep-section=.debug_* app bare")
    assert ".symtab" not in sections("bare")
    assert functions(name("bare", code(app), "-f")) == functions(name(app, code(app), "-f"))


@pytest.mark.parametrize("dwz", ["dwz", "dwz --dwarf-5"])
def test_dwz(dwz):
    app, _ = build("gcc -O2 -g"), build("gcc -O1 -g", out="other")
    expected = name(app, code(app))
    run(f"{dwz} -m alt app other")
    candidates = ["-w", "other", "-w", "alt"]
    assert name(app, code(app), *candidates) == expected
    [alt] = name(app, [], "-c", *candidates)
    assert (alt["kind"], alt["name"], alt["matches"]) == ("alt", "alt", ["alt"])

    # The file still lies where the link says, but was not offered.
    found = name(app, code(app), "-w", "other", warning="found no dwz file alt")
    assert [places[0]["line"] for places in found] == [places[0]["line"] for places in expected]
    assert functions(found) == functions(expected)


def build_split(command, prefix):
    objects = [build(f"{command} -c", path, out=f"{prefix}{path.stem}.o") for path in C_FILES]
    dwos = [path.replace(".o", ".dwo") for path in objects]
    return build(command, *objects, out=f"{prefix}app"), dwos


def offer(paths):
    return [word for path in paths for word in ["-w", path]]


@pytest.mark.parametrize(
    "compiler, packer",
    [
        ("gcc -gdwarf-4", "dwp"),
        ("gcc -gdwarf-5 -gz", None),  # dwp cannot pack DWARF 5, nor llvm-dwp 14 that of gcc
        ("clang -gdwarf-4 -ffunction-sections", "llvm-dwp"),
        ("clang -gdwarf-5", "llvm-dwp"),
    ],
)
def test_split_dwarf(compiler, packer):
    whole = build(f"{compiler} -O2", out="whole")
    expected = name(whole, code(whole))
    assert name(whole, [], "-c") == []
    app, dwos = build_split(f"{compiler} -O2 -gsplit-dwarf", "")
    _, stale = build_split(f"{compiler} -O0 -gsplit-dwarf", "stale-")

    companions = name(app, [], "-c", *offer(stale + dwos))
    assert [(c["kind"], c["name"], c["directory"], c["matches"]) for c in companions] == [
        *[("dwo", dwo, os.getcwd(), [dwo]) for dwo in dwos],
        ("dwp", "", "", []),
    ]

    moved = [shutil.move(dwo, f"moved-{dwo}") for dwo in dwos]
    for other, dwo in zip(stale, dwos):
        shutil.copy(other, dwo)
    assert name(app, code(app), *offer(dwos + moved)) == expected

    found = name(app, code(app), *offer(dwos), warning=".dwo of this build")
    assert functions(found) == functions(expected)
    assert [places[-1]["line"] for places in found] == [places[-1]["line"] for places in expected]

    if packer:
        run(f"{packer} -o stale.dwp", *stale)
        run(f"{packer} -o app.dwp", *moved)
        assert name(app, code(app), *offer(["stale.dwp", "app.dwp"])) == expected


def test_a_dwo_of_another_build_with_the_same_id():
    app, dwos = build_split("clang -O2 -gdwarf-5 -gsplit-dwarf", "")
    _, stale = build_split("clang -O2 -gdwarf-5 -gsplit-dwarf -fno-omit-frame-pointer", "stale-")
    if name(app, [], "-c", *offer(stale))[1]["matches"] != [stale[1]]:
        pytest.skip("this clang gives the two builds different ids")
    found = name(app, code(app), *offer([dwos[0], stale[1]]), warning="of another build")
    assert ("twin", "middle", "inner") in chains(found)
    assert ("twin", "shared") not in chains(found)


@pytest.mark.parametrize("compiler, has_md5", [("clang -gdwarf-5", True), ("gcc -gdwarf-4", False)])
def test_sources(compiler, has_md5):
    Path("src").symlink_to(SOURCES)
    app = build(f"{compiler} -O2", "src/first.c", "src/second.c")
    found = name(app, code(app), "-s")
    assert {(source["path"], source["md5"]) for sources in found for source in sources} == {
        (str(path), hashlib.md5(path.read_bytes()).hexdigest() if has_md5 else "")
        for path in [Path.cwd() / "src" / file for file in ["first.c", "second.c", "common.h"]]
    }


# Symbols


@x86_only
@pytest.mark.parametrize("linker", ["bfd", "gold", "lld", "mold"])
def test_units_from_symbols_alone(linker):
    app = build(f"gcc -O2 -shared -fPIC -fuse-ld={linker}")
    assert symbols(app, r"checked\.cold")
    assert pairs(name(app, code(app), "-f")) == {
        *[(function, "") for function in ["main", "second", "checked", "hidden"]],
        ("twin", "first.c"),
        ("twin", "second.c"),
        ("shared", "first.c"),
    }


@pytest.mark.parametrize("step", [1, -1])
def test_the_choice_among_aliases_does_not_depend_on_their_order(step):
    aliases = ["__GI_take", "__libc_take", "_take", "take", "take64", "take.localalias"][::step]
    text = "".join(f".globl {a}\n.type {a},%function\n.size {a},8\n{a}:\n" for a in aliases)
    Path("aliases.s").write_text(f".text\n{text}.skip 8\n")
    app = build("gcc -shared -nostdlib", "aliases.s")
    assert set(functions(name(app, code(app, "take$")))) == {"take"}


def test_libc():
    libc = run("gcc -print-file-name=libc.so.6").strip()
    exported = {s: int(a, 16) for a, s in re.findall(r"(\w+) \w (\w+)@@", run("nm -D", libc))}
    wanted = ["malloc", "free", "read", "write", "puts", "pthread_mutex_lock", "lseek"]
    addresses = [exported[function] for function in wanted]
    assert functions(name(libc, addresses)) == wanted

    build_id = re.search(r"Build ID: (\w+)", run("readelf -n", libc))[1]
    debug = f"/usr/lib/debug/.build-id/{build_id[:2]}/{build_id[2:]}.debug"
    if not Path(debug).exists():
        pytest.skip("libc's debug file is not installed (Debian: libc6-dbg)")
    assert functions(name(libc, addresses, "-d", debug)) == wanted
    addresses = code(debug, r"_int_(malloc|free)$")[::7]
    found = name(libc, addresses, "-d", debug)
    assert pairs(places[:1] for places in found) <= {
        ("_int_malloc", "malloc.c"),
        ("_int_free", "malloc.c"),
    }
    text = run("eu-addr2line -e", debug, input=lines_of(addresses))
    expected = [int(line.split(":")[1]) for line in text.splitlines()]
    assert [places[-1]["line"] for places in found] == expected


LABELS = """
    .text
    .globl framed, bare
framed:
    .cfi_startproc
    .skip 8
    .cfi_endproc
    .skip 8
bare:
    .skip 8
    .type private,%function
private:
    .skip 4
inside:
    .skip 4
    .size private,8
    .skip 8
"""


@pytest.mark.parametrize(
    "strip, expected",
    [
        ("strip --strip-debug", ["framed", None, "bare", "private", None]),
        ("strip --discard-all", ["framed", None, None, None, None]),
        ("strip --strip-all", ["framed", None, None, None, None]),
    ],
)
def test_a_label_reaches_only_as_far_as_is_sure(strip, expected):
    Path("labels.s").write_text(LABELS)
    app = build("gcc -shared -nostdlib", "labels.s")
    run(strip, app)
    start = sections(app)[".text"][0]
    assert functions(name(app, range(start + 6, start + 40, 8))) == expected


# Each function has 32 bytes. `_first` ends in a call, and nothing leads to `orphan`.
ASSEMBLY = """
_first:
LOCAL(top): jmp LOCAL(head)
LOCAL(body): inc %eax
LOCAL(head): cmp %eax, %ecx
    jne LOCAL(body)
    call worker
    ALIGN
worker: inc %eax
LOCAL(again): dec %ecx
    jnz LOCAL(again)
    ret
    ALIGN
orphan: dec %ecx
    jnz orphan
LOCAL(done): ret
    ALIGN
last: jz LOCAL(rare)
    ret
LOCAL(rare): jmp worker
    ALIGN
"""


@x86_only
@pytest.mark.parametrize("linker", ["bfd", "lld"])
@pytest.mark.parametrize(
    "assembler, label",
    [
        ("as", r"\1"),
        ("nasm -felf64", r".\1"),
        ("nasm -felf64", r"\1"),
        ("yasm -felf64", r".\1"),
        ("yasm -felf64 -gdwarf2", r".\1"),
    ],
)
def test_local_labels_do_not_split_a_function(assembler, label, linker):
    text = re.sub(r"LOCAL\((\w+)\)", label, ASSEMBLY)
    if assembler == "as":
        text = ".globl _first, last\n" + text.replace("ALIGN", ".balign 32")
    else:
        text = "global _first, last\n" + text.replace("ALIGN", "align 32").replace("%", "")
    Path("code.s").write_text(text)
    app = build(f"gcc -shared -nostdlib -fuse-ld={linker}", build(assembler, "code.s", out="c.o"))
    start = sections(app)[".text"][0]
    expected = [function for function in ["_first", "worker", "orphan", "last"] for _ in range(32)]
    found = name(app, range(start, start + 128))
    if assembler == "yasm -felf64":  # It gives local symbols no names.
        expected[32:96] = [""] * 64
        assert [place["entry"] - start for [place] in found[32:96]] == [32] * 32 + [64] * 32
    assert functions(found) == expected


def test_labels_within_an_fde_or_on_aarch64():
    Path("code.s").write_text(
        ".globl table, plain\ntable: .cfi_startproc\nbr x0\ncase: ret\n.cfi_endproc\n"
        "plain: bl helper\ncbz x0, done\nret\ndone: ret\nhelper: nop\nloop: b loop\n"
    )
    app = build("clang --target=aarch64-linux-gnu -shared -nostdlib -fuse-ld=lld", "code.s")
    start = sections(app)[".text"][0]
    found = functions(name(app, range(start, start + 32, 4)))
    assert found == ["table"] * 2 + ["plain"] * 4 + ["helper"] * 2


def remove_section_headers(path):
    image = bytearray(Path(path).read_bytes())
    struct.pack_into("Q", image, 0x28, 0)
    struct.pack_into("HH", image, 0x3C, 0, 0)
    Path(path).write_bytes(image)


@pytest.mark.parametrize(
    "flags, strip, keeps_headers",
    [
        ("", "", True),
        ("-Wl,--no-eh-frame-hdr", "", True),
        ("-Wl,--hash-style=gnu", "", False),
        ("-Wl,--hash-style=sysv -fuse-ld=lld", "", False),
        (
            "-g -fno-asynchronous-unwind-tables -fno-unwind-tables",
            "--keep-section=.debug_frame",
            True,
        ),
    ],
)
def test_stripped_code_is_grouped_by_function_and_borrows_no_name(flags, strip, keeps_headers):
    app = build(f"gcc -O2 -shared -fPIC {flags}")
    run(f"strip {strip} app -o stripped")
    if not keeps_headers:
        remove_section_headers("stripped")
    for symbol, addresses in symbols(app, C_FUNCTIONS):
        expected = (symbol, 0) if symbol in ["main", "second", "checked"] else ("", addresses[0])
        found = name("stripped", addresses)
        assert {(place["function"], place["entry"]) for [place] in found} == {expected}
    assert name("stripped", [0, 2**64 - 1]) == [[], []]


def test_mini_debug_info():
    app = build("gcc -O2")
    run("objcopy --only-keep-debug app mini")
    run("xz --keep mini")
    run("objcopy --strip-all --add-section .gnu_debugdata=mini.xz app stripped")
    assert name("stripped", code(app)) == name(app, code(app))
    run("objcopy --strip-all --add-section .gnu_debugdata=mini app damaged")
    assert set(functions(name("damaged", code(app), warning="MiniDebugInfo"))) == {""}


# Folded functions

FOLDING = ["clang -fuse-ld=lld", "clang -fuse-ld=mold", "gcc -fno-ipa-icf -fuse-ld=gold"]
ICF = "-O2 -ffunction-sections -Wl,--icf=all"


def all_chains(app, *options):
    return chains(name(app, code(app, r"[^_]|_Z"), *options))


@pytest.mark.parametrize("debug", ["", "-g"])
@pytest.mark.parametrize("command", FOLDING)
def test_folded_code_has_the_names_of_all_its_functions(command, debug):
    app = build(f"{command} {ICF} {debug}", SOURCES / "folded.cc")
    expected = {("idle | used",), ("Made::Made",), ("take",)}
    # gold drops the symbols of the private functions that it folds.
    if debug or "gold" not in command:
        expected.add(("idle_private | used_private",))
    if "lld" in command:
        expected.add(("sum<char> | sum<long>",))
    assert expected <= all_chains(app, "-f")
    assert expected - {("Made::Made",), ("take",)} <= all_chains(app)
    # DWARF has the lines and the inlined calls of only one.
    assert not any("idle_inlined" in chain for chain in all_chains(app))
    assert not any(place["line"] for [place] in name(app, code(app, "used$")))
    assert all(bool(place["line"]) == bool(debug) for [place] in name(app, code(app, "_ZL?3sum")))


@pytest.mark.parametrize("flags", ["", "-g", "-g -flto", "-g -fPIC -shared -ffunction-sections"])
def test_functions_that_gcc_folds(flags):
    found = all_chains(build(f"gcc -O2 {flags}", SOURCES / "merged.c"), "-f")
    assert ("idle_private | used_private",) in found
    assert not any("wrapper" in function and "|" in function for [function] in found)
    if flags:  # Without DWARF, `used` cannot be told from `wrapper`: both jump to `idle`.
        assert ("idle | used",) in found


@pytest.mark.parametrize("linker", ["bfd", "gold", "lld", "mold"])
def test_versions_and_weak_aliases_are_no_folding(linker):
    Path("versions.c").write_text(
        "int impl(int n) { return 3 * n; }\n"
        'asm(".symver impl, call@@V2"); asm(".symver impl, old@V1");\n'
        "int strong(int n) { return 5 * n; }\n"
        'int weaker(int) __attribute__((weak, alias("strong")));\n'
    )
    Path("map").write_text("V1 { old; }; V2 { global: call; strong; weaker; local: *; } V1;")
    app = build(f"gcc -O2 -shared -fPIC -fuse-ld={linker} -Wl,--version-script=map", "versions.c")
    assert set(functions(name(app, code(app, "impl$|strong$")))) == {"call", "strong"}


@pytest.mark.parametrize("linker", ["lld", "mold"])
def test_the_aliases_of_a_static_libc_are_no_folding(linker):
    app = build(f"gcc -static -fuse-ld={linker}")
    starts = [each[0] for _, each in symbols(app, "__libc_(malloc|start_main)$|__mem|_IO_")]
    found = functions(name(app, starts))
    assert "malloc" in found and not any("|" in function for function in found)


def test_top_keeps_overloads_apart(ws):
    (ws / "two.cc").write_text(
        "volatile long sink;\n#define WORK for (long i = 0; i < 50000000; i++) sink += i\n"
        "void work(int) { WORK; }\nvoid work(long) { WORK; }\nint main() { work(1); work(1L); }\n"
    )
    ws.compile("two.cc", "two", "-O0", compiler="g++")
    ws.record("true")  # It skips the test where nothing can be recorded.
    table = ws.tr("top", "./two").stdout
    assert "work(int)" in table and "work(long)" in table


def test_every_view_names_hundreds_of_folded_functions(ws):
    need("ld.lld")
    names = [f"job{n:03}" for n in range(300)]
    body = "for (long i = 0; i < 50000000; i++) sink += i;"
    (ws / "many.c").write_text(
        "volatile long sink;\n"
        + "".join(f"__attribute__((noinline)) void {job}(void) {{ {body} }}\n" for job in names)
        + "int main(void) { job250(); return 0; }\n"
    )
    ws.compile("many.c", "many", *ICF.split(), "-fuse-ld=lld", compiler="clang")
    ws.record("-e", "cpu-clock:u", "./many")
    title = " | ".join(names[:18]) + " | 282 more"
    assert [(key, row["folded"]) for key, row in ws.rows("-S", "job250").items()] == [
        (title, names)
    ]
    assert any(stack[-2:] == ["main", title] for stack, _ in ws.stacks())
    for view in ["report", "script", "annotate job250"]:
        assert title in ws.tr(*view.split()).stdout
    ws.tr("archive", "--symbols-only", "-o", "names.dat")
    (ws / "many").unlink()
    shutil.rmtree(ws.store)
    assert list(ws.rows("-S", "job250", "names.dat")) == [title]


CLOSURE = "_ZN4main28_$u7b$$u7b$closure$u7d$$u7d$17h{}23456789abcdefE"


@pytest.mark.parametrize(
    "old, new, symbol",
    [
        (["a", "b"], ["a\tb"], "a | b"),
        (["a\tb", "c\td"], ["b\tc\td", "a"], "b | c | d"),
        (
            [CLOSURE.format(n) for n in [10, 11]],
            [CLOSURE.format(n) for n in [20, 21]],
            "main::{{closure}}",
        ),
    ],
)
def test_diff_compares_as_a_whole_what_builds_group_otherwise(ws, old, new, symbol):
    for file, build_id, names in [("old.dat", "aa", old), ("new.dat", "bb", new)]:
        trace = Spelled(build=build_id).start()
        for function in names:
            trace.work(function, 400 // len(names))
        trace.end(user=400).save(ws, file)
    rows = [row for row in ws.json("diff", "old.dat", "new.dat")["rows"] if row["symbol"] != "main"]
    assert [(row["symbol"], row["old"], row["new"]) for row in rows] == [(symbol, 400e6, 400e6)]


# Lambdas and other namesakes


def owners(app, source):
    """For each line that is marked `own`, what tr calls the functions that have code on it."""
    lines = [n for n, text in enumerate(source.read_text().splitlines(), 1) if "// own" in text]
    found = {line: set() for line in lines}
    for places in name(app, code(app, r"main|_Z(N7closure|[^N]|N[^0-9]|N12_G)")):
        for place in places:
            if Path(place["file"]) == source and place["line"] in found:
                found[place["line"]].add((place["signature"], place["unit"]))
    return list(found.values())


@pytest.mark.parametrize(
    "command, file",
    [
        ("g++ -O0", "lambdas.cc"),
        ("g++ -O2", "lambdas.cc"),
        ("g++ -O2 -flto", "lambdas.cc"),
        ("clang++ -O2", "lambdas.cc"),
        ("rustc -O", "closure.rs"),
    ],
)
def test_no_two_functions_share_a_name_and_moving_lines_changes_none(command, file):
    source = Path(shutil.copy(SOURCES / file, Path.cwd()))
    found = owners(build(f"{command} -g", source), source)
    assert all(found)
    assert len(set().union(*found)) == sum(map(len, found))
    source.write_text("\n\n" + source.read_text().replace("// own\n", "// own\n\n"))
    assert owners(build(f"{command} -g", source), source) == found


@pytest.mark.parametrize("command", ["g++", "g++ -g", "clang++ -g"])
def test_private_namesakes_in_files_of_one_name(command):
    for n, folder in enumerate(["a", "b"]):
        Path(folder).mkdir()
        Path(folder, "util.cc").write_text(
            "extern volatile int sink;\nnamespace {\n"
            f"void inlined() {{ sink += {n + 1}; }}\n"
            "__attribute__((noinline)) void kept() { inlined(); }\n"
            f"}}\nvoid {folder}() {{ kept(); }}\n"
        )
    app = build(f"{command} -O2 -shared -fPIC", "a/util.cc", "b/util.cc")
    assert pairs(name(app, code(app, ".*kept"))) == {
        (f"(anonymous namespace)::{function}", unit)
        for function in (["kept", "inlined"] if "-g" in command else ["kept"])
        for unit in ["util.cc", "util.cc#2"]
    }


# PLTs

CALLEES = ["alpha", "beta", "gamma", "delta"]
CALLER = """
void alpha(void), beta(void), gamma(void);
void (*volatile pointer)(void);
static void chosen(void) {}
static void (*choose(void))(void) { return chosen; }
__attribute__((ifunc("choose"), visibility("hidden"))) void delta(void);
void call_alpha(void) { alpha(); }
void call_beta(void) { beta(); }
void call_gamma(void) { pointer = gamma; gamma(); }
void call_delta(void) { delta(); }
"""


def called_by(disassembly, caller):
    body = disassembly.split(f"<{caller}>:")[1].split("\n\n")[0]
    return int(re.findall(r"\t(?:call[lq]?|bl)\s+(?:0x)?(\w+)", body)[-1], 16)


def assert_stubs_are_named(command, stub_size, callees=CALLEES):
    """What each call_NAME calls is the stub of NAME, whatever the linker's layout."""
    Path("caller.c").write_text(CALLER)
    app = build(f"{command} -w -fno-builtin -nostdlib", "caller.c")
    disassembly = run("llvm-objdump -d", app)
    for callee in callees:
        stub = called_by(disassembly, f"call_{callee}")
        assert set(functions(name(app, range(stub, stub + stub_size)))) == {f"{callee}@plt"}
    return app


@x86_only
@pytest.mark.parametrize("linker", ["bfd", "gold", "lld", "mold"])
@pytest.mark.parametrize("bits", ["-m64", "-m32"])
@pytest.mark.parametrize("kind", ["-shared -fPIC", "-no-pie -fno-pic -Wl,-z,now"])
def test_x86_plt(linker, bits, kind):
    Path("callees.c").write_text("".join(f"void {f}(void) {{}}\n" for f in CALLEES[:3]))
    library = build(f"gcc {bits} -w -shared -nostdlib", "callees.c", out="libcallees.so")
    flags = f"{bits} {kind} -fuse-ld={linker} -Wl,-e,call_alpha,--no-as-needed ./{library}"
    assert_stubs_are_named(f"gcc {flags}", 8)


@x86_only
@pytest.mark.parametrize("flags", ["-m64", "-m64 -Wl,-z,now", "-m32"])
def test_retpoline_plt(flags):
    command = f"gcc {flags} -shared -fPIC -fuse-ld=lld -Wl,-z,retpolineplt"
    assert_stubs_are_named(command, 12, CALLEES[:3])


@x86_only
@pytest.mark.parametrize("linker", ["-Wl,-z,ibtplt", "-fuse-ld=lld -Wl,-z,force-ibt"])
@pytest.mark.parametrize("bits", ["-m64", "-m32"])
def test_both_halves_of_a_plt_with_branch_tracking(linker, bits):
    app = assert_stubs_are_named(f"gcc {bits} -shared -fPIC -fcf-protection {linker}", 16)
    start, _, size = sections(app)[".plt"]
    header, *lazy = functions(name(app, range(start, start + size, 16)))
    assert header == ""
    assert {"alpha@plt", "beta@plt"} <= set(lazy)


@pytest.mark.parametrize(
    "flags",
    ["-fuse-ld=lld", "-fuse-ld=lld -mbranch-protection=standard -Wl,-z,pac-plt", "-fuse-ld=mold"],
)
def test_aarch64_plt(flags):
    command = f"clang --target=aarch64-linux-gnu -shared -fPIC {flags}"
    assert_stubs_are_named(command, 12, CALLEES[:3])


def test_plt_of_a_static_program():
    app = build("gcc -O0 -static")
    body = run("objdump --disassemble=main", app)
    calls = sorted(int(a, 16) for a in re.findall(r"\t(?:callq?|bl)\s+(\w+)", body))
    assert "strlen@plt" in functions(name(app, calls))


# Go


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


# Damage


@pytest.mark.parametrize("section", [".debug_info", ".debug_abbrev", ".debug_line"])
def test_a_damaged_section_costs_no_symbol(section):
    app = build("gcc -O2 -g -gz")
    _, offset, size = sections(app)[section]
    image = bytearray(Path(app).read_bytes())
    image[offset + size // 2] ^= 0xFF
    Path("damaged").write_bytes(image)
    found, warnings = drive("damaged", code(app))
    assert f"{section} is damaged" in warnings[0]
    assert functions(found) == functions(name(app, code(app)))


def test_what_is_not_a_linked_program_has_no_names():
    assert name(C_FILES[0], [1], warning="not an ELF file") == [[]]
    assert name(build("gcc -c", C_FILES[0]), [1], warning="not linked") == [[]]


@pytest.mark.parametrize(
    "command, victim",
    [("g++ -g", "app"), ("clang++ -g", "app"), ("g++ -g -gsplit-dwarf", "classes.dwo")],
)
def test_random_damage_is_survived(command, victim):
    app = build("g++", build(f"{command} -O2 -c", SOURCES / "classes.cc", out="classes.o"))
    addresses = sorted(code(app, "_Z|main") + list(range(0x1000, 0x1200, 8)))
    sound = Path(victim).read_bytes()
    parts = [(offset, size) for _, offset, size in sections(victim).values() if size]
    for seed in range(40):
        dice, image = random.Random(seed), bytearray(sound)
        for offset, size in dice.sample([*parts, (len(sound) - 2048, 2048)], 4):
            image[min(offset + dice.randrange(size), len(image) - 1)] = dice.randrange(256)
        Path(victim).write_bytes(image)
        found, _ = drive(app, addresses, "-w", victim)
        assert len(found) == len(addresses)
