"""tr diff on recordings of a heap whose truth is known."""

import pytest

# It keeps as many blocks of 1,000 bytes as its argument says.
PROGRAM = r"""
#include <stdlib.h>

void *volatile kept;

__attribute__((noinline)) void remember(int blocks)
{
    while (blocks--)
        kept = malloc(1000);
}

__attribute__((noinline)) void serve(void)
{
    for (int i = 0; i < 2000; i++)
        free(kept = malloc(500));
}

int main(int argc, char **argv)
{
    serve();
    remember(atoi(argv[1]));
    return 0;
}
"""


@pytest.fixture
def app(ws):
    (ws / "app.c").write_text(PROGRAM)
    return ws.compile("app.c", "app", "-g")


def row_of(result, symbol):
    return next(row for row in result["rows"] if row["symbol"] == symbol)


@pytest.mark.parametrize("event", ["alloc", "peak", "leak"])
def test_run_records_the_heap_if_it_is_to_be_compared(ws, app, event):
    argv = "--run", "./app 1000", "./app 100000", "-e", event, "--repeat", 1, "--fail-over", 5
    result = ws.json("diff", *argv, status=1)
    assert (result["event"], result["unit"]) == (event, "bytes")
    assert result["rows"][0]["symbol"] == "remember" and result["rows"][0]["fails_gate"]


def test_every_allocation_gives_the_exact_change(ws, app):
    argv = "--heap=1", "-e", "leak", "--repeat", 2, "--fail-over", 5, "--run", "./app 1000"
    row = row_of(ws.json("diff", *argv, "./app 1100", status=1), "remember")
    assert (row["old"], row["new"]) == (1_000_000, 1_100_000)
    assert row["ci_low_pct"] == row["ci_high_pct"] == pytest.approx(10)
    assert ws.json("diff", *argv, "./app 1000")["total"]["verdict"] == "same"


def test_linking_statically_hides_no_leak_from_the_gate(ws, app):
    ws.compile("app.c", "static", "-static")
    argv = "--run", "./app 1000", "./static 100000", "-e", "leak", "--repeat", 1, "--fail-over", 5
    assert ws.json("diff", *argv, status=2)["gate"] == "undecided"
