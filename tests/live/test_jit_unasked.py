"""node and .NET have names with no flags, notice nothing, and leave nothing behind."""

import json
import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from jit import warnings, x86_only
from serving import PIPES
from workspace import AGENT, BUILD, PROGRAMS, need

pytestmark = [x86_only, pytest.mark.skipif(not AGENT.exists(), reason="there is no agent")]

RUNTIMES = BUILD / "runtimes"
DOTNET = RUNTIMES / "dotnet-sdk-10/lib/dotnet"
REGION = re.compile(r"0x[0-9a-f]+-0x[0-9a-f]+")
WORK = ["work.js", "100", "0"]


@pytest.fixture
def scripts(ws):
    need("node")
    for name in "work.js", "family.js":
        shutil.copy(PROGRAMS / "jit" / name, ws.path)


@pytest.fixture(params=["system", "16", "26"])
def node(request, scripts):
    path = "node" if request.param == "system" else RUNTIMES / f"nodejs-{request.param}/bin/node"
    if not shutil.which(path):
        pytest.skip("scripts/runtimes has not fetched this node")
    return path


def files_of(ws, *pids):
    """What the runtimes of these processes, or of those in the trace, have left."""
    pids = pids or {event["pid"] for event in ws.events()}
    found = [path for pid in pids for path in Path("/tmp").glob(f"*-{pid}.[md][au]*p")]
    # An earlier process with that pid may have left one.
    began = min(path.lstat().st_ctime for path in ws.path.iterdir())
    found = [path for path in found if path.stat().st_ctime >= began]
    return found + [*ws.path.glob("*.log"), *ws.path.glob("*.dump")]


def assert_named(ws, *functions):
    stacks = [stack for stack, _ in ws.stacks() if stack[1] != "[cut]"]
    for function in functions:
        assert any(function in stack for stack in stacks), function
    assert "JIT code" not in warnings(ws)
    assert not files_of(ws)


def test_node_has_compiled_and_interpreted_names(ws, node):
    assert ws.record("--no-store", node, *WORK).stdout == ""
    assert_named(ws, "JS:fib", "JS:burn")


LINK = """
function %s(x) {
  let sum = 0;
  for (let i = 0; i < 2; i++) sum += %s(x + i) %% 7;
  globalThis.kept = [sum, x];
  return sum;
}"""


def test_baseline_code_skips_no_caller_before_it_has_a_frame(ws, scripts):
    links = [LINK % (f"{c}_link{n}", f"{c}_link{n + 1}") for c in "abcd" for n in range(1, 5)]
    ends = [f"function {c}_link5(x) {{ return `${{x * 6}}`.length; }}" for c in "abcd"]
    loop = "for (let i = 0; i < 2e5; i++) a_link1(i) + b_link1(i) + c_link1(i) + d_link1(i);"
    (ws / "chain.js").write_text("\n".join([*links, *ends, loop]))
    ws.record("--no-store", "-F", 10000, "node", "--sparkplug", "--no-opt", "chain.js")
    lines = (" ".join(frames) for frames, _ in ws.stacks())
    named = (line for line in lines if "[cut]" not in line and not REGION.search(line))
    chains = {"".join(re.findall(r"_link(\d)", line)) for line in named}
    assert "12345" in chains and all("12345".startswith(chain) for chain in chains), chains


def test_a_deep_stack_of_node_is_whole(ws, scripts):
    program = """const dive = (n) => { if (n) return dive(n - 1) + 1; let s = 0;
        for (let i = 0; i < 3e6; i++) s += i % 7; return s; };
        while (process.cpuUsage().user < 6e5) dive(3000);"""
    ws.record("--no-store", "node", "-e", program)
    assert any(len(stack) > 1000 and stack[1] != "[cut]" for stack, _ in ws.stacks())


def test_a_function_that_is_never_compiled(ws, scripts):
    ws.record("--no-store", "node", "--no-opt", "--no-sparkplug", *WORK)
    assert_named(ws, "JS:fib")


def test_addresses_that_node_reuses_at_once_have_names(ws, scripts):
    """Each function is new code, in the place of one that was collected a moment ago."""
    (ws / "churn.js").write_text(
        """
        for (let i = 0; i < 100; i++) {
          const body = "let s = 0; for (let j = 0; j < 3e4; j++) s += j % 7; return s";
          (0, eval)(`(function f${i}() { ${body} })`)();
          gc();
        }
        """
    )
    ws.record("--no-store", "node", "--expose-gc", "--no-opt", "churn.js")
    assert not any(REGION.fullmatch(name) for stack, _ in ws.stacks() for name in stack)
    assert any(re.fullmatch(r"JS:f\d+", name) for name in ws.rows())


def test_workers_and_children(ws, node):
    ws.record("--no-store", node, "family.js")
    assert_named(ws, "JS:inMain", "JS:inWorker", "JS:inFork", "JS:inSpawned")


@pytest.mark.parametrize(
    "command",
    [
        ["sh", "-c", "node work.js 100 0; true"],
        ["./tool", "100", "0"],
        ["npm", "--no-update-notifier", "--offline", "start"],
        ["./spawn", shutil.which("node"), *WORK],
        ["./system", "node work.js 100 0"],
        ["./js", *WORK],
    ],
    ids=["shell", "shebang", "npm", "wrapper", "line", "link"],
)
def test_node_started_by_another(ws, scripts, command):
    if command[0] == "npm":
        need("npm")
    (ws / "tool").write_text("#!/usr/bin/env node\n" + (ws / "work.js").read_text())
    (ws / "tool").chmod(0o755)
    (ws / "package.json").write_text(json.dumps({"scripts": {"start": "node work.js 100 0"}}))
    (ws / "spawn.c").write_text(
        "#include <unistd.h>\nint main(int c, char **v) { return execv(v[1], v + 1); }"
    )
    ws.compile("spawn.c", "spawn")
    (ws / "system.c").write_text(
        "#include <stdlib.h>\nint main(int c, char **v) { return system(v[1]); }"
    )
    ws.compile("system.c", "system")
    (ws / "js").symlink_to(shutil.which("node"))
    ws.record("--no-store", *command)
    assert_named(ws, "JS:fib")


@pytest.mark.parametrize(
    "sampler, options",
    [("agent", []), ("ptrace", []), ("perf", ["-e", "cpu-clock:u"]), ("perf", ["--off-cpu"])],
)
def test_node_with_any_sampler(ws, scripts, sampler, options):
    ws.env["TR_SAMPLER"] = sampler
    ws.record("--no-store", *options, "node", *WORK)
    assert_named(ws, "JS:fib")


def test_node_without_privilege(ws, scripts):
    ws.become_nobody()
    ws.record("--no-store", "node", *WORK)
    assert_named(ws, "JS:fib")


@pytest.mark.parametrize("options", ["", "--max-old-space-size=99", "--jitless"])
def test_node_sees_no_difference(ws, node, options):
    script = (
        "console.log(process.env, process.execArgv, fs.readdirSync('.').filter(n => !/tr/.test(n)),"
        "child_process.execSync('env').toString(), v8.getHeapStatistics().heap_size_limit)"
    )
    ws.env["NODE_OPTIONS"] = options
    recorded = ws.record("-q", "--no-store", node, "-e", script)
    plain = ws.run(node, "-e", script)
    assert (recorded.stdout, recorded.stderr) == (plain.stdout, plain.stderr)


def test_a_limit_on_file_size_does_not_kill_node(ws, scripts):
    ws.record("--no-store", "sh", "-c", "ulimit -f 1; node -e 1")


@pytest.mark.parametrize("is_in_environment", [False, True])
def test_a_map_that_the_user_asked_for_stays(ws, scripts, is_in_environment):
    flags = [] if is_in_environment else ["--perf_basic_prof"]
    ws.env["NODE_OPTIONS"] = "--perf-basic-prof" if is_in_environment else ""
    pid = ws.record("--no-store", "node", *flags, "-p", "process.pid").stdout.strip()
    Path(f"/tmp/perf-{pid}.map").unlink()


def test_the_log_that_the_user_asked_for_stays(ws, scripts):
    ws.record("--no-store", "node", "--prof", *WORK)
    (log,) = files_of(ws)
    assert "fib" in log.read_text() and "JS:fib" in ws.rows()


@pytest.mark.parametrize("is_recorder_killed", [False, True])
def test_nothing_is_left_after_a_kill(ws, scripts, is_recorder_killed):
    ws.record("true")
    script = "console.log(process.pid); fs.readFileSync(0); console.log(eval('6 * 7') + '')"
    with subprocess.Popen([ws.trtool, "record", "node", "-e", script], **ws.options(**PIPES)) as tr:
        pid = int(tr.stdout.readline())
        os.kill(tr.pid if is_recorder_killed else pid, signal.SIGKILL)
        tr.wait()
        tr.stdin.close()
        assert tr.stdout.read() == ("42\n" if is_recorder_killed else "")
    assert not files_of(ws, pid)


def test_a_node_that_outlives_the_recording(ws, scripts):
    """Its list grows no more, and a child that it starts later is left alone."""
    (ws / "daemon.js").write_text(
        """
        const fs = require("fs"), fds = "/proc/self/fd/";
        const isList = fd => fs.existsSync(fds + fd) && /perf-/.test(fs.readlinkSync(fds + fd));
        const size = () => fs.statSync(fds + fs.readdirSync(fds).find(isList)).size;
        fs.writeFileSync("ready", "\\n");
        fs.readFileSync("over");
        const before = size();
        const child = require("child_process").execSync("exec node -p process.pid");
        console.log(process.pid + " " + child.toString().trim() + " " + (size() - before));
        """
    )
    for name in "ready", "over":
        os.mkfifo(ws / name)
    ws.record("true")
    command = [ws.trtool, "record", "sh", "-c", "node daemon.js & read line <ready"]
    with subprocess.Popen(command, **ws.options(**PIPES)) as recorder:
        assert recorder.wait() == 0
        (ws / "over").write_text("")
        *pids, growth = recorder.stdout.read().split()
    assert growth == "0" and not files_of(ws, *pids)


def test_with_no_agent_code_is_a_row_for_each_region(ws, scripts):
    for trace in "a.dat", "b.dat":
        ws.record("--no-agent", "--no-store", "-o", trace, "node", *WORK)
    assert "run node with --perf-basic-prof" in ws.tr("report", "a.dat").stdout
    rows = [row for row in ws.json("report", "a.dat")["rows"] if row["dso"] == "[jit]"]
    assert 1 <= len(rows) <= 3 and all(REGION.fullmatch(row["symbol"]) for row in rows)
    assert "0x" not in "".join(re.findall(r".*\[jit\].*", ws.tr("diff", "a.dat", "b.dat").stdout))


@pytest.fixture(scope="module")
def assembly(tmp_path_factory):
    if not DOTNET.exists():
        pytest.skip("scripts/runtimes has not fetched .NET")
    output = tmp_path_factory.mktemp("dotnet") / "Work.dll"
    references = [f"-r:{path}" for path in DOTNET.glob("packs/*NETCore.App.Ref/*/ref/*/*.dll")]
    compiler = [DOTNET / "dotnet", next(DOTNET.glob("sdk/*/Roslyn/bincore/csc.dll")), "-optimize"]
    subprocess.run(
        [*compiler, *references, f"-out:{output}", PROGRAMS / "jit/Work.cs"],
        env={"DOTNET_SYSTEM_GLOBALIZATION_INVARIANT": "1"},
        check=True,
    )
    return output


@pytest.fixture
def dotnet(ws, assembly):
    shutil.copy(assembly, ws.path)
    framework = {"name": "Microsoft.NETCore.App", "version": "10.0.0"}
    settings = {"runtimeOptions": {"framework": framework}}
    (ws / "Work.runtimeconfig.json").write_text(json.dumps(settings))
    ws.env.update(DOTNET_SYSTEM_GLOBALIZATION_INVARIANT="1", DOTNET_ROOT=str(DOTNET))
    return [DOTNET / "dotnet", "Work.dll"]


FIB = "Work::Fib(int32)"


@pytest.mark.parametrize("sampler", ["perf", "agent", "ptrace"])
def test_dotnet_has_compiled_and_precompiled_names(ws, dotnet, sampler):
    """With no tiers, what is precompiled is never compiled again."""
    ws.env.update(TR_SAMPLER=sampler, DOTNET_TieredCompilation="0")
    ws.record("--no-store", *dotnet, 200)
    assert_named(ws, FIB)
    assert any(name.startswith("System.Number::FormatBigInteger(") for name in ws.rows())


def test_dotnet_without_privilege(ws, dotnet):
    ws.become_nobody()
    if ws.run("test", "-x", dotnet[0], status=None).returncode:
        pytest.skip("the build folder is closed to other users")
    ws.record("--no-store", *dotnet, 200)
    assert_named(ws, FIB)


def test_an_application_with_a_host_of_its_own(ws, dotnet):
    """The SDK writes the assembly's name over a placeholder in the template."""
    host = next(DOTNET.glob("sdk/*/AppHostTemplate/apphost")).read_bytes()
    (ws / "Work").write_bytes(re.sub(rb"c3ab8ff1\w{56}", b"Work.dll".ljust(64, b"\0"), host, 1))
    (ws / "Work").chmod(0o755)
    ws.record("--no-store", "./Work", 200)
    assert_named(ws, FIB)


def test_dotnet_and_its_children_see_no_difference(ws, dotnet):
    command = [*dotnet, 0, *dotnet, 0, "env"]
    recorded = ws.record("--no-store", *command).stdout
    assert sorted(recorded.splitlines()) == sorted(ws.run(*command).stdout.splitlines())
    assert not files_of(ws)


def test_dotnet_that_the_user_asked_keeps_its_files(ws, dotnet):
    """Its jitdump breaks off early, so the names are from its map."""
    ws.record("--no-store", *dotnet, 200, env={"DOTNET_PerfMapEnabled": "1"})
    files = files_of(ws)
    for path in files:
        path.unlink()
    assert len(files) == 2 and FIB in ws.rows()


def test_dotnet_with_no_agent(ws, dotnet):
    ws.record("--no-agent", "--no-store", *dotnet, 100)
    assert "DOTNET_PerfMapEnabled" in warnings(ws) and not files_of(ws)
