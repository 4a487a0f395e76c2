"""A test that passes although its code has a stream bug, for docs/guide/ci.md."""

import torch
import torch_npu  # noqa: F401


def test_noise_is_positive() -> None:
    main, side = torch.npu.current_stream(), torch.npu.Stream()
    probs = torch.ones(4, 64, device="npu")
    for _ in range(2):
        with torch.npu.stream(side):
            noise = torch.full_like(probs, 2.0)
        main.wait_stream(side)
        probs.div_(noise)
        del noise
    assert probs.min().item() > 0
