"""The members of a static library that register something with TensorFlow.

Nothing refers to them, so a linker leaves them out. Taking the whole archive would also take members that do not link.
"""

import re
from collections.abc import Iterator

THIN_ARCHIVE = b"!<thin>\n"
"""The start of an archive that only names its members."""

_ARCHIVE = b"!<arch>\n"
_HEADER = re.compile(rb"(.{16}).{32}(\d[\d ]{9})`\n", re.DOTALL)
_INDEXES = (b"/", b"//", b"/SYM64/")
_REGISTERS = re.compile(
    rb"_ZNK?(10tensorflow|3tsl)\w{0,200}?(Regist(er|rar|ration)|OpDefBuilder)|TF_Register(KernelBuilder|OpDefinition)"
)
_RUNS_AT_LOAD = re.compile(rb"\.init_array|\.ctors|__mod_init_func|__init_offsets|llvm\.global_ctors")


def registrars(archive: bytes) -> list[bytes]:
    return [member for member in _members(archive) if _RUNS_AT_LOAD.search(member) and _REGISTERS.search(member)]


def _members(archive: bytes) -> Iterator[bytes]:
    """The members of an archive in GNU's or BSD's format. Reporting a damaged one is left to the linker."""
    position = len(_ARCHIVE)
    while archive.startswith(_ARCHIVE) and (header := _HEADER.match(archive, position)):
        name, size = header[1].rstrip(), int(header[2].split()[0])
        position = header.end() + size + size % 2
        # BSD puts a long name before the content.
        long_name = re.fullmatch(rb"#1/(\d+)", name)
        if name not in _INDEXES:
            yield archive[header.end() + (int(long_name[1]) if long_name else 0) : header.end() + size]
