"""The fixtures of the reader's tests."""

import pytest
from workspace import Workspace


@pytest.fixture(scope="module")
def module_ws(tmp_path_factory):
    """For what the tests of a module share. They only read it."""
    return Workspace(tmp_path_factory.mktemp("module").resolve())


@pytest.fixture
def in_scratch_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
