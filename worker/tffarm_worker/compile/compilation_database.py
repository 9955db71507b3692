"""Describing an op's compilations to an editor on another machine: their commands, and every header that they can see.

Whole folders of headers are sent, and not only the files that are included, since the user is about to add an #include.
"""

import posixpath
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path, PurePosixPath

from isal import igzip

from tffarm.model.compile_commands import COMMANDS, DATABASE, HEADERS, CompileCommand, headers_archive
from tffarm.results import FailureKind
from tffarm.sources.file_names import SUFFIXES
from tffarm_worker.compile.compilations import Compilation
from tffarm_worker.context.failures import failed
from tffarm_worker.context.shell import SOURCES, Shell
from tffarm_worker.toolchain.driver.config import Clang

_SEARCH_LIST = re.compile(r"^#include <\.\.\.> search starts here:\n(.*)^End of search list", re.MULTILINE | re.DOTALL)
_FOLDER_OPTIONS = ("-isystem", "-idirafter", "-stdlib++-isystem")
# An editor's own copy of these defers to any later one, which has the same include guard and would define nothing.
_HIDES_THE_EDITORS = ("--exclude=stdatomic.h", "--exclude=stdckdint.h")
# Equal folders give equal archives, which the store and the user's cache then hold once.
_TAR = (
    *("tar", "--create", "--dereference", "--hard-dereference", "--warning=no-file-removed", "--sort=name"),
    *("--mtime=@0", "--owner=0", "--group=0", "--numeric-owner", "--mode=u=rwX,go=rX"),
)


def write_database(
    shell: Shell, compilations: Iterable[Compilation], generated: Sequence[str], folder: Path
) -> list[Path]:
    """Write the database and its archives of headers into a folder. `generated` are files that only the farm has."""
    compilations = [one for one in compilations if one.compiler.language in SUFFIXES.values()]
    system = (
        _system_headers(shell, compilations[0].compiler.config.clang) if compilations else _SystemHeaders([], [], [])
    )
    named = {folder for one in compilations for folder in _folders_in(_farm_flags(one, system))}
    roots = _outermost(_existing(shell, sorted(named)))
    archives = [
        _pack(
            shell, root, ["."], folder / headers_archive(number), _HIDES_THE_EDITORS if root in system.builtin else ()
        )
        for number, root in enumerate(roots)
    ]
    generated_flags = []
    if generated:
        archives.append(_pack(shell, SOURCES, generated, folder / headers_archive(len(roots))))
        # An #include may name a generated header from any folder above it.
        above = sorted(
            {parent for path in generated for parent in PurePosixPath(HEADERS, str(len(roots)), path).parents[:-2]}
        )
        generated_flags = _pairs("-idirafter", map(str, above))

    def translate(path: str) -> str | None:
        for number, root in enumerate(roots):
            if f"{path}/".startswith(f"{root}/"):
                return f"{HEADERS}/{number}{path.removeprefix(root)}"
        return None

    commands = [
        CompileCommand(
            directory=".",
            file=one.source,
            arguments=[*_translated(_arguments(one, system), translate), *generated_flags, "-c", one.argument],
        )
        for one in compilations
    ]
    (folder / DATABASE).write_bytes(COMMANDS.dump_json(commands))
    return [folder / DATABASE, *archives]


@dataclass(frozen=True)
class _SystemHeaders:
    """The folders of the farm's C++ and C libraries, between which an editor searches its own clang's headers."""

    cxx: list[str]
    c: list[str]
    builtin: list[str]
    """The headers of the farm's clang. They come last, for a clangd that lacks its own, as conda-forge's does."""


def _system_headers(shell: Shell, clang: Clang) -> _SystemHeaders:
    def searched(*flags: str) -> list[str]:
        output = shell.read_all([*clang.compile, *flags, "-E", "-v", "/dev/null"])
        listing = _SEARCH_LIST.search(output)
        if not listing:
            raise failed(FailureKind.INFRASTRUCTURE, "Clang does not list its headers.", output)
        lines = (line.strip() for line in listing[1].splitlines() if not line.endswith("(framework directory)"))
        return list(map(posixpath.normpath, lines))

    of_c = searched("-xc", "-nobuiltininc")
    of_cxx = [folder for folder in searched("-xc++", "-nobuiltininc") if folder not in of_c]
    return _SystemHeaders(cxx=of_cxx, c=of_c, builtin=[folder for folder in searched("-xc") if folder not in of_c])


def _arguments(compilation: Compilation, system: _SystemHeaders) -> list[str]:
    compiler = compilation.compiler
    language = ["-x", compiler.language]
    if compiler.language == "cuda":
        # These do what finding a whole toolkit would. The version only decides how a kernel is launched, which
        # has not changed since, and a clang takes one that it does not know for the oldest.
        language += ["--cuda-host-only", "-nocudainc", "-nocudalib", "-include", "__clang_cuda_runtime_wrapper.h"]
        language += ["-Xclang", "-target-sdk-version=10.1"]
    return [
        "clang++" if compiler.is_cxx else "clang",
        *_host_flags(compilation, system),
        *compiler.user_flags,
        *language,
    ]


def _host_flags(compilation: Compilation, system: _SystemHeaders) -> list[str]:
    """Return the farm's flags for clang, whichever compiler the build uses, with its libraries' folders spelled out."""
    compiler = compilation.compiler
    clang = compiler.config.clang
    flags = [
        f"--target={clang.platform.traits.triple}",
        "-nostdlibinc",
        *_pairs("-idirafter", [*system.c, *system.builtin]),
    ]
    if compiler.is_cxx:
        flags += _pairs("-stdlib++-isystem", system.cxx)
    config = replace(compiler.config, gcc=None, clang=replace(clang, target_flags=flags))
    return replace(compiler, config=config).host[1:]


def _farm_flags(compilation: Compilation, system: _SystemHeaders) -> list[str]:
    """Return the flags that name the farm's own folders. No folder that a user names is packed."""
    return [*_host_flags(compilation, system), *_pairs("-isystem", compilation.compiler.config.include_dirs)]


def _folders_in(words: Sequence[str]) -> list[str]:
    return [word for option, word in pairwise(words) if option in _FOLDER_OPTIONS]


def _translated(words: Sequence[str], translate: Callable[[str], str | None]) -> list[str]:
    """Return the words with each of the sandbox's folders replaced, or left out if it does not exist."""
    result: list[str] = []
    for word in words:
        if not (result and result[-1] in _FOLDER_OPTIONS and word.startswith("/")):
            result.append(word)
        elif translated := translate(word):
            result.append(translated)
        else:
            result.pop()
    return result


def _existing(shell: Shell, folders: Sequence[str]) -> list[str]:
    output = bytearray()
    shell.run(
        ["sh", "-c", 'for path; do [ ! -d "$path" ] || printf "%s\\0" "$path"; done', "sh", *folders],
        stdout=output.extend,
    )
    return output.decode().split("\0")[:-1]


def _outermost(folders: Sequence[str]) -> list[str]:
    return [folder for folder in folders if not any(folder.startswith(f"{other}/") for other in folders)]


def _pack(shell: Shell, folder: str, names: Sequence[str], destination: Path, options: Sequence[str] = ()) -> Path:
    with destination.open("wb") as file, igzip.IGzipFile("", "wb", fileobj=file, mtime=0) as compressed:

        def write(data: bytes) -> None:
            compressed.write(data)

        argv = [*_TAR, *options, "--directory", folder, "--null", "--files-from=-"]
        outcome = shell.run(argv, stdin=["\0".join(names).encode()], stdout=write)
    # The status is 1 after a link that leads nowhere, of which packages have some.
    if outcome.status not in (0, 1):
        raise failed(FailureKind.INFRASTRUCTURE, "A folder of headers cannot be packed.", outcome.output)
    return destination


def _pairs(option: str, values: Iterable[str]) -> list[str]:
    return [word for value in values for word in (option, value)]
