"""On vLLM's offline engine npusan reports the real bugs, the planted ones, and nothing else.

The `moe` model runs its shared experts on a second stream. `tests/vllm/edits.py` has the edits.
"""

import pytest
from harness import ForkServer
from vllm_harness import (
    ASYNC_EXPONENTIAL,
    ENGINE,
    PYTHON,
    ROPE,
    SAMPLER,
    ask,
    assert_finds,
    assert_thorough,
    bug,
    cases,
    described,
    doubts,
)

#: The device works only when the host waits for it. Where an edit removes a wait, the pinned pool
#: then hands out no block again, so no finding depends on the watchpoints' turns.
LATE_DEVICE = {"NPUSAN_SIM_MODE": "at-sync"}
BATCHES = 2
#: These last long enough for every recurring pinned buffer to have several turns of watchpoints.
WATCHED_BATCHES = 60
#: Of a batch's 8 steps the first reads the prompts, and is too large for any graph.
DECODE_STEPS = 7 * BATCHES
#: Attention cuts a model of two layers into three pieces.
REPLAYS_IN_A_STEP = {"piecewise": 3, "full": 1}


@pytest.fixture(scope="module")
def engine():
    """engine(arguments) gives a warm engine. Tests that ask for the same one share it."""
    server, engines = ForkServer(LATE_DEVICE, PYTHON, ["vllm.entrypoints.llm"]), {}

    def engine(arguments):
        if arguments not in engines:
            engines[arguments] = server.start(ENGINE, *arguments.split())
            engines[arguments].expect()
        return engines[arguments]

    yield engine
    for target in engines.values():
        target.kill()
    server.close()


@pytest.fixture
def attach(npusan, engine):
    """attach(arguments, *edits) gives the result of watching that engine with those edits."""

    def attach(arguments, *edits):
        target = engine(arguments)
        ask(target, "edit", *edits)
        tracer = npusan.tracer("--pid", target.pid)
        for _ in range(BATCHES):
            ask(target, "work")
        return tracer.stop()

    return attach


@pytest.mark.parametrize(
    ("arguments", "bugs"),
    cases(
        ("moe eager --edit fix_sampler", []),
        ("dense piecewise", [SAMPLER, ROPE]),
        ("moe full", [SAMPLER, ROPE]),
        more=[
            ("dense eager", [SAMPLER]),
            ("dense eager --edit fix_sampler", []),
            ("dense eager --edit fix_sampler --offload", []),
            ("dense eager --async-exponential", [ASYNC_EXPONENTIAL]),
            ("dense full", [SAMPLER, ROPE]),
            ("moe eager", [SAMPLER]),
            ("moe piecewise", [SAMPLER, ROPE]),
        ],
    ),
)
def test_run_finds_only_the_real_bugs(npusan, arguments, bugs):
    result = npusan.run([*PYTHON, ENGINE, *arguments.split()])
    assert_finds(result, *bugs)
    assert (result.status, doubts(result)) == (66 if bugs else 0, {}), result.text
    assert (result.report["coverage"]["seen_replays"] > 0) == ("eager" not in arguments)
    assert_thorough(result)


@pytest.mark.parametrize("arguments", ["dense eager", "dense eager --offload", "moe eager"])
def test_attach_finds_the_sampler_s_bug_and_calls_its_fix_clean(attach, arguments):
    stock = attach(arguments)
    assert_finds(stock, SAMPLER)
    assert (stock.status, doubts(stock)) == (66, {})

    fixed = attach(arguments, "fix_sampler")
    assert_finds(fixed)
    assert (fixed.status, doubts(fixed)) == (0, {}), fixed.text
    assert_thorough(fixed)


def test_vllm_s_profiler_changes_no_verdict(attach, engine, tmp_path):
    arguments = f"dense eager --profile {tmp_path}"
    assert_finds(attach(arguments), SAMPLER)
    engine(arguments).finish()
    assert engine(arguments).status == 0, engine(arguments).errors()
    assert list(tmp_path.glob("*/FRAMEWORK/torch.op_range")), "the profiler recorded no operator"


def test_attach_finds_the_stream_that_waits_for_itself(attach):
    result = attach("dense eager --async-exponential")
    assert_finds(result, ASYNC_EXPONENTIAL)
    slip = result.report["findings"][0]["slip"]
    waited = slip["wait"]["waited"]
    assert (slip["kind"], waited["stack"][waited["culprit"]]["line"]) == ("waits_for_itself", 94)


@pytest.mark.parametrize(
    ("model", "mode"),
    cases(("dense", "full"), ("moe", "piecewise"), more=[("dense", "piecewise"), ("moe", "full")]),
)
def test_a_late_attach_counts_the_steps_that_it_cannot_see_inside(attach, model, mode):
    unseen = {"opaque_graph": DECODE_STEPS * REPLAYS_IN_A_STEP[mode]}
    stock = attach(f"{model} {mode}")
    assert_finds(stock, SAMPLER)
    assert (stock.status, doubts(stock)) == (66, unseen)

    fixed = attach(f"{model} {mode}", "fix_sampler")
    assert_finds(fixed)
    assert (fixed.status, doubts(fixed)) == (67, unseen)
    assert f"could not see inside {unseen['opaque_graph']} graph replays" in fixed.text
    assert_thorough(fixed)


@pytest.mark.parametrize(
    ("arguments", "kind", "status"),
    [("dense full --one-graph", "data_race", 66), ("dense full", "data_race?", 67)],
    ids=["a pool of its own", "a shared pool"],
)
def test_a_late_attach_finds_an_early_read_of_a_graph_s_output(attach, arguments, kind, status):
    result = attach(arguments, "fix_sampler", "read_graph_output_early")
    assert_finds(result, bug(kind, "acl_graph.py:257 writes", "planted.py:16 reads"))
    assert (result.status, doubts(result)["opaque_graph"]) == (status, DECODE_STEPS)


WEIGHT_READS = ["layernorm.py:73 reads", "layernorm.py:82 reads", "linear.py:58 reads"]
#: By edit: the engine that runs the edited line, and the one finding.
MUTATIONS = {
    "no_wait_for_noise": (
        "dense eager",
        bug("data_race", "sampler.py:36 writes", "sampler.py:43 reads"),
    ),
    "no_wait_for_tokens": (
        "dense eager",
        bug("data_race", "sampler.py:139 writes", "gpu_model_runner.py:267 reads"),
    ),
    "no_sync_with_token_copy": (
        "dense eager",
        bug(
            "missing_record_stream",
            "gpu_model_runner.py:267 reads",
            "gpu_model_runner.py:292 frees",
        ),
    ),
    "no_sync_with_input_copies": (
        "dense eager",
        bug("host_buffer_race", "model_runner_v1.py:1188 reads"),
    ),
    "no_wait_before_prefetch": (
        "dense eager --offload",
        bug("data_race", *WEIGHT_READS, "prefetch.py:260 writes"),
    ),
    "no_wait_for_prefetch": (
        "dense eager --offload",
        bug("data_race", "prefetch.py:260 writes", *WEIGHT_READS),
    ),
}


@pytest.mark.parametrize("edit", MUTATIONS)
def test_a_removed_wait_gives_one_finding(attach, edit):
    arguments, expected = MUTATIONS[edit]
    result = attach(arguments, "fix_sampler", edit)
    assert_finds(result, expected)
    assert result.status == 66


def test_without_the_sync_before_a_replay_the_next_update_can_overtake_it(npusan):
    edits = ["--edit", "fix_sampler", "--edit", "no_sync_before_replay"]
    result = npusan.run([*PYTHON, ENGINE, "dense", "full", *edits], env=LATE_DEVICE)
    places = ["acl_graph.py:257", "attention_v1.py:777", "attention_v1.py:799"]
    assert_finds(result, ROPE, bug("event_race", *(f"{place} writes" for place in places)))


def test_without_the_wait_for_the_tokens_a_watchpoint_sees_them_read_early(npusan, start):
    edits = ["--edit", "fix_sampler", "--edit", "no_sync_with_token_copy"]
    target = start([*PYTHON, ENGINE, "dense", "eager", *edits])
    target.expect()
    tracer = npusan.tracer("--pid", target.pid)
    for _ in range(WATCHED_BATCHES):
        ask(target, "work")
    result = tracer.stop()
    read = bug(
        "host_buffer_race", "gpu_model_runner.py:267 writes", "gpu_model_runner.py:294 reads"
    )
    assert read in map(described, result.report["findings"]), result.text


#: By edit: the race, and the free that the removed wait also protected.
FORK_AND_JOIN = {
    "no_wait_before_shared_experts": [
        bug("data_race", "layernorm.py:73 writes", "linear.py:58 reads"),
        bug("missing_record_stream", "moe_runner.py:674 reads", "fused_moe_0_23_0.py:415 frees"),
    ],
    "no_wait_for_shared_experts": [
        bug("data_race", "fused_moe_0_23_0.py:357 writes", "moe_runner.py:674 reads"),
        bug("missing_record_stream", "linear.py:58 reads", "qwen2_moe.py:355 frees"),
    ],
}


@pytest.mark.parametrize("edit", FORK_AND_JOIN)
def test_a_removed_fork_or_join_gives_a_race_and_an_unprotected_free(attach, edit):
    assert_finds(attach("moe eager", "fix_sampler", edit), *FORK_AND_JOIN[edit])
