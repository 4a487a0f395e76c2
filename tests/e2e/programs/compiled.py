"""`torch.compile(backend="npugraphs")`, whose graph trees share one pool among their graphs.

Each shape is run three times, which warms it up, captures it and replays it.
"""

import torch
from torch import nn


def _compiled():
    torch.compiler.reset()
    model = nn.Sequential(nn.Linear(16, 32), nn.GELU(), nn.Linear(32, 16)).npu()
    return model, torch.compile(model, backend="npugraphs", dynamic=False)


def _step(compiled, rows):
    torch.compiler.cudagraph_mark_step_begin()
    return compiled(torch.ones(rows, 16, device="npu"))


def inference_with_two_shapes():
    _, compiled = _compiled()
    yield
    with torch.no_grad():
        for rows in (4, 8) * 3:
            _step(compiled, rows).cpu()


def training():
    model, compiled = _compiled()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    yield
    for _ in range(4):
        _step(compiled, 4).sum().backward()
        optimizer.step()
        optimizer.zero_grad()
