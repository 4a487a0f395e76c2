"""What the tests of a live service share: its worker, and ways to inspect a process."""

import contextlib
import os
import shutil
import signal
import tempfile
import time
from pathlib import Path

from harness import TIMEOUT_S

HERE = Path(__file__).parent
WORKER = HERE / "worker.c"
LIBRARIES = [f"lib{name}.so" for name in "opapi nnopbase ascendcl acl_rt_impl runtime".split()]


def launches(steps):
    """What the worker launches for that many steps, in batches of 8 that start with two memsets."""
    return steps * 2 + -(-steps // 8) * 2


def ask(worker, line):
    """Gives the worker's steps and wrong results, once it has obeyed."""
    worker.tell(line)
    steps, wrong = worker.expect("done").split()
    return int(steps), int(wrong)


def rest(worker):
    """Ends `busy`."""
    worker.tell("")
    worker.expect("done")
    return tuple(map(int, worker.expect("done").split()))


def copy_libraries(folder):
    """Makes a CANN that no other process maps, and gives the environment that uses it."""
    folder.mkdir()
    for name in LIBRARIES:
        shutil.copy(Path(os.environ["NPUSAN_SIM_LIB"]) / name, folder)
    return {"LD_LIBRARY_PATH": str(folder)}


def patched(pid, names=LIBRARIES):
    """How many bytes of its code differ from the files: one for each probe, on x86_64."""
    count, seen = 0, set()
    with open(f"/proc/{pid}/mem", "rb") as memory:
        for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
            span, rights, offset, _, _, *path = line.split()
            name = Path("".join(path[:1])).name
            if "x" in rights and name in names:
                start, end = (int(edge, 16) for edge in span.split("-"))
                with open(f"/proc/{pid}/map_files/{start:x}-{end:x}", "rb") as file:
                    stored = os.pread(file.fileno(), end - start, int(offset, 16))
                loaded = os.pread(memory.fileno(), len(stored), start)
                count += differences(loaded, stored)
                seen.add(name)
    # The older layering has no use for this library.
    assert seen | {"libacl_rt_impl.so"} >= set(names), f"process {pid} maps only {seen}"
    return count


def differences(one, other):
    if one == other or len(one) == 1:
        return int(one != other)
    half = len(one) // 2
    return differences(one[:half], other[:half]) + differences(one[half:], other[half:])


def until(condition, seconds=TIMEOUT_S / 2):
    """Waits for the condition to give something true, and gives that."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still waiting after {seconds} s"
        time.sleep(0.03)
    return value


def is_whole(path, end="\n}\n"):
    """Whether an output, which npusan writes in the background, has got to a report's `end`."""
    return path.exists() and path.read_text().endswith(end)


def children(pid):
    return list(map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split()))


def thread_states(pid):
    """By each thread's id and name, the letter of its state. The oldest thread comes first."""
    states = {}
    for thread in os.listdir(f"/proc/{pid}/task"):
        with contextlib.suppress(OSError):
            stat = Path(f"/proc/{pid}/task/{thread}/stat").read_text()
            name, rest = stat.split(" (", 1)[1].rsplit(") ", 1)
            states[int(thread), name] = rest[0]
    return states


@contextlib.contextmanager
def own_cgroup():
    """A new cgroup. What the test has put there is ended with it."""
    mounts = [line.split() for line in Path("/proc/mounts").read_text().splitlines()]
    roots = [point for _, point, kind, *_ in mounts if kind == "cgroup2"]
    assert roots, "cgroup2 must be mounted"
    path = Path(tempfile.mkdtemp(prefix="npusan-test-", dir=roots[0]))
    try:
        yield path
    finally:
        for pid in (path / "cgroup.procs").read_text().split():
            with contextlib.suppress(ProcessLookupError):
                os.kill(int(pid), signal.SIGKILL)
        # A process leaves the list before its last thread has left the cgroup.
        until(lambda: "populated 0" in (path / "cgroup.events").read_text())
        path.rmdir()
