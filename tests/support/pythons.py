"""The builds of CPython that this machine has. scripts/pythons fetches those that it lacks."""

import os
import re
import subprocess
from pathlib import Path

import pytest
from workspace import BUILD

VERSIONS = ["3.9", "3.10", "3.11", "3.12", "3.13", "3.14", "3.14t", "3.15"]
PYENV = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
SYSTEM = "/usr/bin/python3"

each_version = pytest.mark.parametrize("version", VERSIONS)


def find(version):
    """The system's build of that version, or else pyenv's, or else conda-forge's."""
    for path in [
        Path(f"/usr/bin/python{version}"),
        *sorted(PYENV.glob(f"versions/{version}.*/bin/python{version}")),
        BUILD / f"pythons/{version}/bin/python3",
    ]:
        if path.exists():
            return path
    pytest.skip(f"there is no Python {version}; scripts/pythons fetches one")


def minor(version):
    return int(re.match(r"3\.(\d+)", version)[1])


def setting(python, name):
    """One of the variables with which it was built."""
    program = f"import sysconfig; print(sysconfig.get_config_var({name!r}))"
    return subprocess.check_output([python, "-S", "-c", program], text=True).strip()


def headers(python):
    folder = Path(setting(python, "INCLUDEPY"))
    if not (folder / "Python.h").exists():
        pytest.skip(f"the headers of {python} are not installed")
    return folder
