"""Mistakes in the options of record, which are refused before the kernel is asked for anything."""

import pytest


@pytest.mark.parametrize(
    "argv, message",
    [
        (["-e", "cyles"], "did you mean cycles"),
        (["-e", "cs,context-switches"], "named twice"),
        (["-F", "0"], "above zero"),
        (["-F", "99", "-c", "99"], "not both"),
        (["-e", "faults", "-c", 2**63], "too large"),
        (["--call-graph", "lbr"], "none|fp|dwarf"),
        (["--call-graph", "dwarf,1M"], "65536"),
        (["--repat", "2"], "did you mean --repeat"),
        (["-o", "missing/x"], "missing/x"),
        (["-o", "home"], "Is a directory"),
    ],
)
def test_mistakes_run_nothing(ws, argv, message):
    result = ws.tr("record", *argv, "touch", "ran", status=125)
    assert message in result.stderr and result.stderr.count("\n") == 1
    assert not (ws / "ran").exists() and not (ws / "tr.dat").exists()


@pytest.mark.parametrize(
    "options, cause",
    [
        ("--switch-output 10", "not a time such as"),
        ("--switch-output 1s -o -", "not a file"),
        ("--max-size 100", "at least 8"),
        ("--switch-max-files 2", "needs --switch-output"),
        ("--flight-recorder 1s --repeat 2", "single file"),
        ("--duration 0", "not a length of time"),
    ],
)
def test_options_that_make_no_sense(ws, options, cause):
    assert cause in ws.tr("record", *options.split(), "true", status=125).stderr
