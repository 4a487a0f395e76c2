"""A small sampling service with a stream bug. With --fixed, it has its one-line cure.

It prints a line for each batch, and ends when its standard input does.
"""

import select
import sys

import torch
import torch_npu  # noqa: F401

REQUESTS = 4
FIXED = "--fixed" in sys.argv

main = torch.npu.current_stream()
side = torch.npu.Stream()


def sample(probs: torch.Tensor, temperature: float) -> None:
    with torch.npu.stream(side):
        noise = torch.empty_like(probs).fill_(temperature)
    main.wait_stream(side)
    probs.div_(noise)
    if FIXED:
        noise.record_stream(main)


def serve_batch() -> list[float]:
    batch = [torch.full((4, 64), 12.0, device="npu") for _ in range(REQUESTS)]
    for request, probs in enumerate(batch):
        sample(probs, temperature=request + 1)
    return [probs[0, 0].item() for probs in batch]


def serve() -> None:
    expected = [12 / (request + 1) for request in range(REQUESTS)]
    while not select.select([sys.stdin], [], [], 0.05)[0]:
        outputs = serve_batch()
        verdict = "right" if outputs == expected else f"WRONG, should be {expected}"
        print(f"batch {outputs} {verdict}", flush=True)


serve()
