"""A file's code keeps its names and its unwind rules, whatever pages it runs from."""

import os
import shutil
import signal
import zipfile

import pytest
from binaries import symbols
from serving import PIPES, recording, started, wait_until
from workspace import need, need_agent

PAGE = os.sysconf("SC_PAGESIZE")
LIBRARY = ["-shared", "-fPIC", "-DLIBRARY"]
SAMPLERS = ["perf", "agent", "ptrace"]
MOVES = [("program", "remapped"), ("program", "memfd"), ("./lib.so", "remapped")]
MOVES += [("./lib.so", "memfd"), ("./lib.so", "writable")]
COPIED = ["main", "as_copied", "caller", "leaf"]


def build_mover(ws, sampler="perf", *flags):
    if PAGE != 4096:
        pytest.skip("the program takes pages to have 4 KiB")
    if sampler == "agent":
        need_agent()
    ws.program("placed/mover.c", "mover", "-rdynamic", *flags)
    ws.program("placed/mover.c", "lib.so", *flags, *LIBRARY)
    ws.env["TR_SAMPLER"] = sampler
    ws.become_nobody()


def seen(ws, function):
    """The stacks so far that are in it or under it, of a trace that may be unfinished."""
    if not (ws / "tr.dat").exists():
        return []
    return [stack for stack, _ in ws.stacks(status=None) if function in stack]


def record_mover(ws, *steps):
    """The program lives until the recorder has had a look at it, however late that is."""
    argv = [ws.trtool, "record", "-q", "./mover", *steps, "wait"]
    with started(ws, *argv, **PIPES) as recorder:
        assert recorder.stdout.readline() == "waiting\n"
        wait_until(lambda: seen(ws, "leaf"))
        recorder.stdin.close()
        assert recorder.wait(120) == 0


def assert_named_and_whole(ws):
    stacks = seen(ws, "leaf")
    assert stacks and all(stack[1] == "_start" and stack[4:8] == COPIED for stack in stacks), stacks
    assert not [stack for stack, _ in ws.stacks() if "anon" in stack[-1] or "memfd" in stack[-1]]


@pytest.mark.parametrize("sampler", SAMPLERS)
@pytest.mark.parametrize("what, pages", MOVES)
def test_code_on_other_pages_is_its_files(ws, what, pages, sampler):
    build_mover(ws, sampler)
    record_mover(ws, what, pages, "run")
    assert_named_and_whole(ws)


@pytest.mark.parametrize("flags", ["-no-pie", "-fuse-ld=lld", "-Wl,-z,noseparate-code"])
@pytest.mark.parametrize("what", ["program", "./lib.so"])
def test_any_layout_may_be_moved(ws, what, flags):
    need(*(["ld.lld"] if "lld" in flags else []))
    build_mover(ws, "perf", flags)
    record_mover(ws, what, "memfd", "fork", "run")
    assert_named_and_whole(ws)


@pytest.mark.parametrize("sampler", ["perf", "ptrace"])
@pytest.mark.parametrize("what, pages", MOVES)
def test_code_that_was_moved_before_attaching(ws, what, pages, sampler):
    build_mover(ws, sampler)
    with started(ws, "./mover", what, pages, "wait", "run", "wait", **PIPES) as mover:
        assert mover.stdout.readline() == "waiting\n"
        with recording(ws, "-p", mover.pid, stop=signal.SIGINT):
            print(file=mover.stdin, flush=True)
            assert mover.stdout.readline() == "waiting\n"
            wait_until(lambda: seen(ws, "leaf"))
    assert_named_and_whole(ws)


@pytest.mark.parametrize("pages", ["remapped", "memfd", "writable"])
def test_a_page_that_differs_loses_its_names_and_the_others_keep_theirs(ws, pages):
    build_mover(ws)
    argv = [ws.trtool, "record", "-q", "./mover", "./lib.so", pages]
    with started(ws, *argv, "run", "wait", "alter", "run", "wait", **PIPES) as recorder:
        for step in ["as_copied", "as_altered"]:
            assert recorder.stdout.readline() == "waiting\n"
            wait_until(lambda: [step, "caller"] in [stack[-2:] for stack in seen(ws, step)])
            print(file=recorder.stdin, flush=True)
        assert recorder.wait(120) == 0
    assert {stack[5] for stack in seen(ws, "leaf")} == {"as_copied"}


def test_other_code_that_only_mremap_has_put_there_is_not_the_files(ws):
    build_mover(ws)
    argv = [ws.trtool, "record", "-q", "./mover", "./lib.so", "unannounced", "run", "wait"]
    with started(ws, *argv, **PIPES) as recorder:
        assert recorder.stdout.readline() == "waiting\n"
        wait_until(lambda: "caller" in [stack[-1] for stack in seen(ws, "caller")])
        recorder.stdin.close()
        assert recorder.wait(120) == 0
    assert not seen(ws, "leaf")
    assert any(stack[-1].startswith("0x") for stack in seen(ws, "caller"))


@pytest.mark.parametrize("sampler", SAMPLERS)
@pytest.mark.parametrize("what", ["program", "./lib.so"])
def test_a_copy_at_another_address_is_its_files(ws, what, sampler):
    build_mover(ws, sampler)
    argv = [ws.trtool, "record", "-q", "./mover", what, "elsewhere", "run", "wait"]
    with started(ws, *argv, **PIPES) as recorder:
        assert recorder.stdout.readline() == "waiting\n"
        wait_until(lambda: seen(ws, "as_copied"))
        recorder.stdin.close()
        assert recorder.wait(120) == 0
    assert {(stack[1], *stack[4:7]) for stack in seen(ws, "loner")} == {
        ("_start", "main", "as_copied", "loner")
    }


def test_nodes_large_pages(ws):
    need("node")
    script = "const t = Date.now(); while (Date.now() < t + 500) JSON.parse('[1, {}, 2]')"
    ws.record("--no-store", "node", "--use-largepages=silent", "-e", script)
    stacks = [stack for stack, _ in ws.stacks() if any("JsonParser" in each for each in stack)]
    assert any("node::Start" in stack for stack in stacks)


def pack(ws, kind):
    """Gives the container's name, the library's offset in it, and the path that is to be shown."""
    library = ws.program("placed/unpacker.c", "lib.so", *LIBRARY).read_bytes()
    program = ws.program("placed/unpacker.c", "unpacker").read_bytes()
    if "zip" in kind:
        with zipfile.ZipFile(ws / "app.zip", "w") as archive:
            archive.writestr("decoy", program)
            entry = zipfile.ZipInfo("lib/libshop.so")
            before = archive.fp.tell() + 30 + len(entry.filename)
            entry.extra = bytes(-before % (PAGE if kind == "zip" else 16))
            archive.writestr(entry, library)
        return "app.zip", before + len(entry.extra), "app.zip!/lib/libshop.so"
    lead = program if kind == "appended" else b"#!/bin/sh\n"
    lead += bytes(-len(lead) % PAGE)
    (ws / "bundle").write_bytes(lead + library + b"trailer")
    return "bundle", len(lead), f"bundle!{len(lead):#x}"


def run_packed(ws, kind, *options, is_whole=False):
    container, start, shown = pack(ws, kind)
    entry = start + symbols(ws, "lib.so")["caller"]
    (ws / "lib.so").unlink()
    first = 0 if is_whole else entry - entry % PAGE
    size = (ws / container).stat().st_size if is_whole else PAGE
    ws.record(*options, "./unpacker", container, first, size, entry)
    return container, shown


def assert_unpacked(ws, shown, *argv):
    stacks = [stack for stack, _ in ws.stacks(*argv) if "leaf" in stack]
    assert stacks and all(stack[1] == "_start" for stack in stacks)
    assert all(stack[4:7] == ["main", "caller", "leaf"] for stack in stacks)
    assert str(ws / shown) in ws.tr("info", *argv).stdout


@pytest.mark.parametrize("is_whole", [False, True])
@pytest.mark.parametrize("kind", ["zip", "unaligned zip", "appended", "script"])
def test_code_out_of_a_larger_file_is_named_from_the_store(ws, kind, is_whole):
    container, shown = run_packed(ws, kind, is_whole=is_whole)
    (ws / container).unlink()
    assert_unpacked(ws, shown)


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_it_is_found_in_the_larger_file_again_and_can_be_archived(ws, sampler):
    if sampler == "agent":
        need_agent()
    ws.env["TR_SAMPLER"] = sampler
    container, shown = run_packed(ws, "zip", "--no-store")
    assert_unpacked(ws, shown)
    assert "leaf" in ws.tr("annotate", "leaf").stdout
    ws.tr("archive", "-o", "bundle.tr")
    shutil.rmtree(ws.store, ignore_errors=True)
    data = (ws / container).read_bytes()
    (ws / container).write_bytes(data.replace(b"leaf\0", b"root\0"))
    assert not {"leaf", "root"} & set(ws.rows())
    assert_unpacked(ws, shown, "bundle.tr")
