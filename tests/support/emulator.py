"""Steps a static aarch64 program through qemu-user's debugger stub, and captures each step."""

import socket
import struct

from captures import Captures
from serving import started, wait_until

EM_AARCH64, PT_LOAD, PF_X = 183, 1, 1
LINK, SP, PC = 30, 31, 32
TRAP = "05"
MOST_AT_ONCE = 2048


class Stub:
    """The client's side of GDB's remote protocol."""

    def __init__(self, connection):
        self.connection = connection

    def ask(self, request):
        self.connection.sendall(b"$%s#%02x" % (request.encode(), sum(request.encode()) % 256))
        answer = b""
        while answer[-3:-2] != b"#":
            part = self.connection.recv(1 << 16)
            assert part, "the emulator has ended"
            answer += part
        self.connection.sendall(b"+")
        return answer[answer.index(b"$") + 1 : -3].decode()

    def registers(self):
        return struct.unpack_from("<33Q", bytes.fromhex(self.ask("g")))

    def read(self, start, end):
        parts = range(start, end, MOST_AT_ONCE)
        return bytes.fromhex(
            "".join(self.ask(f"m{at:x},{min(MOST_AT_ONCE, end - at):x}") for at in parts)
        )

    def run_to(self, address):
        assert self.ask(f"Z0,{address:x},4") == "OK"
        assert self.ask("c")[1:3] == TRAP
        assert self.ask(f"z0,{address:x},4") == "OK"

    def step(self):
        signal = self.ask("vCont;s")[1:3]
        if signal != TRAP:
            self.ask(f"vCont;S{signal}")


def map_code(captures, program):
    image = program.read_bytes()
    (table,), (count,) = struct.unpack_from("<Q", image, 32), struct.unpack_from("<H", image, 56)
    for entry in range(table, table + 56 * count, 56):
        kind, flags, offset, address, _, size = struct.unpack_from("<II4Q", image, entry)
        if kind == PT_LOAD and flags & PF_X:
            captures.map(0, program, address, size, offset)


def step_through(ws, program, arguments, functions):
    """Captures each instruction of one call of each function. They are called in this order."""
    captures = Captures()
    captures.exec(0, "emulated")
    map_code(captures, program)
    argv = ["qemu-aarch64", "-cpu", "max,pauth-impdef=on", "-g", "stub", program, *arguments]
    with started(ws, *argv), socket.socket(socket.AF_UNIX) as connection:
        wait_until(lambda: connection.connect_ex(str(ws / "stub")) == 0)
        stub = Stub(connection)
        top = stub.registers()[SP]
        for function in functions:
            stub.run_to(function)
            registers = stub.registers()
            end = registers[LINK]
            while registers[PC] != end:
                captures.sample_copy(1, EM_AARCH64, registers, stub.read(registers[SP], top))
                stub.step()
                registers = stub.registers()
    return captures
