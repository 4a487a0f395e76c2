"""For `--check-live`: tensors that outlive their program. Each needs a process to itself."""

import torch
from common import main, on, reallocate, side, sync, third

_alive = []


def _shared():
    """A tensor that lives on, and that every stream may start to use."""
    _alive.append(torch.randn(100, device="npu"))
    side.wait_stream(main)
    third.wait_stream(main)
    return _alive[-1]


def exposed():
    _shared().record_stream(side)
    address = _alive.pop().data_ptr()
    sync()
    _alive.append(successor := reallocate(address, 100))

    used_again = _shared()
    with on(side):
        used_again.abs()
    main.wait_stream(side)
    with on(side):
        used_again.abs()
        done = side.record_event()
        used_again.neg()  # missing_record_stream 4: aclnnNeg reads
    main.wait_event(done)

    x = _shared()
    with on(side):
        x.neg()  # missing_record_stream: aclnnNeg reads
    with on(third):
        x.abs()  # missing_record_stream 2: aclnnAbs reads

    one_recorded = _shared()
    one_recorded.record_stream(side)
    with on(side):
        one_recorded.neg()
    with on(third):
        one_recorded.abs()  # missing_record_stream 3: aclnnAbs reads

    viewed = _shared()
    with on(side):
        viewed[10:50].neg()  # missing_record_stream 5: aclnnNeg reads

    with on(side):
        successor.neg()  # missing_record_stream 6: aclnnNeg reads


def recorded():
    x, y, z = _shared(), _shared(), _shared()
    x.record_stream(side)
    y.record_stream(side)
    z[10:50].record_stream(side)
    with on(side):
        x.neg(), y[10:50].neg(), z.neg()


def awaited():
    x, y = _shared(), _shared()
    with on(side):
        x.neg()
    with on(third):
        y.neg()
    main.wait_stream(side)
    main.wait_event(third.record_event())


def synced():
    x = _shared()
    with on(side):
        x.neg()
    sync()
