"""The fixtures of all tiers."""

import signal
import tempfile
from pathlib import Path

import pytest
from workspace import Workspace

# A shell ignores these for a job in the background, and the programs under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGQUIT, signal.SIG_DFL)


@pytest.fixture
def ws():
    """Not under pytest's tmp_path, which other users cannot reach."""
    with tempfile.TemporaryDirectory(prefix="tr-test-") as path:
        yield Workspace(Path(path).resolve())
