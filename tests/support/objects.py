"""What the frames of a written trace point into: real binaries, or code that the trace names.

Addresses come from binutils, so that tr is not held against itself.
"""

import copy
import functools
import os
import re
import shutil
import subprocess
import zlib
from pathlib import Path
from typing import NamedTuple

import workspace
from workspace import PROGRAMS, need

FILE, KERNEL, MODULE, VDSO, ANONYMOUS = range(5)
SCRIPT, INTERPRETER = 16, 32
FUNCTION_SIZE = 256


class Frame(NamedTuple):
    object: object  # None for an address that no mapping covers
    offset: int
    exact: bool = True  # not a return address
    places: tuple = ()  # the names that the trace is to carry: (function, unit, file, line, entry)


class Embedded:
    """An object with no file. It has whatever functions are asked of it."""

    def __init__(self, path="/app", build_id="aa", kind=FILE, base=0, flags=0):
        self.path, self.build_id, self.kind, self.base = path, build_id, kind, base
        self.flags, self.size, self.mtime = flags, 0, 0

    def at(self, function, offset=0, file="", line=0):
        start = zlib.crc32(os.fsencode(function)) * FUNCTION_SIZE
        return Frame(self, start + offset, places=((function, "", file, line, 0),))

    def stack(self, *functions):
        return [self.at(function) for function in functions]


class Script(Embedded):
    """A Python file, as it is now if it exists. script("f", 3) is a frame of f() at line 3."""

    def __init__(self, path):
        super().__init__(str(path), "", ANONYMOUS, flags=SCRIPT)
        if os.path.isfile(path):
            self.size, self.mtime = os.stat(path).st_size, os.stat(path).st_mtime_ns

    def __call__(self, function, line=1, first_line=0):
        start = zlib.crc32(os.fsencode(f"{function}:{line}")) * FUNCTION_SIZE
        return Frame(self, start, places=((function, "", self.path, line, first_line),))


def output_of(*argv):
    need(argv[0])
    return subprocess.run(list(map(str, argv)), stdout=subprocess.PIPE, check=True).stdout.decode(
        errors="surrogateescape"
    )


class Binary:
    """A real ELF file. It must stay as it is from its first frame until the trace is saved."""

    flags = 0

    def __init__(self, file):
        self.file = self.path = self.original = Path(file)
        self.outputs = {}

    def copy_to(self, file):
        """The copy may be stripped or deleted: its addresses are still read from the original."""
        other = copy.copy(self)
        other.file = other.path = Path(file)
        other.file.parent.mkdir(exist_ok=True)
        other.file.unlink(missing_ok=True)
        shutil.copy(self.file, file)
        return other

    def mapped_as(self, path):
        """For a version that lay at `path` when it ran."""
        other = copy.copy(self)
        other.path = Path(path)
        return other

    def ask(self, *argv):
        if argv not in self.outputs:
            self.outputs[argv] = output_of(*argv, self.original)
        return self.outputs[argv]

    def symbols(self):
        """Each function's name and addresses, in the order of those."""
        rows = re.findall(r"^(\w+) (\w+) [tTwW] (.*)$", self.ask("nm", "-nS"), re.M)
        return [(name, range(int(at, 16), int(at, 16) + int(size, 16))) for at, size, name in rows]

    def addresses(self, symbol, nth=0):
        """`nth` chooses among namesakes."""
        return [addresses for name, addresses in self.symbols() if name == symbol][nth]

    def frame(self, address, exact=True):
        for row in re.findall(r"LOAD +(\w+) (\w+) \w+ (\w+)", self.ask("readelf", "-lW")):
            offset, start, size = (int(number, 16) for number in row)
            if start <= address - (not exact) < start + size:
                return Frame(self, address - start + offset, exact)
        raise LookupError(f"{self.path} has no address {address:#x}")

    def instructions(self, symbol, nth=0):
        """The address and the text of each."""
        span = self.addresses(symbol, nth)
        bounds = f"--start-address={span.start}", f"--stop-address={span.stop}"
        listing = self.ask("objdump", "-d", "--no-show-raw-insn", *bounds)
        return [(int(at, 16), text) for at, text in re.findall(r"^ *(\w+):\t(.*)", listing, re.M)]

    def on_line(self, symbol, text, nth=0):
        """The instructions whose innermost line of source has that text."""
        found = self.instructions(symbol, nth)
        lines = self.ask("addr2line", *(hex(address) for address, _ in found), "-e").splitlines()
        places = [re.match(r"(.*):(\d*)", line).groups() for line in lines]
        files = {file for file, line in places if line not in ("", "0")}
        sources = {file: Path(file).read_bytes().split(b"\n") for file in files}
        return [
            instruction
            for instruction, (file, line) in zip(found, places)
            if line not in ("", "0") and os.fsencode(text) in sources[file][int(line) - 1]
        ]

    def at(self, symbol, offset=0, line=None, nth=0):
        """An instruction: by its offset in the function, or the first of a line of source."""
        if line:
            return self.frame(self.on_line(symbol, line, nth)[0][0])
        return self.frame(self.addresses(symbol, nth)[offset])

    def call(self, symbol, callee="", line=None, nth=0):
        """The return address of the first call to `callee`, or of the first on that line."""
        everything = self.instructions(symbol, nth)
        ends = [address for address, _ in everything[1:]] + [self.addresses(symbol, nth).stop]
        for instruction in self.on_line(symbol, line, nth) if line else everything:
            if re.match(rf"(call|bl).*{callee and f'<{re.escape(callee)}[>@]'}", instruction[1]):
                return self.frame(ends[everything.index(instruction)], exact=False)
        raise LookupError(f"{symbol} in {self.path} has no such call")

    def stack(self, *symbols):
        """Each calls the next, and the last is at its first instruction."""
        return [*map(self.call, symbols, symbols[1:]), self.at(symbols[-1])]


@functools.cache
def compiled(source, *flags, name="app", compiler="gcc"):
    """A file of tests/programs, built once for all the tests. They must change only copies."""
    output = workspace.compiled(compiler, PROGRAMS / source, *flags).resolve()
    return Binary(shutil.copy(output, output.with_name(name)))


def keep_in_store(ws, *binaries):
    """As a recording does."""
    ws.tr("cache", "buildid", "add", *(binary.file for binary in binaries))
