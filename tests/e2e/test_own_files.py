"""npusan's own files: made with the invoking user's rights, private, and never over an input."""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

import pytest
from hostile import NOBODY, SUDO, do, start_python

STRANGER = 4321
OUTPUTS = ["json", "json-lines", "html", "timeline", "record", "gen-suppressions", "hdr-log"]


@pytest.fixture
def shared():
    """A folder such as /tmp, which holds a folder that only root can use."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.chmod(folder, 0o1777)
        (Path(folder) / "roots").mkdir(0o700)
        yield Path(folder)


@pytest.mark.parametrize("option", ["--json", "--dump"])
@pytest.mark.parametrize(("env", "owner"), [({}, STRANGER), (SUDO, STRANGER), (SUDO, NOBODY)])
def test_a_link_in_a_directory_part_does_not_lead_root_astray(npusan, shared, option, env, owner):
    link = shared / "results"
    link.symlink_to("roots")
    os.lchown(link, owner, owner)
    done = npusan.call("run", option, link / "new", "--", "true", env=env)
    cause = "belongs to another user" if owner == STRANGER else f"rights of user {NOBODY}"
    assert done.returncode == 1 and cause in done.stderr, done.stderr
    assert list((shared / "roots").iterdir()) == []


def test_a_file_that_a_stranger_has_put_there_gets_no_report(npusan, shared):
    planted = shared / "report.json"
    planted.touch()
    os.chown(planted, STRANGER, STRANGER)
    done = npusan.call("run", "--json", planted, "--", "true")
    assert done.returncode == 1 and "belongs to another user" in done.stderr, done.stderr
    assert planted.read_bytes() == b""


@pytest.mark.parametrize("option", ["--json", "--suppressions", "--operators"])
def test_sudo_gives_no_right_over_roots_files(npusan, shared, option):
    roots = shared / "shadow"
    roots.write_text("root:SECRET")
    roots.chmod(0o600)
    done = npusan.call("run", option, roots, "--", "true", env=SUDO)
    assert done.returncode == 1 and "Permission denied" in done.stderr, done.stderr
    assert "SECRET" not in done.stderr
    assert (roots.read_text(), roots.stat().st_uid) == ("root:SECRET", 0)


def test_debug_kernels_copies_only_what_the_user_can_read(npusan, shared):
    (shared / "debug/built-in/op_impl/ai_core/tbe/kernel").mkdir(parents=True)
    (shared / "roots/key").write_text("SECRET")
    env = {**SUDO, "ASCEND_OPP_PATH": str(shared / "roots"), "TMPDIR": str(shared)}
    show = ["sh", "-c", 'cat "$ASCEND_OPP_PATH/key"']
    done = npusan.call("trace", "--debug-kernels", shared / "debug", "--", *show, env=env)
    assert done.returncode == 1 and "Permission denied" in done.stderr, done.stderr
    assert "SECRET" not in done.stdout and not list(shared.glob("npusan-*"))


def test_in_a_root_shell_the_files_are_roots_as_the_command_is(npusan, shared):
    report, env = shared / "roots/report.json", {**SUDO, "SUDO_COMMAND": "/bin/bash"}
    done = npusan.call("run", "--json", report, "--", "id", "-u", env=env)
    assert (done.stdout, report.stat().st_uid) == ("0\n", 0)


@pytest.mark.parametrize(
    "words",
    [
        "run --operators IN --json IN true",
        "attach --pid PID --operators IN --record IN",
        "top --pid PID --operators IN --html IN",
        "trace --pid PID --operators IN --output IN",
        "run --json IN -- sh IN",
    ],
)
def test_no_output_replaces_an_input(npusan, tmp_path, start_worker, words):
    kept = tmp_path / "input"
    kept.write_text("# kept\n")
    words = words.replace("PID", str(start_worker().pid)).replace("IN", str(kept)).split()
    done = npusan.call(words[0], "--duration", "0.1", *words[1:])
    assert done.returncode == 1 and "would overwrite" in done.stderr, done.stderr
    assert kept.read_text() == "# kept\n"


def test_doctor_does_not_replace_its_library(npusan, tmp_path):
    installed = Path(sys.prefix).glob("lib/python*/site-packages/torch_npu/lib/libtorch_npu.so")
    library = Path(shutil.copy(next(installed), tmp_path))
    size = library.stat().st_size
    done = npusan.call("doctor", "--library", library, "--json", library)
    assert done.returncode == 1 and "would overwrite" in done.stderr, done.stderr
    assert library.stat().st_size == size


def test_every_output_is_private(npusan, tmp_path, worker_program):
    (tmp_path / "html").write_text("an earlier page")
    (tmp_path / "html").chmod(0o644)
    options = [word for name in OUTPUTS for word in (f"--{name}", tmp_path / name)]
    npusan.call("run", *options, "--", worker_program, "racy", "steps=8", input="", umask=0)
    npusan.call("trace", "--output", tmp_path / "trace", "--", "true", umask=0)
    modes = {path.name: path.stat().st_mode & 0o777 for path in tmp_path.iterdir()}
    assert modes == dict.fromkeys([*OUTPUTS, "trace"], 0o600)


def test_no_argument_of_a_target_is_kept(npusan, tmp_path, start):
    words = ["--auth", "SECRET", "postgres://me:SECRET@db", "-pSECRET"]
    target, timeline = start_python(start, "set_up()", words=words), tmp_path / "timeline.json"
    tracer = npusan.tracer("--pid", target.pid, "--timeline", timeline)
    do(target, f"race('{tmp_path}/serve.py')")
    result = tracer.stop()
    for text in json.dumps(result.report), timeline.read_text():
        assert "/hostile/target.py" in text and "SECRET" not in text
