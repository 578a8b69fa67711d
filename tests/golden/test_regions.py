"""Generated code with no name is one row for each region of memory."""

from objects import ANONYMOUS, Embedded, Frame
from trace_builder import Trace

MAIN = Embedded().at("main")
MEMORY, JIT = Embedded("[anon]", "", ANONYMOUS), Embedded("[jit]", "", ANONYMOUS)


def save(ws, name, mappings, addresses):
    trace = Trace()
    for start, size in mappings:
        where = start, size, 0, 5, trace.object_id(MEMORY), "//anon"
        trace.record("mmap3", trace.now, trace.pid, trace.tid, *where)
    for address in addresses:
        trace.sample([MAIN, Frame(JIT, address)])
    trace.save(ws, name)


def leaves(ws):
    return {stack[-1]: count for stack, count in ws.stacks()}


def test_mappings_that_touch_are_one_region(ws):
    mappings = [(0x12000, 0x1000), (0x10000, 0x2000), (0x10000, 0x1000), (0x20000, 0x1000)]
    save(ws, "tr.dat", mappings, [0x10010, 0x11020, 0x12030, 0x20040])
    assert leaves(ws) == {"0x10000-0x13000": 3, "0x20000-0x21000": 1}
    assert "10010" in ws.tr("script").stdout


def test_without_mappings_near_addresses_are_one_region(ws):
    save(ws, "tr.dat", [], [0x10010, 0x12030, 0x7F0000000010, 0x7F0000000020])
    assert leaves(ws) == {"0x10010-0x12031": 2, "0x7f0000000010-0x7f0000000021": 2}


def test_a_diff_pairs_regions_wherever_they_lie(ws):
    save(ws, "a.dat", [(0x10000, 0x1000)], [0x10010] * 50)
    save(ws, "b.dat", [(0x50000, 0x1000)], [0x50020] * 500)
    output = ws.tr("diff", "a.dat", "b.dat").stdout
    assert "[unnamed code in [jit]]" in output and "0x" not in output
