"""Correcting the links of a project's own build system, and reporting what was changed."""

import posixpath
import re
from collections.abc import Sequence
from pathlib import Path

from tffarm.model.flags import INPUT, Flag, library_name, words_of
from tffarm_worker.command.wrapper.call import Call
from tffarm_worker.command.wrapper.invocation import is_operand
from tffarm_worker.command.wrapper.layout import BINARY_TIME
from tffarm_worker.toolchain.driver.linker import plain_link_command
from tffarm_worker.toolchain.driver.links import Linker
from tffarm_worker.toolchain.driver.policy import Override, link_flags
from tffarm_worker.toolchain.driver.processes import capture

# Of the compiler's own flags, only these mean anything to a link.
_FOR_A_LINK = re.compile(
    r"-(shared|static.*|nostd.*|nodefaultlibs|nostartfiles|(no-)?pie|r|v|pthread|pg|-coverage|rpath)"
    r"|-f(openmp|lto|(no-)?sanitize|profile-arcs)"
)
_TENSORFLOW = re.compile(r"libtensorflow(_framework|_cc)?\.so[.\d]*|_pywrap_tensorflow_internal\.so")
# The driver links the first two itself. An extension gets Python's symbols from the interpreter that loads it.
_RUNTIME = re.compile(r"lib(stdc\+\+|cudart|cudart_static|cudadevrt)\.(a|so[.\d]*)")
_PYTHON = re.compile(r"libpython[23][\w.]*")
_CUDA_LIBRARY = re.compile(r"cu(da|(blas|fft|rand|solver|sparse|dnn)\w*)")


def link(call: Call, flags: Sequence[Flag], objects: Sequence[str], scratch: Path) -> int:
    """Link the objects, which were just compiled, with the inputs among the flags. Return the exit status."""
    output = call.invocation.output or "a.out"
    flags = [_as_the_compilers(flag) for flag in flags if _is_for_a_link(flag)]
    if call.invocation.has("-r"):
        arguments = ["-nostdlib", *objects, *words_of(flags), "-o", output]
        return call.finish("linked", output, capture(plain_link_command(call.config.clang, arguments)))
    _report_inputs(call, flags)
    named = {name for flag in flags if _TENSORFLOW.fullmatch(name := _file_name(flag))}
    kept = [_openmp_as_llvms(flag) for flag in flags if not _is_supplied(call, flag)]
    user = link_flags([*kept, Flag("linker", "-l", "tensorflow_framework")] if named else kept)
    for override in user.overrides:
        call.override(override)
    # Unlike GNU ld, lld refuses a version script that names a symbol which the library lacks.
    arguments = [*objects, *words_of(user.kept), "-Wl,--undefined-version", "-o", output]
    if not call.is_probe:
        arguments += ["-Wl,--push-state,--as-needed", "-lomp", "-Wl,--pop-state"]
    linker = Linker(
        config=call.config,
        nm=f"{call.layout.usr}/bin/nm",
        arguments=arguments,
        is_shared=user.is_shared,
        scratch=scratch,
    )
    libraries = call.config.libraries
    given = [libraries.framework] if named else []
    if call.is_probe:
        return call.finish("linked", output, linker.run([*given, libraries.runtime] if len(named) > 1 else given))
    tensorflow, result = linker.run_with_what_it_needs(given)
    _report_added(call, output, tensorflow, named)
    return call.finish("linked-library" if user.is_shared else "linked", output, result)


def _is_for_a_link(flag: Flag) -> bool:
    is_known = bool(_FOR_A_LINK.fullmatch(flag.name)) and flag != Flag("nvcc", "-v")
    return is_known or flag.tool == "linker" or is_operand(flag)


def _as_the_compilers(flag: Flag) -> Flag:
    return Flag("compiler", flag.name, flag.value) if flag.tool == "nvcc" else flag


def _openmp_as_llvms(flag: Flag) -> Flag:
    if flag.name == "-fopenmp":
        return Flag("compiler", "-fopenmp")
    return Flag("linker", "-l", "omp") if library_name(flag) == "gomp" else flag


def _file_name(flag: Flag) -> str:
    """Return the name of the file that a flag links, as the linker would first look for it, or "" if there is none."""
    value = flag.value or ""
    if flag.name == "-l":
        return value[1:] if value.startswith(":") else f"lib{value}.so"
    return posixpath.basename(value) if flag.name == INPUT else ""


def _is_supplied(call: Call, flag: Flag) -> bool:
    name, dependencies = _file_name(flag), call.config.libraries.dependencies
    if not call.config.cuda and _CUDA_LIBRARY.fullmatch(library_name(flag)) and not call.is_probe:
        call.override(Override(flag, "the request has no `cuda`"))
        return True
    if not call.is_probe and any(posixpath.basename(path).startswith(f"{name}.") for path in dependencies):
        return True
    if library_name(flag) == "protobuf" and not call.is_probe and not _has_protobuf(call):
        call.override(Override(flag, "TensorFlow's library holds the protobuf that its headers and protoc are for"))
        return True
    if flag.name == INPUT and _RUNTIME.fullmatch(name):
        return True
    return bool(_TENSORFLOW.fullmatch(name) or (_PYTHON.fullmatch(name) and call.invocation.has("-shared")))


def _has_protobuf(call: Call) -> bool:
    folders = [*call.config.library_dirs, *(flag.value or "" for flag in call.invocation.flags if flag.name == "-L")]
    return any(path for folder in folders for path in Path(folder).glob("libprotobuf.*"))


def _report_inputs(call: Call, flags: Sequence[Flag]) -> None:
    libraries = call.config.libraries
    own = [posixpath.basename(path) for path in (libraries.framework, libraries.runtime)]
    too_early = [] if call.invocation.is_nvcc else call.invocation.flags[: call.invocation.first_input]
    for flag in flags:
        name, path = _file_name(flag), Path(flag.value or "")
        if flag.name == "-l" and _TENSORFLOW.fullmatch(name):
            actual = own[0] if "framework" in name else own[1]
            if name != actual and not name.startswith("_pywrap"):
                call.override(Override(flag, f"in this TensorFlow that library is {actual}"))
            if flag in too_early:
                call.override(Override(flag, "it came before the files that need it, and was moved to the end"))
        elif flag.name == "-L" or (flag.name == INPUT and ".so" in name):
            call.tell("searched", (path if flag.name == "-L" else path.parent).absolute())
        elif name.endswith(".o") and path.exists() and path.stat().st_mtime == BINARY_TIME:
            call.tell("old-object", call.layout.name_of(str(path)))


def _report_added(call: Call, output: str, linked: Sequence[str], named: set[str]) -> None:
    names_runtime = any("framework" not in name for name in named)
    for library, was_named in zip(linked, [bool(named), names_runtime], strict=False):
        if not was_named:
            sentence = (
                f"{call.layout.name_of(output)} needs {posixpath.basename(library)}, which its link did not name."
            )
            call.tell("library-added", sentence)
