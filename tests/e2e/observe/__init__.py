"""The programs that the observers' tests watch, and what those tests share."""

import time
from pathlib import Path

PROGRAMS = Path(__file__).parent
PATIENCE_S = 120


def line_of(program: str, mark: str) -> int:
    """The number of the line that ends in `# line: MARK`."""
    lines = (PROGRAMS / program).read_text().splitlines()
    [number] = [n for n, line in enumerate(lines, 1) if line.endswith(f"# line: {mark}")]
    return number


def eventually(look, holds=bool):
    """Calls `look` until what it gives `holds`, and gives that."""
    give_up = time.monotonic() + PATIENCE_S
    while not holds(seen := look()):
        assert time.monotonic() < give_up, f"still waiting, with this to show:\n{seen}"
        time.sleep(0.1)
    return seen
