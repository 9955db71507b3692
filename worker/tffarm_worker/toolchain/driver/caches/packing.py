"""The format of a cached result, and of a message between the driver and the worker: some JSON, and named bytes."""

import json
import struct
from collections.abc import Mapping
from typing import Any

LENGTH = struct.Struct("!I")


def pack(value: object, parts: Mapping[str, bytes]) -> bytes:
    contents = json.dumps([value, {name: len(data) for name, data in parts.items()}]).encode()
    return b"".join([LENGTH.pack(len(contents)), contents, *parts.values()])


def unpack(data: bytes) -> tuple[Any, dict[str, bytes]]:
    offset = LENGTH.size + LENGTH.unpack_from(data)[0]
    value, sizes = json.loads(data[LENGTH.size : offset])
    parts = {}
    for name, size in sizes.items():
        if not 0 <= size <= len(data) - offset:
            raise ValueError(f"{name} passes the end of its message")
        parts[name], offset = data[offset : offset + size], offset + size
    return value, parts
