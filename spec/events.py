#!/usr/bin/python3
"""Joins the items of reader.py into events, as container.md says.

`events.py TRACE` prints the samples and marks in time order, a line of JSON each. Frames have the
names that the trace itself holds, and no other file is opened.
"""

import ctypes
import errno
import os
import re
import sys
from collections import defaultdict
from typing import Any

from reader import Item, Malformed, main, require, wrap

TRACEPOINT, MAX_ARGUMENTS, WIDEST, INTEGERS = 4, 16, 99999, "iIlL"
LIBC = ctypes.CDLL(None)
CONVERSION = re.compile(
    rb"%(?:(\d+)\$)?([-+ #0'I]*)(\*(?:\d+\$)?|\d*)(?:\.(\*(?:\d+\$)?|\d*))?"
    rb"(hh|ll|[hlLqjzZt]?)(.?)",
    re.DOTALL,
)
FIELD = re.compile(rb"field:(.*?) ?(\w+)(\[\w*\])?;\s*offset:(\d+);\s*size:(\d+);\s*signed:(\d);")


def names(text: bytes) -> list[str]:
    return [name.strip(b" ").decode(errors="replace") for name in text.split(b",")] if text else []


class Text:
    """One hit's text and arguments. The C library converts the numbers."""

    def __init__(self, form: bytes, types: str, values: list[Any]) -> None:
        self.types, self.values, self.args = types, values, list(values)
        self.turn, self.styles, self.count = 0, set[bool](), 0
        pieces, done = [], 0
        for match in CONVERSION.finditer(form):
            try:
                pieces.append((form[done : match.start()], match, self.fields(match)))
            except Malformed:
                break
            self.count = max(self.count, *(index + 1 for index in pieces[-1][2]))
            done = match.end()
        self.text = b"".join(text + self.convert(*rest) for text, *rest in pieces) + form[done:]
        del self.args[self.count :]

    def field(self, position: bytes | None, letters: str) -> int:
        self.turn += not position
        self.styles.add(not position)
        index = int(position or self.turn) - 1
        fits = 0 <= index < min(len(self.types), MAX_ARGUMENTS) and self.types[index] in letters
        require(fits and len(self.styles) == 1, "no field fits")
        return index

    def fields(self, match: re.Match[bytes]) -> list[int]:
        """Those of the width, the precision and the value; -1 for none."""
        position, _, width, precision, _, letter = match.groups(b"")
        require(letter and letter in b"diouxXbBcCpsSeEfFgGaAm%", "an unknown conversion")
        stars = [self.field(a[1:-1], INTEGERS) if b"*" in a else -1 for a in (width, precision)]
        letters = "s" if letter in b"sS" else "dq" if letter in b"eEfFgGaA" else INTEGERS
        return [*stars, -1 if letter in b"m%" else self.field(position, letters)]

    def convert(self, *parts: Any) -> bytes:
        match, (width_field, precision_field, index) = parts
        _, flags, width, precision, length, letter = match.groups()
        width = self.amount(width_field, width)
        precision = -1 if precision is None else self.amount(precision_field, precision)
        text: bytes
        if letter == b"%":
            return b"%"
        if letter == b"m":
            has_errno = self.types[self.count : self.count + 1] in list(INTEGERS)
            number = wrap(self.values[self.count], 32, signed=True) if has_errno else 0
            name = errno.errorcode.get(number) if b"#" in flags else None
            text = printf(b"%.*s", precision, (name or os.strerror(number)).encode())
        elif letter in b"sS":
            string, is_cut = self.values[index] or (None, False)
            text = printf(b"%.*s", precision, string)
            text += b"[...]" * (is_cut and not 0 <= precision <= len(string or b""))
        elif letter in b"cC":
            text = character(self.values[index], is_wide=letter == b"C" or length == b"l")
        else:
            size, number = self.number(index, length, letter)
            return printf(b"%" + flags + b"*.*" + size + letter, width, precision, number)
        return text.ljust(abs(width)) if width < 0 or b"-" in flags else text.rjust(width)

    def amount(self, index: int, digits: bytes) -> int:
        number = int(digits or b"0") if index < 0 else wrap(self.values[index], 32, signed=True)
        return max(-WIDEST, min(number, WIDEST))

    def number(self, index: int, length: bytes, letter: bytes) -> tuple[bytes, Any]:
        value, kind = self.values[index], self.types[index]
        if kind in "dq":
            return b"", ctypes.c_double(value)
        bits = 32 if kind in "iI" else 64
        if letter == b"p":
            return b"", ctypes.c_void_p(wrap(value, bits))
        bits = {b"hh": 8, b"h": 16}.get(length, bits)
        self.args[index] = wrap(value, bits, signed=kind.islower())
        return b"ll", ctypes.c_longlong(wrap(value, bits, signed=letter in b"di"))


def printf(form: bytes, *arguments: Any) -> bytes:
    size = LIBC.snprintf(None, ctypes.c_size_t(0), form, *arguments)
    out = ctypes.create_string_buffer(size + 1)
    LIBC.snprintf(out, ctypes.c_size_t(size + 1), form, *arguments)
    return out.value


def character(code: int, is_wide: bool) -> bytes:
    if not is_wide:
        return bytes([code & 0xFF])
    return chr(code if 0 <= code < 0xD800 or 0xE000 <= code <= 0x10FFFF else 0xFFFD).encode()


def spell(value: Any) -> Any:
    return value[0] + b"[...]" * value[1] if isinstance(value, tuple) else value


def tracepoint_fields(form: bytes, payload: bytes, stream: Item) -> Item:
    """Integers and strings. Other fields are their bytes, in hexadecimal."""
    fields: Item = {}
    for kind, name, array, offset, size, signed in FIELD.findall(form):
        data = payload[int(offset) : int(offset) + int(size)]
        order: Any = "big" if stream["big_endian"] else "little"
        value: Any = int.from_bytes(data, order, signed=signed == b"1")
        if kind.startswith((b"__data_loc", b"__rel_loc")):
            start = (value & 0xFFFF) + (int(offset) + 4 if kind.startswith(b"__rel_loc") else 0)
            value = payload[start : start + (value >> 16 & 0xFFFF)]
        elif array or len(data) not in (1, 2, 4, 8):
            value = data
        if isinstance(value, bytes):
            value = value.partition(b"\0")[0] if b"char" in kind else value.hex()
        if not name.startswith(b"common_"):
            fields[name.decode()] = value
    return fields


def describe_hit(marker: Item, stream: Item, values: list[Any]) -> Item:
    if marker["kind"] == TRACEPOINT:
        fields = tracepoint_fields(marker["format"], values[0][0], stream)
        return {"args": list(fields.values()), "fields": fields}
    counters = names(marker["counters"])
    own = len(values) - len(counters)
    text = Text(marker["format"], marker["types"].decode(), values)
    args = [spell(value) for value in text.args]
    return {
        "args": args,
        "fields": {name: value for name, value in zip(names(marker["names"]), args) if name},
        "counters": dict(zip(counters, values[own:])),
        "text": text.text,
    }


HEAP = 512
SAMPLERS = {1: "perf", 2: "agent", 3: "ptrace"}
WAKERS = dict(enumerate("thread holder child timer disk network interrupt outside".split(), 1))


class Trace:
    """The latest record of each id, and the samples and marks."""

    def __init__(self, items: list[Item]) -> None:
        self.latest: dict[str, dict[int, Item]] = defaultdict(dict)
        self.symbols: dict[int, list[Item]] = defaultdict(list)
        self.samples, self.marks = [], []
        for item in items:
            kind = item["item"]
            if kind == "sample":
                ids = item.get("attributes", {})
                causes = {key: self.latest[key].get(ids.get(key)) for key in ("waker", "lock")}
                self.samples.append({**self.latest["thread"][item["thread"]], **item, **causes})
            elif kind == "mark":
                self.marks.append(item)
            elif kind == "symbol":
                self.symbols[item["object"]].append(item)
            else:
                self.latest[kind][item.get("id", item["event"] if kind == "marker" else 0)] = item
        self.share_wakers()

    def share_wakers(self) -> None:
        waits = defaultdict(list)
        for sample in self.samples:
            if number := sample.get("attributes", {}).get("wait"):
                waits[sample["run"], sample["tid"], number].append(sample)
        for slices in waits.values():
            last = max(slices, key=lambda each: (each["time"], bool(each["waker"])))
            for each in slices:
                each["waker"] = each["waker"] or last["waker"]

    def record(self, kind: str, number: int = 0) -> Item:
        return self.latest[kind].get(number, defaultdict(bytes))

    def frame(self, number: int, offset: int, exact: bool) -> Item:
        owner, site = self.record("object", number), wrap(offset - (not exact))
        address = wrap(site + (owner["base"] or 0))
        for load in owner["loads"]:
            if 0 <= site - load["offset"] < load["size"]:
                address = site - load["offset"] + load["address"]
        before = (each for each in self.symbols[number] if each["start"] <= site)
        symbol = max(before, key=lambda each: int(each["start"]), default=None)
        places = symbol["places"] if symbol and site < symbol["end"] else []
        return {"path": owner["path"], "address": address, "places": places}

    def head(self, item: Item, *more: str) -> Item:
        host = self.record("host")
        for origin in self.latest["origin"].values():
            if 0 <= item["run"] - origin["first_run"] < origin["runs"]:
                host = origin
        name = self.record("event", item["event"])["name"]
        same = {key: item[key] for key in ("pid", "tid", "comm", "run", *more)}
        return {"time_ns": item["time"], "host": host["name"], "event": name, **same}

    def causes(self, sample: Item) -> Item:
        found = {"command": sample["command"]} if "command" in sample else {}
        if lock := sample["lock"]:
            found["lock"] = {key: lock[key] for key in ("name", "address")}
        if waker := sample["waker"]:
            found["woken_by"] = {key: waker[key] for key in ("pid", "tid", "comm", "end")}
            found["woken_by"]["kind"] = WAKERS.get(waker["kind"], "unknown")
            found["woken_by"]["frames"] = [self.frame(*each) for each in waker["stack"]]
        return found

    def events(self) -> list[Item]:
        distinct = {frame for sample in self.samples for frame in sample["stack"]}
        frames = {frame: self.frame(*frame) for frame in distinct}
        found, stacks = [], defaultdict(list)
        for sample in self.samples:
            described = self.record("event", sample["event"])
            if (described["flags"] or 0) & HEAP and described["name"] != b"alloc":
                continue
            stack = {"end": sample["end"], "frames": [frames[each] for each in sample["stack"]]}
            if sample["event"] in self.latest["marker"]:
                stacks[sample["event"], sample["time"], sample["tid"]].append(stack)
                continue
            found.append({**self.head(sample, "cpu", "weight"), **stack, **self.causes(sample)})
            if sampler := SAMPLERS.get(sample.get("attributes", {}).get("sampler")):
                found[-1]["sampler"] = sampler
        for mark in self.marks:
            stream = self.record("stream", self.record("event", mark["event"])["stream"])
            hit = describe_hit(self.record("marker", mark["event"]), stream, mark["values"])
            own = stacks[mark["event"], mark["time"], mark["tid"]]
            found.append({**self.head(mark), **hit, **(own.pop(0) if own else {})})
        return sorted(found, key=lambda event: int(event["time_ns"]))


if __name__ == "__main__":
    sys.exit(main("Print the events of a tr trace.", lambda found: Trace(found["items"]).events()))
