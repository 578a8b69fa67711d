"""Each form of debug information, from recording to report, and debuginfod."""

import os
import shutil
import socket
import subprocess
import urllib.request

import pytest
from binaries import (
    FIXED_ID,
    NAMES,
    NO_ID,
    PLUGIN,
    SOURCES,
    assert_named,
    assert_unnamed,
    build,
    build_here,
    build_id,
    described,
    move,
    read,
    split_debug,
)
from captures import replay
from serving import started, wait_until
from terminal import on_terminal
from workspace import compiled, need

# Each of these leaves out/app, and whatever belongs to it, in `out`.


def debuglink(ws, *flags, debug="out/app.debug"):
    build(ws, "out/app", "alpha", "-g", *flags)
    split_debug(ws, "out/app", debug)


def compressed(ws, method):
    if method not in ws.run("objcopy", "--help").stdout:
        pytest.skip(f"this objcopy cannot write {method}")
    debuglink(ws)
    ws.run("objcopy", f"--compress-debug-sections={method}", "out/app.debug")


def dwz(ws, link):
    need("dwz")
    debuglink(ws)
    build(ws, "other", "gamma", "-g")
    (ws / "out/shared").mkdir()
    ws.run("dwz", "-m", "out/shared/alt", "-M", link, "out/app.debug", "other")


def split(ws, version, compiler="gcc", packer=None):
    (ws / "out").mkdir()
    build_here(ws, "out/app", f"-gdwarf-{version}", "-gsplit-dwarf", compiler=compiler)
    if packer:
        need(packer)
        ws.run(packer, "-o", "out/app.dwp", "out/app.dwo")
        (ws / "out/app.dwo").unlink()


def split_and_stripped(ws):
    split(ws, 5)
    split_debug(ws, "out/app")


FORMS = {
    "debuglink": debuglink,
    "debuglink-no-build-id": lambda ws: debuglink(ws, NO_ID, debug="out/.debug/app.dbg"),
    "zlib": lambda ws: compressed(ws, "zlib"),
    "zstd": lambda ws: compressed(ws, "zstd"),
    "dwz": lambda ws: dwz(ws, ws / "out/shared/alt"),
    "dwz-relative": lambda ws: dwz(ws, "shared/alt"),
    "dwo-4": lambda ws: split(ws, 4),
    "dwo-5-stripped": split_and_stripped,
    "dwp-4": lambda ws: split(ws, 4, packer="dwp"),
    "dwp-5-clang": lambda ws: split(ws, 5, "clang", "llvm-dwp"),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_form_is_read_in_place_from_the_store_and_from_a_bundle(ws, form):
    FORMS[form](ws)
    replay(ws, "out/app")
    assert_named(ws, inlined=True, env={"HOME": "/nonexistent"})
    shutil.rmtree(ws / "out")
    assert_named(ws, inlined=True)
    ws.tr("archive")
    shutil.rmtree(ws.store)
    assert_named(ws, "tr.tar.zst", inlined=True)


@pytest.mark.parametrize(
    "form, file, warning",
    [
        ("debuglink", "app.debug", None),
        ("debuglink-no-build-id", ".debug/app.dbg", None),
        ("dwz", "shared/alt", "found no dwz file"),
        ("dwz-relative", "shared/alt", "found no dwz file"),
        ("dwo-4", "app.dwo", ".dwo"),
        ("dwp-4", "app.dwp", ".dwo"),
    ],
)
def test_a_file_that_turns_up_after_the_recording(ws, form, file, warning):
    FORMS[form](ws)
    kept = f"kept/{os.path.basename(file)}"
    move(ws, f"out/{file}", kept)
    replay(ws, "out/app")
    frames, warnings = read(ws)
    assert "inlined" not in frames
    assert warning in warnings if warning else not frames & NAMES
    assert_named(ws, "--search", "kept", inlined=True)
    move(ws, kept, f"out/{file}")
    assert_named(ws, inlined=True)


def test_the_build_id_tree(ws):
    number = build_id(ws, build(ws, "app", "alpha", "-g"))
    split_debug(ws, "app", f"root/usr/lib/debug/.build-id/{number[:2]}/{number[2:]}.debug", False)
    replay(ws, "./app")
    assert_named(ws, "--sysroot", "root", inlined=True)


def test_the_systems_build_id_tree(ws):
    build(ws, "app")
    replay(ws, "./app")
    [libc] = [b for b in ws.json("info")["binaries"] if "/libc." in b["path"]]
    debug = f"/usr/lib/debug/.build-id/{libc['build_id'][:2]}/{libc['build_id'][2:]}.debug"
    if not os.path.exists(debug):
        pytest.skip("libc's debug file is not installed (Debian: libc6-dbg)")
    assert libc["debug_path"] == debug
    assert "__libc_start_call_main" in read(ws)[0]


def test_the_debug_file_of_a_later_build_is_not_used(ws):
    for flags in [], [NO_ID]:
        debuglink(ws, *flags)
        build(ws, "other", "gamma", "-g", *flags)
        split_debug(ws, "other", "out/app.debug")
        replay(ws, "out/app")
        assert not read(ws)[0] & NAMES


def twins(ws, link):
    """Two builds that differ only in a name, and so share a build-id."""
    for path, name in ("app", "alpha"), ("other/app", "gamma"):
        shutil.copy(build(ws, path, name, FIXED_ID, salt=1), ws / f"{path}.whole")
        split_debug(ws, path, f"{name}/symbols", link)
    (ws / "app.whole").unlink()


def is_unproven(ws, *argv):
    result = ws.tr("report", *argv)
    said = [
        "app: its names are unproven" in result.stderr,
        "unproven" in result.stdout,
        "unproven" in ws.tr("report", "--format", "json", *argv).stdout,
        "unproven" in ws.tr("info", *argv).stdout,
        described(ws, "app", *argv)["unproven_names"],
    ]
    assert len(set(said)) == 1, said
    return said[0]


@pytest.mark.parametrize("place", ["gamma", "other/app.whole"])
def test_names_that_nothing_proves_are_called_unproven_in_every_copy(ws, place):
    twins(ws, link=False)
    replay(ws, "--no-store", "./app")
    assert not is_unproven(ws)
    assert is_unproven(ws, "--search", place)
    ws.tr("archive", "--search", place)
    ws.tr("archive", "--search", place, "--symbols-only")
    ws.tr("merge", "tr.symbols.dat", "-o", "merged")
    (ws / "app").unlink()
    for argv in ["--search", place], ["tr.tar.zst"], ["tr.symbols.dat"], ["merged"]:
        assert "gamma" in read(ws, *argv)[0] and is_unproven(ws, *argv)


def test_a_debuglink_proves_names_and_that_file_is_preferred(ws):
    twins(ws, link=True)
    replay(ws, "--no-store", "./app")
    search = ["--search", "other/app.whole", "--search", "alpha"]
    assert_named(ws, *search)
    ws.tr("archive", *search)
    assert not is_unproven(ws, *search) and not is_unproven(ws, "tr.tar.zst")
    # The link of a later build proves nothing of this one.
    move(ws, "other/app", "app")
    assert is_unproven(ws, "--search", "gamma")


def test_the_names_cookie_proves_names(ws):
    build(ws, "app")
    replay(ws, "--no-store", "./app")
    split_debug(ws, "app", link=False)
    assert_named(ws)
    assert not is_unproven(ws)


@pytest.mark.parametrize("section", ["mini.xz", "mini"])
def test_mini_debug_info(ws, section):
    need("xz")
    build(ws, "app")
    ws.run("objcopy", "--only-keep-debug", "app", "mini")
    ws.run("xz", "--keep", "mini")
    ws.run("objcopy", "--strip-all", "--add-section", f".gnu_debugdata={section}", "app")
    replay(ws, "./app")
    (ws / "app").unlink()
    if section == "mini.xz":
        assert_named(ws)
    else:
        frames, warnings = read(ws)
        assert not frames & NAMES and "MiniDebugInfo" in warnings


def test_an_unknown_compression_is_named(ws):
    app = build(ws, "app", "alpha", "-g", "-gz=zlib")
    [row] = [r for r in ws.run("readelf", "-SW", app).stdout.splitlines() if ".debug_info" in r]
    with open(app, "r+b") as file:
        file.seek(int(row.split("PROGBITS")[1].split()[1], 16))
        file.write(b"\x7f")
    replay(ws, "./app")
    frames, warnings = read(ws)
    assert "alpha" in frames and "inlined" not in frames
    assert "compress" in warnings and str(app) in warnings


# debuginfod


def urls(ws, port, **more):
    return {
        "DEBUGINFOD_URLS": f"http://127.0.0.1:{port}",
        "DEBUGINFOD_CACHE_PATH": str(ws / "downloads"),
        "no_proxy": "127.0.0.1",
        **more,
    }


@pytest.fixture
def silent():
    """A socket that takes connections and never answers."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        yield listener


@pytest.fixture
def serve(ws):
    """Starts elfutils' server on a directory, and waits until it has the build-id."""
    need("debuginfod")
    # Bound and not listening, it keeps the port from other tests and lets the server have it.
    reserved = socket.socket()
    reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    reserved.bind(("127.0.0.1", 0))
    servers, port = [], reserved.getsockname()[1]

    def start(directory, *build_ids):
        argv = ["debuginfod", "-p", str(port), "-d", ":memory:", "-c", "1", "-F", directory]
        env = {"LD_PRELOAD": str(compiled("gcc", *PLUGIN, SOURCES / "loopback.c"))}
        servers.append(subprocess.Popen(argv, **ws.options(env, stdout=subprocess.DEVNULL)))
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

        def has(number):
            assert servers[0].poll() is None
            try:
                opener.open(f"http://127.0.0.1:{port}/buildid/{number}/debuginfo").close()
                return True
            except OSError:
                return False

        wait_until(lambda: all(map(has, build_ids)))
        return urls(ws, port)

    yield start
    for server in servers:
        server.kill()
        server.wait()
    reserved.close()


def test_debuginfod_gives_the_binary_its_debug_file_and_dwzs(ws, serve):
    dwz(ws, "/nonexistent/alt")
    replay(ws, "--no-store", "out/app")
    move(ws, "out", "served")
    env = serve("served", build_id(ws, "served/app"), build_id(ws, "served/shared/alt"))
    assert_unnamed(ws, env={**env, "DEBUGINFOD_URLS": ""})
    assert not (ws / "downloads").exists()

    assert "asking debuginfod for app" in on_terminal(ws, "stderr", "info", env=env)
    assert_named(ws, inlined=True, env=env)
    found = described(ws, "app", env=env)
    assert found["matched_by"] == "build-id"
    assert all(str(ws / "downloads") in found[key] for key in ("resolved_path", "debug_path"))
    ws.tr("archive", env=env)
    assert_named(ws, "tr.tar.zst", inlined=True)

    build(ws, "unserved", "gamma")
    replay(ws, "--no-store", "./unserved")
    (ws / "unserved").unlink()
    assert "debuginfod: no server has it" in assert_unnamed(ws, env=env)


def hurried():
    """No setting shortens tr's own time-out, since DEBUGINFOD_TIMEOUT hands over to the library."""
    sanitizer = os.environ.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0"
    clock = compiled("gcc", *PLUGIN, SOURCES / "fast_clock.c")
    return {"LD_PRELOAD": str(clock), "ASAN_OPTIONS": sanitizer}


@pytest.mark.parametrize("limit", ["ours", "set"])
def test_debuginfod_is_not_asked_while_recording_and_is_waited_for_once(ws, silent, limit):
    """If the library's default time-out were the one to end the wait, it would connect again."""
    env = urls(ws, silent.getsockname()[1])
    build(ws, "one", "alpha")
    build(ws, "two", "gamma")
    replay(ws, "sh", "-c", "./one; ./two", env=env)
    with pytest.raises(BlockingIOError):
        silent.accept()
    limits = {"DEBUGINFOD_TIMEOUT": "1", "DEBUGINFOD_RETRY_LIMIT": "0"}
    frames, warnings = read(ws, env={**env, **(hurried() if limit == "ours" else limits)})
    assert frames & NAMES == {"alpha", "gamma"}
    assert warnings.count("debuginfod: no answer in time") == 1
    with silent.accept()[0] as connection:
        request = connection.recv(4096).split()[1]
    with pytest.raises(BlockingIOError):
        silent.accept()

    # A server that was too slow has not said that it lacks the file.
    assert not list(ws.path.glob("downloads/*/debuginfo"))
    silent.settimeout(120)
    with started(ws, ws.trtool, "report", env=env), silent.accept()[0] as connection:
        assert connection.recv(4096).split()[1] == request
