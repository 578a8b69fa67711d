"""What the tests of files and links that others control share."""

import os

OTHER = 54331


READERS = [
    ["report", "--sort", "dso,symbol,srcline"],
    ["script"],
    ["info"],
    ["diff", "tr.dat", "tr.dat"],
    ["export", "--format", "pprof", "-o", "/dev/null"],
    ["archive", "--sources", "--allow-missing", "-o", "/dev/null"],
]


def read_every_way(ws):
    """Gives all that was said."""
    results = [ws.tr(*command, errors="replace") for command in READERS]
    return "".join(result.stdout + result.stderr for result in results)


def plant(path, target, owner=OTHER):
    path.unlink(missing_ok=True)
    path.symlink_to(target)
    os.lchown(path, owner, owner)


def stored_images(ws):
    return [path.read_bytes() for path in ws.store.glob("files/*")]
