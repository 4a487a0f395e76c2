"""`doctor --self-test` passes on a host that works, and says why it fails on one that does not."""

import base64
import json
import subprocess
import sysconfig
import tempfile
from pathlib import Path

from harness import TIMEOUT_S, environment

LIBRARY = Path(sysconfig.get_path("platlib"), "torch_npu/lib/libtorch_npu.so")
NOBODY = 65534
ROUNDS = ["attach, bugs", "attach, fixes", "run, bugs", "run, fixes"]


def steps(path):
    return {step["name"]: step for step in json.loads(path.read_text())["steps"]}


def test_it_passes_and_writes_one_file(npusan, tmp_path):
    done = npusan.call("doctor", "--self-test", cwd=tmp_path, timeout=4 * TIMEOUT_S)
    assert done.returncode == 0 and "the self-test passed" in done.stdout, done.stdout + done.stderr
    [path] = tmp_path.iterdir()
    assert path.name == "npusan-self-test.json" and path.name in done.stderr
    assert {"torch_npu", "kernel", "device"} <= json.loads(path.read_text())["versions"].keys()
    found = [len(steps(path)[name]["report"]["findings"]) for name in ROUNDS]
    assert found == [6, 0, 6, 0]
    assert [steps(path)[name]["cases"] for name in ROUNDS] == [17] * 4


def test_it_fails_when_npusan_is_blind(npusan, tmp_path):
    """In a mount namespace, torch_npu lacks the string by which its allocator is found."""
    changed, path, clue = tmp_path / LIBRARY.name, tmp_path / "report.json", b"alloc_found_block"
    changed.write_bytes(LIBRARY.read_bytes().replace(clue, clue.upper()))
    script = 'mount --bind "$0" "$1" && shift && exec "$@"'
    command = ["unshare", "--mount", "sh", "-c", script, changed, LIBRARY, npusan.path]
    command += ["doctor", "--self-test", "--json", path]
    done = subprocess.run(command, env=environment(), capture_output=True, text=True)
    assert done.returncode == 1 and "alloc was not found" in done.stdout, done.stdout + done.stderr
    failed = {name: step for name, step in steps(path).items() if step["mistakes"]}
    assert list(failed) == ["doctor --pid", *ROUNDS]
    assert "missed free_without_record_stream in queue mode 1" in failed["run, bugs"]["mistakes"]
    recording = tmp_path / "failed.npusan"
    recording.write_bytes(base64.b64decode(failed["run, fixes"]["recording"]))
    assert npusan.call("replay", recording).returncode == 67


def test_it_names_a_python_without_torch_npu(npusan, tmp_path):
    python = tmp_path / "python"
    python.write_text('#!/bin/sh\nexec python -S "$@"\n')
    python.chmod(0o755)
    done = npusan.call("doctor", "--self-test", "--python", python, cwd=tmp_path)
    assert done.returncode == 1 and "No module named 'torch'" in done.stdout, done.stdout


def test_under_sudo_the_program_and_the_file_are_the_users(npusan):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o777)
        python, path = folder / "python", folder / "npusan-self-test.json"
        python.write_text('#!/bin/sh\necho "Error: user $(id -u)" >&2\n')
        python.chmod(0o755)
        sudo = {"SUDO_UID": str(NOBODY), "SUDO_GID": str(NOBODY), "SUDO_COMMAND": "npusan doctor"}
        npusan.call("doctor", "--self-test", "--python", python, cwd=folder, env=sudo)
        assert path.stat().st_uid == NOBODY
        for step in ["the program alone", "run, bugs"]:
            assert steps(path)[step]["mistakes"][0].endswith(f"user {NOBODY}"), steps(path)[step]
        assert steps(path)["run, bugs"]["report"]["verdict"] == "incomplete"
