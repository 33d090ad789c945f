"""One line of JSON, decoded. Python writes NaN and Infinity, which only its own decoder reads."""

import json
from typing import Any

import msgspec
from msgspec import Raw

LINE = "\0line"  # the column that carries each row as it was written

_VALUES = msgspec.json.Decoder(dict[str, Any])
_MEMBERS = msgspec.json.Decoder(dict[str, Raw])


def values_of(line: bytes, decoder: msgspec.json.Decoder = _VALUES) -> dict[str, Any]:
    try:
        return decoder.decode(line)
    except msgspec.DecodeError:
        return msgspec.convert(json.loads(line), decoder.type)


def members_of(line: bytes) -> dict[str, Raw]:
    """Each value stays text, so no digit of it changes."""
    try:
        return _MEMBERS.decode(line)
    except msgspec.DecodeError:
        row = json.loads(line, parse_float=Raw, parse_constant=Raw)
        return {name: Raw(msgspec.json.encode(value)) for name, value in row.items()}
