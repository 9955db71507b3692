"""Reading how a TensorFlow release was compiled from its own libraries, and recording that in what is built for it."""

from functools import cache
from pathlib import Path

from tffarm.linkcheck.binary import read_binary
from tffarm.linkcheck.formats.facts import Binary
from tffarm.linkcheck.formats.stamp import Stamp
from tffarm.linkcheck.tables.libraries import is_shared_dependency
from tffarm.linkcheck.tables.tensorflow import cxx_standard
from tffarm.op_loader.fingerprint import GCC_4, read_fingerprint
from tffarm.platforms import Platform
from tffarm.targets.unpacked import UnpackedRelease
from tffarm_worker.context.tools import BuildTools
from tffarm_worker.toolchain.driver.config import Abi

_fingerprint = cache(read_fingerprint)


@cache
def read_abi(release: UnpackedRelease, platform: Platform) -> Abi:
    with read_binary(release.framework, platform=platform) as library:
        return Abi(
            standard=_standard(library, release.version),
            cxx11_abi=bool(library.cxx11_abi) if library.format == "ELF" else None,
            mangles_as_clang_18=_exports(library, "TnNSt9enable_if") or _exports(library, "TnNSt3__19enable_if"),
            has_gcc_4_functions=GCC_4 in _fingerprint(release.framework).values(),
        )


@cache
def shared_dependencies(release: UnpackedRelease) -> list[Path]:
    """Return the release's shared protobuf and Abseil, if it has them, in the order of the framework library's own.

    Some builds link both libprotobuf and libprotobuf-lite, and only the first one's variables are initialised.
    """
    libraries = {path.name: path for path in release.bundled_libraries if is_shared_dependency(path.name)}
    if not libraries:
        return []
    with read_binary(release.framework) as framework:
        return [libraries[name] for name in dict.fromkeys([*framework.needed, *libraries]) if name in libraries]


def prepare_stamp_flags(tools: BuildTools, platform: Platform, release: UnpackedRelease) -> list[str]:
    """Return the flags with which a link records, in the library, which build of TensorFlow it is for."""
    stamp = Stamp(tensorflow=release.version, abi=_fingerprint(release.framework)).text()
    if platform.system.binary_format == "ELF":
        return ["-Xlinker", f"--package-metadata={stamp}"]

    def make(folder: Path) -> None:
        (folder / "stamp").write_text(stamp, "utf-8")

    return ["-sectcreate", "__TEXT", "__tffarm", str(tools.path(tools.derived("stamps", release, make) / "stamp"))]


def _standard(library: Binary, version: str) -> int:
    """Return the release's C++ standard. Whether that is C++17 changes symbol names, so there the binary decides."""
    if _exports(library, "17basic_string_view"):
        return 17
    # C++14 changes no name, so it does no harm to the few macOS releases that could do with C++11.
    return 14 if library.format == "Mach-O" else min(cxx_standard(version), 14)


def _exports(library: Binary, fragment: str) -> bool:
    return bool(library.exports_containing(fragment, 20))
