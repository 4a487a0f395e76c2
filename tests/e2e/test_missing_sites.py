"""A site that cannot be found turns off the checks that need it, by name, and no others."""

import sysconfig
from pathlib import Path

import pytest
import verdicts
from verdicts import RUNNER, Job, program

LIBRARY = Path(sysconfig.get_path("platlib"), "torch_npu/lib/libtorch_npu.so")
RACE, MISSING = program("ordering.read_after_write"), program("lifetimes.an_old_tensor_is_freed")


@pytest.mark.parametrize(
    ("clue", "site", "check", "found"),
    [
        (b"alloc_found_block", "alloc", "lifetimes", ["data_race"]),
        (b"shouldn't call Enqueue()", "enqueue", "races", []),
    ],
)
def test_a_library_without_a_clue(npusan, start, tmp_path, clue, site, check, found):
    """The target has the real library, less one string, in a mount namespace of its own."""
    changed = tmp_path / LIBRARY.name
    changed.write_bytes(LIBRARY.read_bytes().replace(clue, clue.upper()))
    script = 'mount --bind "$0" "$1" && shift && exec python "$@"'
    job = Job([RACE, MISSING])
    target = start(
        ["unshare", "--mount", "sh", "-c", script, changed, LIBRARY, RUNNER, "attach", job]
    )
    target.expect()

    doctor = npusan.call("doctor", "--pid", target.pid)
    assert doctor.returncode == 1 and f"{site} was not found" in doctor.stdout
    assert "use a released torch_npu wheel" in doctor.stdout

    tracer = npusan.tracer("--pid", target.pid)
    target.tell()
    result = tracer.wait(target.finish())
    [blind] = result.report["coverage"]["blind"]
    assert (blind["check"], blind["off"]) == (check, True)
    assert f"{site} was not found" in blind["why"]
    assert (result.kinds, result.status) == (found, 66 if found else 67), result.text
    assert set(map(verdicts.as_marked, result.report["findings"])) <= RACE.expected
