"""A binary or a trace from outside leads to no local file that is not proven, or named."""

import os
import resource
import shutil

import pytest
from binaries import NO_ID, build, build_here, build_id, move, need_attributes, split_debug, weaken
from captures import capture_object, replay
from workspace import need, need_root

SECRET = "the diary"
PROGRAM = """#include "capture.h"
#line 1 "%s"
int main(void) { WORK(60); }
"""


@pytest.fixture
def diary(ws):
    (ws / "private").mkdir()
    (ws / "private/diary").write_text(f"{SECRET}\n" * 9)
    return ws / "private/diary"


def make(ws, source, *flags):
    """A program that says that `source` is its source."""
    (ws / "made").mkdir()
    (ws / "app.c").write_text(PROGRAM % source)
    return ws.compile("app.c", "made/app", "-g", capture_object(), *flags)


def exposed(ws, *argv, **more):
    """Whether annotate shows the diary, and whether archive packs it."""
    shown = ws.tr("annotate", "--no-asm", "main", *argv, **more).stdout
    ws.tr("archive", "--sources", "--allow-missing", "-o", "out", *argv, **more)
    return SECRET in shown, SECRET.encode() in ws.run("tar", "-xOf", "out", text=False).stdout


def as_if_sent(ws):
    """Nothing is left to show that the trace was recorded here."""
    shutil.copy2(ws / "tr.dat", ws / "copy")
    move(ws, "copy", "tr.dat")
    shutil.rmtree(ws.store, ignore_errors=True)


def bundled(ws):
    ws.tr("archive")
    return ["tr.tar.zst"]


def unpacked(ws):
    ws.run("tar", "-xf", *bundled(ws))
    shutil.rmtree(ws / "made")
    as_if_sent(ws)
    return [*ws.path.glob("traces/*/tr.dat"), "--search", "."]


def at_its_recorded_path(ws):
    as_if_sent(ws)
    return []


def written_over_a_trace_of_ours(ws):
    sent = (ws / "tr.dat").read_bytes()
    replay(ws, "true")
    (ws / "tr.dat").write_bytes(sent)
    shutil.rmtree(ws.store)
    return []


def added_to_the_store(ws):
    as_if_sent(ws)
    ws.tr("cache", "buildid", "add", "made/app")
    return []


def under_a_sysroot(ws):
    as_if_sent(ws)
    move(ws, "made/app", f"root{ws.path}/made/app")
    return ["--sysroot", "root"]


def symbols_only(ws):
    ws.tr("archive", "--symbols-only")
    return [shutil.copy2(ws / "tr.symbols.dat", ws / "sent")]


def symbols_only_made_here(ws):
    ws.tr("archive", "--symbols-only", *bundled(ws), "-o", "names")
    return ["names"]


@pytest.mark.parametrize(
    "arrive",
    [
        bundled,
        unpacked,
        at_its_recorded_path,
        written_over_a_trace_of_ours,
        added_to_the_store,
        under_a_sysroot,
        symbols_only,
        symbols_only_made_here,
    ],
)
def test_a_binary_from_outside_leads_only_into_a_directory_that_is_named(ws, diary, arrive):
    replay(ws, make(ws, diary))
    argv = arrive(ws)
    assert exposed(ws, *argv) == (False, False)
    [function] = ws.json("annotate", "main", *argv)["functions"]
    assert [file["state"] for file in function["files"] if file["path"] == str(diary)] == [
        "withheld"
    ]
    assert exposed(ws, *argv, "--source-dir", "private") == (True, "symbols" not in arrive.__name__)


@pytest.mark.parametrize("how", ["debuginfod", "search"])
def test_a_debug_file_from_outside_for_a_binary_of_ours(ws, diary, how):
    app = make(ws, diary)
    split_debug(ws, app, f"server/buildid/{build_id(ws, app)}/debuginfo")
    replay(ws, app)
    if how == "debuginfod":
        need("debuginfod")
        argv, env = [], {"DEBUGINFOD_URLS": f"file://{ws / 'server'}"}
    else:
        argv, env = ["--search", "server"], {}
    assert exposed(ws, *argv, env=env) == (False, False)
    assert exposed(ws, *argv, "--source-dir", "private", env=env) == (True, True)


@pytest.mark.parametrize("path", ["/x/../private/diary", "/x/link"])
def test_no_path_leads_out_of_a_directory_that_is_named(ws, diary, path):
    (ws / "checkout/x").mkdir(parents=True)
    (ws / "checkout/x/link").symlink_to(diary)
    replay(ws, make(ws, path.replace("..", "../..")))
    assert exposed(ws, "--source-dir", "checkout") == (True, True)
    for option in "--source-dir", "--sysroot":
        assert exposed(ws, *bundled(ws), option, "checkout") == (False, False)


def test_a_checksum_proves_a_source(ws):
    (ws / "app.c").write_text(f'#include "capture.h"\nint main(void) {{ WORK(60); }} // {SECRET}\n')
    replay(ws, ws.compile("app.c", "app", "-gdwarf-5", capture_object(), compiler="clang"))
    argv = bundled(ws)
    assert exposed(ws, *argv) == (True, True)
    (ws / "app.c").write_text(f"{SECRET}\n" * 9)
    assert exposed(ws, *argv) == (False, False)


def test_no_bundle_is_written_if_all_its_sources_are_withheld(ws, diary):
    replay(ws, make(ws, diary))
    said = ws.tr("archive", "--sources", *bundled(ws), "-o", "out", status=1).stderr
    assert (
        "1 source file withheld" in said
        and "nothing was written" in said
        and not (ws / "out").exists()
    )


@pytest.mark.parametrize("flags", [[], [NO_ID]], ids=["build-id", "no-build-id"])
@pytest.mark.parametrize("how", ["renamed", "copied", "pruned", "no-store"])
def test_what_was_recorded_here_needs_no_option(ws, diary, how, flags):
    if how == "no-store":
        need_attributes(ws)
    split_debug(ws, make(ws, diary, *flags))
    replay(ws, *(["--no-store"] if how == "no-store" else []), "made/app")
    (shutil.copy if how in ("copied", "pruned") else shutil.move)(ws / "tr.dat", ws / "kept.dat")
    if how == "pruned":
        ws.tr("cache", "buildid", "prune", "--max-size", "0")
    assert exposed(ws, "kept.dat") == (True, True)


def test_a_binary_is_ours_however_few_descriptors_there_are(ws, diary):
    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (20, 20))

    need_attributes(ws)
    split_debug(ws, make(ws, diary))
    replay(ws, "--no-store", "made/app")
    assert SECRET in ws.tr("annotate", "--no-asm", "main", preexec_fn=limit).stdout


def test_another_users_binary_leads_only_to_that_users_files(ws, diary):
    need_root()
    os.chown(make(ws, diary), 4321, 4321)
    replay(ws, "made/app")
    assert exposed(ws) == (False, False)
    os.chown(diary, 4321, 4321)
    assert exposed(ws) == (True, True)


def test_archive_lists_its_sources_and_takes_them_from_a_bundle(ws, diary):
    replay(ws, make(ws, diary))
    assert str(diary) in ws.tr("archive", "--sources").stdout.splitlines()
    piped = ws.tr("archive", "--sources", "-o", "-", text=False)
    assert str(diary).encode() in piped.stderr.splitlines()
    ws.tr("check", "-", input=piped.stdout, text=False)
    diary.unlink()
    assert exposed(ws, "tr.tar.zst") == (True, True)


@pytest.mark.parametrize("knows", ["path", "unhashed"])
def test_a_trace_from_outside_gets_no_binary_of_ours_packed_by_naming_it(ws, knows):
    replay(ws, build(ws, "private/app", "alpha", NO_ID, "-static"))
    weaken(ws, knows)
    for flags in [], ["--symbols-only"]:
        assert "no checksum proves it" in ws.tr("archive", *flags, status=1).stderr
        ws.tr("archive", *flags, "--search", ws / "private")


def test_a_binary_from_outside_gets_no_package_of_ours_packed(ws):
    def packs_it(*argv):
        ws.tr("archive", "sent", "-o", "out", *argv)
        return "app.dwp" in ws.run("tar", "-tf", "out").stdout

    need("dwp")
    build_here(ws, "other", "-gdwarf-4", "-gsplit-dwarf", "-DNAME=gamma")
    replay(ws, build_here(ws, "app", "-gdwarf-4", "-gsplit-dwarf"))
    ws.tr("archive", "-o", "sent")
    ws.run("dwp", "-o", "app.dwp", "other.dwo")
    assert not packs_it() and packs_it("--search", ".")
