"""What takes a machine of its own: one boot of Debian's kernel, whose traces are read outside it.

Each part has a script, which leaves its traces in /out, and then the tests of those.
"""

import errno
import re
import shutil

import pytest
from qemu import GUEST, boot
from serving import weight_in


@pytest.fixture(scope="module")
def guest(module_ws):
    bare = "-Wl,--build-id=none"
    builds = {
        "guest": ["guest.c", "-pthread"],
        "shares": ["shares.c"],
        "static": ["shares.c", "-static"],
        "spawn": ["record/spawn.c"],
        "naps": ["record/naps.c"],
        "service": ["running/service.c", "-pthread"],
        "sleeper": ["running/sleeper.c"],
        "wakers": ["running/wakers.c", "-pthread"],
        "calls": ["fallback/calls.c"],
        "known": ["heap/known.c", "-rdynamic", "-pthread"],
        "with_id": ["overlay.c", "-Wl,--build-id"],
        "without_id": ["overlay.c", bare],
        "renamed": ["overlay.c", bare, "-DNAME=play"],
        "rebuilt": ["overlay.c", bare, "-DNAME=play", "-DSALT=2"],
    }
    files = {name: module_ws.program(each[0], name, *each[1:]) for name, each in builds.items()}
    files.update({"overlay.ko": GUEST / "overlay.ko", "unshare": shutil.which("unshare")})
    # The first loads the module, and the last forbids ptrace for good.
    parts = PROBES + WHOLE_SYSTEM + OVERLAYS + TIME_NAMESPACE + MEMORY + RATE + PTRACE
    boot(module_ws, parts, files)
    return module_ws


def hits(ws, trace):
    assert (ws / trace).exists(), (ws / f"{trace}.said").read_text()
    return ws.events(trace, "--search", "root")


def stacks(ws, trace, *argv):
    assert (ws / trace).exists(), (ws / f"{trace}.said").read_text()
    return ws.stacks(trace, "--search", "root", *argv)


# Kprobes and modules

PROBES = """
mkdir /lower /other /merged
record late -e kprobe:read_zero/stack/,kprobe:override_creds/stack/ sh -c '/guest read; sleep 0.3
    insmod /overlay.ko; mount -t overlay o -o lowerdir=/lower:/other /merged; test -e /merged/x'
record outlived -e guest:element /guest outlive
record function -e kprobe:read_zero,kretprobe:read_zero /guest read
echo 9000 >/proc/sys/kernel/threads-max
record throng -e kprobe:pipe_read,kretprobe:pipe_read /guest crowd 4100
record module -e kprobe:overlay:ovl_lookup/stack/,kretprobe:filename_lookup /guest look
record unknown -e kprobe:no_such_function /guest read
record switched --start-on kprobe:read_zero -e syscalls:sys_enter_read /guest read
trtool cache kprobe add 'mine:zeros=read_zero size=$arg3:u64' >/out/add.said 2>&1
record saved -e mine:zeros /guest read
mount -t tracefs t /sys/kernel/tracing
cat /sys/kernel/tracing/kprobe_events /sys/kernel/tracing/uprobe_events >/out/left
"""


def test_a_kernel_function_is_timed(guest):
    events = [(hit["event"], hit["args"]) for hit in hits(guest, "function")]
    assert events == [("kprobe:read_zero", []), ("kretprobe:read_zero", [123])] * 7
    (marker,) = guest.json("report", "function")["markers"]
    assert (marker["name"], marker["spans"]["count"]) == ("kprobe:read_zero", 7)


def test_returns_of_many_calls_at_once(guest):
    (marker,) = guest.json("report", "throng")["markers"]
    assert (marker["hits"], marker["spans"]["count"], marker["lost"]) == (4100, 4096, 4)


def test_a_module_is_probed_and_named_in_stacks(guest):
    (hit,) = [hit for hit in hits(guest, "module") if hit["event"] == "kprobe:ovl_lookup"]
    assert hit["stack"][0] == "ovl_lookup" and hit["stack"][-1] == "_start"
    assert "do_faccessat" in hit["stack"] and "look_up" in hit["stack"]
    assert (
        guest.rows("module", "-e", hit["event"], "--search", "root")["ovl_lookup"]["dso"]
        == "[overlay]"
    )


def test_a_module_that_is_loaded_later_is_named(guest):
    rows = guest.rows("late", "-e", "kprobe:override_creds", "--children", "--search", "root")
    assert rows["ovl_lookup"]["dso"] == "[overlay]"


def test_an_int_that_the_kernel_returns_has_its_sign(guest):
    assert hits(guest, "module")[-1]["args"] == [-errno.ENOENT]


def test_probes_outlive_the_exit_of_a_child(guest):
    assert [hit["args"] for hit in hits(guest, "outlived")] == [[1]] * 8 + [[2]] * 8


def test_an_unknown_function_is_refused(guest):
    said = (guest / "unknown.said").read_text()
    assert said == "tr: kprobe:no_such_function: the kernel has no such function\n"
    assert not (guest / "unknown").exists()


def test_an_indexed_argument_across_a_fork(guest):
    assert re.search(r"Arguments: -8@\(%\w+,%\w+,8\)", guest.run("readelf", "-n", "guest").stdout)
    first, second = hits(guest, "unsampled")
    assert (first["args"], second["args"]) == ([11], [-22]) and first["pid"] != second["pid"]


def test_a_kprobe_starts_the_recording(guest):
    events = [hit["event"] for hit in hits(guest, "switched")]
    assert events == ["kprobe:read_zero"] + ["syscalls:sys_enter_read", "kprobe:read_zero"] * 6


def test_a_saved_kprobe_has_its_arguments(guest):
    assert [hit["fields"] for hit in hits(guest, "saved")] == [{"size": 123}] * 7


def test_no_probe_is_left(guest):
    assert (guest / "left").read_text() == ""


# Whole systems

WHOLE_SYSTEM = """
mkdir /cg; mount -t cgroup2 c /cg; echo +pids >/cg/cgroup.subtree_control
mkdir -p /cg/outer/inner
for name in early boxed late; do cp /service /$name; done
printf 'hello\\nwork 100000\\n' >/orders
cat >/let_run <<'END'
ticks() { read line </proc/$1/stat; set -- $line; ticks=${14}; }
for pid in $@ $@; do
    ticks $pid; end=$((ticks + 3)); kill -CONT $pid
    while [ $ticks -lt $end ]; do sleep 0.03; ticks $pid; done
    kill -STOP $pid
done
END
busy() { taskset $2 /$1 </orders >/tmp/$1 & await -s /tmp/$1; kill -STOP $!; }
busy early 1; early=$!
busy boxed 2; boxed=$!; echo $boxed >/cg/outer/inner/cgroup.procs
both="sh /let_run $early $boxed"
record cpu -F 200 -e cpu-clock:u -C 1 -- $both
record cgroup -F 200 -e cpu-clock:u --cgroup /cg/outer -- $both
record all -F 200 -a --off-cpu -- sh -c "$both; /sleeper 1 50 0 0 >/out/napped
    echo work 50 | /late"
trtool top -a --no-store -F 200 -e cpu-clock:u -s thread -- $both >/out/top_all 2>&1
kill -KILL $early $boxed
record woken --off-cpu /wakers pipe 3 50
echo 2 >/proc/sys/kernel/perf_event_paranoid
su user -c 'trtool record --no-store -o /out/denied -a true' 2>/out/denied.said
"""


def workers(guest, trace, *argv):
    found = stacks(guest, trace, *argv)
    return {stack[0] for stack, _ in found if stack[1] == "_start" and "in_main" in stack}


def test_the_whole_system(guest):
    assert workers(guest, "all", "--event", "cpu-clock") == {"early", "boxed", "late"}


def test_a_thread_that_has_ended_does_not_wait(guest):
    waits = stacks(guest, "all", "--event", "off-cpu", "--comm", "sleeper")
    wall_us = int((guest / "napped").read_text().split()[4]) / 1000
    assert 0 < weight_in(waits, "nap") < wall_us + 1000
    its_last = guest.events("all", "--comm", "sleeper")[-1]
    successors_last = guest.events("all", "--comm", "late", "-e", "cpu-clock")[-1]
    assert its_last["time_ns"] < successors_last["time_ns"]


def test_wakers_on_an_older_kernel(guest):
    rows = guest.json("report", "woken", "--search", "root", "--sort", "symbol,waker")["rows"]
    pairs = {(row["symbol"], row["waker"]) for row in rows if row["self_weight"]}
    assert {("consume", "produce"), ("ponder", "[timer]"), ("reap", "[wakers]")} <= pairs


def test_one_cpu(guest):
    assert workers(guest, "cpu") == {"boxed"}
    assert {row["cpu"] for row in guest.json("report", "cpu", "--sort", "cpu")["rows"]} == {1}


def test_a_cgroup_and_those_below_it(guest):
    assert workers(guest, "cgroup") == {"boxed"}
    assert {event["comm"] for event in guest.events("cgroup")} == {"boxed"}


def test_top_of_the_whole_system(guest):
    assert {"early", "boxed"} <= set((guest / "top_all").read_text().split())


def test_the_whole_system_takes_privilege(guest):
    assert "takes root" in (guest / "denied.said").read_text()


# Overlays, whose mappings in Linux 6.1 have other inode numbers than their files

OVERLAYS = """
mkdir /one /two /links; mount -t tmpfs t /one; mount -t tmpfs t /two
mkdir /one/lower; cp -p /with_id /without_id /one/lower
for name in chmod renamed rebuilt; do cp -p /without_id /one/lower/$name; done
overlay() {
    mkdir /$1 $2/upper $2/work
    mount -t overlay o -o lowerdir=/one/lower,upperdir=$2/upper,workdir=$2/work,xino=$3 /$1
    ln -s /$1/with_id /links/$1-id; ln -s /$1/without_id /links/$1-bare
}
overlay copied /one off; chmod 755 /copied/with*
overlay xino /two on
each() {
    taskset 1 su $1 -c "TR_SAMPLER=$2 trtool record --no-store -e cpu-clock$3 -o /out/$1-$2 \\
        sh -c 'for link in /links/*; do \\$link; done'" 2>/out/$1-$2.said
}
each root perf :u; each user perf; each user ptrace

# A program that the loader is given can be written while it runs, as a library can.
start() {
    /lib64/ld-linux-x86-64.so.2 /$1/$2 /tmp/idle-$1-$2 &
    await -e /tmp/idle-$1-$2; echo $! >/out/$1-$2.pid; pids="$pids $!"
}
attach() {
    record "$@" -p "${pids# }" -- sh -c "kill -USR1 $pids
        while ls /tmp/idle-* >/dev/null 2>&1; do sleep 0.1; done"
    kill $pids; pids=
}
start copied with_id; attach marked -e overlay:round
for view in copied xino; do
    start $view chmod; chmod 755 /$view/chmod
    start $view renamed; cat /renamed >/$view/renamed
    start $view rebuilt; cp -p /rebuilt /$view/rebuilt
done
attach changed -e cpu-clock:u
"""


def assert_named(found):
    working = [stack for stack, _ in found if "work" in stack]
    assert working and all(stack[1] == "_start" and "main" in stack for stack in working)


@pytest.mark.parametrize("who", ["root-perf", "user-perf", "user-ptrace"])
def test_a_program_on_an_overlay_has_its_stacks(guest, who):
    for program in ["copied-id", "copied-bare", "xino-id", "xino-bare"]:
        assert_named(stacks(guest, who, "--comm", program))


def test_a_running_program_on_an_overlay_has_its_markers_found(guest):
    assert (guest / "marked.said").read_text().count("\n") == 1
    assert [row["name"] for row in guest.json("report", "marked")["markers"]] == ["overlay:round"]


@pytest.mark.parametrize("view", ["copied", "xino"])
def test_a_copy_that_was_made_under_a_program_serves_only_if_it_is_the_same(guest, view):
    def after(change):
        return stacks(guest, "changed", "--pid", int((guest / f"{view}-{change}.pid").read_text()))

    assert_named(after("chmod"))
    release = guest.json("info", "changed")["host"]["kernel"]
    # A later kernel does not tell that there was a copy, so only other code can give it away.
    tells = [int(number) for number in re.findall(r"\d+", release)[:2]] < [6, 8]
    for change in ["renamed", "rebuilt"] if tells else ["rebuilt"]:
        found = after(change)
        assert found and not any("play" in stack for stack, _ in found)


# Time namespaces

TIME_NAMESPACE = """
/unshare --time --monotonic 86400 trtool record --no-store -e cpu-clock:u -o /out/shifted /shares 20
"""


def test_a_time_namespace_that_exec_does_not_enter(guest):
    """In Linux 6.1 only a child does, and until then its parent cannot start threads."""
    assert guest.json("info", "shifted")["complete"]
    assert "sixty" in guest.rows("shifted", "--search", "root")


# A program that uses up the memory

MEMORY = """
record killed --heap /known fills_memory 0; dmesg | grep 'Out of memory' >/out/killer
"""


def test_a_program_that_is_killed_for_lack_of_memory_leaves_its_heap(guest):
    said = re.search(r"\(known\).*anon-rss:(\d+)kB", (guest / "killer").read_text())
    leaked = sum(size for stack, size in stacks(guest, "killed", "-e", "leak") if "leaks" in stack)
    assert leaked == pytest.approx(int(said[1]) * 1024, rel=0.02)


# A kernel that limits the rate of samples

RATE = """
echo 500 >/proc/sys/kernel/perf_event_max_sample_rate
record slowed -e cpu-clock:u /guest spin
record slowed_faults -e page-faults:u /guest spin
record insisted -F 999 /guest spin
record unsampled -e guest:element /guest mark
su user -c 'trtool top /guest' >/dev/null 2>/out/top.said; echo $? >/out/top
su user -c 'trtool diff --run /guest /guest --repeat 2' >/dev/null 2>/out/diff.said
echo $? >/out/diff
"""


def test_the_default_rate_yields_to_the_kernels_limit(guest):
    for name, default in [("slowed", 999), ("slowed_faults", 999), ("top", 999), ("diff", 3999)]:
        said = (guest / f"{name}.said").read_text()
        assert said.count(f"sampling at 500 Hz and not {default:,}") == 1, said
    for name in ["slowed", "slowed_faults"]:
        (event,) = guest.json("info", name)["events"]
        assert event["frequency"] == 500 and event["samples"]
    assert (guest / "top").read_text() == (guest / "diff").read_text() == "0\n"
    assert "max_sample_rate, 500 Hz" in (guest / "insisted.said").read_text()
    assert "Hz" not in (guest / "unsampled.said").read_text() and len(hits(guest, "unsampled")) == 2


# Sampling without perf events

PTRACE = """
echo 3 >/proc/sys/kernel/perf_event_paranoid
try() {
    taskset 1 su user -c "trtool record --no-store -o /out/$1 sh -c '/shares 30; :'" 2>/out/$1.said
}
echo 1 >/proc/sys/kernel/yama/ptrace_scope; try yama
su user -c "trtool record --no-store -o /out/spawned /spawn /static 30" 2>/out/spawned.said
TR_SAMPLER=agent timeout 120 trtool record --no-store -o /dev/null /calls allocate /dev/ttyS0 \
    2>/dev/null; echo $? >/out/statuses
TR_SAMPLER=agent trtool record --no-store -o /dev/null /naps >/out/naps 2>/dev/null
export TR_SAMPLER=ptrace
for how in "" --off-cpu; do
    timeout 120 trtool record --no-store -o /dev/null $how /calls allocate /dev/ttyS0
    echo $? >>/out/statuses
done 2>/out/calls.said
unset TR_SAMPLER
echo 3 >/proc/sys/kernel/yama/ptrace_scope; try forbidden
"""


def test_calls_that_start_over_come_to_an_end(guest):
    assert (guest / "statuses").read_text() == "0\n0\n0\n", (guest / "calls.said").read_text()
    assert (guest / "naps").read_text() == "0 broken\n"


def test_a_user_of_debians_kernel_under_yama(guest):
    said = (guest / "yama.said").read_text()
    assert "sampling with ptrace" in said and "sysctl kernel.perf_event_paranoid=2" in said
    assert weight_in(stacks(guest, "yama"), "sixty")
    assert weight_in(stacks(guest, "spawned"), "sixty"), (guest / "spawned.said").read_text()
    said = (guest / "forbidden.said").read_text()
    assert "perf_event_paranoid=3" in said and "ptrace_scope=3" in said
