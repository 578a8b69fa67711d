"""Names from symbol tables: aliases, labels, folded functions and the stubs of PLTs."""

import re
import struct
from pathlib import Path

import pytest
from naming import (
    C_FUNCTIONS,
    SOURCES,
    build,
    chains,
    code,
    functions,
    lines_of,
    name,
    pairs,
    run,
    sections,
    symbols,
    x86_only,
)

pytestmark = pytest.mark.usefixtures("in_scratch_directory")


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
