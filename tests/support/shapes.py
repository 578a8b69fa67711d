"""The true call graph of tests/programs/stacks/shapes.c, to hold recorded stacks against."""

import collections
import itertools

# All that it can call, from `direct` inward. A star is one or more frames of libraries.
SCENES = {
    "plain": "plain roomy saver leaf",
    "grown": "grown growing roomy saver leaf",
    "realigned": "realigned saver leaf",
    "library": "library *",
    "vdso": "vdso *",
    "callback": "callback * compare leaf",
    "signaled": "signaled * handler saver leaf",
    "elsewhere": "elsewhere * handler saver leaf",
    "deep": "deep" + " recurse" * 101 + " leaf",
    "abyss": "abyss" + " recurse" * 1001 + " leaf",
}
PATHS = ["* main *", "* main finish *"] + [
    f"{start} direct {rest}" for start in ["* main finish", "*"] for rest in ["*", *SCENES.values()]
]
OWN = {name for path in PATHS for name in path.split()}
# The kernel's chain of frame pointers ends within the C library, which may have no symbols.
PROGRAM_ROOTS = ("_start", "__libc_start_", "libc.so")
THREAD_ROOTS = ("clone", "__clone", "start_thread")
USUAL = ["plain", "grown", "realigned", "library", "vdso", "callback", "signaled"]


def path_of(scene):
    return f"* main finish direct {SCENES[scene]}"


def outline(frames):
    """The program's own functions, with a star for each run of others."""
    names = []
    frames = [name for name in frames if not name.startswith("__x86.get_pc_thunk")] or ["*"]
    for is_own, run in itertools.groupby(frames, OWN.__contains__):
        names += run if is_own else ["*"]
    return " ".join(names)


def recorded_stacks(ws):
    return [(frames[1:], count) for frames, count in ws.stacks("--no-inline")]


def check(stacks):
    """No frame is invented or skipped. Gives the outlines of the whole and of the cut stacks."""
    whole, cut = collections.Counter(), collections.Counter()
    for frames, count in stacks:
        if frames[0] == "[cut]":
            line = outline(frames[1:])
            assert any(f" {line} " in f" {path} " for path in PATHS), " ".join(frames)
            cut[line] += count
        else:
            root, line = frames[0], outline(frames)
            assert any(f"{path} ".startswith(f"{line} ") for path in PATHS), " ".join(frames)
            assert "main" not in frames or root.startswith(PROGRAM_ROOTS), frames
            assert (
                "main" in frames or "direct" not in frames or root.startswith(THREAD_ROOTS)
            ), frames
            whole[line] += count
    return whole, cut


def within(outlines, name):
    return sum(count for line, count in outlines.items() if name in line.split())
