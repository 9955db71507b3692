"""Finding the members of a static library that register something with TensorFlow.

Nothing refers to them, so a linker leaves them out. Taking the whole archive would also take members that do not link.
"""

import re
import struct
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from io import BytesIO

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection

THIN_ARCHIVE = b"!<thin>\n"
"""The start of an archive that only names its members."""

_ARCHIVE = b"!<arch>\n"
_HEADER = re.compile(rb"(.{16}).{32}(\d[\d ]{9})`\n", re.DOTALL)
_INDEXES = (b"/", b"//", b"/SYM64/")
_ELF64_SYMBOL, _STB_GLOBAL = "<IBxH16x", 1
_REGISTERS = re.compile(
    rb"_ZNK?(10tensorflow|3tsl)\w{0,200}?(Regist(er|rar|ration)|OpDefBuilder)|TF_Register(KernelBuilder|OpDefinition)"
)
_RUNS_AT_LOAD = re.compile(rb"\.init_array|\.ctors|__mod_init_func|__init_offsets|llvm\.global_ctors")


def registrars(archive: bytes) -> list[bytes]:
    """Return the members that run at load, and register something themselves or through other members."""
    members = list(_members(archive))
    reaching = {number for number, member in enumerate(members) if _REGISTERS.search(member)}
    symbols = list(map(_symbols, members)) if reaching else []
    callers = defaultdict(list)
    for number, (_, undefined) in enumerate(symbols):
        for name in undefined:
            callers[name].append(number)
    waiting = list(reaching)
    while waiting:
        defined, _ = symbols[waiting.pop()]
        found = {caller for name in defined for caller in callers[name] if b"main" not in symbols[caller][0]}
        waiting += found - reaching
        reaching |= found
    return [members[number] for number in sorted(reaching) if _RUNS_AT_LOAD.search(members[number])]


def _symbols(member: bytes) -> tuple[set[bytes], set[bytes]]:
    """Return the global symbols that an ELF object defines, and those that it needs. Any other member has none."""
    defined: set[bytes] = set()
    undefined: set[bytes] = set()
    with suppress(ELFError, struct.error):
        for table in ELFFile(BytesIO(member)).iter_sections("SHT_SYMTAB"):
            assert isinstance(table, SymbolTableSection)
            names = table.stringtable.data()
            for name_at, info, section in struct.iter_unpack(_ELF64_SYMBOL, table.data()):
                if info >> 4 == _STB_GLOBAL:
                    (defined if section else undefined).add(names[name_at : names.find(b"\0", name_at)])
    return defined, undefined


def _members(archive: bytes) -> Iterator[bytes]:
    """Yield the members of an archive in GNU's or BSD's format. Reporting a damaged one is left to the linker."""
    position = len(_ARCHIVE)
    while archive.startswith(_ARCHIVE) and (header := _HEADER.match(archive, position)):
        name, size = header[1].rstrip(), int(header[2].split()[0])
        position = header.end() + size + size % 2
        # BSD puts a long name before the content.
        long_name = re.fullmatch(rb"#1/(\d+)", name)
        if name not in _INDEXES:
            yield archive[header.end() + (int(long_name[1]) if long_name else 0) : header.end() + size]
