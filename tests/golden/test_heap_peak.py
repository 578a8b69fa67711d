"""The peak of a sampled heap, against programs that are simulated so that the truth is known."""

import copy
import random
from statistics import mean

import pytest
from trace_builder import FREED, Trace

KIB, MIB = 1 << 10, 1 << 20
STRIDE = 512 * KIB
TRIALS = 12


class Program:
    """Samples as the agent does: one random point in each stride of the bytes allocated."""

    def __init__(self, seed, stride=STRIDE):
        self.dice, self.stride, self.trace = random.Random(seed), stride, Trace(heap=True).start()
        self.total = self.live = self.most = self.strides = 0
        self.point = self.dice.randrange(stride)

    def malloc(self, stack, size):
        weight = size if size >= self.stride else 0
        self.total += size - weight
        while self.point < self.total:
            self.strides += 1
            self.point = self.strides * self.stride + self.dice.randrange(self.stride)
            weight += self.stride
        self.live += size
        self.most = max(self.most, self.live)
        name = object() if weight else None
        if name:
            self.trace.skip(0.1).alloc(stack, size, weight, name)
        return size, name

    def free(self, *blocks):
        for size, name in blocks:
            self.live -= size
            if name:
                self.trace.skip(0.1).free(name)

    def size(self):
        return self.dice.randrange(16 * KIB, 48 * KIB)

    def grow(self, stack, size, garbage=0):
        blocks, goal = [], self.live + size
        while self.live < goal:
            blocks.append(self.malloc(stack, self.size()))
            if self.dice.random() < garbage:
                self.free(blocks.pop())
        return blocks

    def replace(self, blocks, turnovers):
        for _ in range(len(blocks) * turnovers):
            at = self.dice.randrange(len(blocks))
            self.free(blocks[at])
            blocks[at] = self.malloc("cache", blocks[at][0])
        return blocks

    def report(self, ws, event="peak"):
        return ws.json("report", "--event", event, self.trace.end().save(ws))


def plateau(program):
    program.free(*program.replace(program.grow("cache", 20 * MIB), 30))


def later_phase(program):
    program.free(*program.grow("first", 50 * MIB))
    program.free(*program.grow("second", 56 * MIB))


def later_phase_with_garbage(program):
    program.free(*program.grow("first", 50 * MIB, 0.5))
    program.free(*program.grow("second", 70 * MIB, 0.5))


def slightly_higher_phase(program):
    program.free(*program.grow("first", 50 * MIB, 0.1))
    program.free(*program.grow("second", 57 * MIB, 0.1))


def repeated_phases(program):
    for _ in range(25):
        program.free(*program.grow("request", 20 * MIB, 0.5))


# The plain maximum is 30% too high on the plateau, and 23% in the repeated phases.
@pytest.mark.parametrize(
    "work, bias",
    [
        (plateau, 0.12),
        (later_phase, 0.01),
        (later_phase_with_garbage, 0.06),
        (slightly_higher_phase, 0.06),
        (repeated_phases, 0.1),
    ],
)
def test_the_peak_is_not_where_chance_was_kindest(ws, work, bias):
    ratios, covered = [], 0
    for seed in range(TRIALS):
        work(program := Program(seed))
        found = program.report(ws)
        ratios.append(found["weight"] / program.most)
        covered += abs(found["weight"] - program.most) <= found["error"]
    assert abs(mean(ratios) - 1) < bias
    assert covered >= TRIALS - 2


def test_a_climb_amid_garbage_is_followed_to_its_top(ws):
    trace = Trace(heap=True).start()
    for step in range(30):
        trace.alloc("table", 100, STRIDE, step)
        for _ in range(10):
            trace.alloc("temporary", 100, STRIDE).free("temporary")
        found = ws.json("report", "--event", "peak", copy.deepcopy(trace).leave(FREED).save(ws))
        assert step < 8 or found["weight"] // STRIDE - (step + 1) in (0, 1)


@pytest.mark.parametrize("garbage, widest", [(0, 0.16), (0.05, 0.18), (0.5, 0.3)])
def test_errors_are_as_narrow_as_the_strides_allow_and_still_hold(ws, garbage, widest):
    covered = 0
    for seed in range(20):
        program = Program(seed)
        program.grow("cache", 20 * MIB, garbage)
        program.trace.leave()
        found = program.report(ws, "leak")
        error = found["rows"][0]["self_error"]
        assert error < widest * program.live
        covered += abs(found["weight"] - program.live) <= error
        found = ws.json("report", "--event", "alloc")
        assert abs(found["weight"] - program.total) < found["error"] < 0.16 * program.total
    assert covered >= 18


def test_a_total_is_surer_than_rows_that_take_turns(ws):
    for name, count in [("old", 100), ("new", 108)]:
        trace = Trace(heap=True, wall=count * 1000).start()
        for _ in range(count):
            trace.alloc("keys", 100, STRIDE).alloc("values", 100, STRIDE)
        trace.leave().end().save(ws, name)
    for event in "alloc", "peak", "leak":
        found = ws.json("report", "--event", event, "old")
        assert found["error"] < 4 * STRIDE and found["rows"][0]["self_error"] > 19 * STRIDE
        assert (
            ws.json("diff", "--event", event, "old", "new")["total"]["verdict"] == "slower"
        ), event


def test_samples_of_other_threads_are_no_neighbours(ws):
    trace = Trace(heap=True).start()
    for tid in range(100, 200):
        trace.thread(tid, "worker").alloc("cache", 100, STRIDE, tid)
    trace.leave().end().save(ws)
    assert ws.json("report", "--event", "leak")["error"] > 19 * STRIDE


def test_a_short_lived_sample_is_not_the_peak_of_a_small_heap(ws):
    trace = Trace(heap=True).start().alloc("table", 10 * KIB)
    for _ in range(100):
        trace.skip(1).alloc("temporary", 100, STRIDE).free("temporary")
    trace.skip(1).alloc("buffer", 4 * KIB).free("buffer").end().save(ws)
    found = ws.json("report", "--event", "peak")
    assert found["weight"] == 14 * KIB and not found["gaps"]


def test_a_rise_that_is_taken_for_chance_is_told(ws):
    trace = Trace(heap=True).start().alloc("table", 10 * KIB)
    for _ in range(5000):
        trace.alloc("temporary", 100, STRIDE).free("temporary")
    for _ in range(4):
        trace.alloc("rise", 100, STRIDE).alloc("temporary", 100, STRIDE).free("temporary")
    trace.leave(FREED).end().save(ws)
    found = ws.json("report", "--event", "peak")
    assert found["weight"] == 10 * KIB and "once reached 2.5 MiB" in found["gaps"][0]


def test_exact_blocks_give_the_exact_maximum(ws):
    program = Program(1, stride=1)
    blocks = program.grow("cache", MIB)
    for _ in range(2000):
        program.free(blocks.pop(program.dice.randrange(len(blocks))))
        blocks.append(program.malloc("cache", program.size()))
    found = program.report(ws)
    assert (found["weight"], found["error"]) == (program.most, 0)


@pytest.mark.parametrize("exits", [False, True])
def test_the_peak_of_one_process_is_never_below_its_leak(ws, exits):
    for seed in range(TRIALS):
        program = Program(seed)
        program.replace(program.grow("cache", 10 * MIB), 3)
        if exits:
            program.trace.leave()
        peak = program.report(ws)["weight"]
        assert peak >= ws.json("report", "--event", "leak")["weight"] > 0
