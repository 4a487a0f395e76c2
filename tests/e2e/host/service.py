"""A service that repeats each of its steps until its input ends: `service.py STEP…`.

A line that is at fault ends with the name of its step.
"""

import select
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy
import torch
import torch_npu  # noqa: F401

npu = torch.npu
reader = ThreadPoolExecutor(1)


def reads_early(device, host):
    host.copy_(device, non_blocking=True)
    host.numpy().tolist()  # reads_early


def reads_early_on_a_thread(device, host):
    def read():
        return host.sum()  # reads_early_on_a_thread

    host.copy_(device, non_blocking=True)
    reader.submit(read).result()


def reads_a_flag_early(device, host):
    host[:1].copy_(device[:1], non_blocking=True)
    return host[0] in (2, 7, 11, 13)  # reads_a_flag_early


def reads_early_in_numpy(device, host):
    host.copy_(device, non_blocking=True)
    numpy.cumsum(host.numpy())  # reads_early_in_numpy


def writes_late(device, host):
    device.copy_(host, non_blocking=True)
    host.add_(1)  # writes_late


def writes_late_in_slow_steps(device, host):
    device.copy_(host, non_blocking=True)
    host.add_(1)  # writes_late_in_slow_steps
    time.sleep(0.6)


def writes_late_after_a_download(device, host):
    host.copy_(device, non_blocking=True)
    npu.synchronize()
    device.copy_(host, non_blocking=True)
    host.add_(1)  # writes_late_after_a_download


def appends_beside_its_uploads(device, host):
    view = host.numpy()
    view[:] = 0
    for count in range(1, 17):
        view[count - 1] = count
        device[:count].copy_(host[:count], non_blocking=True)


def waits_and_reads(device, host):
    host.copy_(device, non_blocking=True)
    npu.current_stream().record_event().synchronize()
    host.tolist()


def polls_and_reads(device, host):
    view = host.numpy()
    view[-1] = 0
    host.copy_(device, non_blocking=True)
    while view[-1] == 0:
        pass
    view.tolist()


def polls_a_counter(device, host):
    view = host.numpy()
    last = view[0]
    host[:1].copy_(device.add_(1)[:1], non_blocking=True)
    while view[0] == last:
        pass


def reads_an_upload_and_rewrites_the_same(device, host):
    device.copy_(host, non_blocking=True)
    host.tolist()
    host.zero_()


def pinned():
    return torch.zeros(16, dtype=torch.int32).pin_memory()


steps = [(globals()[name], pinned().npu() + 1, pinned()) for name in sys.argv[1:]]
npu.synchronize()
print("ready", flush=True)
while not select.select([sys.stdin], [], [], 0)[0]:
    for step, device, host in steps:
        step(device, host)
        npu.synchronize()
    time.sleep(0.01)
