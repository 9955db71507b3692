"""Protocol buffers, as far as Bazel's logs and cache entries and TensorFlow's kernels and descriptors need them."""

from collections import defaultdict
from collections.abc import Iterator
from io import SEEK_CUR, BytesIO
from typing import IO

_VARINT, _DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}


def fields(message: bytes) -> defaultdict[int, list[bytes]]:
    """The values of each string, message or varint field, as bytes, by its number. Raises ValueError for no message."""
    stream, found = BytesIO(message), defaultdict(list)
    while stream.tell() < len(message):
        number, kind = divmod(_varint(stream), 8)
        if kind == _DELIMITED:
            found[number].append(_exactly(stream, _varint(stream)))
        elif kind == _VARINT:
            found[number].append(_varint(stream).to_bytes(9, "little"))
        elif kind in _FIXED_SIZES:
            _exactly(stream, _FIXED_SIZES[kind])
        else:
            raise ValueError(f"unknown wire type {kind}")
    return found


def messages(log: bytes) -> Iterator[bytes]:
    """Yield the messages of a file in which each one follows its length."""
    stream = BytesIO(log)
    while stream.tell() < len(log):
        yield _exactly(stream, _varint(stream))


def message_at(file: IO[bytes], start: int) -> bytes:
    """Return the message of strings, messages and varints that starts at this offset and is followed by a NUL."""
    file.seek(start)
    while tag := _varint(file):
        value = _varint(file)
        if tag % 8 == _DELIMITED:
            file.seek(value, SEEK_CUR)
    size = file.tell() - 1 - start
    file.seek(start)
    return _exactly(file, size)


def delimited(number: int, value: bytes) -> bytes:
    """Return a string or message field as it is serialized."""
    return _serialized_varint(number * 8 + _DELIMITED) + _serialized_varint(len(value)) + value


def _serialized_varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _serialized_varint(value >> 7)


def _varint(stream: IO[bytes]) -> int:
    value = 0
    for shift in range(0, 70, 7):
        (byte,) = _exactly(stream, 1)
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value
    raise ValueError("a number is too long")


def _exactly(stream: IO[bytes], size: int) -> bytes:
    if size >> 31 or len(data := stream.read(size)) < size:
        raise ValueError("it is cut short")
    return data
