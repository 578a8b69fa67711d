"""libtr-mark under each compiler, linker and machine, and as other tools see it."""

import re

import pytest
from workspace import BUILD, SANITIZED, need
from marking import (
    EVERYTHING,
    INCLUDE,
    LANGUAGES,
    VECTORS,
    alone,
    build_everything,
    build_portable,
    check_everything,
    check_portable,
    library,
    marked_program,
    texts,
)


@pytest.mark.parametrize("compiler", LANGUAGES)
@pytest.mark.parametrize(
    "flags",
    [
        "-O0",
        "-O2 -fPIC -fuse-ld=gold -ffunction-sections -Wl,--gc-sections",
        "-O2 -fuse-ld=lld -ffunction-sections -Wl,--gc-sections",
        "-O2 -flto",
    ],
)
def test_every_macro_in_every_build(ws, compiler, flags):
    if "-flto" in flags and "clang" in compiler:
        flags += " -fuse-ld=lld"
    need(*(f"ld.{linker}" for linker in re.findall(r"-fuse-ld=(\w+)", flags)))
    build_everything(ws, compiler, *flags.split(), libraries=[library()])
    check_everything(ws)


@pytest.mark.parametrize("compiler", LANGUAGES)
def test_disabled_markers_need_no_library(ws, compiler):
    build_everything(ws, compiler, "-O0", "-DTR_MARK_DISABLE")
    assert alone(ws, "./app").stdout == "0\n" and not (ws / "tr.dat").exists()
    assert "stapsdt" not in ws.run("readelf", "-n", "app").stdout


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize(
    "arguments, complaint",
    [
        ('"%s", 1', "format"),
        ('"%d %d", 1', "format"),
        ('"%d"', "format"),
        ('"%n", (int *)to', "must not have %n"),
        ('"%ln", (long *)to', "must not have %n"),
    ],
)
def test_the_compiler_refuses(ws, compiler, arguments, complaint):
    need(compiler)
    (ws / "bad.c").write_text(
        f"#include <tr/mark.h>\nvoid f(void *to) {{ tr_mark(a, b, {arguments}); }}\n"
    )
    flags = ["-O2", "-Wformat", "-Werror=format", f"-I{INCLUDE}", "-c"]
    assert re.search(f"error: .*{complaint}", ws.run(compiler, *flags, "bad.c", status=1).stderr)


def test_a_probe_that_could_be_dropped_does_not_compile(ws):
    (ws / "bad.c").write_text(
        "#include <tr/mark.h>\nTR_TRACEPOINT_DECLARE(point, (void), ());\n"
        "static void probe(void) { tr_mark_tp(point, probe, a, b); }\n"
    )
    assert "use_TR_PROBE" in ws.run("gcc", f"-I{INCLUDE}", "-c", "bad.c", status=1).stderr


@pytest.mark.parametrize("flags", ["-O0", "-O1", "-O2 -fno-builtin"])
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_the_search_for_n_leaves_no_code(ws, compiler, flags):
    need(compiler)
    ws.run(compiler, *flags.split(), f"-I{INCLUDE}", "-c", EVERYTHING)
    wanted = ws.run("nm", "-u", "everything.o").stdout
    assert "tr__emit" in wanted and "strstr" not in wanted


@pytest.mark.skipif(SANITIZED, reason="a sanitized library needs the sanitizer's runtime")
def test_the_installed_library(ws):
    need("make", "pkg-config")
    parts = ["install-libLTLIBRARIES", "install-trincludeHEADERS", "install-pkgconfigDATA"]
    ws.run("make", "-C", BUILD, *parts, f"DESTDIR={ws / 'root'}", env={"MAKEFLAGS": ""})
    (description,) = ws.path.rglob("tr-mark.pc")
    shared = description.parent.parent / "libtr-mark.so"
    env = {
        "PKG_CONFIG_LIBDIR": str(description.parent),
        "PKG_CONFIG_SYSROOT_DIR": str(ws / "root"),
        "LD_LIBRARY_PATH": str(shared.parent),
    }
    flags = ws.run("pkg-config", "--cflags", "--libs", "tr-mark", env=env).stdout.split()
    for linkage in [], ["-static"]:
        ws.run("gcc", EVERYTHING, *linkage, *flags, "-o", "app")
        assert ("libtr-mark.so" in ws.run("readelf", "-d", "app").stdout) == (not linkage)
        check_everything(ws, env=env)

    needed = re.findall(r"NEEDED.*\[(.*)\]", ws.run("readelf", "-d", shared).stdout)
    assert [name for name in needed if not name.startswith("ld-")] == ["libc.so.6"]
    headers = "".join(path.read_text() for path in INCLUDE.glob("tr/*.h"))
    declared = set(re.findall(r"^TR__API [^(\n]*?(\w+)\(", headers, re.M))
    exported = re.findall(r" [B-Z] (\w+)", ws.run("nm", "-D", "--defined-only", shared).stdout)
    assert set(exported) == declared - {"tr__unused", "tr__refuse", "tr__find"}
    archive = ws.run("nm", "-g", "--defined-only", shared.with_suffix(".a")).stdout
    assert {name[:3] for name in re.findall(r" [A-Z] (\w+)$", archive, re.M)} == {"tr_"}


def test_text_is_what_printf_makes(ws):
    marked_program(ws, "marks/formats.c", "app", "-w")
    printed = alone(ws, "./app", encoding="utf-8").stdout.splitlines()
    assert len(printed) > 2000 and texts(ws) == printed


def test_the_kernel_can_count_in_a_semaphore(ws):
    """It takes the word as signed, and refuses a uprobe that would leave it negative."""
    build_everything(ws, "gcc", libraries=[library()])
    ws.run("objcopy", "-O", "binary", "-j", ".probes", "app", "words")
    words = memoryview((ws / "words").read_bytes()).cast("h")
    assert len(words) > 10 and min(words) > 0


# Triplet and emulator.
FOREIGN = {
    "s390x": ("s390x-linux-gnu", "qemu-s390x"),
    "powerpc": ("powerpc-linux-gnu", "qemu-ppc"),
}


@pytest.mark.parametrize("machine", FOREIGN)
def test_a_big_endian_program_writes_a_trace(ws, machine):
    triplet, emulator = FOREIGN[machine]
    need(emulator, f"{triplet}-ld")
    # Left to itself, clang takes the host's lib32 for that of any 32-bit machine.
    places = ["-nostdlibinc", f"-isystem/usr/{triplet}/include", f"-B/usr/{triplet}/lib"]
    places += [f"-L/usr/{triplet}/lib", "-Qunused-arguments"]
    build_portable(ws, "clang", f"--target={triplet}", *places)
    check_portable(ws, ws.run(emulator, "./app", env={"TR_MARK_OUTPUT": "tr.dat"}).stdout)


@pytest.mark.parametrize("machine", [*FOREIGN, "i386"])
def test_vectors(ws, machine):
    trace = VECTORS / f"{machine}.dat"
    assert texts(ws, trace) == (VECTORS / "expected.txt").read_text().splitlines()
    assert ws.json("info", trace)["complete"]
