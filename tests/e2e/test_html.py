"""The HTML page, as headless Chromium builds and lays it out. Needs Chromium on PATH."""

import json
import os
import re
import shutil
import subprocess
import threading
from functools import partial
from html import unescape
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

FIXTURES = Path(__file__).resolve().parents[1] / "fixtures"
POLICY = re.compile(r'<meta http-equiv="Content-Security-Policy"[^>]*>')
FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--window-size=1200,900",
]
# Runs after the page, and leaves what it saw in the document.
INSPECTOR = """<script>
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const texts = (selector, root) => all(selector, root).map((node) => node.textContent);
const spills = (card) => all("text", card).some(
  (text) => text.getBBox().width > card.querySelector("rect").getBBox().width);
const article = (node) => ({
  id: node.id,
  kind: texts("h3 span", node)[0],
  lanes: texts(".picture .name", node),
  accesses: all(".picture .access", node).length,
  waits: all(".picture .wait", node).length,
  missing: texts(".picture .missing text", node),
  fix: texts(".added", node),
});
document.body.dataset.seen = JSON.stringify({
  title: document.title,
  text: document.querySelector("main").textContent,
  tags: all("*").map((node) => node.localName).sort(),
  attributes: all("*").flatMap((node) => node.getAttributeNames()).sort(),
  articles: all("article[id]").map(article),
  bars: all(".histogram").map((plot) => all("rect", plot).length),
  checked: all(".share rect").map((bar) => bar.getBBox().width),
  spills: all(".access, .event").filter(spills).length,
  overflow: document.documentElement.scrollWidth > innerWidth,
});
</script>"""


def replay(fixture, folder):
    """The page and the JSON report of a recording."""
    page = folder / "report.html"
    command = [os.environ["NPUSAN"], "replay", FIXTURES / fixture, "--values", "--html", page]
    done = subprocess.run([*command, "--json", "-"], capture_output=True, check=False)
    assert done.returncode == 66, done.stderr
    return page.read_text(), json.loads(done.stdout)


def browse(html, folder):
    """The document that Chromium makes of `html`, and the paths that it asked for."""
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "these tests need Chromium on PATH"
    (folder / "page.html").write_text(html)
    requests = []

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            requests.append(self.path)

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        command = [chromium, *FLAGS, f"--user-data-dir={folder / 'profile'}", "--dump-dom"]
        command += ["--no-sandbox"] if os.geteuid() == 0 else []
        command.append(f"http://127.0.0.1:{server.server_port}/page.html")
        try:
            done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True)
        finally:
            server.shutdown()
    return done.stdout, set(requests) - {"/favicon.ico"}


def inspect(fixture, folder):
    """Without the page's policy, so that the inspector runs, and so would anything injected."""
    html, report = replay(fixture, folder)
    document, requests = browse(POLICY.sub("", html) + INSPECTOR, folder)
    assert requests == {"/page.html"}
    return json.loads(unescape(re.search(r'data-seen="([^"]*)"', document)[1])), report


@pytest.fixture(scope="module")
def tour(tmp_path_factory):
    return inspect("tour.npusan", tmp_path_factory.mktemp("tour"))


def test_each_finding_has_its_picture_and_its_fix(tour):
    page, _ = tour
    assert page["articles"][0] == {
        "id": "finding-1",
        "kind": "missing_record_stream",
        "lanes": ["stream 0", "stream 1"],
        "accesses": 2,
        "waits": 1,
        "missing": ["missing record_stream"],
        "fix": ["+noise.record_stream(main)"],
    }
    assert [(article["kind"], *article["missing"]) for article in page["articles"][1:]] == [
        ("data_race", "missing wait"),
        ("host_buffer_race", "missing wait"),
        ("use_after_free", "used after the free"),
        ("data_race", "missing wait"),
    ]
    assert not page["spills"] and not page["overflow"]


def test_the_plots_show_the_reports_figures(tour):
    page, report = tour
    filled = [sum(bool(bucket["count"]) for bucket in row["buckets"]) for row in report["latency"]]
    assert filled and page["bars"] == filled
    assert "host time" in page["text"]


def test_the_checked_share_is_drawn_only_if_every_launch_was_counted(tour, tmp_path):
    page, report = tour
    assert report["coverage"]["opaque_replays"] and not page["checked"]
    page, report = inspect("torch-v1.npusan", tmp_path)
    whole, checked = page["checked"]
    share = report["coverage"]["checked"] / report["coverage"]["launches"]
    assert checked / whole == pytest.approx(share, abs=0.001)


def test_hostile_names_add_no_element_and_no_attribute(tour, tmp_path):
    page, _ = inspect("hostile.npusan", tmp_path)
    assert "<script>document.title='owned'</script>" in page["text"]
    assert "\u202e" not in page["text"] and "\x1b" not in page["text"]
    for key in ("title", "tags", "attributes", "spills", "overflow"):
        assert page[key] == tour[0][key], key


def test_the_policy_stops_scripts_and_requests(tmp_path):
    html, _ = replay("tour.npusan", tmp_path)
    document, requests = browse(html + '<img src="/beacon">' + INSPECTOR, tmp_path)
    assert "missing_record_stream" in document and "data-seen=" not in document
    assert requests == {"/page.html"}
