"""Others' test suites must give the same results with and without tr."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

from common import Bench, output, table

Results = dict[str, str]

PYTHON_SUITES = ["signal", "subprocess", "threading", "asyncio", "faulthandler"]
SAMPLERS = {"Default": "", "Agent": "agent"}
SOURCES = "deb-src [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] {} {} main\n"
# No terminal, and no network but loopback.
ISOLATED = ["setsid", "-w", "unshare", "--net", *(["--map-root-user"] if os.getuid() else [])]
ISOLATED += [
    "timeout",
    "1800",
    "sh",
    "-c",
    'PATH=$PATH:/usr/sbin ip link set lo up && exec "$@"',
    "sh",
]


@dataclass
class Suite:
    name: str
    command: list[str]
    read: Callable[[Path], Results]
    files: Path | None = None


def read_python(folder: Path) -> Results:
    return {
        case.attrib["name"]: " ".join(part.tag for part in case if "system" not in part.tag) or "ok"
        for case in ElementTree.parse(folder / "results.xml").iter("testcase")
        if "name" in case.attrib
    }


def read_libuv(folder: Path) -> Results:
    log = (folder / "log").read_text(errors="replace")
    lines = re.findall(r"^(ok|not ok) \d+ - (\w+)( # SKIP)?", log, re.MULTILINE)
    return {name: "skipped" if skip else verdict for verdict, name, skip in lines}


def read_make(folder: Path) -> Results:
    """It names only scripts, and says how many tests of each have passed."""
    log = (folder / "log").read_text(errors="replace")
    script = r"^(\w+/\S+) \.{3}.*?(?:N/A|\((?:(\d+)/)?(\d+) passed\))$"
    return {
        f"{name} {i}": "ok" if i < int(passed or count) else "failure"
        for name, passed, count in re.findall(script, log, re.MULTILINE | re.DOTALL)
        for i in range(int(count or 0))
    }


def fetch(package: str) -> Path:
    """Debian's source of a package, with no change to the machine's own lists."""
    here = Path(package).resolve()
    (here / "lists").mkdir(parents=True)
    targets = ["apt-get", "indextargets", "--format", "$(REPO_URI) $(RELEASE)", "Label: Debian"]
    (here / "sources.list").write_text(SOURCES.format(*output(*targets).split()))
    apt = [
        "env",
        "-C",
        here,
        "apt-get",
        f"-oDir::Cache={here}",
        f"-oDir::State::Lists={here}/lists",
    ]
    apt += [f"-oDir::Etc::SourceList={here}/sources.list", "-oDir::Etc::SourceParts=-"]
    output(*apt, "update")
    output(*apt, "source", package)
    return next(here.glob("*/debian")).parent


def python_suite(name: str) -> Suite:
    command = [sys.executable, "-m", "test", "-v", "--junit-xml=results.xml"]
    return Suite(f"CPython, test_{name}", [*command, f"test_{name}"], read_python)


def libuv_suite() -> Suite:
    source = fetch("libuv1")
    output("cmake", "-S", source, "-B", "uv")
    output("make", "-C", "uv", "uv_run_tests_a")
    command = ["env", "UV_RUN_AS_ROOT=1", "UV_TEST_TIMEOUT_MULTIPLIER=4"]
    return Suite("libuv", [*command, os.path.abspath("uv/uv_run_tests_a")], read_libuv, source)


def make_suite() -> Suite:
    """It tests the installed make."""
    source = fetch("make-dfsg")
    (source / "tests/config-flags.pm").write_text("%CONFIG_FLAGS = (AR => 'ar', CC => 'cc');\n")
    command = "prlimit --nofile=128 env -C tests perl -I. run_make_tests.pl -make /usr/bin/make"
    return Suite("GNU make", command.split(), read_make, source)


def run(suite: Suite, folder: Path, *recorder: str) -> Results:
    folder.mkdir()
    if suite.files:
        shutil.copytree(suite.files, folder, dirs_exist_ok=True)
    with open(folder / "log", "w") as log:
        command = [*ISOLATED, *recorder, *suite.command]
        subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
    return suite.read(folder) or sys.exit(f"{suite.name} ran no test")


def compare(bench: Bench, suite: Suite) -> tuple[list[str], list[str]]:
    """A result differs if no run without tr has it. Only those runs are repeated."""
    home = Path(re.sub(r"\W", "", suite.name)).resolve()
    home.mkdir()
    alone = [run(suite, home / "alone0")]
    row = [suite.name, f"{len(alone[0]):,}", f"{list(alone[0].values()).count('ok'):,}"]
    faults = []
    for title, sampler in SAMPLERS.items():
        trace = home / f"{title}.dat"
        recorder = ["env", f"TR_SAMPLER={sampler}", f"{bench.trtool}", "record", f"-o{trace}", "--"]
        results = run(suite, home / title, *recorder)
        while True:
            names = sorted(alone[0].keys() | results.keys())
            odd = [n for n in names if all(results.get(n) != other.get(n) for other in alone)]
            if not odd or len(alone) >= bench.rounds:
                break
            alone.append(run(suite, home / f"alone{len(alone)}"))
        output(bench.trtool, "check", trace)
        row += [str(len(odd)), f"{bench.json('info', trace)['samples']:,}"]
        faults += [f"{suite.name}, {title}: {n}: {results.get(n, 'not run')}" for n in odd]
    return row, faults


def measure(bench: Bench) -> None:
    suites = [libuv_suite(), make_suite(), *map(python_suite, PYTHON_SUITES)]
    with ThreadPoolExecutor() as pool:
        rows, faults = zip(*pool.map(partial(compare, bench), suites))
    columns = [f"{title}: {what}" for title in SAMPLERS for what in ("differences", "samples")]
    table(["Suite", "Tests", "Pass alone", *columns], rows)
    if any(faults):
        sys.exit("\n".join(line for lines in faults for line in lines))
