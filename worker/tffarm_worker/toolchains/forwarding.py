"""`libtensorflow`, which a wheel lacks: a small library that passes the C API on to TensorFlow's two.

A symbolic link would not do, since the C API is split between them and a linker looks no further than the file named.
"""

from pathlib import Path

from tffarm.linkcheck.binary import read_binary
from tffarm.targets.platforms import Platform
from tffarm.targets.unpacked import UnpackedRelease
from tffarm_worker.shell import Shell
from tffarm_worker.toolchains.clang import Clang
from tffarm_worker.workshop import Workshop

_PREFIXES = ("TF_", "TFE_")
_JUMPS = {Platform.LINUX_X86_64: "jmp {}@PLT", Platform.LINUX_AARCH64: "b {}"}


def link_forwarder(
    shop: Workshop, shell: Shell, clang: Clang, release: UnpackedRelease, soname: str, output: str
) -> None:
    platform = shop.plan.target.platform
    libraries = [release.runtime, release.framework]
    if platform.is_macos:
        shell.put({"forward.s": ""})
        flags = ["-dynamiclib", "-install_name", f"@rpath/{soname}", "-Wl,-rpath,@loader_path,-adhoc_codesign"]
        # Named first, the C library is where the linker looks for the system's own symbols.
        flags.append("-lSystem")
        flags += [word for path in libraries for word in ("-Xlinker", "-reexport_library", str(shop.path(path)))]
    else:
        functions = _c_api(libraries)
        shell.put(
            {
                "forward.s": "".join(_forward(name, version, _JUMPS[platform]) for name, version in functions.items()),
                # The real functions have the same names, so these need a version that tells them apart.
                "forward.map": f"libtensorflow {{ global: {'; '.join(f'{p}*' for p in _PREFIXES)}; local: *; }};",
            }
        )
        # Naming the bundled libraries first loads them from here, whatever run path TensorFlow has for them.
        needed = [str(shop.path(path)) for path in (*release.bundled_libraries, *reversed(libraries))]
        flags = ["-shared", "-nostdlib", f"-Wl,-soname,{soname},-rpath,$ORIGIN,--disable-new-dtags,-z,defs"]
        flags += ["-Wl,-z,noexecstack,--version-script,forward.map", *needed]
    shell.must([*clang.link, "forward.s", *flags, "-o", output])


def _c_api(libraries: list[Path]) -> dict[str, str]:
    """Each function with its symbol version. One without a version is still found by `dlsym`, but cannot be named."""
    functions: dict[str, str] = {}
    for path in libraries:
        with read_binary(path) as library:
            for prefix in _PREFIXES:
                functions |= {name: version for name, version in library.exported_functions(prefix).items() if version}
    return dict(sorted(functions.items()))


def _forward(name: str, version: str, jump: str) -> str:
    real = f"real_{name}"
    return (
        f".text\n.symver {real},{name}@{version}\n.globl {name}\n.type {name},%function\n{name}: {jump.format(real)}\n"
    )
