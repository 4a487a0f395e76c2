"""A bug that an edit plants in vLLM."""

from typing import Any

import torch
from vllm_ascend.utils import global_stream


def read_on_another_stream(output: Any) -> Any:
    """Measures a graph's output on the side, as a monitor might, but waits for no replay."""
    with torch.npu.stream(global_stream()):
        torch.abs(output)
    return output
