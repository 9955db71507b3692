"""Reading the descriptors of TensorFlow's own .proto files out of its libraries.

Most wheels lack those files, but the code that was generated from each holds its serialized FileDescriptorProto.
"""

import mmap
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from tffarm.farm.protobuf import delimited, fields, message_at
from tffarm.sources.protos import generated_from
from tffarm.targets.unpacked import UnpackedRelease

# The field numbers in descriptor.proto.
_FILE = 1
_NAME, _PACKAGE, _DEPENDENCY = 1, 2, 3


def descriptor_set(release: UnpackedRelease, names: Iterable[str]) -> bytes:
    """Return a FileDescriptorSet with those of these files that are the release's, and with all that they import."""
    found: dict[str, bytes | None] = {}
    waiting = sorted(names)
    while waiting:
        name = waiting.pop()
        if name not in found:
            found[name] = descriptor = _descriptor(release, name)
            waiting += [value.decode() for value in fields(descriptor or b"")[_DEPENDENCY]]
    return b"".join(delimited(_FILE, descriptor) for descriptor in found.values() if descriptor)


def _descriptor(release: UnpackedRelease, name: str) -> bytes | None:
    # The well-known types come with protoc. A file without a header could not be used, and is not worth the search.
    if name.startswith("google/protobuf/") or generated_from(name, ".h") not in _headers(release):
        return None
    return _find(release.framework, name) or _find(release.runtime, name)


@cache
def _headers(release: UnpackedRelease) -> frozenset[str]:
    return frozenset(str(path.relative_to(release.include_dir)) for path in release.include_dir.rglob("*.pb.h"))


def _find(library: Path, name: str) -> bytes | None:
    """Return the descriptor, which starts with the file's name and package and is ended by a C string's NUL."""
    start = delimited(_NAME, name.encode()) + delimited(_PACKAGE, b"")[:1]
    with library.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        offset = content.find(start)
        return message_at(file, offset) if offset >= 0 else None
