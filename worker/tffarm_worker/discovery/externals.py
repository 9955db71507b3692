"""The symbols that come from outside the tree: from the system, the request's packages or TensorFlow."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path

from tffarm.errors import InvalidInputError
from tffarm.linkcheck.binary import read_binary
from tffarm.linkcheck.formats.facts import Binary
from tffarm.linkcheck.tables.libraries import known_libraries, runtime_symbols
from tffarm.model.flags import supplied_library
from tffarm.platforms import Platform
from tffarm.targets.unpacked import UnpackedRelease
from tffarm_worker.compile.object_symbols import read_symbols
from tffarm_worker.compile.registrars import members_of
from tffarm_worker.toolchain.abi import shared_dependencies

# The C++ library's names, the names that C reserves, and those of the OpenMP and CUDA runtimes.
_OF_A_RUNTIME = re.compile(
    r"_Z(T[VISTHW]|GV|T[hv]\w+?_)?N?[KVRO]*(S[tabsiod]|10__cxxabiv1|9__gnu_cxx)|_Z(n[wa]|d[la]|T[IS]P?K?D?[a-z]$)"
    r"|_(?!Z)|(omp|GOMP)_|cuda[A-Z]|(atexit|dyld_stub_binder|memset_pattern\d+)$"
)


class Externals:
    def __init__(self, tensorflow: Sequence[Binary], packages: dict[str, Binary | set[str]]) -> None:
        """`packages` has each library of the packages, or the symbols of a static one, by its name for `-l`."""
        self._tensorflow = tensorflow
        self._packages = packages
        self.defines = cache(self._defines)
        """Tells whether a symbol is defined outside the tree."""

    def package_libraries(self, symbols: Iterable[str]) -> list[str]:
        """Return the names of the packages' libraries that define these symbols."""
        found = (self._in_packages(symbol) for symbol in symbols if self._packages and not _is_of_system(symbol))
        return sorted(set(filter(None, found)))

    def _defines(self, symbol: str) -> bool:
        if _is_of_system(symbol) or self._in_packages(symbol):
            return True
        is_of_cuda = any(library.provider == "cuda" and library.defines(symbol) for library in known_libraries())
        return is_of_cuda or any(library.defines(symbol) for library in self._tensorflow)

    def _in_packages(self, symbol: str) -> str | None:
        for name, library in self._packages.items():
            if symbol in library if isinstance(library, set) else library.defines(symbol):
                return name
        return None


@contextmanager
def open_externals(release: UnpackedRelease, prefixes: Sequence[Path], platform: Platform) -> Iterator[Externals]:
    """Open TensorFlow's libraries, and those of the packages that are installed in `prefixes`."""
    with ExitStack() as stack:
        packages: dict[str, Binary | set[str]] = {}
        # As for the linker, a shared library hides the static one of its name.
        for suffix in (platform.system.library_suffix, ".a"):
            for file in sorted(file for prefix in prefixes for file in prefix.glob(f"lib/lib*{suffix}")):
                name = file.name.removeprefix("lib").removesuffix(suffix)
                if name in packages or supplied_library(name) or not file.is_file():
                    continue
                if suffix == ".a":
                    members = map(read_symbols, members_of(file.read_bytes()))
                    packages[name] = {symbol for member in members for symbol in member.strong}
                    continue
                # Some are linker scripts.
                with suppress(InvalidInputError):
                    packages[name] = stack.enter_context(read_binary(file, platform=platform))
        files = (release.framework, release.runtime, *shared_dependencies(release))
        yield Externals([stack.enter_context(read_binary(file, platform=platform)) for file in files], packages)


def _is_of_system(symbol: str) -> bool:
    is_of_c = symbol in runtime_symbols("libc.so.6") or symbol in runtime_symbols("libm.so.6")
    return is_of_c or bool(_OF_A_RUNTIME.match(symbol))
