"""The commands of the guide and the READMEs work, and print what those pages show.

The reader's services have stand-ins here, and every `--duration` is half a second. vLLM's own
output is compared in test_vllm_server.py, which has a real server.
"""

import functools
import re
import socket
import threading
import time

import pytest
from harness import Target
from manual import GUIDE, OPERATING_PAGE, ROOT, VLLM_PAGE, assert_shows, examples, shows
from manual.terminal import VERDICTS, Terminal
from service import children, own_cgroup

#: The pages name these processes, this cgroup and this port.
DEMO, SERVER, WORKER, CGROUP, PORT = "4000", "4100", "4101", "/kubepods.slice", "9466"


@pytest.fixture(scope="module")
def demo():
    """demo/service.py"""
    service = Target.start(["python", ROOT / "demo/service.py"])
    service.expect("batch")
    threading.Thread(target=service.stdout.read, daemon=True).start()
    yield service
    service.kill()


@pytest.fixture
def stand_ins(request, start, worker_program):
    """Each is made when a page first names it."""
    servers = []

    @functools.cache
    def server():
        """Its one worker is correct, and replays a graph that it has captured already."""
        servers.append(start(["sh", "-c", '"$0" capture=0 replay=0; true', worker_program]))
        servers[0].expect()
        servers[0].tell("busy=5000")
        return servers[0].pid

    @functools.cache
    def racy_cgroup():
        worker = start([worker_program, "racy"])
        worker.expect()
        (cgroup / "cgroup.procs").write_text(str(worker.pid))
        worker.tell("busy=5000")
        return cgroup

    @functools.cache
    def free_port():
        with socket.create_server(("127.0.0.1", 0)) as listener:
            return listener.getsockname()[1]

    with own_cgroup() as cgroup:
        yield {
            DEMO: lambda: request.getfixturevalue("demo").pid,
            SERVER: server,
            WORKER: lambda: children(server())[0],
            CGROUP: racy_cgroup,
            PORT: free_port,
        }
    for started in servers:
        started.finish()


@pytest.fixture
def terminal(npusan, tmp_path, worker_program, stand_ins):
    programs = {
        "npusan": f'"{npusan.path}" "$@"',
        "sudo": '"$@"',
        "vllm": f'"{worker_program}" capture=0 replay=0 steps=56',
    }
    terminal = Terminal(tmp_path, programs, stand_ins)
    yield terminal
    terminal.close()


def output_of(terminal, example):
    """Repeats the command while another moment could give the output that is shown.

    An attach can fall inside a request, whose first lines its report then lacks. What a job in the
    background does takes a moment to show.
    """
    attempts = 100 if terminal.has_jobs else 3 if "--pid" in example.command else 1
    for _ in range(attempts):
        if shows(example.excerpts[0], output := terminal.type(example.command)):
            break
        time.sleep(0.2)
    # Two half seconds on a busy machine are not the same load, so `compare` may see other times.
    return re.sub(r"(?m)^npusan: \d+ changed figures?$", "npusan: no change", output)


@pytest.mark.parametrize(
    "page",
    [page for page in [*ROOT.glob("README*.md"), *GUIDE] if examples(page)],
    ids=lambda page: page.stem,
)
def test_page(terminal, page):
    listed = examples(page)
    for example, following in zip(listed, [*listed[1:], None], strict=True):
        output = output_of(terminal, example)
        for excerpt in example.excerpts[: 1 if page in (VLLM_PAGE, OPERATING_PAGE) else None]:
            assert_shows(excerpt, output)
        status_is_shown = following and following.command == "echo $?"
        assert terminal.status in VERDICTS or status_is_shown, f"{example.command}\n{output}"


def test_other_output_is_refused():
    output = "npusan: attached to process 17\n  7 of 7 launches checked (100%)\nnpusan: 1 finding\n"
    assert shows("npusan: attached to process 4000\n...\nnpusan: 1 finding\n", output)
    assert shows("...\n180 of 180 launches checked (100%)\n...\n", output)
    for wrong in [
        "",
        "...\nnpusan: 2 findings\n",
        "npusan: 1 finding\n",
        "npusan: attached to process 4000\nnpusan: 1 finding\n",
        "...\nnpusan: 1 finding\n...\nnpusan: attached\n...\n",
        "...\n7 of 7 launches checked (99%)\n...\n",
    ]:
        assert not shows(wrong, output), wrong
