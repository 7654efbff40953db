"""What a kernel's name says about its work, and about the arithmetic that it uses."""

import re
from functools import lru_cache
from typing import NamedTuple

import polars as pl

from stallmap.model.columns import Texts

_LONGEST = 2000


def _patterns(*rows: tuple[str, str]) -> list[tuple[str, re.Pattern[str]]]:
    return [(meaning, re.compile(pattern)) for meaning, pattern in rows]


# In both lists the first match wins. Compilers name a kernel after all that they fused into it.
_SORTS = _patterns(
    ("matrix", r"^triton_tem_"),
    ("fused", r"^triton_|^(?:loop|input|wrapped)_\w+"),
    ("copy", r"direct_copy_kernel|_copy_kernel_cuda|copy_device_to_device|^Memcpy ?D(?:to|2)D"),
    ("copy", r"^copy(?:-done|-start)?(?:\.\d+)?$"),
    ("elementwise", r"(?<!index_)(?<!gather_)elementwise_kernel<|fused_dropout_kernel|EigenMeta"),
    ("softmax", r"(?i)soft_?max_?(?:warp|forward|backward)"),
    ("other", r"reshape_and_cache|nchwToNhwc|nhwcToNchw"),
    ("attention", r"(?i)flash|fmha|attn_(?:fwd|bwd)|paged_attention"),
    ("matrix", r"(?i)(?<!fb)gemm|gemv|nvjet|^Cijk_|^bmm_|matmul|cudnn_\w*\d+x\d+|[hs]\d{3,5}cudnn"),
    ("matrix", r"convolve|[dw]grad|fprop|winograd|fft[123]d_[rc]2[rc]|conv[123]d|conv_depthwise"),
)
_PRECISIONS = _patterns(
    ("fp8", r"(?i)e4m3|e5m2|fp8|nvjet_(?:sm\d+_)?[qr]{2}|^Cijk_\w{9}_(?:F8|B8)"),
    ("fp4", r"(?i)e2m1"),
    ("tf32", r"tf32|tfloat32|^Cijk_\w{9}_S_MX_"),
    ("bf16", r"(?i:bf16|bfloat16)|nvjet_(?:sm\d+_)?ts[st]|^Cijk_\w{9}_B(?:B|_B|SS|_SS)"),
    ("fp16", r"fp?16|half|Half|hgemm|h\d{3,5}(?:gemm|cudnn)|nvjet_(?:sm\d+_)?h|^Cijk_\w{9}_H"),
    ("int8", r"int8|_i8|_s8|[iu]8[iu]8"),
    ("fp64", r"dgemm|d884gemm|f64|double"),
    ("tf32", r"tensorop_s1688"),
    ("fp32", r"ffma|simt|sgemm|scudnn|dgrad_engine|[dw]grad(?:2d)?_alg|^Cijk_\w{9}_S_?B_"),
    ("fp32", r"^igemm_\w+_fp32|winograd\w+<float|fft[123]d_\w+<float"),
)
_MISALIGNED = re.compile(r"_align([12])(?!\d)")


class KernelName(NamedTuple):
    sort: str
    """matrix, attention, softmax, elementwise, copy, fused or other."""
    precision: str | None = None
    """Of a matrix product or convolution. `fp32` is without tensor cores."""
    misaligned: bool = False


_SCHEMA = pl.Schema(
    {"sort": pl.Categorical(), "precision": pl.Categorical(), "misaligned": pl.Boolean()}
)


@lru_cache(maxsize=4096)
def read_name(name: str) -> KernelName:
    name = name[:_LONGEST]
    sort = next((sort for sort, pattern in _SORTS if pattern.search(name)), "other")
    if sort != "matrix":
        return KernelName(sort)
    precision = next((found for found, pattern in _PRECISIONS if pattern.search(name)), None)
    aligned_to = _MISALIGNED.search(name)
    slowed = {"tf32": "1", "bf16": "12", "fp16": "12"}.get(precision or "", "")
    return KernelName(sort, precision, bool(aligned_to and aligned_to[1] in slowed))


def read_names(names: pl.Series) -> pl.DataFrame:
    """A row of `KernelName` for each of the dictionary-encoded names."""
    distinct, position = Texts(names).dense()
    rows = [read_name(name or "") for name in distinct]
    return pl.DataFrame(rows, _SCHEMA, orient="row")[position]
