"""Programs on overlays, whose mappings in Linux 6.1 have other inode numbers than their files."""

import itertools
import re

import pytest
from qemu import GUEST, booted

PROGRAMS = ["with_id", "without_id"]
# A program that the loader is given can be written while it runs, as a library can.
SCRIPT = """
mkdir /etc; echo 'root:x:0:0::/tmp:/bin/sh' >/etc/passwd
echo 'user:x:1000:1000::/tmp:/bin/sh' >>/etc/passwd
echo 2 >/proc/sys/kernel/perf_event_paranoid
insmod /overlay.ko
mkdir /one /two; mount -t tmpfs t /one; mount -t tmpfs t /two
mkdir /one/lower; cp -p /with_id /without_id /one/lower
for name in chmod renamed rebuilt; do cp -p /without_id /one/lower/$name; done
overlay() {
    mkdir /$1 $2/upper $2/work
    mount -t overlay o -o lowerdir=/one/lower,upperdir=$2/upper,workdir=$2/work,xino=$3 /$1
}
overlay copied /one off; chmod 755 /copied/with*
overlay xino /two on
each() {
    for program in with_id without_id; do for view in copied xino; do
        name=/out/$view-$program-$1-$2
        su $1 -c "TR_SAMPLER=$2 trtool record --no-store -o $name /$view/$program" 2>$name.said
    done; done
}
each root perf; each user perf; each user ptrace

attach() {
    /lib64/ld-linux-x86-64.so.2 /$1/$2 /tmp/$1-$2 &
    until [ -e /tmp/$1-$2 ]; do sleep 0.01; done
    eval "$3"
    record $1-$2 $4 -p $! --duration 300ms
    kill $!
}
attach copied with_id : '-e overlay:round'
for view in copied xino; do
    attach $view chmod 'chmod 755 /$1/$2'
    attach $view renamed 'cat /renamed >/$1/$2'
    attach $view rebuilt 'cp -p /rebuilt /$1/$2'
done
"""


@pytest.fixture(scope="module")
def guest():
    def files(ws):
        bare = "-Wl,--build-id=none"
        builds = {
            "with_id": ["-Wl,--build-id"],
            "without_id": [bare],
            "renamed": [bare, "-DNAME=play"],
            "rebuilt": [bare, "-DNAME=play", "-DSALT=2"],
        }
        built = {name: ws.compile("overlay.c", name, *flags) for name, flags in builds.items()}
        return {**built, "overlay.ko": GUEST / "overlay.ko"}

    yield from booted(SCRIPT, files)


def stacks(ws, trace):
    assert (ws / trace).exists(), (ws / f"{trace}.said").read_text()
    return [stack for stack, _ in ws.stacks(trace, "--search", "root")]


def check_named(ws, trace):
    working = [stack for stack in stacks(ws, trace) if "work" in stack]
    assert working and all(stack[1] == "_start" and "main" in stack for stack in working)


@pytest.mark.parametrize("who", ["root-perf", "user-perf", "user-ptrace"])
def test_a_program_has_its_stacks(guest, who):
    for view, program in itertools.product(["copied", "xino"], PROGRAMS):
        check_named(guest, f"{view}-{program}-{who}")


def test_a_running_program_has_its_markers_found(guest):
    assert (guest / "copied-with_id.said").read_text().count("\n") == 1
    assert [row["name"] for row in guest.json("report", "copied-with_id")["markers"]] == [
        "overlay:round"
    ]


@pytest.mark.parametrize("view", ["copied", "xino"])
def test_a_copy_that_was_made_under_a_program_serves_only_if_it_is_the_same(guest, view):
    check_named(guest, f"{view}-chmod")
    release = guest.json("info", f"{view}-chmod")["host"]["kernel"]
    # A later kernel does not tell that there was a copy, so only other code can give it away.
    tells = [int(number) for number in re.findall(r"\d+", release)[:2]] < [6, 8]
    for change in ["renamed", "rebuilt"] if tells else ["rebuilt"]:
        found = stacks(guest, f"{view}-{change}")
        assert found and not any("play" in stack for stack in found)
