"""Plants a race on each output of an operator, by reading it on another stream with no wait.

The simulator must be in its `at-sync` mode, in which a stream that was given work stays busy until
the host waits for it. That tells, without npusan, whether the operator left any work to race with.
"""

import types
from collections.abc import Iterator
from typing import Any

import torch
import torch_npu  # noqa: F401
from torch.utils._pytree import tree_leaves

npu = torch.npu


def device_tensors(value: Any) -> list[torch.Tensor]:
    tensors = (leaf for leaf in tree_leaves(value) if isinstance(leaf, torch.Tensor))
    return [tensor for tensor in tensors if tensor.device.type == "npu" and tensor.numel() > 0]


def outputs(
    schema: torch.FunctionSchema, arguments: dict[str, Any], result: Any
) -> Iterator[tuple[str, torch.Tensor]]:
    """The arguments that the schema calls mutable, and the results. Of a list, the last."""
    written = (it.name for it in schema.arguments if it.alias_info and it.alias_info.is_write)
    values = [(name, arguments.get(name)) for name in written]
    values += enumerate(result if isinstance(result, tuple) else [result])
    seen = set()
    for name, value in values:
        for tensor in device_tensors(value)[-1:]:
            if tensor.data_ptr() not in seen:
                seen.add(tensor.data_ptr())
                yield str(name), tensor


def _read(tensor: torch.Tensor) -> None:
    tensor.clone()


class Planter:
    """Prints `planted LABEL` for each race. The read's stack has that label for a file name."""

    def __init__(self) -> None:
        self._stream = npu.Stream()

    def call(self, name: str, operator: Any, arguments: dict[str, Any]) -> Any:
        """Calls the operator on an idle device, and leaves the device idle."""
        npu.synchronize()
        result = operator(**arguments)
        self.plant(name, dict(outputs(operator._schema, arguments, result)))
        return result

    def plant(self, name: str, tensors: dict[str, torch.Tensor]) -> None:
        if not npu.current_stream().query():
            for output, tensor in tensors.items():
                label = f"{name}:{output}"
                read = types.FunctionType(_read.__code__.replace(co_filename=label), {})
                with npu.stream(self._stream):
                    read(tensor)
                print("planted", label, flush=True)
        npu.synchronize()
