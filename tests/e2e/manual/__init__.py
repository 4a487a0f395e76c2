"""Reads the manual's Markdown, and compares the output that it shows with real output.

A `console` block holds commands, each on a line that starts with `$ `, and what they print. A line
`...` stands for any text that is left out. A `text` block shows more output of the last command.
"""

import re
from dataclasses import dataclass, field
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).resolve().parents[3]
GUIDE = sorted(ROOT.glob("docs/guide/*.md"))
#: Their `text` blocks are the output of a real server, which only test_vllm_server.py has.
VLLM_PAGE, OPERATING_PAGE = ROOT / "docs/guide/vllm.md", ROOT / "docs/guide/operating.md"
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])

#: What differs from run to run. All else must be as shown, but for the spacing.
VARYING = [
    (r"\S*/(site-packages|demo)/", r"\1/"),
    (r"0x[0-9a-f]+", "ADDRESS"),
    (r"127.0.0.1:\d+", "127.0.0.1:PORT"),
    (r"(pid|process|thread):? \d+( \(inner pid \d+\))?", r"\1 PID"),
    (r"\d+(?= +\(?VLLM::)", "PID"),
    (r"(?m)^ +\d+(?=  \w+\.py:)", " PID"),
    (r"stream \d+", "stream N"),
    (r", container \S+( \(\w+\))?", ""),
    (r"\d\d:\d\d:[\d.]+ \d+ (\w+) +(#\d+)?", r"TIME PID \1 "),
    (r"[\d.,]+ (ns|µs|ms|s)\b", "DURATION"),
    (r"[\d,]+ of [\d,]+ launches", "N of N launches"),
    (r"[\d,]+ (times|graph replays|probes)", r"N \1"),
    (r"(?m)^( +\w.*?) +[\d,]+(?= +DURATION)", r"\1 N"),
    (r"[▏▎▍▌▋▊▉█]", ""),
    (r"\s+", " "),
]


def tokens(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text())


def blocks(page, *languages):
    """The page's blocks of code in those languages."""
    return [token for token in tokens(page) if token.type == "fence" and token.info in languages]


@dataclass
class Example:
    command: str
    #: The output below the command, and then each later `text` block.
    excerpts: list[str] = field(default_factory=lambda: [""])


def examples(page):
    found = []
    for block in blocks(page, "console", "text"):
        if block.info == "text":
            found[-1].excerpts.append(f"...\n{block.content}...\n")
            continue
        for line in block.content.splitlines(keepends=True):
            if line.startswith("$ "):
                found.append(Example(line[2:].strip()))
            else:
                found[-1].excerpts[0] += line
    return found


def steady(text):
    for pattern, replacement in VARYING:
        text = re.sub(pattern, replacement, text)
    return text.strip()


def shows(excerpt, output):
    """Whether `output` is the excerpt, with any text in the place of each line `...`."""
    parts = [re.escape(steady(part)) for part in re.split(r"(?m)^\.\.\.$", excerpt)]
    return re.fullmatch(".*?".join(parts), steady(output)) is not None


def assert_shows(excerpt, output):
    assert shows(excerpt, output), f"the manual shows:\n{excerpt}\nbut the output is:\n{output}"
