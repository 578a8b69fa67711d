"""Names from DWARF, held against independent readers: those of LLVM, binutils and elfutils."""

import hashlib
import os
import random
import re
import shutil
from pathlib import Path

import pytest
from naming import (
    C_FILES,
    SOURCES,
    assert_lines_agree,
    build,
    chains,
    code,
    drive,
    functions,
    name,
    pairs,
    run,
    sections,
    x86_only,
)

pytestmark = pytest.mark.usefixtures("in_scratch_directory")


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
