"""Prints npusan's memory after each million operators of a worker, and fails unless it is flat.

cargo xtask exec -- python tests/e2e/service/soak.py [sudo] NPUSAN
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

MILLIONS, LIMIT_MB, FLAT_MB = 10, 200, 2


def megabytes(pid, field):
    [line] = [line for line in open(f"/proc/{pid}/status") if line.startswith(field)]
    return int(line.split()[1]) / 1024


def find_npusan(pid):
    while Path(f"/proc/{pid}/comm").read_text() == "sudo\n":
        pid = int(Path(f"/proc/{pid}/task/{pid}/children").read_text())
    return pid


def soak(npusan, folder):
    flags = ["-I", os.environ["NPUSAN_SIM_INCLUDE"], "-L", os.environ["NPUSAN_SIM_LIB"], "-pthread"]
    flags += ["-lopapi", "-lnnopbase", "-lascendcl", "-lruntime", "-o", f"{folder}/worker"]
    subprocess.run(["cc", Path(__file__).with_name("worker.c"), *flags], check=True)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    environment = {**os.environ, "NPUSAN_SIM_MODE": "noop"}
    command = [*npusan, "run", "--json", f"{folder}/report.json", f"{folder}/worker"]
    run = subprocess.Popen(command, env=environment, **pipes)
    assert run.stdout.readline() == "ready\n"
    pid, sizes = find_npusan(run.pid), []
    for million in range(1, MILLIONS + 1):
        print("steps=10000 flood=980000", file=run.stdin, flush=True)
        assert run.stdout.readline().startswith("done")
        sizes.append(megabytes(pid, "VmRSS"))
        print(f"{million} million operators: {sizes[-1]:.1f} MB", flush=True)
    peak = megabytes(pid, "VmHWM")
    run.communicate()
    coverage = json.loads(Path(folder, "report.json").read_text())["coverage"]
    print(f"peak {peak:.1f} MB, {coverage['checked']} checked, {coverage['lost_records']} lost")
    # A loss empties the checker's tables, which would hide their growth.
    assert run.returncode == 0, "records were lost, or something was found"
    assert peak < LIMIT_MB and max(sizes) - sizes[0] < FLAT_MB


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        soak(sys.argv[1:], folder)
