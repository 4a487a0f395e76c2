"""Runs the guide's commands in a shell, as a reader would type them."""

import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

from harness import TIMEOUT_S, Target, environment
from service import until

from manual import ROOT

#: npusan gives these exit codes for its verdicts. A page shows any other one with `echo $?`.
VERDICTS = (0, 66, 67)


class Terminal:
    """A shell in a new folder that holds the checkout's `demo`."""

    def __init__(self, folder, programs, stand_ins):
        """`programs` gives the command behind each name that is added to `PATH`. `stand_ins` gives
        what takes the place of a word that a reader would change, such as a PID."""
        self._folder, self._stand_ins = folder, stand_ins
        self._status, self._jobs = 0, []
        shutil.copytree(ROOT / "demo", folder / "demo")
        Path(folder, "bin").mkdir()
        for name, command in programs.items():
            script = Path(folder, "bin", name)
            script.write_text(f"#!/bin/sh\nexec {command}\n")
            script.chmod(0o755)
        self._env = {"PATH": f"{folder}/bin:{os.environ['PATH']}"}

    @property
    def status(self):
        """The exit code of the last command."""
        return self._status

    @property
    def has_jobs(self):
        return bool(self._jobs)

    def type(self, line):
        """Runs the line, and gives all that it prints."""
        assert "npusan watch" not in line or "--cgroup" in line, "it would watch the whole machine"
        line = re.sub(r"--duration \w+", "--duration 500ms", line)
        words = "|".join(map(re.escape, self._stand_ins))
        line = re.sub(rf"(?<!\w)({words})\b", lambda word: str(self._stand_ins[word[0]]()), line)
        if line.endswith("&"):
            return self._start(line[:-1])
        done = subprocess.run(
            ["bash", "-o", "pipefail", "-c", f"(exit {self._status}); {line}"],
            cwd=self._folder,
            env=environment(self._env),
            input="",
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=TIMEOUT_S,
        )
        self._status = done.returncode
        return done.stdout

    def _start(self, line):
        job = Target.start(["bash", "-c", f"exec {line}"], self._env, cwd=self._folder)
        self._jobs.append(job)
        return until(lambda: re.search("(?s).*npusan: (attached|error).*\n", job.errors()))[0]

    def close(self):
        for job in self._jobs:
            job.kill(signal.SIGTERM)
            job.finish()
