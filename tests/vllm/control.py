"""Lets a test, or a person at a terminal, tell the engine or the server what to do next.

The program prints `ready PID`. Each line of its input is then a command, which it answers with
`done` and any result, and it ends when its input does.

    work [STEPS]    Answer a few more requests. Only the engine takes a number of steps.
    edit [NAME...]  Undo the earlier edits, and make these from `edits.py`.

Only the server has these:

    load, rest      Start or stop a steady stream of requests.
    queue           Answer requests one at a time, and give the engine's count of each kind of step.
"""

import sys
from collections.abc import Callable


def obey(pid: int, commands: dict[str, Callable[..., object]]) -> None:
    print("ready", pid, flush=True)
    for line in sys.stdin:
        name, *arguments = line.split() or ["work"]
        print("done", commands[name](*arguments) or "", flush=True)
