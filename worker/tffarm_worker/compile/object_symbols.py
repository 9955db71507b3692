"""The global symbols of an object file, in ELF or Mach-O."""

import struct
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from io import BytesIO

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection

from tffarm.linkcheck.formats import macho

_ELF64_SYMBOL = "<IBxH16x"
_STB_LOCAL, _STB_GLOBAL = 0, 1
_SHN_COMMON = 0xFFF2
_MACH_HEADER_SIZE = 32
_N_TYPE, _N_STAB, _N_WEAK_DEF = 0x0E, 0xE0, 0x80


@dataclass(frozen=True)
class ObjectSymbols:
    """The names are without Mach-O's leading underscore."""

    strong: set[str] = field(default_factory=set)
    """The definitions that no other object of a library may repeat."""
    weak: set[str] = field(default_factory=set)
    """The definitions of which the linker keeps any one, such as those of inline functions and templates."""
    undefined: set[str] = field(default_factory=set)
    """The symbols that it cannot do without."""


def read_symbols(content: bytes) -> ObjectSymbols:
    """Return an object's symbols. Any other file has none, and reporting a damaged one is left to the linker."""
    symbols = ObjectSymbols()
    with suppress(ELFError, struct.error):
        for name, is_defined, is_weak in (_of_macho if content.startswith(macho.MAGIC_64) else _of_elf)(content):
            if is_defined:
                (symbols.weak if is_weak else symbols.strong).add(name)
            elif not is_weak:
                symbols.undefined.add(name)
    return symbols


def _of_elf(content: bytes) -> Iterator[tuple[str, bool, bool]]:
    for table in ELFFile(BytesIO(content)).iter_sections("SHT_SYMTAB"):
        assert isinstance(table, SymbolTableSection)
        names = table.stringtable.data()
        for name_at, info, section in struct.iter_unpack(_ELF64_SYMBOL, table.data()):
            if info >> 4 != _STB_LOCAL:
                yield _string(names, name_at), bool(section), info >> 4 != _STB_GLOBAL or section == _SHN_COMMON


def _of_macho(content: bytes) -> Iterator[tuple[str, bool, bool]]:
    position = _MACH_HEADER_SIZE
    for _ in range(struct.unpack_from("<16xI", content)[0]):
        command, size = struct.unpack_from("<II", content, position)
        if command == macho.Command.SYMTAB:
            start, count, names_at = struct.unpack_from("<8xIII", content, position)
            table = content[start : start + count * struct.calcsize(macho.NLIST)]
            for name_at, kind, description, value in struct.iter_unpack(macho.NLIST, table):
                if kind & macho.N_EXT and not kind & _N_STAB:
                    is_common = not kind & _N_TYPE and bool(value)
                    is_weak = is_common or bool(description & (_N_WEAK_DEF | macho.N_WEAK_REF))
                    name = _string(content, names_at + name_at).removeprefix("_")
                    yield name, is_common or bool(kind & _N_TYPE), is_weak
            return
        position += max(size, 8)


def _string(table: bytes, start: int) -> str:
    return table[start : table.find(b"\0", start)].decode("utf-8", "replace")
