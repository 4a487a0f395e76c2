"""Programs that fail unless a setting has taken effect, so that no test of one passes in vain."""

from pathlib import Path

from common import idle, main, npu, on, side, third, throws


def _queue_threads():
    for stream in (main, side, third):
        with on(stream):
            idle()
    names = [path.read_text() for path in Path("/proc/self/task").glob("*/comm")]
    return names.count("acl_thread\n")


def no_queue():
    assert _queue_threads() == 0


def a_queue_for_each_device():
    assert 1 <= _queue_threads() <= npu.device_count() == 2


def a_queue_for_each_stream():
    assert _queue_threads() >= 3


def queue_mode_2():
    with on(side), throws("TASK_QUEUE_ENABLE"):
        npu.NPUGraph().capture_begin()


def expandable_segments():
    idle()
    assert all(segment["is_expandable"] for segment in npu.memory_snapshot())
