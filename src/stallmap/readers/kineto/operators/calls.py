"""Keep the arguments of the operators that have a formula. Workers run this."""

import re
from array import array
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from stallmap.readers.kineto.operators.formulas import WITH_VALUES, formula_of
from stallmap.readers.kineto.operators.tensors import Call
from stallmap.readers.kineto.schema import Complete

CONVOLUTION_NODE = re.compile(r"\w*Convolution\w*Backward\d?")
"""Autograd's node, whose argument has the shape of the convolution's result."""
_BETWEEN = b"\0"
"""No JSON text holds it."""


def is_wanted(name: str) -> bool:
    return bool(formula_of(name) or CONVOLUTION_NODE.fullmatch(name))


@dataclass
class Calls:
    """The events at `rows` made the calls that `codes` number."""

    known: dict[tuple[str, bytes], int] = field(default_factory=dict)
    rows: "array[int]" = field(default_factory=partial(array, "q"))
    codes: "array[int]" = field(default_factory=partial(array, "q"))
    sequence_numbers: dict[int, int] = field(default_factory=dict)
    """By row, for convolutions and their nodes. It ties the two together."""

    def add(self, events: list[tuple[int, Complete[Any]]]) -> None:
        """Each with its row."""
        known, join, codes = self.known, _BETWEEN.join, []
        for row, event in events:
            name, args = event.name, event.args
            values = args.values if name in WITH_VALUES else b""
            key = (
                name,
                join((args.dims, args.types, args.strides, values, args.flops, args.gigabytes)),
            )
            codes.append(known.setdefault(key, len(known)))
            if "onvolution" in name and not args.values:
                self.sequence_numbers[row] = args.sequence_number
        self.rows.extend([row for row, _ in events])
        self.codes.extend(codes)

    def distinct(self) -> list[Call]:
        """In the order of their codes."""
        return [Call(name, *texts.split(_BETWEEN)) for name, texts in self.known]

    def extend(self, later: "Calls", first_row: int) -> None:
        import numpy as np  # workers never get here

        codes = [self.known.setdefault(key, len(self.known)) for key in later.known]
        self.rows.frombytes((np.asarray(later.rows) + first_row).tobytes())
        self.codes.frombytes(np.array(codes, np.int64)[np.asarray(later.codes)].tobytes())
        self.sequence_numbers |= {first_row + row: n for row, n in later.sequence_numbers.items()}
