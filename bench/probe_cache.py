"""The cache of SDT markers: the first scan, the warm list, and a look-up among 100,000."""

import os
import shutil
import time
from collections.abc import Callable
from pathlib import Path

from common import Bench, output, spread, table, timed

FILES, MARKERS_EACH = 200, 500
LOOK_UPS = 21


def milliseconds(rounds: int, *argv: object, before: Callable[[], object] = lambda: None) -> str:
    times = []
    for _ in range(rounds):
        before()
        times.append(timed(*argv).seconds * 1000)
    return spread(times, ".1f")


def measure_system(bench: Bench) -> list[list[str]]:
    def forget() -> None:
        shutil.rmtree(".debug", ignore_errors=True)

    listing = [bench.trtool, "list", "sdt"]
    first = milliseconds(bench.rounds, *listing, before=forget)
    files = Path(".debug/tr/probes/markers").read_bytes().count(b"\nfile\t")
    sites = bench.json("list", "sdt")["sites"]
    paths = sorted({site["path"] for site in sites})
    rows = [
        [f"first `tr list sdt`: {files:,} files, {len(sites):,} sites", first],
        ["`tr list sdt --scan`, nothing changed", milliseconds(bench.rounds, *listing, "--scan")],
        ["`tr list sdt`, warm", milliseconds(LOOK_UPS, *listing)],
    ]
    if paths and shutil.which("perf"):
        ours = milliseconds(
            bench.rounds, bench.trtool, "cache", "sdt", "add", *paths, before=forget
        )
        add = ["perf", "buildid-cache", "--add", ",".join(paths)]
        rows += [
            [f"`tr cache sdt add`, the {len(paths)} files with markers", ours],
            [
                "`perf buildid-cache --add`, the same",
                milliseconds(bench.rounds, *add, before=forget),
            ],
            ["`perf list sdt`, warm", milliseconds(bench.rounds, "perf", "list", "sdt")],
        ]
    forget()
    return rows


def measure_look_up(bench: Bench) -> list[list[str]]:
    body = "".join(f"STAP_PROBE1(prov_XXX, marker_{i}, n);" for i in range(MARKERS_EACH))
    Path("many.c").write_text(f"#include <sys/sdt.h>\nint main(int n, char **v) {{ {body} }}\n")
    output("gcc", "-O2", "many.c", "-o", "many")
    paths = [Path(f"many{i}") for i in range(FILES)]
    for i, path in enumerate(paths):
        path.write_bytes(Path("many").read_bytes().replace(b"prov_XXX", b"prov_%03d" % i))
    time.sleep(0.1)  # a file that was written just now is read again each time
    output(bench.trtool, "cache", "sdt", "add", *paths)
    query = [bench.trtool, "cache", "query", "prov_100:marker_250"]
    recent = Path(".debug/tr/probes/recent")
    among = f"`tr cache query` among {FILES * MARKERS_EACH:,} markers"
    fresh = milliseconds(LOOK_UPS, *query, before=lambda: recent.unlink(missing_ok=True))
    output(bench.trtool, "cache", "query", "prov_00[012]:*", query[-1])
    return [
        [f"{among}, not used before", fresh],
        [f"{among}, one of the last 1,024 used", milliseconds(LOOK_UPS, *query)],
        ["`tr version`, which is start-up alone", milliseconds(LOOK_UPS, bench.trtool, "version")],
    ]


def measure(bench: Bench) -> None:
    os.environ["TR_SYSTEM_CACHE_DIR"] = ""
    table(["Command", "Wall time, ms"], measure_system(bench) + measure_look_up(bench))
