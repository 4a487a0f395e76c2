"""Seeded rounds of a target that misbehaves, under an npusan whose outputs block and fail.

In each, the target must keep its results and its code, npusan must end in order, and exit 0 must
mean that every launch was seen. docs/internals/developing.md gives the command for 500 rounds.
"""

import contextlib
import json
import os
import random
import shutil
import signal
import subprocess
import threading
import time
from pathlib import Path

import pytest
from harness import Target, environment
from hostile import HERE, BlockedPipe
from service import (
    LIBRARIES,
    ask,
    copy_libraries,
    is_whole,
    launches,
    patched,
    thread_states,
    until,
)

ROUNDS = int(os.environ.get("NPUSAN_FAULT_ROUNDS", 12))
#: Far longer than any step takes, even on a busy machine.
HANG_S = 60
ENDINGS = ["SIGINT", "SIGTERM", "SIGQUIT", "exit", "self-destruction"]


class Round:
    def __init__(self, seed, folder):
        self.chance, self.folder = random.Random(seed), folder
        self.env = copy_libraries(folder / "cann")
        self.spare = folder / "libspare.so"
        self.launched = self.chance.random() < 0.35
        self.fifo = self.fails = self.npusan = self.worker = None
        #: The launches that were made, and those of them that a clean report must have.
        self.made = self.owed = 0
        self.owes = True

    def options(self):
        options = ["--json", self.folder / "report.json"]
        options += ["--buffer-size", self.chance.choice(["64K", "4M"])]
        streamed = ["--record", "--timeline", "--html"]
        self.chance.shuffle(streamed)
        if self.chance.random() < 0.5:
            self.fifo = BlockedPipe(self.folder / "fifo")
            options += [streamed.pop(), self.folder / "fifo"]
        if self.chance.random() < 0.2:
            self.fails = True
            options += [streamed.pop(), "/dev/full"]
        return options

    def start(self, npusan, program):
        """Once npusan has attached, its standard error is blocked in half of the rounds."""
        command, pipes = [npusan.path], {"stdin": subprocess.DEVNULL}
        if self.launched:
            command += ["run", *self.options(), "--", program]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        else:
            self.worker = Target.start([program], self.env)
            self.pid = int(self.worker.expect())
            command += ["attach", *self.options(), "--pid", self.pid]
        settings = {"env": environment(self.env), "text": True, "stderr": subprocess.PIPE}
        self.npusan = process = subprocess.Popen(list(map(str, command)), **pipes, **settings)
        assert process.stderr.readline().startswith("npusan: attached")
        if self.launched:
            self.worker = Target(process.pid, process.stdin, process.stdout, process.stderr, None)
            self.pid = int(self.worker.expect())
        if self.chance.random() < 0.5:
            fill(process.stderr)

    def work(self, steps=None):
        steps = steps or 8 * self.chance.randint(1, 6)
        assert ask(self.worker, f"steps={steps}")[1] == 0
        self.made += launches(steps)
        self.owed += launches(steps) * self.owes

    def map_a_library(self):
        self.spare.unlink(missing_ok=True)
        shutil.copy(Path(os.environ["NPUSAN_SIM_LIB"]) / "libhccl.so", self.spare)
        ask(self.worker, f"map={self.spare}")
        self.pause()

    def truncate_a_library(self):
        self.map_a_library()
        os.truncate(self.spare, self.chance.choice([0, 4096, self.spare.stat().st_size // 2]))

    def replace_a_library(self):
        library, new = self.folder / "cann" / self.chance.choice(LIBRARIES), self.folder / "new"
        shutil.copy(library, new)
        new.replace(library)

    def unmap(self):
        self.map_a_library()
        ask(self.worker, "unmap")

    def exec(self):
        self.worker.tell("exec")
        self.worker.expect()
        # `attach` stops nothing, so the new program's first calls can come before its probes.
        self.owes = self.launched

    def fork(self):
        ask(self.worker, f"forks={self.chance.randint(1, 6 if self.launched else 40)}")

    def freeze(self):
        os.kill(self.pid, signal.SIGSTOP)
        self.pause()
        os.kill(self.pid, signal.SIGCONT)

    def outrun_npusan(self):
        self.npusan.send_signal(signal.SIGSTOP)
        self.work(80)
        self.npusan.send_signal(signal.SIGCONT)

    def pause(self):
        time.sleep(self.chance.uniform(0, 0.15))

    def misbehave(self):
        deeds = [self.truncate_a_library, self.replace_a_library, self.unmap, self.exec]
        deeds += [self.fork, self.freeze, self.outrun_npusan]
        self.work()
        for deed in self.chance.choices(deeds, k=3):
            deed()
            self.work()

    def end(self):
        """Gives the status that the target was to end with, and how long its probes stayed."""
        ending = self.chance.choice(ENDINGS[3:] if self.launched else ENDINGS)
        if ending == "self-destruction":
            # A thread that ran on would die of SIGBUS before the kill.
            os.kill(self.pid, signal.SIGSTOP)
            until(lambda: set(thread_states(self.pid).values()) <= set("TtZ"))
            for name in LIBRARIES:
                os.truncate(self.folder / "cann" / name, 0)
            os.kill(self.pid, signal.SIGKILL)
            return None, None
        stayed = None
        if ending != "exit":
            began = time.monotonic()
            self.npusan.send_signal(signal.Signals[ending])
            until(lambda: is_whole(self.folder / "report.json") and patched(self.pid) == 0, HANG_S)
            stayed = time.monotonic() - began
            assert ask(self.worker, "steps=8")[1] == 0
        self.worker.stdin.close()
        return 0, stayed

    def finish(self):
        """Unblocks the outputs, and gives what npusan printed."""
        if self.fifo:
            threading.Thread(target=self.fifo.read, daemon=True).start()
        timer = threading.Timer(HANG_S, self.npusan.kill)
        timer.start()
        text = self.npusan.stderr.read().replace("\0", "")
        self.npusan.wait()
        timer.cancel()
        return text

    def close(self):
        for process in filter(None, [self.npusan, self.worker]):
            process.kill()
        shutil.rmtree(self.folder / "cann")
        self.spare.unlink(missing_ok=True)


def fill(pipe):
    writer = os.open(f"/proc/self/fd/{pipe.fileno()}", os.O_WRONLY | os.O_NONBLOCK)
    with contextlib.suppress(BlockingIOError):
        while True:
            os.write(writer, bytes(4096))
    os.close(writer)


@pytest.mark.parametrize("seed", range(ROUNDS))
def test_a_round(npusan, tmp_path, compile_acl, record_property, seed):
    with contextlib.closing(Round(seed, tmp_path)) as round_:
        round_.start(npusan, compile_acl(HERE / "misbehaving.c"))
        round_.misbehave()
        targets_status, stayed = round_.end()
        text = round_.finish()
        if targets_status is not None and not round_.launched:
            round_.worker.finish()
            assert round_.worker.status == targets_status, round_.worker.errors()

    status, report = round_.npusan.returncode, json.loads((tmp_path / "report.json").read_text())
    coverage, doubts = report["coverage"], [doubt["kind"] for doubt in report["doubts"]]
    record_property("outcome", json.dumps([status, doubts, stayed]))
    killed = round_.launched and targets_status is None
    expected = 1 if round_.fails else 128 + signal.SIGKILL if killed else 67 if doubts else 0
    assert status == expected and "panicked" not in text, text
    assert ("command_failed" in doubts) == killed and not report["findings"], text
    assert coverage["launches"] <= round_.made, text
    if not doubts:
        assert coverage["lost_records"] == 0 and coverage["launches"] >= round_.owed, text
