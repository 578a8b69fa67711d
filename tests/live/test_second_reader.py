"""spec/reader.py and tr must agree on what the recorder writes."""

import pytest
from marking import compile_marked
from second_reader import agreed, of
from workspace import need_root


@pytest.fixture
def shop(ws):
    compile_marked(ws, "second_reader/shop.c", "shop", "-g")
    return ws


def test_samples_waits_and_marks_with_stacks_and_counters(shop):
    shop.record("--off-cpu", "-e", "cpu-clock,shop:*,shop:order/stack,read=page-faults/", "./shop")
    found, _ = agreed(shop)
    assert len({sample["tid"] for sample in of("cpu-clock", found)}) == 2 and of("off-cpu", found)
    orders = of("shop:order", found)
    assert len(orders) == 60 and all(hit["frames"] and hit["counters"] for hit in orders)
    assert "id 3 total -3.75 by zoë  |" in [hit["text"] for hit in orders]
    assert of("shop:odd", found)[0]["text"] == f"(null) {'x' * 1024}[...] inf 0.375 -3"


def test_a_file_of_the_flight_recorder(shop):
    shop.record("--flight-recorder", "10m", "-e", "cpu-clock,shop:*", "./shop")
    (trace,) = shop.path.glob("tr*.dat*")
    found, _ = agreed(shop, trace)
    assert of("cpu-clock", found) and len(of("shop:order", found)) == 60


def test_probes_and_a_tracepoint(shop):
    need_root()
    if "syscalls:sys_enter_lseek" not in shop.tr("list", "tracepoint", status=None).stdout:
        pytest.skip("the kernel's tracepoints are out of reach")
    kernel = "syscalls:sys_enter_lseek,sched:sched_process_exec"
    shop.record("-e", kernel, "-e", "%shop:stock/stack/", "-e", "uprobe:shop:order", "./shop")
    found, _ = agreed(shop)
    assert of("sched:sched_process_exec", found)[0]["fields"]["filename"] == "./shop"
    assert len(of("shop:stock", found)) == len(of("uprobe:order", found)) == 60


def test_an_event_has_its_total_where_the_kernel_does_not_count_losses(ws):
    ws.program("record/old_kernel.c", "old.so", "-shared", "-fPIC")
    sanitizer = ws.env.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0"
    env = {"LD_PRELOAD": str(ws / "old.so"), "ASAN_OPTIONS": sanitizer}
    ws.record("-e", "page-faults:u", "-c", 1, "--call-graph", "none", "true", env=env)
    events, found = agreed(ws)
    (total,) = [item["count"] for item in found["items"] if item["item"] == "count"]
    assert total == len(events) > 0
