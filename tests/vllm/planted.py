"""The bugs that edits plant in vLLM."""

import functools
import threading
from typing import Any

import torch
from vllm_ascend.utils import global_stream

history: list[Any] = []


def read_on_another_stream(output: Any) -> Any:
    """Measures a graph's output on the side, as a monitor might, but waits for no replay."""
    with torch.npu.stream(global_stream()):
        torch.abs(output)
    return output


def leak() -> None:
    history.append(torch.empty(1 << 20, device="npu"))


@functools.cache
def hang_once() -> None:
    """Holds the current stream up until long after any stall is reported."""
    received, stream = torch.npu.ExternalEvent(), torch.npu.current_stream()
    threading.Timer(8, received.record, [torch.npu.Stream()]).start()
    received.wait(stream)
