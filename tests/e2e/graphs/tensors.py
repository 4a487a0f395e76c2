"""Weak references to tensors, as vLLM holds a graph's outputs."""

import torch
import torch_npu


def weak(tensor):
    """A tensor over the same memory that does not keep it allocated."""
    storage = torch_npu._C._construct_storage_from_data_pointer(
        tensor.data_ptr(), tensor.device, tensor.nbytes
    )
    return torch.empty(0, dtype=tensor.dtype, device="npu").set_(storage, 0, tensor.shape)
