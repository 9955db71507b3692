"""A framework library that lld accepts.

The linker of tensorflow-gpu 1.12 to 1.14 miscounted the local symbols of `.dynsym`. The loader never reads that count.
"""

import shutil
from functools import cache
from itertools import takewhile
from pathlib import Path

from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection

from tffarm.targets.unpacked import UnpackedRelease
from tffarm_worker.context.build import BuildContext

_SH_INFO_OFFSET = 44


def linkable_framework(context: BuildContext, release: UnpackedRelease) -> Path:
    """The release's framework library, or a copy with the right count."""
    correction = None if context.plan.target.platform.is_macos else _correction(release.framework)
    if correction is None:
        return release.framework

    def make(folder: Path) -> None:
        offset, count = correction
        with shutil.copyfile(release.framework, folder / release.framework.name).open("r+b") as copy:
            copy.seek(offset)
            copy.write(count.to_bytes(4, "little"))

    return context.tools.once(f"linkable/{release.label}", make) / release.framework.name


@cache
def _correction(library: Path) -> tuple[int, int] | None:
    """Where in the file the count is and what it should be, if it is wrong."""
    with library.open("rb") as file:
        elf = ELFFile(file)
        index = elf.get_section_index(".dynsym")
        assert index is not None
        symbols = elf.get_section(index)
        assert isinstance(symbols, SymbolTableSection)
        count = len(list(takewhile(lambda symbol: symbol["st_info"]["bind"] == "STB_LOCAL", symbols.iter_symbols())))
        offset = elf["e_shoff"] + index * elf["e_shentsize"] + _SH_INFO_OFFSET
        return (offset, count) if count > symbols["sh_info"] else None
