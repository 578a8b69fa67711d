"""The command lines of recorded processes, and the secrets that must stay out of them."""

import os
import shutil
import subprocess

import pytest
from serving import wait_until
from workspace import need, need_agent

zstandard = pytest.importorskip("zstandard")

SECRET = "hunter2"
# It stays long enough for a recorder on a busy machine to read its line.
STAY = """
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
int main(int argc, char **argv)
{
    if (getenv("TITLE")) {
        memset(argv[0], 0, argv[argc - 1] + strlen(argv[argc - 1]) - argv[0]);
        strcpy(argv[0], getenv("TITLE"));
        fclose(fopen("ready", "w"));
        for (;;)
            ;
    }
    return usleep(300000);
}
"""
AGAIN = """
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
int main(int argc, char **argv)
{
    char next[16];
    snprintf(next, sizeof(next), "%d", atoi(argv[1]) + 1);
    if (atoi(next) < 300)
        execl(argv[0], argv[0], next, NULL);
    return usleep(300000);
}
"""


def build(ws, name, source, *flags):
    (ws / f"{name}.c").write_text(source)
    ws.compile(f"{name}.c", name, *flags)


@pytest.fixture(params=["perf", "perf-user", "agent", "ptrace"])
def sampler(request, ws):
    """It gives what tr is to be run by."""
    name = request.param
    if name != "perf" and name != "perf-user" and os.uname().machine != "x86_64":
        pytest.skip("only x86-64 has other samplers")
    build(ws, "stay", STAY)
    ws.env["TR_SAMPLER"] = name.split("-")[0]
    if name == "agent":
        need_agent()
        del ws.env["TR_SAMPLER"]
    refuse = ws.program("record/refuse.c", "refuse")
    if name == "perf-user":
        ws.become_nobody()
    return [refuse] * (name in ("agent", "ptrace"))


def record(ws, wrapper, *argv):
    return ws.run(*wrapper, ws.trtool, "record", *argv) if wrapper else ws.record(*argv)


def commands(ws):
    return {row["command"]: row for row in ws.json("report", "--sort", "command")["rows"]}


def unpacked(ws):
    """The trace's bytes, and those of every zstd frame in it."""
    data = (ws / "tr.dat").read_bytes()
    magic = zstandard.FRAME_HEADER
    starts = [at for at in range(len(data)) if data.startswith(magic, at)]
    expanders = (zstandard.ZstdDecompressor().decompressobj() for _ in starts)
    return data + b"".join(each.decompress(data[at:]) for each, at in zip(expanders, starts))


def script(ws, *lines):
    (ws / "script").write_text("".join(f"{line} &\n" for line in lines) + "wait\n")
    return "bash", "script"


def test_only_arguments_that_name_files_are_kept(ws, sampler):
    (ws / "sub").mkdir()
    for name in ["a.txt", "b c.txt", "sub/inner.txt"]:
        (ws / name).touch()
    lines = {
        f"./stay --password={SECRET} -p{SECRET} a.txt {SECRET}": "./stay ... a.txt ...",
        f"./stay https://me:{SECRET}@example.invalid/ 'b c.txt'": "./stay ... 'b c.txt'",
        f"./stay -c 'cat a.txt {SECRET}' . / .. {SECRET}/../a.txt": "./stay ...",
        f"(exec -a {SECRET} ./stay /dev/null)": "stay /dev/null",
        "(cd sub; exec ../stay a.txt inner.txt)": "../stay ... inner.txt",
        "./stay -C sub": "./stay ... sub",
        "./stay -I sub sub/inner.txt": "./stay ... sub/inner.txt",
    }
    record(ws, sampler, *script(ws, *lines))
    assert set(commands(ws)) >= {"bash script", *lines.values()}
    assert b"inner.txt" in unpacked(ws) and SECRET.encode() not in unpacked(ws)


def test_an_option_keeps_all(ws, sampler):
    line = f"./stay -p{SECRET} '' 'it'\\''s' ."
    record(ws, sampler, "--all-args", *script(ws, line))
    assert line in commands(ws) and SECRET.encode() in unpacked(ws)


def test_the_launched_command_keeps_its_own(ws, sampler):
    record(ws, sampler, "./stay", "-j2", "all")
    assert list(commands(ws)) == ["./stay -j2 all"]


def test_a_long_line_is_bounded(ws, sampler):
    (ws / "a.txt").touch()
    record(ws, sampler, *script(ws, "./stay" + " a.txt" * 50000))
    (line,) = [each for each in commands(ws) if each.startswith("./stay")]
    assert 4000 < len(line) < 4200 and line.endswith(" a.txt ...")


def test_no_exec_gets_the_line_of_the_next(ws, sampler):
    """They have one name and one pid, and follow each other within a millisecond."""
    build(ws, "again", AGAIN)
    record(ws, sampler, "--all-args", "./again", 0)
    rows = commands(ws)
    lives = sorted((life["start_ns"], name) for name in rows for life in rows[name]["processes"])
    assert len(lives) == 300 and lives[-1][1] == "./again 299"
    for turn, (_, name) in enumerate(lives):
        assert name in (f"./again {turn}", "again")


def test_files_are_looked_for_under_the_root_of_the_process(ws):
    need("chroot")
    if os.geteuid() != 0:
        pytest.skip("only root can chroot")
    build(ws, "stay", STAY, "-static")
    (ws / "jail").mkdir()
    shutil.copy(ws / "stay", ws / "jail")
    (ws / "jail/inside").touch()
    ws.record(*script(ws, "chroot jail /stay /etc/passwd /inside"))
    assert "/stay ... /inside" in commands(ws)


@pytest.mark.parametrize("forced", ["perf", "ptrace"])
def test_a_title_that_an_attached_program_gave_itself_is_left_out(ws, forced):
    if forced == "ptrace" and os.uname().machine != "x86_64":
        pytest.skip("tr samples with ptrace only on x86-64")
    build(ws, "stay", STAY)
    options = ws.options(env={"TITLE": f"stay: {SECRET}"})
    with subprocess.Popen(["./stay", "room for a title"], **options) as process:
        try:
            wait_until((ws / "ready").exists)
            ws.record("-p", process.pid, "--duration", "0.5", env={"TR_SAMPLER": forced})
            assert list(commands(ws)) == ["stay"] and SECRET.encode() not in unpacked(ws)
            ws.record("-p", process.pid, "--duration", "0.5", "--all-args")
            assert f"'stay: {SECRET}'" in commands(ws)
        finally:
            process.kill()


@pytest.mark.parametrize("options", [[], ["--off-cpu"]])
def test_a_parallel_build_shows_which_file_was_slow(ws, sampler, options):
    need("make", "gcc")
    for name, count in [("slow", 600), ("quick", 60)]:
        bodies = (f"int f{i}(int x) {{ return x / {i + 3} + x % 7; }}\n" for i in range(count))
        (ws / f"{name}.c").write_text("".join(bodies))
    (ws / "Makefile").write_text(f"CFLAGS = -O2 -DKEY={SECRET}\nall: slow.o quick.o\n")
    record(ws, sampler, *options, "make", "-j2", "CC=gcc")
    rows = commands(ws)
    (name,) = [each for each in rows if "cc1 " in each and " slow.c" in each]
    slow, make = rows[name], rows["make -j2 CC=gcc"]
    assert slow["cpu_ns"] == max(row["cpu_ns"] for row in rows.values())
    assert make["start_ns"] < slow["start_ns"] and slow["duration_ns"] < make["duration_ns"]
    (driver,) = [row for each, row in rows.items() if "gcc ... slow.c" in each]
    assert slow["processes"][0]["parent_pid"] == driver["processes"][0]["pid"]
    assert "cc1 ... slow.c" in ws.tr("report", "--sort", "command").stdout
    assert SECRET.encode() not in unpacked(ws)
