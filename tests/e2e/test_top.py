"""`npusan top`, in a real terminal and without one."""

import re
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import pytest
from observe import PROGRAMS, eventually, line_of

ROW = re.compile(r"(?m)^[› ] (launch|sync|copy) +(\w+)")


class Terminal:
    """A tmux server of the test's own, whose one window runs a shell command."""

    def __init__(self, socket):
        assert shutil.which("tmux"), "tmux is needed"
        self._tmux = ["tmux", "-u", "-f", "/dev/null", "-S", socket]

    def tmux(self, *words, check=True):
        command = [*self._tmux, *map(str, words)]
        return subprocess.run(command, capture_output=True, encoding="utf-8", check=check).stdout

    def run(self, command, width=116, height=30):
        self.tmux("new-session", "-d", "-x", width, "-y", height, "sh", "-c", command)

    def screen(self, *options):
        return self.tmux("capture-pane", "-p", *options)

    def shows(self, holds):
        """Waits for a screen that has this text, or that this function accepts."""
        accepts = holds if callable(holds) else lambda screen: holds in screen
        return eventually(self.whole_screen, accepts)

    def whole_screen(self):
        """A capture can fall in the middle of a frame, but two in a row are then not equal."""
        return eventually(lambda: (self.screen(), self.screen()), lambda it: it[0] == it[1])[0]

    def press(self, *keys):
        self.tmux("send-keys", *keys)


@pytest.fixture
def terminal():
    # A socket's path must be shorter than pytest's own can be.
    with tempfile.TemporaryDirectory() as folder:
        terminal = Terminal(f"{folder}/tmux")
        yield terminal
        terminal.tmux("kill-server", check=False)


@pytest.fixture
def service(start_torch):
    target = start_torch(PROGRAMS / "service.py")
    target.expect()
    return target


def test_the_view_and_its_keys(npusan, terminal, service):
    top = f"{npusan.path} top --pid {service.pid} --interval 300ms"
    restored = "[ $before = $(stty -g) ] && echo restored"
    terminal.run(f'before=$(stty -g); {top}; echo "exit $?"; {restored}; read line')
    screen = terminal.shows(lambda screen: "finding 1" in screen and "aclnnMatmul" in screen)
    assert f"pid {service.pid}" in screen and "0 records lost" in screen and "allocated" in screen
    assert f"service.py:{line_of('service.py', 'read')}" in screen
    assert len(re.findall(r"\d/s  0x[0-9a-f]+", screen)) == 2 and "npu:0" in screen
    assert re.search(r"aclrtSynchronizeDevice service.py:\d\d ", screen)
    assert "QUEUE" in screen and "queue " not in screen
    assert "TIME%▼" in screen and "█" in screen and "host time, not device time" in screen

    terminal.press("/", "launch", "Space", "Enter", *6 * ["s"])
    rows = ROW.findall(
        terminal.shows(lambda screen: "NAME▼" in screen and "filter: launch" in screen)
    )
    assert len(rows) >= 6 and rows == sorted(rows) and {metric for metric, _ in rows} == {"launch"}
    terminal.press("Down")
    terminal.shows(f"host time: launch {rows[1][1]} ")
    terminal.press("Escape")
    terminal.shows(lambda screen: "sync " in screen and re.search(r"step model +\w+-bound", screen))

    terminal.press("p")
    paused = terminal.shows("PAUSED")
    time.sleep(1)
    assert terminal.screen() == paused
    terminal.press("p")
    terminal.shows(lambda screen: screen.splitlines()[1] != paused.splitlines()[1])

    terminal.tmux("resize-window", "-x", 80, "-y", 24)
    terminal.shows(lambda screen: "P99" in screen and "P90" not in screen and "aclnnAdd" in screen)

    terminal.press("q")
    assert "exit 66" in terminal.shows("restored")
    assert "error[data_race]" in terminal.screen("-S", "-")
    service.finish()
    assert service.status == 0


def test_it_ends_with_its_target(npusan, terminal, service):
    terminal.run(f'{npusan.path} top --pid {service.pid} --latency-only; echo "exit $?"; read line')
    terminal.shows(lambda screen: "latency only" in screen and "aclnnMatmul" in screen)
    service.finish()
    terminal.shows("exit 0")


def test_a_terminal_that_hangs_up_ends_it_and_the_report_is_kept(
    npusan, terminal, service, tmp_path
):
    report = tmp_path / "report.json"
    terminal.run(f"exec {npusan.path} top --pid {service.pid} --json {report}")
    terminal.shows("finding 1")
    status = Path(f"/proc/{terminal.tmux('display', '-p', '#{pane_pid}').strip()}/status")
    terminal.tmux("kill-server")
    eventually(lambda: subprocess.run(["grep", "-qs", "^State:.[^Z]", status]).returncode)
    assert "data_race" in report.read_text()


def test_without_a_terminal_it_prints_tables(npusan, service):
    options = ["--duration", "3s", "--interval", "0.5", "--sort", "count", "--rows", "3"]
    done = npusan.call("top", "--pid", service.pid, *options, "--filter", "launch")
    assert done.returncode == 66 and "\x1b" not in done.stdout
    tables = done.stdout.strip().split("\n\n")
    assert len(tables) >= 3
    assert tables[-1].startswith(f"npusan top: pid {service.pid} ") and "allocated" in tables[-1]
    *_, heading, first, second, third, more = tables[-1].splitlines()
    assert heading.split()[:3] == ["METRIC", "NAME", "CALLS/S"] and re.match(r"and \d+ more", more)
    # Each of these runs four times a step, and every other operator once.
    busiest = {row.split()[1] for row in (first, second, third)}
    assert busiest == {"aclnnMatmul", "aclnnRelu", "aclnnAdd"}
    # The last table covers the whole run of 3 s.
    rate, _, count = (float(cell.replace(",", "")) for cell in first.split()[2:5])
    assert rate == pytest.approx(count / 3, rel=0.2)


def test_a_stall_is_shown_while_it_lasts(npusan, terminal, start_torch):
    target = start_torch(PROGRAMS / "hangs.py", "unrecorded_wait")
    target.expect()
    target.tell()
    terminal.run(f"{npusan.path} top --pid {target.pid} --stall-after 1s", width=160)
    screen = terminal.shows("stall: ")
    assert (
        "aclrtSynchronizeStream" in screen and f"hangs.py:{line_of('hangs.py', 'sync')}" in screen
    )
