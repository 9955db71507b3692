"""CUDA by clang, one pass at a time, so that each pass can have a precompiled header of its own."""

import shlex
from collections.abc import Callable, Sequence

from tffarm_worker.toolchains.compilation import Compilation

_NVCC_FLAGS = {
    "use_fast_math": ["-fgpu-flush-denormals-to-zero", "-fgpu-approx-transcendentals"],
    "lineinfo": ["-gline-directives-only"],
    "generate-line-info": ["-gline-directives-only"],
    "ftz=true": ["-fgpu-flush-denormals-to-zero"],
    "fmad=false": ["-ffp-contract=off"],
    "expt-extended-lambda": [],
    "extended-lambda": [],
    "disable-warnings": ["-w"],
}


def device_commands(compilation: Compilation, header_flags: Callable[[int], Sequence[str]]) -> list[list[str]]:
    """For each GPU: the source to PTX, and that to machine code. They may run side by side."""
    cuda = compilation.toolchain.cuda
    assert cuda
    flags, assembler_flags = _translate(compilation.flags.nvcc)
    commands = []
    for side, architecture in enumerate(cuda.architectures):
        stem = f"../{compilation.stem}-{architecture}"
        to_ptx = compilation.clang_command(side, [*header_flags(side), *flags, "-S"], f"{stem}.ptx", f"{stem}.d")
        to_cubin = [str(cuda.programs / "ptxas"), f"-arch={architecture}", *assembler_flags, f"{stem}.ptx"]
        commands.append(_in_turn(to_ptx, [*to_cubin, "-o", f"{stem}.cubin"]))
    return commands


def host_command(compilation: Compilation, header_flags: Callable[[int], Sequence[str]]) -> list[str]:
    """Join the GPUs' code, the newest also as PTX, and compile the host's code around it."""
    cuda = compilation.toolchain.cuda
    assert cuda
    stem, side = f"../{compilation.stem}", len(cuda.architectures)
    images = [f"--image3=kind=elf,sm={sm[3:]},file={stem}-{sm}.cubin" for sm in cuda.architectures]
    images += [f"--image3=kind=ptx,sm={sm[3:]},file={stem}-{sm}.ptx" for sm in cuda.architectures[-1:]]
    embed = ["-Xclang", "-fcuda-include-gpubinary", "-Xclang", f"{stem}.fatbin", "-c"]
    depfiles = [f"{stem}-{name}.d" for name in (*cuda.architectures, "host")]
    return _in_turn(
        [str(cuda.programs / "fatbinary"), "-64", f"--create={stem}.fatbin", *images],
        compilation.clang_command(side, [*header_flags(side), *embed], f"../{compilation.object}", depfiles[-1]),
        ["sh", "-c", 'cat "$@" > "$0"', f"../{compilation.depfile}", *depfiles],
    )


def _translate(nvcc_flags: Sequence[str]) -> tuple[list[str], list[str]]:
    """For clang and for ptxas. A flag that is not known here goes to clang, which knows it or says so."""
    clang, ptxas = [], []
    for flag in nvcc_flags:
        if flag.startswith("-Xptxas="):
            ptxas += flag.partition("=")[2].split(",")
        elif flag.startswith("-maxrregcount="):
            ptxas.append(flag)
        else:
            clang += _NVCC_FLAGS.get(flag.lstrip("-"), [flag])
    return clang, ptxas


def _in_turn(*commands: Sequence[str]) -> list[str]:
    return ["sh", "-c", " && ".join(map(shlex.join, commands))]
