"""A library that the target loads after the attach gets its probes too."""

from harness import HERE
from service import patched, until
from twins import unchecked


def test_operators_are_seen_once_their_library_has_been_probed(npusan, start_torch):
    target = start_torch(HERE / "programs" / "late_library.py")
    target.expect()
    tracer = npusan.tracer("--pid", target.pid)
    target.tell()
    target.expect("loaded")
    until(lambda: patched(target.pid, ["libnnopbase.so"]))
    tracer.catch_up()
    target.tell()
    result = tracer.wait(target.finish())
    assert target.status == 0, target.errors()
    assert unchecked(result).get(("operator", "aclnnNonzero", "indexed"), 0) > 50
