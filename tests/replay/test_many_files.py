"""More libraries than there may be descriptors."""

import shutil

from captures import replay
from many_libraries import FEW, LIBRARIES, build_libraries, check_stacks


def test_every_reader_copes(ws):
    build_libraries(ws)
    replay(ws, "./many", LIBRARIES, **FEW)
    assert "link_00399" in ws.tr("annotate", "link_00399", **FEW).stdout
    assert "not found" not in ws.tr("diff", "tr.dat", "tr.dat", **FEW).stderr
    ws.tr("archive", "-o", "all.tar.zst", **FEW)
    ws.tr("archive", "-o", "names.dat", "--symbols-only", **FEW)
    shutil.rmtree(ws / "lib")
    shutil.rmtree(ws.store)
    ws.tr("check", "all.tar.zst", **FEW)
    check_stacks(ws, "all.tar.zst")
    check_stacks(ws, "names.dat")
