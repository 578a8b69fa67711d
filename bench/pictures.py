"""How soon Chromium has drawn the page of a compiler's deep stacks, beside that of a tiny trace."""

import importlib
import sys
from pathlib import Path
from typing import Any

from common import INPUTS, Bench, output, spread, table, timed

SAMPLES = 100_000
WHEN_DRAWN = """new PerformanceObserver(list => arguments[0](list.getEntries()[0].startTime))
    .observe({type: 'mark', buffered: true})"""


def open_page(browser: Any, page: Path) -> tuple[float, float]:
    """Milliseconds until it is drawn, and of the CPU time of the page's thread."""
    driver = browser.driver
    driver.switch_to.new_window("tab")
    driver.execute_cdp_cmd("Performance.enable", {"timeDomain": "threadTicks"})
    browser.open(page.resolve())
    drawn = driver.execute_async_script(WHEN_DRAWN)
    metrics = driver.execute_cdp_cmd("Performance.getMetrics", {})["metrics"]
    return drawn, 1000 * next(each["value"] for each in metrics if each["name"] == "TaskDuration")


def measure_trace(bench: Bench, browser: Any, trace: str) -> list[str]:
    export = timed(bench.trtool, "export", trace, "-o", "page.html")
    opened = [open_page(browser, Path("page.html")) for _ in range(bench.rounds)]
    return [
        f"{bench.json('info', trace)['samples']:,}",
        f"{export.seconds:.2f}",
        f"{Path('page.html').stat().st_size / 1e6:.2f}",
        *(spread(values, ".0f") for values in zip(*opened)),
    ]


def measure(bench: Bench) -> None:
    sys.path.append(str(INPUTS.parents[1] / "tests/support"))
    command = ["g++", "-O2", "-c", INPUTS / "compile.cc"]
    runs = int(SAMPLES / 9999 / timed(*command).seconds) + 1
    output(bench.trtool, "record", "-o", "deep.dat", "-F", 9999, "--repeat", runs, "--", *command)
    output(bench.trtool, "record", "-o", "tiny.dat", "--", "g++", "--version")
    with importlib.import_module("browsing").chromium() as browser:
        table(
            ["Samples", "Export, s", "Page, MB", "Drawn after, ms", "The page's CPU time, ms"],
            [measure_trace(bench, browser, trace) for trace in ("tiny.dat", "deep.dat")],
        )
