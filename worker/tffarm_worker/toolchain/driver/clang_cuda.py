"""The commands that compile CUDA with clang, one pass at a time so that each can have its own precompiled header."""

import shlex
from collections.abc import Callable, Sequence

from tffarm.model.flags import Flag
from tffarm_worker.toolchain.driver.compiler import Compiler

HeaderFlags = Callable[[int], Sequence[str]]
"""Gives the flags that use a precompiled header, for the index of a pass."""

_NVCC_FLAGS_FOR_CLANG = {
    "use_fast_math": ["-fgpu-flush-denormals-to-zero", "-fgpu-approx-transcendentals"],
    "lineinfo": ["-gline-directives-only"],
    "ftz=true": ["-fgpu-flush-denormals-to-zero"],
    "fmad=false": ["-ffp-contract=off"],
    "expt-extended-lambda": [],
    "extended-lambda": [],
}


def device_commands(compiler: Compiler, source: str, stem: str, header_flags: HeaderFlags) -> list[list[str]]:
    """Return a command for each GPU, which compiles the source to PTX and that to machine code.

    They may run in parallel. The paths of their outputs start with `stem`.
    """
    cuda = compiler.cuda
    flags, assembler_flags = _translate(compiler.flags.nvcc)
    commands = []
    for pass_index, architecture in enumerate(cuda.device_passes):
        output = f"{stem}-{architecture}"
        files = ["-S", "-MD", "-MF", f"{output}.d", source, "-o", f"{output}.ptx"]
        to_ptx = compiler.command([*header_flags(pass_index), *flags, *files], pass_index)
        to_cubin = [f"{cuda.programs}/ptxas", f"-arch={architecture}", *assembler_flags, f"{output}.ptx"]
        to_cubin += ["-o", f"{output}.cubin"]
        commands.append(_in_sequence(to_ptx, to_cubin) if architecture in cuda.architectures else to_ptx)
    return commands


def device_outputs(compiler: Compiler, pass_index: int) -> list[str]:
    """Return what follows the stem in the name of each file that a GPU's command writes. The last lists its inputs."""
    architecture = compiler.cuda.device_passes[pass_index]
    suffixes = ["ptx", *(["cubin"] if architecture in compiler.cuda.architectures else []), "d"]
    return [f"-{architecture}.{suffix}" for suffix in suffixes]


def host_command(compiler: Compiler, source: str, stem: str, header_flags: HeaderFlags) -> list[str]:
    """Return the command that joins the GPUs' code and compiles the host's around it, to `stem`.o and `stem`.d."""
    cuda = compiler.cuda
    pass_index = len(cuda.device_passes)
    images = [f"--image3=kind=elf,sm={sm[3:]},file={stem}-{sm}.cubin" for sm in cuda.architectures]
    images += [f"--image3=kind=ptx,sm={cuda.ptx[3:]},file={stem}-{cuda.ptx}.ptx"]
    embed = ["-Xclang", "-fcuda-include-gpubinary", "-Xclang", f"{stem}.fatbin"]
    depfiles = [f"{stem}-{name}.d" for name in (*cuda.device_passes, "host")]
    files = ["-c", "-MD", "-MF", depfiles[-1], source, "-o", f"{stem}.o"]
    return _in_sequence(
        [f"{cuda.programs}/fatbinary", "-64", f"--create={stem}.fatbin", *images],
        compiler.command([*header_flags(pass_index), *embed, *files], pass_index),
        ["sh", "-c", 'cat "$@" > "$0"', f"{stem}.d", *depfiles],
    )


def _translate(nvcc_flags: Sequence[Flag]) -> tuple[list[str], list[str]]:
    """Return nvcc's flags as clang's and as ptxas's. An unknown one goes to clang, which knows it or says so."""
    clang, ptxas = [], []
    for flag in nvcc_flags:
        if flag.name == "-Xptxas":
            ptxas += (flag.value or "").split(",")
        elif flag.name == "-maxrregcount":
            ptxas += flag.words
        else:
            clang += _NVCC_FLAGS_FOR_CLANG.get(str(flag).lstrip("-"), flag.words)
    return clang, ptxas


def _in_sequence(*commands: Sequence[str]) -> list[str]:
    return ["sh", "-c", " && ".join(map(shlex.join, commands))]
