"""CUDA by clang, one pass at a time, so that each pass can have a precompiled header of its own."""

import shlex
from collections.abc import Callable, Sequence

from tffarm.model.flags import Flag
from tffarm_worker.toolchain.compilation import Compilation

_NVCC_FLAGS = {
    "use_fast_math": ["-fgpu-flush-denormals-to-zero", "-fgpu-approx-transcendentals"],
    "lineinfo": ["-gline-directives-only"],
    "ftz=true": ["-fgpu-flush-denormals-to-zero"],
    "fmad=false": ["-ffp-contract=off"],
    "expt-extended-lambda": [],
    "extended-lambda": [],
}


def device_commands(compilation: Compilation, header_flags: Callable[[int], Sequence[str]]) -> list[list[str]]:
    """For each GPU: the source to PTX, and that to machine code. They may run in parallel."""
    cuda = compilation.toolchain.cuda
    assert cuda
    flags, assembler_flags = _translate(compilation.flags.nvcc)
    commands = []
    for pass_index, architecture in enumerate(cuda.device_passes):
        stem = f"../{compilation.stem}-{architecture}"
        to_ptx = compilation.clang_command(
            pass_index, [*header_flags(pass_index), *flags, "-S"], f"{stem}.ptx", f"{stem}.d"
        )
        to_cubin = [str(cuda.programs / "ptxas"), f"-arch={architecture}", *assembler_flags, f"{stem}.ptx"]
        to_cubin += ["-o", f"{stem}.cubin"]
        commands.append(_in_turn(to_ptx, to_cubin) if architecture in cuda.architectures else to_ptx)
    return commands


def host_command(compilation: Compilation, header_flags: Callable[[int], Sequence[str]]) -> list[str]:
    """Join the GPUs' code, the newest also as PTX, and compile the host's code around it."""
    cuda = compilation.toolchain.cuda
    assert cuda
    stem, pass_index = f"../{compilation.stem}", len(cuda.device_passes)
    images = [f"--image3=kind=elf,sm={sm[3:]},file={stem}-{sm}.cubin" for sm in cuda.architectures]
    images += [f"--image3=kind=ptx,sm={cuda.ptx[3:]},file={stem}-{cuda.ptx}.ptx"]
    embed = ["-Xclang", "-fcuda-include-gpubinary", "-Xclang", f"{stem}.fatbin", "-c"]
    depfiles = [f"{stem}-{name}.d" for name in (*cuda.device_passes, "host")]
    return _in_turn(
        [str(cuda.programs / "fatbinary"), "-64", f"--create={stem}.fatbin", *images],
        compilation.clang_command(
            pass_index, [*header_flags(pass_index), *embed], f"../{compilation.object}", depfiles[-1]
        ),
        ["sh", "-c", 'cat "$@" > "$0"', f"../{compilation.depfile}", *depfiles],
    )


def _translate(nvcc_flags: Sequence[Flag]) -> tuple[list[str], list[str]]:
    """For clang and for ptxas. A flag that is not known here goes to clang, which knows it or says so."""
    clang, ptxas = [], []
    for flag in nvcc_flags:
        if flag.name == "-Xptxas":
            ptxas += (flag.value or "").split(",")
        elif flag.name == "-maxrregcount":
            ptxas += flag.words
        else:
            clang += _NVCC_FLAGS.get(str(flag).lstrip("-"), flag.words)
    return clang, ptxas


def _in_turn(*commands: Sequence[str]) -> list[str]:
    return ["sh", "-c", " && ".join(map(shlex.join, commands))]
