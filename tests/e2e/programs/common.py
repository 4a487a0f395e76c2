"""What the programs share. `verdicts.py` explains the comments that state their verdicts."""

import contextlib
import ctypes
import threading

import torch
import torch_npu

npu = torch.npu
on, sync = npu.stream, npu.synchronize
main, side, third = npu.current_stream(), npu.Stream(), npu.Stream()
simulator = ctypes.CDLL("libruntime.so")
#: A program that needs something of a later release says so where it uses it.
RELEASE = tuple(map(int, torch_npu.__version__.split(".")[:2]))


def idle(*shape, dtype=torch.float32, device="npu"):
    """A tensor of the current stream, with no work pending anywhere on its device."""
    tensor = torch.ones(shape or (32,), dtype=dtype, device=device)
    sync(tensor.device)
    return tensor


def pinned(*shape):
    return torch.zeros(shape or (32,)).pin_memory()


def reallocate(address, items=32):
    """A new tensor at a freed address. The allocator may offer other blocks first."""
    offered = []
    while len(offered) * max(items, 128) < 1 << 25:
        offered.append(torch.empty(items, device="npu"))
        if offered[-1].data_ptr() == address:
            return offered[-1]
    raise AssertionError("the block was not handed out again")


@contextlib.contextmanager
def throws(words):
    """Goes by the message, since older releases have no class for running out of memory."""
    try:
        yield
    except RuntimeError as error:
        assert words in str(error), error
    else:
        raise AssertionError("it did not throw")


def in_thread(work):
    thread = threading.Thread(target=work)
    thread.start()
    thread.join()
