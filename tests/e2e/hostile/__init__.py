"""What the tests of untrusted targets and blocked outputs share."""

import contextlib
import fcntl
import os
import sys
from pathlib import Path

HERE = Path(__file__).parent
NOBODY = 65534
#: What sudo tells the command that it starts.
SUDO = {"SUDO_UID": str(NOBODY), "SUDO_GID": str(NOBODY)}
PYTHON = [sys.executable, "-S"]


class BlockedPipe:
    """A pipe that is full, as a terminal is after Ctrl-S. With a path, it is a FIFO."""

    def __init__(self, path=None):
        if path:
            os.mkfifo(path)
            self._reader = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
            self.writer = os.open(path, os.O_WRONLY)
            os.set_blocking(self._reader, True)
        else:
            self._reader, self.writer = os.pipe()
        self._filling = fcntl.fcntl(self.writer, fcntl.F_SETPIPE_SZ, 4096)
        os.write(self.writer, bytes(self._filling))

    def read(self):
        """Unblocks it, and gives all that others write until they close it."""
        os.close(self.writer)
        with open(self._reader, "rb") as reader:
            self._reader = self.writer = None
            return reader.read()[self._filling :]

    def close(self):
        for descriptor in self._reader, self.writer:
            with contextlib.suppress(TypeError):
                os.close(descriptor)
        self._reader = self.writer = None


def doubts(report):
    """The cause of each doubt, by its kind."""
    return {doubt["kind"]: doubt["cause"] for doubt in report["doubts"]}


def start_python(start, *statements, words=()):
    """Starts target.py in a mount namespace of its own, and has it run the statements."""
    target = start(["unshare", "--mount", *PYTHON, HERE / "target.py", *words])
    target.expect()
    for statement in statements:
        do(target, statement)
    return target


def do(target, statement):
    target.tell(statement)
    target.expect("done")
