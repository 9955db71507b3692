"""What can be told of a tree before anything is compiled: each file's role, and the settings that it needs."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from tffarm.model.plan import LibraryPlan
from tffarm.model.request import Library, Override
from tffarm.sources.file_names import PROTO, language_of
from tffarm.sources.protos import IN_TENSORFLOW
from tffarm.sources.tree import SourceTree
from tffarm_worker.discovery.includes import IncludeGraph, SuppliedHeaders
from tffarm_worker.discovery.roles import Role, Roles

OPENMP = "-fopenmp"

_GENERATED_HEADER = ".pb.h"
_CUDA_LIBRARY_HEADER = re.compile(r"(?:.*/)?(cublasLt|cublas|cufft|curand|cusolver|cusparse|cudnn)\w*\.h")
_CUDA_DRIVER_FUNCTION = re.compile(r"cu(Init|Ctx|Module|Launch|Mem|Device|Stream|Func|GetError|Link)\w*")
_DEVICE_SWITCH = re.compile(r"\w*?(?:(?:ENABLE|USE|WITH|HAVE|HAS)_?(GPU|CUDA|CPU)|(GPU|CUDA)_(?:ENABLED?|SUPPORT))")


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

        self._folders: defaultdict[str, list[str]] = defaultdict(list)
        for folder, includers in sorted(graph.folders.items()):
            for path in graph.includers(includers):
                self._folders[path].append(folder)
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
        guards -= {macro for own in facts.values() for macro in own.macros} | {"EIGEN_USE_GPU"}
        devices = {macro: match[1] for macro in sorted(guards) if (match := _DEVICE_SWITCH.fullmatch(macro))}
        of_cpu = tuple(macro for macro, device in devices.items() if device == "CPU")
        return list(map(list, dict.fromkeys([tuple(devices) if self._has_cuda else of_cpu, of_cpu, ()])))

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
        registries = {path for path, facts in graph.facts.items() if any("regist" in w.lower() for w in facts.words)}
        registries |= {path for path, facts in graph.facts.items() if any("REGIST" in name for name in facts.macros)}
        plugins = (path for path in self.roles.having(Role.HELPER) if graph.facts[path].has_static_registrar)
        return {path: graph.includers(graph.included_by([path]) & registries) for path in plugins}

    def library(self, name: str, paths: Sequence[str], defines: Sequence[str], *, merge_flags: bool) -> Library:
        """Describe the library of these files. Without `merge_flags`, each gets only the flags that it needs itself."""
        folders = sorted({folder for path in paths for folder in self._folders[path]})
        common = folders if merge_flags and self._can_share(folders, paths) else []
        for_host = [path for path in paths if language_of(path) in ("c", "c++")]
        all_use_openmp = merge_flags and bool(for_host) and self._with_openmp.issuperset(for_host)
        by_flags = defaultdict(list)
        for path in paths:
            flags = [f"-I./{folder}" for folder in self._folders[path] if not common]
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

    def _can_share(self, folders: Collection[str], paths: Iterable[str]) -> bool:
        """Return whether every file would get the same headers with all these include folders as with its own."""
        if len({tuple(self._folders[path]) for path in paths}) == 1:
            return True
        for path in self.graph.included(paths):
            included = self.graph.headers[path]
            for include in self.graph.facts[path].includes:
                is_beside = include.is_quoted and self._tree.has_file_inside(
                    posixpath.join(posixpath.dirname(path), include.name)
                )
                offered = (posixpath.normpath(f"{folder}/{include.name}") for folder in folders)
                if not is_beside and any(self._tree.has_file_inside(one) and one not in included for one in offered):
                    return False
        return True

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


def without_suffix(path: str) -> str:
    folder, name = posixpath.split(path)
    return posixpath.join(folder, name.partition(".")[0])


def _is_assembly(path: str) -> bool:
    return language_of(path) in ("assembler", "assembler-with-cpp")
