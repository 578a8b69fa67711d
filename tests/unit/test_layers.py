"""The layers: includes point one way, and only cli/ talks to the user or ends the process."""

import graphlib
import os
import re

import pytest
from workspace import TOP

# What each top folder may include besides itself.
MAY_INCLUDE = {
    "base": set(),
    "format": {"base"},
    "dso": {"base"},
    "marker": {"format", "base"},
    "agent": {"base"},
    "probe": {"dso", "format", "base"},
    "recorder": {"agent", "probe", "dso", "format", "base"},
    "reader": {"dso", "format", "base"},
    "app": {"recorder", "reader", "probe", "dso", "format", "base"},
    "libtr": {"app", "reader", "dso", "format", "base"},
    "cli": {"app", "recorder", "reader", "probe", "dso", "format", "base"},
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
        f"{path.relative_to(TOP)}: {found}"
        for path in sorted((TOP / folder).rglob("*.[ch]"))
        if path.parent.name != "examples"
        for found in find(path.read_text(encoding="utf-8"))
    ]


def sources():
    paths = (path for folder in MAY_INCLUDE for path in sorted((TOP / folder).rglob("*.[ch]")))
    return {str(path.relative_to(TOP)): path.read_text(encoding="utf-8") for path in paths}


def circle(texts):
    """Includes that lead from a folder back to it. A subfolder counts as a folder of its own."""
    uses = {}
    for path, text in texts.items():
        for _, header in INCLUDE.findall(text):
            folder, other = os.path.dirname(path), os.path.dirname(header)
            if header in texts and other != folder:
                uses.setdefault(folder, {}).setdefault(other, f"{path} includes {header}")
    try:
        graphlib.TopologicalSorter(uses).prepare()
    except graphlib.CycleError as error:
        folders = error.args[1]
        return sorted(uses[user][used] for used, user in zip(folders, folders[1:]))
    return []


def test_no_includes_go_in_a_circle():
    assert circle(sources()) == []


def test_a_circle_through_a_subfolder_is_noticed():
    texts = {"a/x.h": '#include "a/b/y.h"', "a/b/y.h": '#include "c/z.h"', "c/z.h": ""}
    assert circle(texts) == []
    assert len(circle({**texts, "c/z.c": '#include "a/x.h"'})) == 3


def test_no_layer_calls_upward_through_a_weak_symbol():
    """The marker library's header has them so that a program may do without the library."""
    weak = re.compile(r"__attribute__.*\bweak|#pragma weak")
    users = [path for path, text in sources().items() if weak.search(text)]
    assert [path for path in users if not path.startswith("marker/")] == []


def test_a_struct_has_one_definition():
    homes = {}
    for path, text in sources().items():
        for name in re.findall(r"\bstruct (\w+) {", text):
            homes.setdefault(name, []).append(path)
    assert {name: paths for name, paths in homes.items() if len(paths) > 1} == {}


@pytest.mark.parametrize("folder", MAY_INCLUDE)
def test_includes_point_one_way(folder):
    assert (TOP / folder).is_dir()
    assert offences(folder, lambda text: stray_includes(folder, text)) == []


@pytest.mark.parametrize("folder", LIBRARIES)
def test_libraries_neither_exit_nor_print(folder):
    assert offences(folder, exits_and_prints) == []


def test_stray_includes_are_noticed():
    stray = ["format/chunk.h", "base/../cli/main.h", "reader/export/svg.h"]
    text = "".join(f'#include "{name}"\n' for name in ["dso/symbolize/a.h", "base/io.h", *stray])
    assert list(stray_includes("dso", text + "#include <sys/stat.h>\n")) == stray


def test_exits_and_prints_are_noticed():
    text = '/* exit(1) */ fprintf(out, "stdout"); sink->exit(0); _exit(1); exit(2); f(stderr);'
    assert exits_and_prints(text) == ["exit", "stderr"]
