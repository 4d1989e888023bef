"""As much of the Protocol Buffers encoding as the device plugin API needs: numbers, text and messages."""

from collections import defaultdict

_NUMBER, _SIZED = 0, 2


def encode(*fields: tuple[int, int | str | bytes]) -> bytes:
    """From pairs of a field's number and its value. A nested message is given as bytes."""
    out = b""
    for number, value in fields:
        if isinstance(value, int):
            out += _varint(number << 3 | _NUMBER) + _varint(value)
        else:
            raw = value.encode() if isinstance(value, str) else value
            out += _varint(number << 3 | _SIZED) + _varint(len(raw)) + raw
    return out


def decode(message: bytes) -> dict[int, list]:
    """Each field's values, by its number. A field that was left out has none."""
    fields, at = defaultdict(list), 0
    while at < len(message):
        tag, at = _read_varint(message, at)
        value, at = _read_varint(message, at)
        assert tag & 7 in (_NUMBER, _SIZED)
        if tag & 7 == _SIZED:
            value, at = message[at : at + value], at + value
        fields[tag >> 3].append(value)
    return fields


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _read_varint(message: bytes, at: int) -> tuple[int, int]:
    if message[at] < 128:
        return message[at], at + 1
    rest, end = _read_varint(message, at + 1)
    return message[at] & 127 | rest << 7, end
