"""Written traces that the tests of several commands read."""

from objects import compiled
from trace_builder import Trace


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
