"""Writes traces with exact contents, through the product's writer (tests/tools/write_trace.c).

    Trace().start().work("parse;read", 100).wait("fetch", 250).end().save(ws)

    app = compiled("shares.c", "-g")
    Trace(app).start().work("sixty", 60).work([app.call("main", "ten"), app.at("ten", 4)], 10)

    trace = Trace(waits=True, causes=True).start().fork(9, "cc1", pid=9, command="cc1 a.c")
    trace.wait("lookup", 20, waker=trace.waker("snapshot", tid=8), lock=trace.mutex(0x1000))

Times are in milliseconds. A trace has a present time and a present thread, and what is added
happens then and there. A stack is a list of frames, outermost first; or a string of the functions
of the trace's program that lie below main, with semicolons between them.
"""

import contextlib
import os
import struct

from objects import FUNCTION_SIZE, Binary, Embedded, FILE
from workspace import BUILD

MS = 1_000_000
EPOCH_MS = 1_700_000_000_000

# The numbers of spec/container.md.
COUNT, NS, BYTES = range(3)
NO_STACKS, FRAME_POINTERS, DWARF = range(3)
NO_KERNEL, KERNEL_DENIED, MARKER, TRIGGERED, WAITING, CALLS = 1, 1 | 4, 8, 16, 32, 256
PLAIN, BEGIN, END, COUNTER = range(4)
WHOLE, NOT_TAKEN, CUT = range(3)
EMBEDDED = 2
SAMPLER, PERF, AGENT, PTRACE = 1, 1, 2, 3
HEAP, CHANGE, BLOCK, SIZE = 512, 2, 3, 4
ALLOCATED, KEPT, FREED, LEFT, FORGOTTEN, RESTATED, BROKEN = range(1, 8)
HEAP_EVENTS = {"alloc": ALLOCATED, "heap-kept": KEPT, "heap-gone": FREED}
WAKER, LOCK, WAIT = 5, 6, 7
WAKERS = ["untold", "thread", "holder", "child", "timer", "disk", "network", "interrupt", "outside"]
LOCKS = ["untold", "futex", "mutex", "file", "file-lock", "pipe", "socket", "descriptors", "child"]
STREAMS = ["perf", "tr-mark", "tracefs"]
RECORDS = {
    **dict(host=1, command=2, clock=3, stream=4, event=5, object=6, marker=8, caveat=9),
    **dict(mmap3=32, fork=33, comm=34, exit=35, loss=36, run_start=37, run_end=38, usage=40),
    **dict(waker=11, lock=12, resident=41),
}
# And those of write_trace.c.
RECORD, BINARY, SYMBOL, SAMPLE, MARK, FLUSH, FINISH, CHECKPOINT, CAUSE = range(9)


def encode(*fields):
    out = bytearray()
    for field in fields:
        if isinstance(field, int):
            while field > 0x7F:
                out.append(field & 0x7F | 0x80)
                field >>= 7
            out.append(field)
        elif isinstance(field, list):
            out += encode(len(field))
            for item in field:
                out += encode(*item) if isinstance(item, tuple) else encode(item)
        else:
            blob = os.fsencode(field)
            out += encode(len(blob)) + blob
    return bytes(out)


def signed(number):
    return number << 1 ^ number >> 63


def type_of(value):
    if isinstance(value, int):
        return "i" if abs(value) < 2**31 else "l" if value < 2**63 else "L"
    return "d" if isinstance(value, float) else "s"


def in_marker_memory(letter, value):
    if letter != "s":
        return struct.pack("=" + {"l": "q", "L": "Q"}.get(letter, letter), value)
    if value is None:
        return struct.pack("=I", 1 << 31)
    text = os.fsencode(value)
    return struct.pack("=I", len(text)) + text + bytes(-len(text) % 4)


class Trace:
    """Its clock stands at `boot` when the wall clock stands at `wall`; times count from then.

    It samples `event`, unless that is None, and with `waits` also off-cpu and cpu-wait. With
    `causes` those waits may have wakers and locks. With `heap` it has the heap's events. Keywords
    that are not named here go to define().
    """

    def __init__(
        self,
        program=None,
        host="here",
        boot=1000,
        wall=0,
        command=None,
        directory="/",
        cpu_model="",
        event="cpu-clock",
        waits=False,
        causes=False,
        heap=False,
        **sampling,
    ):
        self.program, self.boot = program or Embedded(), boot
        self.items, self.events, self.objects, self.frames, self.stacks = [], {}, {}, {}, {}
        self.streams, self.periods, self.event, self.run = set(), {}, event, 0
        self.first_ids = {}  # by name, which several markers may have
        self.commands, self.long_waits = {}, 0  # the first by process
        self.at(0).thread(7, "app", pid=7)
        self.record("host", host, "6.1", "", cpu_model, 1)
        self.record("clock", "monotonic", boot * MS, signed((EPOCH_MS + wall) * MS))
        if command:
            self.record("command", command, directory, "trace_builder")
        if event:
            self.define(event, **sampling)
        for name in ["off-cpu", "cpu-wait"] if waits or causes else []:
            usual = [(WAKER, 0), (LOCK, 0), (WAIT, 0)] if causes and name == "off-cpu" else []
            self.define(name, period=0, flags=WAITING, attributes=usual)
        self.blocks = {}  # those that are live, by run and number
        self.spare_numbers, self.next_number = [], 0
        for name, change in HEAP_EVENTS.items() if heap else []:
            usual = [(CHANGE, change), (BLOCK, 0), *[(SIZE, 0)] * (change != FREED)]
            self.define(name, 0, BYTES, HEAP, attributes=usual)

    def put(self, kind, body=b""):
        self.items.append(encode(kind, body))
        return self

    def record(self, name, *fields):
        """Any record, by the fields of its table in the specification."""
        return self.put(RECORD, encode(RECORDS[name], encode(*fields)))

    def define(
        self,
        name,
        period=1,
        unit=NS,
        flags=0,
        call_graph=DWARF,
        source="perf",
        key=None,
        hz=0,
        sampler=None,
        attributes=(),
    ):
        """Another event. A period of time is in milliseconds. `sampler` is the usual one."""
        stream = STREAMS.index(source)
        if stream not in self.streams:
            self.streams.add(stream)
            self.record("stream", stream, source)
        number = self.events[key or name] = len(self.events)
        self.first_ids.setdefault(name, number)
        period = self.periods[name] = round(period * MS) if unit == NS else period
        fields = number, stream, name, unit, period, hz, flags, call_graph
        return self.record("event", *fields, 0, [(SAMPLER, sampler)] if sampler else [*attributes])

    def caveat(self, text, event=""):
        return self.record("caveat", event, text)

    # Time and threads

    def at(self, ms):
        self.now = round((self.boot + ms) * MS)
        return self

    def skip(self, ms):
        self.now += round(ms * MS)
        return self

    def thread(self, tid, comm=None, pid=None, cpu=0, command=None):
        """Goes on in that thread, with the name and the process of the last unless given."""
        self.tid, self.comm, self.pid, self.cpu = tid, comm or self.comm, pid or self.pid, cpu
        if command is not None:
            self.commands[self.pid] = command
        return self

    def fork(self, tid, comm=None, pid=None, cpu=0, command=""):
        """As thread(), for one that the present thread starts."""
        self.record("fork", self.now, pid or self.pid, tid, self.pid, self.tid)
        return self.thread(tid, pid=pid, cpu=cpu).rename(comm or self.comm, bool(pid), command)

    def rename(self, comm, is_exec=False, command=""):
        """An exec gives the process that command line."""
        self.comm = comm
        if is_exec:
            self.commands[self.pid] = command
        return self.record("comm", self.now, self.pid, self.tid, comm, is_exec, 0, command)

    def map(self, binary, start=0x400000):
        where = start, binary.file.stat().st_size, 0, 5, self.object_id(binary), binary.path
        return self.record("mmap3", self.now, self.pid, self.tid, *where)

    def exit(self):
        return self.record("exit", self.now, self.pid, self.tid)

    # Runs

    def start(self, ms=0, run=0):
        self.at(ms).run = run
        return self.record("run_start", self.now, run, self.pid)

    def end(self, user=0, system=0, status=0):
        return self.record("run_end", self.now, self.run, status, user * MS, system * MS)

    def usage(self, cpu, stolen=0):
        return self.record("usage", self.now, self.run, cpu * MS, stolen * MS)

    def lose(self, count, event=None):
        """Samples, or hits of the first marker of that name."""
        number = self.first_ids[event or self.event]
        return self.record("loss", self.now, 0, number, count)

    def gap(self, ms):
        """Time passes, in which hits are lost."""
        return self.record("loss", self.now, 5, 0, round(ms * MS)).skip(ms)

    # Samples

    def declare(self, code, is_named=True):
        """States an object, as its first frame does. A later statement replaces the earlier."""
        number = self.objects.setdefault(code, len(self.objects) + 1)
        if isinstance(code, Binary):
            status = code.file.stat()
            fields = number, FILE, code.flags, code.path, status.st_size, signed(status.st_mtime_ns)
            return self.put(BINARY, encode(code.file, RECORDS["object"], encode(*fields)))
        cookies = [(1, bytes.fromhex(code.build_id))] if code.build_id else []
        head = number, code.kind, EMBEDDED * is_named | code.flags, code.path
        return self.record("object", *head, code.size, signed(code.mtime), cookies, code.base)

    def object_id(self, code):
        if code and code not in self.objects:
            self.declare(code)
        return self.objects.get(code, 0)

    def encode_frame(self, frame):
        number = self.object_id(frame.object)
        if frame.places:
            start = frame.offset - frame.offset % FUNCTION_SIZE
            places = (field for place in frame.places for field in place)
            self.put(SYMBOL, encode(number, start, FUNCTION_SIZE, *places))
        self.frames[frame] = encode(number << 1 | frame.exact, frame.offset)
        return self.frames[frame]

    def encode_stack(self, stack):
        if not isinstance(stack, str):
            known = self.frames.get
            return b"".join([known(frame) or self.encode_frame(frame) for frame in stack])
        if stack not in self.stacks:
            functions = filter(None, ["main", *stack.split(";")])
            self.stacks[stack] = self.encode_stack(self.program.stack(*functions))
        return self.stacks[stack]

    def whose(self):
        return encode(self.comm, self.pid, self.tid, self.run, self.commands.get(self.pid, ""))

    def sample(self, stack, weight=None, event=None, end=WHOLE, attributes=()):
        """One sample, which takes no time. `weight` is in the event's own unit."""
        event = event or self.event
        weight = self.periods[event] if weight is None else weight
        head = encode(self.events[event], self.now, weight, self.cpu, end, [*attributes])
        return self.put(SAMPLE, self.whose() + head + self.encode_stack(stack))

    def work(self, stack, ms, end=WHOLE, periods=1, sampler=0):
        """A sample at the end of each period, or of every so many."""
        period = self.periods[self.event] * periods
        before = self.whose() + encode(self.events[self.event])
        after = encode(period, self.cpu, end, [(SAMPLER, sampler)] if sampler else [])
        after += self.encode_stack(stack)
        for _ in range(round(ms * MS) // period):
            self.now += period
            self.put(SAMPLE, before + encode(self.now) + after)
        return self

    # Waits

    def wait(self, stack, ms, event="off-cpu", waker=None, lock=None, slices=1):
        """`waker` and `lock` come from the methods below. Only the last slice has the waker."""
        self.long_waits += slices > 1
        attributes = [(WAIT, self.long_waits)] if slices > 1 else []
        for left in reversed(range(slices)):
            for cause in filter(None, [lock, not left and waker]):
                self.put(CAUSE, cause)
            self.skip(ms / slices).sample(stack, round(ms / slices * MS), event, WHOLE, attributes)
        return self

    def cause(self, name, *fields, stack, end):
        frames = b"" if stack is None else self.encode_stack(stack)
        depth = sum(byte < 0x80 for byte in frames) // 2
        end = NOT_TAKEN if stack is None else end
        return encode(RECORDS[name], encode(0, *fields, end, depth) + frames)

    def waker(self, stack=None, tid=0, comm=None, pid=None, kind="thread", end=WHOLE):
        """`kind` is one of WAKERS. A thread has the present name and process unless given."""
        who = (pid or self.pid, tid, comm or self.comm) if tid else (0, 0, comm or "")
        return self.cause("waker", WAKERS.index(kind), *who, stack=stack, end=end)

    def lock(self, kind, name="", address=0, binary=None, file_address=0, stack=None):
        """`kind` is one of LOCKS. `stack` is that of the first wait on the address."""
        where = address, self.object_id(binary), file_address
        return self.cause("lock", LOCKS.index(kind), name, *where, stack=stack, end=WHOLE)

    def mutex(self, address, binary=None, file_address=0, stack=None):
        return self.lock("mutex", "", address, binary, file_address, stack)

    # The heap

    def alloc(self, stack, size, weight=None, name=None, end=WHOLE, event="alloc"):
        """A block, which is exact unless it has a weight. free() knows it by `name`, or else by
        its stack."""
        number = self.spare_numbers.pop() if self.spare_numbers else self.next_number
        self.next_number = max(self.next_number, number + 1)
        block = number, self.pid, self.whose(), stack, size, size if weight is None else weight, end
        key = name if name is not None else stack if isinstance(stack, str) else tuple(stack)
        self.blocks.setdefault((self.run, key), []).append(block)
        return self.state_block(event, block)

    def state_block(self, event, block):
        number, _, whose, stack, size, weight, end = block
        attributes = [(BLOCK, number), (SIZE, size)]
        head = encode(self.events[event], self.now, weight, self.cpu, end, attributes)
        return self.put(SAMPLE, whose + head + self.encode_stack(stack))

    def change(self, change, number=0, pid=0):
        attributes = [(CHANGE, change), (BLOCK, number)]
        head = encode(self.events["heap-gone"], self.now, 0, 0, NOT_TAKEN, attributes)
        return self.put(SAMPLE, encode("", pid, 0, self.run, "") + head)

    def free(self, name, change=FREED):
        """The oldest live block of that name or stack."""
        key = self.run, tuple(name) if isinstance(name, list) else name
        number, pid, *_ = self.blocks[key].pop(0)
        if not self.blocks[key]:
            del self.blocks[key]
        self.spare_numbers.append(number)
        return self.change(change, number, pid)

    def leave(self, change=LEFT):
        """Ends all blocks of the present process, as its exit does."""
        for key, blocks in list(self.blocks.items()):
            blocks.sort(key=lambda block: block[1] != self.pid)
            while key[0] == self.run and blocks and blocks[0][1] == self.pid:
                self.free(key[1], change)
        return self

    def restate(self, earlier=None):
        """Says what is live, as a rotated file does. `earlier` is the trace of the file before."""
        if earlier:
            self.blocks = {key: list(blocks) for key, blocks in earlier.blocks.items()}
            self.spare_numbers, self.next_number = list(earlier.spare_numbers), earlier.next_number
        self.change(RESTATED)
        for (run, _), blocks in self.blocks.items():
            for block in blocks if run == self.run else []:
                self.state_block("heap-kept", block)
        return self

    def resident(self, now, peak=None, pid=None):
        pid = self.pid if pid is None else pid
        return self.record("resident", self.now, self.run, pid, now, peak or now)

    # Markers

    def mark(self, name, text="", *args, kind=PLAIN, names="", stack=None, counters={}, call=None):
        """A hit. `text` is its format, and `call` the call number of a probe's."""
        extra = [*counters.values(), *([] if call is None else [call])]
        types = ("l" if kind == COUNTER else "".join(map(type_of, args))) + "L" * len(extra)
        key = name, kind, text, types
        if key not in self.events:
            flags, source = (MARKER, "tr-mark") if call is None else (MARKER | CALLS, "tracefs")
            self.define(name, 1, COUNT, flags, DWARF if stack else NO_STACKS, source, key)
            self.record("marker", self.events[key], kind, text, types, names, ",".join(counters))
        fields = b"".join(map(in_marker_memory, types, [*args, *extra]))
        self.put(MARK, self.whose() + encode(self.events[key], self.now, types) + fields)
        return self.sample(stack, 1, key) if stack else self

    def counter(self, name, value):
        return self.mark(name, "%lld", value, kind=COUNTER)

    @contextlib.contextmanager
    def span(self, name, text="", *args):
        yield self.mark(name, text, *args, kind=BEGIN)
        self.mark(name, kind=END)

    # Output

    def flush(self):
        """Ends the chunks. What follows states its names again, so that it can outlive them."""
        self.frames, self.stacks = {}, {}
        return self.put(FLUSH)

    def checkpoint(self):
        """Tells one who reads the trace as it grows that all up to now has come."""
        return self.flush().put(CHECKPOINT, encode(self.now))

    def to_bytes(self, ws, finished=True, **more):
        items = b"".join([*self.items, encode(FINISH if finished else FLUSH, b"")])
        return ws.run(BUILD / "tests/tools/write_trace", input=items, text=False, **more).stdout

    def save(self, ws, name="tr.dat", finished=True):
        """It counts as recorded here, if the file system has extended attributes."""
        with open(ws / name, "wb") as file:
            self.to_bytes(ws, finished, stdout=file)
        return name
