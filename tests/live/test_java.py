"""Java with no flags: programs of tests/programs/java, whose call graphs are known."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from jit import attach, warnings, x86_only
from workspace import PROGRAMS, compiled, need

pytestmark = x86_only

SOURCES = PROGRAMS / "java"
# Each method has a frame, and with -Xbatch it is compiled however busy the machine is.
MODES = {
    "interpreted": ["-Xint"],
    "c1": ["-Xbatch", "-XX:TieredStopAtLevel=1", "-XX:-Inline"],
    "c2": ["-Xbatch", "-XX:-TieredCompilation", "-XX:-Inline"],
    "tiered": ["-Xbatch", "-XX:-Inline"],
}
OTHER_CALLS = {
    ("main", "work"),
    ("run", "work"),
    ("calls", "shape"),
    ("deep_down", "deep_down"),
    ("deep_down", "deep_bottom"),
    *(("work", job) for job in ["calls", "stubs", "throwing", "deep", "jni"]),
}


@pytest.fixture(scope="module")
def classes(tmp_path_factory):
    need("java", "javac")
    folder = tmp_path_factory.mktemp("classes")
    quickly = ["-J-XX:TieredStopAtLevel=1", "-J-XX:+UseSerialGC", "-proc:none"]
    subprocess.run(["javac", *quickly, "-d", folder, *SOURCES.glob("*.java")], check=True)
    return folder


@pytest.fixture
def java(ws, classes):
    shutil.copytree(classes, ws / "classes")
    return ["java", "-XX:+UseSerialGC", "-cp", "classes"]


def methods(stack):
    return [found[1] for name in stack if (found := re.search(r" Graph[$\w]*\.(\w+)\(", name))]


def graph_stacks(ws, *argv, whole=0.97):
    """The whole ones that are in the job. Not even a cut one may have a false caller."""
    stacks = [(stack, count) for stack, count in ws.stacks(*argv) if "work" in methods(stack)[:-1]]
    cut = [(stack, n) for stack, n in ws.stacks(*argv) if stack[1] == "[cut]" and methods(stack)]
    for stack, _ in stacks + cut:
        chain = methods(stack)
        assert stack[1] == "[cut]" or chain[0] in ("main", "run"), stack
        for caller, callee in zip(chain, chain[1:]):
            assert callee.rpartition("_")[0] == caller or (caller, callee) in OTHER_CALLS, stack
    stacks = [(stack, count) for stack, count in stacks if stack[1] != "[cut]"]
    total = sum(count for _, count in stacks)
    assert total > 0 and total >= whole * (total + sum(count for _, count in cut))
    return [stack for stack, _ in stacks]


def line_of(text):
    lines = (SOURCES / "Graph.java").read_text().splitlines()
    return next(number for number, line in enumerate(lines, 1) if text in line)


@pytest.mark.parametrize("mode", MODES)
def test_calls(ws, java, mode):
    ws.record(*java, *MODES[mode], "Graph", "calls", 300)
    stacks = graph_stacks(ws)
    assert {methods(stack)[0] for stack in stacks} == {"main", "run"}
    assert {"calls_a_x", "calls_b_y", "shape"} <= {methods(stack)[-1] for stack in stacks}
    assert "long Graph.calls_b_y(" + ", ".join(["long"] * 8) + ")" in ws.rows()
    assert "void Graph.work(java.lang.String, long)" in ws.rows()
    assert "JIT code" not in warnings(ws)


@pytest.mark.parametrize("mode", ["interpreted", "c1", "c2"])
def test_exceptions(ws, java, mode):
    ws.record(*java, *MODES[mode], "Graph", "throwing", 200)
    assert any("throwing_a" in methods(stack) for stack in graph_stacks(ws))


@pytest.mark.parametrize("mode", ["interpreted", "c1", "c2"])
def test_intrinsics(ws, java, mode):
    ws.record(*java, *MODES[mode], "Graph", "stubs", 200)
    stacks = [stack for stack in graph_stacks(ws) if re.match("libm|StubRoutines", stack[-1])]
    assert stacks and all(methods(stack)[-1].startswith("stubs_") for stack in stacks)


@pytest.mark.parametrize("mode", ["interpreted", "tiered"])
def test_recursion_has_its_depth(ws, java, mode):
    ws.record(*java, *MODES[mode], "-Ddepth=200", "Graph", "deep", 200)
    bottoms = [methods(stack) for stack in graph_stacks(ws) if "deep_bottom" in methods(stack)]
    assert {chain.count("deep_down") for chain in bottoms} == {200}


@pytest.mark.parametrize("mode", ["interpreted", "tiered"])
def test_through_native_code_and_back(ws, java, mode):
    include = home() / "include"
    flags = ["-shared", "-fPIC", f"-I{include}", f"-I{include}/linux"]
    library = compiled("gcc", SOURCES / "native.c", *flags)
    ws.record(*java, *MODES[mode], f"-Dlibrary={library}", "Graph", "jni", 200)
    stacks = [stack for stack in graph_stacks(ws) if methods(stack)[-1] == "jni_native_back"]
    assert stacks
    for stack in stacks:
        assert stack[stack.index("int Graph.jni_native(int)") + 1] == "Java_Graph_jni_1native"


def test_inlined_methods(ws, java):
    only = [f"-XX:CompileCommand=dontinline,Graph::{name}" for name in ["calls_a_x", "calls"]]
    ws.record(*java, "-Xbatch", *only, "Graph", "calls", 300)
    graph_stacks(ws)
    hosts = [methods(stack) for stack, _ in ws.stacks("--no-inline")]
    assert any(chain[-2:] == ["calls", "calls_a_x"] for chain in hosts)


@pytest.mark.parametrize("mode", ["interpreted", "c2"])
def test_lines_of_calls(ws, java, mode):
    ws.record(*java, *MODES[mode], "Graph", "calls", 100)
    script = ws.tr("script", "--lines").stdout
    lines = re.findall(r"calls_a_x\(int\).*\n.* Graph.calls_a\(int\) at Graph.java:(\d+)", script)
    assert set(map(int, lines)) == {line_of("calls_a_x(n) ^")}


@pytest.mark.parametrize("sampler", ["perf", "agent", "ptrace"])
def test_the_program_is_left_as_it_is(ws, java, sampler):
    ws.env["TR_SAMPLER"] = sampler
    ws.become_nobody()
    result = ws.record("--quiet", *java, *MODES["tiered"], "Graph", "calls", 200)
    assert result.stdout == "" and all(line[:3] == "tr:" for line in result.stderr.splitlines())
    assert not Path(f"/tmp/perf-{ws.events()[0]['pid']}.map").exists()
    assert any("calls_a" in methods(stack) for stack in graph_stacks(ws))


def test_attaching(ws, java):
    attach(ws, [*java, *MODES["tiered"], "Graph", "calls", "100", "stay"])
    assert {methods(stack)[0] for stack in graph_stacks(ws, whole=0.9)} == {"main"}


@pytest.mark.parametrize("keeps", ["+", "-"])
def test_frame_pointers_or_else_the_tracer(ws, java, keeps):
    flags = [*MODES["c1"], f"-XX:{keeps}PreserveFramePointer", "-Ddepth=100"]
    ws.record("--call-graph", "fp", *java, *flags, "Graph", "deep", 200)
    bottoms = [stack for stack, _ in ws.stacks() if "deep_bottom" in methods(stack)]
    assert bottoms
    for stack in bottoms:
        depth = methods(stack).count("deep_down") + stack.count("Interpreter")
        assert stack[1] == "[cut]" or depth >= 100, stack
    if keeps == "-":
        assert any(methods(stack).count("deep_down") == 100 for stack in bottoms)
    assert ("ptrace" in ws.tr("report").stdout.partition("\n\n")[0]) == (keeps == "-")


def test_without_stacks(ws, java):
    ws.record("--call-graph", "none", *java, *MODES["tiered"], "Graph", "calls", 200)
    assert "int Graph.calls(int)" in ws.rows()


def home():
    return Path(shutil.which("javac")).resolve().parent.parent


def stripped_java(ws):
    """The launcher finds the rest from where it and its library really are."""
    jdk = shutil.copytree(
        home(), ws / "jdk", copy_function=os.symlink, ignore_dangling_symlinks=True
    )
    for name in "bin/java", "lib/libjli.so", "lib/server/libjvm.so":
        (jdk / name).unlink()
        ws.run("strip", "-o", jdk / name, home() / name)
    return jdk / "bin/java"


@pytest.mark.parametrize("mode", ["interpreted", "c1"])
@pytest.mark.parametrize("counter", ["shared", "private", "hidden", "none"])
def test_a_class_in_the_place_of_another(ws, java, mode, counter):
    """The JVM's count of unloaded classes is in a file, on its heap, or not to be found."""
    if counter in ("hidden", "none"):
        java[0] = stripped_java(ws)
    if counter != "shared":
        java.append("-XX:-UsePerfData")
    if counter == "none":
        java[1] = "-XX:+UseShenandoahGC"
        if ws.run(*java, "-version", status=None).returncode:
            pytest.skip("this JVM has no Shenandoah")
    calls = {"interpreted": 20000, "c1": 200000}[mode]
    ws.record("--no-store", *java, *MODES[mode], "Unloading", 2, calls)
    pairs = {
        found.groups()
        for stack, _ in ws.stacks()
        if (found := re.search(r"\.run(\w+)\(.*\$(\w+)\.applyAsInt", ";".join(stack)))
    }
    assert pairs == {("Heads", "Heads")} | ({("Tails", "Tails")} if counter != "none" else set())
