"""The fixtures of all tiers."""

import os
import signal
from pathlib import Path

import pytest
from terminal import open_terminal
from workspace import Workspace

# A shell ignores these for a job in the background, and the programs under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGQUIT, signal.SIG_DFL)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    Workspace.may_record = item.path.parent == Path(__file__).parent / "live"


@pytest.fixture
def ws():
    with Workspace.temporary() as workspace:
        yield workspace


@pytest.fixture(scope="module")
def module_ws():
    """For what the tests of a module share. They only read it."""
    with Workspace.temporary() as workspace:
        yield workspace


@pytest.fixture
def terminal(ws):
    with open_terminal(ws) as terminal:
        yield terminal


@pytest.fixture
def one_cpu():
    """Puts recorder and program on one CPU, so that no stall holds up the recorder alone."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    yield
    os.sched_setaffinity(0, allowed)
