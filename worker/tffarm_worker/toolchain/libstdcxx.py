"""Making an op need no newer libstdc++ than TensorFlow does, as manylinux compilers do.

The op links a stub that has only the symbols of the old library. What is newer comes from the static one.
"""

import re
from collections import defaultdict
from functools import cache
from pathlib import Path

from elftools.elf.elffile import ELFFile
from elftools.elf.gnuversions import GNUVerDefSection, GNUVerSymSection
from elftools.elf.sections import SymbolTableSection

from tffarm.linkcheck.binary import read_binary
from tffarm.targets.unpacked import UnpackedRelease
from tffarm_worker.context.sandboxes import Sandboxes
from tffarm_worker.context.tools import BuildTools
from tffarm_worker.toolchain.driver.config import Clang
from tffarm_worker.toolchain.driver.linker import stub_link_command

_SONAME = "libstdc++.so.6"

# These versions came with glibc 2.17, the oldest that the farm builds for.
_OLDEST = {"GLIBCXX": (3, 4, 19), "CXXABI": (1, 3, 7)}
_NUMBERS = re.compile(r"[0-9]{1,3}(\.[0-9]{1,3}){0,3}")
_HIDDEN_VERSION = 0x8000
_KINDS = {"STT_FUNC": (".text", "function"), "STT_TLS": ('.section .tbss,"awT",%nobits', "tls_object")}

# gcc 13's <iostream> refers to this only to demand a libstdc++ that sets up the streams itself. In an op,
# TensorFlow has done so already.
_STREAMS_MARKER = "_ZSt21ios_base_library_initv"


def prepare_libstdcxx(
    tools: BuildTools, sandboxes: Sandboxes, clang: Clang, target_prefix: Path, release: UnpackedRelease
) -> tuple[list[Path], list[Path]]:
    """Return the files to link, in order, for TensorFlow's old libstdc++, and those for the compiler's whole one."""
    whole, static = _libraries(target_prefix)
    floor = _floor(release.framework, release.runtime)

    def make(folder: Path) -> None:
        assembly, versions = _stub(whole, floor)
        marker = f".text\n.globl {_STREAMS_MARKER}\n.hidden {_STREAMS_MARKER}\n{_STREAMS_MARKER}: ret\n"
        with sandboxes.shell() as shell:
            shell.copy_into({"old.s": assembly, "old.map": versions, "marker.s": marker})
            shell.run_checked(stub_link_command(clang, _SONAME, "old.s", _SONAME, "old.map"))
            shell.run_checked([*clang.compile, "-Qunused-arguments", "-Wa,--noexecstack", "-c", "marker.s"])
            shell.copy_out({name: folder / name for name in (_SONAME, "marker.o")})

    label = "-".join(".".join(map(str, version)) for version in floor.values())
    folder = tools.once(f"libstdcxx/{target_prefix.name}-{label}", make)
    return [folder / "marker.o", folder / _SONAME, static], [whole]


@cache
def _libraries(prefix: Path) -> tuple[Path, Path]:
    """Return the compiler's shared libstdc++, and its static one."""
    shared = [*prefix.glob(f"*-gnu/lib/{_SONAME}"), *prefix.glob(f"lib/gcc/*/*/{_SONAME}")]
    return next(path for path in shared if path.exists()), next(prefix.glob("lib/gcc/*/*/libstdc++.a"))


@cache
def _floor(*libraries: Path) -> dict[str, tuple[int, ...]]:
    """Return the newest version of each family of libstdc++'s symbols that these libraries need."""
    floor: dict[str, tuple[int, ...]] = dict(_OLDEST)
    for path in libraries:
        with read_binary(path) as library:
            for family, version in map(_parse, library.versions_needed.get(_SONAME, ())):
                if family in floor:
                    floor[family] = max(floor[family], version)
    return floor


def _parse(name: str) -> tuple[str, tuple[int, ...]]:
    family, _, version = name.partition("_")
    return family, tuple(map(int, version.split("."))) if _NUMBERS.fullmatch(version) else ()


def _stub(library: Path, floor: dict[str, tuple[int, ...]]) -> tuple[str, str]:
    """Return assembly that defines the library's old symbols, and the version script that goes with it."""
    lines = []
    by_version = defaultdict(list)
    with library.open("rb") as file:
        elf = ELFFile(file)
        symbols, indexes, definitions = map(elf.get_section_by_name, (".dynsym", ".gnu.version", ".gnu.version_d"))
        assert isinstance(symbols, SymbolTableSection)
        assert isinstance(indexes, GNUVerSymSection)
        assert isinstance(definitions, GNUVerDefSection)
        names = {version["vd_ndx"]: next(entries).name for version, entries in definitions.iter_versions()}
        for symbol, index in zip(symbols.iter_symbols(), indexes.iter_symbols(), strict=True):
            if isinstance(symbol["st_shndx"], str) or isinstance(index["ndx"], str) or index["ndx"] & _HIDDEN_VERSION:
                continue
            family, version = _parse(names[index["ndx"]])
            if version and version <= floor.get(family, ()):
                section, kind = _KINDS.get(symbol["st_info"]["type"], (".data", "object"))
                name = symbol.name
                lines.append(f"{section}\n.globl {name}\n.type {name},%{kind}\n{name}: .zero 8\n")
                by_version[names[index["ndx"]]].append(name)
    script = "".join(f"{version} {{ global: {'; '.join(members)}; }};\n" for version, members in by_version.items())
    return "".join(lines), script
