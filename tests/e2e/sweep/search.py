"""Searches for recipes for the operators that calls.txt lacks, and prints a line for each.

Run it as `cargo xtask exec -- python tests/e2e/sweep/search.py`, after a change of torch_npu or of
the simulator. It prints a recipe with optional tensors and one without, or else an error.
Arguments narrow the search: each is a recipe, whose named parameters are kept.
"""

import contextlib
import itertools
import os
import re
import signal
import sys
import tempfile
from collections.abc import Iterator

import torch
from calls import Call, Style, operator_names, recipes
from planting import outputs

SECONDS_FOR_AN_OPERATOR = 30


def styles(optionals: bool) -> Iterator[Style]:
    shapes = [(2, 8), (3, 8), (4, 8), (1, 8), (2, 64), (5, 2), (3, 32), (2, 4), (4, 16)]
    for integer, (index_dtype, index_rank), dtype, (rank, size) in itertools.product(
        [1, 0, 8, 2],
        [("int32", 1), ("int64", 2)],
        ["float16", "float32", "bfloat16", "int8"],
        shapes,
    ):
        integers = rank if integer == 8 else 2
        yield Style(rank, size, dtype, index_dtype, index_rank, integer, integers, optionals)


def search(start: Call, optionals: bool) -> str:
    error = ""
    for style in styles(optionals):
        call = Call(start.name, style, start.named)
        try:
            arguments = call.arguments()
            torch.npu.synchronize()
            result = call.operator(**arguments)
            busy = not torch.npu.current_stream().query()
            torch.npu.synchronize()
        except Exception as raised:
            error = error or re.sub(r"\s+", " ", str(raised))[:200]
            continue
        if busy and any(outputs(call.operator._schema, arguments, result)):
            return str(call)
        error = "it leaves no work on an output"
    return f"# {start.name}: {error}"


def main() -> None:
    os.environ.update(TASK_QUEUE_ENABLE="0", NPUSAN_SIM_MODE="at-sync")
    known = {call.name for call in recipes()}
    for start in map(Call.parse, sys.argv[1:] or sorted(set(operator_names()) - known)):
        schema = start.operator._schema
        has_optionals = any(re.match(r"Optional.*Tensor", str(it.type)) for it in schema.arguments)
        for optionals in [False, True][: 1 + has_optionals]:
            # Nonsense can crash torch_npu, so each search has a process of its own.
            if (child := os.fork()) == 0:
                signal.alarm(SECONDS_FOR_AN_OPERATOR)
                print(search(start, optionals), flush=True)
                os._exit(0)
            if status := os.waitpid(child, 0)[1]:
                print(f"# {start.name}: it ended with the status {status}", flush=True)


if __name__ == "__main__":
    # Some operators save their tensors in the present folder.
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        main()
