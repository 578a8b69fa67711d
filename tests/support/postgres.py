"""A private PostgreSQL cluster, run by an ordinary user on loopback, and pgbench to load it.

    cluster = Cluster(ws)  # after ws.become_nobody(), if the recorder is to have no privilege
    with cluster.running(ws.trtool, "record", "--off-cpu", "--"):
        cluster.bench()
"""

import contextlib
import os
import pwd
import shutil
import signal
import socket
import subprocess
from pathlib import Path

import pytest
from serving import started, status_of, wait_until
from workspace import need

# Every transaction of pgbench's updates one row of pgbench_branches, which has this one only.
TABLES = """
CREATE TABLE pgbench_branches AS SELECT 1 AS bid, 0 AS bbalance;
CREATE TABLE pgbench_tellers AS SELECT generate_series(1, 10) AS tid, 1 AS bid, 0 AS tbalance;
CREATE TABLE pgbench_accounts AS SELECT generate_series(1, 100000) AS aid, 1 AS bid, 0 AS abalance;
CREATE TABLE pgbench_history (tid int, bid int, aid int, delta int, mtime timestamp);
ALTER TABLE pgbench_branches ADD PRIMARY KEY (bid);
ALTER TABLE pgbench_tellers ADD PRIMARY KEY (tid);
ALTER TABLE pgbench_accounts ADD PRIMARY KEY (aid);
ANALYZE;
"""


def program_directory():
    installed = Path("/usr/lib/postgresql").glob("*/bin/postgres")
    found = max(installed, key=lambda path: float(path.parts[-3]), default=shutil.which("postgres"))
    if not found:
        pytest.skip("PostgreSQL is not installed")
    return Path(found).resolve().parent


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Cluster:
    """`binary` is a copy of the server that only this cluster runs, so it may be probed.

    `command` starts the server for the workspace's user, who may be root.
    """

    def __init__(self, ws, **settings):
        self.ws = ws
        self.programs = program_directory()
        self.binary = Path(shutil.copy(self.programs / "postgres", ws.path))
        self.data = ws / "cluster"
        self.data.mkdir(mode=0o700)
        self.port = free_port()
        self.address = ["-h", "127.0.0.1", "-p", self.port, "-U", "postgres"]
        owner = self._give_away()
        initdb = [self.programs / "initdb", "--no-sync", "-A", "trust", "-U", "postgres"]
        ws.run(*owner, *initdb, self.data)
        ws.run(*owner, self.binary, "--single", "-F", "-D", self.data, "postgres", input=TABLES)
        settings = {
            "listen_addresses": "127.0.0.1",
            "port": self.port,
            "unix_socket_directories": "",
            "shared_buffers": "32MB",
            "dynamic_shared_memory_type": "mmap",
            "autovacuum": "off",
            **settings,
        }
        with open(self.data / "postgresql.conf", "a") as file:
            file.writelines(f"{name} = '{value}'\n" for name, value in settings.items())
        self.command = [*owner, self.binary, "-D", self.data]

    def _give_away(self):
        """The server refuses to run as root. Returns the words that run a program as its owner."""
        if os.geteuid() != 0:
            return []
        nobody = pwd.getpwnam("nobody")
        os.chown(self.data, self.ws.user.get("user", nobody.pw_uid), nobody.pw_gid)
        if self.ws.user:
            return []
        need("setpriv")
        self.ws.path.chmod(0o755)
        return ["setpriv", f"--reuid={nobody.pw_uid}", f"--regid={nobody.pw_gid}", "--clear-groups"]

    def _pid_file(self):
        try:
            return (self.data / "postmaster.pid").read_text().split()
        except FileNotFoundError:
            return []

    @property
    def pid(self):
        """Of the postmaster, while it runs."""
        return int(self._pid_file()[0])

    @contextlib.contextmanager
    def running(self, *wrapper):
        """Enters once the server answers, and leaves once it and the wrapper have ended.

        Yields the process. What the two printed is then left in its `said`.
        """
        log = self.ws / "postgres.log"
        with open(log, "w") as file, started(
            self.ws, *wrapper, *self.command, stdout=file, stderr=subprocess.STDOUT
        ) as process:
            try:
                wait_until(lambda: "ready" in self._pid_file() or process.poll() is not None)
                assert process.poll() is None, log.read_text()
                yield process
            finally:
                self._stop()
            process.wait(timeout=120)
            process.said = log.read_text()
            assert process.returncode == 0, process.said

    def _stop(self):
        """The postmaster ends its children before it ends."""
        if self._pid_file():
            pid = self.pid
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGINT)
            wait_until(lambda: status_of(pid).get("State", "Z").startswith("Z"))

    def bench(self, *options, clients=4, transactions=200):
        """So many for each client, of 7 queries each. All the clients contend for one row."""
        counts = ["-c", clients, "-t", transactions]
        pgbench = [self.programs / "pgbench", "--no-vacuum", *self.address, *counts, *options]
        return self.ws.run(*pgbench, "postgres").stdout

    def sql(self, *statements):
        """Runs them in one session, and returns the rows that they print."""
        commands = [word for statement in statements for word in ["-c", statement]]
        return self.ws.run(self.programs / "psql", "-XAtq", *self.address, *commands).stdout
