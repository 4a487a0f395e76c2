"""Runs a model, and plants a race on each output of each operator that it calls.

Usage: models.py MODULE.PROGRAM…, for programs under programs/; or models.py vllm ARGUMENT…, with
the arguments of tests/vllm/engine.py.
"""

import collections
import importlib
import sys
from pathlib import Path
from typing import Any

import torch
from planting import Planter, device_tensors, outputs
from torch.utils._python_dispatch import TorchDispatchMode

TESTS = Path(__file__).parents[2]
#: The first call with some shapes misses torch_npu's executor cache, and later ones may hit it.
CALLS_OF_EACH_FORM = 2


class Sweep(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self._planter = Planter()
        self._calls: collections.Counter[Any] = collections.Counter()
        self._planted = 0

    def __torch_dispatch__(
        self, operator: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if any(kind.__name__ == "DTensor" for kind in types):
            # It comes back here with the local tensors.
            return NotImplemented
        if operator.namespace == "c10d":
            # A collective works on a stream of its own, and has tests of its own.
            return operator(*args, **kwargs)
        if operator.namespace == "vllm":
            # These are Python functions that call other operators.
            with self:
                return operator._op_dk(torch._C.DispatchKey.PrivateUse1, *args, **kwargs)
        names = (parameter.name for parameter in operator._schema.arguments)
        arguments = dict(zip(names, args, strict=False)) | kwargs
        given = {name: device_tensors(value)[:1] for name, value in arguments.items()}
        form = (operator, *((name, it[0].dtype, it[0].dim()) for name, it in given.items() if it))
        self._calls[form] += 1
        if self._calls[form] > CALLS_OF_EACH_FORM or operator.is_view:
            return operator(*args, **kwargs)
        torch.npu.synchronize()
        result = operator(*args, **kwargs)
        self._planted += 1
        results = dict(outputs(operator._schema, arguments, result))
        self._planter.plant(f"{operator}/{self._planted}", results)
        return result


def run_programs(names: list[str]) -> None:
    sys.path.insert(0, str(TESTS / "e2e/programs"))
    modules = [(importlib.import_module(name.split(".")[0]), name.split(".")[1]) for name in names]
    programs = [getattr(module, function)() for module, function in modules]
    # A program sets itself up, yields, and then works.
    for program in programs:
        next(program)
    print("ready", flush=True)
    input()
    with Sweep():
        for program in programs:
            next(program, None)


def run_vllm(arguments: list[str]) -> None:
    sys.path.insert(0, str(TESTS / "vllm"))
    engine = importlib.import_module("engine")

    def work_once(_pid: int, commands: dict[str, Any]) -> None:
        print("ready", flush=True)
        input()
        with Sweep():
            commands["work"]()

    engine.control.obey = work_once
    sys.argv[1:] = arguments
    engine.main()


if __name__ == "__main__":
    if sys.argv[1] == "vllm":
        run_vllm(sys.argv[2:])
    else:
        run_programs(sys.argv[1:])
