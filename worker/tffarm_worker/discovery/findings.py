"""Telling the user what was found: the files that were left out, and the tffarm.toml that says the same."""

import json
import posixpath
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from tffarm.farm.planning.patterns import FileIndex
from tffarm.linkcheck.names import demangle
from tffarm.linkcheck.report import Finding, Severity
from tffarm.linkcheck.rules.wording import listing
from tffarm.model.request import Library
from tffarm.sources.file_names import PROJECT_FILE
from tffarm.sources.tree import SourceTree
from tffarm_worker.discovery.roles import Role
from tffarm_worker.discovery.search import SearchResult
from tffarm_worker.discovery.survey import Survey

_MAX_NAMED = 20
_LINE_LENGTH = 100
_FILES_FOR_A_PATTERN = 3
_UNNEEDED = {
    Role.HELPER: "these files",
    Role.TEST: "these tests",
    Role.PROGRAM: "these programs",
    Role.BINDING: "these bindings for Python or another framework",
}


def files_left_out(result: SearchResult, survey: Survey) -> Iterator[Finding]:
    """Yield a finding for each reason why files are in no library."""
    kept = {path for library in result.libraries for path in library.files}
    kept |= survey.graph.included_by(kept, unconditionally=True)
    if broken := [path for path in result.broken if path not in kept]:
        yield _skipped("warning", "no op needs these files, and the log shows why they do not compile", broken)
    if rivals := [path for path in result.rivals if path not in kept]:
        yield _skipped("note", "a file that was chosen defines some of the same as each of these", rivals)
    named = {*kept, *broken, *rivals}
    for role, files in _UNNEEDED.items():
        if paths := [path for path in survey.roles.having(role) if path not in named]:
            yield _skipped("note", f"no op needs {files}", paths)


def switches_left_on(macros: Collection[str]) -> Finding:
    return Finding(
        code="kernels-skipped",
        severity="warning",
        message=f"The farm defined {', '.join(macros)}, so the kernels that are registered only without that are not "
        "built.",
        fix="To build those in place of the others, take the macro out of `defines` in `libraries`.",
    )


def switches_left_off(macros: Collection[str], result: SearchResult) -> Finding:
    """Return the warning that the sources do not build with these macros. `result` is that of the attempt."""
    cause = f"{listing(list(result.errors))} would not compile" if result.errors else "the library would not link"
    return Finding(
        code="kernels-skipped",
        severity="warning",
        message=f"The kernels under {', '.join(macros)} are not built: with that defined for every file, {cause}.",
        fix="In `libraries`, add the macro to `defines`, and take it from a file with -U in `overrides`.",
    )


def libraries_discovered(libraries: Sequence[Library], clash: str | None, project_file: str) -> Finding:
    message = f"The request has no `libraries`, so the farm chose the files of {_names(libraries)}."
    if clash:
        message += f" As one library they would define {demangle(clash)[:200]} twice."
    return Finding(
        code="libraries-discovered",
        severity="note",
        message=message,
        fix=f"To keep this choice, or to change it, put this in a {PROJECT_FILE} at the top of the sources:",
        snippet=project_file,
    )


def libraries_guessed(project_file: str) -> Finding:
    return Finding(
        code="libraries-discovered",
        severity="note",
        message="The request has no `libraries`, and the build failed before the farm had finished choosing the files.",
        fix=f"If a file that fails is no part of your op, start from this {PROJECT_FILE} and take the file out:",
        snippet=project_file,
    )


def project_file(libraries: Sequence[Library], tree: SourceTree) -> str:
    """Return the text of a tffarm.toml with these libraries."""
    tables, index = [], FileIndex(tree)
    for library in libraries:
        tables.append(_table("libraries", library.model_dump(exclude={"overrides"}), index))
        tables += [_table("libraries.overrides", override.model_dump(), index) for override in library.overrides]
    return "\n".join(tables)


def _table(name: str, fields: dict[str, str | list[str] | None], index: FileIndex) -> str:
    lines = [f"[[{name}]]"]
    for key, value in fields.items():
        if key == "srcs" and isinstance(value, list):
            value = _with_patterns(value, index)
        # TOML reads JSON's strings and lists.
        line = f"{key} = {json.dumps(value, ensure_ascii=False)}"
        if len(line) > _LINE_LENGTH:
            line = f"{key} = {json.dumps(value, ensure_ascii=False, indent=4)}"
        if value:
            lines.append(line)
    return "\n".join([*lines, ""])


def _with_patterns(paths: Sequence[str], index: FileIndex) -> list[str]:
    """Put `folder/*.suffix` in place of several files, where it matches just those."""
    by_pattern = defaultdict(list)
    for path in paths:
        by_pattern[posixpath.join(posixpath.dirname(path), f"*{posixpath.splitext(path)[1]}")].append(path)
    shortened = []
    for pattern, own in by_pattern.items():
        is_exact = len(own) >= _FILES_FOR_A_PATTERN and sorted(index.matching(pattern)) == sorted(own)
        shortened += [pattern] if is_exact else own
    return shortened


def _skipped(severity: Severity, reason: str, paths: Collection[str]) -> Finding:
    return Finding(
        code="sources-skipped",
        severity=severity,
        message=f"Left out, since {reason}: {listing(list(paths), _MAX_NAMED)}.",
        fix="To compile one all the same, name it in the `srcs` of `libraries`.",
    )


def _names(libraries: Sequence[Library]) -> str:
    return listing([f"{library.name}.so" for library in libraries], _MAX_NAMED)
