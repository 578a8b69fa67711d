#!/usr/bin/python3
"""A second reader of the tr container, which shares no code with the first.

It follows container.md section by section, and exists to show that the text is enough.
`reader.py TRACE` prints the JSON that vectors/README.md describes. The exit status is 1 if the
trace is damaged, and 2 if it is refused. events.py goes on from these items to events.
It needs zstandard and xxhash (Debian: python3-zstandard, python3-xxhash).
"""

import argparse
import json
import math
import re
import struct
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import xxhash
import zstandard

Item = dict[str, Any]
Frame = tuple[int, int, bool]

VERSION = 1
MAGIC = b"\x89TRD\r\n\x1a\n"
SYNC = b"\xf7trC"
FILE_HEADER, CHUNK_HEADER = struct.Struct("<8sHHI"), struct.Struct("<4xHBBIIIIQQI4x")
METADATA, TIMELINE, SAMPLES, SYMBOLS, INDEX, MARKS, CHECKPOINT = range(1, 8)
MUST_UNDERSTAND, STARTS_SEGMENT = 1, 2
MAX_PAYLOAD, MAX_STRING, MAX_FRAMES, MAX_FIELDS, MAX_RANK = 64 << 20, 1 << 20, 32768, 21, 127
COOKIES = {1: "build_id", 2: "content", 3: "code", 4: "names"}
ATTRIBUTES = {0: "state", 1: "sampler", 2: "change", 3: "block", 4: "size"}
ATTRIBUTES |= {5: "waker", 6: "lock", 7: "wait"}

# A field is NAME:TYPE. A number for a type is a uint of at most so many bits.
HOST = "name:string kernel:string machine:string cpu_model:string cpus:64"
COMMAND = "argv:strings directory:string producer:string"
RECORDS = {
    1: ("host", HOST),
    2: ("command", COMMAND),
    3: ("clock", "name:string time:64 realtime_ns:sint"),
    4: ("stream", "id:16 source:string big_endian:64 pointer_size:64 long_size:64"),
    5: (
        "event",
        "id:16 stream:16 name:string unit:64 period:64 frequency:64 flags:64 call_graph:64"
        " stack_bytes:64 attributes:attributes",
    ),
    6: (
        "object",
        "id:24 kind:64 flags:64 path:string size:64 mtime_ns:sint cookies:cookies base:64"
        " loads:loads",
    ),
    7: ("thread", "id:20 pid:64 tid:64 comm:string run:20 command:optional"),
    8: ("marker", "event:16 kind:64 format:string types:string names:string counters:string"),
    9: ("caveat", "event:string text:string"),
    10: (
        "origin",
        "id:20 file:string first_run:20 runs:21 first:64 last:64 damaged:64 unfinished:64"
        f" flags:64 {HOST} {COMMAND} time:64 realtime_ns:sint",
    ),
    11: ("waker", "id:24 kind:64 pid:64 tid:64 comm:string end:64 stack:frames function:optional"),
    12: (
        "lock",
        "id:24 kind:64 name:string address:64 object:24 file_address:64 end:64 stack:frames",
    ),
    32: (
        "mmap3",
        "pid:64 tid:64 start:64 length:64 offset:64 protection:64 object:24 filename:string"
        " mtime_ns:sint cookies:cookies origin:20",
    ),
    33: ("fork", "pid:64 tid:64 parent_pid:64 parent_tid:64 origin:20"),
    34: ("comm", "pid:64 tid:64 comm:string exec:64 origin:20 command:optional"),
    35: ("exit", "pid:64 tid:64 origin:20"),
    36: ("loss", "kind:64 event:16 count:64"),
    37: ("run-start", "run:20 pid:64"),
    38: ("run-end", "run:20 status:64 user_ns:64 system_ns:64"),
    39: ("count", "run:20 event:16 count:64"),
    40: ("usage", "run:20 cpu_ns:64 stolen_ns:64"),
    41: ("resident", "run:20 pid:64 bytes:64 peak_bytes:64"),
}


class Malformed(Exception):
    """The rest of a payload is lost."""


class Refused(Exception):
    """The rest of the trace must not be read."""


def require(condition: object, fault: str) -> None:
    if not condition:
        raise Malformed(fault)


def checksum(data: bytes) -> int:
    return xxhash.xxh64_intdigest(data) & 0xFFFFFFFF


def wrap(number: int, bits: int = 64, signed: bool = False) -> int:
    number &= (1 << bits) - 1
    return number - (1 << bits) if signed and number >> (bits - 1) else number


def unzigzag(number: int) -> int:
    return (number >> 1) ^ -(number & 1)


class Cursor:
    """Primitives. Strings stay bytes until they are shown."""

    def __init__(self, data: bytes) -> None:
        self.data, self.at = data, 0

    def __bool__(self) -> bool:
        return self.at < len(self.data)

    def take(self, size: int) -> bytes:
        start, self.at = self.at, self.at + size
        require(self.at <= len(self.data), "a value is cut short")
        return self.data[start : self.at]

    def uint(self, bits: int = 64) -> int:
        number = 0
        for shift in range(0, 70, 7):
            byte = self.take(1)[0]
            number |= (byte & 0x7F) << shift
            if byte < 0x80:
                require(number >> bits == 0, f"a number has more than {bits} bits")
                return number
        raise Malformed("a number has more than 10 bytes")

    def sint(self) -> int:
        return unzigzag(self.uint())

    def split(self, high: "Cursor") -> int:
        return unzigzag(wrap(self.take(1)[0] | high.uint() << 8))

    def count(self) -> int:
        count = self.uint()
        require(count <= len(self.data) - self.at, "a count is more than the bytes that are left")
        return count

    def blob(self) -> bytes:
        return self.take(self.uint())

    def string(self) -> bytes:
        text = self.blob()
        require(len(text) <= MAX_STRING, "a string is too long")
        return text.partition(b"\0")[0]

    optional = string  # which the JSON leaves out if it is empty

    def strings(self) -> list[bytes]:
        return [self.string() for _ in range(self.uint())]

    def cookies(self) -> dict[str, str]:
        pairs = {self.uint(): self.blob() for _ in range(self.uint())}.items()
        return {COOKIES[kind]: data[:64].hex() for kind, data in pairs if kind in COOKIES and data}

    def attributes(self) -> dict[str, int]:
        pairs = {self.uint(): self.uint() for _ in range(self.uint())}.items()
        return {ATTRIBUTES[kind]: usual for kind, usual in pairs if kind in ATTRIBUTES}

    def loads(self) -> list[dict[str, int]]:
        keys = ("offset", "address", "size")
        return [{key: self.uint() for key in keys} for _ in range(self.uint())]

    def frames(self) -> list[Frame]:
        depth = self.uint()
        require(depth <= MAX_FRAMES, "a stack has too many frames")
        pairs = [(self.uint(25), self.uint()) for _ in range(depth)]
        return [(tag >> 1, offset, bool(tag & 1)) for tag, offset in pairs]

    def fields(self, table: str) -> Item:
        """A zero byte is the zero or empty value of every type, so it stands in for the absent."""
        values = {}
        for name, kind in (entry.split(":") for entry in table.split()):
            source = self or Cursor(b"\0")
            values[name] = source.uint(int(kind)) if kind.isdigit() else getattr(source, kind)()
            if kind in ("attributes", "optional") and not values[name]:
                del values[name]
        return values

    def long_double(self) -> float:
        """The nearest double."""
        flags, exponent, *words = (wrap(self.uint(), 32) for _ in range(6))
        fraction = sum(Fraction(word, 1 << 32 * place) for place, word in enumerate(words, 1))
        exponent = max(-2000, min(2000, wrap(exponent, 32, signed=True)))
        try:
            magnitude = float(fraction * Fraction(2) ** exponent)
        except OverflowError:
            magnitude = math.inf
        magnitude = math.nan if flags & 4 else math.inf if flags & 2 else magnitude
        return -magnitude if flags & 1 else magnitude


class Header(NamedTuple):
    type: int
    flags: int
    codec: int
    sequence: int
    segment: int
    stored_size: int
    size: int
    first: int
    last: int
    checksum: int


@dataclass
class Thread:
    time: int = 0
    stack: list[Frame] = field(default_factory=list)


class Segment:
    """Samples: their state, and how one is decoded."""

    def __init__(self) -> None:
        self.latest = 0
        self.events: dict[int, tuple[int, int, Item]] = {}  # period, interval and attributes
        self.threads: list[Thread] = []
        self.last_ids = {"waker": 0, "lock": 0}
        self.lists: dict[tuple[Frame | None, bool], list[Frame]] = defaultdict(list)

    def samples(self, payload: Cursor) -> Iterator[Item]:
        count = payload.count()
        sizes = [payload.uint() for _ in range(payload.uint())]
        require(len(sizes) >= 14, "columns are missing")
        columns = [Cursor(payload.take(size)) for size in sizes]
        for _ in range(count):
            yield self.sample(columns)

    def sample(self, columns: list[Cursor]) -> Item:
        event, number = columns[0].uint(), columns[1].uint()
        require(event in self.events and number < len(self.threads), "an id is not defined")
        (period, interval, usual), thread = self.events[event], self.threads[number]
        item: Item = {"item": "sample", "event": event, "thread": number}
        item["cpu"] = columns[2].uint(32)
        item["weight"] = wrap(period + columns[3].sint())
        item["end"] = min(columns[4].uint(), 6)
        for kind, name in ATTRIBUTES.items():
            if name in usual:
                varies = len(columns) > 14 + kind and columns[14 + kind].data
                difference = columns[14 + kind].sint() if varies else 0
                item.setdefault("attributes", {})[name] = wrap(usual[name] + difference)
        predicted = thread.time + interval if thread.time else self.latest
        item["time"] = thread.time = self.latest = wrap(predicted + columns[5].split(columns[6]))

        kept, pushes = len(thread.stack) - columns[7].uint(), columns[8].uint()
        require(kept >= 0 and kept + pushes <= MAX_FRAMES, "a stack has too few or too many frames")
        del thread.stack[kept:]
        for left in reversed(range(pushes)):
            caller = thread.stack[-1] if thread.stack else None
            thread.stack.append(self.push(columns, caller, leaf=left == 0))
        for name, last in self.last_ids.items():
            require(item.get("attributes", {}).get(name, 0) <= last, f"a {name} is not defined")
        return {**item, "stack": list(thread.stack)}

    def push(self, columns: list[Cursor], caller: Frame | None, leaf: bool) -> Frame:
        recent, other = self.lists[caller, leaf], self.lists[caller, not leaf]
        if rank := columns[10 if leaf else 9].uint():
            require(rank <= len(recent), "a rank is past the end of its list")
            frame = recent.pop(rank - 1)
        else:
            tag = columns[11].uint(25)
            candidates = [*recent[:1], *other[:1], caller or (0, 0, False)]
            near = next((each[1] for each in candidates if each[0] == tag >> 1), 0)
            frame = (tag >> 1, wrap(near + columns[12].split(columns[13])), bool(tag & 1))
            del recent[MAX_RANK - 1 :]
        recent.insert(0, frame)
        return frame


def marks(payload: Cursor, types: dict[int, bytes]) -> Iterator[Item]:
    sizes = [payload.uint() for _ in range(3)]
    heads, times, values = [Cursor(payload.take(size)) for size in sizes]
    while heads:
        count, time = heads.uint(), heads.uint()
        head: Item = {"pid": heads.uint(), "tid": heads.uint(), "run": heads.uint(20)}
        head["comm"] = heads.blob().partition(b"\0")[0]
        require(count, "a batch is empty")
        previous = [0] * 256
        for _ in range(count):
            time, event = wrap(time + times.uint()), values.uint()
            require(event in types, "a mark's marker is not defined")
            fields = [
                mark_field(values, letter, previous, (7 * event + number) % 256)
                for number, letter in enumerate(types[event].decode())
            ]
            yield {"item": "mark", "time": time, "event": event, **head, "values": fields}


def mark_field(values: Cursor, letter: str, previous: list[int], slot: int) -> Any:
    if letter == "d":
        return struct.unpack("<d", values.take(8))[0]
    if letter == "q":
        return values.long_double()
    if letter == "s":
        head = values.uint()
        text = values.take(head >> 2)
        return None if head & 2 else (text, bool(head & 1))
    previous[slot] = wrap(previous[slot] + values.sint())
    return wrap(previous[slot], 32 if letter in "iI" else 64, signed=letter.islower())


def symbols(payload: Cursor) -> Iterator[Item]:
    strings, start = [b"", *payload.strings()], 0
    for _ in range(payload.count()):
        body = Cursor(payload.blob())
        owner, start = body.uint(24), wrap(start + body.sint())
        end, places = start + body.uint(), []
        for _ in range(body.uint()):
            numbers = {key: body.uint() for key in ("function", "unit", "file")}
            require(max(numbers.values()) < len(strings), "a symbol's string does not exist")
            place: Item = {key: strings[number] for key, number in numbers.items()}
            places.append({**place, "line": body.uint(32), "entry": body.uint()})
        require(places and end == wrap(end), "a symbol has no place, or its range wraps")
        yield {"item": "symbol", "object": owner, "start": start, "end": end, "places": places}


def expand(header: Header, stored: bytes) -> bytes:
    if header.codec == 0:
        require(len(stored) == header.size, "the payload does not have its size")
        return stored
    require(header.size <= 4096 + 256 * len(stored), "the payload would expand too far")
    zstd, payload = zstandard.ZstdDecompressor(max_window_size=1 << 31), b""
    try:
        # Only a stream can be stopped at a size, and only a decompressobj sees a frame's end.
        size = len(zstd.stream_reader(stored, read_across_frames=True).read(header.size + 1))
        require(size == header.size, "the payload does not expand to its size")
        while stored:
            frame = zstd.decompressobj()
            payload += frame.decompress(stored)
            require(frame.eof, "a frame is cut short")
            stored = frame.unused_data
    except zstandard.ZstdError as error:
        raise Malformed(str(error)) from error
    return payload


class Reader:
    """Headers, records and recovery."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        self.at = FILE_HEADER.size
        self.version = self.segments = self.due = 0
        self.intact = self.finished = self.gap_is_reported = False
        self.segment = Segment()
        self.types: dict[int, bytes] = {}

    def items(self) -> Iterator[Item]:
        if len(self.data) < FILE_HEADER.size:
            raise Refused("too short for a trace")
        magic, self.version, needed, check = FILE_HEADER.unpack_from(self.data)
        if magic != MAGIC or check != checksum(self.data[:12]):
            raise Refused("not a trace, or its header is damaged")
        if needed > VERSION:
            raise Refused(f"the trace needs a reader of version {needed}")

        while len(self.data) - self.at >= CHUNK_HEADER.size and not self.finished:
            yield from self.step()
        if self.finished and self.at < len(self.data):
            yield self.damage("bytes follow the index")

    def header(self, at: int) -> Header | None:
        data = self.data[at : at + CHUNK_HEADER.size]
        if data[:4] != SYNC or data[44:] != struct.pack("<I", checksum(data[:44])):
            return None
        return Header(*CHUNK_HEADER.unpack(data))

    def search(self, at: int) -> int:
        while (at := self.data.find(SYNC, at + 1)) >= 0:
            if self.header(at):
                return at
        return len(self.data)

    def damage(self, message: str, header: Header | None = None) -> Item:
        first, last = (header.first, header.last) if header else (0, 0)
        return {"item": "damage", "first": first, "last": last, "message": message}

    def step(self) -> Iterator[Item]:
        """Reads the chunk at `at`, and moves on."""
        start, header = self.at, self.header(self.at)
        if not header:
            yield self.damage(f"at byte {start}: no valid chunk header")
            self.at, self.intact, self.gap_is_reported = self.search(start), False, True
            return
        where = f"chunk {header.sequence} at byte {start}"
        self.at += CHUNK_HEADER.size + header.stored_size
        stored = self.data[start + CHUNK_HEADER.size : self.at]
        too_large = max(header.size, header.stored_size) > MAX_PAYLOAD
        is_cut = not too_large and len(stored) < header.stored_size
        is_sound = not too_large and not is_cut and checksum(stored) == header.checksum
        if not is_sound:
            self.at = self.search(start)
        if is_cut and self.at == len(self.data):
            return
        if header.sequence < self.due:
            yield self.damage(f"{where}: it is repeated, or starts another trace")
            self.intact = False
            self.at = self.at if header.sequence else len(self.data)
            return
        if header.sequence > self.due:
            self.intact = False
            if not self.gap_is_reported:
                yield self.damage(f"{where}: chunk {self.due} was due")
        self.due, self.gap_is_reported = header.sequence + 1, False
        if header.flags & STARTS_SEGMENT:
            self.segment, self.intact = Segment(), True
            self.segments += 1
        try:
            require(is_sound, "the payload is too large, is cut or has the wrong checksum")
            yield from self.chunk(header, stored)
        except Malformed as fault:
            yield self.damage(f"{where}: {fault}", header)
            self.intact &= header.type not in (METADATA, SAMPLES)

    def chunk(self, header: Header, stored: bytes) -> Iterator[Item]:
        payload = Cursor(expand(header, stored) if header.codec <= 1 else b"")
        keys = ("type", "flags", "codec", "sequence", "segment", "first", "last")
        yield {"item": "chunk", **{key: getattr(header, key) for key in keys}}
        if header.codec > 1 or not METADATA <= header.type <= CHECKPOINT:
            if header.flags & MUST_UNDERSTAND:
                raise Refused(f"chunk {header.sequence} has an unknown type or codec")
        elif header.type in (METADATA, TIMELINE):
            yield from self.records(payload, timed=header.type == TIMELINE)
        elif header.type == SAMPLES:
            require(self.intact, "its samples depend on a chunk that was lost")
            yield from self.segment.samples(payload)
        elif header.type == SYMBOLS:
            yield from symbols(payload)
        elif header.type == MARKS:
            yield from marks(payload, self.types)
        self.finished = header.type == INDEX

    def records(self, payload: Cursor, timed: bool) -> Iterator[Item]:
        while payload:
            kind, body = payload.uint(), Cursor(payload.blob())
            if kind not in RECORDS:
                continue
            require(timed == (kind >= 32), "a record is in the wrong type of chunk")
            require(body or not timed, "a record has no time")
            name, table = RECORDS[kind]
            item = {"item": name, **body.fields("time:64 " * timed + table)}
            self.define(item)
            yield item

    def define(self, item: Item) -> None:
        """Keeps what later chunks are decoded by."""
        if item["item"] == "event" and self.intact:
            interval = item["period"] if item["unit"] == 1 else 0
            predictions = (item["period"], interval, item.get("attributes", {}))
            known = self.segment.events.setdefault(item["id"], predictions)
            require(known == predictions, "an event changes within a segment")
        elif item["item"] == "thread" and self.intact:
            require(item["id"] == len(self.segment.threads), "a thread is out of order")
            self.segment.threads.append(Thread())
        elif item["item"] in self.segment.last_ids and self.intact:
            self.segment.last_ids[item["item"]] += 1
            require(item["id"] == self.segment.last_ids[item["item"]], "an id is out of order")
        elif item["item"] == "object":
            require(item["id"], "object 0 is defined")
        elif item["item"] == "origin":
            require(item["runs"] <= 1 << 20, "an origin has too many runs")
        elif item["item"] == "marker":
            types = item["types"]
            require(len(types) <= MAX_FIELDS and not types.strip(b"iIlLdqs"), "unknown types")
            require(self.types.setdefault(item["event"], types) == types, "a marker's types change")


def plain(value: Any) -> Any:
    """As the JSON of the vectors spells it."""
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace").replace("\0", "\\x00")
    if isinstance(value, float):
        return "-" * (math.copysign(1, value) < 0) + re.sub(r"\.?0*p", "p", abs(value).hex())
    if isinstance(value, dict):
        return {key: plain(each) for key, each in value.items()}
    return [plain(each) for each in value] if isinstance(value, (list, tuple)) else value


def read(data: bytes) -> Item:
    reader, items = Reader(data), []
    try:
        for item in reader.items():
            items.append(item)
    except Refused as refusal:
        return {"items": items, "error": str(refusal)}
    return {"items": items, **{k: getattr(reader, k) for k in ("version", "segments", "finished")}}


def main(description: str, lines: Callable[[Item], list[Item]]) -> int:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("trace", type=Path)
    options = parser.parse_args()
    try:
        found = read(options.trace.read_bytes())
    except OSError as error:
        parser.error(str(error))
    for line in lines(found):
        print(json.dumps(plain(line)))

    faults = [item["message"] for item in found["items"] if item["item"] == "damage"]
    remark = found.get("error", "" if found.get("finished") else "the trace is unfinished")
    for message in faults + [remark] * bool(remark):
        print(f"{options.trace}: {message}", file=sys.stderr)
    return 2 if "error" in found else 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main("Print what is in a tr trace, as JSON.", lambda found: [found]))
