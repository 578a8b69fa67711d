"""libtr-mark with no recorder: the trace that a program writes by itself."""

import os

import pytest
from marking import alone, by_thread, cued, finish, marked_program, tally, texts


@pytest.fixture(scope="module")
def lives(module_ws):
    return marked_program(module_ws, "marks/lives.c", "lives", "-rdynamic")


def test_an_exit_leaves_threads_in_their_hits(ws, lives):
    alone(ws, lives, "abandon", 100)
    threads = by_thread(ws)
    assert len(threads) == 2
    for hits in threads:
        assert len(hits) >= 100 and hits == [i % 100 for i in range(len(hits))]
    assert ws.json("info")["complete"]


def test_thousands_of_threads_with_no_recorder(ws, lives):
    alone(ws, lives, "churn", 2)
    assert tally(ws) == (6000, 0)


def test_a_fork_interrupts_a_hit_with_no_recorder(ws, lives):
    alone(ws, lives, "split")
    assert texts(ws) == ["10", "11", "12", "20 parent", "21", "22"]
    assert sorted(texts(ws, path) for path in ws.path.glob("tr.dat.*")) == [
        ["15", "16"],
        ["25", "26"],
    ]


def test_probes_come_and_go_under_hits_and_forks(ws, lives):
    assert int(ws.run(lives, "probes", 3_000_000).stdout) == 3_000_003


def test_output_of_a_child_has_its_pid(ws, lives):
    alone(ws, lives, "family")
    (child,) = ws.path.glob("tr.dat.*")
    assert by_thread(ws) == [[0, 1, 2, 3]]
    assert [(hit["pid"], hit["text"]) for hit in ws.events(child)] == [
        (int(child.suffix[1:]), text) for text in ("10", "11")
    ]


@pytest.mark.parametrize("name", ["tr.dat", "link"])
def test_an_earlier_output_is_kept(ws, lives, name):
    (ws / "link").symlink_to("tr.dat")
    alone(ws, lives, "plain", 1)
    alone(ws, lives, "plain", 2, output=name)
    assert (texts(ws, "tr.dat.old"), texts(ws)) == (["0"], ["0", "1"])
    assert (ws / "link").is_symlink()


def test_output_from_before_an_exec_is_kept_and_known_to_be_unfinished(ws, lives):
    alone(ws, lives, "replace", 7000)
    assert texts(ws) == ["0", "1", "2"]
    old = ws.json("info", "tr.dat.old")
    assert old["marks"] > 5000 and not old["complete"]


def test_output_of_a_child_survives_its_exec(ws, lives):
    alone(ws, lives, "spawn", 7000)
    before, after = sorted(ws.path.glob("tr.dat.*"))
    assert tally(ws, before)[0] > 5000
    assert (texts(ws, after), texts(ws)) == (["0", "1", "2"], ["0"])


def test_output_never_goes_to_a_descriptor_that_was_used_again(ws, lives):
    assert "cannot write TR_MARK_OUTPUT" in alone(ws, lives, "closing", 7000).stderr
    assert (ws / "own").read_bytes() == b""


def test_a_pipe_takes_one_processes_trace(ws, lives):
    (ws / "pipe").symlink_to("/proc/self/fd/1")
    result = alone(ws, lives, "spawn", 7000, output="pipe", text=False)
    (ws / "tr.dat").write_bytes(result.stdout)
    assert texts(ws) == ["0"] and ws.json("info")["complete"]
    assert b"busy" in result.stderr and not list(ws.path.glob("pipe.*"))


def test_a_pipe_that_loses_its_reader_does_not_end_the_program(ws, lives):
    reader, writer = os.pipe()
    more = {"env": {"TR_MARK_OUTPUT": f"/proc/self/fd/{writer}"}, "pass_fds": [writer]}
    with cued(ws, lives, "on_cue", 20000, **more) as program:
        os.close(reader)
        os.close(writer)
        finish(program)
    assert program.returncode == 0


def test_an_unwritable_output_is_told_once(ws, lives):
    told = alone(ws, lives, "plain", 20000, output="missing/tr.dat").stderr
    assert told == "tr-mark: cannot write TR_MARK_OUTPUT: No such file or directory\n"


def test_events_are_chosen_by_the_environment(ws, lives):
    alone(ws, lives, "signals", 5, env={"TR_MARK_EVENTS": "t:o?e,*:count"})
    assert texts(ws) == ["7", "0", "1", "2", "3", "4"]
