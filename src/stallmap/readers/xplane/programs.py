"""The FLOPs and bytes of a compiled program's instructions. Only a TPU records them itself."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

import msgspec
from google.protobuf.message import DecodeError  # type: ignore[import-untyped,unused-ignore]

from stallmap.readers.work.cost import Cost, shapes_text
from stallmap.readers.xplane.lines import whole
from stallmap.readers.xplane.planes import Plane, text
from stallmap.readers.xplane.schema import message

_PROGRAM_ID = re.compile(rb"\((-?\d+)\)$")
# By their numbers in XLA's `PrimitiveType`. All the others take a byte or less.
_WIDTHS = {3: 2, 4: 4, 5: 8, 7: 2, 8: 4, 9: 8, 10: 2, 11: 4, 12: 8, 15: 8, 16: 2, 18: 16}
_PRECISIONS = {2: "int8", 10: "fp16", 11: "fp32", 12: "fp64", 16: "bf16", 32: "fp4"}
_PRECISIONS |= dict.fromkeys((19, 20, 23, 24, 25, 28, 29), "fp8")
_COLLECTIVE = re.compile(rb"all-|reduce-scatter|collective-")
_CONTRACTED = re.compile(rb'"lhs_contracting_dimensions"\s*:\s*(\[[^\]]*\])')
_FREE = {b"parameter", b"constant", b"bitcast", b"tuple", b"get-tuple-element", b"broadcast"}
_DEEPEST = 8


class Instruction(NamedTuple):
    cost: Cost | None = None
    scope: str | None = None
    collective: str | None = None
    message_bytes: int | None = None


class Programs:
    """Those of the metadata plane. Each is decoded when one of its instructions is asked for."""

    def __init__(self) -> None:
        self._programs: dict[int | None, _Program] = {}

    def add(self, plane: Plane) -> None:
        for kind in plane.kinds.values():
            match, content = (
                _PROGRAM_ID.search(kind.name),
                plane.values(kind.stats).get("Hlo Proto"),
            )
            if match and isinstance(content, bytes):
                self._programs[whole(match[1])] = _Program(content)

    def instruction(self, program: int, name: str) -> Instruction:
        with suppress(LookupError, ValueError, ArithmeticError, DecodeError, msgspec.DecodeError):
            return self._programs[program].describe(name.encode())
        return Instruction()


class _Program:
    def __init__(self, content: bytes) -> None:
        self._content = content

    @cached_property
    def _computations(self) -> dict[int, dict[int, Any]]:
        content, self._content = self._content, b""  # so that a damaged one is tried once
        module = message("Program").FromString(content).module
        found = {own.id: {i.id: i for i in own.instructions} for own in module.computations}
        for call in (i for own in found.values() for i in own.values() if i.target):
            if call.HasField("new_config"):  # Newer programs can keep each distinct one once.
                call.config = call.new_config.text or b"".join(
                    module.configs[call.new_config.position :][:1]
                )
        return found

    @cached_property
    def _named(self) -> dict[bytes, tuple[Any, dict[int, Any]]]:
        return {i.name: (i, own) for own in self._computations.values() for i in own.values()}

    def describe(self, name: bytes) -> Instruction:
        instruction, neighbours = self._named[name]
        scope = text(instruction.origin.scope) or None
        operands = [neighbours[operand].shape for operand in instruction.operands]
        read, result = sum(map(_bytes, operands)), instruction.shape
        if _COLLECTIVE.match(instruction.opcode):
            # The result of a start holds its operands too.
            gathered = _bytes(result) - read * instruction.opcode.endswith(b"-start")
            size = gathered if instruction.opcode.startswith(b"all-gather") else read
            return Instruction(
                None, scope, text(instruction.opcode), size if size < 2**62 else None
            )
        if instruction.target:  # The rest of a library's result is its workspace.
            result = next(_arrays(result))
        moved, elements = read + _bytes(result), _elements(result)
        inner = list(self._inside(instruction, neighbours, _DEEPEST))
        if products := [cost for own in inner if (cost := _product(*own))]:
            flops = [cost.flops for cost in products]
            total = None if None in flops else sum(filter(None, flops))
            return Instruction(
                products[0]._replace(flops=total, bytes=moved, elements=elements), scope
            )
        if instruction.target or instruction.opcode in (b"while", b"conditional", b"call"):
            return Instruction(None, scope)
        # A slice or gather touches only a part of its operand.
        partial = any(re.search(rb"slice|gather|scatter", own.opcode) for own, _ in inner)
        flops_each = sum(own.opcode not in _FREE for own, _ in inner)
        shapes = shapes_text(array.dims for array in list(_arrays(result))[:4])
        precision = _PRECISIONS.get(next(_arrays(result)).type)
        cost = Cost("fused", precision, elements * flops_each, None if partial else moved, elements)
        return Instruction(cost._replace(shapes=shapes), scope)

    def _inside(self, instruction: Any, neighbours: dict[int, Any], depth: int) -> Iterator[Any]:
        """The instruction, or all that were fused into it, each with its computation's others."""
        if instruction.opcode != b"fusion" or not depth:
            yield instruction, neighbours
            return
        fused = self._computations[instruction.called[0]]
        for own in fused.values():
            yield from self._inside(own, fused, depth - 1)


def _product(instruction: Any, neighbours: dict[int, Any]) -> Cost | None:
    """For a matrix product, convolution or attention, which may be a call of a library."""
    opcode, target = instruction.opcode, instruction.target
    is_dot = opcode == b"dot" or target.startswith(b"__cublas")
    is_attention = b"fmha" in target
    if not (is_dot or is_attention or opcode == b"convolution" or b"$conv" in target):
        return None
    a, b = (neighbours[operand].shape for operand in instruction.operands[:2])
    result = next(_arrays(instruction.shape))
    precision, shapes = _PRECISIONS.get(a.type), shapes_text([a.dims, b.dims])
    if is_attention:
        return Cost("attention", precision, shapes=shapes)
    if is_dot:
        stated = _CONTRACTED.search(instruction.config) if target else None
        axes = msgspec.json.decode(stated[1], type=list[int], strict=False) if stated else None
        axes = axes or list(instruction.dot.contracted)
        flops = 2 * _elements(result) * math.prod(a.dims[axis] for axis in axes)
        return Cost("matmul", precision, flops if axes or not target else None, shapes=shapes)
    # A library's gradients have the axes of the forward convolution, and cost what it does.
    y, w = (
        (a, b)
        if b"BackwardInput" in target
        else (b, result)
        if b"BackwardFilter" in target
        else (result, b)
    )
    flops = 2 * _elements(y) * _elements(w) // w.dims[instruction.convolution.kernel_output]
    zeros = math.prod(side.base_dilation or 1 for side in instruction.window.sides)
    return Cost("convolution", precision, flops // zeros, shapes=shapes)


def _arrays(shape: Any) -> Iterator[Any]:
    if not shape.members:
        yield shape
    for member in shape.members:
        yield from _arrays(member)


def _elements(shape: Any) -> int:
    return sum(math.prod(array.dims) for array in _arrays(shape))


def _bytes(shape: Any) -> int:
    return sum(math.prod(array.dims) * _WIDTHS.get(array.type, 1) for array in _arrays(shape))
