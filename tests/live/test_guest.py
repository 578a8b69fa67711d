"""Kprobes and modules, in Debian's own kernel under qemu. The traces are read outside it."""

import errno
import json
import re

import pytest
from qemu import GUEST, booted

SCRIPT = """
mkdir /lower /other /merged
record late -e kprobe:read_zero/stack/,kprobe:override_creds/stack/ sh -c '/guest read; sleep 0.3
    insmod /overlay.ko; mount -t overlay o -o lowerdir=/lower:/other /merged; test -e /merged/x'
record outlived -e guest:element /guest outlive
record function -e kprobe:read_zero,kretprobe:read_zero /guest read
record crowd -e kprobe:pipe_read,kretprobe:pipe_read /guest crowd 200
echo 9000 >/proc/sys/kernel/threads-max
record throng -e kprobe:pipe_read,kretprobe:pipe_read /guest crowd 4100
record module -e kprobe:overlay:ovl_lookup/stack/ /guest look
record status -e kretprobe:filename_lookup /guest look
record unknown -e kprobe:no_such_function /guest read
record marker -e guest:element /guest mark
record switched --start-on kprobe:read_zero -e syscalls:sys_enter_read /guest read
trtool cache kprobe add 'mine:zeros=read_zero size=$arg3:u64' >/out/add.said 2>&1
record saved -e mine:zeros /guest read
mount -t tracefs t /sys/kernel/tracing
cat /sys/kernel/tracing/kprobe_events /sys/kernel/tracing/uprobe_events >/out/left

echo 500 >/proc/sys/kernel/perf_event_max_sample_rate
record slowed /guest spin
record slowed_faults -e page-faults /guest spin
record insisted -F 999 /guest spin
record unsampled -e guest:element /guest mark
trtool top /guest spin >/dev/null 2>/out/top.said; echo $? >/out/top
trtool diff --run /guest /guest --repeat 2 >/dev/null 2>/out/diff.said; echo $? >/out/diff
"""


@pytest.fixture(scope="module")
def guest():
    def files(ws):
        return {
            "guest": ws.compile("guest.c", "guest", "-pthread"),
            "overlay.ko": GUEST / "overlay.ko",
        }

    yield from booted(SCRIPT, files)


def hits(ws, trace):
    assert (ws / trace).exists(), (ws / f"{trace}.said").read_text()
    lines = ws.tr("script", trace, "--format", "jsonl", "--search", "root").stdout.splitlines()
    return [json.loads(line) for line in lines]


def test_a_kernel_function_is_timed(guest):
    events = [(hit["event"], hit["args"]) for hit in hits(guest, "function")]
    assert events == [("kprobe:read_zero", []), ("kretprobe:read_zero", [123])] * 7
    (marker,) = guest.json("report", "function")["markers"]
    assert (marker["name"], marker["spans"]["count"]) == ("kprobe:read_zero", 7)


def test_returns_of_many_calls_at_once(guest):
    (marker,) = guest.json("report", "crowd")["markers"]
    assert (marker["hits"], marker["spans"]["count"], marker["lost"]) == (200, 200, 0)
    (marker,) = guest.json("report", "throng")["markers"]
    assert (marker["hits"], marker["spans"]["count"], marker["lost"]) == (4100, 4096, 4)


def test_a_module_is_probed_and_named_in_stacks(guest):
    (hit,) = hits(guest, "module")
    assert hit["event"] == "kprobe:ovl_lookup"
    assert hit["stack"][0] == "ovl_lookup" and hit["stack"][-1] == "_start"
    assert "do_faccessat" in hit["stack"] and "look_up" in hit["stack"]
    assert guest.rows("module", "--search", "root")["ovl_lookup"]["dso"] == "[overlay]"


def test_a_module_that_is_loaded_later_is_named(guest):
    rows = guest.rows("late", "-e", "kprobe:override_creds", "--children", "--search", "root")
    assert rows["ovl_lookup"]["dso"] == "[overlay]"


def test_an_int_that_the_kernel_returns_has_its_sign(guest):
    assert hits(guest, "status")[-1]["args"] == [-errno.ENOENT]


def test_probes_outlive_the_exit_of_a_child(guest):
    assert [hit["args"] for hit in hits(guest, "outlived")] == [[1]] * 8 + [[2]] * 8


def test_an_unknown_function_is_refused(guest):
    said = (guest / "unknown.said").read_text()
    assert said == "tr: kprobe:no_such_function: the kernel has no such function\n"
    assert not (guest / "unknown").exists()


def test_an_indexed_argument_across_a_fork(guest):
    assert re.search(r"Arguments: -8@\(%\w+,%\w+,8\)", guest.run("readelf", "-n", "guest").stdout)
    first, second = hits(guest, "marker")
    assert (first["args"], second["args"]) == ([11], [-22]) and first["pid"] != second["pid"]


def test_a_kprobe_starts_the_recording(guest):
    events = [hit["event"] for hit in hits(guest, "switched")]
    assert events == ["kprobe:read_zero"] + ["syscalls:sys_enter_read", "kprobe:read_zero"] * 6


def test_a_saved_kprobe_has_its_arguments(guest):
    assert [hit["fields"] for hit in hits(guest, "saved")] == [{"size": 123}] * 7


def test_no_probe_is_left(guest):
    assert (guest / "left").read_text() == ""


def test_the_default_rate_yields_to_the_kernels_limit(guest):
    for name, default in [("slowed", 999), ("slowed_faults", 999), ("top", 999), ("diff", 3999)]:
        said = (guest / f"{name}.said").read_text()
        assert said.count(f"sampling at 500 Hz and not {default:,}") == 1, said
    for name in ["slowed", "slowed_faults"]:
        (event,) = guest.json("info", name)["events"]
        assert event["frequency"] == 500 and event["samples"]
    assert (guest / "top").read_text() == (guest / "diff").read_text() == "0\n"
    assert "max_sample_rate, 500 Hz" in (guest / "insisted.said").read_text()
    assert "Hz" not in (guest / "unsampled.said").read_text() and len(hits(guest, "unsampled")) == 2
