"""Sorting compiled files into libraries, by the symbols that each defines and needs."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce
from itertools import accumulate, chain, count
from operator import or_

from tffarm.farm.planning.libraries import library_name_for
from tffarm.linkcheck.names import scopes
from tffarm.sources.file_names import is_c_family
from tffarm_worker.compile.object_symbols import ObjectSymbols
from tffarm_worker.discovery.definitions import QualifiedName
from tffarm_worker.discovery.nearness import distance, is_set_aside, name_distance, without_suffix
from tffarm_worker.discovery.roles import Role

_PREFERENCE = list(Role)


@dataclass(frozen=True)
class Definition:
    """Where something is defined, and the hashes of its texts: one for each overload or specialization."""

    paths: frozenset[str]
    texts: frozenset[int]

    def __or__(self, other: "Definition") -> "Definition":
        return Definition(self.paths | other.paths, self.texts | other.texts)

    def agrees_with(self, other: "Definition") -> bool:
        return not self.paths.isdisjoint(other.paths) or self.texts <= other.texts or other.texts <= self.texts


@dataclass(frozen=True, kw_only=True, eq=False)
class CompiledFile:
    path: str
    role: Role
    is_cuda: bool
    symbols: ObjectSymbols
    ops: frozenset[str] = frozenset()
    kernels: frozenset[str] = frozenset()
    includes: frozenset[str] = frozenset()
    """The files of the tree that it includes, however indirectly."""
    definitions: Mapping[QualifiedName, Definition] = field(default_factory=dict)
    """The classes and functions that it or one of those defines."""

    @cached_property
    def claims(self) -> dict[str, Definition]:
        """What no other file of its library may define, or only alike.

        The linker refuses a repeated strong symbol. But of two different classes, templates or inline functions of one
        name, as copying an op leaves them, it would silently keep one.
        """
        own = Definition(frozenset({self.path}), frozenset({hash(self.path)}))
        claims = dict.fromkeys([*self.symbols.strong, *(f"the op {op}" for op in self.ops)], own)
        for symbol in self.symbols.weak if self.definitions else ():
            if found := [self.definitions[owner] for owner in owners_of(symbol) if owner in self.definitions]:
                claims[symbol] = reduce(or_, found)
        return claims


class FileSet:
    """The files of one library."""

    def __init__(self, files: Iterable[CompiledFile] = ()) -> None:
        self.files: dict[str, CompiledFile] = {}
        self.defined: set[str] = set()
        self._claims: dict[str, Definition] = {}
        self.extend(files)

    def extend(self, files: Iterable[CompiledFile]) -> None:
        for file in files:
            self.files[file.path] = file
            self.defined.update(file.symbols.strong, file.symbols.weak)
            self._claims |= file.claims

    def clash(self, files: Iterable[CompiledFile]) -> str | None:
        """Return something that both this set and one of the files define, if there is any."""
        claims = (claim for file in files for claim in file.claims.items())
        clashes = (name for name, value in claims if not self._claims.get(name, value).agrees_with(value))
        return min(clashes, default=None)

    @property
    def undefined(self) -> set[str]:
        return {symbol for file in self.files.values() for symbol in file.symbols.undefined} - self.defined


class Partition:
    """The libraries that the registrars make, each with the files that it needs."""

    def __init__(
        self, compiled: Sequence[CompiledFile], is_external: Callable[[str], bool], plugins: Mapping[str, set[str]]
    ) -> None:
        """`is_external` tells a symbol that TensorFlow, the system or a package defines.

        `plugins` has each file that adds itself to a registry of the project, with the files that can use it.
        """
        self._by_path = {file.path: file for file in compiled}
        self._is_external = is_external
        self._plugins = plugins
        self._definers = defaultdict(list)
        for file in compiled:
            for symbol in file.symbols.strong | file.symbols.weak:
                self._definers[symbol].append(file)
        registrars = [file for file in compiled if file.role is Role.REGISTRAR]
        groups = _joined(list(map(self._with_dependencies, _by_op(registrars))), _share_a_registrar)
        self.groups = [FileSet(group.files.values()) for group in groups]
        """The smallest sets of files that could each be a library."""
        self.clash = _first_clash(groups)
        """What one library of all the registrars would define twice."""
        # Ops that share a helper may share its variables too, so they stay together where they can.
        self.libraries = _joined(groups, _can_share_a_helper if self.clash else lambda one, other: True)

    def _with_dependencies(self, registrars: Sequence[CompiledFile]) -> FileSet:
        members, waiting = FileSet(registrars), list(registrars)
        while waiting:
            file = waiting.pop(0)
            # A file that is the only source of one symbol is also the one to take for its others.
            for symbol in sorted(file.symbols.undefined, key=lambda one: (len(self._definers.get(one, ())), one)):
                if symbol not in members.defined and (definer := self._definer(symbol, file, members)):
                    members.extend([definer])
                    waiting.append(definer)
            if not waiting:
                waiting += self._add_plugins(members)
        return members

    def _definer(self, symbol: str, user: CompiledFile, members: FileSet) -> CompiledFile | None:
        """Choose among the files that define a symbol. A project often has a copy for each op, or one for the GPU."""
        files = self._definers.get(symbol, [])
        if files and self._is_external(symbol):
            files = [file for file in files if file.role is Role.HELPER and symbol in file.symbols.strong]

        headers = {without_suffix(posixpath.basename(path)) for path in user.includes} if len(files) > 1 else ()

        def rank(file: CompiledFile) -> tuple[object, ...]:
            up, down = distance(user.path, file.path)
            return (
                bool(members.clash([file])),
                file.role not in (Role.HELPER, Role.REGISTRAR),
                up,
                is_set_aside(file.path),
                _PREFERENCE.index(file.role),
                not file.is_cuda,
                not is_c_family(file.path),
                without_suffix(posixpath.basename(file.path)) not in headers,
                down,
                name_distance(user.path, file.path),
                file.path,
            )

        return min(files, key=rank, default=None)

    def _add_plugins(self, members: FileSet) -> list[CompiledFile]:
        added = []
        for path, users in self._plugins.items():
            plugin = self._by_path.get(path)
            is_wanted = path not in members.files and not users.isdisjoint(members.files)
            if plugin and is_wanted and not members.clash([plugin]):
                members.extend([plugin])
                added.append(plugin)
        return added


def owners_of(symbol: str) -> list[QualifiedName]:
    """Return the names of the namespaces, classes and function that a symbol belongs to, the outermost first."""
    return list(accumulate((name,) for name in scopes(symbol)[0] or [symbol]))


def library_names(libraries: Sequence[FileSet]) -> list[str]:
    """Name each library after the file that defines its ops, or else their folder. Namesakes go into their folders."""
    own = []
    for library in libraries:
        registrars = [file for file in library.files.values() if file.role is Role.REGISTRAR]
        paths = [file.path for file in registrars if file.ops] or [file.path for file in registrars]
        folder = posixpath.commonpath(map(posixpath.dirname, paths))
        own.append((folder, library_name_for(paths, fallback=posixpath.basename(folder))))
    namesakes = Counter(name for _, name in own)
    names: list[str] = []
    for folder, name in own:
        if namesakes[name] > 1 and re.fullmatch(r"(\w[\w .+-]{0,99}/){1,8}", f"{folder}/"):
            name = f"{folder}/{name}"
        numbered = (f"{name}-{number}" for number in count(2))
        names.append(next(one for one in chain([name], numbered) if one not in names))
    return names


def _by_op(registrars: Sequence[CompiledFile]) -> list[list[CompiledFile]]:
    """Pair each file of kernels with the nearest definition of each of its ops."""
    definitions = defaultdict(list)
    for file in registrars:
        for op in file.ops:
            definitions[op].append(file)
    with_ops = [file for file in registrars if file.ops]
    groups = []
    for file in registrars:
        # A macro may hide the names of a file's kernels.
        choices = [definitions[op] for op in sorted(file.kernels - file.ops) if op in definitions]
        choices = choices or ([with_ops] if with_ops and not file.ops else [])
        groups.append([file, *(_nearest(file.path, files) for files in choices)])
    return groups


def _nearest(path: str, files: Iterable[CompiledFile]) -> CompiledFile:
    return min(files, key=lambda file: (distance(path, file.path), name_distance(path, file.path)))


def _joined(sets: Sequence[FileSet], belong_together: Callable[[FileSet, FileSet], bool]) -> list[FileSet]:
    result: list[FileSet] = []
    for files in sets:
        joined = None
        for earlier in list(result):
            if not belong_together(earlier, joined or files):
                continue
            earlier.extend((joined or files).files.values())
            if joined:
                result.remove(joined)
            joined = earlier
        if not joined:
            result.append(FileSet(files.files.values()))
    return result


def _share_a_registrar(one: FileSet, other: FileSet) -> bool:
    return any(one.files[path].role is Role.REGISTRAR for path in one.files.keys() & other.files.keys())


def _can_share_a_helper(one: FileSet, other: FileSet) -> bool:
    return not one.files.keys().isdisjoint(other.files) and not one.clash(other.files.values())


def _first_clash(sets: Sequence[FileSet]) -> str | None:
    whole = FileSet()
    for files in sets:
        if clash := whole.clash(files.files.values()):
            return clash
        whole.extend(files.files.values())
    return None
