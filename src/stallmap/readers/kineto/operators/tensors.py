"""An operator's arguments, as `record_shapes=True` writes them."""

import math
import re
from contextlib import suppress
from functools import lru_cache
from typing import Annotated, Any, NamedTuple

import msgspec

# Kernels name the type as ATen does, and shapes as C++ does.
_WIDTHS = {
    1: "byte char bool signedchar unsignedchar qint8 quint8",
    2: "half bfloat16 short shortint uint16 shortunsignedint",
    4: "float int uint32 unsignedint qint32 complexhalf complex<half>",
    8: "double long longint longlong uint64 longunsignedint complexfloat complex<float>",
    16: "complexdouble complex<double>",
}
_WIDTH = {name: width for width, names in _WIDTHS.items() for name in names.split()}
_PRECISIONS = {
    "double": "fp64",
    "float": "fp32",
    "half": "fp16",
    "bfloat16": "bf16",
    "float8": "fp8",
    "float4": "fp4",
    "signedchar": "int8",
}
_Size = Annotated[int, msgspec.Meta(ge=0)]
_SHAPES = msgspec.json.Decoder(list[list[_Size | list[Any]]]).decode
_STRIDES = msgspec.json.Decoder(list[list[int | list[Any]]]).decode
_TEXTS = msgspec.json.Decoder(list[str]).decode
_VALUE = re.compile(r"True|False|-?\d{1,18}")


@lru_cache(maxsize=256)
def element_type(dtype: str | None) -> tuple[int | None, str | None]:
    """Its width in bytes, and its precision if it is one that devices compute in."""
    name = (dtype or "").lower().replace("c10::", "").replace(" ", "")
    if name.startswith(("float8", "float4")):
        return 1, _PRECISIONS[name[:6]]
    return _WIDTH.get(name), _PRECISIONS.get(name)


class Call(NamedTuple):
    """An operator with the JSON text of its arguments. Many events share one."""

    name: str
    dims: bytes
    types: bytes
    strides: bytes
    values: bytes = b""
    flops: bytes = b""
    gigabytes: bytes = b""
    """Both as Inductor counted them."""


class Tensor(NamedTuple):
    dims: tuple[int, ...]
    strides: tuple[int, ...]
    """Empty where they were not recorded."""
    width: int
    precision: str | None

    @property
    def elements(self) -> int:
        return math.prod(self.dims)

    @property
    def bytes(self) -> int:
        """A dimension that was expanded is stored once."""
        steps = self.strides or [1] * len(self.dims)
        return self.width * math.prod(n for n, step in zip(self.dims, steps, strict=True) if step)


class Arguments:
    """By position in the operator's signature. A missing one raises `LookupError`."""

    def __init__(self, call: Call) -> None:
        self.call = call
        dims, strides, self._values = _SHAPES(call.dims), [], []
        with suppress(msgspec.DecodeError):
            strides = _STRIDES(call.strides)
        with suppress(msgspec.DecodeError):
            self._values = _TEXTS(call.values)
        self.tensors: dict[int, Tensor] = {}
        for index, (shape, dtype) in enumerate(zip(dims, _TEXTS(call.types), strict=False)):
            width, precision = element_type(dtype)
            # In 2021, numbers and flags had the types `Int`, `Double` and `Bool`.
            if width and not dtype.istitle() and list not in map(type, shape):
                own = strides[index] if index < len(strides) else []
                steps: Any = own if len(own) == len(shape) else ()
                self.tensors[index] = Tensor(tuple(shape), tuple(steps), width, precision)  # type: ignore[arg-type]

    def __getitem__(self, index: int) -> Tensor:
        return self.tensors[index]

    def numbers(self, index: int) -> list[int]:
        """A number, a flag or a list of them. Empty where the trace has no `Concrete Inputs`."""
        words = _VALUE.findall(self._values[index]) if index < len(self._values) else []
        return [int(word == "True") if word.isalpha() else int(word) for word in words]
