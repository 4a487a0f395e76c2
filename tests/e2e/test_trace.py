"""`npusan trace`, attached and with a command."""

import re
import subprocess

import pytest
from observe import PROGRAMS, line_of

KERNELS = "built-in/op_impl/ai_core/tbe/kernel"


def trace_streams(npusan, start, start_torch, *options):
    """Gives the lines without their times and PIDs, and the two streams' handles."""
    target = start_torch(PROGRAMS / "streams.py")
    handles = target.expect().split()
    tracer = start([npusan.path, "trace", "--pid", target.pid, *options], stderr_too=True)
    tracer.expect("npusan: attached")
    target.tell()
    target.finish()
    text = tracer.finish()
    assert tracer.status == 0, text
    return re.sub(rf"(?m)^\d\d:\d\d:\d\d\.\d{{6}} {target.pid} ", "", text).splitlines(), *handles


def test_each_operator_starts_and_finishes_in_program_order(npusan, start, start_torch):
    lines, main, side = trace_streams(npusan, start, start_torch)
    tensor, at = r"float32\[4, 8\] 0x\w+", r"at streams.py:\d+"
    expected = [
        rf"start   #1 aclnnSin\(read {tensor}, write {tensor}\) on stream {main} in \[prefill\] "
        rf"at streams.py:{line_of('streams.py', 'sin')}",
        r"finish  #1 aclnnSin = 0 <[\d.]+ [µm]s>",
        rf"start   record event 0x\w+ on stream {main} in \[step\] {at}",
        rf"start   wait for event 0x\w+ on stream {side} in \[step\] {at}",
        rf"start   #2 aclnnInplaceCos\(write {tensor}\) on stream {side} in \[step\] {at}",
        r"finish  #2 aclnnInplaceCos = 0 <.*>",
        r"start   #3 aclnnInplaceExp.*",
        r"finish  #3 aclnnInplaceExp = 0 <.*>",
        rf"finish  aclrtSynchronizeDevice = 0 <.*> at streams.py:{line_of('streams.py', 'sync')}",
    ]
    events = [line for line in lines if not line.startswith("note")]
    for pattern, line in zip(expected, events[: len(expected)], strict=True):
        assert re.fullmatch(pattern, line), "\n".join(lines)
    assert sum(bool(re.match(r"capture #\d+ ", line)) for line in lines) == 4
    assert sum(bool(re.match(r"(start|finish) +#\d+ replay graph", line)) for line in lines) == 4


def test_a_filter_with_stacks(npusan, start, start_torch):
    lines, *_ = trace_streams(npusan, start, start_torch, "--filter", "sin,*COS", "--stacks")
    assert re.findall(r"(?m)^\w+ +#\d+ (\w+)", "\n".join(lines)) == 2 * ["aclnnSin"] + 2 * [
        "aclnnInplaceCos"
    ]
    assert f"    {PROGRAMS}/streams.py:{line_of('streams.py', 'sin')} in <module>" in lines
    assert any("runpy" in line for line in lines)


def test_a_command_is_traced_into_a_file_and_its_text_is_made_safe(npusan, compile_acl, tmp_path):
    program, file = compile_acl(PROGRAMS / "launches.cpp", "-lms_tools_ext"), tmp_path / "trace"
    done = npusan.call("trace", "-o", file, "--", "sh", "-c", f"{program}; exit 7")
    assert (done.returncode, done.stdout) == (7, "caught 3\n")
    text = file.read_text()
    assert len(re.findall(r"finish  #\d+ aclnnMul = 0", text)) == 6
    assert r"in [mstx \u{1b}[2J]" in text and "\x1b" not in text


def test_a_closed_pipe_ends_the_trace_and_not_the_target(npusan, start, start_torch):
    target = start_torch(PROGRAMS / "service.py")
    target.expect()
    tracer = start(
        ["sh", "-c", f"({npusan.path} trace --pid {target.pid}; echo status $? >&2) | head -3"]
    )
    assert len(tracer.finish().splitlines()) == 3
    assert tracer.errors().endswith("status 0\n")
    target.finish()
    assert target.status == 0


@pytest.fixture
def packages(tmp_path):
    """An operator package whose `built-in` is a link, a debug one, and the variables to use."""
    files = {
        f"real/{KERNELS}/add.o": "release",
        "real/built-in/op_impl/ai_core/tbe/config/ops.json": "config",
        "opp/version.info": "version",
        f"debug/{KERNELS}/add.o": "debug",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    (tmp_path / "opp/built-in").symlink_to("../real/built-in")
    (tmp_path / "opp/alias").symlink_to("version.info")
    (tmp_path / "scratch").mkdir()
    return {"ASCEND_OPP_PATH": str(tmp_path / "opp"), "TMPDIR": str(tmp_path / "scratch")}


def test_debug_kernels_stand_in_a_copy_that_is_then_removed(
    npusan, packages, compile_acl, tmp_path
):
    listing = ["find", "opp", "real", "debug", "scratch", "-printf", r"%p %y %s\n"]
    before = subprocess.check_output(listing, cwd=tmp_path)
    script = f"""
        cd $ASCEND_OPP_PATH
        echo $ASCEND_LAUNCH_BLOCKING $(cat {KERNELS}/add.o built-in/*/*/tbe/config/ops.json alias)
        echo changed > version.info
        {compile_acl(PROGRAMS / "launches.cpp", "-lms_tools_ext")}
        exit 3"""
    options = ["--debug-kernels", tmp_path / "debug"]
    done = npusan.call("trace", *options, "--", "sh", "-c", script, env=packages)
    assert done.returncode == 3, done.stderr
    assert done.stdout.startswith("1 debug config version\n")
    assert re.search(r"(?m)^    \S+ in main$", done.stdout), done.stdout
    assert subprocess.check_output(listing, cwd=tmp_path) == before
    assert (tmp_path / "opp/version.info").read_text() == "version\n"


@pytest.mark.parametrize(
    ("debug", "change", "message"),
    [
        ("scratch", {}, "holds no debug kernels"),
        ("debug", {"ASCEND_OPP_PATH": ""}, "needs ASCEND_OPP_PATH"),
        ("debug", {"ASCEND_OPP_PATH": "missing"}, "ASCEND_OPP_PATH is not a directory"),
        ("debug", {"ASCEND_OPP_PATH": "."}, "the temporary directory is inside"),
    ],
)
def test_a_wrong_package_is_refused_before_the_command_runs(
    npusan, packages, tmp_path, debug, change, message
):
    words = ["trace", "--debug-kernels", debug, "--", "echo", "ran"]
    done = npusan.call(*words, env={**packages, **change}, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (1, "") and message in done.stderr
    assert list((tmp_path / "scratch").iterdir()) == []
