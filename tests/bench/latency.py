"""`--latency-only` beside a bpftrace script that keeps the same histograms from the same sites."""

import json
import signal
import subprocess
from typing import Any

from rig import NPUSAN, Tracer, Worker, read_until, spread, table


def script(probes: list[dict[str, Any]]) -> str:
    """Queue and launch times by operator name, from the sites that the add loop passes."""

    def at(site: str, program: str = "enter") -> str:
        chosen = [p for p in probes if site in p["site"] and p["program"] == program]
        kind = "uretprobe" if program == "leave" else "uprobe"
        return ", ".join(f"{kind}:{p['library']}:{p['address']:#x}" for p in chosen)

    run, kernel = "CommonOpExecutorRun", "aclrtLaunchKernelWithHostArgs"
    return f"""
        {at("enqueue")} {{ @queued[*(uint64 *)(arg1 + 32)] = nsecs; }}
        {at("dequeue_op_api")} {{
            $id = *(uint64 *)(arg0 + 32);
            @name[tid] = str(*(uint64 *)(arg0 + 24));
            @queue[@name[tid]] = hist(nsecs - @queued[$id]);
            delete(@queued[$id]);
        }}
        {at(run)} {{ @run[tid] = nsecs; }}
        {at(run, "leave_at_ret")} {{
            @launch[@name[tid]] = hist(nsecs - @run[tid]);
            delete(@run[tid]);
        }}
        {at(kernel)} /!@run[tid]/ {{ @kernel[tid] = nsecs; }}
        {at(kernel, "leave")} /@kernel[tid]/ {{
            @launch[@name[tid]] = hist(nsecs - @kernel[tid]);
            delete(@kernel[tid]);
        }}
        interval:ms:200 /!@told/ {{ @told = 1; printf("live\\n"); }}
    """


def run(rounds: int) -> None:
    with Worker() as worker:
        steps, pid = worker.steps_for("add", 0.4), str(worker.process.pid)
        doctor = subprocess.check_output([NPUSAN, "doctor", "--pid", pid, "--json", "-"])
        command = ["bpftrace", "--unsafe", "-p", pid, "-e", script(json.loads(doctor)["probes"])]

        def micros() -> float:
            return worker.time("add", steps) * 1e4 / steps

        ours, theirs = [], []
        for _ in range(rounds):
            untraced = micros()
            tracer = Tracer(worker.process.pid, "--latency-only")
            ours.append(micros() - untraced)
            tracer.stop()

            untraced = micros()
            pipes = subprocess.PIPE, subprocess.STDOUT
            peer = subprocess.Popen(command, stdout=pipes[0], stderr=pipes[1], text=True)
            read_until(peer.stdout, "live")
            theirs.append(micros() - untraced)
            peer.send_signal(signal.SIGINT)
            if "@launch[aclnnAdd]" not in peer.communicate()[0]:
                raise RuntimeError("bpftrace kept no histogram")
    rows = [["npusan --latency-only", spread(ours)], ["bpftrace", spread(theirs)]]
    table("Histograms alone, on the add loop", ["", "µs added to a launch"], rows)
