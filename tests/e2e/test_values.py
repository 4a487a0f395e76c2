"""`--values` and `--dump`, against what the program itself got and what numpy makes of it."""

import json
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from observe import PROGRAMS, line_of

TYPES = ["float32", "float16", "bfloat16", "int8", "int32", "int64", "uint8"]
MIB = 1 << 20


@dataclass
class Run:
    values: dict
    text: str
    #: What the program itself got, by annotation.
    got: dict
    dump: Path
    recording: Path

    def tensors(self, key):
        return [tensor for tensor in self.values["tensors"] if tensor["key"] == key]


@pytest.fixture(scope="module")
def callback(compile_acl):
    return compile_acl(PROGRAMS / "save.c", "-shared", "-fPIC")


@pytest.fixture(scope="module")
def run(npusan, callback, tmp_path_factory):
    folder, files = tmp_path_factory.mktemp("values"), npusan.new_files()
    command = [sys.executable, PROGRAMS / "tensors.py", folder / "got.npz", callback]
    done = npusan.call("run", *files.options, "--dump", folder / "dump", "--", *command, input="")
    assert done.returncode == 0, done.stderr
    values = json.loads(files.report.read_text())["values"]
    return Run(
        values, done.stderr, dict(np.load(folder / "got.npz")), folder / "dump", files.recording
    )


def at(mark):
    return f"tensors.py:{line_of('tensors.py', mark)}"


@pytest.mark.parametrize("dtype", TYPES)
def test_statistics_and_files_agree_with_numpy(run, dtype):
    [tensor], truth = run.tensors(dtype), run.got[dtype]
    assert (tensor["dtype"], tensor["shape"], tensor["call"]) == (dtype, [5, 7], 0)
    assert (tensor["min"], tensor["max"]) == (truth.min().item(), truth.max().item())
    assert tensor["min"] < tensor["max"] and (tensor["nan"], tensor["inf"]) == (0, 0)
    assert tensor["mean"] == pytest.approx(truth.mean(dtype=np.float64), rel=1e-12)
    assert tensor["l2_norm"] == pytest.approx(np.linalg.norm(truth.astype(np.float64)), rel=1e-12)
    np.testing.assert_array_equal(np.load(run.dump / tensor["file"]), truth, strict=True)


def test_a_large_tensor_is_sampled_and_says_so(run):
    [tensor], sample = run.tensors("large"), run.got["large"][: MIB // 4]
    assert (tensor["bytes"], tensor["bytes_read"], tensor["shape"]) == (1_200_000, MIB, [300_000])
    assert tensor["min"] == sample.min()
    np.testing.assert_array_equal(np.load(run.dump / tensor["file"]), sample)


def test_bytes_that_no_operator_touched_have_only_a_size(run):
    [tensor] = run.tensors("untouched")
    assert (tensor["bytes"], tensor["dtype"], tensor["shape"]) == (12, None, None)
    assert "mean" not in tensor


def test_calls_without_an_annotation_are_numbered_by_line(run):
    calls = [(it["call"], it["dtype"], it["bytes"]) for it in run.tensors(at("item"))]
    assert calls == [(0, "float32", 4), (1, "float32", 4)]


def test_a_planted_nan_is_traced_to_the_line_that_wrote_it(run):
    first = run.values["first_non_finite"]
    tensor, writer = first["tensor"], first["writer"]
    assert (tensor["key"], tensor["nan"], tensor["inf"], tensor["max"]) == (at("fetch"), 1, 1, 5)
    assert (writer["op"], writer["certain"]) == ("aclnnLog", True)
    assert writer["line"]["line"] == line_of("tensors.py", "log")
    assert at("log") in run.text


def test_a_callback_in_a_graph_gives_a_tensor_at_each_replay(run):
    calls = [(it["call"], it["shape"], it["mean"]) for it in run.tensors("in the graph")]
    assert calls == [(0, [2], 1.0), (1, [2], 2.0), (2, [2], 3.0)]


def test_a_replay_gives_the_same_in_files_of_the_user_who_ran_sudo(npusan, run, tmp_path):
    dump, sudo = tmp_path / "dump", {"SUDO_UID": "65534", "SUDO_GID": "65533"}
    tmp_path.chmod(0o777)
    with run.recording.open("rb") as recording:
        words = ["replay", "-", "--dump", dump.name, "--json", "-"]
        done = npusan.call(*words, env=sudo, cwd=tmp_path, stdin=recording)
    assert json.loads(done.stdout)["values"] == run.values
    assert sorted(it.name for it in dump.iterdir()) == sorted(it.name for it in run.dump.iterdir())
    for status in map(lambda path: path.stat(), [dump, *dump.iterdir()]):
        assert (status.st_uid, status.st_gid, status.st_mode & 0o077) == (65534, 65533, 0)


def test_no_data_is_read_unless_asked_for(npusan, start_torch, callback, tmp_path):
    result = npusan.attach(start_torch(PROGRAMS / "tensors.py", tmp_path / "got.npz", callback))
    assert result.report["values"] is None
    replayed = npusan.call("replay", result.recording, "--dump", tmp_path / "dump")
    assert list((tmp_path / "dump").iterdir()) == [], replayed.stderr
