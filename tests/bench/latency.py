"""`--latency-only` beside a bpftrace script that keeps the same histograms from the same sites."""

import json
import signal
import subprocess
from typing import Any

from rig import NPUSAN, Times, Tracer, Worker, read_until, spread, table


def script(probes: list[dict[str, Any]]) -> str:
    """Queue and launch times by operator name, with six hits to a launch, as npusan has.

    Debian's bpftrace refuses an address inside a function, so launches end at return probes. It
    also mistakes the file offset of the stripped function that takes a task for a symbol's
    address, so the next function with the operator's name stands in for that one.
    """

    def find(site: str) -> dict[str, Any]:
        return next(p for p in probes if site in p["site"] and p["program"] == "enter")

    def named(site: str) -> str:
        return "{library}:{site}".format_map(find(site))

    enqueue = "{library}:{file_offset:#x}".format_map(find("enqueue"))
    run, kernel = named("CommonOpExecutorRun"), named("rtsLaunchKernelWithHostArgs")
    taken = find("CommonOpExecutorRun")["library"] + ":_Z19InitL2Phase2ContextPKcP13aclOpExecutor"
    return f"""
        uprobe:{enqueue} {{ @queued[@in] = nsecs; @in++; }}
        uprobe:{taken} {{
            @name[tid] = str(arg0);
            @queue[@name[tid]] = hist(nsecs - @queued[@out]);
            delete(@queued[@out]);
            @out++;
        }}
        uprobe:{run} {{ @run[tid] = nsecs; }}
        uretprobe:{run} {{
            @launch[@name[tid]] = hist(nsecs - @run[tid]);
            delete(@run[tid]);
        }}
        uprobe:{kernel} /!@run[tid]/ {{ @kernel[tid] = nsecs; }}
        uretprobe:{kernel} /@kernel[tid]/ {{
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

        def micros() -> Times:
            return worker.time("add", steps).scaled(1e4 / steps)

        ours, theirs = [], []
        for _ in range(rounds):
            untraced = micros()
            tracer = Tracer(worker.process.pid, "--latency-only")
            ours.append(micros().minus(untraced))
            tracer.stop()

            untraced = micros()
            pipes = subprocess.PIPE, subprocess.STDOUT
            peer = subprocess.Popen(command, stdout=pipes[0], stderr=pipes[1], text=True)
            read_until(peer.stdout, "live")
            theirs.append(micros().minus(untraced))
            peer.send_signal(signal.SIGINT)
            text = peer.communicate()[0]
            wanted = ["@launch[aclnnAdd]", "@queue[aclnnAdd]", f"@in: {steps * 100}\n"]
            if not all(part in text for part in wanted):
                raise RuntimeError(f"bpftrace did not see every launch:\n{text}")
    rows = [
        [name, *map(spread, zip(*added, strict=True))]
        for name, added in [("npusan --latency-only", ours), ("bpftrace", theirs)]
    ]
    head = ["", "program's CPU", "queue's CPU", "wall"]
    table("Histograms alone, on the add loop: µs added to a launch", head, rows)
