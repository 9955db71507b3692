"""What a tree says about its Python package, as far as that can be read without running anything."""

import re
import tomllib
from contextlib import suppress
from dataclasses import dataclass

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from pydantic import BaseModel, Field, ValidationError

from tffarm.errors import InvalidInputError
from tffarm.sources.tree import SourceTree

_PYPROJECT = "pyproject.toml"
_MAX_BYTES = 1 << 20
_PYTHON_REQUIRES = re.compile(r"""python_requires[ \t]*=[ \t]*["']?([<>=!~][<>=!~\d.*, ]*)""")


class BuildSystem(BaseModel, frozen=True, validate_by_name=True):
    """The table `build-system` of PEP 517, with pip's defaults."""

    requires: list[str] = ["setuptools"]
    backend: str = Field(default="setuptools.build_meta:__legacy__", validation_alias="build-backend")
    backend_path: list[str] = Field(default=[], validation_alias="backend-path")


class ProjectTable(BaseModel):
    """The table `project` of PEP 621."""

    name: str = ""
    dependencies: list[str] = []
    extras: dict[str, list[str]] = Field(default={}, alias="optional-dependencies")
    dynamic: list[str] = []
    requires_python: str = Field(default="", alias="requires-python")


class _Pyproject(BaseModel):
    build_system: BuildSystem | None = Field(default=None, alias="build-system")
    project: ProjectTable | None = None


@dataclass(frozen=True, kw_only=True)
class Package:
    """A tree that pip could install."""

    build_system: BuildSystem
    pythons: SpecifierSet
    has_pyproject: bool
    """Whether pyproject.toml describes the package, and not a setup.py alone."""

    @property
    def build_requirements(self) -> list[Requirement]:
        try:
            return list(map(Requirement, self.build_system.requires))
        except InvalidRequirement as error:
            raise InvalidInputError(f"In {_PYPROJECT}, `build-system.requires` is not valid: {error}") from error


def read_package(tree: SourceTree) -> Package | None:
    """Return the package at the top of the tree, if any. A pyproject.toml that only configures tools is none."""
    pyproject = _read_pyproject(tree)
    has_pyproject = bool(pyproject.build_system or pyproject.project)
    if not (has_pyproject or tree.has_file("setup.py")):
        return None
    of_setuptools = _PYTHON_REQUIRES.findall(_text(tree, "setup.cfg") + _text(tree, "setup.py"))
    stated = [pyproject.project.requires_python] if pyproject.project else []
    pythons = SpecifierSet()
    # The backend reports one that is not valid.
    with suppress(InvalidSpecifier):
        pythons = SpecifierSet(next(filter(None, [*stated, *of_setuptools]), ""))
    return Package(build_system=pyproject.build_system or BuildSystem(), pythons=pythons, has_pyproject=has_pyproject)


def read_project_table(tree: SourceTree) -> ProjectTable | None:
    return _read_pyproject(tree).project


def _read_pyproject(tree: SourceTree) -> _Pyproject:
    try:
        return _Pyproject.model_validate(tomllib.loads(_text(tree, _PYPROJECT)))
    except tomllib.TOMLDecodeError as error:
        raise InvalidInputError(f"{_PYPROJECT} is not valid TOML: {error}") from error
    except ValidationError as error:
        problem = error.errors()[0]
        field = ".".join(map(str, problem["loc"]))
        raise InvalidInputError(f"In {_PYPROJECT}, `{field}` is not valid: {problem['msg']}.") from error


def _text(tree: SourceTree, path: str) -> str:
    return tree.read(path, _MAX_BYTES).decode("utf-8-sig", "replace") if tree.has_file(path) else ""
