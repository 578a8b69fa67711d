"""More libraries, or threads, than there may be descriptors."""

import os
import re
import shutil
import subprocess

import pytest
from many_libraries import FEW, LIBRARIES, build_libraries, check_stacks, limit
from serving import wait_until


@pytest.fixture
def many(ws):
    build_libraries(ws)
    return ws


@pytest.mark.parametrize("sampler", ["perf", "ptrace"])
def test_one_stack_through_all_of_them(many, sampler):
    many.env["TR_SAMPLER"] = sampler
    many.become_nobody()
    assert "lib/" not in many.record("./many", LIBRARIES, **FEW).stderr
    shutil.rmtree(many / "lib")
    check_stacks(many)


def test_libraries_that_are_deleted_before_their_first_sample(many):
    many.become_nobody()
    argv = [many.trtool, "record", "./many", str(LIBRARIES), "wait"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(argv, **many.options(**pipes, **FEW)) as recorder:
        assert recorder.stdout.readline() == b"loaded\n"
        mappings = ["script", "--show-mmap-events"]
        wait_until(lambda: f"lib/{LIBRARIES - 1}.so" in many.tr(*mappings, status=None).stdout)
        shutil.rmtree(many / "lib")
    assert recorder.returncode == 0
    check_stacks(many)


def test_attaching_either_is_right_or_says_that_descriptors_are_short(ws):
    ws.compile("many_threads.c", "threads", "-pthread")
    with subprocess.Popen(["./threads"], **ws.options(stdout=subprocess.PIPE)) as target:
        try:
            target.stdout.readline()

            def attach(count, duration):
                argv = ["-p", target.pid, "--duration", duration]
                result = ws.tr("record", *argv, status=None, **limit(count))
                assert result.returncode == 0 or re.search("too few.*ulimit -Hn", result.stderr)
                return result.returncode == 0

            refused, enough = 32, 100 + 21 * 3 * os.cpu_count()
            while enough - refused > 1:
                middle = (refused + enough) // 2
                refused, enough = (refused, middle) if attach(middle, "1ms") else (middle, enough)
            assert attach(enough, "300ms")
        finally:
            target.kill()
    stacks = [stack for stack, _ in ws.stacks()]
    assert stacks and all(stack[1] == "_start" and "busy" in stack for stack in stacks)
