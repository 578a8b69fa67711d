"""tr diff --span with one trace: its slow spans against its ordinary ones."""

import random

import pytest
from trace_builder import MS, Trace

STEPS = ["parse", "plan", "fetch", "render"]


def serve(ws, count, steps, waits=False, seed=1):
    """`steps` gives the milliseconds of each function in a request. `lock` is a wait."""
    chance = random.Random(seed)
    trace = Trace(period=0.1, waits=waits).start()
    for number in range(count):
        with trace.thread(7 + number % 3).work("idle", 0.3).span("web:get"):
            for name, ms in steps(number, chance).items():
                if ms:
                    (trace.wait if name == "lock" else trace.work)(name, ms)
    trace.end().save(ws)


def noise(_, chance):
    return {name: chance.uniform(0.5, 1.5) for name in STEPS}


def compare(ws, *argv):
    return ws.json("diff", "--span", "web:get", *argv)


def blamed(result):
    return {row["symbol"] for row in result["rows"] if row["verdict"] in ("slower", "new")}


def test_a_lock_in_a_few(ws):
    serve(ws, 300, lambda n, _: {"parse": 1, "lock": 20 + n / 100 if n % 75 == 0 else 0}, True)
    result = compare(ws)
    assert (result["event"], result["per"]) == ("wall", "span")
    assert (result["span"]["slow"], result["span"]["ordinary"]) == (4, 296)
    assert blamed(result) == {"lock"}
    costs = {row["symbol"]: (row["old"], row["new"]) for row in result["rows"]}
    assert costs == {"lock": (0, 21.125 * MS), "parse": (MS, MS)}
    assert compare(ws, "--slower-than", "22ms")["span"]["slow"] == 2
    assert not blamed(compare(ws, "-e", "cpu-clock"))


@pytest.mark.parametrize("count, slow", [(100, 1), (100, 2), (20, 3), (1000, 4)])
def test_a_few_unlike_waits_are_enough(ws, count, slow):
    serve(ws, count, lambda n, c: {**noise(n, c), "lock": 10 * 3**n if n < slow else 0}, True)
    assert blamed(compare(ws)) == {"lock"}


def test_two_very_slow_spans_do_not_hide_the_other_slow_ones(ws):
    serve(
        ws,
        1000,
        lambda n, _: {"parse": 1, "lock": [90, 80, *range(40, 0, -2), 0][min(n, 22)]},
        True,
    )
    result = compare(ws)
    assert result["span"]["slow"] == 10 and result["total"]["ci_low_pct"] > 1000


def test_slow_spans_with_unlike_causes(ws):
    def steps(number, chance):
        cause = {"lock" if number < 4 else "rehash": 20 + number} if number < 10 else {}
        return {**noise(number, chance), **cause}

    serve(ws, 1000, steps, True)
    assert blamed(compare(ws)) == {"lock", "rehash"}


def test_a_function_is_not_guilty_of_being_preempted(ws):
    trace = Trace(period=0.1, waits=True).start()
    for number in range(500):
        with trace.span("web:get"):
            trace.work("parse", 1).work("render", 0.2)
            if number % 50 == 0:
                trace.wait("parse", 8, "cpu-wait")
    trace.end().save(ws)
    assert blamed(compare(ws)) == blamed(compare(ws, "--children")) == {"[waiting for a CPU]"}
    assert blamed(compare(ws, "-e", "cpu-wait")) == {"parse"}


def test_preemption_hides_no_function(ws):
    trace = Trace(period=0.1, waits=True).start()
    for number in range(500):
        with trace.span("web:get"):
            factor = 1 if number % 50 else 10
            trace.work("parse", factor).work("render", 0.2).wait("parse", 2 * factor, "cpu-wait")
    trace.end().save(ws)
    assert "parse" in blamed(compare(ws))


@pytest.mark.parametrize("seed", range(5))
def test_chance_makes_no_function_guilty(ws, seed):
    serve(ws, 2000, noise, seed=seed)
    result = compare(ws)
    assert result["total"]["verdict"] == "slower" and not blamed(result)


@pytest.mark.parametrize("seed", range(8))
def test_long_tails_make_no_function_guilty(ws, seed):
    serve(ws, 1000, lambda _, c: {name: c.lognormvariate(-1, 1) for name in STEPS}, seed=seed)
    assert not blamed(compare(ws))


def test_larger_requests_make_no_function_guilty(ws):
    serve(ws, 2000, lambda n, c: {k: v * (3 if n % 50 else 9) for k, v in noise(n, c).items()})
    assert {row["verdict"] for row in compare(ws)["rows"]} == {"in step"}
    assert not blamed(compare(ws, "--children"))


@pytest.mark.parametrize("factors", [{"plan": 5}, {"plan": 30, "fetch": 4}])
def test_the_functions_that_differ_are_found(ws, factors):
    def steps(number, chance):
        slow = factors if number % 100 == 0 else {}
        return {name: ms * slow.get(name, 1) for name, ms in noise(number, chance).items()}

    serve(ws, 3000, steps)
    assert blamed(compare(ws)) == set(factors)


def test_a_function_that_is_most_of_every_span(ws):
    serve(ws, 500, lambda n, c: {"plan": c.uniform(4, 5) * (1 if n % 50 else 3), "parse": 1})
    assert blamed(compare(ws)) == {"plan"}


def test_what_is_rare_is_not_gone(ws):
    serve(ws, 1000, lambda n, _: {"plan": 1 if n % 100 else 9, "log": 0.2 * (n % 20 == 1)})
    assert {row["symbol"]: row["verdict"] for row in compare(ws)["rows"]}["log"] == "unsure"


def test_a_span_is_not_slow_for_having_been_sampled(ws):
    trace = Trace().start()
    for number in range(3000):
        with trace.span("web:get"):
            trace.skip(0.001)
            if number % 200 == 0:
                trace.sample("parse").skip(0.01)
    trace.end().save(ws)
    assert "that a sample may add" in ws.tr("diff", "--span", "web:get", status=2).stderr
    assert "pass for slow" in compare(ws, "--slower-than", "5us")["warnings"][0]


def test_all_formats_and_a_pipe(ws):
    serve(ws, 100, lambda n, _: {"parse": 1, "lock": 0 if n % 20 else 20}, True)
    for name in "text", "markdown", "csv", "html":
        assert "lock" in ws.tr("diff", "--span", "web:get", "--format", name).stdout
    text = ws.tr("diff", "--span", "web:get").stdout
    assert "5 of 100 spans of web:get took over 1.02 ms" in text and "Ordinary" in text
    with open(ws / "tr.dat") as file:
        assert ws.tr("diff", "--span", "web:get", "-", stdin=file).stdout == text


@pytest.mark.parametrize(
    "count, options, message",
    [
        (1, "", "only one span"),
        (9, "", "take the same time"),
        (9, "--slower-than 1us", "none is ordinary"),
        (9, "--slower-than 1s", "the slowest of 9 took 1.00 ms"),
        (9, "--per run", "for two traces"),
        (9, "tr.dat tr.dat --slower-than 1s", "the slowest took 1.00 ms"),
    ],
)
def test_nothing_to_compare(ws, count, options, message):
    serve(ws, count, lambda *_: {"parse": 1})
    assert message in ws.tr("diff", "--span", "web:get", *options.split(), status=2).stderr
