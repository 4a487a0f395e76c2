"""Imports torch and torch_npu once, then forks a process for each program that a test asks for.

The import takes seconds and touches no device, so a forked child is as good as a fresh process.
Usage: fork_server.py FD [MODULE...], where FD is a socket that `harness.ForkServer` holds the other
end of. Each MODULE is imported too.
"""

import importlib
import json
import os
import runpy
import signal
import socket
import sys

import torch
import torch_npu  # noqa: F401

torch.set_num_threads(1)
for module in sys.argv[2:]:
    importlib.import_module(module)


def serve(requests):
    """Returns only in a child, with its request."""
    while True:
        message, descriptors, _, _ = socket.recv_fds(requests, 1 << 16, 4)
        if not message:
            sys.exit()
        # The middle process stays to report how the program ended.
        if os.fork() == 0:
            requests.close()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            *streams, news = descriptors
            if (pid := os.fork()) == 0:
                for number, descriptor in enumerate(streams):
                    os.dup2(descriptor, number)
                os.closerange(min(descriptors), max(descriptors) + 1)
                return json.loads(message)
            for descriptor in streams:
                os.close(descriptor)
            os.write(news, b"%d\n" % pid)
            os.write(news, b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
            os._exit(0)
        for descriptor in descriptors:
            os.close(descriptor)


signal.signal(signal.SIGCHLD, signal.SIG_IGN)
sys.argv = serve(socket.socket(fileno=int(sys.argv[1])))
# After a fork torch remakes its thread pool, and aborts if two threads do that at once.
torch.set_num_threads(1)
sys.path.insert(0, os.path.dirname(sys.argv[0]))
runpy.run_path(sys.argv[0], run_name="__main__")
