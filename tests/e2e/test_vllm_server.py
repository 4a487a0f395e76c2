"""On vLLM's OpenAI server npusan finds the real bugs in the tensor-parallel workers, counts their
steps, and names a planted leak and a planted hang."""

import json

import pytest
from harness import Target
from manual import OPERATING_PAGE, VLLM_PAGE, assert_shows, examples
from vllm_harness import (
    PYTHON,
    ROPE,
    SAMPLER,
    SERVER,
    TOKEN_COPY,
    ask,
    assert_finds,
    assert_thorough,
    cases,
    described,
    doubts,
    place,
)


def assert_workers_are_told_apart(result):
    for finding in result.report["findings"]:
        workers = sorted(process["command"] for process in finding["processes"])
        ranks = [1] if described(finding) == TOKEN_COPY else [0, 1]
        assert workers == [f"VLLM::Worker_TP{rank}" for rank in ranks]
    assert "HcclAllReduce" in {row["name"] for row in result.report["latency"]}
    assert_thorough(result)


class Server:
    def __init__(self, npusan, arguments):
        self._npusan, self.has_graphs = npusan, "eager" not in arguments
        self.driver = Target.start([*PYTHON, SERVER, *arguments.split()])
        self.pid = self.driver.expect()

    def watch(self, *commands, options=()):
        """Gives npusan's result, and that of the first command."""
        tracer = self._npusan.tracer("--pid", self.pid, "--children", *options)
        answers = [ask(self.driver, command) for command in commands]
        return tracer.stop(), answers[0]

    def watch_under_load(self):
        ask(self.driver, "load")
        result, _ = self.watch("work", "work")
        ask(self.driver, "rest")
        return result


@pytest.fixture(scope="module", params=cases("moe eager", more=["dense full", "dense piecewise"]))
def server(npusan, request):
    server = Server(npusan, request.param)
    yield server
    server.driver.finish()
    assert server.driver.status == 0, server.driver.errors()


def assert_as_in_the_guide(command, result):
    [example] = [it for it in examples(OPERATING_PAGE) if command in it.command]
    for excerpt in example.excerpts[1:]:
        assert_shows(excerpt, result.text)


def test_attach_under_load(server):
    unseen = {"opaque_graph"} if server.has_graphs else set()
    ask(server.driver, "edit")
    stock = server.watch_under_load()
    assert_finds(stock, SAMPLER, TOKEN_COPY)
    assert (stock.status, set(doubts(stock))) == (66, unseen), stock.text
    assert_workers_are_told_apart(stock)

    ask(server.driver, "edit", "fix_sampler", "fix_token_copy")
    fixed = server.watch_under_load()
    assert_finds(fixed)
    assert (fixed.status, set(doubts(fixed))) == (67 if unseen else 0, unseen), fixed.text


def test_steps_are_counted_as_the_engine_counts_them(server):
    # The engine waits only for rank 0's tokens, but an edit waits for both ranks.
    result, engine = server.watch("queue", "edit")
    for rank in (0, 1):
        rows = [row for row in result.report["steps"] if row["rank"] == rank]
        assert {row["title"] for row in rows} == {f"VLLM::Worker_TP{rank}"}, result.text
        assert {row["name"]: row["count"] for row in rows} == json.loads(engine), result.text
    assert not any(row["growth_per_step_bytes"] for row in result.report["memory"]), result.text
    if not server.has_graphs:
        assert_as_in_the_guide("steps.html", result)


def test_a_leak_heads_the_memory_table(server):
    ask(server.driver, "edit", "leak")
    result, _ = server.watch("work", "work")
    leak = result.report["memory"][0]
    assert place(leak, "allocates") == "planted.py:21 allocates", result.text
    assert leak["growth_per_step_bytes"] == pytest.approx(2 * (4 << 20), rel=0.1)
    assert_as_in_the_guide("memory.html", result)


def test_a_hang_is_named_and_an_idle_server_has_none(npusan, server):
    options = ["--stall-after", "2s"]
    idle = npusan.tracer("--pid", server.pid, "--children", *options, "--duration", "5s").wait()
    assert idle.report["stalls"] == [], idle.text

    ask(server.driver, "edit", "hang")
    result, _ = server.watch("work", options=options)
    stalls = result.report["stalls"]
    assert {stall["process"]["rank"] for stall in stalls} == {0, 1}, result.text
    for stall in stalls:
        assert "planted.py:29 waits" in [place(wait, "waits") for wait in stall["unmet_waits"]]
        assert not stall["ongoing"]
    assert_as_in_the_guide("--stall-after", result)


@pytest.mark.parametrize(
    ("arguments", "bugs"), cases(("dense full", [ROPE]), more=[("moe eager", [])])
)
def test_run(npusan, arguments, bugs):
    result = npusan.run([*PYTHON, SERVER, *arguments.split()])
    assert_finds(result, SAMPLER, TOKEN_COPY, *bugs)
    assert (result.status, doubts(result)) == (66, {}), result.text
    assert_workers_are_told_apart(result)
    for excerpt in examples(VLLM_PAGE)[0].excerpts[1:]:
        assert_shows(excerpt, result.text)
