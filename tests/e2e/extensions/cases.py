"""Shows the role that each tensor gets in the launches of macro.cpp, which EXTENSION names.

After each launch, another stream overwrites a part of each tensor with no wait. The stack of that
write has the operator and the tensor's position for a file name. Usage: cases.py [--attach]
"""

import ctypes
import os
import sys
import types
from pathlib import Path

import torch
import torch_npu

#: A letter for each tensor: read, written, maybe written or absent. A capital is indexed.
ROLES = {
    "aclnnAddRmsNormBias": "rrr-www",
    "aclnnCausalConv1d": "rr-Wrr--w",
    "aclnnLoadIndexKvCache": "Rrww",
    "aclnnMoeInitRoutingCustom": "rr--wwww",
    "aclnnDispatchLayout": "rwwwMw",
    "aclnnMoeLowLatencyCombineV2": "rrrrrr------w-",
    "aclnnApplyAdamWV2": "www-rr",
    "aclnnGroupedMatmulV4": "rRRrw",
    "aclnnMoeTokenUnpermute": "rr-w",
    "aclnnAddCustom": "wRw",
    "aclnnMatmulAbftVerify": "rw-Rw",
}

ctypes.CDLL(Path(torch_npu.__file__).parent / "lib/libtorch_npu.so", ctypes.RTLD_GLOBAL)
library = ctypes.CDLL(os.environ["EXTENSION"])
side = torch.npu.Stream()


def overwrite(tensor):
    tensor.view(-1)[:2].zero_()


def race(name, tensors):
    with torch.npu.stream(side):
        for at, tensor in enumerate(tensors):
            if tensor is not None:
                code = overwrite.__code__.replace(co_filename=f"{name}:{at}")
                types.FunctionType(code, {})(tensor)
    torch.npu.synchronize()


def idle(*shapes, dtype=torch.float16):
    tensors = [shape and torch.ones(shape, dtype=dtype, device="npu") for shape in shapes]
    torch.npu.synchronize()
    return tensors


def through_the_macro():
    for name, roles in ROLES.items():
        tensors = idle(*(None if role == "-" else (16,) for role in roles), dtype=torch.float32)
        pointers = [None if tensor is None else tensor.data_ptr() for tensor in tensors]
        stream = ctypes.c_void_p(torch.npu.current_stream().npu_stream)
        library[f"launch_{name}"](stream, (ctypes.c_void_p * len(roles))(*pointers))
        yield name, roles, tensors


def through_torch_npu():
    """Paged attention, which skips the executor cache too, and ATB."""
    query, out, key, value = idle(*[(4, 1, 128)] * 4)
    caches, (table, slots) = idle(*[(8, 128, 128)] * 2), idle((4, 2), (4,), dtype=torch.int32)

    torch_npu._npu_reshape_and_cache(key, value, *caches, slots)
    yield "ReshapeAndCacheOperation", "rrWWr", [key, value, *caches, slots]

    lengths = torch.ones(4, dtype=torch.int32)
    torch_npu._npu_paged_attention(query, *caches, 1, 1, 1.0, table, lengths, out)
    yield "PagedAttentionOperation", "rRRrw", [query, *caches, table, out]

    options = {"block_table": table, "input_layout": "TND", "block_size": 128}
    out, _ = torch_npu.npu_fused_infer_attention_score(query, *caches, **options)
    yield "aclnnFusedInferAttentionScoreV3", "rRRrw", [query, *caches, table, out]

    out, _ = torch_npu.npu_fused_infer_attention_score_v2(query, *caches, **options)
    yield "aclnnFusedInferAttentionScoreV4", "rRRrw", [query, *caches, table, out]


def launch_all():
    for launches in (through_the_macro(), through_torch_npu()):
        for name, roles, tensors in launches:
            race(name, tensors)
            yield f"roles {name} {roles}"


if "--attach" in sys.argv:
    list(launch_all())
    print("ready", flush=True)
    input()
print("\n".join(launch_all()))
