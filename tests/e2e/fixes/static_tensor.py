"""op-plugin's rotary embedding keeps a static tensor, and replaces it when the batch size changes.

A graph that was captured before that goes on reading the old one.
"""

import sys

import torch
import torch_npu

HEAD = 16
cache = torch.ones(8, HEAD, dtype=torch.float16, device="npu")


def batch(tokens):
    positions = torch.zeros(tokens, dtype=torch.int64, device="npu")
    query, key = (torch.ones(tokens, HEAD, dtype=torch.float16, device="npu") for _ in range(2))
    return positions, query, key


def rotate(positions, query, key):
    torch_npu._npu_rotary_embedding(positions, query, key, HEAD, cache, True)


small, large, graph = batch(2), batch(4), torch.npu.NPUGraph()
rotate(*large)
print("ready", flush=True)
sys.stdin.readline()
rotate(*small)
with torch.npu.graph(graph):
    rotate(*small)
rotate(*large)
graph.replay()
torch.npu.synchronize()
