"""Written traces of several processes."""

from trace_builder import Trace

CC1 = f"/usr/lib/gcc/{'x' * 50}/cc1 ... slow.c ... slow.c /tmp/cc1234.s"


def build(**more):
    """make runs a compiler, and two commands that overlap and get no sample."""
    trace = Trace(**more).start().rename("make", True, "make -j2").work("plan", 10)
    trace.fork(8, "gcc", pid=8, command="gcc ... slow.c")
    trace.at(20).fork(9, "cc1", pid=9, command=CC1).work("compile", 300).exit()
    trace.thread(8, "gcc", pid=8).at(330).exit()
    for pid, start in [(10, 15), (11, 45)]:
        trace.thread(7, "make", pid=7).at(start)
        trace.fork(pid, "sleep", pid=pid, command="sleep ...").skip(50).exit()
    return trace.thread(7, "make", pid=7).at(400).exit().end()


def many(count, pids=None):
    """One after the other, for a millisecond each."""
    trace = Trace().start().rename("sh", True, "sh loop")
    for number in range(count):
        pid = 100 + number % (pids or count)
        trace.fork(pid, "cat", pid=pid, command=f"cat {number}.txt")
        trace.work("copy", 1).exit().thread(7, "sh", pid=7)
    return trace.exit().end()
