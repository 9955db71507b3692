"""Expanding the entries of `test_requires` that refer to the project's own files."""

import posixpath
import re
from collections.abc import Iterable

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tffarm.errors import InvalidInputError
from tffarm.model.request import pip_requirement
from tffarm.sources.pyproject import ProjectTable, read_project_table
from tffarm.sources.tree import SourceTree

_MAX_FILE_BYTES = 1 << 20
_MAX_ENTRIES = 1000
_NO_PART_OF_A_REQUIREMENT = re.compile(r"(^|\s)#.*|\s--hash[= ]\S+")


def expand_requirements(entries: Iterable[str], tree: SourceTree) -> list[str]:
    """Replace `-r FILE` by its lines, and `.[extra]` or the package's own name by what pyproject.toml says of it."""
    project, requirements = read_project_table(tree), []
    seen, waiting = set[str](), list(entries)
    while waiting:
        entry = waiting.pop()
        if entry in seen:
            continue
        seen.add(entry)
        if len(seen) > _MAX_ENTRIES:
            raise InvalidInputError(f"`test_requires` leads to more than {_MAX_ENTRIES} requirements.")
        if entry.startswith("-r "):
            waiting += _of_file(tree, posixpath.normpath(entry.removeprefix("-r ")))
        elif entry.startswith("."):
            waiting += _of_package(project, Requirement(f"package{entry[1:]}").extras)
        elif project and canonicalize_name(Requirement(entry).name) == canonicalize_name(project.name):
            waiting += _of_package(project, Requirement(entry).extras)
        else:
            requirements.append(entry)
    return requirements


def _of_file(tree: SourceTree, path: str) -> list[str]:
    if not tree.has_file(path):
        raise InvalidInputError(f"`test_requires` names {path}, which is not among the sources.")
    text = tree.read(path, _MAX_FILE_BYTES).decode("utf-8-sig", "replace")
    lines = (_NO_PART_OF_A_REQUIREMENT.sub("", line) for line in re.sub(r"\\\r?\n", " ", text).splitlines())
    folder, entries = posixpath.dirname(path), _parsed(filter(str.strip, lines), path)
    return [f"-r {posixpath.join(folder, one[3:])}" if one.startswith("-r ") else one for one in entries]


def _of_package(project: ProjectTable | None, extras: Iterable[str]) -> list[str]:
    if project is None or {"dependencies", "optional-dependencies"} & set(project.dynamic):
        raise InvalidInputError(
            "`test_requires` names the package itself, whose requirements are in no `[project]` table of a "
            "pyproject.toml. List those that the tests need."
        )
    offered = {canonicalize_name(extra): texts for extra, texts in project.extras.items()}
    wanted = sorted(map(canonicalize_name, extras))
    if unknown := [extra for extra in wanted if extra not in offered]:
        raise InvalidInputError(f"`test_requires` names the extra {unknown[0]}, which pyproject.toml does not have.")
    return _parsed([*project.dependencies, *(text for extra in wanted for text in offered[extra])], "pyproject.toml")


def _parsed(texts: Iterable[str], file: str) -> list[str]:
    try:
        return list(map(pip_requirement, texts))
    except ValueError as error:
        raise InvalidInputError(f"In {file}, {error}.") from error
