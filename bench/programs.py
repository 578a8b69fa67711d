"""Real programs in many languages, each with a second or two of work."""

import os
import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from common import INPUTS, Bench, output

CONDA_PACKAGES = "python=3.13 rust dotnet-sdk nodejs=24 sqlite"
SHELL_VARIABLES = f"""
    IN='{INPUTS}/programs' CONDA=${{CONDA_PREFIX:-CONDA_PREFIX}} DOTNET=$CONDA/lib/dotnet
"""


@dataclass
class Program:
    """The command, the preparation and the needs are in the shell's words."""

    name: str
    language: str
    packages: str  # Debian's
    command: str
    prepare: str = ""
    needs: str = ""  # Commands or files, if not just the first word of the command


BLOB = "head -c 24M $(gcc -print-prog-name=cc1) >blob"
CSC = "$DOTNET/dotnet $DOTNET/sdk/*/Roslyn/bincore/csc.dll -nologo -o @references"
REFERENCES = (
    "printf -- '-r:%s\\n' $DOTNET/packs/Microsoft.NETCore.App.Ref/*/ref/*/*.dll >references"
)
GMP = """from gmpy2 import gcd, mpz
for i in range(800): a, b = mpz(3) ** (160 << i % 12), mpz(7) ** (70 << i % 12); gcd(a * a // b, b)
"""
BLAS = """import numpy
m = numpy.random.default_rng(1).random((900, 900))
for _ in range(25): numpy.linalg.solve(m @ m, m[0])
"""
CHROMIUM = """/usr/lib/chromium/chromium --headless --no-sandbox --disable-gpu --no-first-run \
    --disable-background-networking --disable-component-update --no-proxy-server \
    --host-resolver-rules='MAP * ~NOTFOUND' --dump-dom "file://$IN/page.html" """
PYTHON_PACKAGES = "/usr/lib/python3/dist-packages"
SQL = ':memory: ".read $IN/work.sql"'

PROGRAMS = [
    Program("sqlite3", "C", "sqlite3", f"sqlite3 {SQL}"),
    Program(
        "sqlite3-bolt",
        "C",
        "bolt-16",
        f"./bolted {SQL}",
        prepare="""printf 'no_lbr cpu-clock:\\n1 sqlite3_step 10 1000\\n' >profile
            llvm-bolt-16 $CONDA/bin/sqlite3 -o bolted -data profile -reorder-blocks=ext-tsp""",
        needs="llvm-bolt-16 $CONDA/bin/sqlite3",
    ),
    Program("zstd", "C", "zstd", "zstd -12 -T2 -f blob", BLOB),
    Program(
        "gmp",
        "C, assembly",
        "python3-gmpy2",
        f"/usr/bin/python3 -c '{GMP}'",
        needs=f"{PYTHON_PACKAGES}/gmpy2",
    ),
    Program(
        "openblas",
        "C, assembly",
        "python3-numpy libopenblas0",
        f"/usr/bin/python3 -c '{BLAS}'",
        needs=f"{PYTHON_PACKAGES}/numpy /usr/lib/*/libopenblas.so.0",
    ),
    Program("openssl", "C, assembly", "openssl", "openssl speed -seconds 1 rsa2048"),
    Program(
        "x264",
        "C, assembly",
        "x264",
        "x264 --input-res 640x360 --demuxer raw --frames 40 -o video blob",
        BLOB,
    ),
    Program("g++", "C++", "g++", "g++ -O1 -c $IN/../compile.cc"),
    Program("clang", "C++", "clang", "clang++ -std=c++17 -O1 -c $IN/../compile.cc"),
    Program("chromium", "C++", "chromium", CHROMIUM),
    Program("rustc", "Rust", "", "$CONDA/bin/rustc -O --emit=obj $IN/work.rs"),
    Program("ripgrep", "Rust", "ripgrep", r"rg -ac '\b\w{3}\s+\w+\(.*\d' blob blob", BLOB),
    Program(
        "gofmt",
        "Go",
        "golang-go",
        "./gofmt -l $(go env GOROOT)/src/cmd/compile/internal/ssa/*.go",
        # Debian strips its own, in which perf finds no name, and so no root.
        prepare="go build cmd/gofmt",
        needs="go",
    ),
    Program("cgo", "Go, C", "golang-go", "./cgo", "go build $IN/cgo.go", needs="go"),
    Program("python", "Python", "python3", "/usr/bin/python3 $IN/../interpret.py"),
    Program("python-perf", "Python", "", "$CONDA/bin/python3 -X perf $IN/../interpret.py"),
    Program("javac", "Java", "default-jdk-headless", "javac -d . $IN/Work.java"),
    Program(
        "java-fp",
        "Java",
        "default-jdk-headless",
        "java -XX:+PreserveFramePointer Work",
        "javac -d . $IN/Work.java",
        needs="javac",
    ),
    Program(
        "tsc",
        "JavaScript",
        "node-typescript",
        "$CONDA/bin/node /usr/bin/tsc --noEmit --allowJs --lib es2020,dom $IN/work.js",
        needs="$CONDA/bin/node /usr/bin/tsc",
    ),
    Program("node-largepages", "JavaScript", "nodejs", "node --use-largepages=on $IN/work.js"),
    Program(
        "dotnet",
        "C#",
        "",
        "$DOTNET/dotnet work.dll",
        f"{REFERENCES}; {CSC} -out:work.dll $IN/work.cs; cp $IN/work.runtimeconfig.json .",
    ),
    Program(
        "php-hugepages",
        "PHP",
        "php-cli",
        """sh -c 'for try in $(seq 20); do "$@" && exit; done; exit 1' - \
            php -d opcache.enable_cli=1 -d opcache.huge_code_pages=1 $IN/work.php""",
        needs="php",
    ),
    Program("rdoc", "Ruby", "ruby", "rdoc -q --dry-run /usr/lib/ruby/*/rdoc/markup"),
    Program("luajit", "Lua", "luajit", "luajit $IN/work.lua"),
    Program("erlang", "Erlang", "erlang-base", "escript $IN/work.erl"),
    Program(
        "ocamlopt",
        "OCaml",
        "ocaml-nox",
        "ocamlopt.opt -w -a -c all.ml",
        """for m in list map set hashtbl array camlinternalFormat; do for i in 1 2 3; do
            echo "module M$m$i = struct $(cat $(ocamlopt.opt -where)/$m.ml) end"
        done; done >all.ml""",
    ),
    Program("pandoc", "Haskell", "pandoc", "pandoc -o docs.html $IN/../../../docs/*.md"),
    Program("gdc", "D", "gdc", "gdc -fsyntax-only $IN/work.d"),
]


def words(text: str) -> list[str]:
    return output("sh", "-c", f"{SHELL_VARIABLES} printf '%s\\0' {text}").split("\0")[:-1]


def advice(program: Program, missing: str) -> str:
    if missing.startswith(os.environ.get("CONDA_PREFIX", "CONDA_PREFIX")):
        return f"micromamba create -p DIR -c conda-forge {CONDA_PACKAGES}; export CONDA_PREFIX=DIR"
    return f"apt install {program.packages}"


def prepared(bench: Bench) -> Iterator[tuple[Program, list[str]]]:
    """The chosen programs with their commands, and a note on each that is not installed."""
    for program in PROGRAMS:
        if bench.only and program.name not in bench.only:
            continue
        needs = words(program.needs or program.command.split()[0])
        missing = [each for each in needs if not shutil.which(each) and not Path(each).exists()]
        for each in missing:
            print(f"{program.name} is left out for want of {each}: {advice(program, each)}\n")
        if not missing:
            output("sh", "-ec", SHELL_VARIABLES + program.prepare)
            yield program, words(program.command)


def remove_perf_maps(script: str) -> None:
    """Those that the processes in either tool's script have left, as `python3 -X perf` does."""
    for pid in set(re.findall(r"^(?!\t).*?\b(\d+)/\d+ ", script, re.MULTILINE)):
        Path(f"/tmp/perf-{pid}.map").unlink(missing_ok=True)
