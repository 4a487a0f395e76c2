"""Brings tensors of each type to the host, and saves in a file what it got.

Usage: tensors.py FILE LIBRARY, where LIBRARY is built from save.c.
"""

import ctypes
import sys

import numpy as np
import torch
import torch_npu  # noqa: F401
from torch.profiler import record_function

TYPES = ["float32", "float16", "bfloat16", "int8", "int32", "int64", "uint8"]

torch.manual_seed(0)
source = (torch.randn(5, 7) * 30).npu()
print("ready", flush=True)
sys.stdin.readline()

got = {}
for name in TYPES:
    with record_function(name):
        tensor = (source.abs() if name == "uint8" else source).to(getattr(torch, name)).neg().cpu()
    got[name] = (tensor.float() if name == "bfloat16" else tensor).numpy()
with record_function("large"):
    got["large"] = torch.arange(300_000, dtype=torch.float32).npu().neg().cpu().numpy()
with record_function("untouched"):
    torch.ones(3).npu().cpu()
for _ in range(2):
    source.max().item()  # line: item
np.savez(sys.argv[1], **got)

logs = torch.tensor([1.0, -1.0, 0.0]).npu().log()  # line: log
logs[0].fill_(5)
logs.cpu()  # line: fetch

acl, save = ctypes.CDLL("libascendcl.so"), ctypes.CDLL(sys.argv[2]).save
counter = torch.zeros(2, device="npu")
graph = torch.npu.NPUGraph()
with torch.npu.graph(graph, capture_error_mode="relaxed"):
    counter.add_(1)
    with record_function("in the graph"):
        stream, address = torch.npu.current_stream().npu_stream, counter.data_ptr()
        assert not acl.aclrtLaunchHostFunc(ctypes.c_void_p(stream), save, ctypes.c_void_p(address))
for _ in range(3):
    graph.replay()
    torch.npu.synchronize()
