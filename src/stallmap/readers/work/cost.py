"""The least that one call of an operator has to do."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

MATRIX = ("matmul", "convolution", "attention")
"""The families whose FLOPs are exact. Those of the others are estimates, and their bytes matter."""
LEAST_SMALL_GRID_NS = 20_000
"""A shorter kernel is mostly latency, however many multiprocessors it uses."""


class Cost(NamedTuple):
    family: str
    """One of `MATRIX`, or elementwise, copy, reduction, softmax, norm or fused."""
    precision: str | None
    flops: int | None = None
    bytes: int | None = None
    elements: int | None = None
    """Of the result."""
    aligned: bool | None = None
    """Whether the rows of a product's operands and result are multiples of 16 bytes."""
    shapes: str | None = None


def shapes_text(shapes: Iterable[Sequence[int]]) -> str:
    """`64×32, 32×8`."""
    return ", ".join("×".join(map(str, dims)) for dims in shapes if dims)
