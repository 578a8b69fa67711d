"""What this machine can probe, and which probes are in place."""

import functools
import os
import platform
import subprocess
from pathlib import Path

import pytest
from workspace import need, need_root

TRACEFS = "/sys/kernel/tracing"


def in_tracefs(script):
    """Runs a script in a tracefs that is mounted for it alone."""
    script = f"mount -t tracefs none {TRACEFS}; cd {TRACEFS} && {script}"
    return subprocess.run(["unshare", "-m", "sh", "-c", script], capture_output=True, text=True)


@functools.cache
def kernel_has(name):
    return in_tracefs(f"test -w {name}").returncode == 0


@functools.cache
def sdt_directory():
    """Debian has the header where -m32 does not look."""
    found = [path for up in ["", "*/"] for path in Path("/usr/include").glob(f"{up}sys/sdt.h")]
    return found[0].parent.parent if found else None


def need_syscall_events():
    if not kernel_has("events/syscalls/enable"):
        pytest.skip("this kernel has no tracepoints for system calls")


def need_probes():
    need_root()
    need("unshare", "gcc")
    if platform.machine() != "x86_64":
        pytest.skip("the programs have operands of x86-64's")
    if not sdt_directory():
        pytest.skip("sys/sdt.h is not installed")
    if not kernel_has("uprobe_events"):
        pytest.skip("this kernel has no uprobes, or tracefs cannot be mounted")


def probes_of(pid):
    group = f"trtool_{os.stat('/proc/self/ns/pid').st_ino}_{pid}_"
    return [line for line in in_tracefs("cat uprobe_events").stdout.splitlines() if group in line]
