"""Which failures the suite repeats: pytest runs on small tests, beside a made-up host."""

import sys
from pathlib import Path

import pytest
import stolen_time

CONFTEST = """
import stolen_time

stolen_time.CALM_S = 0.01
stolen_time.taken = 0
stolen_time.stolen_ms = lambda: stolen_time.taken

def pytest_configure(config):
    config.pluginmanager.register(stolen_time.Repeater())
"""

PRELUDE = """
import pytest
import stolen_time

def measure(*stolen):
    '''Is wrong as many times as there are arguments, while the host steals that much.'''
    with open("attempts", "a") as log:
        attempt = log.tell()
        log.write(".")
    stolen_time.taken += sum(stolen[attempt : attempt + 1])
    return "wrong" if attempt < len(stolen) else "right"
"""


def run(ws, tests, *flags, status):
    (ws / "conftest.py").write_text(CONFTEST)
    (ws / "test_it.py").write_text(PRELUDE + tests)
    env = {"PYTHONPATH": str(Path(__file__).parent)}
    said = ws.run(sys.executable, "-m", "pytest", *flags, env=env, status=status).stdout
    return len((ws / "attempts").read_text()), said


@pytest.mark.parametrize(
    "stolen, attempts, status",
    [([], 1, 0), ([10], 1, 1), ([20], 2, 0), ([90, 0], 2, 1), ([90] * 3, 4, 0), ([90] * 4, 4, 1)],
)
def test_only_disturbed_failures_are_repeated(ws, stolen, attempts, status):
    test = f"def test_it(): assert measure(*{stolen}) == 'right'"
    made, said = run(ws, test, status=status)
    assert made == attempts
    assert said.count(" ms stolen: ") == sum(ms >= 20 for ms in stolen)


@pytest.mark.parametrize("cause", ["ERROR: AddressSanitizer", "killed by SIGSEGV"])
def test_a_crash_is_never_repeated(ws, cause):
    (ws / "cause").write_text(cause)
    test = "def test_it(): assert measure(90) == 'right', open('cause').read()"
    assert run(ws, test, status=1)[0] == 1


def test_a_run_names_the_signal_that_killed_it(ws):
    with pytest.raises(AssertionError, match=stolen_time.NEVER_THE_HOST):
        ws.run("sh", "-c", "kill -SEGV $$")


@pytest.mark.parametrize("workers", [0, 1])
def test_a_shared_recording_is_made_again(ws, workers):
    pytest.importorskip("xdist")
    tests = """
@pytest.fixture(scope="module")
def shared(): return measure(90)
def test_first(shared): assert shared
def test_second(shared): assert shared == "right"
def test_third(shared): assert shared == "right"
"""
    made, said = run(ws, tests, f"--numprocesses={workers}", status=0)
    assert made == 2 and "3 passed" in said
    assert "test_second - 90 ms stolen: AssertionError: assert 'wrong' == 'right'" in said
