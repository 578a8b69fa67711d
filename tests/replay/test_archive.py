"""`tr archive`, and reading what it writes."""

import io
import os
import shutil
import tarfile
from pathlib import Path

import pytest
from binaries import (
    FIXED_ID,
    NAMES,
    NO_ID,
    PLUGIN,
    assert_named,
    assert_unnamed,
    build,
    build_here,
    described,
    need_mounts,
    read,
    sealed,
    split_debug,
    weaken,
)
from captures import replay
from workspace import need

BUNDLE = "tr.tar.zst"
READINGS = [
    ["report"],
    ["report", "--children", "--format", "json"],
    ["report", "--sort", "srcline", "--format", "csv"],
    ["report", "--format", "folded"],
    ["report", "--no-inline", "-g"],
    ["script"],
    ["script", "--format", "jsonl"],
]


def unpack(ws, bundle=BUNDLE):
    """The members' bytes by name, in order."""
    need("zstd")
    plain = ws.run("zstd", "-dc", bundle, text=False).stdout
    with tarfile.open(fileobj=io.BytesIO(plain)) as archive:
        return {member.name: archive.extractfile(member).read() for member in archive}


def repack(ws, members, extra=()):
    """Writes the bundle by hand. The entries in `extra` come straight after the manifest."""
    with tarfile.open(ws / "plain.tar", "w") as archive:
        for index, (name, data) in enumerate(members.items()):
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
            for entry in extra if index == 0 else ():
                archive.addfile(entry)
    ws.run("zstd", "-qf", "--rm", "plain.tar", "-o", BUNDLE)


def unsealed(members):
    return members["manifest.txt"].rpartition(b"seal\t")[0]


def manifest(members):
    """Rows of kind, hash, size, name, keys and origin."""
    first, *lines, seal = members["manifest.txt"].decode().splitlines()
    assert first == "tr-bundle 1" and seal.startswith("seal\t")
    return [line.split("\t") for line in lines]


def named(members, base):
    [name] = [name for name in members if name.endswith(f"/{base}")]
    return name


def forget(ws, *names):
    """Leaves an empty HOME, and none of the binaries."""
    shutil.rmtree(ws / "home")
    (ws / "home").mkdir()
    for name in names:
        (ws / name).unlink()


def record_app(ws, *options):
    build(ws, "app", "alpha", "-g", "-static")
    replay(ws, *options, "./app")


def record_host(ws):
    """A stripped caller with a debug file, a plugin with no build-id, and libc."""
    build(ws, "host", "alpha", "-g", source="host.c")
    split_debug(ws, "host")
    build(ws, "plugin.so", "alpha", "-g", NO_ID, *PLUGIN)
    replay(ws, "./host", "open:./plugin.so")
    return "host", "host.debug", "plugin.so"


def totals(info):
    return {key: value for key, value in info.items() if key not in ("binaries", "size")}


def test_a_bundle_reads_the_same_with_nothing_else_at_hand(ws):
    files = record_host(ws)
    expected, info = [ws.tr(*argv).stdout for argv in READINGS], ws.json("info")
    ws.tr("archive")
    members = unpack(ws)
    assert ws.run("tar", "-tf", BUNDLE).stdout.split() == list(members)
    assert next(iter(members)) == "manifest.txt"
    assert {row[3]: int(row[2]) for row in manifest(members)} == {
        name: len(data) for name, data in members.items() if name != "manifest.txt"
    }
    for name in *files, "tr.dat":
        assert members[named(members, name)] == (ws / name).read_bytes()
    assert members[named(members, "vdso")].startswith(b"\x7fELF")

    forget(ws, *files, "tr.dat")
    assert [ws.tr(*argv, BUNDLE).stdout for argv in READINGS] == expected
    for argv, output in list(zip(READINGS, expected))[::5]:
        piped = ws.tr(*argv, "-", input=(ws / BUNDLE).read_bytes(), text=False)
        assert piped.stdout.decode() == output
    bundled = ws.json("info", BUNDLE, "--verify")
    assert totals(bundled) == totals(info)
    for binary in bundled["binaries"]:
        if binary["sampled"] and binary["matched_by"] != "embedded":
            assert binary["resolved_path"].startswith(f"{BUNDLE}(files/")
            assert (binary["debug_path"] or BUNDLE).startswith(BUNDLE)
    assert not list((ws / "home").iterdir())


def test_a_bundle_has_the_vdso_without_a_store(ws):
    record_app(ws, "--no-store")
    ws.tr("archive")
    members = unpack(ws)
    assert members[named(members, "vdso")].startswith(b"\x7fELF")


def test_through_pipes_and_from_bundle_to_bundle(ws):
    record_app(ws)
    trace = (ws / "tr.dat").read_bytes()
    (ws / "first").write_bytes(ws.tr("archive", "-", "-o", "-", input=trace, text=False).stdout)
    forget(ws, "app", "tr.dat")
    ws.tr("archive", "first", "-o", "second")
    assert_named(ws, "second", inlined=True)
    assert unpack(ws, "second") == unpack(ws, "first")


def test_several_traces_share_their_files(ws):
    for directory, name in ("old", "alpha"), ("new", "gamma"):
        (ws / directory).mkdir()
        build(ws, "app", name)
        replay(ws, "-o", f"{directory}/tr.dat", "./app")
    shutil.copy(ws / "old/tr.dat", ws / "same.dat")
    ws.tr("archive", "old/tr.dat", "new/tr.dat", "same.dat", "-o", BUNDLE)
    origins = [Path(row[5]).name for row in manifest(unpack(ws))]
    assert (origins.count("app"), origins.count("libc.so.6")) == (2, 1)
    forget(ws, "app")
    whole = ws.tr("report", BUNDLE)
    assert "adding up the 3 traces" in whole.stderr and "same.dat is left out" in whole.stderr
    assert "alpha" in whole.stdout and "gamma" in whole.stdout
    for trace, name in ("tr.dat", "alpha"), ("tr.dat.2", "gamma"), ("same.dat", "alpha"):
        assert_named(ws, f"{BUNDLE}:{trace}", names=[name])
    assert "no such trace, only tr.dat" in ws.tr("report", f"{BUNDLE}:x", status=2).stderr


def test_traces_without_hashes_keep_their_own_debug_files(ws):
    """One build-id, and nothing but their layout to tell the two programs apart."""
    for name, level in ("alpha", "-O2"), ("gamma", "-O0"):
        build(ws, name, name, "-g", FIXED_ID, level)
        split_debug(ws, name)
        replay(ws, "--no-store", "-o", f"{name}.dat", f"./{name}")
        weaken(ws, "unhashed", f"{name}.dat")
    ws.tr("archive", "alpha.dat", "gamma.dat", "-o", BUNDLE)
    forget(ws, "alpha", "alpha.debug", "gamma", "gamma.debug")
    for name in "alpha", "gamma":
        assert_named(ws, f"{BUNDLE}:{name}.dat", names=[name])


@pytest.mark.parametrize(
    "compiler, key, warning",
    [("gcc", "newer", "is newer than"), ("clang", "changed", "fails its checksum")],
)
def test_sources(ws, compiler, key, warning):
    def archive():
        said = ws.tr("archive", "--sources").stderr
        members = unpack(ws)
        rows = [row for row in manifest(members) if row[5] == str(source)]
        return said, [(members[row[3]], row[4]) for row in rows]

    app = build_here(ws, "app", "-gdwarf-5", compiler=compiler)
    source, later = ws / "src/binaries/app.c", app.stat().st_mtime + 10
    replay(ws, "./app")
    ws.tr("archive")
    assert not any(name.startswith("sources/") for name in unpack(ws))
    if compiler == "clang":  # a checksum that holds overrules the time
        os.utime(source, (later, later))
    said, found = archive()
    assert found == [(source.read_bytes(), "")] and str(source) not in said

    source.write_text("\n" + source.read_text())
    os.utime(source, (later, later))
    said, found = archive()
    assert found == [(source.read_bytes(), key)] and f"{source} {warning}" in said

    source.unlink()
    said, found = archive()
    assert found == [] and f"not found, such as {source}" in said


def test_symbols_only(ws):
    files = record_host(ws)
    expected, info = [ws.tr(*argv).stdout for argv in READINGS], ws.json("info")
    ws.tr("archive", "--symbols-only", "-o", "small.dat")
    forget(ws, *files)
    small = (ws / "small.dat").read_bytes()
    assert small[:8] == (ws / "tr.dat").read_bytes()[:8] and len(small) < 32 << 10
    assert [ws.tr(*argv, "small.dat").stdout for argv in READINGS] == expected
    assert totals(ws.json("info", "small.dat")) == totals(info)
    assert described(ws, "host", "small.dat")["matched_by"] == "embedded"
    ws.tr("archive", "--symbols-only", "small.dat", "-o", "again.dat")
    assert [ws.tr(*argv, "again.dat").stdout for argv in READINGS] == expected


def test_symbols_only_of_a_stripped_program(ws):
    ws.run("strip", build(ws, "app"))
    replay(ws, "./app")
    expected = ws.stacks()
    ws.tr("archive", "--symbols-only")
    forget(ws, "app")
    assert ws.stacks("tr.symbols.dat") == expected


@pytest.mark.parametrize("option", [[], ["--symbols-only"]], ids=["bundle", "symbols-only"])
def test_a_copy_of_a_damaged_trace_does_not_pass_for_whole(ws, option):
    record_app(ws)
    with open(ws / "tr.dat", "ab") as trace:
        trace.write(b"damage" * 20)
    assert "tr.dat is damaged" in ws.tr("archive", *option, "-o", "copy").stderr
    assert not ws.json("info", "copy")["complete"]
    assert "damaged in 1 place" in ws.tr("report", "copy").stdout


@pytest.mark.parametrize("option", [[], ["--symbols-only"]], ids=["bundle", "symbols-only"])
def test_a_missing_binary(ws, option):
    app = build(ws, "app")
    replay(ws, "--no-store", "./app")
    said = ws.tr("archive", *option, "-o", "copy").stderr
    assert "note: no debug information" in said and "warning" not in said
    app.unlink()
    whole, before = (ws / "copy").read_bytes(), set(ws.path.iterdir())
    for output in "copy", "new":
        said = ws.tr("archive", *option, "-o", output, status=1).stderr
        assert f"{app}: the file that ran was not found" in said and "--allow-missing" in said
    assert (ws / "copy").read_bytes() == whole and set(ws.path.iterdir()) == before
    ws.tr("archive", *option, "--allow-missing", "-o", "new")
    assert_unnamed(ws, "new")
    build(ws, "app")
    assert_named(ws, "new")


def test_failures_leave_nothing(ws):
    record_app(ws)
    (ws / "text").write_text("text\n")
    trace, before = (ws / "tr.dat").read_bytes(), set(ws.path.iterdir())
    for argv, complaint in [
        (["tr.dat", "text"], "text: "),
        (["nothing.dat"], "No such file"),
        (["-o", "no/where"], "cannot write no/where"),
        (["-o", "tr.dat"], "would replace tr.dat"),
        (["-o", "/dev/full"], "No space left"),
        (["-o", "/dev/full", "--symbols-only"], "No space left"),
        (["--symbols-only", "--sources"], "holds no sources"),
        (["--trust-path"], "doubtful names"),
    ]:
        assert complaint in ws.tr("archive", *argv, status=2).stderr
    assert set(ws.path.iterdir()) == before and (ws / "tr.dat").read_bytes() == trace


def test_a_full_disk_leaves_nothing(ws):
    need_mounts(ws)
    record_app(ws)
    script = 'mount -t tmpfs -o size=64k none src; "$0" archive -o src/out; echo $?; ls -A src'
    (ws / "src").mkdir()
    result = ws.run("unshare", "-m", "sh", "-c", script, ws.trtool)
    assert result.stdout == "2\n" and "No space left" in result.stderr


# Bundles that tr did not write


@pytest.fixture
def members(ws):
    record_app(ws)
    ws.tr("archive")
    forget(ws, "app", "tr.dat")
    return unpack(ws)


def test_a_member_that_fails_its_hash_is_not_used(ws, members):
    app, trace = named(members, "app"), named(members, "tr.dat")
    repack(ws, {**members, app: members[app].replace(b"alpha", b"gamma")})
    assert f"{app} does not match its hash" in assert_unnamed(ws, BUNDLE)
    repack(ws, {**members, trace: members[trace][::-1]})
    assert "no trace that is whole" in ws.tr("report", BUNDLE, status=2).stderr


def test_bundles_that_are_cut_short_or_damaged(ws, members):
    whole = (ws / BUNDLE).read_bytes()
    (ws / "cut").write_bytes(whole[: len(whole) * 3 // 4])
    assert "cut is cut short or damaged" in assert_unnamed(ws, "cut")
    for at in [3, 20, 200, *range(1000, len(whole), len(whole) // 6)]:
        for data in whole[:at], whole[:at] + bytes([whole[at] ^ 0x10]) + whole[at + 1 :]:
            (ws / "bad").write_bytes(data)
            result = ws.tr("report", "--format", "folded", "bad", status=None)
            assert result.returncode in (0, 2), result.stderr
            assert ";alpha;inlined " in result.stdout or "tr: " in result.stderr


def test_nothing_is_written_at_a_path_from_a_bundle(ws, members):
    def entry(name, kind, target=""):
        made = tarfile.TarInfo(name)
        made.type, made.linkname = kind, target
        return made

    (ws / "tmp").mkdir()
    (ws / "deep/er").mkdir(parents=True)
    app = named(members, "app")
    for odd in "../escaped", str(ws / "escaped"), "link/escaped":
        text = unsealed(members).replace(app.encode(), odd.encode())
        extra = [
            entry("link", tarfile.SYMTYPE, str(ws.path)),
            entry("hard", tarfile.LNKTYPE, str(ws / BUNDLE)),
            entry("../fifo", tarfile.FIFOTYPE),
            entry("../directory", tarfile.DIRTYPE),
        ]
        renamed = {odd if name == app else name: data for name, data in members.items()}
        repack(ws, {**renamed, "manifest.txt": sealed(text)}, extra)
        before = set(ws.path.rglob("*"))
        assert_named(ws, ws / BUNDLE, cwd=ws / "deep/er", env={"TMPDIR": str(ws / "tmp")})
        assert set(ws.path.rglob("*")) == before

    # A link in place of a member is not followed either.
    (ws / "target").write_bytes(members.pop(app))
    repack(ws, members, [entry(app, tarfile.SYMTYPE, str(ws / "target"))])
    assert "does not match its hash" in assert_unnamed(ws, BUNDLE)


def test_manifests(ws, members):
    text = unsealed(members)
    later = text.replace(b"\n", b"\tmore\n").replace(b"\tmore", b"", 1) + b"novelty\tx\n"
    repack(ws, {**members, "manifest.txt": sealed(later), "novelty": b"x"})
    assert_named(ws, BUNDLE)
    for bad, complaint in [
        (text.replace(b"tr-bundle 1", b"tr-bundle 2"), "use a newer tr"),
        (b"something else\n", "not one of tr's"),
        (b"", "not one of tr's"),
        (text + b"file\tzz\t1\tname\t\torigin\n", "malformed"),
        (text + b"file\n", "malformed"),
        (b"tr-bundle 1\n", "no trace"),
    ]:
        repack(ws, {**members, "manifest.txt": sealed(bad)})
        assert complaint in ws.tr("report", BUNDLE, status=2).stderr
    repack(ws, {"README": b"text"})
    assert "some other archive" in ws.tr("report", BUNDLE, status=2).stderr


def test_odd_file_names_become_safe_members(ws):
    name = "-a b\t%41\n\xe9"
    build(ws, name)
    replay(ws, f"./{name}")
    ws.tr("archive")
    members = unpack(ws)
    [row] = [row for row in manifest(members) if row[5].startswith(str(ws.path))]
    assert row[5] == f"{ws.path}/-a b%09%2541%0a\xe9"
    assert row[3] == f"files/{row[1]}/_a_b__41___"
    forget(ws, name)
    assert read(ws, BUNDLE)[0] & NAMES == {"alpha"}
