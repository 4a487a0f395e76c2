"""Graph trees that were recorded before `attach`. They keep each graph's inputs in their pool."""

import torch
from runner import DOUBT, RACE, M, S, case, main, npu, on, settled

weight, batch = settled(64), settled(4, 64)
compiled = torch.compile(lambda x, w: (x + w) * (x + w) - x, backend="npugraphs", dynamic=False)


def step():
    torch.compiler.cudagraph_mark_step_begin()
    with torch.no_grad():
        return compiled(batch, weight)


for _ in range(3):
    step()
    npu.synchronize()


# The output reuses the memory of an input, whose copy is eager work and so is seen in full.
@case(RACE, attached=f"{RACE} {DOUBT}")
def output_is_read_early(fixed):
    output = step()
    if fixed:
        S.wait_stream(M)
    with on(S):
        output + 1
    npu.synchronize()


if __name__ == "__main__":
    main()
