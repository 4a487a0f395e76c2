"""Races on autograd's thread: one in a built-in backward function, and one in a Python hook."""

import torch
import torch_npu  # noqa: F401

weight = torch.ones(64, device="npu", requires_grad=True)
batch, scale = torch.ones(64, device="npu"), torch.ones(64, device="npu")
side = torch.npu.Stream()


def rescale(gradient: torch.Tensor) -> torch.Tensor:
    return gradient / scale  # hook


weight.register_hook(rescale)
loss = (weight * batch).sum()
torch.npu.synchronize()
print("ready", flush=True)
input()

with torch.npu.stream(side):
    batch.data.add_(1)  # batch
    scale.add_(1)  # scale
loss.backward()
torch.npu.synchronize()
