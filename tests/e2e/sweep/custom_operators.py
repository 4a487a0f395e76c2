"""Plants a race on each output of each call in calls.txt. Usage: custom_operators.py PART PARTS

Each call is made twice, and the race is planted on the second. That one hits torch_npu's executor
cache where it can, as in a warm service.
"""

import sys

import torch
from calls import recipes
from planting import Planter

part, parts = map(int, sys.argv[1:])
planter = Planter()
# The first operator loads CANN's operator libraries, as a running service has done long ago.
torch.ones(1, device="npu").add_(1)
torch.npu.synchronize()
print("ready", flush=True)
input()
for number, call in list(enumerate(recipes()))[part::parts]:
    call.operator(**call.arguments())
    planter.call(f"{call.name}/{number}", call.operator, call.arguments())
