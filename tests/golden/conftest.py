"""The fixtures of the reader's tests."""

import pytest


@pytest.fixture
def in_scratch_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
