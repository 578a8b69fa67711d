"""Runs a script in Debian's own kernel under qemu, and brings out what it leaves in /out."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
from workspace import AGENT, BUILD, need

GUEST = BUILD / "guest"
MACHINE = "-accel tcg,thread=single -m 512 -smp 2 -nic none -display none -monitor none"
KERNEL_OPTIONS = "console=ttyS0 loglevel=1 panic=-1 mitigations=off cryptomgr.notests"

PROLOGUE = """#!/bin/busybox sh
/bin/busybox --install -s /bin
mkdir -p /proc /sys /etc /tmp /out; chmod 1777 /tmp /out; chmod 755 /
mount -t proc p /proc; mount -t sysfs s /sys; mount -t devtmpfs d /dev
export HOME=/tmp
echo root:x:0:0::/tmp:/bin/sh >/etc/passwd; echo user:x:1000:1000::/tmp:/bin/sh >>/etc/passwd
await() { until test "$@"; do sleep 0.01; done; }
record() { name=$1; shift; trtool record --no-store -o /out/$name "$@" 2>/out/$name.said; }
"""

EPILOGUE = """
stty -F /dev/ttyS1 raw; tar -c -C /out . | gzip -1 >/dev/ttyS1 && echo DONE
poweroff -f
"""


def make_initrd(ws, script, files):
    root = ws / "root"
    libraries = re.findall(r"/\S+", ws.run("ldd", ws.trtool).stdout)
    # It is loaded only when a probe needs it, so ldd does not list it.
    libraries += [f"{Path(path).parent}/libbpf.so.1" for path in libraries if "/libelf" in path]
    files = {**files, "bin/busybox": shutil.which("busybox"), "bin/trtool": ws.trtool}
    files[f"bin/{AGENT.name}"] = AGENT
    for name, source in {**files, **{path[1:]: path for path in libraries}}.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, root / name)
    (root / "dev").mkdir()
    (root / "init").write_text(PROLOGUE + script + EPILOGUE)
    (root / "init").chmod(0o755)
    ws.run("sh", "-c", "cd root && find . | cpio -o -H newc -R 0:0 --quiet >../initrd")


def boot(ws, script, files):
    """`files` maps names in the guest to paths. Its root is left in the workspace, as root/."""
    need("qemu-system-x86_64", "busybox", "cpio")
    if not (GUEST / "vmlinuz").exists():
        pytest.skip("this build has no kernel for qemu; scripts/guest-kernel fetches one")
    make_initrd(ws, script, files)
    console = ws.run(
        *f"qemu-system-x86_64 {MACHINE} -no-reboot -serial stdio -serial file:out.tar.gz".split(),
        *["-kernel", GUEST / "vmlinuz", "-initrd", "initrd", "-append", KERNEL_OPTIONS],
        stdin=subprocess.DEVNULL,
        errors="replace",
    ).stdout
    assert "DONE" in console, console
    (ws / "out").mkdir()
    ws.run("tar", "-xf", "out.tar.gz", "-C", "out")
    for path in (ws / "out").iterdir():
        path.rename(ws / path.name)
