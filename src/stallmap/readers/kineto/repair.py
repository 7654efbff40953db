"""Read one event that the fast decoder refused: odd but valid, or not JSON at all.

The profiler pastes names and arguments into its output without escaping them.
"""

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import msgspec

from stallmap.readers.kineto.schema import PHASES, Args

Fields = dict[str, Any]

_KEY = r'"(?:ph|cat|name|pid|tid|ts|dur|args|id)"\s*:'
_EVENT_END = re.compile(
    rb'\}(?=[\s,]*+\{\s*%b|\s*,\s*\{\s*\}\s*\]|\s*\]\s*(?:,\s*"\w+"\s*:|\}?\s*\Z))' % _KEY.encode()
    + rb'|[,\s](?=\{\s*"ph"\s*:)'
)
_NAME_KEY = re.compile(r'"name"\s*:\s*"')
_NAME = re.compile(rf'{_NAME_KEY.pattern}(.*?)"(?=\s*,\s*{_KEY}|\s*\}}\s*\}}?\s*\Z)', re.DOTALL)
_SCALAR = re.compile(r'"([\w ]+)"\s*:\s*(-?\d[\d.eE+-]*|"[^"\\]*")(?=\s*[,}])')
_ARGS = re.compile(r'"args"\s*:\s*\{')
_ARG_TYPES = {field.encode_name: field.type for field in msgspec.structs.fields(Args)}
_FIRST_REACH = 1 << 11
_TOKEN = len("\\ud83d\\ude00")
"""An error this close to the end of the data may be a number, word or escape that is cut off."""
_LENIENT = json.JSONDecoder(strict=False, parse_float=Decimal)
_ENCODER = msgspec.json.Encoder(decimal_format="number")


@dataclass(frozen=True)
class Found:
    stop: int
    fields: Fields | None
    """None where nothing can be made of it."""
    repaired: bool = False


def next_event(data: bytes, start: int) -> Found | None:
    """The event at `start`, or None if the data ends first."""
    stop = _end_of_value(data, start)
    if stop is not None and stop > len(data):
        return None
    if stop is not None and data.startswith(b"{", start):
        raw = data[start:stop]
        with suppress(ValueError, ArithmeticError):
            return Found(stop, _LENIENT.decode(_text(raw)), repaired=not _is_json(raw))
    end = _EVENT_END.search(data, start)
    if end is None:
        return None
    return Found(end.end(), _picked_out(_text(data[start : end.end()])), repaired=True)


def encoded(fields: Fields) -> bytes:
    """An array of this one event, with its values in the types that the fast decoder takes."""
    phase, args = fields.get("ph"), fields.get("args")
    args = args if isinstance(args, dict) else {}
    if isinstance(phase, str) and phase not in PHASES and len(phase) == 1:
        return b'[{"ph":"?"}]'
    event: Fields = {"ph": _clean(str(phase))}
    for key in ("cat", "name", "pid", "tid"):
        if (value := fields.get(key)) is not None:
            is_id = (
                key.endswith("id") and isinstance(value, int | Decimal) and -(2**63) < value < 2**63
            )
            event[key] = int(value) if is_id else _clean(str(value))
    for key in ("ts", "dur"):
        with suppress(ArithmeticError):
            if (time := Decimal(str(fields.get(key)))).is_finite():
                event[key] = time
    if phase == "M":
        event["args"] = {"name": _clean(str(args.get("name", "")))}
    elif phase == "i":
        event["args"] = {_clean(key): n for key, n in args.items() if isinstance(n, int)}
    else:
        event["args"] = _typed(args)
    return _ENCODER.encode([event])


def _typed(args: Fields) -> Fields:
    typed = {}
    for key in args.keys() & _ARG_TYPES.keys():
        with suppress(ValueError, msgspec.MsgspecError):
            text = _ENCODER.encode(args[key])
            typed[key] = msgspec.json.decode(text, type=_ARG_TYPES[key], strict=False)
    return typed


def _end_of_value(data: bytes, start: int) -> int | None:
    """Where the JSON value ends: beyond the data if it is unfinished, and None if it is invalid."""
    reach = _FIRST_REACH
    while True:
        # In Latin-1 each byte is a character, so positions carry over.
        text = data[start : start + reach].decode("latin-1")
        try:
            return start + _LENIENT.raw_decode(text)[1]
        except json.JSONDecodeError as error:
            whole_token = error.pos <= len(text) - _TOKEN or "}" in text[error.pos :]
            if whole_token and not error.msg.startswith("Unterminated"):
                return None
        except (ValueError, ArithmeticError):  # a number with thousands of digits
            return None
        if start + reach >= len(data):
            return len(data) + 1
        reach *= 4


def _picked_out(text: str) -> Fields | None:
    """The fields of a malformed event, each found by its key."""
    key = _NAME_KEY.search(text)
    name = _NAME.match(text, key.start()) if key else None
    if name:
        text = f'{text[: name.start()]}"":0{text[name.end() :]}'
    if not text.startswith("{") or not text.endswith("}") or text.count('"ph"') != 1:
        return None
    args = _ARGS.search(text)
    inner = _scalars(text[args.end() :]) if args else {}
    fields = {**inner, **_scalars(text[: args.start()] if args else text), "args": inner}
    if name is None:
        return None if fields.get("ph") == "X" else fields
    fields["name"] = name[1]
    with suppress(ValueError):  # the name is intact if the damage lies elsewhere
        fields["name"] = _LENIENT.decode(f'"{name[1]}"')
    if fields.get("ph") == "M" and args and args.start() < name.start():
        fields["name"], inner["name"] = inner.get("name"), fields["name"]
    return fields


def _scalars(text: str) -> Fields:
    found: Fields = {}
    for key, value in _SCALAR.findall(text):
        with suppress(ValueError, ArithmeticError):
            found.setdefault(key, _LENIENT.decode(value))
    return found


def _text(raw: bytes) -> str:
    return raw.decode("utf-8", "replace")


def _clean(text: str) -> str:
    """Without half surrogate pairs, which an escape can name but UTF-8 cannot hold."""
    return text.encode("utf-8", "replace").decode()


def _is_json(raw: bytes) -> bool:
    try:
        json.loads(raw.decode())
    except ValueError:
        return False
    return True
