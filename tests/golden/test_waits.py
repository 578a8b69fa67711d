"""Who was waited for: the names of wakers and locks, and the summary of waits."""

import platform
import re

import pytest
from expecting import assert_expected
from objects import KERNEL, Binary, Embedded, compiled, output_of
from trace_builder import Trace

APP, LIBC = Embedded(), Embedded("/lib/libc.so.6", "bb")
LINUX = Embedded("[kernel]", "cc", KERNEL)
BASE = 0x555500000000


def stack(functions, *calls):
    return APP.stack("main", *functions.split()) + LIBC.stack(*calls) + LINUX.stack("schedule")


def names(ws, trace, key):
    """The key's values, the longest wait first."""
    trace.end().save(ws, "tr.dat")
    return [row[key] for row in ws.json("report", "--sort", key)["rows"]]


def summary(ws, trace):
    trace.end().save(ws, "tr.dat")
    text = ws.tr("report").stdout
    return text[text.index("# Over all threads") :]


@pytest.mark.parametrize(
    "function, file",
    [
        ("__gthread_mutex_lock", ""),
        ("_ZL20__gthread_mutex_lockP15pthread_mutex_t", ""),
        ("_ZNSt10lock_guardISt5mutexEC2ERS0_", ""),
        ("_ZNSt3__111unique_lockINS_5mutexEE4lockEv", ""),
        ("lock", "/usr/include/c++/12/bits/std_mutex.h"),
        ("___pthread_mutex_lock", ""),
        ("_ZN3std4sync5mutex14Mutex$LT$T$GT$4lock17h0123456789abcdefE", ""),
        ("sync.(*Mutex).Lock", ""),
    ],
)
def test_self_passes_over_the_libraries_code_in_the_program(ws, function, file):
    frames = [*APP.stack("main", "lookup"), APP.at(function, file=file, line=1)]
    Trace(waits=True).start().wait(frames, 10).end().save(ws, "tr.dat")
    assert ws.rows("-e", "off-cpu")["lookup"]["self_pct"] == 100


@pytest.mark.parametrize("function", ["pthread_worker", "_Z4readi", "futex_wait", "sync_all"])
def test_a_name_like_a_librarys_is_still_the_programs(ws, function):
    Trace(waits=True).start().wait(stack(function, "poll"), 10).end().save(ws, "tr.dat")
    assert ws.rows("-e", "off-cpu")["main"]["self_pct"] == 0


def lock_names(ws, app, waits):
    """`waits` are an address in the file, and the function of libc that waits on it."""
    trace = Trace(causes=True).start()
    for ms, (address, call) in enumerate(reversed(waits), 1):
        frames = [APP.at("lookup", file="/src/cache.c", line=42), LIBC.at(call)]
        kind = "mutex" if call == MUTEX else "futex"
        trace.wait(frames, 2**ms, lock=trace.lock(kind, "", BASE + address, app, address, frames))
    return names(ws, trace, "lock")


MUTEX, CONDITION, RWLOCK = "pthread_mutex_lock", "pthread_cond_wait", "pthread_rwlock_wrlock"


def locks(*flags, compiler="g++"):
    app = compiled("blocking/locks.cc", "-fPIE", "-pie", *flags, compiler=compiler)
    return app, {name: int(at) for name, at in map(str.split, output_of(app.file).splitlines())}


@pytest.mark.parametrize(
    "compiler, flags",
    [("g++", "-g"), ("g++", "-gdwarf-4"), ("clang++", "-g"), ("clang++", "-g -stdlib=libc++")],
)
def test_a_lock_is_named_as_its_source_names_it(ws, compiler, flags):
    app, at = locks(*flags.split(), compiler=compiler)
    futexes = {"changed": (CONDITION, 40), "cache.filled": (CONDITION, 40)}
    futexes["cache.index"] = RWLOCK, 8
    waits = []
    for name, address in at.items():
        call, offset = futexes.get(name, (MUTEX, 0))
        waits += [(address + offset + word, call) for word in ([0, 4] if offset else [0])]
    assert lock_names(ws, app, waits) == [name.replace("local", "main::local") for name in at]


def test_without_dwarf_a_member_is_an_offset(ws):
    app, at = locks()
    waits = [(at["hidden"], MUTEX), (at["cache.lock"], MUTEX)]
    waits += [
        (at[name] + word, CONDITION) for name in ("changed", "cache.filled") for word in (40, 44)
    ]
    filled = at["cache.filled"] - at["cache.lock"] + 0x40 + 40
    assert lock_names(ws, app, waits) == ["hidden", "cache+0x40", "changed", f"cache+{filled:#x}"]


def test_a_lock_in_no_symbol_is_named_by_its_first_wait(ws):
    app, at = locks("-rdynamic")
    app = app.copy_to(ws / "stripped")
    ws.run("strip", app.file)
    waits = [(at["plain"], MUTEX), (at["hidden"], MUTEX), (1 << 30, CONDITION)]
    assert lock_names(ws, app, waits) == [
        "plain",
        "mutex in lookup (cache.c:42)",
        "condition variable in lookup (cache.c:42)",
    ]


def test_the_two_futexes_of_a_condition_variable_are_one_lock(ws):
    trace = Trace(causes=True).start()
    for address, function in (0x1028, "take"), (0x102C, "drain"):
        frames = stack(function, CONDITION)
        trace.wait(frames, 10, lock=trace.lock("futex", address=address, stack=frames))
    assert names(ws, trace, "lock") == ["condition variable in take"]


def test_static_locks_of_one_name_are_told_apart(ws):
    for name in "ab":
        (ws / f"{name}.c").write_text(f"static long lock[5]; long *{name}(void) {{ return lock; }}")
    ws.run("gcc", "-shared", "-fPIC", "a.c", "b.c", "-o", "lib.so")
    lines = ws.run("nm", "-n", "lib.so").stdout.splitlines()
    waits = [(int(line.split()[0], 16), MUTEX) for line in lines if line.endswith(" lock")]
    assert lock_names(ws, Binary(ws / "lib.so"), waits) == ["lock [a.c]", "lock [b.c]"]


def waker_of(ws, app, frames, kind, lock="outer_lock"):
    [address] = [int(line[:16], 16) for line in app.ask("nm").splitlines() if line.endswith(lock)]
    trace = Trace(app, causes=True).start()
    mutex = trace.mutex(BASE + address, app, address)
    # main has waited on the lock too, which does not make it the holder.
    waiting = [app.call("main", MUTEX), LIBC.at(MUTEX)]
    trace.wait(waiting, 10, waker=trace.waker(frames, tid=8, kind=kind), lock=mutex)
    [name] = names(ws, trace, "waker")
    return name


@pytest.mark.parametrize("compiler, level", [("gcc", "-O0"), ("gcc", "-O2"), ("clang", "-O2")])
def test_the_holder_is_the_function_that_has_the_lock(ws, compiler, level):
    app = compiled("blocking/holders.c", "-g", level, compiler=compiler)
    for calls, holder in [
        ("snapshot burn", "snapshot"),
        ("snapshot brief burn", "snapshot"),
        ("wrapped burn", "wrapped"),
        ("burn", "inlined"),
    ]:
        assert waker_of(ws, app, app.stack("main", *calls.split()), "holder") == holder
    nested = app.stack("main", "snapshot", "nested", "burn")
    assert waker_of(ws, app, nested, "holder", "inner_lock") == "nested"
    if platform.machine() == "x86_64":
        assert waker_of(ws, app, nested, "holder") == "snapshot"


def test_a_function_that_jumps_to_the_release_is_still_the_waker(ws):
    app = compiled("blocking/holders.c", "-g")
    unlock = [LIBC.at("pthread_mutex_unlock"), LINUX.at("futex_wake")]
    assert waker_of(ws, app, [app.call("main", "snapshot"), *unlock], "thread") == "snapshot"
    direct = app.call("main", "pthread_mutex_unlock")
    assert waker_of(ws, app, [direct, *unlock], "thread") == "main"


def test_a_wrapper_that_releases_is_not_the_holder(ws):
    app = compiled("blocking/holders.c", "-g")
    unlock = [LIBC.at("pthread_mutex_unlock"), LINUX.at("futex_wake")]
    called = [*app.stack("main", "wrapped")[:1], app.call("wrapped", "leave")]
    for inner in [], [app.call("leave", "pthread_mutex_unlock")]:
        assert waker_of(ws, app, [*called, *inner, *unlock], "thread") == "wrapped"


def test_a_heap_mutex_is_named_by_the_caller_of_a_wrapper(ws):
    app = compiled("blocking/holders.c", "-g")
    trace = Trace(app, causes=True).start()
    frames = [app.call("wrapped", "enter"), app.call("enter", MUTEX), LIBC.at(MUTEX)]
    [name] = names(ws, trace.wait(frames, 10, lock=trace.mutex(64, stack=frames)), "lock")
    assert re.fullmatch(r"mutex in wrapped \(holders.c:\d+\) > enter", name)


def test_a_waker_that_is_no_function_is_in_brackets(ws):
    trace = Trace(causes=True).start()
    wakers = {
        "[timer]": trace.waker(LINUX.stack("hrtimer_wakeup"), kind="timer"),
        "[disk]": trace.waker(kind="disk"),
        "[network]": trace.waker(kind="network"),
        "[cc1]": trace.waker(stack("finish", "exit"), 9, "cc1", 9, "child"),
        "[saver]": trace.waker(None, 8, "saver", kind="holder"),
        "[worker]": trace.waker(LIBC.stack("start_thread"), 10, "worker"),
    }
    for i, waker in enumerate(wakers.values()):
        trace.wait(stack("nap", "poll"), 100 - i, waker=waker)
    assert names(ws, trace, "waker") == list(wakers)


def test_a_join_waits_for_all_of_a_thread(ws):
    trace, frames = Trace(causes=True).start(), stack("", "pthread_join")
    thread = trace.waker(LIBC.stack("start_thread") + APP.stack("serve", "burn"), 8, kind="holder")
    trace.wait(frames, 10, waker=thread, lock=trace.lock("futex", address=64, stack=frames))
    assert "main > pthread_join on join in main, woken by serve\n" in summary(ws, trace)


@pytest.mark.parametrize("later, name", [("serve", "serve"), ("other", "[worker]")])
def test_a_thread_that_has_ended_goes_by_the_function_that_it_ran(ws, later, name):
    trace, frames = Trace(causes=True).start(), stack("", "pthread_join")
    ended = trace.waker(LIBC.stack("start_thread") + LINUX.stack("do_exit"), 8, "worker")
    trace.wait(frames, 20, waker=ended, lock=trace.lock("futex", address=64, stack=frames))
    trace.at(0).thread(8, "worker").work(APP.stack("serve", "burn"), 10).work(APP.stack(later), 10)
    assert names(ws, trace, "waker") == [name]


def server():
    """Two threads serve clients, all through one function that waits. Fifty have nothing to do."""
    trace = Trace(causes=True).start()
    poll = "wait_event", "epoll_wait"
    for tid in 8, 9:
        trace.at(0).thread(tid).work(APP.stack("main", "query"), 100)
        socket = trace.lock("socket", f"socket {tid}")
        commit = trace.waker(stack("query commit", "kill"), 17 - tid)
        trace.wait(
            stack(f"query update RowLockWait queue sleep_on {poll[0]}", poll[1]), 400, waker=commit
        )
        trace.wait(
            stack(f"read_client {poll[0]}", poll[1]),
            200,
            waker=trace.waker(kind="network"),
            lock=socket,
        )
        for holder, ms in ("snapshot", 210), ("evict", 90):
            frames = stack(f"query by_{holder} lookup", MUTEX)
            waker = trace.waker(stack(holder, "pthread_mutex_unlock"), 7)
            trace.wait(frames, ms, waker=waker, lock=trace.mutex(0x1000, stack=frames))
    for tid in range(100, 150):
        trace.at(0).thread(tid)
        trace.wait(
            stack(f"janitor sleep_on {poll[0]}", poll[1]), 1000, waker=trace.waker(kind="timer")
        )
    return trace


def test_the_summary_tells_waits_by_their_callers_and_sets_idle_threads_apart(ws):
    assert_expected("report-causes.txt", summary(ws, server()))


def test_folded_stacks_start_with_the_cause(ws):
    server().end().save(ws, "tr.dat")
    roots = {tuple(frames[:2]) for frames, _ in ws.stacks("--sort", "waker,lock")}
    assert {("snapshot", "mutex in lookup"), ("[network]", "socket 8")} <= roots


def test_a_tree_by_lock_has_the_functions_that_waited(ws):
    server().end().save(ws, "tr.dat")
    lines = ws.tr("report", "--sort", "lock", "-g").stdout.splitlines()
    at = next(i for i, line in enumerate(lines) if line.endswith("mutex in lookup"))
    assert lines[at + 1].split()[-1] == "main"


@pytest.mark.parametrize(
    "functions, call, is_idle",
    [
        ("lookup", MUTEX, False),
        ("lookup", "pthread_rwlock_rdlock", False),
        ("update LockRow wait_event", "poll", False),
        ("read_block tick_clock", "poll", True),
        ("take_job", CONDITION, True),
    ],
)
def test_a_thread_that_is_stuck_on_a_lock_is_not_idle(ws, functions, call, is_idle):
    trace = Trace(waits=True).start().work(APP.stack("main"), 100)
    text = summary(ws, trace.at(0).thread(8).wait(stack(functions, call), 100))
    assert ("Idle in" in text, "Blocked in" in text) == (is_idle, not is_idle)


def test_a_thread_that_sleeps_with_a_lock_is_not_idle(ws):
    trace = Trace(causes=True).start().wait(stack("flush", "usleep"), 100).at(0).thread(8)
    holder = trace.waker(None, 7, kind="holder")
    text = summary(ws, trace.wait(stack("lookup", MUTEX), 100, waker=holder, lock=trace.mutex(64)))
    assert "flush > usleep" in text and "Idle" not in text


@pytest.mark.parametrize("busy_ms", [1, 100])
def test_a_thread_that_keeps_the_main_one_waiting_is_not_idle(ws, busy_ms):
    trace = Trace(causes=True).start().work(APP.stack("main"), busy_ms)
    trace.wait(stack("ask", "read"), 500, waker=trace.waker(tid=8))
    trace.at(0).thread(8).wait(stack("relay", "read"), 500, waker=trace.waker(tid=9))
    trace.at(0).thread(9).wait(stack("fetch", "usleep"), 500)
    trace.at(0).thread(10).wait(stack("tick", "usleep"), 500)
    blocked, idle = summary(ws, trace).split("Idle in (1 thread")
    assert all(f"{name} > " in blocked for name in ("ask", "relay", "fetch")) and "tick" in idle


def test_a_wait_for_a_child_is_not_idle_and_does_not_make_the_child_busy(ws):
    trace = Trace(causes=True).start()
    child = trace.waker(None, 8, "server", 8, "child")
    trace.wait(stack("reap", "wait4"), 500, waker=child, lock=trace.lock("child", "child process"))
    trace.at(0).thread(8, pid=8).wait(stack("listen", "poll"), 500)
    trace.at(0).thread(9, pid=8).work(APP.stack("main"), 500)
    blocked, idle = summary(ws, trace).split("Idle in (1 thread")
    assert "reap > wait4 for [server]\n" in blocked and "listen > poll" in idle


def test_many_threads_that_share_the_work_are_not_idle(ws):
    trace = Trace(waits=True).start()
    for tid in range(100, 200):
        trace.at(0).thread(tid).work(APP.stack("main"), 10).wait(stack("relay", "read"), 990)
        trace.at(0).thread(tid + 100).wait(stack("spare", "read"), 1000)
    blocked, idle = summary(ws, trace).split("Idle in (100 threads")
    assert "relay > read" in blocked and "spare > read" in idle


def test_many_small_callers_stay_one_place(ws):
    trace = Trace(waits=True).start().work(APP.stack("main"), 100)
    for i in range(200):
        trace.wait(stack(f"caller{i} load", "pread"), 1)
    assert "200 ms  load > pread\n" in summary(ws, trace)
