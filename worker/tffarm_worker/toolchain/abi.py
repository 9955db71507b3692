"""How a TensorFlow release was compiled, read from its own libraries."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

from tffarm.linkcheck.binary import read_binary
from tffarm.linkcheck.formats.facts import Binary
from tffarm.linkcheck.formats.stamp import Stamp
from tffarm.op_loader.fingerprint import GCC_4, read_fingerprint
from tffarm.targets.unpacked import UnpackedRelease
from tffarm_worker.context.build import BuildContext

_fingerprint = cache(read_fingerprint)


@dataclass(frozen=True, kw_only=True)
class Abi:
    standard: int
    cxx11_abi: bool | None
    """None where the C++ library is not GNU's."""
    mangles_as_clang_18: bool
    has_gcc_4_functions: bool
    """Before gcc 5, `std::function` passed arguments to its target by value."""


@cache
def read_abi(framework: Path, platform: str) -> Abi:
    with read_binary(framework, platform=platform) as library:
        is_gnu = library.format == "ELF"
        return Abi(
            standard=_standard(library),
            cxx11_abi=bool(library.cxx11_abi) if is_gnu else None,
            mangles_as_clang_18=_exports(library, "TnNSt9enable_if") or _exports(library, "TnNSt3__19enable_if"),
            has_gcc_4_functions=GCC_4 in _fingerprint(framework).values(),
        )


def stamp_flags(context: BuildContext, release: UnpackedRelease) -> list[str]:
    """The flags with which a link records, in the library, which build of TensorFlow it is for."""
    stamp = Stamp(tensorflow=release.version, abi=_fingerprint(release.framework)).text()
    if not context.plan.target.platform.is_macos:
        return ["-Xlinker", f"--package-metadata={stamp}"]

    def make(folder: Path) -> None:
        (folder / "stamp").write_text(stamp, "utf-8")

    return [
        "-sectcreate",
        "__TEXT",
        "__tffarm",
        str(context.tools.path(context.tools.once(f"stamps/{release.label}", make) / "stamp")),
    ]


def _standard(library: Binary) -> int:
    if _exports(library, "17basic_string_view"):
        return 17
    # C++14 leaves no mark in the names, and changes none. TensorFlow 2's headers need it.
    return 14 if library.format == "Mach-O" or (library.soname or "").endswith(".2") else 11


def _exports(library: Binary, fragment: str) -> bool:
    return bool(library.exports_containing(fragment, 20))
