"""Traces with exact contents, written by tests/tools/spell_trace.c. Times are in milliseconds."""

from workspace import BUILD

MS = 1_000_000
EPOCH_MS = 1_700_000_000_000
CPU, BLOCKED, READY = range(3)
WAITING, KERNEL_DENIED = 32, 1 | 4


class Spelled:
    """Its clock stands at `boot` when the wall clock stands at `wall`; times count from then."""

    def __init__(self, host="here", boot=1000, wall=0, build="aa", period=1, flags=0, waits=False):
        self.boot, self.period = boot, period
        self.lines = [
            f"host {host} {boot * MS} {(EPOCH_MS + wall) * MS}",
            f"event {CPU} {period * MS} {flags} cpu-clock",
            f"build {build}",
        ]
        if waits:
            self.say(f"event {BLOCKED} 0 {WAITING} off-cpu", f"event {READY} 0 {WAITING} cpu-wait")

    def say(self, *lines):
        self.lines += lines
        return self

    def time(self, ms):
        return round((self.boot + ms) * MS)

    def start(self, ms=0, run=0):
        self.now, self.run = ms, run
        return self.say(f"start {run} {self.time(ms)}")

    def stretch(self, stack, ms, event=BLOCKED):
        self.now += ms
        return self.say(
            f"sample {event} {self.run} 7 {self.time(self.now)} {round(ms * MS)} main;{stack}"
        )

    def work(self, stack, ms):
        for _ in range(ms // self.period):
            self.stretch(stack, self.period, CPU)
        return self

    def end(self, user=0, system=0):
        return self.say(f"end {self.run} {self.time(self.now)} {user * MS} {system * MS}")

    def save(self, ws, name):
        with open(ws / name, "wb") as out:
            ws.run(BUILD / "tests/tools/spell_trace", input="\n".join(self.lines), stdout=out)
        return name
