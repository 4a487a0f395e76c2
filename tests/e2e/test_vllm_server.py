"""On vLLM's OpenAI server npusan finds the real bugs in the tensor-parallel workers."""

import pytest
from manual import VLLM_PAGE, assert_shows, examples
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
)


def assert_workers_are_told_apart(result):
    for finding in result.report["findings"]:
        workers = sorted(process["command"] for process in finding["processes"])
        ranks = [1] if described(finding) == TOKEN_COPY else [0, 1]
        assert workers == [f"VLLM::Worker_TP{rank}" for rank in ranks]
    assert "HcclAllReduce" in {row["name"] for row in result.report["latency"]}
    assert_thorough(result)


@pytest.mark.parametrize(
    ("arguments", "unseen"), cases(("moe eager", set()), more=[("dense full", {"opaque_graph"})])
)
def test_attach_under_load(npusan, start, arguments, unseen):
    driver = start([*PYTHON, SERVER, *arguments.split()])
    server = driver.expect()

    def watch_once():
        ask(driver, "load")
        tracer = npusan.tracer("--pid", server, "--children")
        ask(driver, "work")
        ask(driver, "work")
        result = tracer.stop()
        ask(driver, "rest")
        return result

    def watch():
        """An attach or a detach can fall inside an operator, which is then a doubt."""
        for _ in range(3):
            result = watch_once()
            rows = result.report["coverage"]["unchecked"]
            if result.warnings or all(row["gap"] != "unseen_tensors" for row in rows):
                break
        return result

    stock = watch()
    assert_finds(stock, SAMPLER, TOKEN_COPY)
    assert (stock.status, set(doubts(stock))) == (66, unseen), stock.text
    assert_workers_are_told_apart(stock)

    ask(driver, "edit", "fix_sampler", "fix_token_copy")
    fixed = watch()
    assert_finds(fixed)
    assert (fixed.status, set(doubts(fixed))) == (67 if unseen else 0, unseen), fixed.text

    driver.finish()
    assert driver.status == 0, driver.errors()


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
