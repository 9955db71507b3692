"""Turning a plan's files into compilations, with a warning for each flag that will have no effect."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

from tffarm.errors import InvalidInputError
from tffarm.model.flag_warnings import ignored_flag, overridden_flag
from tffarm.model.flags import INCLUDE_FLAGS, Flag, parse_flags, words_of
from tffarm.model.plan import LibraryPlan
from tffarm.platforms import Platform
from tffarm.sources.tree import SourceTree
from tffarm.targets.unpacked import UnpackedRelease
from tffarm_worker.compile.generated_sources import generate_sources
from tffarm_worker.context.journal import Journal
from tffarm_worker.context.shell import SOURCES, Shell
from tffarm_worker.context.tools import BuildTools
from tffarm_worker.toolchain.cuda import prepare_cuda_libraries
from tffarm_worker.toolchain.driver import safe_flags
from tffarm_worker.toolchain.driver.compiler import NVCC_PRELUDE, Compiler, response_file
from tffarm_worker.toolchain.driver.config import Clang, DriverConfig
from tffarm_worker.toolchain.driver.nasm import nasm_command
from tffarm_worker.toolchain.driver.policy import WITHOUT_NDEBUG, CompileFlags, compile_flags
from tffarm_worker.toolchain.ndebug import prepare_ndebug_wrappers, undefines_ndebug
from tffarm_worker.toolchain.sanitizers import with_sanitizer_headers

_CLANG_WARNING = re.compile(r"^clang\S*: warning: (.*?)(?: \[-W[\w-]+\])?$", re.MULTILINE)


@dataclass(frozen=True, kw_only=True)
class Compilation:
    """One file of an op, and the names of its outputs in the work folder.

    Commands run in the sources' folder, so that messages and `__FILE__` name files as the user does.
    """

    compiler: Compiler
    source: str
    stem: str
    """The start of its outputs' names. Sources in different folders may have the same name."""

    @property
    def object(self) -> str:
        return f"{self.stem}.o"

    @property
    def depfile(self) -> str:
        return f"{self.stem}.d"

    @property
    def host_flags_file(self) -> str:
        return f"{self.stem}.flags"

    @property
    def argument(self) -> str:
        """The source's path, spelled so that no compiler takes it for a flag."""
        return f"./{self.source}" if self.source.startswith(("-", "@")) else self.source

    def command(self, header_flags: Sequence[str]) -> list[str]:
        if self.compiler.language == "nasm":
            return nasm_command(self.compiler, self.argument, f"../{self.object}")
        files = ["-c", "-MD", "-MF", f"../{self.depfile}", self.argument, "-o", f"../{self.object}"]
        return self.compiler.command([*header_flags, *files])

    def nvcc_files(self, sources: PurePosixPath) -> dict[str, str]:
        """Return the files that `nvcc_command` reads. They keep the user's names and defines from nvcc's shell."""
        path = sources / self.source
        quoted = f"<{path}>" if '"' in self.source else f'"{path}"'
        return {
            self.host_flags_file: response_file(self.compiler.nvcc_host_flags),
            f"{self.stem}.cu": f"#include <{NVCC_PRELUDE}>\n#include {quoted}\n",
        }

    def nvcc_command(self, threads: int, *, dry_run: bool = False) -> list[str]:
        arguments = ["-c", f"../{self.stem}.cu", "-o", f"../{self.object}"]
        if dry_run:
            arguments.append("--dryrun")
        elif self.compiler.lists_dependencies:
            arguments += ["-MD", "-MF", f"../{self.depfile}"]
        return self.compiler.nvcc_command(f"../{self.host_flags_file}", arguments, threads)


def plan_compilations(
    tools: BuildTools,
    shell: Shell,
    tree: SourceTree,
    release: UnpackedRelease,
    toolchain: DriverConfig,
    libraries: Sequence[LibraryPlan],
) -> list[list[Compilation]]:
    """Return the compilations of each library. Sources that are generated are added to the tree and the sandbox."""
    journal = tools.journal
    generated_dirs = generate_sources(tools, shell, tree, release, libraries)
    renamed = {shell.work: ".", shell.work / SOURCES: ".", f"{shell.work / SOURCES}/": ""}
    path_flags = [f"-ffile-prefix-map={old}={new}" for old, new in renamed.items()]
    may_undefine_ndebug = undefines_ndebug(tree)
    toolchain = replace(toolchain, last_include_dirs=[".", *generated_dirs])
    planned: list[list[Compilation]] = [[] for _ in libraries]
    for number, library in enumerate(libraries):
        of_library = _with_dependencies(tools, toolchain, library)
        shared = [Flag("compiler", "-I", f"./{folder}") for folder in library.include_dirs]
        shared += [Flag("compiler", "-D", define) for define in library.defines]
        for position, unit in enumerate(library.units):
            config = of_library
            own = _without_missing_folders(parse_flags(unit.flags, nvcc=unit.language == "cuda"), tree, config, journal)
            flags = compile_flags([*shared, *own], unit.language, config)
            for override in flags.overrides:
                journal.warn(overridden_flag(str(override)))
            if any(flag.name == "-fsanitize" for flag in flags.host):
                config = with_sanitizer_headers(config, tools, release)
            if may_undefine_ndebug or WITHOUT_NDEBUG in flags.host:
                config = replace(config, ndebug_dir=prepare_ndebug_wrappers(tools, release))
            compiler = Compiler(
                config=config,
                language=unit.language,
                flags=flags,
                path_flags=path_flags,
                is_relocatable=library.relocatable_device_code,
            )
            # nvcc puts the stem into symbols' names, so a new file beside this one must not change it.
            own_number = _number_of(unit.path) if compiler.uses_nvcc else position
            planned[number].append(Compilation(compiler=compiler, source=unit.path, stem=f"{number}-{own_number}"))
    all_flags = [compilation.compiler.flags for compilations in planned for compilation in compilations]
    # gcc refuses a flag that it does not implement.
    if not toolchain.gcc:
        _warn_of_unused_flags(shell, toolchain.clang, all_flags, journal)
    return planned


def _number_of(path: str) -> int:
    return int.from_bytes(hashlib.sha256(path.encode()).digest()[:7])


def _with_dependencies(tools: BuildTools, toolchain: DriverConfig, library: LibraryPlan) -> DriverConfig:
    """Install a library's packages and CUDA libraries, and return the configuration that finds them."""
    prefixes = [tools.path(tools.packages(packages)) for packages in library.packages]
    cuda = prepare_cuda_libraries(tools, toolchain.cuda, library.cuda_libraries)
    return replace(
        toolchain,
        include_dirs=[*(f"{prefix}/include" for prefix in prefixes), *cuda.include_dirs],
        library_dirs=[*(f"{prefix}/lib" for prefix in prefixes), *cuda.link_dirs],
        has_libomp="omp" in library.link,
        nasm=_prepare_nasm(tools, toolchain.clang.platform, library),
    )


def _prepare_nasm(tools: BuildTools, platform: Platform, library: LibraryPlan) -> str | None:
    source = next((unit.path for unit in library.units if unit.language == "nasm"), None)
    if source and platform.traits.machine != "x86_64":
        raise InvalidInputError(f"{source} is assembly for x86-64, so it cannot be built for {platform}.")
    return str(tools.path(tools.packages("extras/nasm")) / "bin/nasm") if source else None


def _without_missing_folders(
    flags: Sequence[Flag], tree: SourceTree, config: DriverConfig, journal: Journal
) -> list[Flag]:
    """Drop the include folders of another machine. Only an image can have folders besides the sources."""
    kept = []
    for flag in flags:
        folder = flag.value or ""
        is_in_image = folder.startswith("/") and config.cuda and config.cuda.is_in_image
        if flag.name not in INCLUDE_FLAGS or tree.has_folder_inside(folder) or is_in_image:
            kept.append(flag)
        else:
            journal.warn(ignored_flag(flag, "it names no folder of the sources"))
    return kept


def _warn_of_unused_flags(shell: Shell, clang: Clang, flag_lists: Sequence[CompileFlags], journal: Journal) -> None:
    """Ask clang about flags that the farm does not know. A compilation itself may be cached, or silenced by `-w`."""
    unknown = (
        tuple(words_of(flag for flag in flags.host if not safe_flags.WARNING.fullmatch(str(flag))))
        for flags in flag_lists
        if not safe_flags.are_safe_for_host(flags)
    )
    for words in dict.fromkeys(unknown):
        output = shell.read_all([*clang.compile, "-###", *words, "-c", "-x", "c++", "/dev/null"], cwd=SOURCES)
        for warning in _CLANG_WARNING.findall(output):
            named = next((word for word in words if word.startswith("-") and word in warning), "A flag")
            journal.warn(ignored_flag(named, f"clang says {warning!r}"))
