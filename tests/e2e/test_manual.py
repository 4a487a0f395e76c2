"""What the manual names exists: pages, headings, files, options and messages."""

import os
import re
from pathlib import Path
from urllib.parse import unquote

import pytest
from manual import GUIDE, PAGES, ROOT, blocks, tokens

COMMANDS = ["attach", "run", "replay", "compare", "top", "trace", "watch", "doctor"]
OPTION = r"(?<![\w-])--[a-z][a-z-]*"


def name(page):
    return str(page.relative_to(ROOT))


def inline(page):
    return [child for token in tokens(page) for child in token.children or []]


def anchors(page):
    """The anchor of each heading, as GitHub makes it."""
    listed = tokens(page)
    titles = [listed[at + 1] for at, token in enumerate(listed) if token.type == "heading_open"]
    texts = ["".join(child.content for child in title.children) for title in titles]
    return {re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in texts}


def links(page):
    """The file and the anchor of each relative link."""
    for token in inline(page):
        address = token.attrs.get("href") or token.attrs.get("src")
        if address and "://" not in address:
            path, _, anchor = unquote(address).partition("#")
            yield (page.parent / path).resolve() if path else page, anchor


def sources(folder):
    """The files below the folder, but for those in the caches of cargo and other tools."""
    for parent, folders, files in os.walk(ROOT / folder):
        if "CACHEDIR.TAG" in files:
            folders.clear()
        else:
            yield from (Path(parent, file) for file in files)


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_lead_somewhere(page):
    for path, anchor in links(page):
        assert path.exists(), f"there is no {path}"
        assert not anchor or anchor in anchors(path), f"{name(path)} has no #{anchor}"


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_named_files_exist(page):
    spans = [token.content for token in inline(page) if token.type == "code_inline"]
    paths = [
        span for span in spans if re.fullmatch(r"(npusan-\w+|tests|deploy|demo)/[\w./-]+", span)
    ]
    assert [path for path in paths if not (ROOT / path).exists()] == []


@pytest.mark.parametrize("readme", ["README.md", "README.zh-CN.md"])
def test_the_readme_lists_every_page(readme):
    listed = {path for path, _ in links(ROOT / readme)}
    assert [name(page) for page in ROOT.glob("docs/**/*.md") if page not in listed] == []


def test_the_code_names_pages_that_exist():
    named = {
        (page, name(file))
        for folder in ["demo", "deploy", "npusan-user", "tests", "xtask"]
        for file in sources(folder)
        if file.suffix != ".pyc"
        for page in re.findall(r"\bdocs/[\w/-]+\.md", file.read_text(errors="replace"))
    }
    assert named and [it for it in named if not (ROOT / it[0]).exists()] == []


@pytest.fixture(scope="module")
def options(npusan):
    """The options of each command."""
    helps = {command: npusan.call(command, "--help").stdout for command in COMMANDS}
    return {command: set(re.findall(OPTION, text)) for command, text in helps.items()}


def test_the_reference_has_every_option(options):
    documented = set(re.findall(OPTION, (ROOT / "docs/reference/commands.md").read_text()))
    hidden = {"--no-return-probes"}
    assert documented - hidden == set().union(*options.values()) - {"--help"}


def test_commands_that_are_not_run_have_real_options(options):
    for page in PAGES:
        code = [*blocks(page, "sh"), *(it for it in inline(page) if it.type == "code_inline")]
        for line in (line for token in code for line in token.content.splitlines()):
            if call := re.search(rf"\bnpusan ({'|'.join(COMMANDS)})\b(.*?)( -- |[|#]|$)", line):
                assert set(re.findall(OPTION, call[2])) <= options[call[1]], (name(page), line)


def test_the_guide_runs_its_commands():
    """Only `console` blocks are run. The self-test is too slow for that, and has its own test."""
    lines = [
        line for page in GUIDE for it in blocks(page, "sh") for line in it.content.splitlines()
    ]
    calls = [line for line in lines if re.match(r"(sudo )?npusan ", line)]
    assert [line for line in calls if "--self-test" not in line] == []


def test_each_message_to_look_up_is_one_that_npusan_prints():
    product = [file for file in sources("npusan-user") if file.suffix == ".rs"]
    code = "".join(file.read_text() for file in product if "test" not in name(file))
    code = re.sub(r"\\\n\s*", "", code)
    rows = re.findall(r"(?m)^\| (.*?) \|", (ROOT / "docs/guide/troubleshooting.md").read_text())
    messages = [message for row in rows for message in re.findall("`(.*?)`", row)]
    parts = [part.strip() for message in messages for part in message.split("…")]
    assert len(parts) > 20 and [part for part in parts if part not in code] == []
