"""The store in a real recording. tests/replay/test_store.py has the cases."""

import pytest
from binaries import assert_named, assert_unnamed, build, read, replace_bytes
from workspace import need_root


def test_a_program_that_ran_is_kept_unless_that_is_declined(ws):
    build(ws, "app")
    ws.record("--no-store", "./app", 20)
    assert not ws.store.exists()
    ws.record("-o", "stored.dat", "./app", 20)
    (ws / "app").unlink()
    assert_named(ws, "stored.dat")
    ws.tr("archive", "stored.dat", "-o", "bundle")
    ws.tr("cache", "buildid", "prune", "--max-size", "0")
    assert "its copy was pruned" in assert_unnamed(ws, "stored.dat")
    assert_named(ws, "bundle")


def test_a_damaged_table_of_the_kernels_symbols_is_made_anew(ws):
    need_root()
    busy = ["dd", "if=/dev/zero", "of=/dev/null", "bs=1", "count=100000"]
    ws.record(*busy)
    tables = list(ws.store.glob("kernel/*"))
    if not tables:
        pytest.skip("the kernel hides its symbols")
    replace_bytes(tables[0], b"_read\0", b"_reed\0")
    ws.record(*busy)
    assert not any(name.endswith("_reed") for name in read(ws)[0])
    assert b"_reed\0" not in tables[0].read_bytes()
