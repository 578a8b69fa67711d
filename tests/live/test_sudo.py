"""Under sudo, what tr writes is the caller's, and the caller's links lead root nowhere."""

import os
import shutil

import pytest
from workspace import need, need_root

UID, GID = 54321, 54322
USER = {"user": UID, "group": GID, "extra_groups": []}

# In a mount namespace of its own, /etc has the made-up user, who may use sudo.
ENTER = f"""
mount --bind etc/passwd /etc/passwd && mount --bind etc/sudoers /etc/sudoers &&
mount --bind etc/pam.d /etc/pam.d && mount -t tmpfs none /run && cd home &&
exec setpriv --reuid {UID} --regid {GID} --clear-groups "$@"
"""


class Machine:
    """A user with a home, in which everything runs, and root with another."""

    def __init__(self, ws):
        self.ws, self.home, self.roots = ws, ws / "home", ws / "root"
        ws.path.chmod(0o755)
        ws.trtool = shutil.copy(ws.trtool, ws.path)
        for name in ("SUDO_UID", "SUDO_GID", "SUDO_HOME", "DOAS_USER", "PKEXEC_UID"):
            ws.env.pop(name, None)
        os.chown(self.home, UID, GID)
        self.roots.mkdir(0o700)
        (ws / "etc/pam.d").mkdir(parents=True)
        (ws / "etc/pam.d/sudo").write_text(
            "".join(f"{kind} required pam_permit.so\n" for kind in ("auth", "account", "session"))
        )
        (ws / "etc/passwd").write_text(
            f"root:x:0:0::{self.roots}:/bin/sh\nmadeup:x:{UID}:{GID}::{self.home}:/bin/sh\n"
        )
        (ws / "etc/sudoers").write_text(
            'Defaults !fqdn, !syslog, env_keep += "ASAN_OPTIONS UBSAN_OPTIONS LSAN_OPTIONS"\n'
            "madeup ALL=(ALL) NOPASSWD:SETENV: ALL\n"
        )
        (ws / "etc/sudoers").chmod(0o440)
        if self.run("sudo", "-n", "true", status=None).returncode:
            pytest.skip("sudo cannot be run in a mount namespace here")
        self.build("alpha")

    def run(self, *argv, **more):
        return self.ws.run("unshare", "--mount", "sh", "-c", ENTER, "sh", *argv, **more)

    def sudo(self, *argv, before=(), **more):
        return self.run("sudo", "-n", *before, self.ws.trtool, *argv, **more)

    def tr(self, *argv, **more):
        return self.ws.tr(*argv, cwd=self.home, **USER, **more)

    def build(self, name):
        self.ws.program("named.c", "home/app", "-g", f"-DNAME={name}").chmod(0o755)
        os.chown(self.home / "app", UID, GID)

    def link(self, name, target):
        self.ws.run("mkdir", "-p", (self.home / name).parent, **USER)
        self.ws.run("ln", "-sfn", target, self.home / name, **USER)

    def assert_all_is_the_users(self):
        owners = {path: path.lstat()[4:6] for path in self.home.rglob("*")}
        assert {path: owner for path, owner in owners.items() if owner != (UID, GID)} == {}


@pytest.fixture
def machine(ws):
    need_root()
    need("sudo", "unshare", "setpriv")
    return Machine(ws)


def state(folder):
    return {p: (p.lstat().st_uid, p.lstat().st_mtime_ns) for p in [folder, *folder.rglob("*")]}


@pytest.mark.parametrize("home", ["-H", "--preserve-env=HOME"])
def test_the_caller_reads_what_root_recorded(machine, home):
    machine.sudo("record", "./app", before=[home])
    machine.build("gamma")
    machine.sudo("record", "./app", before=[home])
    (machine.home / "app").unlink()
    for trace, name in (("tr.dat.old", "alpha"), ("tr.dat", "gamma")):
        for result in (machine.tr("report", trace), machine.sudo("report", trace, before=[home])):
            assert name in result.stdout and "not found" not in result.stderr
    machine.sudo("archive", "-o", "all.tar.zst", before=[home])
    assert "gamma" in machine.tr("report", "all.tar.zst").stdout
    machine.assert_all_is_the_users()
    assert (machine.home / "tr.dat").stat().st_mode & 0o777 == 0o600
    assert not (machine.ws.store / "kernel").exists()


@pytest.mark.parametrize("variable", ["DOAS_USER=madeup", f"PKEXEC_UID={UID}"])
def test_doas_and_pkexec(machine, variable):
    machine.sudo("record", "./app", before=["env", "-u", "SUDO_UID", "-u", "SUDO_GID", variable])
    (machine.home / "app").unlink()
    assert "alpha" in machine.tr("report").stdout
    machine.assert_all_is_the_users()


def test_a_caller_with_no_account(ws):
    need_root()
    ws.path.chmod(0o755)
    os.chown(ws / "home", UID, GID)
    ws.program("named.c", "app", "-DNAME=alpha")
    ws.record("--no-store", "./app", env={"SUDO_UID": str(UID), "SUDO_GID": str(GID)})
    assert (ws / "tr.dat").stat()[4:6] == (UID, GID)
    ws.record("--no-store", "./app", env={"SUDO_UID": "12x"})
    assert (ws / "tr.dat").stat().st_uid == 0


def test_the_command_is_still_root(machine):
    ids = machine.sudo("record", "grep", "^[UG]id\\|^Groups", "/proc/self/status").stdout
    assert ids == machine.run("sudo", "grep", "^[UG]id\\|^Groups", "/proc/self/status").stdout


def test_the_probe_cache_is_shared(machine):
    machine.sudo("cache", "uprobe", "add", "-x", "app", "first=alpha")
    machine.tr("cache", "uprobe", "add", "-x", "app", "second=main")
    machine.sudo("cache", "sdt", "add", "app")
    for result in (machine.tr("cache", "uprobe", "list"), machine.sudo("cache", "uprobe", "list")):
        assert "first" in result.stdout and "second" in result.stdout
    machine.assert_all_is_the_users()


def test_rotation_merge_and_top(machine):
    machine.sudo("record", "--switch-output", "signal", "./app")
    (piece,) = machine.home.glob("tr.dat.2*")
    machine.sudo("merge", "-o", "merged.dat", piece)
    assert "alpha" in machine.tr("report", "merged.dat").stdout
    assert "alpha" in machine.sudo("top", "./app").stdout
    machine.assert_all_is_the_users()


def test_named_places(machine):
    ws = machine.ws
    machine.sudo("diff", "--run", "./app", "./app", "--repeat", "2", "--keep", "new/runs")
    assert "alpha" in machine.tr("report", "new/runs/old.dat").stdout
    machine.sudo("record", "-o", ws / "in-roots.dat", "./app", before=["TR_CACHE_DIR=own/store"])
    assert "alpha" in machine.tr("report", ws / "in-roots.dat").stdout
    assert any((machine.home / "own/store/files").iterdir())
    machine.assert_all_is_the_users()
    machine.sudo("cache", "buildid", "add", "app", before=[f"TR_CACHE_DIR={ws / 'system'}"])
    assert {owner for owner, _ in state(ws / "system").values()} == {0}


@pytest.mark.parametrize("entry", ["", "/files", "/keys", "/origins", "/seen", "/probes"])
def test_links_in_the_store_lead_root_nowhere(machine, entry):
    guarded = machine.ws / "guarded"
    guarded.mkdir()
    (guarded / ("ab" * 16)).write_text("named like a copy")
    before = state(guarded)
    machine.link(".debug/tr" + entry, guarded)
    machine.sudo("record", "./app")
    machine.sudo("cache", "uprobe", "add", "-x", "app", "alpha", status=None)
    machine.sudo("cache", "buildid", "prune", "--max-size", "0", status=None)
    assert state(guarded) == before
    assert "alpha" in machine.tr("report").stdout


def test_links_as_outputs(machine):
    guarded = machine.ws / "guarded"
    guarded.mkdir()
    (guarded / "file").write_text("root's")
    os.mkfifo(guarded / "pipe", 0o600)
    before = state(guarded)
    for target, output in (("file", "out"), ("pipe", "out"), ("", "out/file"), ("", "out/new")):
        machine.link("out", guarded / target)
        result = machine.sudo("record", "-o", output, "./app", status=125)
        assert "symbolic link" in result.stderr
    machine.link("tr.dat.old", guarded / "file")
    machine.sudo("record", "./app")
    machine.link("out", "tr.dat")
    machine.sudo("record", "-o", "out", "./app")
    assert state(guarded) == before
    assert (machine.home / "out").is_symlink()
    assert "alpha" in machine.tr("report", "out").stdout
    machine.assert_all_is_the_users()


def test_a_binary_that_only_root_may_read(machine):
    app = machine.home / "app"
    os.chown(app, 0, 0)
    app.chmod(0o711)
    secret = app.read_bytes()
    assert "root's store" in machine.sudo("record", "./app").stderr
    machine.sudo("cache", "buildid", "add", "app")
    app.unlink()
    assert secret not in [path.read_bytes() for path in (machine.ws.store / "files").iterdir()]
    assert "alpha" not in machine.tr("report").stdout
    assert "alpha" in machine.sudo("report").stdout
    machine.sudo("archive", "--symbols-only", "-o", "names.tar.zst")
    assert "alpha" in machine.tr("report", "names.tar.zst").stdout
    machine.assert_all_is_the_users()
