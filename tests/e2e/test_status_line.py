"""The live status line and colour, in a real terminal. Needs tmux."""

import os
import shlex
import subprocess
import time
from pathlib import Path

import pytest

TOUR = (Path(__file__).resolve().parents[1] / "fixtures/tour.npusan").read_bytes()
BLOCKS, END = TOUR[:-16], TOUR[-16:]
HEADER_BYTES = 28
ROWS = 20


@pytest.fixture
def tmux(tmp_path):
    def run(*arguments):
        command = ["tmux", "-S", tmp_path / "socket", "-f", os.devnull, *arguments]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    yield run
    run("kill-server")


def wait_for(tmux, text, meanwhile=lambda: None):
    """The screen's rows, once `text` is among them."""
    deadline = time.monotonic() + 30
    while text not in (screen := tmux("capture-pane", "-p")):
        assert time.monotonic() < deadline, screen
        meanwhile()
        time.sleep(0.2)
    return screen.splitlines()


@pytest.mark.parametrize("no_color", ["", "1"])
def test_the_status_keeps_to_the_last_row_and_leaves_no_trace(tmux, tmp_path, no_color):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    replay = shlex.join(["env", f"NO_COLOR={no_color}", os.environ["NPUSAN"], "replay", str(pipe)])
    tmux("new-session", "-d", "-x", "120", "-y", str(ROWS), f"{replay}; echo ended; read line")
    with pipe.open("wb", buffering=0) as feed:
        feed.write(BLOCKS)
        wait_for(tmux, " lost", meanwhile=lambda: feed.write(BLOCKS[HEADER_BYTES:]))
        # As a target would, knowing nothing of the status line.
        terminal = Path(tmux("display-message", "-p", "#{pane_tty}").strip())
        terminal.write_text("".join(f"target {line}\n" for line in range(2 * ROWS)))
        rows = wait_for(tmux, f"target {2 * ROWS - 1}")
        assert rows[0] == f"target {ROWS + 2}"
        assert rows[-1].startswith("npusan: ") and "findings" in rows[-1]
        feed.write(END)
    rows = wait_for(tmux, "ended")
    assert rows[-2:] == ["ended", ""], "the whole screen scrolls again"
    history = tmux("capture-pane", "-p", "-e", "-S", "-")
    assert "/s)" not in history and "missing_record_stream" in history
    assert ("\x1b[" in history) == (not no_color)
