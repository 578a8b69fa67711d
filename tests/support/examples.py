"""Written traces that the tests of several commands read."""

from objects import Binary, compiled
from trace_builder import Trace
from workspace import PROGRAMS, need


def lines_program():
    return compiled("annotate/lines.c", "-g", name="lines")


def lines_trace(app, **more):
    """Of tests/programs/annotate/lines.c. `work` has 400 of its 480 ms."""
    main = app.call("main", "work")
    cold = "work.cold" if "work.cold" in dict(app.symbols()) else "work"
    descent = [app.call("main", "descend"), *[app.call("descend", "descend")] * 5]
    trace = Trace(app, command=["./lines"], **more).thread(7, "lines").start()
    trace.work([app.at("main", line="/* inner */")], 40)
    trace.work([*descent, app.at("descend", line="/* bottom */")], 40)
    for word, ms in ("heavy", 160), ("light", 40), ("inner", 60):
        trace.work([main, app.at("work", line=f"/* {word} */")], ms)
    for word, ms in ("calls", 60), ("pointer", 40):
        leaf = app.at("leaf", line="/* leaf */")
        trace.work([main, app.call("work", line=f"/* {word} */"), leaf], ms)
    return trace.work([main, app.call(cold, "rare"), app.at("rare")], 40)


def namesakes_program(ws, *more_sources):
    """Two units whose private functions have the same names."""
    need("g++")
    source = (PROGRAMS / "top/namesakes.cc").read_text()
    for part, name in enumerate(["one.cc", "two.cc"], 1):
        (ws / name).write_text(f"#define PART {part}\n{source}")
    ws.run("g++", "-O1", "-g", "one.cc", "two.cc", *more_sources, "-o", "app")
    return Binary(ws / "app")
