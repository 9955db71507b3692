"""The command that assembles a file in NASM's syntax, which YASM shares."""

import posixpath

from tffarm.model.flags import NASM_FLAGS, words_of
from tffarm_worker.toolchain.driver.compiler import Compiler

_FORMATS = {"ELF": "elf64", "Mach-O": "macho64"}


def nasm_command(compiler: Compiler, source: str, output: str) -> list[str]:
    """Return the command. NASM would not look beside the source for what that includes."""
    config = compiler.config
    assert config.nasm
    flags = words_of(flag for flag in compiler.flags.host if flag.name in NASM_FLAGS)
    binary_format = _FORMATS[config.clang.platform.system.binary_format]
    return [config.nasm, "-f", binary_format, f"-I./{posixpath.dirname(source)}", *flags, source, "-o", output]
