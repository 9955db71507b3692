"""Compiling the files that register ops, and then only what may define a symbol that those need."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from tffarm.linkcheck.names import scopes
from tffarm.sources.file_names import language_of
from tffarm.sources.tree import SourceTree
from tffarm_worker.compile.object_symbols import ObjectSymbols
from tffarm_worker.discovery.definitions import QualifiedName
from tffarm_worker.discovery.nearness import distance, without_suffix
from tffarm_worker.discovery.partition import CompiledFile, Definition, FileSet, Partition, owners_of
from tffarm_worker.discovery.roles import Role
from tffarm_worker.discovery.source_facts import read_definitions
from tffarm_worker.discovery.survey import Survey

Compile = Callable[[Sequence[str]], Mapping[str, ObjectSymbols | str]]
"""Compiles files, and returns the symbols of each, or the compiler's output if it failed."""

_BATCH = 32


@dataclass(frozen=True, kw_only=True)
class SearchResult:
    libraries: Sequence[FileSet]
    groups: Sequence[FileSet]
    """The smallest sets of files that could each be a library."""
    clash: str | None
    """What one library of all the ops would define twice."""
    errors: Mapping[str, str]
    """The compiler's output for each file that is needed and does not compile."""
    broken: Mapping[str, str]
    """The same for the files that no op needs."""
    rivals: Sequence[str]
    """The helpers that were left out, and define something that a chosen file defines too."""
    unresolved: Collection[str]
    likely_files: Sequence[str]
    """The best guess at one library's files, for when errors have cut the search short."""


class Search:
    """One search of a tree for its libraries, with one set of macros."""

    def __init__(self, tree: SourceTree, survey: Survey, compile: Compile, is_external: Callable[[str], bool]) -> None:
        self._definitions = cache(lambda path: read_definitions(tree.read(path)))
        self._survey = survey
        self._roles = survey.roles
        self._facts = survey.graph.facts
        self._compile_files = compile
        self._is_external = is_external
        self._compiled: dict[str, CompiledFile] = {}
        self._failed: dict[str, str] = {}

    def run(self) -> SearchResult:
        registrars = self._roles.having(Role.REGISTRAR)
        if not registrars:
            return self._without_ops()
        others = self._others_of_one_library()
        self._compile([*registrars, *self._survey.companions(registrars), *others[:_BATCH]])
        if not self._failed.keys().isdisjoint(registrars):
            return self._result([], None, self._failed)

        plugins = self._survey.plugins()
        while True:
            partition = Partition(list(self._compiled.values()), self._is_external, plugins)
            members = FileSet(file for library in partition.libraries for file in library.files.values())
            needed_plugins = [path for path, users in plugins.items() if not users.isdisjoint(members.files)]
            unresolved = self._unresolved(partition.libraries)
            if not any(map(self._compile, self._candidates(members, unresolved, needed_plugins))):
                break
        needed = [*needed_plugins, *self._needed_failures(partition.libraries, unresolved)]
        if not (partition.clash or unresolved) and (whole := self._with_all(members, others)):
            return self._result([whole], partition, needed)
        return self._result(partition.libraries, partition, needed)

    def _needed_failures(self, libraries: Sequence[FileSet], unresolved: set[str]) -> Iterator[str]:
        """Yield the files that do not compile, and that a library lacks or has only a stand-in for."""
        twins = {without_suffix(path) for library in libraries for path in library.files}
        mentioning = self._survey.graph.includers(self._mentioning(unresolved))
        for path in self._failed:
            if self._roles.of[path] is not Role.HELPER:
                # A binding or a test mentions the functions that it calls.
                if any(self._seems_to_define(path, symbol) for symbol in unresolved):
                    yield path
            elif (
                path in mentioning
                or (_is_cuda(path) and without_suffix(path) in twins)
                or any(self._has_a_stand_in(library, path) for library in libraries)
            ):
                yield path

    def _has_a_stand_in(self, library: FileSet, path: str) -> bool:
        """Return whether the library takes from a test, or from a farther copy, what this helper would define."""
        for user in library.files.values():
            for symbol in user.symbols.undefined & library.defined:
                if self._seems_to_define(path, symbol) and not any(
                    file.role in (Role.HELPER, Role.REGISTRAR)
                    and distance(user.path, file.path)[0] <= distance(user.path, path)[0]
                    and (symbol in file.symbols.strong or symbol in file.symbols.weak)
                    for file in library.files.values()
                ):
                    return True
        return False

    def _seems_to_define(self, path: str, symbol: str) -> bool:
        name = tuple(scopes(symbol)[0] or [symbol])
        # After `using namespace`, a method is defined without the namespace.
        return not self._definitions(path).keys().isdisjoint([name, name[-2:]])

    def _without_ops(self) -> SearchResult:
        """Make one library, since nothing says where to start: of every file, or else of the helpers."""
        paths = self._survey.c_family
        if not self._roles.may_be_one_library:
            paths = [path for path in paths if self._roles.of[path] is Role.HELPER] or paths
        self._compile(paths)
        return self._result([FileSet(self._compiled.values())], None, paths)

    def _others_of_one_library(self) -> list[str]:
        """Return the files that stay in the library, though no op needs them, if the whole tree links as one.

        They may hold functions that Python calls by itself. In a tree with more than one purpose they are as likely
        to be another part's copy of the op's classes, which the linker would mix with the op's own.
        """
        roles = self._roles
        parts = self._survey.graph.included_by(roles.having(Role.REGISTRAR), unconditionally=True)
        return [
            path
            for path in (self._survey.c_family if roles.may_be_one_library else [])
            if path not in parts
            and (roles.of[path] is Role.HELPER or (roles.of[path] is Role.TEST and path in roles.registering))
        ]

    def _with_all(self, members: FileSet, others: Sequence[str]) -> FileSet | None:
        whole = FileSet(members.files.values())
        for start in range(0, len(others), _BATCH):
            self._compile(batch := others[start : start + _BATCH])
            for path in batch:
                if path in self._failed or whole.clash([self._compiled[path]]):
                    return None
                whole.extend([self._compiled[path]])
        return None if self._unresolved([whole]) else whole

    def _candidates(self, members: FileSet, unresolved: set[str], plugins: Sequence[str]) -> Iterator[Iterable[str]]:
        """Yield the sets of files that may define what is needed, the most likely first."""
        helpers = set(self._roles.having(Role.HELPER))
        # A symbol that is resolved may have a nearer definition, in a file that has not been compiled yet.
        wanted = {symbol for file in members.files.values() for symbol in file.symbols.undefined}
        yield [*plugins, *helpers & self._mentioning(symbol for symbol in wanted if not self._is_external(symbol))]
        # A macro or an included file may hold the definition.
        users = self._survey.graph.includers(self._mentioning(unresolved))
        yield helpers & users
        yield self._roles.of.keys() & self._mentioning(unresolved)

    def _mentioning(self, symbols: Iterable[str]) -> set[str]:
        names = set(map(_name_in_the_source, symbols))
        # Assembly for macOS spells a name with an underscore before it.
        names |= {f"_{name}" for name in names}
        return {
            path
            for path, facts in self._facts.items()
            if any(not names.isdisjoint(words) for words in (facts.words, *facts.macros.values()))
        }

    def _unresolved(self, libraries: Iterable[FileSet]) -> set[str]:
        return {symbol for library in libraries for symbol in library.undefined if not self._is_external(symbol)}

    def _compile(self, paths: Iterable[str]) -> bool:
        """Compile those of the files that have not been tried. Return whether there were any."""
        new = sorted({path for path in paths if path not in self._compiled and path not in self._failed})
        for path, outcome in self._compile_files(new).items() if new else ():
            if isinstance(outcome, str):
                self._failed[path] = outcome
            else:
                self._compiled[path] = self._describe(path, outcome)
        return bool(new)

    def _describe(self, path: str, symbols: ObjectSymbols) -> CompiledFile:
        includes = self._survey.graph.included_by([path])
        # An #if keeps it from including a source that is compiled by itself.
        files = [path, *(one for one in includes if self._roles.of.get(one) is not Role.REGISTRAR)]
        registering = [self._facts[one] for one in files if one in self._roles.registering]
        # An #if may have turned the definitions off.
        defines_ops = any("OpDefBuilder" in symbol for symbol in symbols.undefined)
        return CompiledFile(
            path=path,
            role=self._roles.of[path],
            is_cuda=_is_cuda(path),
            symbols=symbols,
            ops=frozenset(op for facts in registering for op in facts.ops if defines_ops),
            kernels=frozenset(op for facts in registering for op in facts.kernels),
            includes=frozenset(includes),
            definitions=self._owners(symbols.weak, files),
        )

    def _owners(self, symbols: Iterable[str], files: Iterable[str]) -> dict[QualifiedName, Definition]:
        """Return what these files define of the classes and functions that the symbols belong to."""
        wanted = {owner for symbol in symbols for owner in owners_of(symbol)}
        found: dict[QualifiedName, Definition] = {}
        for path in files if wanted else ():
            for name in wanted.intersection(self._definitions(path)):
                own = Definition(frozenset({path}), frozenset(self._definitions(path)[name]))
                found[name] = own | found.get(name, own)
        return found

    def _result(
        self, libraries: Sequence[FileSet], partition: Partition | None, needed: Collection[str]
    ) -> SearchResult:
        failed = dict(sorted(self._failed.items()))
        kept = [path for library in libraries for path in library.files] if libraries else self._compiled
        left_out = [self._compiled[path] for path in sorted(self._compiled.keys() - kept)]
        return SearchResult(
            libraries=libraries,
            groups=partition.groups if partition else [],
            clash=partition.clash if partition else None,
            errors={path: output for path, output in failed.items() if path in needed},
            broken={path: output for path, output in failed.items() if path not in needed},
            rivals=[f.path for f in left_out if f.role is Role.HELPER and any(one.clash([f]) for one in libraries)],
            unresolved=self._unresolved(libraries),
            likely_files=sorted({*kept, *(path for path in failed if path in needed)}),
        )


def _is_cuda(path: str) -> bool:
    return language_of(path) == "cuda"


def _name_in_the_source(symbol: str) -> str:
    """Return the word that a symbol's definition must have: its own name, or for an operator that of an operand."""
    if identifiers := scopes(symbol)[0]:
        return identifiers[-1]
    operand = re.search(r"^_Z\D+(\d+)", symbol)
    return symbol[operand.end() : operand.end() + int(operand[1])] if operand else symbol
