"""Places that few samples of an ordinary program fall in."""

import platform

import pytest
from shapes import recorded_stacks
from workspace import BUILD, PROGRAMS, need, need_root

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="it builds x86 code")


def stacks_of_go(ws, event):
    need("go")
    env = {"GOCACHE": str(BUILD / "tests/go-cache"), "CGO_ENABLED": "0", "GOFLAGS": ""}
    ws.run("go", "build", "-o", "app", PROGRAMS / "stacks/faults_often.go", env=env)
    ws.record("--no-store", "-F", 5000, "-e", event, "--call-graph", "fp", "./app")
    return recorded_stacks(ws)


def whole_share(stacks, name):
    found = [(frames, count) for frames, count in stacks if name in " ".join(frames)]
    whole = sum(count for frames, count in found if frames[0] == "runtime.goexit")
    return whole / sum(count for _, count in found)


def test_go_has_callers_while_it_clears_a_frame(ws):
    assert whole_share(stacks_of_go(ws, "cpu-clock:u"), "main.clears") > 0.95


def test_go_has_callers_while_the_kernel_ends_a_signal(ws):
    need_root()
    stacks = stacks_of_go(ws, "cpu-clock")
    assert whole_share(stacks, "runtime.sigpanic0") > 0.95
    assert whole_share(stacks, "sigreturn") > 0.95


def test_frame_pointers_lead_through_assembly_only_if_it_sets_its_own(ws):
    app = ws.program("stacks/records.c", "app", "-fno-omit-frame-pointer")
    ws.record("--no-store", "-F", 5000, "-e", "cpu-clock:u", "--call-graph", "fp", app)
    lines = {" ".join(frames) for frames, _ in recorded_stacks(ws) if frames[-1] == "roomy"}
    ends = {line.partition(" main ")[2] or line for line in lines}
    assert ends == {"keeps roomy", "[cut] points roomy"}
