"""Resolving a request's `libraries` to the exact files, flags and dependencies of each."""

import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from tffarm.errors import InvalidInputError
from tffarm.farm.planning.patterns import FileIndex, relative
from tffarm.farm.planning.sanitizers import plan_sanitizers
from tffarm.farm.planning.units import UnitPlanner
from tffarm.linkcheck.report import Finding
from tffarm.model.flag_warnings import ignored_flag
from tffarm.model.flags import INPUT, LINKER_WORD, Flag, is_relocatable, library_name, supplied_library
from tffarm.model.plan import CudaPlan, LibraryPlan
from tffarm.model.request import Library
from tffarm.platforms import Platform
from tffarm.sources.file_names import LIBRARY_FILE, SHARED_LIBRARY, SUFFIXES, is_c_family
from tffarm.sources.tree import SourceTree
from tffarm.targets.packages import PackageSet, pinned_sets

_CUDA_LIBRARY = re.compile(r"(cublas|cufft|curand|cusolver|cusparse|cudnn)\w*|(cuda)")
_OPENMP_RUNTIMES = ("gomp", "omp")
_TAKES_A_LIBRARYS_NAME = ("soname", "h", "install_name", "exclude-libs")


@dataclass(kw_only=True)
class LibraryPlanner:
    tree: SourceTree
    platform: Platform
    cuda: CudaPlan | None
    cudnn: str
    """The name of the pinned set with the cuDNN that this TensorFlow uses."""
    solve: Callable[[Sequence[str]], PackageSet]
    warnings: list[Finding] = field(default_factory=list)

    def plan(self, libraries: Sequence[Library]) -> list[LibraryPlan]:
        made = {f"{library.name.removesuffix('.so')}.so" for library in libraries}
        if len(made) < len(libraries):
            raise InvalidInputError("Two libraries have the same name, but for the ending .so.")
        return [self._plan(library, made) for library in libraries]

    @cached_property
    def _index(self) -> FileIndex:
        return FileIndex(self.tree)

    def _plan(self, library: Library, made: set[str]) -> LibraryPlan:
        selection = UnitPlanner(
            tree=self.tree, index=self._index, library=library, has_cuda=bool(self.cuda), warnings=self.warnings
        ).select()
        flags = [flag for flags in selection.flag_lists for flag in flags]
        # A Makefile often gives the same linker flags to both compilers.
        lists = dict.fromkeys(tuple(flag for flag in one if flag.tool == "linker") for one in selection.flag_lists)
        given = [flag for one in lists for flag in one]
        folders = self._library_folders(given)
        given = [flag for flag in given if flag.name != "-L"]
        linked = list(self._resolve_all(library, [*given, *map(_link_entry, library.link)], folders, made))
        given = linked[: len(given)]

        wants_openmp = any(flag.name == "-fopenmp" for flag in flags)
        openmp = wants_openmp or any(flag.name == "-l" and flag.value in _OPENMP_RUNTIMES for flag in linked)
        sanitizers, runtimes = plan_sanitizers(selection.flag_lists, self.platform)
        names = [
            *sanitizers,
            *_values("-l", [flag for flag in linked if self._is_for_the_linker(flag)]),
            *(["omp"] if openmp else []),
        ]
        packages = [self.solve(library.packages)] if library.packages else []
        return LibraryPlan(
            name=library.name.removesuffix(".so"),
            units=selection.units,
            include_dirs=[self._folder(library, folder) for folder in library.include_dirs],
            defines=[define.removeprefix("-D") for define in library.defines],
            link=names,
            link_flags=[word for flag in given if self._is_for_the_linker(flag) for word in flag.words],
            prebuilt=[relative(path) for path in _values(INPUT, linked)],
            cuda_libraries=self._cuda_libraries(names),
            packages=[*packages, *runtimes, *([self._openmp()] if openmp else [])],
            relocatable_device_code=bool(self.cuda) and is_relocatable(flags),
        )

    def _folder(self, library: Library, folder: str) -> str:
        if not self.tree.has_folder_inside(relative(folder)):
            raise InvalidInputError(
                f"Library {library.name}: `include_dirs` has {folder!r}, which is not a folder of the sources. "
                "Headers from elsewhere come through `packages`."
            )
        return relative(folder)

    def _library_folders(self, flags: Sequence[Flag]) -> list[str]:
        """Return the folders of `-L`. They only say which file a `-l` means: the linker never searches the tree."""
        folders = []
        for folder in _values("-L", flags):
            if self.tree.has_folder_inside(relative(folder)):
                folders.append(relative(folder))
            else:
                self.warnings.append(ignored_flag(f"-L{folder}", "it names no folder of the sources"))
        return folders

    def _resolve_all(
        self, library: Library, flags: Sequence[Flag], folders: Sequence[str], made: set[str]
    ) -> Iterator[Flag]:
        suffixes, previous = [self.platform.system.library_suffix, ".a"], ""
        for flag in flags:
            word = (flag.value or "") if flag.name == LINKER_WORD else ""
            if word in ("-Bstatic", "-Bdynamic"):
                suffixes = [".a"] if word == "-Bstatic" else [self.platform.system.library_suffix, ".a"]
            is_input = LIBRARY_FILE.fullmatch(word) and previous not in _TAKES_A_LIBRARYS_NAME
            if is_input and self.tree.has_file_inside(relative(word)):
                flag = Flag("linker", INPUT, word)
            previous = word.lstrip("-")
            yield self._resolve(library, flag, folders, suffixes, made)

    def _resolve(
        self, library: Library, flag: Flag, folders: Sequence[str], suffixes: Sequence[str], made: set[str]
    ) -> Flag:
        """Return the flag with a library of the tree named by its path, and a supplied one by its plain name."""
        path = flag.value or ""
        if flag.name == "-l":
            plain = library_name(flag)
            if supplied_library(plain) or _CUDA_LIBRARY.fullmatch(plain) or plain in _OPENMP_RUNTIMES:
                return Flag("linker", "-l", plain)
            if {f"{plain}.so", f"lib{plain}.so"} & set(map(posixpath.basename, made)):
                return Flag("linker", "-l", plain)
            found = self._in_tree(path, folders, suffixes, anywhere=not library.packages)
            return Flag("linker", INPUT, f"./{found}") if found else flag
        if flag.name != INPUT:
            return flag
        if not self.tree.has_file_inside(relative(path)):
            if f"{relative(path).removesuffix('.so')}.so" in made:
                return Flag("linker", "-l", posixpath.basename(path).removesuffix(".so"))
            raise InvalidInputError(f"Library {library.name} links {path!r}, which is not a file of the sources.")
        return Flag("linker", INPUT, f"./{relative(path)}")

    def _in_tree(self, name: str, folders: Sequence[str], suffixes: Sequence[str], *, anywhere: bool) -> str | None:
        """Find the prebuilt library that `-lname` means: the first in a folder of `-L`, or else the tree's only one."""
        files = [name[1:]] if name.startswith(":") else [f"lib{name}{suffix}" for suffix in suffixes]
        for path in (relative(f"{folder}/{file}") for folder in folders for file in files):
            if self.tree.has_file_inside(path):
                return path
        # As for the linker, a shared library hides the static one beside it.
        by_folder = {posixpath.dirname(path): path for file in reversed(files) for path in self._index.named(file)}
        if not (anywhere and by_folder):
            return None
        first, *others = sorted(by_folder.values())
        for other in others:
            self._require_alike(name, first, other)
        return first

    def _require_alike(self, name: str, first: str, second: str) -> None:
        """Refuse two candidates for `-lname` that differ, or whose neighbours do. One may be an earlier output."""
        folders = posixpath.dirname(first), posixpath.dirname(second)
        in_both = set(self.tree.names_in(folders[0])) & set(self.tree.names_in(folders[1]))
        beside = [[posixpath.join(folder, file) for folder in folders] for file in sorted(in_both)]
        for one, other in [[first, second], *(pair for pair in beside if SHARED_LIBRARY.fullmatch(pair[0]))]:
            are_files = self.tree.has_file(one) and self.tree.has_file(other)
            if are_files and self.tree.read(one) != self.tree.read(other):
                raise InvalidInputError(
                    f"-l{name} could bring {one} or {other}, which differ. Delete the one that is an earlier output, "
                    "or give `link` a path."
                )

    def _is_for_the_linker(self, flag: Flag) -> bool:
        """Return False for a library that the farm links by itself, and for CUDA's in a CPU build."""
        name = (flag.value or "") if flag.name == "-l" else ""
        if supplied_library(name) or name in _OPENMP_RUNTIMES:
            return False
        return bool(self.cuda) or not _CUDA_LIBRARY.fullmatch(name)

    def _cuda_libraries(self, names: list[str]) -> list[str]:
        if not self.cuda or self.cuda.is_in_image:
            return []
        wanted = {match[1] or match[2] for name in names if (match := _CUDA_LIBRARY.fullmatch(name))}
        sets = sorted(self.cudnn if name == "cudnn" else name for name in wanted)
        if missing := [name for name in sets if name not in self.cuda.package_sets]:
            raise InvalidInputError(
                f"There is no package of lib{missing[0]} for CUDA {self.cuda.version}. Ask for another CUDA version."
            )
        return sets

    def _openmp(self) -> PackageSet:
        if runtime := pinned_sets("cpu").get(f"openmp-{self.platform}"):
            return runtime
        raise InvalidInputError(f"The farm has no OpenMP runtime for {self.platform}. Leave out -fopenmp.")


def whole_library(tree: SourceTree) -> Library:
    """Return one library of every C, C++ and CUDA file, named after the file that registers its ops."""
    files = tree.files()
    sources = list(filter(is_c_family, files))
    if not sources:
        raise InvalidInputError(
            f"The sources hold nothing to compile: no file ends in {', '.join(SUFFIXES)}. "
            f"They are {', '.join(files[:5])}{' and more' if len(files) > 5 else ''}."
        )
    registering = [path for path in sources if re.search(rb"\bREGISTER_OP\s*\(", tree.read(path))]
    return Library(
        name=library_name_for(registering or sources),
        srcs=["**"],
        # The worker adds those of these that are needed.
        exclude=["**/*.{S,s,sx,proto}"],
        include_dirs=["include"] if tree.has_folder("include") else [],
    )


def library_name_for(paths: Iterable[str], fallback: str = "") -> str:
    """Name a library after these files, if they are all named alike."""
    stems = {posixpath.basename(path).partition(".")[0] for path in paths}
    return re.sub(r"^\W|[^\w .+-]", "_", stems.pop() if len(stems) == 1 else fallback)[:100] or "ops"


def _link_entry(entry: str) -> Flag:
    """Parse an entry of `link`, which is a path, or a name with or without `-l`."""
    name = entry.removeprefix("-l").strip()
    is_path = not name.startswith(":") and ("/" in name or LIBRARY_FILE.fullmatch(name))
    return Flag("linker", INPUT if is_path else "-l", name)


def _values(name: str, flags: Sequence[Flag]) -> list[str]:
    return list(dict.fromkeys(flag.value or "" for flag in flags if flag.name == name))
