"""A store and a bundle that the first release wrote."""

from binaries import stored_names
from workspace import FROZEN, need


def test_a_store_of_the_first_release(ws):
    ws.run("tar", "-xf", FROZEN / "store.tar.gz")
    env = {"TR_CACHE_DIR": str(ws / "store")}
    assert {"app", "app.debug", "app.dwo"} <= set(stored_names(ws, env=env))
    result = ws.tr("report", "--verify", "--format", "folded", env=env)
    assert result.stdout == (FROZEN / "report.folded").read_text()
    assert " 0 damaged" in ws.tr("cache", "buildid", "verify", env=env).stdout


def test_a_bundle_of_the_first_release(ws):
    expected = (FROZEN / "report.folded").read_text()
    argv = ["report", "--verify", "--format", "folded"]
    assert ws.tr(*argv, FROZEN / "bundle.tar.zst").stdout == expected
    assert "alpha;inlined " in expected
    need("zstd")
    ws.run("zstd", "-qd", FROZEN / "bundle.tar.zst", "-o", "plain.tar")
    assert ws.tr(*argv, "plain.tar").stdout == expected
