"""From a plan's files to their compilations, with a warning for each flag that will have no effect."""

import re
from collections.abc import Sequence

from tffarm.model.flags import Flag, ignored_flag, parse_flags, words_of
from tffarm.model.plan import LibraryPlan
from tffarm.sources.tree import SourceTree
from tffarm_worker.context.build import BuildContext
from tffarm_worker.context.shell import SOURCES, Shell
from tffarm_worker.toolchain import safe_flags
from tffarm_worker.toolchain.compilation import Compilation
from tffarm_worker.toolchain.cuda import prepare_cuda_libraries
from tffarm_worker.toolchain.flags import WITHOUT_NDEBUG, apply_policy
from tffarm_worker.toolchain.ndebug import ndebug_flags, undefines_ndebug
from tffarm_worker.toolchain.toolchain import Toolchain

_INCLUDE_FLAGS = ("-I", "-isystem", "-iquote", "-idirafter")
_COMPLAINT = re.compile(r"^clang\S*: warning: (.*?)(?: \[-W[\w-]+\])?$", re.MULTILINE)


def plan_compilations(
    context: BuildContext, shell: Shell, tree: SourceTree, toolchain: Toolchain, libraries: Sequence[LibraryPlan]
) -> list[list[Compilation]]:
    """Those of each library."""
    renamed = {shell.work: ".", shell.work / SOURCES: ".", f"{shell.work / SOURCES}/": ""}
    path_flags = [*toolchain.path_flags, *(f"-ffile-prefix-map={old}={new}" for old, new in renamed.items())]
    may_undefine = undefines_ndebug(tree)
    planned: list[list[Compilation]] = [[] for _ in libraries]
    for number, library in enumerate(libraries):
        folders = [context.tools.path(context.tools.packages(packages)) / "include" for packages in library.packages]
        folders += prepare_cuda_libraries(context, toolchain.cuda, library.cuda_libraries).include_dirs
        shared = [Flag("compiler", "-I", f"./{folder}") for folder in library.include_dirs]
        shared += [Flag("compiler", "-D", define) for define in library.defines]
        for position, unit in enumerate(library.units):
            own = _with_real_folders(context, tree, parse_flags(unit.flags, nvcc=unit.language == "cuda"))
            flags = apply_policy([*shared, *own], unit.language, toolchain.abi, context.plan.target.gpu_architectures)
            for warning in flags.warnings:
                context.journal.warn(warning)
            lacks_ndebug = may_undefine or WITHOUT_NDEBUG in flags.host
            planned[number].append(
                Compilation(
                    toolchain=toolchain,
                    source=unit.path,
                    language=unit.language,
                    flags=flags,
                    dependency_dirs=folders,
                    ndebug_flags=ndebug_flags(context, toolchain.release) if lacks_ndebug else (),
                    path_flags=path_flags,
                    stem=f"{number}-{position}",
                    is_relocatable=library.relocatable_device_code,
                )
            )
    _warn_of_unused_flags(context, shell, toolchain, [one for of_library in planned for one in of_library])
    return planned


def _with_real_folders(context: BuildContext, tree: SourceTree, flags: Sequence[Flag]) -> list[Flag]:
    """Drop the include folders of another machine. Only an operator's image can have folders besides the sources."""
    kept = []
    for flag in flags:
        folder = flag.value or ""
        is_in_image = folder.startswith("/") and context.plan.cuda and context.plan.cuda.image
        if flag.name not in _INCLUDE_FLAGS or tree.has_folder_inside(folder) or is_in_image:
            kept.append(flag)
        else:
            context.journal.warn(ignored_flag(flag, "it names no folder of the sources"))
    return kept


def _warn_of_unused_flags(
    context: BuildContext, shell: Shell, toolchain: Toolchain, compilations: Sequence[Compilation]
) -> None:
    """Ask clang about flags that the farm does not know. A compilation itself may be cached, or silenced by `-w`."""
    unknown = [compilation for compilation in compilations if not safe_flags.are_safe_for_host(compilation.flags)]
    lists = (
        tuple(words_of(flag for flag in compilation.flags.host if not safe_flags.WARNING.fullmatch(str(flag))))
        for compilation in unknown
    )
    for words in dict.fromkeys(lists):
        output = bytearray()
        argv = [*toolchain.clang.compile, "-###", *words, "-c", "-x", "c++", "/dev/null"]
        shell.run(["sh", "-c", '"$@" 2>&1', "sh", *argv], cwd=SOURCES, stdout=output.extend)
        for complaint in _COMPLAINT.findall(output.decode(errors="replace")):
            named = next((word for word in words if word.startswith("-") and word in complaint), "A flag")
            context.journal.warn(ignored_flag(named, f"clang says {complaint!r}"))
