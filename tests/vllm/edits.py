"""Changes single lines of a running vLLM, so that one engine serves many tests.

An edit keeps every line's number, and leaves the installed files alone.
"""

import importlib
import inspect
from collections.abc import Iterator
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path
from types import CodeType, FunctionType


@dataclass(frozen=True)
class Edit:
    module: str
    #: The qualified name of the function or method that holds the lines.
    function: str
    #: By line number: the statement that is there.
    lines: dict[int, str]
    #: What takes the place of each.
    replacement: str = "pass"


RUNNER = "vllm.v1.worker.gpu_model_runner"
SAMPLER = "vllm_ascend.sample.sampler"
OFFLOADER = "vllm_ascend.model_executor.offloader.prefetch"
MOE = "vllm_ascend.ops.fused_moe.fused_moe_0_23_0"

DIVIDE = "return probs.div_(q).argmax(dim=-1).view(-1)"
WAIT_FOR_TOKENS = "async_output_copy_stream.wait_stream(default_stream)"
CURRENT = "torch.npu.current_stream()"
PLANTED = "__import__('planted')"

EDITS = {
    # The first two edits fix real bugs, and the others make new ones.
    "fix_sampler": Edit(
        SAMPLER, "random_sample", {43: DIVIDE}, f"q.record_stream({CURRENT}); {DIVIDE}"
    ),
    "fix_token_copy": Edit(
        RUNNER,
        "AsyncGPUModelRunnerOutput.__init__",
        {266: WAIT_FOR_TOKENS},
        f"{WAIT_FOR_TOKENS}; sampled_token_ids.record_stream(async_output_copy_stream)",
    ),
    "leak": Edit(SAMPLER, "random_sample", {43: DIVIDE}, f"{PLANTED}.leak(); {DIVIDE}"),
    "hang": Edit(SAMPLER, "random_sample", {43: DIVIDE}, f"{PLANTED}.hang_once(); {DIVIDE}"),
    "no_wait_for_noise": Edit(
        SAMPLER, "random_sample", {42: f"{CURRENT}.wait_stream(global_stream())"}
    ),
    "no_wait_for_tokens": Edit(
        RUNNER, "AsyncGPUModelRunnerOutput.__init__", {266: WAIT_FOR_TOKENS}
    ),
    "no_sync_with_token_copy": Edit(
        RUNNER,
        "AsyncGPUModelRunnerOutput.get_output",
        {288: "self.async_copy_ready_event.synchronize()"},
    ),
    "no_sync_with_input_copies": Edit(
        RUNNER,
        "GPUModelRunner.synchronize_input_prep",
        {3712: "self.prepare_inputs_event.synchronize()"},
    ),
    "no_wait_before_prefetch": Edit(
        OFFLOADER,
        "_NPUModuleOffloader.start_onload_to_static",
        {251: "self.copy_stream.wait_event(fork_event)"},
    ),
    "no_wait_for_prefetch": Edit(
        OFFLOADER,
        "NPUPrefetchOffloader._wait_for_layer",
        {108: f"{CURRENT}.wait_event(offloader._copy_done_event)"},
    ),
    # Either of these two waits would be enough.
    "no_wait_before_shared_experts": Edit(
        MOE,
        "AscendFusedMoE._forward_shared_experts",
        {
            647: f"{CURRENT}.wait_event(fused_moe_evts.before_routed_experts)",
            650: "maybe_wait_event(fused_moe_evts.before_dispatch)",
        },
    ),
    "no_wait_for_shared_experts": Edit(
        MOE,
        "AscendFusedMoE._forward_shared_experts",
        {660: f"{CURRENT}.wait_stream(shared_experts_calculation_stream())"},
    ),
    "no_sync_before_replay": Edit(
        "vllm_ascend.compilation.acl_graph",
        "ACLGraphWrapper.__call__",
        {256: f"{CURRENT}.synchronize()"},
    ),
    "read_graph_output_early": Edit(
        "vllm_ascend.compilation.acl_graph",
        "ACLGraphWrapper.__call__",
        {258: "return entry.output"},
        f"return {PLANTED}.read_on_another_stream(entry.output)",
    ),
}

_originals: dict[FunctionType, CodeType] = {}


def apply(names: list[str]) -> None:
    """Undoes the earlier edits, and makes these."""
    while _originals:
        function, code = _originals.popitem()
        function.__code__ = code
    edits = [EDITS[name] for name in names]
    for edit in edits:
        module = importlib.import_module(edit.module)
        function = inspect.unwrap(attrgetter(edit.function)(module))
        in_module = [other for other in edits if other.module == edit.module]
        codes = _nested(_compile(inspect.getfile(module), in_module))
        _originals.setdefault(function, function.__code__)
        function.__code__ = next(code for code in codes if code.co_qualname == edit.function)


def _compile(file: str, edits: list[Edit]) -> CodeType:
    lines = Path(file).read_text().split("\n")
    for edit in edits:
        for number, statement in edit.lines.items():
            if lines[number - 1].strip() != statement:
                raise ValueError(f"{file}:{number} is not `{statement}`")
            lines[number - 1] = lines[number - 1].replace(statement, edit.replacement)
    return compile("\n".join(lines), file, "exec")


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


class WorkerExtension:
    """vLLM adds this method to each of its workers, where `collective_rpc` can call it."""

    def apply_edits(self, *names: str) -> None:
        apply(list(names))
        # Asking for the stream's handle waits for torch_npu's task queue, and is no sync. So all of
        # the earlier steps have been launched when the caller gets its answer.
        assert importlib.import_module("torch").npu.current_stream().npu_stream
