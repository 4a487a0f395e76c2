"""Makes arguments for a custom operator of torch_npu from its schema and a short recipe.

Most of the simulator's operators compute nothing, so arguments need only pass torch_npu's checks.
A recipe is a line such as `npu.npu_ffn.default rank=2 dtype=float16 weight1=int8:8x8`. Each word
sets a field of `Style`, or gives one parameter as `dtype:shape` or as a Python literal.
"""

import ast
import dataclasses
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import torch_npu  # noqa: F401

RECIPES = Path(__file__).with_name("calls.txt")
INDICES = re.compile(
    r"index|indices|idx|_ids|slot|table|_lens?\b|group_list|positions|target|label"
)
STRINGS = {"activation": "gelu", "dim": "name"}


@dataclasses.dataclass(frozen=True)
class Style:
    """What a parameter gets if the recipe does not name it."""

    rank: int = 2
    size: int = 8
    dtype: str = "float16"
    index_dtype: str = "int32"
    index_rank: int = 1
    integer: int = 1
    integers: int = 2
    #: Whether optional tensors are passed.
    optionals: bool = False


def operator_names() -> list[str]:
    """Every overload in torch_npu's two namespaces."""
    schemas = torch._C._jit_get_all_schemas()
    names = (f"{it.name.replace('::', '.')}.{it.overload_name or 'default'}" for it in schemas)
    return sorted(name for name in names if name.startswith(("npu.", "atb.")))


def ones(dtype: str, shape: list[int]) -> torch.Tensor:
    return torch.ones(shape, dtype=getattr(torch, dtype)).npu()


@dataclasses.dataclass
class Call:
    name: str
    style: Style
    named: dict[str, str]

    @classmethod
    def parse(cls, line: str) -> "Call":
        name, *words = line.split()
        named = dict(word.split("=", 1) for word in words)
        fields = {field.name: field.type for field in dataclasses.fields(Style)}
        style = {key: named.pop(key) for key in fields.keys() & named.keys()}
        typed = {
            key: it if fields[key] is str else ast.literal_eval(it) for key, it in style.items()
        }
        return cls(name, Style(**typed), named)

    def __str__(self) -> str:
        changed = dataclasses.asdict(self.style).items() - dataclasses.asdict(Style()).items()
        words = (f"{key}={value}" for key, value in [*sorted(changed), *self.named.items()])
        return " ".join([self.name, *words])

    @property
    def operator(self) -> Any:
        namespace, name, overload = self.name.split(".")
        return getattr(getattr(getattr(torch.ops, namespace), name), overload)

    def arguments(self) -> dict[str, Any]:
        made = {}
        for parameter in self.operator._schema.arguments:
            kind = str(parameter.real_type)
            inner = kind.removeprefix("Optional[").removesuffix("]") if "Optional" in kind else kind
            if parameter.name in self.named:
                made[parameter.name] = self._named(self.named[parameter.name], inner)
            elif parameter.name == "out" and "List" in kind:
                made["out"] = [
                    self._tensors("out", "Tensor") for _ in self.operator._schema.returns
                ]
            elif "Tensor" in kind and (inner == kind or self.style.optionals):
                made[parameter.name] = self._tensors(parameter.name, inner)
            elif not parameter.has_default_value():
                plain = self._plain(parameter.name, kind, parameter.N) if inner == kind else None
                made[parameter.name] = plain
        return made

    def _named(self, text: str, kind: str) -> Any:
        if match := re.fullmatch(r"(\w+):([\dx]+)", text):
            tensor = ones(match[1], [int(size) for size in match[2].split("x")])
            return [tensor] if "List" in kind else tensor
        return ast.literal_eval(text)

    def _tensors(self, name: str, kind: str) -> Any:
        style = self.style
        if name in ("finished", "x_active_mask"):
            tensor = ones("bool", [style.size])
        elif INDICES.search(name):
            tensor = ones(style.index_dtype, [style.size] * style.index_rank)
        else:
            tensor = ones(style.dtype, [style.size] * style.rank)
        return [tensor] if "List" in kind else tensor

    def _plain(self, name: str, kind: str, length: int | None) -> Any:
        if kind == "str":
            layout = {3: "BSH", 4: "BNSD"}.get(self.style.rank, "TND")
            return layout if "layout" in name else STRINGS.get(name, "group")
        if kind == "List[bool]":
            return [True] * (length or 3)
        if kind.startswith("List"):
            return [self.style.integer] * (length or self.style.integers)
        plain = {"float": 0.5, "number": 0.5, "bool": True, "ScalarType": torch.float32}
        return plain.get(kind, self.style.integer)


def recipes() -> Iterator[Call]:
    lines = RECIPES.read_text().splitlines()
    return (Call.parse(line) for line in lines if line and not line.startswith("#"))
