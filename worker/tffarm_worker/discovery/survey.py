"""What can be told of a tree before anything is compiled: each file's role, and the settings that it needs."""

import posixpath
import re
import shlex
from collections import defaultdict
from collections.abc import Iterable, Sequence

from tffarm.model.plan import LibraryPlan
from tffarm.model.request import Library, Override
from tffarm.sources.file_names import PROTO, language_of
from tffarm.sources.protos import IN_TENSORFLOW
from tffarm.sources.tree import SourceTree
from tffarm_worker.discovery.includes import IncludeGraph, SuppliedHeaders
from tffarm_worker.discovery.nearness import without_suffix
from tffarm_worker.discovery.roles import Role, Roles
from tffarm_worker.discovery.source_facts import mentions_a_registry

OPENMP = "-fopenmp"

_GENERATED_HEADER = ".pb.h"
_CUDA_LIBRARY_HEADER = re.compile(r"(?:.*/)?(cublasLt|cublas|cufft|curand|cusolver|cusparse|cudnn)\w*\.h")
_CUDA_DRIVER_FUNCTION = re.compile(r"cu(Init|Ctx|Module|Launch|Mem|Device|Stream|Func|GetError|Link)\w*")
_GPU_SWITCH = re.compile(r"(\w*_|ENABLE|USE|WITH|HAVE|HAS)?(GPU|CUDA)(_\w*)?")
_CPU_SWITCH = re.compile(r"\w*?(ENABLE|USE|WITH|HAVE|HAS)_?CPU")
# The macros of the toolchain, those that turn a device off, and those that are numbers.
_NO_SWITCH = re.compile(r"__|GOOGLE_|EIGEN_|(\w*_)?(NO|NOT|DISABLED?|WITHOUT|SKIP|ONLY|VERSION|ARCH|MAJOR|MINOR)(_|$)")


class Survey:
    """The sources of a tree, as the candidates for its libraries."""

    def __init__(
        self, tree: SourceTree, whole: LibraryPlan, supplied: SuppliedHeaders, *, has_cuda: bool, has_openmp: bool
    ) -> None:
        """`whole` is the library of every C, C++ and CUDA file that this target compiles."""
        self._whole = whole
        self._has_cuda = has_cuda
        assembly = [path for path in tree.files() if _is_assembly(path) and "/." not in f"/{path}"]
        self.sources = sorted([*(unit.path for unit in whole.units), *assembly])
        self.graph = graph = IncludeGraph(tree, self.sources, whole.include_dirs, supplied)
        self.roles = Roles(graph, self.sources)
        self._tree = tree
        self._proto_of = {unit.path: unit.proto for unit in whole.units if unit.proto}

        self._folders = graph.folders
        with_pragmas = graph.includers(path for path, facts in graph.facts.items() if facts.has_openmp_pragma)
        self._with_openmp = with_pragmas | graph.including("omp.h".__eq__) if has_openmp else set()

    @property
    def c_family(self) -> list[str]:
        """The sources without the assembly, which is for one processor and is compiled only for a symbol's sake."""
        return [unit.path for unit in self._whole.units]

    @property
    def switch_sets(self) -> list[list[str]]:
        """The sets of macros to try, the largest first. A project's own build defines them to enable its kernels."""
        facts = self.graph.facts
        guards = {macro for path in self.roles.registering for macro in facts[path].registration_guards}
        guards -= {macro for own in facts.values() for macro in own.macros}
        switches = sorted(macro for macro in guards if not _NO_SWITCH.match(macro))
        of_cpu = set(filter(_CPU_SWITCH.fullmatch, switches))
        of_gpu = set()
        if self._has_cuda:
            of_gpu = set(filter(_GPU_SWITCH.fullmatch, switches))
            # The kernels in the #else of a switch for the CPU are those for the GPU.
            of_cpu -= set(self.blocked_by(of_cpu))
        return list(map(sorted, dict.fromkeys(map(frozenset, [of_cpu | of_gpu, of_cpu, ()]))))

    def blocked_by(self, macros: Iterable[str]) -> list[str]:
        """Return those of the macros that turn some registration off."""
        facts = self.graph.facts
        return sorted({m for path in self.roles.registering for m in facts[path].registration_blockers} & set(macros))

    def ignore_pragmas(self, paths: Iterable[str]) -> list[str]:
        """Turn OpenMP off for those of these files that have it and can do without. Return them."""
        needing = self.graph.including("omp.h".__eq__, unconditionally=True)
        serial = self._with_openmp.intersection(paths) - needing
        self._with_openmp -= serial
        return sorted(serial)

    @property
    def protos(self) -> list[str]:
        """The .proto files whose headers the ops or their helpers include. Others may be for Python alone."""
        graph, found = self.graph, set()
        for path in graph.included([*self.roles.having(Role.REGISTRAR), *self.roles.having(Role.HELPER)]):
            for include in graph.facts[path].includes:
                stem = include.name.removesuffix(_GENERATED_HEADER)
                if stem == include.name or IN_TENSORFLOW.fullmatch(stem):
                    continue
                beside = self._tree.resolve_inside(posixpath.join(posixpath.dirname(path), stem + PROTO))
                found.add(beside if beside and self._tree.has_file(beside) else graph.nearest(stem + PROTO, path))
        return sorted(filter(None, found))

    def companions(self, paths: Iterable[str]) -> list[str]:
        """Return the helpers that are named after a header which these files include, or which such a helper does."""
        helpers = defaultdict(list)
        for path in self.roles.having(Role.HELPER):
            if not _is_assembly(path):
                helpers[without_suffix(path)].append(path)
        found, waiting = [], list(paths)
        while waiting:
            waiting = [path for file in self.graph.included(waiting) for path in helpers.pop(without_suffix(file), [])]
            found += waiting
        return sorted(found)

    def plugins(self) -> dict[str, set[str]]:
        """Return each helper that adds itself to a registry of the project, with the files that can use the registry.

        Nothing refers to such a file, so no symbol would bring it into a library.
        """
        graph = self.graph
        registries = {path for path, facts in graph.facts.items() if mentions_a_registry(facts)}
        plugins = (path for path in self.roles.having(Role.HELPER) if graph.facts[path].has_static_registrar)
        return {path: graph.includers(graph.included_by([path]) & registries) for path in plugins}

    def library(self, name: str, paths: Sequence[str], defines: Sequence[str], *, merge_flags: bool) -> Library:
        """Describe the library of these files. Without `merge_flags`, each gets only the flags that it needs itself."""
        common = self._common_folders(paths) if merge_flags else []
        for_host = [path for path in paths if language_of(path) in ("c", "c++")]
        all_use_openmp = merge_flags and bool(for_host) and self._with_openmp.issuperset(for_host)
        by_flags = defaultdict(list)
        for path in paths:
            flags = [self._folder_flag(folder) for folder in self._folders[path] if folder not in common]
            if path in self._with_openmp and language_of(path) in ("c", "c++") and not all_use_openmp:
                flags.append(OPENMP)
            by_flags[tuple(flags)].append(self._proto_of.get(path, path))
        needs_runtime = not self._with_openmp.isdisjoint(paths) and self._with_openmp.isdisjoint(for_host)
        # The limits on a request's lists do not apply.
        return Library.model_construct(
            name=name,
            srcs=[self._proto_of.get(path, path) for path in paths],
            include_dirs=[*self._whole.include_dirs, *common],
            defines=list(defines),
            cxx_flags=[OPENMP] if all_use_openmp else [],
            link=[*self._cuda_libraries(paths), *(["omp"] if needs_runtime else [])],
            overrides=[
                Override.model_construct(srcs=own, flags=list(flags)) for flags, own in by_flags.items() if flags
            ],
        )

    def _folder_flag(self, folder: str) -> str:
        if folder in self.graph.hiding_folders:
            return shlex.join(["-idirafter", f"./{folder}"])
        # A request's entry keeps its spaces, unless what follows one looks like a flag.
        return shlex.quote(f"-I./{folder}") if " -" in folder else f"-I./{folder}"

    def _common_folders(self, paths: Sequence[str]) -> list[str]:
        """Return the files' include folders, unless some file would get other headers with all than with its own."""
        hiding = self.graph.hiding_folders
        lists = {tuple(folder for folder in self._folders[path] if folder not in hiding) for path in paths}
        if len(lists) == 1:
            return list(lists.pop())
        folders = sorted({folder for own in lists for folder in own})
        for path in self.graph.included(paths):
            for include in self.graph.facts[path].includes:
                beside = posixpath.join(posixpath.dirname(path), include.name)
                if include.is_quoted and self._tree.has_file_inside(beside):
                    continue
                offered = {posixpath.normpath(f"{folder}/{include.name}") for folder in folders}
                offered = set(filter(self._tree.has_file_inside, offered))
                if len(offered) > 1 or offered - self.graph.headers[path]:
                    return []
        return folders

    def _cuda_libraries(self, paths: Iterable[str]) -> list[str]:
        if not self._has_cuda:
            return []
        own = (path for path in paths if self.roles.of[path] is not Role.BINDING)
        facts = [self.graph.facts[path] for path in self.graph.included(own)]
        headers = (_CUDA_LIBRARY_HEADER.fullmatch(include.name) for one in facts for include in one.includes)
        names = {header[1] for header in headers if header}
        if any(_CUDA_DRIVER_FUNCTION.fullmatch(word) for one in facts for word in one.words):
            names.add("cuda")
        return sorted(names)


def _is_assembly(path: str) -> bool:
    return language_of(path) in ("assembler", "assembler-with-cpp")
