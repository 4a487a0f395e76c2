"""With another allocator, races are still found. $ALLOCATOR is `pluggable.c`, built."""

import os

import torch

npu = torch.npu
npu.memory.change_current_allocator(
    npu.memory.NPUPluggableAllocator(os.environ["ALLOCATOR"], "allocate", "release")
)


def a_race():
    x = torch.ones(32, device="npu")  # data_race: aclnnInplaceOne writes
    with npu.stream(npu.Stream()):
        x.neg()  # data_race: aclnnNeg reads


def a_free_goes_unseen():
    x = torch.ones(32, device="npu")
    npu.synchronize()
    with npu.stream(npu.Stream()):
        x.neg()
    del x
