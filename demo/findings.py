"""One small bug of each common kind, for docs/guide/findings.md. --fixed cures them."""

import sys

import torch
import torch_npu  # noqa: F401

FIXED = "--fixed" in sys.argv

main = torch.npu.current_stream()
side = torch.npu.Stream()


def data_race() -> None:
    logits = torch.empty(4, 64, device="npu")
    logits.fill_(0.7)
    if FIXED:
        side.wait_stream(main)
    with torch.npu.stream(side):
        logits[2:].argmax(dim=1)
    torch.npu.synchronize()


def missing_record_stream() -> None:
    probs = torch.ones(4, 64, device="npu")
    for _ in range(2):
        with torch.npu.stream(side):
            noise = torch.rand_like(probs)
        main.wait_stream(side)
        probs.div_(noise)
        if FIXED:
            noise.record_stream(main)
        del noise
    torch.npu.synchronize()


def use_after_free() -> None:
    scratch = torch.ones(256, device="npu")
    del scratch
    inbox = torch.empty(256, device="npu")
    if FIXED:
        side.wait_stream(main)
    with torch.npu.stream(side):
        inbox.zero_()
    torch.npu.synchronize()


def host_buffer_race() -> None:
    staging = torch.zeros(16, dtype=torch.int32).pin_memory()
    positions = torch.empty(16, dtype=torch.int32, device="npu")
    uploaded = torch.npu.Event()
    for position in range(2):
        if FIXED:
            uploaded.synchronize()
        staging.fill_(position)
        positions.copy_(staging, non_blocking=True)
        uploaded.record()
    torch.npu.synchronize()


def warning() -> None:
    cache, key = torch.zeros(8, 64, device="npu"), torch.ones(2, 64, device="npu")
    slots = torch.arange(2, device="npu")
    torch.npu.synchronize()
    cache[slots] = key
    if FIXED:
        side.wait_stream(main)
    with torch.npu.stream(side):
        cache[4:].neg()
    torch.npu.synchronize()


data_race()
missing_record_stream()
use_after_free()
host_buffer_race()
warning()
