"""The HTML pages, driven in Chromium and held against the reports, and the SVG picture."""

import os
import random
import re
from xml.etree import ElementTree

import browsing
import pytest
from heap_story import KIB, MIB, later_file, story
from marking import compile_marked
from objects import compiled
from process_tree import build, many
from trace_builder import Trace
from workspace import need_browser

# WebDriver's codes for keys.
ENTER, SHIFT, ESCAPE, SELECT_ALL = "\ue007", "\ue008", "\ue00c", "\ue009a\ue000"
HOME, LEFT, RIGHT, DOWN = "\ue011", "\ue012", "\ue014", "\ue015"

# Each name, and how it is shown.
HOSTILE = {
    b"</script><script>document.title='run'</script>": None,
    b"<!--<script>": None,
    b"<img/src=x/onerror=alert(1)>&amp": None,
    b"]]></title>{{script}}": None,
    b'\x1b[31m\x07"\\': '\\x1b[31m\\x07"\\',
    b"caf\xc3\xa9\xff\xc0\xbc": "café\\xff\\xc0\\xbc",
}
SHOWN = {shown or name.decode() for name, shown in HOSTILE.items()}


@pytest.fixture(scope="module")
def session():
    need_browser()
    with browsing.chromium() as browser:
        yield browser


@pytest.fixture
def browser(session):
    session.errors()
    yield session
    assert session.errors() == []


def export(ws, browser, *argv):
    ws.tr("export", *argv)
    return browser.open(ws / "tr.html")


def compare(ws, browser, *argv, **more):
    (ws / "diff.html").write_text(ws.tr("diff", "--format", "html", *argv, **more).stdout)
    return browser.open(ws / "diff.html")


def shares(page):
    return {row["Function"]: (row["Self %"], row["Total %"]) for row in page.table()}


def assert_as_reported(page, ws, *argv, within=0.006):
    while page.find("#table > button").is_displayed():
        page.find("#table > button").click()
    rows = ws.json("report", "--children", *argv)["rows"]
    shown = {(row["Function"], row["Object"]): row for row in page.table()}
    assert rows and len(shown) == len(rows)
    for row in rows:
        seen = shown[" ".join(filter(None, [row["symbol"], row.get("detail")])), row["dso"]]
        assert float(seen["Self %"][:-1]) == pytest.approx(row["self_pct"], abs=within)
        assert float(seen["Total %"][:-1]) == pytest.approx(row["total_pct"], abs=within)
        count = seen.get("Self allocations") or seen["Self samples"]
        assert int(count.replace(",", "")) == row.get("self_calls", row["self_samples"])


def choose(page, menu, text):
    page.driver.find_element("xpath", f"//*[@id='{menu}']/*[starts-with(., '{text}')]").click()


def type_range(page, start, end):
    for field, value in (("#from", start), ("#to", end)):
        page.find(field).send_keys(SELECT_ALL, str(value), ENTER)


def status(page):
    return page.text("#flame-status")


def fill_at(page, row, part):
    """The colour in a row of the flame graph, at a fraction of its width, above any text."""
    return page.script(
        """const canvas = document.getElementById('flame-canvas');
        return [...canvas.getContext('2d').getImageData(
            canvas.width * arguments[1], 18 * arguments[0] + 2, 1, 1).data]""",
        row,
        part,
    )


def three_phases(ws):
    trace = Trace().start().work("load;read", 100).work("draw;draw;fill", 300)
    return trace.work("draw;read", 100).end().save(ws, "tr.dat")


def test_threads_and_markers_agree_with_the_report(ws, browser):
    trace = Trace(compiled("versions.c", "-g"), command=["./shop"]).start().skip(1)
    with trace.counter("shop:stock", 7).span("shop:phase", "%s", "reading </script>"):
        trace.work("parse", 60).skip(0.5)
    with trace.counter("shop:stock", 4200).span("shop:phase", "%s", "drawing"):
        trace.work("render", 90).skip(0.5)
    trace.at(0).thread(8, "packer").work("parse;shared", 50).at(153).end().save(ws)
    page = export(ws, browser)
    assert page.text("#title") == "./shop"
    assert page.text("#sum") == "200 ms of CPU time, 200 samples"
    assert_as_reported(page, ws)
    choose(page, "thread", "packer")
    assert_as_reported(page, ws, "--comm", "packer")
    choose(page, "thread", "all")

    page.find("#timeline").send_keys(DOWN, "n")
    assert "shop:stock · 7" in page.text("#timeline-status")
    page.press("n")
    assert "shop:stock · 4,200" in page.text("#timeline-status")
    page.press(DOWN, HOME, "n")
    assert "shop:phase · reading </script>" in page.text("#timeline-status")
    page.press("n", ENTER)
    assert "shop:phase · drawing" in page.text("#timeline-status")
    assert shares(page) == {"render": ("100.00%", "100.00%"), "main": ("0.00%", "100.00%")}


def test_the_flame_graph_by_keyboard(ws, browser):
    page = export(ws, browser, three_phases(ws))
    page.press("f")
    page.press(DOWN, DOWN, DOWN)
    assert status(page).startswith("draw · 80.00%, 400 ms, 400 samples")
    page.press(RIGHT)
    assert status(page).startswith("load · 20.00%")
    assert fill_at(page, 5, 0.1)[3] == 255
    page.press(ENTER, LEFT, DOWN)
    assert status(page).startswith("read · 20.00%")
    assert fill_at(page, 5, 0.1)[3] == 0 and fill_at(page, 4, 0.99)[3] == 255
    page.press(ESCAPE, "i", DOWN, RIGHT)
    assert status(page).startswith("read · 40.00%")
    page.press(DOWN, DOWN)
    assert status(page).startswith("main · 20.00%")

    page.press("/")
    page.press("dr.w")
    assert page.text("#matched") == "80.00% matched"
    assert shares(page) == {"draw": ("0.00%", "80.00%")}
    page.press(ENTER)
    assert status(page).startswith("draw")
    page.press("(")
    assert page.text("#matched") == "0.00% matched"


def test_the_mouse_zooms_and_selects(ws, browser):
    from selenium.webdriver import ActionChains

    page = export(ws, browser, three_phases(ws))
    flame, timeline = page.find("#flame-canvas"), page.find("#timeline")
    row = 3.5 * 18 - flame.size["height"] / 2
    mouse = ActionChains(page.driver, duration=0)
    mouse.move_to_element_with_offset(flame, flame.size["width"] * 0.45, row).perform()
    assert page.text("#tip").startswith("load20.00%")
    mouse.click().perform()
    assert status(page).startswith("load")
    mouse.move_to_element(timeline).click_and_hold().move_by_offset(100, 0).release().perform()
    assert set(shares(page)) == {"main", "draw", "fill"}


def test_a_range_filters_and_the_table_sorts(ws, browser):
    page = export(ws, browser, three_phases(ws))
    assert list(shares(page)) == ["fill", "read", "main", "draw", "load"]
    name = page.find("#table th:nth-child(6) button")
    name.send_keys(ENTER)
    assert list(shares(page)) == ["draw", "fill", "load", "main", "read"]
    name.send_keys(ENTER)
    assert list(shares(page))[0] == "read"
    type_range(page, 0.0505, 0.2505)
    assert shares(page)["fill"] == ("75.00%", "75.00%")
    assert_as_reported(page, ws, "--time", "50.5ms,250.5ms")
    page.find("#timeline").send_keys(ESCAPE, SHIFT, *[RIGHT] * 10)
    assert set(shares(page)) == {"main", "load", "read"}


def test_each_event_and_its_warnings(ws, browser):
    trace = Trace(waits=True).caveat("some waits were unseen", "off-cpu").start()
    trace.work("sum", 100).wait("fetch", 250).wait("sum", 50, "cpu-wait").work("sum", 100)
    trace.save(ws, finished=False)
    page = export(ws, browser)
    assert page.texts("#event option") == ["cpu-clock", "off-cpu", "cpu-wait", "wall"]
    assert "unfinished" in page.text("#notices") and "unseen" not in page.text("#notices")
    for event in ("off-cpu", "cpu-wait", "wall"):
        choose(page, "event", event)
        assert_as_reported(page, ws, "--event", event)
    assert page.text("#sum") == "500 ms of wall time"
    assert "some waits were unseen" in page.text("#notices")
    type_range(page, 0.0505, 0.2005)
    assert_as_reported(page, ws, "--event", "wall", "--time", "50.5ms,200.5ms")

    page = export(ws, browser, "-e", "wall", "--comm", "app")
    assert page.texts("#event option") == ["wall"]
    assert "passed a filter" in page.text("#notices")


def test_themes_and_the_policy(ws, browser):
    page = export(ws, browser, three_phases(ws))
    light = fill_at(page, 3, 0.5)
    page.find("#theme").send_keys(ENTER)
    assert sum(fill_at(page, 3, 0.5)) < sum(light) - 100
    assert "default-src 'none'" in page.find("meta[http-equiv]").get_attribute("content")
    # Not even a picture from the page's own folder, nor a script that was slipped in.
    ws.tr("export", "-o", "tr.svg")
    loaded = page.driver.execute_async_script(
        """const script = document.createElement('script'), image = new Image();
        script.textContent = 'document.title = "run"';
        document.body.append(script);
        image.onload = image.onerror = event => arguments[0](event.type);
        image.src = 'tr.svg';"""
    )
    assert loaded == "error" and page.driver.title != "run"
    assert ["Content Security Policy" in error for error in page.errors()] == [True, True]


def hostile_trace(ws, name, more=()):
    trace = Trace(host="<b>").caveat("</script><!--", "cpu-clock").start()
    for function in [*HOSTILE, *more]:
        trace.work(os.fsdecode(function), 10)
    return trace.end().save(ws, name)


def test_names_stay_text_on_pages(ws, browser):
    page = export(ws, browser, hostile_trace(ws, "a.dat", ["a\u202eb".encode()]))
    assert set(shares(page)) == SHOWN | {"main", "a\\xe2\\x80\\xaeb"}
    assert page.text("#notices") == "</script><!--"
    assert page.text("#facts").startswith("<b>")
    assert len(page.texts("script")) == 2 and page.texts("img") == []
    page = compare(ws, browser, hostile_trace(ws, "a.dat"), "a.dat")
    assert set(page.texts("#table td button")) == SHOWN
    assert len(page.texts("script")) == 2 and page.texts("img") == []


def svg_titles(ws, *argv):
    root = ElementTree.fromstring(ws.tr("export", "--format", "svg", "-o", "-", *argv).stdout)
    assert {node.tag.split("}")[1] for node in root.iter()} == {"svg", "g", "title", "rect", "text"}
    widths = {group[0].text: float(group[1].get("width")) for group in root.findall("{*}g")}
    return widths, [node.text for node in root.findall("{*}text")]


def test_svg(ws):
    widths, lines = svg_titles(ws, three_phases(ws))
    assert lines[1] == "cpu-clock: 500 ms, 500 samples"
    fill = next(title for title in widths if title.startswith("fill"))
    assert fill.endswith("(60.00%, 300 ms, 300 samples)")
    assert widths[fill] == pytest.approx(0.6 * max(widths.values()), abs=1)

    widths, lines = svg_titles(ws, hostile_trace(ws, "a.dat", ["a\uffff".encode()]))
    assert {title.split(" ")[0] for title in widths} == SHOWN | {
        *("all", "app", "main", "a\\xef\\xbf\\xbf")
    }
    assert "</script><!--" in lines


def test_markers_alone_and_by_the_hundred_thousand(ws, browser):
    compile_marked(ws, "pictures/shop.c", "shop")
    ws.run("./shop", 200_000, env={"TR_MARK_OUTPUT": "tr.dat"})
    page = export(ws, browser)
    assert (ws / "tr.html").stat().st_size < 2 << 20
    assert "of the 200,000 spans of shop:item, the timeline has the" in page.text("#notices")
    assert "merges the 200,000 hits of shop:order" in page.text("#notices")
    assert page.text("#sum") == "No samples"
    assert "has no stacks" in ws.tr("export", "-o", "a.svg", status=2).stderr


def test_too_many_paths_are_thinned_and_self_costs_stay(ws, browser):
    dice, trace = random.Random(1), Trace().start()
    frames = [trace.program.at(f"f{number}") for number in range(30)]
    for _ in range(22_000):
        trace.skip(1).sample(dice.choices(frames, k=100))
    trace.end().save(ws, "tr.dat")
    assert "[rare calls]" in ws.tr("export").stderr
    page = browser.open(ws / "tr.html")
    assert "self costs are exact" in page.text("#notices")
    assert {row["Function"]: row["Self samples"] for row in page.table()} == {
        name: f"{row['self_samples']:,}" for name, row in ws.rows("--children").items()
    }


def two_versions(ws):
    """Only one of the two callers of `shared` spends more in it."""
    for name, (grown, shrunk, noisy) in {"old": (400, 900, 500), "new": (1600, 200, 510)}.items():
        trace = Trace().start().work("render;shared", grown).work("parse;shared", noisy)
        trace.work("pack", shrunk).end().save(ws, f"{name}.dat")
    return "old.dat", "new.dat"


def test_only_significant_changes_are_coloured(ws, browser):
    page = compare(ws, browser, *two_versions(ws), "--drift", 5, "--fail-over", 5, status=1)
    text = ws.tr("diff", "old.dat", "new.dat", "--drift", 5).stdout
    assert page.text("#finding") == text.splitlines()[0]
    assert "The gate at 5% fails" in page.text("#facts")
    assert [row["Verdict"] for row in page.table()] == ["▲ slower, FAILS", "▼ faster"]
    for row in page.table():
        cells = [row[title] for title in ("Old", "New", "Change", "95% interval")]
        assert re.search(" +".join(map(re.escape, cells)), text)

    # Widest first: render, pack, parse.
    red, _, blue, _ = fill_at(page, 3, 0.3)
    assert red > blue + 80
    red, _, blue, _ = fill_at(page, 2, 0.6)
    assert blue > red + 80
    assert len(set(fill_at(page, 3, 0.9)[:3])) == 1
    page.find("#flame").send_keys(DOWN, DOWN, DOWN)
    assert status(page).startswith("shared · slower: 400 ms → 1.60 s · +300.0% (95% interval: +")
    page.press("i", DOWN)
    assert status(page).startswith("shared · slower: 900 ms → 2.11 s")


def test_a_comparison_of_heaps_is_in_bytes(ws, browser):
    Trace(heap=True).start().alloc("cache", 1 << 20).end().save(ws, "old.dat")
    trace = Trace(heap=True, wall=5000).start().alloc("cache", 3 << 20).alloc("drip", 2048)
    trace.end().save(ws, "new.dat")
    page = compare(ws, browser, "old.dat", "new.dat", "-e", "leak")
    assert [[row[key] for key in ("New", "95% interval", "Verdict")] for row in page.table()] == [
        ["3.0 MiB", "exact", "▲ more"],
        ["2.0 KiB", "-", "▲ new"],
    ]


def test_a_comparison_of_spans_names_its_sides(ws, browser):
    trace = Trace().start()
    for ms in [1] * 11 + [30]:
        with trace.span("web:get"):
            trace.work("parse", ms)
    trace.end().save(ws)
    row = compare(ws, browser, "--span", "web:get").table()[0]
    assert (row["Ordinary"], row["Slow"]) == ("1.00 ms", "30.0 ms")


def test_a_comparison_shows_its_warnings(ws, browser):
    Trace().caveat("half was unseen", "cpu-clock").start().work("a", 9).end().save(ws, "a.dat")
    page = compare(ws, browser, "a.dat", "a.dat")
    assert "a.dat: half was unseen" in page.text("#notices")
    assert len(set(fill_at(page, 2, 0.5)[:3])) == 1


def test_a_thread_with_samples_and_marks_is_listed_once(ws):
    Trace().start().work("compute", 10).mark("shop:order").end().save(ws)
    page = ws.tr("export", "--format", "html", "-o", "-").stdout
    assert '"threads": [["app", 7, 7, ""]],' in page


def selves(page):
    return {row["Function"]: row["Self"] for row in page.table() if row["Self"] != "0 B"}


def test_the_heap_agrees_with_the_report(ws, browser):
    story().leave().end().save(ws)
    page = export(ws, browser)
    assert page.texts("#event option") == ["cpu-clock", "alloc", "peak", "leak", "live"]
    assert page.text("#sum") == "About 11.0 MiB live at the peak"
    assert "peak RSS was 12.0 MiB" in page.text("#notices")
    assert page.texts("#states li") == ["live heap", "RSS"]
    for event in "peak", "leak", "cpu-clock", "alloc":
        choose(page, "event", event)
        assert_as_reported(page, ws, "-e", event)
    assert page.text("#sum") == "About 16.6 MiB allocated"
    assert status(page) == "all · 100.00%, 16.6 MiB, 645 allocations"
    type_range(page, 0.25, 0.45)
    assert_as_reported(page, ws, "-e", "alloc", "--time", "250ms,450ms")
    choose(page, "event", "leak")
    choose(page, "thread", "worker")
    assert_as_reported(page, ws, "-e", "leak", "--comms", "worker")


def test_what_was_live_at_a_moment(ws, browser):
    from selenium.webdriver import ActionChains

    story().leave().end().save(ws)
    page = export(ws, browser)
    for moment in 0.15, 0.25, 0.3055, 0.45:
        type_range(page, 0, moment)
        assert page.find("#event").get_attribute("value") == "live"
        assert_as_reported(page, ws, "-e", "leak", "--time", f",{moment}s")
    assert page.text("#sum") == "About 4.0 MiB live at 0.450000 s"

    choose(page, "event", "cpu-clock")
    assert page.text("#sum") == "50.0 ms of CPU time, 50 samples"
    timeline = page.find("#timeline")
    mouse = ActionChains(page.driver, duration=0)
    mouse.move_to_element_with_offset(timeline, -0.13 * timeline.size["width"], 0).perform()
    assert page.text("#tip") == "Heap6.0 MiB liveRSS 7.0 MiB"
    mouse.click().perform()
    assert selves(page) == dict(scratch="4.0 MiB", table="2.0 MiB")
    timeline.send_keys("n", ENTER)
    assert "peak 11.0 MiB" in page.text("#timeline-status")
    assert selves(page) == dict(burst="8.0 MiB", table="2.0 MiB", cache="1.0 MiB")


def test_blocks_from_before_the_page_have_their_stacks(ws, browser):
    page = export(ws, browser, later_file().save(ws, "later.dat"))
    type_range(page, 0, 0.05)
    assert selves(page) == dict(scratch="3.0 MiB", table="2.0 MiB", cache="2.0 MiB")

    page = export(
        ws, browser, story().end().save(ws, "a.dat"), "--time", "150ms,450ms", "-e", "leak"
    )
    assert page.texts("#event option") == ["leak", "live"]
    type_range(page, 0, 0.16)
    assert selves(page) == dict(scratch="4.0 MiB", table="2.0 MiB")
    type_range(page, 0, 0.1)
    assert page.text("#sum").startswith("The heap is known from 0.150")


def test_runs_do_not_pile_up(ws, browser):
    trace = Trace(heap=True)
    for run in range(3):
        trace.start(100 * run, run).skip(10).alloc("table", (run + 1) * MIB).skip(40).end()
    page = export(ws, browser, trace.save(ws, "tr.dat"))
    assert page.text("#sum").startswith("6.0 MiB live at the peaks of 3 runs")
    page.find("#timeline").send_keys("n", ENTER)
    assert "3.0 MiB live" in page.text("#timeline-status")
    type_range(page, 0, 0.12)
    assert selves(page) == dict(table="2.0 MiB")


def test_a_busy_heap_is_thinned_but_for_its_top_and_its_end(ws, browser):
    trace = Trace(heap=True).start()
    for turn in range(100_000):
        trace.skip(0.001).alloc("churn", 100 + turn % 7).skip(0.001).free("churn")
        if turn == 54_321:
            trace.alloc("spike", 999 * KIB).free("spike")
    page = export(ws, browser, trace.alloc("last", 17).end().save(ws, "tr.dat"))
    curve = page.script("return [...readCurve(readData().heap.live).bytes]")
    assert len(curve) <= 20_002 and (max(curve), curve[-1]) == (999 * KIB, 17)
    assert selves(page) == dict(spike="999.0 KiB")
    choose(page, "event", "leak")
    assert page.text("#sum") == "17 B live at the end"


def test_an_unseen_heap_is_no_empty_one(ws, browser):
    trace = Trace(heap=True).caveat("the heap of app is Go's", "alloc")
    page = export(ws, browser, trace.start().work("compute", 5).end().save(ws, "tr.dat"))
    for event in "peak", "alloc", "leak", "live":
        choose(page, "event", event)
        assert "is Go's" in page.text("#notices .warning")
        assert page.text("#sum").startswith("No recorded block")


def test_svg_of_the_heap(ws):
    story().leave().end().save(ws)
    widths, lines = svg_titles(ws)
    assert lines[1].startswith("Live at the peak: 11.0 MiB")
    burst = next(title for title in widths if title.startswith("burst"))
    assert burst.endswith("(72.73%, 8.0 MiB (exact) in 1 allocation)")
    assert widths[burst] == pytest.approx(8 / 11 * max(widths.values()), abs=1)
    assert any("640.0 KiB (±" in title for title in svg_titles(ws, "-e", "alloc")[0])


def lane_findings(page, count, *keys):
    """What the keyboard finds in each of the lanes after the first."""
    page.press("t", *keys)
    found = []
    for _ in range(count):
        page.press(DOWN)
        found.append(page.text("#timeline-status").split(" · ")[1:])
    return found


def test_each_process_has_a_lane(ws, browser):
    build().save(ws)
    page = export(ws, browser)
    make, gcc, first, cc1, second = lane_findings(page, 5, *[RIGHT] * 20)
    assert make == ["make -j2", "400 ms", "process 7, 10.0 ms of CPU time"]
    assert gcc == ["gcc ... slow.c", "320 ms", "process 8"]
    assert cc1[0].startswith("cc1 ... slow.c") and "300 ms" in cc1
    assert (first, second) == (["sleep ..."], ["sleep ...", "50.0 ms", "process 11"])
    page.press(ENTER)
    assert page.text("#sum").startswith("50.0 ms")


def test_short_processes_get_their_lanes_when_magnified(ws, browser):
    many(10_000).save(ws)
    page = export(ws, browser)
    assert lane_findings(page, 1, *[RIGHT] * 50)[0][0] == "9,801 shorter processes"
    page.press(ENTER, "+")
    assert any(lines[0] == "cat 5000.txt" for lines in lane_findings(page, 3))


def test_the_longest_waits_name_their_locks_and_wakers(ws, browser):
    trace = Trace(waits=True, causes=True).start()
    trace.wait("lookup", 40, waker=trace.waker("snapshot", 8), lock=trace.lock("file", "/a.db"))
    trace.work("f", 10).end().save(ws)
    ((name, cause, length, _),) = lane_findings(export(ws, browser), 1, RIGHT)
    assert (name, length) == ("longest waits", "40.0 ms")
    assert "/a.db" in cause and cause.endswith("for snapshot")
