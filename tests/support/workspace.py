"""What the tests of the programs share: a private directory, compilers, and the tool itself."""

import contextlib
import functools
import json
import os
import pwd
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest

BUILD = Path(os.environ.get("TR_BUILD", "build")).resolve()
AGENT = BUILD / "libtr-agent.so"
TOP = Path(__file__).resolve().parents[2]
PROGRAMS = TOP / "tests/programs"
FROZEN = TOP / "tests/frozen"
SANITIZED = "ASAN_OPTIONS" in os.environ

_built = tempfile.TemporaryDirectory(prefix="tr-built-")


def need(*tools):
    for tool in tools:
        if not shutil.which(tool):
            pytest.skip(f"{tool} is not installed")


def need_browser():
    need("chromium", "chromedriver")
    pytest.importorskip("selenium")


def need_root():
    if os.geteuid() != 0:
        pytest.skip("this needs root")


def need_agent():
    if not AGENT.exists():
        pytest.skip("the agent is built only for x86-64")


@functools.cache
def builds_32_bits():
    argv = ["gcc", "-m32", PROGRAMS / "shares.c", "-o", "/dev/null"]
    return subprocess.run(argv, capture_output=True).returncode == 0


def need_32_bits():
    if not builds_32_bits():
        pytest.skip("gcc cannot build 32-bit programs")


def paranoid():
    return int(Path("/proc/sys/kernel/perf_event_paranoid").read_text())


@functools.cache
def compiled(compiler, *arguments):
    """What the compiler makes of that, made once. It is not to be changed."""
    need(compiler)
    output = Path(tempfile.mkdtemp(dir=_built.name)) / "out"
    subprocess.run([compiler, "-O2", f"-I{PROGRAMS}", *arguments, "-o", output], check=True)
    return output


def last_words(result):
    if result.returncode < 0:
        return f"killed by {signal.Signals(-result.returncode).name}\n{result.stderr}"
    return result.stderr


class Workspace:
    """A directory that is the working directory and HOME of everything that a test runs."""

    may_record = False  # conftest.py sets it for the tests of tests/live

    @classmethod
    @contextlib.contextmanager
    def temporary(cls):
        """Not under pytest's tmp_path, which other users cannot reach."""
        with tempfile.TemporaryDirectory(prefix="tr-test-") as path:
            yield cls(Path(path).resolve())

    def __init__(self, path):
        self.path = path
        self.trtool = BUILD / "trtool"
        self.user = {}
        self.env = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("TR_", "DEBUGINFOD_", "SUDO_", "DOAS_", "PKEXEC_"))
        }
        # Where perf events are refused, a test of them is to be skipped and not run on ptrace.
        self.env.update(HOME=str(path / "home"), LC_ALL="C", TR_SAMPLER="perf")
        (path / "home").mkdir()
        self.store = path / "home/.debug/tr"

    def __truediv__(self, name):
        return self.path / name

    def become_nobody(self, uid=None):
        """From now on, everything runs without privilege."""
        if paranoid() > 2 and self.env.get("TR_SAMPLER") == "perf":
            pytest.skip("perf_event_paranoid forbids ordinary users to profile")
        if os.geteuid() != 0:
            return
        nobody = pwd.getpwnam("nobody")
        uid = uid or nobody.pw_uid
        self.trtool = Path(shutil.copy(self.trtool, self.path))
        if AGENT.exists():
            shutil.copy(AGENT, self.path)
        for path in [self.path, *self.path.rglob("*")]:
            os.lchown(path, uid, nobody.pw_gid)
        self.user = {"user": uid, "group": nobody.pw_gid, "extra_groups": []}

    def options(self, env=None, **more):
        env = {**self.env, **(env or {})}
        if not self.may_record:
            # tr knows no such sampler, so record, top and diff --run refuse to start.
            env["TR_SAMPLER"] = "only-in-tests/live"
        return {"cwd": self.path, "env": env, **self.user, **more}

    def run(self, *argv, status=0, **more):
        """Runs a program to its end and checks its status, unless that is None."""
        more = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, **more}
        result = subprocess.run([str(word) for word in argv], timeout=300, **self.options(**more))
        assert status is None or result.returncode == status, last_words(result)
        return result

    def compile(self, source, output, *flags, compiler="gcc"):
        """`source` is a file of tests/programs, or one in the workspace."""
        need(compiler)
        if not (self / source).exists():
            shutil.copy(PROGRAMS / source, self.path)
        for header in PROGRAMS.glob("*.h"):
            if not (self / header.name).exists():
                shutil.copy(header, self.path)
        self.run(compiler, "-O2", source, "-o", output, *flags)
        return self / output

    def program(self, source, output, *flags, compiler="gcc"):
        """A new copy of what a file of tests/programs compiles to. It is compiled only once."""
        (self / output).unlink(missing_ok=True)
        return Path(shutil.copy(compiled(compiler, PROGRAMS / source, *flags), self / output))

    def tr(self, *argv, **more):
        return self.run(self.trtool, *argv, **more)

    def record(self, *argv, **more):
        assert self.may_record, "a test that records belongs in tests/live"
        result = self.tr("record", *argv, **{**more, "status": None})
        if result.returncode == 125 and "perf_event" in str(result.stderr):
            if os.geteuid() != 0 or "seccomp" in result.stderr:
                pytest.skip(result.stderr.strip())
        assert result.returncode == more.get("status", 0), last_words(result)
        return result

    def json(self, command, *argv, **more):
        return json.loads(self.tr(command, "--format", "json", *argv, **more).stdout)

    def rows(self, *argv, **more):
        """The report's rows by symbol; of namesakes, the heaviest."""
        return {row["symbol"]: row for row in reversed(self.json("report", *argv, **more)["rows"])}

    def events(self, *argv, **more):
        """What script prints, in its order."""
        lines = self.tr("script", "--format", "jsonl", *argv, **more).stdout.splitlines()
        return [json.loads(line) for line in lines]

    def stacks(self, *argv, **more):
        """The folded report, as pairs of a list (comm, then frames inward) and a count."""
        lines = self.tr("report", "--format", "folded", *argv, **more).stdout.splitlines()
        pairs = (line.rsplit(" ", 1) for line in lines)
        return [(stack.split(";"), int(count)) for stack, count in pairs]
