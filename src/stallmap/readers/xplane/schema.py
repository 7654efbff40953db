"""The messages of a profile, with only the fields that are read.

They are declared here and not generated, because generated code ties a package to some releases of
protobuf, and training environments pin their own. Text is declared as bytes, so that one name
that is not UTF-8 does not spoil a file. A map is a repeated message of key and value.
"""

from functools import cache
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory  # type: ignore[import-untyped,unused-ignore]

_MESSAGES = {
    "Plane": "2 name bytes, 3 lines *Line, 4 kinds *KindEntry, 5 keys *KeyEntry, 6 stats *Stat",
    "Line": "1 id int64, 2 name bytes, 3 timestamp_ns int64, 4 events *Event, 11 title bytes",
    "Event": "1 kind int64, 2 offset_ps int64, 3 duration_ps int64, 4 stats *Stat, 5 count int64",
    "Stat": "1 key int64, 2 real double, 3 unsigned uint64, 4 signed int64, 5 text bytes, "
    "6 blob bytes, 7 reference uint64",
    "KindEntry": "1 id int64, 2 value Kind",
    "Kind": "2 name bytes, 4 title bytes, 5 stats *Stat",
    "KeyEntry": "1 id int64, 2 value Key",
    "Key": "2 name bytes",
    # A compiled program, from XLA's hlo.proto and xla_data.proto.
    "Program": "1 module Module",
    "Module": "3 computations *Computation, 22 configs *bytes",
    "Computation": "2 instructions *Instruction, 5 id int64",
    "Instruction": "1 name bytes, 2 opcode bytes, 3 shape Shape, 7 origin Origin, "
    "15 window Window, 16 convolution ConvolutionAxes, 28 target bytes, 30 dot DotAxes, "
    "35 id int64, 36 operands *int64, 38 called *int64, 43 config bytes, 99 new_config Config",
    "Config": "1 text bytes, 2 position int64",
    "Shape": "2 type int32, 3 dims *int64, 4 members *Shape",
    "Origin": "2 scope bytes",
    "Window": "1 sides *WindowSide",
    "WindowSide": "6 base_dilation int64",
    "ConvolutionAxes": "4 kernel_output int64",
    "DotAxes": "1 contracted *int64",
}


@cache
def message(name: str) -> Any:
    """The class of a message."""
    return message_factory.GetMessageClass(_pool().FindMessageTypeByName(name))


@cache
def _pool() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="stallmap.proto")
    for name, fields in _MESSAGES.items():
        declared = file.message_type.add(name=name)
        for number, field_name, kind in map(str.split, fields.split(", ")):
            field = declared.field.add(name=field_name, number=int(number))
            field.label = field.LABEL_REPEATED if kind[0] == "*" else field.LABEL_OPTIONAL
            if (kind := kind.lstrip("*")) in _MESSAGES:
                field.type, field.type_name = field.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = field.Type.Value(f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return pool
