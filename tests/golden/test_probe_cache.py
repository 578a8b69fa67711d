"""The cache of SDT markers and saved probes. No probe is put in place."""

import os
import re
import shutil
import subprocess
import time
from pathlib import Path

import pytest
from probing import sdt_directory
from serving import wait_until
from workspace import need


@pytest.fixture
def box(ws):
    """A workspace whose scans see only its own bin/ and lib/."""
    need("gcc")
    if not sdt_directory():
        pytest.skip("sys/sdt.h is not installed (Debian: systemtap-sdt-dev)")
    for name in ("bin", "lib"):
        (ws / name).mkdir()
    ws.env.update(
        PATH=str(ws / "bin"), TR_SDT_PATH=str(ws / "lib"), TR_SYSTEM_CACHE_DIR=str(ws / "system")
    )
    ws.folder = ws.store / "probes"
    return ws


def tool(ws, *argv):
    return ws.run(*argv, env={"PATH": os.environ["PATH"]}).stdout


def settle(path):
    """A file that is younger than a tick of the clock, taken as 20 ms, is read again each time."""
    wait_until(lambda: time.time() > os.stat(path).st_ctime + 0.021)


def build(ws, path, provider="shop", first="open", *flags):
    names = [f"-DPROVIDER={provider}", f"-DFIRST={first}"]
    ws.program("probes/cached.c", path, "-O1", *names, *flags)
    settle(ws / path)
    return ws / path


def sites(ws, *argv, **more):
    return ws.json(*argv, **more)["sites"]


def names(ws, *argv, **more):
    return sorted({site["name"] for site in sites(ws, *argv, **more)})


def query(ws, text, **more):
    return sites(ws, "cache", "query", text, **{"status": None, **more})


def saved(ws, kind="uprobe"):
    return {probe["name"]: probe for probe in ws.json("cache", kind, "list")["probes"]}


def check_against_readelf(ws, path):
    need("readelf")
    notes = re.findall(
        r"Provider: (.*)\n\s*Name: (.*)\n\s*Location: (\w+), Base: \w+, Semaphore: (\w+)\n"
        r"\s*Arguments: ?(.*)",
        tool(ws, "readelf", "-n", path),
    )
    if not notes:
        pytest.skip(f"{path} was built without SDT markers")
    expected = sorted((f"{p}:{n}", int(at, 16), int(s, 16) > 0, a) for p, n, at, s, a in notes)
    settle(path)
    for argv in (["cache", "sdt", "add"], ["cache", "sdt", "list"], ["list"]):
        found = sites(ws, *argv, path)
        assert expected == sorted(
            (each["name"], each["address"], each["semaphore"] > 0, each["arguments"])
            for each in found
        )
    assert query(ws, "*") == sites(ws, "cache", "sdt", "list")


@pytest.mark.parametrize(
    "pattern", ["bin/python3", "lib/*/libstdc++.so.6", "lib/jvm/*/lib/server/libjvm.so"]
)
def test_notes_are_those_of_readelf(box, pattern):
    found = sorted(Path("/usr").glob(pattern))
    if not found:
        pytest.skip(f"/usr/{pattern} is not installed")
    check_against_readelf(box, found[0] if "jvm" in pattern else shutil.copy(found[0], box / "lib"))


def test_first_use_scans_and_scan_reads_only_what_changed(box):
    (box / "bin/script").write_text("#!/bin/sh\n")
    (box / "bin/link").symlink_to("app")
    (box / "bin/dangling").symlink_to("nothing")
    os.mkfifo(box / "bin/fifo")
    build(box, "lib/libodd\t\\n\n.so", "odd")
    build(box, "bin/app")
    assert query(box, "shop:pay", status=1) == []
    first = box.tr("list", "sdt")
    assert "read 3 of 3 files" in first.stderr
    assert re.search(r"shop:pay +sdt +\S+/bin/app  \(2 sites\)", first.stdout)
    assert query(box, "odd:open")[0]["path"] == str(box / "lib/libodd\t\\n\n.so")
    build(box, "bin/late", "late")
    again = box.tr("list", "sdt")
    assert (again.stdout, again.stderr) == (first.stdout, "")
    assert "read 1 of 4 files" in box.tr("list", "sdt", "--scan").stderr
    assert names(box, "list", "sdt", "la*") == ["late:open", "late:pay"]
    assert names(box, "list", "sdt", "open@app") == names(box, "list", "sdt", "s*:o*")
    assert box.folder.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("argv", [["list", "sdt"], ["cache", "query", "shop:*"]])
def test_stale_entries_are_never_used(box, argv):
    app = build(box, "bin/app")
    box.tr("list", "sdt")
    old = query(box, "shop:open")[0]
    before = app.stat()
    build(box, "bin/app", "shop", "shut")
    os.utime(app, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert names(box, *argv) == ["shop:pay", "shop:shut"]
    assert query(box, "shop:open", status=1) == []
    assert query(box, "shop:shut")[0]["build_id"] != old["build_id"]
    app.unlink()
    assert names(box, *argv, status=None) == []
    assert str(app) not in (box.folder / "markers").read_text()


def test_add_update_delete(box):
    one, two = build(box, "one"), build(box, "two", "shop", "shut")
    build_id = sites(box, "cache", "sdt", "add", "one")[0]["build_id"]
    assert len(query(box, "shop:pay")) == 2
    box.tr("cache", "sdt", "add", "two")
    assert {site["path"] for site in query(box, "shop:pay")} == {str(one), str(two)}
    assert names(box, "cache", "sdt", "list", "-b", build_id[:8]) == ["shop:open", "shop:pay"]
    assert query(box, f"%shop:pay#{build_id}") == query(box, "pay@one")
    assert "did you mean shop:pay?" in box.tr("cache", "query", "shop:pey", status=1).stderr
    box.tr("cache", "sdt", "del", "shop:p*@two")
    assert names(box, "cache", "query", "*@two") == ["shop:shut"]
    box.tr("cache", "sdt", "update", "two")
    box.tr("cache", "sdt", "del", "one")
    assert names(box, "cache", "sdt", "list") == ["shop:pay", "shop:shut"]
    two.unlink()
    assert "is gone" in box.tr("cache", "sdt", "update", "two").stderr


def test_the_last_1024_markers_are_remembered(box):
    body = "".join(f"STAP_PROBE(many, m{i});" for i in range(1100))
    (box / "many.c").write_text(f"#include <sys/sdt.h>\nint main(void) {{ {body} }}")
    tool(box, "gcc", "many.c", "-o", "bin/many")
    settle(box / "bin/many")
    box.tr("list", "sdt")
    box.tr("cache", "query", "many:*", "many:m999", "many:m7")
    lines = [line.split("\t") for line in (box.folder / "recent").read_text().splitlines()]
    used = [fields[2] for fields in lines if fields[0] == "used"]
    assert used[:2] == ["m7", "m999"] and len(used) == len(set(used)) == 1024
    assert names(box, "cache", "query", "many:m999") == ["many:m999"]


@pytest.mark.parametrize("name", ["markers", "providers", "recent"])
def test_a_damaged_table_is_rebuilt(box, name):
    build(box, "app")
    expected = sites(box, "cache", "sdt", "add", "app")
    query(box, "shop:*")
    path = box.folder / name
    good = path.read_bytes()
    for bad in (b"", good[:-20], good.replace(b"pay", b"pie"), bytes(range(256))):
        path.write_bytes(bad)
        assert query(box, "shop:*") == expected == sites(box, "cache", "sdt", "list")
        assert path.read_bytes() != bad


def test_a_saved_probe_follows_the_build_id(box):
    app = build(box, "my-app.bin")
    box.tr("cache", "uprobe", "add", "-x", app, "pay", "pay%return r=$retval:s64", "g:n=ma?n")
    probes = saved(box)
    assert list(probes) == ["probe_my_app:pay", "probe_my_app:pay__return", "g:n"]
    assert [probe["kind"] for probe in probes.values()] == ["uprobe", "uretprobe", "uprobe"]
    address = re.search(r"(\w+) T pay", tool(box, "nm", app))[1]
    assert probes["probe_my_app:pay"]["address"] == int(address, 16)
    assert "g:n" in box.tr("list").stdout
    tool(box, "strip", app, "-o", "stripped")
    build(box, app, "other")
    assert "another build" in box.tr("cache", "query", "g:n", status=1).stderr
    assert saved(box)["g:n"]["stale"]
    shutil.copytree(box.store, box / "elsewhere")
    [site] = query(box, "g:n@stripped", env={"TR_CACHE_DIR": "elsewhere"})
    assert (site["path"], site["offset"]) == (str(box / "stripped"), probes["g:n"]["offset"])
    box.tr("cache", "uprobe", "del", "*__return")
    assert len(saved(box)) == 2
    box.tr("cache", "uprobe", "del", "stripped")
    assert saved(box) == {}


def test_without_a_build_id_the_mtime_counts(box):
    app = build(box, "app", "shop", "open", "-Wl,--build-id=none")
    for _ in range(2):
        box.tr("cache", "uprobe", "add", "-x", app, "pay")
    assert [site["build_id"] for site in query(box, "probe_app:pay")] == [None]
    os.utime(app, (1, 1))
    assert query(box, "probe_app:pay", status=1) == []


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="the registers are x86-64's")
def test_specs_are_checked(box):
    add = ["cache", "uprobe", "add", "-x", build(box, "app")]
    spec = "pay a=%rdi b=%edi:s32 c=%r10d:u8 d=$arg2:string e=-8(+16(%rsp)):x16 f=$arg7 g=$comm"
    assert sites(box, *add, spec)[0]["arguments"] == (
        "a=%di:x64 b=%di:s32 c=%r10:u8 d=+0(%si):string e=-8(+16(%sp)):x16 f=+8(%sp):x64"
        " g=$comm:string"
    )
    # pay starts with its marker's nop, and a long instruction follows.
    assert sites(box, *add, "at=pay+1")[0]["offset"] == saved(box)["probe_app:pay"]["offset"] + 1
    before = saved(box)
    for spec, complaint in {
        "nothing": "no such function",
        "pay+2": "inside an instruction",
        "pay+0x1000": "has only",
        "pay+1%return": "takes no offset",
        "9=pay": "letters, digits",
        "n=%di": "names no function",
        "pay %di": "not NAME=OPERAND",
        "pay a=": "not an operand",
        "pay a=%xmm0": "not a register",
        "pay a=%di:float": "is not one of",
        "pay a=%di a=%si": "is taken",
        "pay a=+8(%di": "not +OFFSET(OPERAND)",
        "pay a=$retval": "%return",
        "pay%return a=$arg1": "entry",
    }.items():
        assert complaint in box.tr(*add, "main", spec, status=2).stderr
    assert saved(box) == before


def test_kprobes(box):
    if " vfs_read\n" not in Path("/proc/kallsyms").read_text():
        pytest.skip("the kernel's symbols are not to be had")
    box.tr("cache", "kprobe", "add", "vfs_read size=$arg3:u64", "vfs_read%return")
    [site] = query(box, "probe:vfs_read")
    assert (site["kind"], site["path"]) == ("kprobe", "vfs_read")
    assert site["arguments"] == "size=$arg3:u64"
    assert "not loaded" in box.tr("cache", "kprobe", "add", "-m", "no-such", "m:f=start").stderr
    assert query(box, "m:f")[0]["path"] == "no_such:start"
    assert "no such function" in box.tr("cache", "kprobe", "add", "vfs_rea", status=2).stderr
    box.tr("cache", "kprobe", "del", "probe:*")
    assert (list(saved(box, "kprobe")), saved(box)) == (["m:f"], {})


def test_damaged_probes_are_kept_and_not_used(box):
    add = ["cache", "uprobe", "add", "-x", build(box, "app")]
    box.tr(*add, "a:one=pay", "a:two=main")
    path = box.folder / "saved"
    path.write_bytes(path.read_bytes().replace(b"\tone\t", b"\to\0e\t"))
    broken = path.read_bytes().splitlines()[1]
    assert "1 damaged line" in box.tr(*add, "a:three=pay").stderr
    assert names(box, "cache", "query", "a:*") == ["a:three", "a:two"]
    assert broken in path.read_bytes().splitlines()
    path.write_text("tr-probe-cache\tsaved\t2\n")
    assert "later release" in box.tr(*add, "pay", status=2).stderr
    assert path.read_text() == "tr-probe-cache\tsaved\t2\n"


@pytest.mark.parametrize("mark", [b"", b"\xef\xbb\xbf"])
@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b"  \n \n"])
def test_saved_probes_survive_an_editor(box, mark, newline):
    add = ["cache", "uprobe", "add", "-x", build(box, "app")]
    path = box.folder / "saved"
    box.tr(*add, "a:one=pay", "a:two=main")
    before, listed = path.read_bytes().splitlines(), box.tr("cache", "uprobe", "list").stdout
    box.tr(*add, "a:three=pay")
    after = path.read_bytes()
    for end in [newline, b""]:
        path.write_bytes(mark + newline.join(before) + end)
        result = box.tr("cache", "uprobe", "list")
        assert (result.stdout, result.stderr) == (listed, "")
        box.tr(*add, "a:three=pay")
        assert path.read_bytes() == after
    path.write_bytes(mark + before[0])
    assert "damaged" not in box.tr(*add, "a:one=pay").stderr


def test_the_example_of_the_specification_opens(box):
    spec = (Path(__file__).resolve().parents[2] / "spec/probe-cache.md").read_text()
    box.folder.mkdir(parents=True)
    (box.folder / "saved").write_text(spec.split("```\n")[1].replace("→", "\t"))
    [site] = query(box, "io:read")
    assert (site["path"], site["arguments"]) == ("vfs_read", "size=$arg3:u64")


def test_concurrent_writers_lose_nothing(box):
    app = build(box, "app")
    commands = []
    for i in range(8):
        commands += [["uprobe", "add", "-x", app, f"p{i}=pay"]]
        commands += [["sdt", "add", shutil.copy(app, box / f"copy{i}")]]
    options = box.options(stdout=subprocess.DEVNULL)
    writers = [subprocess.Popen([box.trtool, "cache", *argv], **options) for argv in commands]
    assert [writer.wait() for writer in writers] == [0] * 16
    assert len(saved(box)) == len(query(box, "shop:open")) == 8


def test_the_system_cache_comes_second_and_is_not_written(box):
    app, system = build(box, "bin/app"), {"TR_CACHE_DIR": str(box / "system")}
    box.tr("list", "sdt", env=system)
    box.tr("cache", "uprobe", "add", "-x", app, "g:a=pay", "g:b=pay", env=system)
    before = {path: path.read_bytes() for path in (box / "system/probes").iterdir()}
    [own] = sites(box, "cache", "uprobe", "add", "-x", app, "g:a=main")
    assert query(box, "g:a") == [own] and names(box, "cache", "query", "g:*") == ["g:a", "g:b"]
    listed = box.tr("list", "sdt")
    assert "shop:open" in listed.stdout and not listed.stderr
    build(box, "bin/app", "shop", "shut")
    assert names(box, "cache", "query", "shop:*") == ["shop:pay", "shop:shut"]
    box.tr("cache", "sdt", "add", app)
    assert len(query(box, "shop:shut")) == len(sites(box, "list", "sdt", "shut")) == 1
    assert before == {path: path.read_bytes() for path in (box / "system/probes").iterdir()}


def test_listing_needs_no_cache(box):
    build(box, "bin/app")
    result = box.tr("list", "sdt", env={"TR_CACHE_DIR": "bin/app/cache"})
    assert "shop:open" in result.stdout and "not updated" in result.stderr


def test_misuse(box):
    (box / "text").write_text("text\n")
    for line, complaint in {
        "cache": "say buildid, sdt",
        "cache std": "is not one of",
        "cache sdt": "say add, del, update or list",
        "cache sdt add": "at least one file",
        "cache sdt add text": "text: not an ELF file",
        "cache sdt del a:b": "no sdt that matches",
        "cache sdt list -b xyz": "not a build-id",
        "cache uprobe add main": "with -x",
        "cache kprobe add -x text main": "-x was not expected",
        "cache query a:": "is not [PROVIDER:]NAME",
        "list software --scan": "'sdt' only",
        "list sdt a b": "quote a glob",
    }.items():
        assert complaint in box.tr(*line.split(), status=2).stderr
