"""Choosing a library's files, and the language and flags of each. A finding names what is left out."""

import posixpath
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from tffarm.errors import InvalidInputError
from tffarm.farm.planning.patterns import FileIndex, is_wildcard, relative
from tffarm.linkcheck.report import Finding, Severity
from tffarm.model.flag_warnings import ignored_flag
from tffarm.model.flags import LANGUAGES_AFTER_X, NASM_FLAGS, Flag, parse_flags, split_words
from tffarm.model.plan import Unit
from tffarm.model.request import Library
from tffarm.sources.file_names import LIBRARY_FILE, PROTO, Language, is_c_family, is_header, language_of
from tffarm.sources.protos import follow_imports, generated_from
from tffarm.sources.tree import SourceTree

_ASSEMBLY = ("assembler", "assembler-with-cpp", "nasm")
_OTHER_LANGUAGES = (PROTO, ".m", ".mm", ".hip", ".ispc", ".f", ".f77", ".f90", ".f95", ".cuf", ".ii")
_MAX_NAMED = 20
_NAME_OR_EXCLUDE = "Name a file in `srcs` to compile it, or in `exclude` if it is no part of the library."


@dataclass(frozen=True, kw_only=True)
class Selection:
    units: list[Unit]
    flag_lists: list[list[Flag]]
    """The library's `cxx_flags`, its `nvcc_flags` and the flags of each override, for what they tell the linker."""


@dataclass
class _FlagList:
    """One of a library's lists of flags: `cxx_flags`, `nvcc_flags` or those of an override."""

    words: list[str]
    language: Language | None = None
    """The language that an override sets."""
    is_nvcc: bool = False
    languages: set[Language] = field(default_factory=set)
    """The languages of the files that get these flags."""


@dataclass(kw_only=True)
class UnitPlanner:
    tree: SourceTree
    index: FileIndex
    library: Library
    has_cuda: bool
    warnings: list[Finding]

    def select(self) -> Selection:
        library = self.library
        cxx, nvcc = _FlagList(self._words(library.cxx_flags)), _FlagList(self._words(library.nvcc_flags), is_nvcc=True)
        overrides = [_FlagList(self._words(override.flags), override.language) for override in library.overrides]
        overriding: defaultdict[str, list[_FlagList]] = defaultdict(list)
        for override, flag_list in zip(library.overrides, overrides, strict=True):
            for path in {path for paths in self._matching("overrides", override.srcs).values() for path in paths}:
                overriding[path].append(flag_list)

        units = []
        for path, language in self._sources(overriding).items():
            own = [word for flag_list in overriding[path] for word in flag_list.words]
            if not _last_language(overriding[path]):
                language = _after_x(language, [*(nvcc if language == "cuda" else cxx).words, *own])
            shared = nvcc if language == "cuda" else cxx
            for flag_list in (shared, *overriding[path]):
                flag_list.languages.add(language)
                flag_list.is_nvcc |= language == "cuda"
            unit = Unit(path=path, language=language, flags=[*shared.words, *own])
            units.append(_generated(unit) if path.endswith(PROTO) else unit)
        flag_lists = list(map(self._parse, (cxx, nvcc, *overrides)))

        if not self.has_cuda:
            units = self._without_cuda(units)
        if not units:
            raise InvalidInputError(f"Library {library.name} has no C, C++ or CUDA file among its `srcs`.")
        return Selection(units=units, flag_lists=flag_lists)

    def _sources(self, overriding: defaultdict[str, list[_FlagList]]) -> dict[str, Language]:
        """Return the files to compile, each with the language of its override or its suffix."""
        library = self.library
        matches = self._matching("srcs", library.srcs)
        excluded = {path for pattern in library.exclude for path in self.index.matching(pattern)}
        matched = {path for paths in matches.values() for path in paths}
        by_name = set(map(relative, library.srcs))
        chosen = self._each_once(matched, excluded, by_name)
        # Assembly is for one processor, and a .proto may be for Python alone. They are compiled only where asked for.
        by_suffix = {
            path
            for pattern, paths in matches.items()
            if not (pattern.endswith("*") or self.tree.has_folder_inside(relative(pattern)))
            for path in paths
        }
        asked = {path for path in chosen & by_suffix if path.endswith(PROTO)}
        protos = self._with_imports(asked, excluded)
        stale = {generated_from(path, suffix) for path in protos for suffix in (".cc", ".h")}
        self._report(sorted(filter(self.tree.has_file, stale)), "note", "protoc generates it anew", "Delete the file.")
        sources: dict[str, Language] = dict.fromkeys(protos, "c++")
        skipped = []
        for path in sorted(chosen - asked - stale - set(protos)):
            language = _last_language(overriding[path]) or language_of(path)
            if language and (language not in _ASSEMBLY or path in by_suffix):
                sources[path] = language
            elif is_header(path):
                continue
            elif path in by_name:
                raise self._refusal(path)
            elif language or path in by_suffix or path.lower().endswith(_OTHER_LANGUAGES):
                skipped.append(path)
        reason = "a folder or `*` brings only C, C++ and CUDA, and `srcs` can name assembly and .proto files"
        self._report(skipped, "warning", reason)
        self._report_near_misses(matched | excluded)
        return sources

    def _with_imports(self, protos: set[str], excluded: set[str]) -> list[str]:
        """Return these .proto files, and the tree's others that they import, whose code theirs needs."""
        if not protos:
            return []
        found = follow_imports(self.tree, sorted(protos), list(map(relative, self.library.include_dirs)))
        return [path for path in found.names if path not in excluded]

    def _report_near_misses(self, seen: set[str]) -> None:
        patterns = filter(is_wildcard, self.library.srcs)
        near = {path for pattern in patterns for path in self.index.matching(pattern, loosely=True)} - seen
        if near:
            near -= {path for pattern in self.library.exclude for path in self.index.matching(pattern, loosely=True)}
        missed = sorted(filter(is_c_family, near))
        self._report([path for path in missed if "/." in f"/{path}"], "note", "a wildcard passes over hidden names")
        self._report([path for path in missed if "/." not in f"/{path}"], "warning", "`srcs` has it in another case")

    def _report(self, paths: Sequence[str], severity: Severity, reason: str, fix: str = _NAME_OR_EXCLUDE) -> None:
        if paths:
            more = f" and {len(paths) - _MAX_NAMED:,} more" if len(paths) > _MAX_NAMED else ""
            self.warnings.append(
                Finding(
                    code="sources-skipped",
                    severity=severity,
                    message=f"{self.library.name} leaves out {', '.join(paths[:_MAX_NAMED])}{more}: {reason}.",
                    fix=fix,
                )
            )

    def _refusal(self, path: str) -> InvalidInputError:
        advice = "Generate or compile it yourself and send the result, or give it a `language` in `overrides`"
        if LIBRARY_FILE.fullmatch(path):
            advice = "Name it in `link`"
        return InvalidInputError(
            f"Library {self.library.name}: `srcs` names {path!r}, which is not C, C++, CUDA, assembly, a .proto or a "
            f"header. {advice}."
        )

    def _matching(self, where: str, patterns: Sequence[str]) -> dict[str, list[str]]:
        """Return the files that each pattern matches.

        A wildcard may match nothing, as `*.cu` does in a tree without CUDA. A name may not, nor may the whole list.
        """
        found = {pattern: self.index.matching(pattern) for pattern in patterns}
        unmatched = [pattern for pattern, paths in found.items() if not paths]
        wrong = unmatched if len(unmatched) == len(found) else [p for p in unmatched if not is_wildcard(p)]
        if wrong:
            files = sorted(self.tree.files(), key=lambda path: not language_of(path))
            raise InvalidInputError(
                f"Library {self.library.name}: in `{where}`, {wrong[0]!r} matches no file. Paths start at the top of "
                f"the sources, which hold {', '.join(files[:5])}{' and more' if len(files) > 5 else ''}. "
                "`tffarm build` leaves out what .gitignore names and git does not track."
            )
        return found

    def _each_once(self, matched: set[str], excluded: set[str], by_name: set[str]) -> set[str]:
        """Return the files without those that are links to another of them, unless `srcs` names the link."""
        chosen, merged = set(), []
        for path in matched - excluded:
            own = self.tree.resolve(path)
            if own == path or own not in matched or path in by_name or language_of(own) != language_of(path):
                chosen.add(path)
            elif posixpath.dirname(own) != self.tree.resolve(posixpath.dirname(path)) or own in excluded:
                # The link of a file can find other headers beside it, where that of a folder cannot.
                merged.append(path)
        self._report(sorted(filter(is_c_family, merged)), "note", "it is a link to a file that `srcs` matches itself")
        return chosen

    def _words(self, entries: Sequence[str]) -> list[str]:
        def read(path: str) -> str:
            if not self.tree.has_file_inside(relative(path)):
                raise InvalidInputError(f"Library {self.library.name}: the flag @{path} names no file of the sources.")
            return self.tree.read(relative(path)).decode("utf-8-sig", "replace")

        return split_words(entries, read)

    def _parse(self, flag_list: _FlagList) -> list[Flag]:
        """Parse one list of flags, and warn of those that are for none of the files that get it."""
        flags, languages = parse_flags(flag_list.words, nvcc=flag_list.is_nvcc), flag_list.languages
        if languages <= {"cuda"} and flag_list.is_nvcc and not self.has_cuda:
            return [flag for flag in flags if flag.tool == "linker"]
        for flag in flags:
            if flag.tool == "linker" or flag.name == "-x":
                continue
            wanted = {"c++", "cuda"} if "++" in str(flag) else {"c"}
            is_unread = languages == {"nasm"} and flag.name not in NASM_FLAGS
            if not languages or is_unread or (flag.name == "-std" and not languages & wanted):
                self.warnings.append(ignored_flag(flag, f"{self.library.name} has no file that it applies to"))
        return flags

    def _without_cuda(self, units: list[Unit]) -> list[Unit]:
        """Leave out the CUDA files, as TensorFlow's own rules do, so that one tree serves CPU and CUDA builds."""
        name = self.library.name
        kept = [unit for unit in units if unit.language != "cuda"]
        skipped = ", ".join(unit.path for unit in units if unit.language == "cuda")
        if skipped and not kept:
            raise InvalidInputError(f'Library {name} has only CUDA files ({skipped}). Set `cuda` to "auto".')
        if skipped:
            self.warnings.append(
                Finding(
                    code="cuda-sources-skipped",
                    severity="note",
                    message=f"This is a CPU build, so {name} leaves out {skipped}.",
                    fix='To compile them, set `cuda` to "auto" or a version.',
                )
            )
        return kept


def _generated(proto: Unit) -> Unit:
    return proto.model_copy(update={"path": generated_from(proto.path, ".cc"), "proto": proto.path})


def _last_language(overrides: Iterable[_FlagList]) -> Language | None:
    languages = [override.language for override in overrides if override.language]
    return languages[-1] if languages else None


def _after_x(language: Language, words: list[str]) -> Language:
    """Return the language that the last `-x` gives a C, C++ or CUDA file."""
    named = [flag.value or "" for flag in parse_flags(words, nvcc=language == "cuda") if flag.name == "-x"]
    if not named or language in _ASSEMBLY:
        return language
    if named[-1] not in LANGUAGES_AFTER_X:
        raise InvalidInputError(f"The flag -x {named[-1]} names a language that the farm does not compile.")
    return LANGUAGES_AFTER_X[named[-1]] or language
