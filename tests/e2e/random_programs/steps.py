"""What a random program is made of. Streams, events and tensors are numbers."""

from dataclasses import dataclass

COLUMNS = 32
ITEM_BYTES = 4


@dataclass(frozen=True)
class View:
    """Part of a tensor of float32 with `COLUMNS` columns."""

    tensor: int
    #: The items that it names, row by row. A broadcast names some more than once.
    items: tuple
    source: str


@dataclass(frozen=True)
class Step:
    """One line of a program."""

    action: str
    source: str
    stream: int | None = None
    #: The event, or the other stream.
    other: int | None = None
    #: The tensor that it makes, records or frees.
    tensor: int | None = None
    reads: tuple = ()
    writes: tuple = ()
