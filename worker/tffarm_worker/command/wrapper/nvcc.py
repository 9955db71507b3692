"""What only nvcc does: linking device code, making a static library, and describing its toolkit."""

import sys
from collections.abc import Sequence
from pathlib import Path

from tffarm.model.flags import INPUT, Flag, words_of
from tffarm_worker.command.wrapper.call import Call
from tffarm_worker.toolchain.driver.compiler import Compiler
from tffarm_worker.toolchain.driver.config import virtual_architecture
from tffarm_worker.toolchain.driver.linker import device_link_command
from tffarm_worker.toolchain.driver.policy import compile_flags
from tffarm_worker.toolchain.driver.processes import capture, temporary_response_file

_RELOCATABLE_SECTION = b"__nv_relfatbin"


def describe_toolkit(call: Call) -> None:
    """Print the lines of `nvcc -v` from which CMake learns the toolkit's folders, its GPU and how to link.

    The real nvcc's would lead CMake around the wrapper, to the host compiler itself.
    """
    assert call.config.cuda
    home, usr = call.layout.cuda_home, call.layout.usr
    libraries = f'"-L{home}/lib64/stubs" "-L{home}/lib64"'
    lines = [
        f"TOP={home}",
        f"NVVMIR_LIBRARY_DIR={home}/nvvm/libdevice",
        f"PATH={home}/bin:{usr}/bin",
        f'INCLUDES="-I{home}/include"',
        f"LIBRARIES= {libraries}",
        f"cicc -arch {virtual_architecture(call.config.cuda.architectures[0])}",
        f"{usr}/bin/g++ {libraries} -lcudadevrt -lcudart_static -lrt -lpthread -ldl",
    ]
    print(*(f"#$ {line}" for line in lines), sep="\n", file=sys.stderr, flush=True)


def static_inputs(flags: Sequence[Flag]) -> list[str]:
    return [path for flag in flags if flag.name == INPUT and (path := flag.value or "").endswith((".o", ".a"))]


def has_relocatable_code(files: Sequence[str]) -> bool:
    return any(path.is_file() and _RELOCATABLE_SECTION in path.read_bytes() for path in map(Path, files))


def device_link(call: Call, flags: Sequence[Flag], objects: Sequence[str], output: str) -> int:
    """Join the relocatable device code of the inputs in one more object. Return the exit status."""
    config = call.config
    compiler = Compiler(config=config, language="cuda", flags=compile_flags([], "cuda", config))
    libraries = words_of(flag for flag in flags if flag.name in ("-L", "-l") and ":" not in (flag.value or ""))
    with temporary_response_file(compiler.nvcc_host_flags) as host_flags:
        inputs = [*objects, *static_inputs(flags), *libraries]
        return call.finish("linked", output, capture(device_link_command(compiler.cuda, host_flags, inputs, output)))


def archive(call: Call, flags: Sequence[Flag], objects: Sequence[str]) -> int:
    output = call.invocation.output or "a.a"
    Path(output).unlink(missing_ok=True)
    command = [f"{call.layout.usr}/bin/ar", "qcsD", output, *objects, *static_inputs(flags)]
    return call.finish("linked", output, capture(command))
