"""A target cannot hurt npusan, stall its reading, or be shown another's source."""

import os
import signal
import time

from hostile import do, doubts, start_python
from service import ask, copy_libraries, launches, patched


def sources(finding):
    return {access["stack"][0]["source"] for access in finding["accesses"]}


def test_a_truncated_library_kills_only_its_own_process(npusan, tmp_path, start_worker):
    folder = tmp_path / "cann"
    hostile, other = start_worker(env=copy_libraries(folder)), start_worker()
    tracer = npusan.tracer("--pid", hostile.pid, "--pid", other.pid)
    # npusan first looks up the symbols of these calls when their library is already empty.
    tracer.process.kill(signal.SIGSTOP)
    ask(hostile, "steps=8")
    for library in folder.iterdir():
        os.truncate(library, 0)
    tracer.process.kill(signal.SIGCONT)
    ask(other, "steps=8")
    result = tracer.stop()
    assert result.status == 67 and "changed in place" in result.text, result.text
    assert result.report["coverage"]["launches"] >= launches(8)


def test_a_library_that_is_written_again_has_lost_its_probes(npusan, tmp_path, start):
    library = tmp_path / "cann" / "libascendcl.so"
    env = copy_libraries(library.parent)
    target = start_python(lambda words: start(words, env), "set_up()")
    tracer = npusan.tracer("--pid", target.pid)
    do(target, "work()")
    library.write_bytes(library.read_bytes())
    result = tracer.stop()
    assert result.status == 67 and "check_off" in doubts(result.report), result.text


def test_each_container_is_shown_its_own_source(npusan, tmp_path, start):
    own_folder = f"mount('tmpfs', '{tmp_path}')"
    tenants = {name: start_python(start, own_folder, "set_up()") for name in ["one", "two", "same"]}
    tracer = npusan.tracer("--pid", ",".join(str(it.pid) for it in tenants.values()))
    for name, tenant in tenants.items():
        do(tenant, f"race('{tmp_path}/serve.py', b'{name.replace('same', 'two')}')")
    findings = tracer.stop().report["findings"]
    comments = [{line.split("# ")[1] for line in sources(finding)} for finding in findings]
    assert comments == [{"one"}, {"two"}]
    assert [set(finding["pids"]) for finding in findings] == [
        {tenants["one"].pid},
        {tenants["two"].pid, tenants["same"].pid},
    ]


def test_a_source_in_gbk_is_shown_as_it_was_typed(npusan, tmp_path, start):
    target = start_python(start, "set_up()")
    tracer = npusan.tracer("--pid", target.pid)
    do(target, f"race('{tmp_path}/a.py', {'写入缓存'.encode('gbk')}, b'# coding: gbk\\n')")
    [finding] = tracer.stop().report["findings"]
    assert {line.split("# ")[1] for line in sources(finding)} == {"写入缓存"}


def work_for_a_while(worker):
    """Sends several times what the ring of 1 MiB holds, in less than npusan waits for a file."""
    for _ in range(40):
        ask(worker, "steps=16")
        time.sleep(0.1)
    return launches(40 * 16)


def test_a_source_that_hangs_costs_no_record(npusan, tmp_path, start, start_worker):
    hostile = start_python(start, f"mount_hanging('{tmp_path}')", "set_up()")
    worker = start_worker()
    tracer = npusan.tracer("--pid", hostile.pid, "--pid", worker.pid, "--buffer-size", "1M")
    do(hostile, f"race_in_hung_file('{tmp_path}')")
    expected = work_for_a_while(worker) + 2
    result = tracer.stop()
    coverage = result.report["coverage"]
    assert (coverage["lost_records"], coverage["launches"]) == (0, expected), result.text
    [finding] = result.report["findings"]
    assert finding["accesses"][0]["stack"][0]["file"] == f"{tmp_path}/hung.py"


def test_a_library_that_hangs_costs_no_record(npusan, tmp_path, start, start_worker):
    hostile, worker = start_python(start, "set_up()"), start_worker()
    tracer = npusan.tracer("--pid", hostile.pid, "--pid", worker.pid, "--buffer-size", "1M")
    do(hostile, f"map_hanging_code('{tmp_path}')")
    expected = work_for_a_while(worker)
    tracer.process.expect("npusan: cannot watch")
    result = tracer.stop()
    coverage = result.report["coverage"]
    assert (coverage["lost_records"], coverage["launches"]) == (0, expected), result.text
    assert f"pid {hostile.pid}" in doubts(result.report)["unwatched_process"]
    assert result.status == 67 and "libhung.so does not answer" in result.text
    assert patched(worker.pid) == 0
