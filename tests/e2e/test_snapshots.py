"""The text that a user reads, for each kind of finding and each classic slip.

Each program in `programs/reports` has its report beside it. NPUSAN_BLESS=1 rewrites them.
"""

import os
import re
from pathlib import Path

import pytest

FOLDER = Path(__file__).parent / "programs" / "reports"
NORMALISE = [
    (re.escape(f"{FOLDER}/"), ""),
    (r"0x[0-9a-f]+", "0x…"),
    (r"(pid|process) \d+( \(python .*\)|, python .*)?", r"\1 PID"),
    # The last column of a row of the summary.
    (r"(?m)^( +\d+  \w+ .*  )\d+$", r"\1PID"),
    # Whether the watchpoints had a turn depends on timing.
    (r"(?m)^.* recurring pinned buffers? .*\n", ""),
    # The fork server's frames, and every table of times.
    (r"(?m)^.*\| +(called from .*fork_server\.py|called through \d+ library .*Python).*\n", ""),
    (r"(?m)^((launch|queue|sync|copy): .*|processes|device memory, .*|steps)\n( .*\n)+", ""),
]


def normalised(text):
    for pattern, replacement in NORMALISE:
        text = re.sub(pattern, replacement, text)
    return text


@pytest.mark.parametrize("program", sorted(FOLDER.glob("*.py")), ids=lambda path: path.stem)
def test_report(npusan, start_torch, program):
    result = npusan.attach(start_torch(program))
    assert result.status == (67 if program.stem == "indexed_warning" else 66), result.text
    text, snapshot = normalised(result.text), program.with_suffix(".stderr")
    if os.environ.get("NPUSAN_BLESS"):
        snapshot.write_text(text)
    assert text == snapshot.read_text(), "if the change is meant, run again with NPUSAN_BLESS=1"
