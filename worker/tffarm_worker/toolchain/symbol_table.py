"""Repairing a framework library whose symbol table lld refuses.

The linker of tensorflow-gpu 1.12 to 1.14 miscounted the local symbols of `.dynsym`. The loader never reads that count.
"""

import shutil
from contextlib import suppress
from functools import cache
from itertools import takewhile
from pathlib import Path

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection

from tffarm.targets.unpacked import UnpackedRelease
from tffarm_worker.context.tools import BuildTools

_SH_INFO_OFFSET = 44


def linkable_framework(tools: BuildTools, release: UnpackedRelease) -> Path:
    """Return the release's ELF framework library, or a copy with the right count."""
    correction = _correction(release.framework)
    if correction is None:
        return release.framework

    def make(folder: Path) -> None:
        offset, count = correction
        with shutil.copyfile(release.framework, folder / release.framework.name).open("r+b") as copy:
            copy.seek(offset)
            copy.write(count.to_bytes(4, "little"))

    return tools.derived("linkable", release, make) / release.framework.name


@cache
def _correction(library: Path) -> tuple[int, int] | None:
    """Return the count's offset in the file and its right value, or None if it is right already."""
    # The linker will say what is wrong with an upload's damaged table.
    with library.open("rb") as file, suppress(ELFError):
        elf = ELFFile(file)
        index = elf.get_section_index(".dynsym")
        symbols = None if index is None else elf.get_section(index)
        if index is None or not isinstance(symbols, SymbolTableSection):
            return None
        count = len(list(takewhile(lambda symbol: symbol["st_info"]["bind"] == "STB_LOCAL", symbols.iter_symbols())))
        offset = elf["e_shoff"] + index * elf["e_shentsize"] + _SH_INFO_OFFSET
        return (offset, count) if count > symbols["sh_info"] else None
    return None
