"""Runs jobs, each in a process of its own: `runner.py run JOB...` or `runner.py attach JOB`.

A job is JSON: the `programs` to run, as `module.function`, and an `env` that is set before the
device is first used. A line `ran {...}` tells how each program went.

To be attached to, a job first runs every program once, which warms every cache. Then it runs each
up to its `yield`, if it has one, says `ready`, and waits for a line before it runs the rest.
"""

import ctypes
import importlib
import inspect
import json
import os
import sys
import threading
import traceback

import torch
import torch_npu  # noqa: F401

IDLE_THREADS = 32


def steps(name):
    """The program as a generator that yields once."""
    module, function = name.split(".")
    program = getattr(importlib.import_module(module), function)
    if inspect.isgeneratorfunction(program):
        yield from program()
    else:
        yield
        program()


def advance(program, errors):
    try:
        next(program, None)
    except Exception:
        errors.append(traceback.format_exc())


def drop_pages_before_each_line(library):
    """`library` is absent_pages.c."""
    library.share_heap()
    # The states of these threads come before the main thread's in the interpreter's list.
    for _ in range(IDLE_THREADS):
        threading.Thread(target=threading.Event().wait, daemon=True).start()

    def trace(frame, _event, _argument):
        if os.path.dirname(frame.f_code.co_filename) != os.path.dirname(__file__):
            return None
        # A thread that is running could lose a page in the middle of a probe.
        if threading.active_count() == 1 + IDLE_THREADS:
            library.drop_pages()
        return trace

    sys.settrace(trace)


def run(job, attach):
    os.environ.update(job["env"])
    if "ABSENT_PAGES" in os.environ:
        drop_pages_before_each_line(ctypes.CDLL(os.environ["ABSENT_PAGES"]))
    errors = {name: [] for name in job["programs"]}
    for last_round in (False, True) if attach else (True,):
        programs = {name: steps(name) for name in errors}
        for name, program in programs.items():
            advance(program, errors[name])
        if attach and last_round:
            torch.npu.synchronize()
            print("ready", flush=True)
            sys.stdin.readline()
        for name, program in programs.items():
            torch.npu.synchronize()
            advance(program, errors[name])
    print("ran", json.dumps({"pid": os.getpid(), "errors": errors}), flush=True)
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()


def main(command, *jobs):
    torch.set_num_threads(1)
    if command == "attach":
        return run(json.loads(*jobs), attach=True)
    for job in jobs:
        if (pid := os.fork()) == 0:
            return run(json.loads(job), attach=False)
        assert os.waitpid(pid, 0)[1] == 0, job


if __name__ == "__main__":
    main(*sys.argv[1:])
