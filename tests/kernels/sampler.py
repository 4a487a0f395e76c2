"""A sampler whose noise is made on a side stream, and freed while the main stream reads it.

Usage: sampler.py bug|fixed [ROUNDS]. It prints its PID after each round.
"""

import itertools
import os
import sys
import time

import torch
import torch_npu

fixed = sys.argv[1] == "fixed"
rounds = range(int(sys.argv[2])) if len(sys.argv) > 2 else itertools.count()
main, side = torch_npu.npu.current_stream(), torch_npu.npu.Stream()
probabilities = torch.ones(4, 64).npu()

for _ in rounds:
    with torch_npu.npu.stream(side):
        noise = torch.empty_like(probabilities).fill_(2)
    main.wait_stream(side)
    probabilities.div_(noise)  # the use at fault
    if fixed:
        noise.record_stream(main)
    del noise
    torch_npu.npu.synchronize()
    print(os.getpid(), flush=True)
    time.sleep(0.2)
