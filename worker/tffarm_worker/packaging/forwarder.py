"""`libtensorflow`, which a wheel lacks: a small library that passes the C API on to TensorFlow's two.

A symbolic link would not do, since the C API is split between them and a linker looks no further than the file named.
"""

from pathlib import Path

from tffarm.linkcheck.binary import read_binary
from tffarm.targets.unpacked import UnpackedRelease
from tffarm_worker.context.shell import Shell
from tffarm_worker.context.tools import BuildTools
from tffarm_worker.toolchain.driver.config import Clang
from tffarm_worker.toolchain.driver.linker import plain_link_command, shared_library_flags, stub_link_command

_PREFIXES = ("TF_", "TFE_")


def link_forwarder(tools: BuildTools, shell: Shell, clang: Clang, release: UnpackedRelease, soname: str) -> None:
    """Link the forwarding library as the file `soname` of the sandbox."""
    platform = clang.platform
    libraries = [release.runtime, release.framework]
    if platform.system.binary_format == "Mach-O":
        shell.copy_into({"forward.s": ""})
        # Named first, the C library is where the linker looks for the system's own symbols.
        flags = ["-lSystem"]
        flags += [word for path in libraries for word in ("-Xlinker", "-reexport_library", str(tools.path(path)))]
    else:
        # A forwarder and its real function have one name, so they need versions that tell them apart. Some real ones
        # have none. The loader takes those for any version, but the linker does not, so it is shown a stub.
        assert platform.traits.tail_call
        functions, version = _c_api(libraries)
        shell.copy_into(
            {
                "real.s": "".join(f".globl {name}\n.type {name},%function\n{name}:\n" for name in functions),
                "real.map": f"{version} {{ global: *; }};",
                "forward.s": "".join(_forward(name, version, platform.traits.tail_call) for name in functions),
                "forward.map": f"libtensorflow {{ global: {'; '.join(f'{p}*' for p in _PREFIXES)}; local: *; }};",
            }
        )
        shell.run_checked(stub_link_command(clang, release.runtime.name, "real.s", "real.so", "real.map"))
        # Naming the bundled libraries first loads them from here, whatever run path TensorFlow has for them.
        needed = [
            *(str(tools.path(path)) for path in (*release.bundled_libraries, release.framework)),
            "real.so",
        ]
        flags = ["-nostdlib", "-Wl,--version-script,forward.map", *needed]
    arguments = ["forward.s", *shared_library_flags(platform, soname), *flags, "-o", soname]
    shell.run_checked(plain_link_command(clang, arguments))


def _c_api(libraries: list[Path]) -> tuple[list[str], str]:
    """Return the names of the C API's functions, and TensorFlow's one symbol version."""
    versions: dict[str, str | None] = {}
    for path in libraries:
        with read_binary(path) as library:
            for prefix in _PREFIXES:
                versions |= library.exported_functions(prefix)
    return sorted(versions), next(filter(None, versions.values()))


def _forward(name: str, version: str, jump: str) -> str:
    """Return the assembly of one forwarder. Its reference is weak, or a user's linker would demand that version."""
    real = f"real_{name}"
    reference = f".weak {real}\n.symver {real},{name}@{version}\n"
    return f"{reference}.globl {name}\n.type {name},%function\n{name}: {jump.format(real)}\n"
