"""The start of each file of random programs. `main` prints where every tensor was put."""

import json
import os
import sys
import threading

import torch
import torch_npu  # noqa: F401

addresses = []


def placed(tensor):
    addresses.append(tensor.data_ptr())
    return tensor


def here(stream, work):
    with torch.npu.stream(stream):
        return work()


def in_thread(stream, work):
    results = []
    thread = threading.Thread(target=lambda: results.append(here(stream, work)))
    thread.start()
    thread.join()
    return results.pop()


def main(programs):
    # Then the allocator's polls order nothing by chance.
    os.environ.update(NPUSAN_SIM_MODE="at-sync", TASK_QUEUE_ENABLE=sys.argv[1])
    streams = [torch.npu.current_stream(), *(torch.npu.Stream() for _ in range(3))]
    scratch = [here(stream, lambda: torch.ones(1, device="npu")) for stream in streams]
    torch.npu.synchronize()
    print("ready", flush=True)
    sys.stdin.readline()
    for program in programs:
        program(*streams, *(torch.npu.Event() for _ in range(3)))
        print("placed", json.dumps(addresses))
        addresses.clear()
        # A free is judged at its stream's next work, which must not be the next program's.
        for stream, tensor in zip(streams, scratch, strict=True):
            here(stream, tensor.zero_)
        torch.npu.synchronize()
