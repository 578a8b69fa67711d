"""PostgreSQL under pgbench, where one function waits for clients, for rows and for work."""

import re

import pytest
from postgres import Cluster
from workspace import need_root

# The row stays locked while its holder sleeps, so the others wait however slow the machine is.
SCRIPT = """
BEGIN;
UPDATE pgbench_branches SET bbalance = bbalance + 1;
SELECT pg_sleep(0.02);
END;
"""


@pytest.mark.parametrize("as_root", [True, False])
def test_row_locks_are_told_from_idle_waits(ws, as_root):
    (ws / "hold.sql").write_text(SCRIPT)
    need_root() if as_root else ws.become_nobody()
    cluster = Cluster(ws)
    with cluster.running(ws.trtool, "record", "--off-cpu", "--"):
        cluster.bench("-f", "hold.sql", transactions=20)
    blocked, idle = ws.tr("report").stdout.split("Blocked in")[1].split("Idle in")
    assert re.search(r"XactLockTableWait > .*WaitEventSetWait > epoll_wait", blocked)
    assert "Lock" not in idle
    assert re.search(r"\w+Main > .*WaitEventSetWait", idle)
