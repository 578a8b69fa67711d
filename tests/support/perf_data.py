"""Writes perf.data by hand, for the machines and the mishaps that a test cannot record."""

import struct

IP, TID, TIME, ADDR, CALLCHAIN, CPU, PERIOD = 1, 2, 4, 8, 0x20, 0x80, 0x100
RAW, BRANCH_STACK, REGS_USER, STACK_USER = 0x400, 0x800, 0x1000, 0x2000
KERNEL, USER, GUEST_USER = 1, 2, 5
CONTEXT_KERNEL, CONTEXT_USER, CONTEXT_DEFERRED = 2**64 - 128, 2**64 - 512, 2**64 - 640
EXCLUDE_KERNEL_BIT, SAMPLE_ID_ALL_BIT, DEFER_BIT = 5, 18, 38
EXIT, DEFERRED_CHAIN = 4, 22
COMM_EXEC, EXACT_IP = 0x2000, 0x4000
BPF_OUTPUT = 10
PID = 1


def padded(text):
    return text.encode() + bytes(8 - len(text) % 8)


class Recording:
    """One software event, by default cpu-clock, in file mode. `order` is struct's: < or >."""

    def __init__(self, machine="x86_64", order="<", fields=0, registers=0):
        self.machine, self.order, self.registers = machine, order, registers
        self.sample_type = IP | TID | TIME | fields
        self.data = self.build_ids = b""
        self.config = self.branch_type = 0
        self.bits = [EXCLUDE_KERNEL_BIT, SAMPLE_ID_ALL_BIT]
        self.features = {}

    def pack(self, form, *values):
        return struct.pack(self.order + form, *values)

    def record(self, kind, misc, body):
        return self.pack("IHH", kind, misc, 8 + len(body)) + body

    def add(self, kind, body, time, misc=USER, tid=PID):
        self.data += self.record(kind, misc, body + self.pack("IIQ", PID, tid, time))

    def comm(self, name, time=0, misc=USER):
        self.add(3, self.pack("II", PID, PID) + padded(name), time, misc)

    def exit(self, time):
        self.add(EXIT, self.pack("4IQ", PID, PID, PID, PID, time), time)

    def counted(self, *words):
        return self.pack(f"{len(words) + 1}Q", len(words), *words)

    def map(self, path, start, time=0, inode=1, offset=0, size=1 << 20, misc=USER):
        body = self.pack("IIQQQIIQQII", PID, PID, start, size, offset, 8, 1, inode, 0, 5, 2)
        self.add(10, body + padded(str(path)), time, misc)

    def sample(self, ip, time, rest=b"", misc=USER, tid=PID):
        self.data += self.record(9, misc, self.pack("QIIQ", ip, PID, tid, time) + rest)

    def list_build_id(self, path, hexadecimal, misc=USER):
        """As an old perf did, with no length."""
        body = self.pack("i24s", -1, bytes.fromhex(hexadecimal)) + padded(str(path))
        self.build_ids += self.record(0, misc, body)

    def string(self, text):
        return self.pack("I", len(padded(text))) + padded(text)

    def write(self, path):
        flags = sum(1 << (bit if self.order == "<" else 63 - bit) for bit in self.bits)
        attr = self.pack("IIQQQQQ", 1, 96, self.config, 10**6, self.sample_type, 0, flags)
        attr += bytes(24) + self.pack("QQII", self.branch_type, self.registers, 64, 0) + bytes(16)
        features = {2: self.build_ids, 3: self.string("far"), 6: self.string(self.machine)}
        features.update(self.features)
        start = 104 + len(attr)
        header = self.pack("QQQ", 0x32454C4946524550, 104, len(attr))
        header += self.pack("6Q", 104, len(attr), start, len(self.data), 0, 0)
        header += self.pack("4Q", sum(1 << bit for bit in features), 0, 0, 0)
        table, at = b"", start + len(self.data) + 16 * len(features)
        for body in features.values():
            table += self.pack("QQ", at, len(body))
            at += len(body)
        path.write_bytes(header + attr + self.data + table + b"".join(features.values()))
        return path
