"""What each operator has to do. A multiply-add is two FLOPs, and a tensor is moved once.

Wrappers such as `linear` and `conv2d` are not listed, since they call one that is.
"""

import math
from collections.abc import Callable
from functools import partial
from itertools import zip_longest

import msgspec

from stallmap.readers.kineto.operators.tensors import Arguments, Call, Tensor
from stallmap.readers.work.cost import Cost, shapes_text

Formula = Callable[[Arguments], Cost]
_ALIGNMENT = 16
_SCALAR_TYPE_WIDTHS = {5: 2, 6: 4, 15: 2}
"""fp16, fp32 and bf16, by their numbers in ATen's `ScalarType`."""


def _product(args: Arguments, first: int = 0, result_type: int | None = None) -> Cost:
    a, b = args[first], args[first + 1]
    columns, width = b.dims[-1] if len(b.dims) > 1 else 1, a.width
    if result_type is not None:
        width = _SCALAR_TYPE_WIDTHS.get(next(iter(args.numbers(result_type)), 0), width)
    result = math.prod(a.dims[:-1]) * columns
    moved = a.bytes + b.bytes + result * width + (args[0].bytes if first else 0)
    rows = (_row_bytes(a), _row_bytes(b), columns * width)
    depth = a.dims[-1] * (2 if a.precision == "fp4" else 1)  # two values share a byte
    aligned = not any(row % _ALIGNMENT for row in rows)
    shapes = shapes_text([a.dims, b.dims])
    return Cost("matmul", a.precision, 2 * result * depth, moved, result, aligned, shapes)


def _row_bytes(matrix: Tensor) -> int:
    return matrix.width * max(matrix.strides[-2:] or matrix.dims[-1:])


def _convolution(args: Arguments) -> Cost:
    x, w = args[0], args[1]
    stride, padding, dilation, transposed, extra, groups = map(args.numbers, range(3, 9))
    if not transposed:
        return _unknown(args, "convolution", 2)
    y = [x.dims[0], w.dims[1] * groups[0] if transposed[0] else w.dims[0]]
    for axis, (side, kernel) in enumerate(zip(x.dims[2:], w.dims[2:], strict=True)):
        step, pad, gap = (values[axis % len(values)] for values in (stride, padding, dilation))
        reach = gap * (kernel - 1) + 1
        if transposed[0]:
            y.append((side - 1) * step - 2 * pad + reach + extra[axis % len(extra)])
        else:
            y.append((side + 2 * pad - reach) // step + 1)
    return convolution_cost(x, w, tuple(y), bool(transposed[0]))


def convolution_cost(
    x: Tensor, w: Tensor, y: tuple[int, ...], transposed: bool, passes: int = 1
) -> Cost:
    """Each gradient is a pass that costs what the forward one does."""
    result = math.prod(y)
    flops = 2 * (x.elements if transposed else result) * math.prod(w.dims[1:])
    moved = x.bytes + w.bytes + result * x.width
    shapes = shapes_text([x.dims, w.dims])
    return Cost("convolution", x.precision, passes * flops, passes * moved, result, shapes=shapes)


def _convolution_backward(args: Arguments) -> Cost:
    transposed, wanted = args.numbers(7), args.numbers(10)
    if not transposed or not wanted:
        return _unknown(args, "convolution", 3)
    return convolution_cost(args[1], args[2], args[0].dims, bool(transposed[0]), sum(wanted[:2]))


def _attention(args: Arguments, causal: int, backward: bool = False, heads: int = 1) -> Cost:
    """`heads` is their axis: PyTorch has batch, heads, sequence, and flash-attn swaps the last."""
    q, k, v = (args[backward + index] for index in range(3))
    shapes, masked = shapes_text([q.dims, k.dims]), args.numbers(causal)
    windowed = heads == 2 and any(n >= 0 for at in (1, 2) for n in args.numbers(causal + at))
    if not masked or windowed or len(q.dims) != 4:
        return Cost("attention", q.precision, shapes=shapes)
    queries, keys = q.dims[3 - heads], k.dims[3 - heads]
    depth = 3 * q.dims[3] + 2 * v.dims[3] if backward else q.dims[3] + v.dims[3]
    flops = 2 * math.prod(q.dims[:3]) * keys * depth // (2 if masked[0] and queries == keys else 1)
    result = math.prod(q.dims[:3]) * v.dims[3]
    moved = (q.bytes + k.bytes + v.bytes + result * q.width) * (1 + backward)
    return Cost("attention", q.precision, flops, moved, result, shapes=shapes)


def _unknown(args: Arguments, family: str, operands: int) -> Cost:
    """Its work depends on what is not recorded, such as the lengths of cached or packed keys."""
    tensors = list(args.tensors.values())[:operands]
    return Cost(family, tensors[0].precision, shapes=shapes_text(own.dims for own in tensors))


def _elementwise(args: Arguments, result_width: int | None = None) -> Cost:
    tensors = list(args.tensors.values())
    widest = max(tensors, key=lambda own: (bool(own.dims), own.width))
    sides = zip_longest(*(own.dims[::-1] for own in tensors), fillvalue=1)
    result = math.prod(max(side) if all(side) else 0 for side in sides)
    width = tensors[0].width if args.call.name.endswith("_") else result_width or widest.width
    moved = sum(own.bytes for own in tensors) + result * width
    shapes = shapes_text(own.dims for own in tensors)
    return Cost("elementwise", widest.precision, result, moved, result, shapes=shapes)


def _overwriting(args: Arguments, family: str) -> Cost:
    """It does not read its first argument."""
    cost = _elementwise(args)
    return cost._replace(family=family, bytes=(cost.bytes or 0) - args[0].bytes)


def _reduction(args: Arguments) -> Cost:
    x, axes = args[0], args.numbers(2 if args.call.name.endswith("norm") else 1)
    reduced = {axis % len(x.dims) for axis in axes if x.dims}
    result = math.prod(n for axis, n in enumerate(x.dims) if reduced and axis not in reduced)
    moved = x.bytes + result * x.width
    return Cost("reduction", x.precision, x.elements, moved, result, shapes=shapes_text([x.dims]))


def _passes(args: Arguments, family: str, passes: int) -> Cost:
    x = args[0]
    moved, shapes = passes * x.elements * x.width, shapes_text([x.dims])
    return Cost(family, x.precision, 5 * x.elements, moved, x.elements, shapes=shapes)


def _triton(args: Arguments) -> Cost:
    """Inductor's kernels take their results as arguments too."""
    tensors = list(args.tensors.values())
    largest = max(tensors, key=lambda own: own.elements)
    flops, gigabytes = (_stated(text) for text in (args.call.flops, args.call.gigabytes))
    moved = round(gigabytes * 1e9) or sum(own.bytes for own in tensors)
    family = "matmul" if flops or args.call.name.startswith("triton_tem") else "fused"
    shapes = shapes_text(own.dims for own in tensors[:4])
    return Cost(family, largest.precision, round(flops) or None, moved, shapes=shapes)


def _stated(text: bytes) -> float:
    return (msgspec.json.decode(text, type=float | None, strict=False) or 0) if text else 0


def _each(names: str, formula: Formula, suffixes: tuple[str, ...] = ("",)) -> dict[str, Formula]:
    full = (name if "::" in name else f"aten::{name}" for name in names.split())
    return {name + suffix: formula for name in full for suffix in suffixes}


def _fused_attention(name: str, causal: int, causal_backward: int) -> dict[str, Formula]:
    name = f"aten::_scaled_dot_product_{name}"
    return {
        name: partial(_attention, causal=causal),
        f"{name}_backward": partial(_attention, causal=causal_backward, backward=True),
    }


_IN_PLACE = ("", "_")
WITH_VALUES: dict[str, Formula] = {
    **_each("_scaled_mm", partial(_product, result_type=6)),
    **_each("convolution", _convolution),
    **_each("convolution_backward", _convolution_backward),
    **_fused_attention("flash_attention", 4, 11),
    **_fused_attention("efficient_attention", 6, 11),
    **_fused_attention("cudnn_attention", 6, 14),
    **_fused_attention("flash_attention_for_cpu", 4, 7),
    "flash_attn::_flash_attn_forward": partial(_attention, causal=5, heads=2),
    "flash_attn::_flash_attn_backward": partial(_attention, causal=11, backward=True, heads=2),
    **_each("sum mean amax amin argmax any all var std linalg_vector_norm", _reduction),
}
"""These need `Concrete Inputs`. In other operators those differ between calls, to no effect."""
_FORMULAS: dict[str, Formula] = {
    **WITH_VALUES,
    **_each("mm bmm mv _int_mm", _product),
    **_each("addmm baddbmm addmv _addmm_activation", partial(_product, first=1), _IN_PLACE),
    **_each("_grouped_mm _scaled_grouped_mm", partial(_unknown, family="matmul", operands=2)),
    **_each("cudnn_convolution_backward", partial(_unknown, family="convolution", operands=3)),
    **_each(
        "vllm::unified_attention vllm::unified_attention_with_output flash_attn_3::fwd "
        "flash_attn_3::bwd flash_attn::_flash_attn_varlen_forward "
        "flash_attn::_flash_attn_varlen_backward",
        partial(_unknown, family="attention", operands=2),
    ),
    **_each(
        "add sub rsub mul div neg abs pow sqrt rsqrt reciprocal exp log log1p erf sin cos tanh "
        "sigmoid gelu silu elu leaky_relu hardtanh hardswish hardsigmoid mish softplus threshold "
        "clamp clamp_min clamp_max maximum minimum addcmul addcdiv lerp where masked_fill "
        "native_dropout native_dropout_backward gelu_backward silu_backward elu_backward "
        "tanh_backward sigmoid_backward threshold_backward leaky_relu_backward hardtanh_backward "
        "hardswish_backward hardsigmoid_backward bitwise_and bitwise_or bitwise_not",
        _elementwise,
        _IN_PLACE,
    ),
    **_each("eq ne lt le gt ge isnan logical_not", partial(_elementwise, result_width=1)),
    **_each("fill_", partial(_overwriting, family="elementwise")),
    **_each("copy_", partial(_overwriting, family="copy")),
    **_each("_softmax _log_softmax", partial(_passes, family="softmax", passes=2)),
    **_each(
        "_softmax_backward_data _log_softmax_backward_data",
        partial(_passes, family="softmax", passes=3),
    ),
    **{
        f"aten::{name}{suffix}": partial(_passes, family="norm", passes=passes)
        for names, counts in (
            ("native_layer_norm native_group_norm _fused_rms_norm", (2, 3)),
            ("native_batch_norm cudnn_batch_norm miopen_batch_norm", (3, 5)),
        )
        for name in names.split()
        for suffix, passes in zip(("", "_backward"), counts, strict=True)
    },
}


def formula_of(name: str) -> Formula | None:
    return _triton if name.startswith("triton_") else _FORMULAS.get(name)


def cost_of(call: Call) -> Cost | None:
    """None for an operator that is not listed, or whose arguments do not fit its signature."""
    formula = formula_of(call.name)
    try:
        return formula(Arguments(call)) if formula else None
    except (LookupError, ValueError, TypeError, ArithmeticError, msgspec.DecodeError):
        return None
