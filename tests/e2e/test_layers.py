"""The layers: includes point one way, and only cli/ talks to the user or ends the process."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]

# What each folder may include besides itself. A subfolder counts as its top folder.
MAY_INCLUDE = {
    "base": set(),
    "format": {"base"},
    "dso": {"base"},
    "marker": {"format", "base"},
    "recorder": {"dso", "format", "base"},
    "reader": {"dso", "format", "base"},
    "libtr": {"reader", "dso", "format", "base"},
    "cli": {"recorder", "reader", "dso", "format", "base"},
}
LIBRARIES = sorted(set(MAY_INCLUDE) - {"cli"})

INCLUDE = re.compile(r'^\s*#\s*include\s*(["<])([^">]+)[">]', re.M)
COMMENT_OR_LITERAL = re.compile(r"""/\*.*?\*/|//[^\n]*|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'""", re.S)
# _exit is allowed: it is how a forked child ends when its exec fails.
EXIT_OR_PRINT = re.compile(
    r"(?<![\w.])(?<!->)"
    r"(?:exit|quick_exit|abort|v?printf|puts|putchar|perror|v?errx?|v?warnx?|error)(?=\s*\()"
    r"|\b(?:stdout|stderr)\b"
    r"|\b(?:write|write_all|dprintf)\s*\(\s*(?:STDOUT_FILENO|STDERR_FILENO|1|2)\b"
)


def stray_includes(folder, text):
    """Our own headers are named from the top of the tree, so their first part is their layer."""
    allowed = MAY_INCLUDE[folder] | {folder}
    for quote, header in INCLUDE.findall(text):
        parts = header.split("/")
        ours = quote == '"' or parts[0] in MAY_INCLUDE
        if ours and header != "config.h" and (parts[0] not in allowed or ".." in parts):
            yield header


def exits_and_prints(text):
    return EXIT_OR_PRINT.findall(COMMENT_OR_LITERAL.sub(" ", text))


def offences(folder, find):
    return [
        f"{path.relative_to(ROOT)}: {found}"
        for path in sorted((ROOT / folder).rglob("*.[ch]"))
        if path.parent.name != "examples"
        for found in find(path.read_text(encoding="utf-8"))
    ]


@pytest.mark.parametrize("folder", MAY_INCLUDE)
def test_includes_point_one_way(folder):
    assert (ROOT / folder).is_dir()
    assert offences(folder, lambda text: stray_includes(folder, text)) == []


@pytest.mark.parametrize("folder", LIBRARIES)
def test_libraries_neither_exit_nor_print(folder):
    assert offences(folder, exits_and_prints) == []


def test_stray_includes_are_noticed():
    stray = ["format/chunk.h", "base/../cli/main.h", "reader/export/svg.h"]
    text = "".join(f'#include "{name}"\n' for name in ["dso/names/a.h", "base/io.h", *stray])
    assert list(stray_includes("dso", text + "#include <sys/stat.h>\n")) == stray


def test_exits_and_prints_are_noticed():
    text = '/* exit(1) */ fprintf(out, "stdout"); sink->exit(0); _exit(1); exit(2); f(stderr);'
    assert exits_and_prints(text) == ["exit", "stderr"]
