"""An operator that throws after its tensors were seen. Under TASK_QUEUE_ENABLE=2 that is fatal."""

from common import idle, npu, on, side, simulator, sync, throws


def no_room_for_a_workspace():
    x, y = idle(7), idle(7)
    npu.set_per_process_memory_fraction(0.1)
    simulator.sim_set_workspace(1 << 30)
    with on(side), throws("out of memory"):
        x.exp_()
    simulator.sim_set_workspace(0)
    npu.set_per_process_memory_fraction(1.0)
    with on(side):
        y.mul_(3)  # data_race: aclnnInplaceMuls writes
    x.zero_()
    y.neg()  # data_race: aclnnNeg reads
    sync()
