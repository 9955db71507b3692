"""From a request's `libraries` to the exact files, flags and dependencies of each."""

import posixpath
import re
import shlex
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from wcmatch import glob

from tffarm.errors import InvalidInputError
from tffarm.linkcheck.report import Finding
from tffarm.plan import CudaPlan, Language, LibraryPlan, Unit
from tffarm.request import Library
from tffarm.sources.tree import SourceTree
from tffarm.targets.packages import PackageSet, pinned_sets
from tffarm.targets.platforms import Platform

_LANGUAGES: dict[str, Language] = {
    ".cu.cc": "cuda",
    ".cu": "cuda",
    ".cc": "c++",
    ".cpp": "c++",
    ".cxx": "c++",
    ".c": "c",
}
_CUDA_LIBRARY = re.compile(r"(cublas|cufft|curand|cusolver|cusparse|cudnn)\w*|(cuda)")
_ALWAYS_LINKED = re.compile(r"cudart(_static)?|cudadevrt|tensorflow_framework(\.\d)?|stdc\+\+|c\+\+|c|m|dl|rt|pthread")
_LIBRARY_FILE = re.compile(r".*(/.*|\.(a|o|dylib|so(\.\d+)*))")
_RELOCATABLE = re.compile(r"-dc|--device-c|(-rdc|--relocatable-device-code)[= ]true")


@dataclass(kw_only=True)
class LibraryPlanner:
    tree: SourceTree
    platform: Platform
    cuda: CudaPlan | None
    cudnn: str
    """The name of the pinned set with the cuDNN that this TensorFlow uses."""
    solve: Callable[[Sequence[str]], PackageSet]
    warnings: list[Finding] = field(default_factory=list)

    def plan(self, libraries: Sequence[Library] | None) -> list[LibraryPlan]:
        files = self.tree.files()
        libraries = libraries or [self._default(files)]
        made = {f"{library.name.removesuffix('.so')}.so" for library in libraries}
        if len(made) < len(libraries):
            raise InvalidInputError("Two libraries have the same name, but for the ending .so.")
        return [self._plan(library, files, made) for library in libraries]

    def _default(self, files: list[str]) -> Library:
        """One library of every source, named after the file that registers its ops."""
        sources = list(filter(_language, files))
        if not sources:
            raise InvalidInputError(
                f"The sources hold nothing to compile: no file ends in {', '.join(_LANGUAGES)}. "
                f"They are {', '.join(files[:5])}{' and more' * (len(files) > 5)}."
            )
        registering = [path for path in sources if re.search(rb"\bREGISTER_OP\s*\(", self.tree.read(path))]
        stems = {posixpath.basename(path).partition(".")[0] for path in registering or sources}
        name = re.sub(r"^\W|[^\w .+-]", "_", stems.pop())[:100] if len(stems) == 1 else ""
        return Library(name=name or "ops", srcs=["**"], include_dirs=["include"] * self.tree.has_folder("include"))

    def _plan(self, library: Library, files: list[str], made: set[str]) -> LibraryPlan:
        units = self._units(library, files)
        flags = [flag for unit in units for flag in unit.flags]
        shared_flags = _split([*library.cxx_flags, *library.nvcc_flags])
        linked = [re.sub("^-l", "", entry) for entry in library.link + [f for f in shared_flags if f.startswith("-l")]]
        linked = [entry for entry in dict.fromkeys(linked) if entry != "ineinfo"]  # nvcc's -lineinfo
        if not library.packages:
            linked = [self._in_tree(entry, files, made) or entry for entry in linked]
        names = [name for name in linked if not _LIBRARY_FILE.fullmatch(name) and not _ALWAYS_LINKED.fullmatch(name)]
        openmp = any(re.search(r"(^|[=,])-fopenmp\b(?!-)", flag) for flag in flags) or bool({"gomp", "omp"} & {*names})
        names = [name for name in names if name not in ("gomp", "omp")] + ["omp"] * openmp
        if not self.cuda:
            names = [name for name in names if not _CUDA_LIBRARY.fullmatch(name)]
        return LibraryPlan(
            name=library.name.removesuffix(".so"),
            units=units,
            include_dirs=[self._folder(library, folder) for folder in library.include_dirs],
            defines=[define.removeprefix("-D") for define in library.defines],
            link=names,
            link_flags=[flag for flag in _split(library.cxx_flags) if flag.startswith("-Wl,")],
            prebuilt=[self._prebuilt(library, entry) for entry in linked if _LIBRARY_FILE.fullmatch(entry)],
            cuda_libraries=self._cuda_libraries(names),
            packages=([self.solve(library.packages)] if library.packages else [])
            + ([self._openmp()] if openmp else []),
            relocatable_device_code=any(_RELOCATABLE.search(" ".join(u.flags)) for u in units if u.language == "cuda"),
        )

    def _units(self, library: Library, files: list[str]) -> list[Unit]:
        chosen = _matching(library, "srcs", library.srcs, files)
        chosen -= {path for pattern in library.exclude for path in _glob(pattern, files)}
        overrides = [(o, _matching(library, "overrides", o.srcs, files)) for o in library.overrides]
        units = []
        for path in sorted(chosen):
            own = [override for override, paths in overrides if path in paths]
            language = next((o.language for o in reversed(own) if o.language), _language(path))
            if language:
                shared = library.nvcc_flags if language == "cuda" else library.cxx_flags
                flags = _split([*shared, *(flag for override in own for flag in override.flags)])
                units.append(Unit(path=path, language=language, flags=flags))
        if not self.cuda:
            units = self._without_cuda(library, units)
        if not units:
            raise InvalidInputError(f"Library {library.name} has no C, C++ or CUDA file among its `srcs`.")
        return units

    def _without_cuda(self, library: Library, units: list[Unit]) -> list[Unit]:
        """As TensorFlow's own rules do, so that one tree serves both kinds of build."""
        kept = [unit for unit in units if unit.language != "cuda"]
        skipped = ", ".join(unit.path for unit in units if unit.language == "cuda")
        if skipped and not kept:
            raise InvalidInputError(f'Library {library.name} has only CUDA files ({skipped}). Set `cuda` to "auto".')
        if skipped:
            self.warnings.append(
                Finding(
                    code="cuda-sources-skipped",
                    severity="note",
                    message=f"This is a CPU build, so {library.name} leaves out {skipped}.",
                    fix='To compile them, set `cuda` to "auto" or a version.',
                )
            )
        return kept

    def _folder(self, library: Library, folder: str) -> str:
        path = _relative(folder)
        if path.startswith("/") or not self.tree.has_folder(path):
            raise InvalidInputError(
                f"Library {library.name}: `include_dirs` has {folder!r}, which is not a folder of the sources. "
                "Headers from elsewhere come through `packages`."
            )
        return path

    def _in_tree(self, name: str, files: list[str], made: set[str]) -> str | None:
        """The prebuilt library that `-lname` means, with a Makefile's `-L`, if the tree has just one."""
        is_provided = _ALWAYS_LINKED.fullmatch(name) or _CUDA_LIBRARY.fullmatch(name) or name in ("omp", "gomp")
        if is_provided or made & {f"{name}.so", f"lib{name}.so"}:
            return None
        for file in (f"lib{name}{self.platform.library_suffix}", f"lib{name}.a"):
            if len(found := [path for path in files if posixpath.basename(path) == file]) == 1:
                return f"./{found[0]}"
        return None

    def _prebuilt(self, library: Library, entry: str) -> str:
        path = _relative(entry)
        if path.startswith("/") or not self.tree.has_file(path):
            raise InvalidInputError(
                f"Library {library.name}: `link` has {entry!r}, which is not a file of the sources."
            )
        return path

    def _cuda_libraries(self, names: list[str]) -> list[str]:
        if not self.cuda or self.cuda.image:
            return []
        wanted = {match[1] or match[2] for name in names if (match := _CUDA_LIBRARY.fullmatch(name))}
        sets = sorted(self.cudnn if name == "cudnn" else name for name in wanted)
        if missing := [name for name in sets if name not in pinned_sets(f"cuda-{self.cuda.version}")]:
            raise InvalidInputError(
                f"There is no package of lib{missing[0]} for CUDA {self.cuda.version}. Ask for another CUDA version."
            )
        return sets

    def _openmp(self) -> PackageSet:
        if runtime := pinned_sets("cpu").get(f"openmp-{self.platform}"):
            return runtime
        raise InvalidInputError(f"The farm has no OpenMP runtime for {self.platform}. Leave out -fopenmp.")


def _language(path: str) -> Language | None:
    return next((language for ending, language in _LANGUAGES.items() if path.endswith(ending)), None)


def _relative(path: str) -> str:
    return posixpath.normpath(unicodedata.normalize("NFC", path).replace("\\", "/"))


def _glob(pattern: str, files: list[str]) -> list[str]:
    """A file, everything in a folder, or a pattern with `*`, `**` and `{a,b}`."""
    pattern = _relative(pattern)
    literal = [path for path in files if pattern in (".", path) or path.startswith(f"{pattern}/")]
    try:
        return literal or glob.globfilter(files, pattern, flags=glob.GLOBSTAR | glob.BRACE)
    except Exception as error:  # wcmatch does not export the error for too many brace expansions.
        raise InvalidInputError(f"The pattern {pattern!r} cannot be used: {error}") from error


def _matching(library: Library, field: str, patterns: Sequence[str], files: list[str]) -> set[str]:
    """A wildcard may match nothing, as `*.cu` does in a tree without CUDA. A plain name may not, nor the whole list."""
    found = {pattern: _glob(pattern, files) for pattern in patterns}
    unmatched = [pattern for pattern, paths in found.items() if not paths]
    if wrong := unmatched if len(unmatched) == len(found) else [p for p in unmatched if not re.search(r"[*?[{]", p)]:
        raise InvalidInputError(
            f"Library {library.name}: in `{field}`, {wrong[0]!r} matches no file. Paths start at the top of the "
            f"sources, which hold {', '.join(sorted(files, key=lambda path: not _language(path))[:5])}"
            f"{' and more' * (len(files) > 5)}. `tffarm build` leaves out what .gitignore names."
        )
    return {path for paths in found.values() for path in paths}


def _split(flags: Sequence[str]) -> list[str]:
    """People paste `-gencode arch=...` from a Makefile as one entry. A define or a folder keeps its spaces."""
    try:
        return [
            word for flag in flags for word in ([flag] if re.match(r"-[DI](?!.* -)\S", flag) else shlex.split(flag))
        ]
    except ValueError as error:
        raise InvalidInputError(f"A flag has an unmatched quote: {' '.join(flags)}") from error
