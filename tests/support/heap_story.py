"""A heap whose every figure is known, for the tests of the exports."""

from trace_builder import Trace

KIB, MIB = 1 << 10, 1 << 20


def story():
    """Its peak of 11 MiB lasts for a microsecond at 300 ms. `churn` is sampled: 64 calls each."""
    trace = Trace(heap=True).start().work("compute", 50).resident(2 * MIB)
    trace.at(100).alloc("load;table", 2 * MIB).alloc("load;scratch", 4 * MIB).resident(7 * MIB)
    trace.at(200).free("load;scratch").thread(8, "worker").alloc("serve;cache", MIB)
    trace.at(300).alloc("serve;burst", 8 * MIB).skip(0.001).free("serve;burst")
    for _ in range(10):
        trace.skip(5).alloc("serve;churn", KIB, 64 * KIB).skip(1).free("serve;churn")
    trace.at(400).alloc("serve;cache", MIB).resident(5 * MIB, 12 * MIB)
    return trace.at(500).thread(trace.pid, "app")


def later_file():
    """As a rotation would go on. `scratch` is in none of the three events of this file."""
    earlier = story().alloc("load;scratch", 3 * MIB)
    trace = Trace(earlier.program, heap=True).start().restate(earlier).work("compute", 10)
    trace.at(100).free("load;scratch")
    return trace.at(200).alloc("serve;cache", 5 * MIB).at(300).end()
