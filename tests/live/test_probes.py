"""SDT markers, function probes and tracepoints. Only the tests' own files are ever probed."""

import contextlib
import os
import platform
import re
import shutil
import struct
import subprocess
from collections import defaultdict

import pytest
from binaries import build_id
from probing import in_tracefs, need_probes, need_syscall_events, probes_of, sdt_directory
from workspace import PROGRAMS, need
from marking import compile_marked

LSEEK = "syscalls:sys_enter_lseek"
STEP = "app:step@app"


@pytest.fixture(autouse=True)
def probes_work():
    need_probes()


def build_app(ws, *flags):
    ws.run("gcc", "-O2", "-shared", "-fPIC", PROGRAMS / "probes/library.c", "-o", "libstep.so")
    links = ["-L.", "-lstep", "-Wl,-rpath,$ORIGIN"]
    compile_marked(ws, "probes/app.c", "app", "-fcf-protection=none", *links, *flags)


@pytest.fixture(scope="module")
def built(module_ws):
    need_probes()
    build_app(module_ws)
    return module_ws


@pytest.fixture
def app(ws, built):
    for name in ["libstep.so", "app"]:
        shutil.copy(built / name, ws.path)
    return ws


@pytest.fixture
def odd(ws):
    ws.program("probes/odd.c", "odd", "-pthread")
    return ws


def hits(ws, *argv):
    """The arguments of each hit, by event."""
    found = defaultdict(list)
    for event in ws.events(*argv):
        if "args" in event:
            found[event["event"]].append(event["args"])
    return found


def recorded(ws, events, *command):
    ws.record("-e", events, *(command or ["./app"]))
    return hits(ws)


def refusal(ws, *options):
    lines = ws.record(*options, "./app", status=125).stderr.splitlines()
    assert len(lines) == 1
    return lines[0]


def builds_of_forms(ws, compiler, machine):
    """Each compiler and each machine gets every variant, in one of its two pairs."""
    fixed = ["-fno-pie", "-no-pie"]
    if (compiler == "gcc") == (machine == "-m64"):
        variants = [["-O0"], ["-O3", *fixed], ["-O2", "-masm=intel"]]
    else:
        variants = [["-O2"], ["-O1", *fixed], ["-O0", "-masm=intel", *fixed]]
    include = ["-idirafter", sdt_directory()]
    for flags in variants:
        name = "f" + "".join(flags[:2])
        ws.run(compiler, machine, *flags, *include, PROGRAMS / "probes/forms.c", "-o", name)
        yield name


@pytest.mark.parametrize("machine", ["-m64", "-m32"])
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_arguments_are_what_the_program_prints(ws, compiler, machine):
    need(compiler)
    (ws / "empty.c").write_text("#include <stdio.h>\nint main(void) { return 0; }\n")
    if ws.run("sh", "-c", f"{compiler} {machine} empty.c && ./a.out", status=None).returncode:
        pytest.skip(f"{compiler} {machine} makes no programs that run here")
    names = list(builds_of_forms(ws, compiler, machine))
    types = ",".join(f"arg{n}:string" for n in range(1, 6))
    events = [f"-eforms:*@{name},forms:strings({types})@{name}" for name in names]
    result = ws.record(*events, "sh", "-c", "; ".join(f"./{name}" for name in names))
    assert "warning" not in result.stderr
    lines = [" ".join([e["event"][len("forms:") :], *map(str, e["args"])]) for e in ws.events()]
    assert lines == result.stdout.splitlines()
    assert len(lines) == 6 * len(names)


def test_an_unreadable_argument_costs_only_itself(odd):
    warnings = odd.record("-e", "odd:unreadable", "./odd").stderr
    assert re.findall(r"(arg\d) \((\S+)\) is left out", warnings) == [
        ("arg1", "8f@%xmm0"),
        ("arg3", "-4@%fs:16"),
        ("arg4", "-4@nowhere(%rip)"),
    ]
    (event,) = odd.events()
    assert event["args"] == [None, 0x1234, None, None, 0x12]
    assert event["text"] == "arg1=? arg2=4660 arg3=? arg4=? arg5=18"


def test_an_indexed_operand_that_points_nowhere_is_a_loss_and_not_a_zero(odd):
    assert "0 marks, 1 lost" in odd.record("-e", "odd:wild", "./odd").stderr


def test_without_libbpf_an_indexed_operand_is_left_out_with_a_warning(odd):
    (odd / "libbpf.so.1").write_text("")
    result = odd.record("-e", "odd:row", "./odd", env={"LD_LIBRARY_PATH": str(odd.path)})
    assert re.search(r"arg1 \S+ is left out: it needs libbpf", result.stderr)
    assert {tuple(event["args"]) for event in odd.events()} == {(None, i) for i in range(2000)}


def test_types_and_one_name_with_different_operands(odd):
    found = recorded(odd, "odd:twice,odd:text(arg1:string),%odd:bits(arg1:float)", "./odd")
    assert found == {"odd:twice": [[-1], [2, 9]], "odd:text": [["hi"]], "odd:bits": [[1.5]]}
    rows = odd.json("report")["markers"]
    assert [row["hits"] for row in rows if row["name"] == "odd:twice"] == [2]


@pytest.mark.parametrize("wrapper", [[], ["unshare", "--pid", "--fork"]])
def test_indexed_operands_of_threads_and_children_are_never_swapped(odd, wrapper):
    if wrapper and os.stat("/proc/self/ns/pid").st_ino != 0xEFFFFFFC:
        pytest.skip("only from the first pid namespace can BPF tell the threads of another")
    if wrapper and [int(n) for n in re.findall(r"\d+", platform.release())[:2]] < [6, 12]:
        pytest.skip("before Linux 6.12 an exit may take the probes from a relative")
    odd.record("-e", "odd:row@odd", *wrapper, "./odd")
    threads = defaultdict(list)
    for event in odd.events():
        threads[event["pid"], event["tid"]].append(event["args"])
    assert len({pid for pid, _ in threads}) == 2
    assert sorted(threads.values()) == [
        [[first * 1000000 + i, i] for i in range(2000)] for first in [1, 2, 3]
    ]


def test_indexed_operands_are_read_inside_a_pid_namespace_and_in_each_run(odd):
    record = [odd.trtool, "record", "--repeat", 2, "-e", "odd:text(arg1:string)", "./odd"]
    odd.run("unshare", "--pid", "--fork", "--mount-proc", *record)
    assert [(event["run"], event["args"]) for event in odd.events()] == [(0, ["hi"]), (1, ["hi"])]


def test_a_semaphore_is_raised_only_for_its_marker(app):
    assert app.record("-e", "app:guarded", "./app").stdout == "1\n"
    assert hits(app) == {"app:guarded": [[1]]}
    assert app.record("-e", "app:open", "./app").stdout == "0\n"


def test_notes_are_adjusted_by_their_base(app):
    """As after prelink: the sections are not where the notes say."""
    app.run("objcopy", "--dump-section", ".note.stapsdt=notes", "app", "scratch")
    notes, at = bytearray((app / "notes").read_bytes()), 0
    while at < len(notes):
        addresses = struct.unpack_from("<3Q", notes, at + 20)
        struct.pack_into("<3Q", notes, at + 20, *(each and each + 0x7000 for each in addresses))
        at += 20 + (struct.unpack_from("<I", notes, at + 4)[0] + 3) // 4 * 4
    program = (app / "app").read_bytes()
    moved = program.replace((app / "notes").read_bytes(), notes)
    assert moved != program
    (app / "app").write_bytes(moved)
    assert recorded(app, "app:guarded") == {"app:guarded": [[1]]}


def test_a_name_is_found_in_every_file_unless_narrowed(app):
    both = {"app:step": [[1], [-1], [2], [-2], [3], [-3]]}
    library = {"app:step": [[-1], [-2], [-3]]}
    os.link(app / "libstep.so", app / "link.so")
    assert recorded(app, "app:st*,app:step,app:step@link.so") == both
    assert recorded(app, "%app:step@libst*") == library
    assert recorded(app, f"%a??:step#{build_id(app, 'libstep.so')[:12]}") == library
    assert "no such event" in refusal(app, "-e", f"%app:step@libstep.so#{build_id(app, 'app')}")


def test_a_rebuilt_program_just_works(app):
    assert recorded(app, "app:guarded") == {"app:guarded": [[1]]}
    build_app(app, "-O0", "-DVERSION=2")
    assert recorded(app, "app:guarded") == {"app:guarded": [[2]]}


def test_our_own_marker_wins_over_its_note_unless_that_is_asked_for(app):
    app.record("-e", "own:*", "./app")
    assert [event["text"] for event in app.events()] == ["", "round 1", "round 2", "round 3"]
    app.record("-e", "%own:round", "./app")
    assert [event["text"] for event in app.events()] == ["arg1=1", "arg1=2", "arg1=3"]
    app.become_nobody()
    assert "own:noted is left out" in app.record("-e", "own:*", "./app").stderr
    assert hits(app) == {"own:round": [[1], [2], [3]]}


def test_a_marker_of_a_child_is_found_through_the_cache(app):
    assert "no such event" in app.record("-e", "%app:guarded", "env", "./app", status=125).stderr
    app.tr("cache", "sdt", "add", "app")
    assert recorded(app, "app:guarded", "env", "./app") == {"app:guarded": [[1]]}
    build_app(app, "-O0", "-DVERSION=2")
    assert recorded(app, "app:guarded", "env", "./app") == {"app:guarded": [[2]]}


def test_saved_probes_work_on_a_stripped_copy(app):
    specs = ["my:in=step round=%di:s32", "my:out=step%return result=$retval:x8"]
    app.tr("cache", "uprobe", "add", "-x", "app", *specs)
    app.run("strip", "app", "-o", "stripped")
    (app / "app").unlink()
    app.record("-e", "my:*", "./stripped")
    assert [event["text"] for event in app.events()][:4] == [
        "round=1",
        "result=0xa",
        "round=2",
        "result=0x14",
    ]


def test_python(ws):
    if "gc__start" not in ws.run("readelf", "-n", "/usr/bin/python3", status=None).stdout:
        pytest.skip("there is no /usr/bin/python3 with markers")
    shutil.copy("/usr/bin/python3", ws / "python3")
    (ws / "app.py").write_text(
        f"#!{ws / 'python3'} -S\nimport gc\ndef tidy(): gc.collect(1)\ntidy()\n"
    )
    (ws / "app.py").chmod(0o755)
    events = "python:gc__start,python:function__return(arg1:string,arg2:string)"
    found = recorded(ws, events, "./app.py")
    assert [1] in found["python:gc__start"]
    assert ["tidy", 3] in [args[1:] for args in found["python:function__return"]]


@pytest.fixture
def shapes(ws):
    need("g++")
    shutil.copy(ws.run("g++", "-print-file-name=libstdc++.so.6").stdout.strip(), ws.path)
    ws.program("probes/shapes.cc", "shapes", "-O1", "-Wl,-rpath,$ORIGIN", compiler="g++")
    assert str(ws.path) in ws.run("ldd", "./shapes").stdout
    return ws


def test_libstdcxx(shapes):
    if "libstdcxx" not in shapes.run("readelf", "-n", "libstdc++.so.6").stdout:
        pytest.skip("this libstdc++ has no markers")
    shapes.record("-e", "libstdcxx:*/stack/,uprobe:libstdc++:__cxa_throw", "./shapes")
    entry, throw, catch = shapes.events()
    assert entry["event"] == "uprobe:__cxa_throw"
    assert (throw["event"], catch["event"]) == ("libstdcxx:throw", "libstdcxx:catch")
    assert throw["args"] == catch["args"]
    assert throw["stack"][:2] == ["__cxa_throw", "main"]


def test_functions_have_counts_and_latencies(shapes):
    result = shapes.record("-e", "uprobe:shapes:shapes::*,uretprobe:shapes:shapes::*", "./shapes")
    assert result.stderr.count("uses exceptions") == 1
    found = hits(shapes)
    assert found["uretprobe:shapes::area"] == [[0], [1], [4], [9], [16], [6]]
    assert found["uretprobe:shapes::depth"] == [[1], [2], [3], [4]]
    spans = {row["name"]: row["spans"] for row in shapes.json("report")["markers"]}
    assert {name: (each["count"], each["unpaired"]) for name, each in spans.items()} == {
        "uprobe:shapes::area": (6, 0),
        "uprobe:shapes::depth": (4, 0),
    }
    assert all(0 < each["median_ns"] <= each["p99_ns"] <= each["max_ns"] for each in spans.values())
    assert "uprobe:shapes::depth" in shapes.tr("report").stdout


def test_retval_has_the_type_of_the_function(ws):
    ws.run("gcc", "-O2", "-g", PROGRAMS / "probes/results.c", "-o", "results")
    found = recorded(ws, "uretprobe:results:gives_*", "./results")
    assert {name.split("_")[1]: args for name, (args,) in found.items()} == {
        "int": [-1],
        "unsigned": [2**32 - 1],
        "char": [-3],
        "enum": [-2],
        "size": [2**64 - 1],
        "double": [],
    }


def test_a_number_behind_a_null_pointer_is_a_loss_and_not_a_zero(ws):
    (ws / "peek.c").write_text(
        "#include <sys/sdt.h>\n"
        "__attribute__((noipa)) void peek(long *at) { STAP_PROBE1(my, value, at[1]); }\n"
        "int main(void) { peek((long[]){ 1, 0 }); peek(0); peek((long[]){ 1, 7 }); }\n"
    )
    ws.compile("peek.c", "peek")
    ws.tr("cache", "uprobe", "add", "-x", "peek", "my:saved=peek value=+8(%di):s64")
    for event in ["my:value", "my:saved"]:
        assert "2 marks, 1 lost" in ws.record("-e", event, "./peek").stderr
        assert hits(ws) == {event: [[0], [7]]}


def test_an_overload_is_chosen_by_signature_or_symbol(shapes):
    for name in ["shapes::area(long, long)", "_ZN6shapes4areaEll"]:
        found = recorded(shapes, f"uretprobe:./shapes:{name}", "./shapes")
        assert found == {"uretprobe:shapes::area": [[6]]}


def test_every_function_can_be_traced_beside_a_marker_at_its_entry(app):
    found = recorded(app, f"uprobe:app:*,uretprobe:app:*,{STEP}")
    assert found["uretprobe:step"] == [[10], [20], [30]]
    assert found["app:step"] == [[1], [2], [3]]
    assert len(found["uprobe:_start"]) == len(found["uretprobe:main"]) == 1
    assert "would crash" in refusal(app, "-e", "uretprobe:app:_start")


def test_a_tracepoint_has_text_args_and_fields(app):
    need_syscall_events()
    app.record("-e", "sched:sched_process_exec,syscalls:sys_e*_lseek", "./app")
    start, *calls = app.events()
    assert start["fields"]["filename"] == "./app"
    assert start["text"] == f"filename=./app pid={start['pid']} old_pid={start['pid']}"
    assert [call["fields"]["offset"] for call in calls[::2]] == [1, 2, 3]
    assert [call["fields"]["ret"] for call in calls[1::2]] == [-9] * 3
    assert all(call["args"] == list(call["fields"].values()) for call in calls)


def test_each_kind_takes_stacks(app):
    need_syscall_events()
    events = [STEP, "uprobe:libstep:library_step", LSEEK]
    app.record(*(f"-e{event}/stack/" for event in events), "-eapp:open", "./app")
    stacks = {event["event"]: event.get("stack") for event in app.events()}
    assert stacks["app:step"][:3] == ["step", "play", "main"]
    assert stacks["uprobe:library_step"][:3] == ["library_step", "play", "main"]
    assert "main" in stacks[LSEEK]
    assert not stacks["app:open"]
    app.record("-e", "uretprobe:app:step/stack/", "./app")
    assert [event["stack"][:2] for event in app.events()] == [["play", "main"]] * 3


@pytest.mark.parametrize(
    "start, stop",
    [
        ("door:open", "door:close"),
        ("app:open", "%app:close"),
        ("uretprobe:app:open_door", "uprobe:app:close_door"),
        ("syscalls:sys_enter_getppid", "syscalls:sys_enter_getpgid"),
    ],
)
def test_each_kind_switches_each_kind(app, start, stop):
    need_syscall_events()
    events = f"{STEP},uretprobe:app:step,{LSEEK},own:round/stack/"
    app.record("-e", events, "--start-on", start, "--stop-on", stop, "./app")
    found = hits(app)
    assert (found["app:step"], found["uretprobe:step"]) == ([[2]], [[20]])
    assert [args[2] for args in found[LSEEK]] == [2]
    assert found["own:round"] == [[2]]
    assert app.json("report", "-e", "own:round")["samples"] == 1


def test_a_marker_ends_what_a_probe_starts(app):
    triggers = ["--start-on", "app:open", "--stop-on", "door:close"]
    found = recorded(app, f"own:round,{STEP}", *triggers, "./app")
    assert found == {"app:open": [[]], "app:step": [[2]], "own:round": [[2]], "door:close": [[]]}


def test_a_trigger_is_only_the_sites_that_it_names(app):
    triggers = ["--start-on", STEP, "--stop-on", "app:step@libstep.so"]
    found = recorded(app, "uretprobe:app:step,uretprobe:libstep:library_step", *triggers, "./app")
    assert set(found) == {"app:step", "uretprobe:step"}
    assert "both start and stop" in refusal(app, "--start-on", STEP, "--stop-on", "app:st*")


def test_each_run_starts_switched_off(app):
    app.record("--repeat", 2, "--warmup", 1, "-e", STEP, "--start-on", "app:close", "./app")
    steps = [(event["run"], event["args"]) for event in app.events("-e", "app:step")]
    assert steps == [(0, [3]), (1, [3])]


def test_a_trace_is_read_without_privilege_or_tracefs(app):
    need_syscall_events()
    app.record("-e", f"{STEP}/stack/,{LSEEK}", "./app")
    expected = app.events()
    assert len(expected) == 6
    app.tr("archive", "-o", "bundle.tar.zst")
    app.tr("archive", "-o", "names.dat", "--symbols-only")
    app.become_nobody()
    assert app.events() == expected
    shutil.rmtree(app.store)
    (app / "app").unlink()
    assert app.events("bundle.tar.zst") == app.events("names.dat") == expected


@contextlib.contextmanager
def recording(ws):
    """Gives the recorder while the program waits, which it does until the end of its input."""
    argv = [ws.trtool, "record", "-e", STEP, "./app", "wait"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(argv, **ws.options(**pipes)) as recorder:
        assert recorder.stdout.readline() == b"0\n"
        yield recorder


def test_no_probe_is_left_and_those_of_others_stay(app):
    other = f"trtest_{os.getpid()}/kept"
    assert in_tracefs(f"echo 'p:{other} {app / 'libstep.so'}:0' >> uprobe_events").returncode == 0
    try:
        with recording(app) as living:
            with recording(app) as killed:
                assert probes_of(killed.pid)
                killed.kill()
            with recording(app) as ended:
                assert not probes_of(killed.pid)
                ended.terminate()
            assert not probes_of(ended.pid)
            assert probes_of(living.pid)
        assert living.returncode == 0
        assert not probes_of(living.pid)
        assert other in in_tracefs("cat uprobe_events").stdout
    finally:
        in_tracefs(f"echo '-:{other}' >> uprobe_events")


def test_no_probe_is_left_when_the_command_cannot_run(app):
    argv = [app.trtool, "record", "-e", STEP, "./missing"]
    with subprocess.Popen(argv, **app.options()) as recorder:
        assert recorder.wait() == 127
    assert not probes_of(recorder.pid)


def test_without_the_privilege_one_line_says_so(app):
    app.become_nobody()
    for event in ["app:step", "uprobe:app:step", "sched:sched_switch"]:
        assert re.search("needs? root", refusal(app, "-e", event))


def test_mistakes_are_explained(app):
    for event, explanation in [
        ("app:stpe", "did you mean app:step?"),
        ("%ap:step", "did you mean app:step?"),
        ("sched:sched_swich", "did you mean sched:sched_switch?"),
        ("uprobe:app:open_dor", "did you mean open_door?"),
        ("uprobe:./missing:f", "No such file"),
        ("app:step/read=cpu-clock/", "counters"),
    ]:
        assert explanation in refusal(app, "-e", event)
    for event, explanation in [
        ("uprobe:app", "PATH:FUNCTION"),
        ("app:step(arg13:string)", "from 1 to 12"),
        ("app:step(arg1:string", "parenthesis"),
        ("%step", "PROVIDER:NAME"),
    ]:
        result = app.tr("record", "-e", event, "./app", status=None)
        assert result.returncode and explanation in result.stderr
