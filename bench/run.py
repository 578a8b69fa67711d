"""Measures tr beside its peers, and prints the tables of docs/benchmarks.md."""

import argparse
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

import accuracy
import builds
import diff_heap
import diff_rates
import diff_single
import diff_spans
import fallback
import heap
import markers
import pictures
import probe_cache
import python_peers
import reading
import recording
import stacks
import suites
import versus_perf
import waits
from common import Bench
from programs import PROGRAMS

PARTS: dict[str, Callable[[Bench], None]] = {
    "accuracy": accuracy.measure,
    "stacks": stacks.measure,
    "perf": versus_perf.compare,
    "import": versus_perf.read_perf_data,
    "exit": versus_perf.exit_delay,
    "start": recording.start_up,
    "cpu": recording.own_time,
    "baseline": recording.against_baseline,
    "slowdown": recording.slowdown,
    "losses": recording.losses,
    "waits": waits.measure,
    "builds": builds.measure,
    "read": reading.compare,
    "long": reading.long_traces,
    "fallback": fallback.measure,
    "python": python_peers.measure,
    "heap": heap.cost,
    "heap-truth": heap.truth,
    "suites": suites.measure,
    "diff": diff_rates.measure,
    "single": diff_single.measure,
    "span-diff": diff_spans.measure,
    "heap-diff": diff_heap.measure,
    "markers": markers.compare,
    "page": pictures.measure,
    "probes": probe_cache.measure,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trtool", type=Path, required=True)
    parser.add_argument("--rounds", type=int, default=3, help="of each timed measurement")
    parser.add_argument("--perf", type=Path, help="the perf to use, if not the one on PATH")
    parser.add_argument("--baseline", type=Path, help="another build of tr, for the part baseline")
    parser.add_argument(
        "--only",
        action="append",
        default=[],
        choices=[program.name for program in PROGRAMS],
        metavar="PROGRAM",
        help="for the parts stacks and baseline; of %(choices)s",
    )
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}")
    arguments = parser.parse_args()
    for name in arguments.parts:
        if name not in PARTS:
            parser.error(f"there is no part called {name}")
    trtool, baseline, perf = (
        path and path.resolve() for path in (arguments.trtool, arguments.baseline, arguments.perf)
    )
    search_path = os.environ["PATH"]
    for name in arguments.parts or PARTS:
        with tempfile.TemporaryDirectory(prefix="tr-bench-") as directory:
            # Both tools keep their caches under HOME, and neither may use the network.
            os.environ.update(HOME=directory, TR_CACHE_DIR="", DEBUGINFOD_URLS="")
            os.chdir(directory)
            if perf:
                Path("bin").mkdir()
                Path("bin/perf").symlink_to(perf)
                os.environ["PATH"] = f"{directory}/bin:{search_path}"
            PARTS[name](Bench(trtool, arguments.rounds, baseline, arguments.only))


if __name__ == "__main__":
    main()
