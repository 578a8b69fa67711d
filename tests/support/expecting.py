"""Holds a command's whole output against a file of tests/golden/expected.

With TR_UPDATE_EXPECTED=1 the files are written instead. Read their diff before committing it.
"""

import os

from workspace import TOP

EXPECTED = TOP / "tests/golden/expected"


def assert_expected(name, text):
    if os.environ.get("TR_UPDATE_EXPECTED"):
        (EXPECTED / name).write_text(text, encoding="utf-8")
    expected = (EXPECTED / name).read_text(encoding="utf-8")
    assert text == expected, f"this is not what {name} has:\n{text}"
