"""A replacement for Apple's SDK, which may not be redistributed: Zig's copy of libSystem, and LLVM's libc++."""

from pathlib import Path
from zipfile import ZipFile

from macholib.MachO import MachO
from macholib.SymbolTable import SymbolTable

from tffarm.linkcheck.binary import read_binary
from tffarm.platforms import Platform
from tffarm.targets.packages import macos_sdk_wheel
from tffarm.targets.unpacked import UnpackedRelease
from tffarm_worker.context.tools import BuildTools

_LIBCXX = "/usr/lib/libc++.1.dylib"
_FOLDERS = {"ziglang/lib/libc/include/any-macos-any/": "usr/include", "ziglang/lib/libc/darwin/": "usr/lib"}


def prepare_sdk(tools: BuildTools) -> Path:
    """Return a folder for `-isysroot`, with the headers and the link stub of libSystem."""
    wheel = macos_sdk_wheel()
    tools.journal.note_input(wheel.filename, wheel.sha256)

    def make(sdk: Path) -> None:
        download = sdk / wheel.filename
        tools.index.download(wheel, download, tools.journal.progress)
        with ZipFile(download) as archive:
            for member in archive.infolist():
                for start, folder in _FOLDERS.items():
                    if member.filename.startswith(start) and not member.is_dir():
                        member.filename = member.filename.removeprefix(start)
                        archive.extract(member, sdk / folder)
        download.unlink()

    return tools.once(f"macos-sdk/{wheel.label}", make)


def prepare_libcxx_stub(tools: BuildTools, platform: Platform, libcxx: Path, release: UnpackedRelease) -> Path:
    """Return a link stub of libc++. LLVM's dylib would be recorded under @rpath, but a Mac has it in /usr/lib."""

    def make(folder: Path) -> None:
        symbols = {
            name.decode()
            for dylib in libcxx.glob("lib/libc++*.1.dylib")
            for _, name in SymbolTable(MachO(str(dylib))).extdefsyms
        }
        # Apple's libc++ also passes on the symbols of libc++abi, which the package lacks.
        for path in (release.framework, release.runtime):
            with read_binary(path, platform=platform) as library:
                symbols |= {wanted.symbol for wanted in library.imports if wanted.library == _LIBCXX}
        target = f"[ {platform.traits.machine}-macos ]"
        (folder / "libc++.tbd").write_text(
            f"--- !tapi-tbd\ntbd-version: 4\ntargets: {target}\ninstall-name: '{_LIBCXX}'\n"
            f"exports:\n  - targets: {target}\n    symbols: [ {', '.join(map(repr, sorted(symbols)))} ]\n...\n"
        )

    return tools.derived(f"libcxx-stub-{libcxx.name}", release, make) / "libc++.tbd"
