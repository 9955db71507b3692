"""Finding the members of a static library that register something with TensorFlow.

Nothing refers to them, so a linker leaves them out. Taking the whole archive would also take members that do not link.
"""

import re
from collections import defaultdict
from collections.abc import Iterator

from tffarm_worker.compile.object_symbols import read_symbols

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
    """Return the members that run at load, and register something themselves or through other members."""
    members = list(members_of(archive))
    reaching = {number for number, member in enumerate(members) if _REGISTERS.search(member)}
    symbols = list(map(read_symbols, members)) if reaching else []
    callers = defaultdict(list)
    for number, own in enumerate(symbols):
        for name in own.undefined:
            callers[name].append(number)
    waiting = list(reaching)
    while waiting:
        defined = symbols[waiting.pop()].strong
        found = {caller for name in defined for caller in callers[name] if "main" not in symbols[caller].strong}
        waiting += found - reaching
        reaching |= found
    return [members[number] for number in sorted(reaching) if _RUNS_AT_LOAD.search(members[number])]


def members_of(archive: bytes) -> Iterator[bytes]:
    """Yield the members of an archive in GNU's or BSD's format. Reporting a damaged one is left to the linker."""
    position = len(_ARCHIVE)
    while archive.startswith(_ARCHIVE) and (header := _HEADER.match(archive, position)):
        name, size = header[1].rstrip(), int(header[2].split()[0])
        position = header.end() + size + size % 2
        # BSD puts a long name before the content.
        long_name = re.fullmatch(rb"#1/(\d+)", name)
        if name not in _INDEXES:
            yield archive[header.end() + (int(long_name[1]) if long_name else 0) : header.end() + size]
