"""Help, manual pages, completion in real shells, and what a mistake is answered with."""

import os
import pty
import re
import select
import shlex
import shutil
import subprocess

import pytest
from workspace import BUILD, TOP, need

BASH_COMPLETION = "/usr/share/bash-completion/bash_completion"


def commands(ws):
    return re.findall(r"^  (\w+) ", ws.tr("help").stdout, re.M)


def squeezed(text):
    return " ".join(text.split())


def test_each_page_has_all_of_its_help(ws):
    need("man")
    overview = ws.run("man", "-l", BUILD / "man/trtool.1").stdout
    for command in commands(ws):
        shown = ws.run("man", "--warnings", "-l", BUILD / f"man/trtool-{command}.1")
        assert shown.stderr == "" and f"trtool-{command}(1)" in overview
        lines = ws.tr(command, "--help").stdout.splitlines()
        assert "Examples:" in lines
        for line in lines:
            line = re.sub(r"^(Usage:)? +tr(tool)? ", "trtool ", line)
            assert squeezed(re.sub(r"^  # |^Examples:", "", line)) in squeezed(shown.stdout)
        for page in re.findall(r"[\w-]+\.md", shown.stdout):
            assert (TOP / "docs" / page).exists()


def test_pages_are_clean(ws):
    need("mandoc")
    pages = [*BUILD.glob("man/*.1"), *TOP.glob("man/*.3")]
    assert len(pages) == len(commands(ws)) + 3
    assert ws.run("mandoc", "-Tlint", "-Wwarning", *pages, status=None).stdout == ""


def test_every_variable_and_marker_function_is_in_the_manual(ws):
    pages = (BUILD / "man/trtool.1").read_text() + (TOP / "man/tr-mark.3").read_text()
    sources = "".join(
        path.read_text()
        for folder in ["app", "base", "cli", "dso", "marker", "probe", "reader", "recorder"]
        for path in (TOP / folder).rglob("*.c")
    )
    names = re.findall(r'getenv\("(TR_\w+)"', sources)
    names += re.findall(r"\btr_[a-z]\w+", (TOP / "marker/libtr-mark.map").read_text())
    assert names and [name for name in names if name not in pages] == []


def test_the_parser_takes_every_example(ws):
    for command in commands(ws):
        for example in re.findall(r"^  tr(?:tool)? ([^|\n]*)", ws.tr("help", command).stdout, re.M):
            words = shlex.split(example)
            # Options are taken in turn, so --help comes after them, and before what would be run.
            end = words.index("./app") if "./app" in words and "-x" not in words else len(words)
            assert ws.tr(*words[:end], "--help").stdout.startswith("Usage:")


@pytest.mark.parametrize(
    "typed, meant",
    [
        ("tpo", "'top'"),
        ("arch", "'archive'"),
        ("help reprot", "'report'"),
        ("buildid-cache", "'cache buildid'"),
        ("report --percent", "--percent-limit"),
        ("report -children", "--children"),
        ("report --hlep", "--help"),
        ("report --format jsno", "json"),
        ("cache biuldid list", "buildid"),
        ("cache buildid prnue", "prune"),
    ],
)
def test_did_you_mean(ws, typed, meant):
    assert f"did you mean {meant}?" in ws.tr(*typed.split(), status=2).stderr


@pytest.mark.parametrize("no_color, is_coloured", [("", True), ("1", False)])
def test_no_color(ws, no_color, is_coloured):
    need("script")
    line = shlex.join([str(ws.trtool), "report", "--no-pager", f"{TOP}/spec/vectors/small.dat"])
    env = {"TERM": "xterm", "NO_COLOR": no_color}
    shown = ws.run("script", "-qec", line, "/dev/null", env=env, input="").stdout
    assert bool(re.search(r"\x1b\[\d+m", shown)) == is_coloured


def test_every_option_of_help_is_completed(ws):
    for command in commands(ws):
        options = re.findall(r"^  (?:-\w, |    )(--[\w-]+)", ws.tr("help", command).stdout, re.M)
        offered = re.findall(r"^(--\S+)\t", ws.tr("--complete", command, "--").stdout, re.M)
        assert offered == [*options, "--help"]


# What is typed before a tab, and the line after it.
COMPLETIONS = {
    "trtool repo": "trtool report",
    "trtool help arc": "trtool help archive",
    "trtool report --perc": "trtool report --percent-limit",
    "trtool report --format fo": "trtool report --format folded",
    "trtool report --format=fo": "trtool report --format=folded",
    "trtool report -s dso,src": "trtool report -s dso,srcline",
    "trtool report -g callee so": "trtool report -g callee some.dat",
    "trtool report --input=so": "trtool report --input=some.dat",
    "trtool report --search s": "trtool report --search sub/",
    "trtool record -e a:b,page-f": "trtool record -e a:b,page-faults",
    "trtool record -F so": "trtool record -F so",
    "trtool record -qF 99 trto": "trtool record -qF 99 trtool",
    "trtool record -e a:b cat so": "trtool record -e a:b cat some.dat",
    "trtool cache buildid pr": "trtool cache buildid prune",
    "trtool cache sdt add so": "trtool cache sdt add some.dat",
}
FRONT_DOOR = {"tr repo": "tr report", "tr diff --fail-o": "tr diff --fail-over"}
USUAL_TR = {"tr --squ": "tr --squeeze-repeats"}

# Ctrl-T prints the line, and empties it.
BASH = r"""bind -x '"\C-t": echo "<<$READLINE_LINE>>"; READLINE_LINE='"""
ZSH = r"""
fpath=($PWD $fpath); autoload compinit; compinit -u -D
show() { print -r "<<$BUFFER>>"; BUFFER= }; zle -N show; bindkey -e; bindkey '^T' show
"""


def read_until(terminal, pattern):
    seen = ""
    while not (found := re.search(pattern, seen)):
        assert select.select([terminal], [], [], 120)[0], seen
        seen += os.read(terminal, 4096).decode()
    return found


@pytest.mark.parametrize("shell", ["bash", "bash-completion", "zsh"])
def test_completion_in_a_real_shell(ws, shell):
    argv = ["zsh", "-f"] if shell == "zsh" else ["bash", "--norc"]
    need(argv[0])
    setup = ZSH if shell == "zsh" else f". {TOP}/completion/trtool\n{BASH}"
    if shell == "bash-completion":
        if not os.path.exists(BASH_COMPLETION):
            pytest.skip("bash-completion is not installed")
        setup = f". {BASH_COMPLETION}\n{setup}"
    (ws / "rc").write_text(setup + "\necho READY\n")
    (ws / "some.dat").touch()
    (ws / "sub").mkdir()
    shutil.copy(BUILD / "completion/_trtool", ws.path)
    wanted = COMPLETIONS | (FRONT_DOOR if (BUILD / "tr").exists() else {})
    wanted |= USUAL_TR if shell != "bash" else {}
    terminal, theirs = pty.openpty()
    options = ws.options({"PATH": f"{BUILD}:/usr/bin:/bin", "TERM": "vt100"})
    streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs}
    with subprocess.Popen(["setsid", "-c", *argv], **streams, **options) as process:
        try:
            os.write(terminal, b". ./rc\n")
            read_until(terminal, r"READY[\s\S]*\[\?2004h")
            got = {}
            for typed in wanted:
                os.write(terminal, f"{typed}\t\x14".encode())
                got[typed] = read_until(terminal, r"<<(.*?) ?>>")[1]
        finally:
            process.kill()
            os.close(terminal)
            os.close(theirs)
    assert got == wanted
