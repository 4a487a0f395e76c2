"""`server.py WORKER FOLDER`: an API server, which has no CANN itself, with a worker for each NPU.

Each worker has PID and mount namespaces of its own, and its libraries on an overlay of FOLDER/image
that only it can see. One that has died is started again at the next line of input.
"""

import os
import subprocess
import sys
from pathlib import Path

RANKS = 8
CONTAINER = """
mount -t tmpfs none "$1/mount" && cd "$1/mount" && mkdir upper work cann &&
mount -t overlay none -o "lowerdir=$1/image,upperdir=upper,workdir=work" cann &&
LD_LIBRARY_PATH="$PWD/cann" exec "$0"
"""


def start(rank):
    command = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]
    command += ["setpriv", "--pdeathsig", "KILL", "sh", "-c", CONTAINER, *sys.argv[1:]]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    worker = subprocess.Popen(command, env={**os.environ, "RANK": str(rank)}, **pipes)
    assert worker.stdout.readline() == "ready\n"
    return worker


Path(sys.argv[2], "mount").mkdir()
workers = [start(rank) for rank in range(RANKS)]
print("ready", flush=True)
for line in sys.stdin:
    for rank in range(RANKS):
        if workers[rank].poll() is not None:
            workers[rank] = start(rank)
        print(line, end="", file=workers[rank].stdin, flush=True)
        assert workers[rank].stdout.readline().startswith("done")
    print("done", flush=True)
for worker in workers:
    worker.communicate()
