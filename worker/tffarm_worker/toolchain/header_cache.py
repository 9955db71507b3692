"""Making precompiled headers. The farm makes each from its own headers alone, in a sandbox with no submitted file."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

from tffarm.disk.lru import trim
from tffarm.disk.tools import SECONDS_SAFE_FROM_EVICTION
from tffarm.errors import UnavailableError
from tffarm.model.kinds import KINDS
from tffarm.settings import GIB, Settings
from tffarm.sources.file_names import Language
from tffarm_worker.context.build import BuildContext
from tffarm_worker.context.failures import BuildFailedError
from tffarm_worker.context.shell import Shell
from tffarm_worker.toolchain.driver.caches.headers import (
    COMMON_SHAPES,
    GPU_HELPER,
    HEADER_FILE,
    KERNEL,
    OP,
    SHAPES,
    HeaderSpec,
)
from tffarm_worker.toolchain.driver.caches.vocabulary import VOCABULARY_FILE, Vocabulary, word_list
from tffarm_worker.toolchain.driver.compiler import Compiler
from tffarm_worker.toolchain.driver.config import DriverConfig
from tffarm_worker.toolchain.driver.policy import compile_flags

_FOLDER = "headers"
HEADER_PREFIX = f"{_FOLDER}/r{KINDS['op'].revision}-"
"""The start of the name of each header's entry in the tools folder."""

_MEMORY_PER_COMPILER = 1.5 * GIB
# A header takes about as long to make as one and a half files take without it.
_MIN_FILES_TO_WAIT = 3


class HeaderRequests:
    """Decides whether one build waits for the headers that its files want, or leaves them for idle time."""

    def __init__(self, context: BuildContext) -> None:
        self._context = context
        self._waiting: Counter[HeaderSpec] = Counter()
        self._deferred: set[HeaderSpec] = set()
        self._tried: set[HeaderSpec] = set()

    def want(self, specs: Iterable[HeaderSpec], *, without_any: Iterable[HeaderSpec]) -> None:
        """Ask for a header for each of some files. `without_any` has those of the files that can use no other."""
        self._waiting.update(without_any)
        urgent = []
        for spec in dict.fromkeys(spec for spec in specs if spec not in self._tried):
            marker = _wanted_marker(self._context.tools.folder.path(_entry(spec)))
            # The first build never waits for what only later ones gain by. A second build that wants it does.
            is_second = spec not in self._deferred and marker.exists()
            if self._waiting[spec] >= _MIN_FILES_TO_WAIT or (self._waiting[spec] and is_second):
                urgent.append(spec)
            elif spec not in self._deferred:
                self._deferred.add(spec)
                with suppress(OSError):
                    marker.parent.mkdir(parents=True, exist_ok=True)
                    marker.touch()
                self._context.later(partial(make_headers, specs=[spec]))
        self._tried.update(urgent)
        make_headers(self._context, urgent)

    def use(self, folder: str) -> None:
        """Keep the header in this folder of the sandbox from eviction."""
        self._context.tools.folder.find(f"{_FOLDER}/{posixpath.basename(folder)}")


def compilers_at_once(settings: Settings) -> int:
    return max(1, min(settings.build_cpus, int(settings.build_memory / _MEMORY_PER_COMPILER)))


def usual_headers(config: DriverConfig) -> list[HeaderSpec]:
    """Return the precompiled headers that ops most often use. Others are made once a build has needed them."""

    def for_each_pass(language: Language, switches: dict[str, str], *headers: str) -> list[HeaderSpec]:
        compiler = Compiler(config=config, language=language, flags=compile_flags([], language, config))
        return [HeaderSpec.of(compiler, index, switches, headers) for index in range(len(compiler.passes))]

    threads, gpu = {"EIGEN_USE_THREADS": ""}, {"EIGEN_USE_GPU": ""}
    settings = [{}, threads, gpu, gpu | threads] if config.cuda else [{}, threads]
    groups = [for_each_pass("c++", switches, KERNEL) for switches in settings]
    groups += [for_each_pass("c++", {}, first, shapes) for first in (KERNEL, OP) for shapes in (SHAPES, COMMON_SHAPES)]
    if config.cuda and config.cuda.compiler == "clang":
        groups.append(for_each_pass("cuda", gpu, KERNEL, GPU_HELPER))
    return [spec for group in groups for spec in group]


def make_headers(context: BuildContext, specs: Sequence[HeaderSpec]) -> None:
    """Precompile those headers that the tools folder lacks. A failure to do so fails no build."""
    with ThreadPoolExecutor(compilers_at_once(context.settings)) as pool:
        list(pool.map(partial(_make_header, context), specs))
    context.journal.check()


def _make_header(context: BuildContext, spec: HeaderSpec) -> None:
    def make(folder: Path) -> None:
        context.journal.progress(f"Precompiling {', '.join(Path(header).name for header in spec.headers)}")
        emit = ["-S", "-Xclang", "-emit-pch", "-Xclang", "-fno-pch-timestamp", "-fpch-instantiate-templates"]
        with context.sandboxes.shell() as shell:
            # Clang records the path of the text, and reads it again on use. Standard input has no path.
            if shell.run([*spec.command, "-w", *emit, "-", "-o", HEADER_FILE], stdin=[spec.text.encode()]).succeeded:
                shell.copy_out({HEADER_FILE: folder / HEADER_FILE})
                vocabulary = _learn_vocabulary(shell, spec, context.release().include_dir)
                (folder / VOCABULARY_FILE).write_text(vocabulary.to_json())
            else:
                (folder / VOCABULARY_FILE).touch()

    with suppress(BuildFailedError, UnavailableError, OSError):
        folder = context.tools.folder.ensure(_entry(spec), make, context.journal.progress)
        _wanted_marker(folder).unlink(missing_ok=True)
        limit = context.settings.max_header_cache_size
        trim(folder.parent.glob("[!.]*"), limit, grace_seconds=SECONDS_SAFE_FROM_EVICTION)


def _learn_vocabulary(shell: Shell, spec: HeaderSpec, tensorflow: Path) -> Vocabulary:
    def output_of(script: str, *arguments: str, stdin: str = "") -> str:
        output = bytearray()
        shell.run(["bash", "-c", script, "bash", *arguments], stdin=[stdin.encode()], stdout=output.extend)
        return output.decode(errors="replace")

    expanded = output_of('"$@" -w -E -dD -dI -v - 2> log', *spec.command, stdin=spec.text)
    paths = set(re.findall(r'(?m)^# \d+ "(/.*)"', expanded))
    text = output_of('mapfile -t; cat "${MAPFILE[@]}"', stdin="\n".join(paths))
    search_path = output_of("cat log").partition("search starts here:")[2].partition("End of search list.")[0]
    # A name in quotes may be relative to the header that has it.
    quoted = {name for name in re.findall(r'(?m)^#include "(.+?)"', expanded) if (tensorflow / name).is_file()}
    return Vocabulary(
        held=sorted(quoted.union(re.findall(r"(?m)^#include <(.+?)>", expanded))),
        included=sorted(set(re.findall(r'(?m)^#include\w* ["<](.+?)[">]', expanded))),
        probed=sorted(set(re.findall(r'(?i)has_include\w*\s*\(\s*["<](.+?)[">]', text))),
        top_names=output_of('ls -A "$@"', *re.findall(r"(?m)^ (/.*)", search_path)).splitlines(),
        defined=word_list(set(re.findall(r"(?m)^#define (\w+)", expanded)) - dict(spec.switches).keys()),
        mentioned=word_list(re.findall(r"\w+", text + expanded)),
    )


def _entry(spec: HeaderSpec) -> str:
    return f"{_FOLDER}/{posixpath.basename(spec.folder)}"


def _wanted_marker(folder: Path) -> Path:
    """Return the file that says that a build has wanted the header of this folder."""
    return folder.with_name(f".{folder.name}.wanted")
