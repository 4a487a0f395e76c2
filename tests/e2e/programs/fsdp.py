"""Stock FSDP2, which gathers and reduces on streams of its own and never calls `record_stream`.

The process is rank 0 of 2, since FSDP2 skips its collectives in a group of one.
"""

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import CPUOffloadPolicy, MixedPrecisionPolicy, fully_shard

WIDTH = 16


def _block():
    layers = [nn.Linear(WIDTH, 2 * WIDTH), nn.GELU(), nn.Linear(2 * WIDTH, WIDTH)]
    return nn.Sequential(nn.LayerNorm(WIDTH), *layers)


def _training(micro_batches=1, **options):
    if not dist.is_initialized():
        dist.init_process_group("hccl", store=dist.HashStore(), rank=0, world_size=2)
    mesh = dist.init_device_mesh("npu", (2,))
    model = nn.Sequential(*(_block() for _ in range(3)), nn.Linear(WIDTH, WIDTH)).npu()
    for part in [*model[:3], model]:
        fully_shard(part, mesh=mesh, **options)
    optimizer = torch.optim.AdamW(model.parameters())
    yield
    for _ in range(3):
        for index in range(micro_batches):
            model.set_requires_gradient_sync(index == micro_batches - 1)
            model(torch.ones(4, WIDTH, device="npu")).sum().backward()
        optimizer.step()
        optimizer.zero_grad()


def training():
    yield from _training()


def mixed_precision_with_accumulation():
    policy = MixedPrecisionPolicy(param_dtype=torch.bfloat16, reduce_dtype=torch.float32)
    yield from _training(micro_batches=2, mp_policy=policy, reshard_after_forward=False)


def offloaded_to_the_host():
    yield from _training(offload_policy=CPUOffloadPolicy())
