"""Runs a script in Debian's own kernel under qemu, and brings out what it leaves in /out."""

import base64
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from workspace import BUILD, Workspace, need

GUEST = BUILD / "guest"
MACHINE = "-accel tcg,thread=single -m 512 -smp 2 -nic none -display none -monitor none"

PROLOGUE = """#!/bin/busybox sh
/bin/busybox --install -s /bin
mkdir -p /proc /sys /tmp /out; chmod 1777 /tmp /out; chmod 755 /
mount -t proc p /proc; mount -t sysfs s /sys; mount -t devtmpfs d /dev
export HOME=/tmp
record() { name=$1; shift; trtool record --no-store -o /out/$name "$@" 2>/out/$name.said; }
"""

EPILOGUE = """
for file in /out/*; do echo "FILE ${file#/out/} $(base64 $file | tr -d '\\n')"; done
echo DONE
poweroff -f
"""


def make_initrd(ws, script, files):
    root = ws / "root"
    libraries = re.findall(r"/\S+", ws.run("ldd", ws.trtool).stdout)
    # It is loaded only when a probe needs it, so ldd does not list it.
    libraries += [f"{Path(path).parent}/libbpf.so.1" for path in libraries if "/libelf" in path]
    files = {**files, "bin/busybox": shutil.which("busybox"), "bin/trtool": ws.trtool}
    for name, source in {**files, **{path[1:]: path for path in libraries}}.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, root / name)
    (root / "dev").mkdir()
    (root / "init").write_text(PROLOGUE + script + EPILOGUE)
    (root / "init").chmod(0o755)
    ws.run("sh", "-c", "cd root && find . | cpio -o -H newc -R 0:0 --quiet >../initrd")


def booted(script, files):
    """For a fixture to yield from. `files` takes the workspace, and maps guest names to paths."""
    need("qemu-system-x86_64", "busybox", "cpio")
    if not (GUEST / "vmlinuz").exists():
        pytest.skip("this build has no kernel for qemu; scripts/guest-kernel fetches one")
    with tempfile.TemporaryDirectory(prefix="tr-test-") as path:
        ws = Workspace(Path(path).resolve())
        make_initrd(ws, script, files(ws))
        console = ws.run(
            *f"qemu-system-x86_64 {MACHINE} -serial stdio -no-reboot -initrd initrd".split(),
            *["-kernel", GUEST / "vmlinuz", "-append", "console=ttyS0 loglevel=1 panic=-1"],
            stdin=subprocess.DEVNULL,
            errors="replace",
        ).stdout
        assert "DONE" in console, console
        for name, data in re.findall(r"FILE (\S+) (\S*)", console):
            (ws / name).write_bytes(base64.b64decode(data))
        yield ws
