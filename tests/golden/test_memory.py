"""Makes each distinct allocation fail in turn (tests/tools/fail_allocation.c).

A command must then fail and say why, or give what it always gives, or say what it left
out. It never crashes, hangs or leaks, and never destroys an earlier file.
"""

import os
import re
import shutil
import subprocess
from typing import NamedTuple

import perf_data
import pytest
from examples import namesakes_program
from heap_story import story
from objects import ANONYMOUS, INTERPRETER, KERNEL, Embedded, Frame, Script, output_of
from python_stacks import CALL, python
from trace_builder import BEGIN, CUT, END, Trace
from workspace import BUILD, FROZEN, need

FAILURE = {"trtool": 2, "top": 2, "stacks": 1}
ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
TRACEPOINT = """name: e
ID: 1
format:
\tfield:int common_pid;\toffset:0;\tsize:4;\tsigned:1;

\tfield:char comm[4];\toffset:4;\tsize:4;\tsigned:0;

print fmt: "comm=%s", REC->comm
"""
EARLIER = b"an earlier file"

# All that a command may change is under out/. It starts with the file out/x, and with a store and a
# probe cache in out/cache if the command is one that uses them.
COMMANDS = """
trtool report a.dat
trtool report a.dat --format json --sort comm,srcline --children
trtool report a.dat --format csv --dsos app --symbols s* --comm app --time 0.001s,
trtool report a.dat --children -e wall
trtool report a.dat -g callee
trtool report a.dat -g caller --sort comm,symbol
trtool report a.dat --format folded --no-inline
trtool report a.dat b.dat --sort host,symbol
trtool report damaged.dat
trtool report bundle.tar.zst
trtool report gone.dat --search .
trtool report perf.data
trtool report story.dat
trtool annotate story.dat -e peak --format json
trtool report stripped.dat --sort srcline
trtool annotate total python.dat
trtool diff python.dat python.dat
trtool archive python.dat --sources -o out/x
trtool annotate scale a.dat --no-asm
trtool annotate main a.dat --format json
trtool annotate bundle.tar.zst --no-asm
trtool diff a.dat b.dat --fail-over 5%
trtool diff a.dat b.dat --format json --children --sort srcline
trtool diff a.dat b.dat --format markdown -e wall --per second
trtool diff --old a.dat a.dat --new b.dat b.dat --format csv --sort dso
trtool diff a.dat b.dat --format html
trtool script a.dat --lines --show-mmap-events --show-task-events --show-lost-events
trtool script a.dat --format jsonl
trtool script -
trtool script kernel.dat --format jsonl
trtool export a.dat --format html -o out/x
trtool export a.dat --format svg -o out/x
trtool export a.dat --format pprof -o out/x
trtool export a.dat --format chrome -o out/x
trtool export a.dat --format speedscope -o out/x
trtool export story.dat --format html --time 0.15s, -o out/x
trtool export story.dat --format pprof -o out/x
trtool export story.dat --format chrome -o out/x
trtool report piece.dat story.dat --event leak --time ,0.3s
trtool script piece.dat --event peak
trtool report waits.dat --sort waker,lock,command --time 1s,
trtool report waits.dat
trtool report waits.dat --sort waker -g
trtool script waits.dat --format jsonl
trtool export waits.dat --format pprof -o out/x
trtool merge waits.dat a.dat -o out/x
trtool archive waits.dat --symbols-only -o out/x
trtool info a.dat
trtool info bundle.tar.zst --format json
trtool check a.dat bundle.tar.zst
trtool check --repair damaged.dat -o out/x
trtool merge a.dat b.dat -o out/x
trtool merge a.dat bundle.tar.zst -o out/x
trtool archive a.dat --sources -o out/x
trtool archive a.dat --symbols-only -o out/x
trtool import perf.data -o out/x
trtool import dumps.data -o out/x
trtool list ./app
trtool cache buildid add app
trtool cache buildid list
trtool cache buildid verify
trtool cache buildid del app2
trtool cache buildid prune --max-size 0
trtool cache sdt add app
trtool cache sdt list --format json
trtool cache uprobe add -x app new:enter=main
trtool cache uprobe list
trtool cache uprobe del app2
trtool cache kprobe del io:read
trtool cache query *
top
stacks a.dat
""".strip().splitlines()


def write_trace(app, host, slowness):
    kernel = Embedded("[kernel]", "cc", KERNEL, base=0xFFFFFFFF81000000)
    jit, main = Embedded("[anon]", "", ANONYMOUS), app.call("main")
    trace = Trace(app, host, command=["./app", "input"], waits=True).caveat("one thing is unseen")
    for run in range(2):
        trace.thread(7, "app").start(100 * run, run).map(app)
        with trace.span("shop:order", "%s for %d", "tea", 3):
            trace.work([main, app.at("_Z5scalei")], 10 * slowness).counter("shop:queue", run)
            trace.mark("uprobe:pay", kind=BEGIN, call=1).work([app.at("main", line="short */")], 3)
            trace.mark("uretprobe:pay", kind=END, call=1).wait([main, kernel.at("schedule")], 5)
        trace.mark("shop:note", "%f", 0.5, stack=[main]).mark("shop:left", kind=BEGIN).checkpoint()
        trace.fork(8, "worker").work([app.at("_ZL6helperv")], 2, end=CUT).lose(1)
        trace.work([jit.at("JS:o+fib"), Frame(jit, 16)], 2).work([main, app.at("_Z5scaled")], 2)
        trace.exit().thread(7, "app").usage(20).end(user=20).checkpoint()
    return trace


def write_waits_trace(app):
    trace, main = Trace(app, "far", causes=True).start().rename("app", True, "app a.c"), app.call(
        "main"
    )
    holder = trace.waker([main, app.at("_Z5scalei")], tid=8, kind="holder")
    for _ in range(2):
        mutex = trace.mutex(0x7000, app, 0x4000, stack=[main])
        trace.wait([main], 24_000, waker=holder, lock=mutex, slices=2)
        trace.wait([main], 1, lock=trace.lock("pipe", "pipe 9")).flush()
    return trace.end()


def write_python_trace(ws, host):
    (ws / "shop.py").write_text("def total():\n    pass\n    return 1\n")
    shop, host.flags = Script(ws / "shop.py"), INTERPRETER
    trace = Trace().start().work(python(shop("<module>"), shop("total", 2), *CALL), 2)
    return trace.work([host.call("main"), shop("total", 2)], 1).end()


def write_perf_data(app, path, with_dumps):
    """The registers of a dump are x86's, up to its stack pointer and instruction pointer."""
    fields = perf_data.REGS_USER | perf_data.STACK_USER if with_dumps else perf_data.CALLCHAIN
    made = perf_data.Recording(os.uname().machine, fields=fields, registers=0x1FF * with_dumps)
    ip, caller = (0x400000 + frame.offset for frame in (app.at("_Z5scalei"), app.call("main")))
    chain = made.counted(perf_data.CONTEXT_USER, ip, caller)
    dump = made.pack("20Q", 2, *[0] * 7, 0x7000, ip, 64, caller, *[0] * 7, 64)
    made.comm("app")
    made.map(app.file, 0x400000, inode=app.file.stat().st_ino)
    for time in range(1, 4):
        made.sample(ip, time, dump if with_dumps else chain)
    made.exit(5)
    made.write(path)


@pytest.fixture(scope="module")
def inputs(module_ws):
    ws = module_ws
    need("objdump", "zstd")
    (ws / "sdt.c").write_text(
        "#include <sys/sdt.h>\nvoid marked(int n) { DTRACE_PROBE1(shop, open, n); }"
    )
    app = namesakes_program(ws, "sdt.c")
    write_trace(app, "here", 1).save(ws, "a.dat")
    write_trace(app.copy_to(ws / "app2"), "there", 3).save(ws, "b.dat")
    write_python_trace(ws, app.copy_to(ws / "game")).save(ws, "python.dat")
    write_waits_trace(app).save(ws, "waits.dat")
    story().leave().exit().end().save(ws, "story.dat")
    piece = Trace(host="there", heap=True).start().alloc("old", 8).restate().resident(4096)
    piece.at(400).alloc("new", 16).end().save(ws, "piece.dat")
    gone = app.copy_to(ws / "gone")
    with open(gone.file, "ab") as file:
        file.write(b"another file")
    write_trace(gone, "here", 1).save(ws, "gone.dat")
    gone.file.unlink()
    stripped = app.copy_to(ws / "stripped")
    ws.run("objcopy", "--only-keep-debug", "--compress-debug-sections", "app", "app.debug")
    ws.run("objcopy", "--strip-all", "--add-gnu-debuglink=app.debug", "stripped")
    write_trace(stripped, "here", 1).save(ws, "stripped.dat")
    Trace().start().mark("k:e", TRACEPOINT, "\1\1\1\1name", kind=4).end().save(ws, "kernel.dat")
    whole = (ws / "a.dat").read_bytes()
    (ws / "stdin").write_bytes(whole)
    (ws / "damaged.dat").write_bytes(whole[:-700] + b"damage" + whole[-694:-20])
    shutil.copy(FROZEN / "bundle.tar.zst", ws.path)

    write_perf_data(app, ws / "perf.data", with_dumps=False)
    write_perf_data(app, ws / "dumps.data", with_dumps=True)

    ws.env.update(TR_CACHE_DIR=str(ws / "out/cache"), TR_SDT_PATH=str(ws / "home"))
    ws.env.update(TR_SYSTEM_CACHE_DIR="")
    shutil.copytree(FROZEN / "probes", ws / "out/cache/probes", copy_function=shutil.copyfile)
    (ws / "out/cache/probes").chmod(0o700)
    ws.tr("cache", "buildid", "add", "app2")
    ws.tr("cache", "uprobe", "add", "-x", "app", "old:scale=main+0")
    (ws / "out/cache").rename(ws / "cache")
    return ws


class Outcome(NamedTuple):
    status: int
    stdout: bytes
    stderr: str
    files: dict


def files_in(folder):
    """Without the store's seals, which tell when a file was made."""
    paths = (os.path.join(where, name) for where, _, names in os.walk(folder) for name in names)
    return {os.path.relpath(path, folder): read(path) for path in paths if "/seals/" not in path}


def read(path):
    if os.path.islink(path):
        return os.readlink(path)
    with open(path, "rb") as file:
        data = file.read()
    # A bundle's members have the times at which they were written.
    return output_of("tar", "--zstd", "-xOf", path) if data.startswith(ZSTD_MAGIC) else data


class Server:
    def __init__(self, ws, command):
        self.ws, self.command = ws, command
        self.name, *words = command.split()
        self.program = BUILD / f"tests/tools/failing_{self.name}"
        pipes = dict(stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        self.process = subprocess.Popen([self.program, *words], **ws.options(**pipes))
        self.restore()
        self.before = files_in(ws / "out")

    def restore(self):
        shutil.rmtree(self.ws / "out")
        (self.ws / "out").mkdir()
        if " cache " in self.command:
            shutil.copytree(self.ws / "cache", self.ws / "out/cache", symlinks=True)
        (self.ws / "out/x").write_bytes(EARLIER)

    def run(self, doomed):
        self.process.stdin.write(b"%d\n" % doomed)
        status = os.waitstatus_to_exitcode(int(self.process.stdout.readline()))
        stderr = read(self.ws / "stderr").decode(errors="replace")
        stderr = re.sub(r"[\d.]+ [KM]iB", "", stderr)  # a bundle's size depends on its times
        outcome = Outcome(status, read(self.ws / "stdout"), stderr, files_in(self.ws / "out"))
        if outcome.files != self.before:
            self.restore()
        return outcome

    def callers(self, addresses):
        return output_of("addr2line", "-ipsf", "-e", self.program, *addresses.split())


def fault(outcome, usual, server):
    failure = FAILURE[server.name]
    said = "\n".join(set(outcome.stderr.splitlines()) - set(usual.stderr.splitlines()))
    is_told = "memory" in said or (outcome.status != failure and "warning" in said)
    # In text for people, the place of what is missing may say so.
    is_told |= b"(out of memory)" in outcome.stdout and "--format" not in server.command
    if outcome == usual:
        return None
    if outcome.status not in (usual.status, failure):
        return f"the status is {outcome.status}"
    if "damaged" in said and "damaged" not in usual.stderr + server.command:
        return "the input is blamed"
    if not is_told:
        differing = [key for key in Outcome._fields if getattr(outcome, key) != getattr(usual, key)]
        return f"memory is not named, yet there is another {' and '.join(differing)}"
    for name, earlier in server.before.items():
        if name == "cache/probes/providers":  # made again from the markers when it is missing
            continue
        is_kept = earlier in (outcome.files.get(name), outcome.files.get(name + ".old"))
        is_replaced = outcome.status != failure or outcome.files.get(name) == usual.files.get(name)
        if not is_kept and not (is_replaced and usual.files.get(name) != earlier):
            return f"{name} is destroyed"
    return None


def test_any_allocation_may_fail(inputs):
    """It is one test, so that what many commands share is made to fail only once."""
    seen, faults = set(), []
    for command in COMMANDS:
        server = Server(inputs, command)
        with server.process:
            usual = server.run(0)
            assert usual.status in (0, 1), (command, usual.stderr)
            stacks = (inputs / "allocations").read_text().splitlines()
            assert stacks, command
            assert server.run(len(stacks) + 1) == usual, command
            for number, stack in enumerate(stacks, 1):
                if (server.name, stack) in seen:
                    continue
                seen.add((server.name, stack))
                outcome = server.run(number)
                if why := fault(outcome, usual, server):
                    said = outcome.stderr.replace(usual.stderr, "")[:2000]
                    faults.append(f"{command}: {number}: {why}\n{server.callers(stack)}{said}")
    print(len(seen), "distinct allocations were made to fail")
    if faults:
        pytest.fail("\n".join(faults), pytrace=False)
