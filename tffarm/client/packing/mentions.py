"""Guessing which files a request refers to, from its words rather than by parsing flags, so that none is missed."""

import os
import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from tffarm.client.packing.project_file import folder_fields
from tffarm.sources.file_names import LIBRARY_FILE

_NON_INPUT_FIELDS = ("name", "exclude")
_PACKAGE_FILES = ("setup.py", "pyproject.toml")
_SUPPLIED_LIBRARIES = ("tensorflow_framework", "tensorflow_cc", "omp", "gomp")
_SEPARATORS = re.compile(r"""[\s,="'()@]+""")
_SHELL_SEPARATORS = re.compile(r"""[\s;&|<>="'()]+""")
_OPTION = re.compile(r"^(-l:?|-[ILT]|-i(system|quote|dirafter|nclude|macros))")
_SHORT_NAME = re.compile(r"lib(.+)\.(so|dylib|a)")
_QUOTED = re.compile(r"""(\bname\s*=\s*)?["']([^"'\n]+)["']""")
_MAX_TEXT_BYTES = 1 << 20


class Mentions:
    """The paths and library names that appear in a request, in its tffarm.toml and, for Bazel, in BUILD files.

    A false match is harmless: it only sends or reports a file needlessly. Validating the request is left to the farm.
    """

    def __init__(self, top: Path, request: Mapping[str, object], files: Iterable[Path]) -> None:
        fields = {**folder_fields(top), **request}
        self.is_bazel = fields.get("kind") == "bazel"
        self.has_command = bool(fields.get("command"))
        wants_wheel = fields.get("wheel") not in (None, False)
        self.is_package = wants_wheel and any((top / name).is_file() for name in _PACKAGE_FILES)
        """Whether the project's own backend may build a wheel of it."""
        self.paths: set[Path] = set()
        """The files and folders that a word may be the path of."""
        self.targets: set[Path] = set()
        """The paths that have the name of a target in a BUILD file."""
        self.has_packages = bool(fields.get("packages"))
        self._top = top
        self._words: set[str] = set()
        self._output_names: set[str] = set()

        libraries = fields.get("libraries")
        for library in libraries if isinstance(libraries, list | tuple) else []:
            if isinstance(library, Mapping):
                self._output_names.add(f"{posixpath.basename(str(library.get('name'))).removesuffix('.so')}.so")
                self.has_packages |= bool(library.get("packages"))
        for text in _strings([libraries, fields.get("from_source")]):
            self.add_words(text)
            for response_file in re.findall(r"(?:@|-optf[ =]|--options-file[ =])([^\s,]+)", text):
                self.add_words(read_text(top / response_file))
        named = {path for field in ("command", "test_command") for path in self._scripts(fields.get(field))}
        self.command_libraries = {path for path in named if LIBRARY_FILE.fullmatch(path.name)}
        """The libraries and objects that a command names, which are as likely to be outputs as inputs."""
        self.paths.update(named - self.command_libraries)
        patches = fields.get("patches")
        self.paths.update(self._path(one) for one in (patches if isinstance(patches, list) else []) if _is_path(one))
        if self.is_bazel:
            for file in files:
                if file.name in ("BUILD", "BUILD.bazel"):
                    self._add_labels(file)
            self.paths -= self.targets

    def add_words(self, text: str) -> None:
        for word in (text, *_SEPARATORS.split(text), *re.findall(r"""["'](.+?)["']""", text)):
            plain = _OPTION.sub("", word).strip().replace("\\", "/")
            if plain and "\0" not in plain:
                self._words.add(plain)
                self.paths.add(self._path(plain))

    def may_link(self, name: str) -> bool:
        """Return whether an `-l` flag may refer to this file. It cannot if the farm supplies or builds that library."""
        short = _SHORT_NAME.fullmatch(name)
        if short and (short[1] in _SUPPLIED_LIBRARIES or self._output_names & {f"{short[1]}.so", f"lib{short[1]}.so"}):
            return False
        return name in self._words or bool(short and short[1] in self._words)

    def _path(self, word: str) -> Path:
        return Path(os.path.normpath(self._top / word))

    def _scripts(self, command: object) -> Iterator[Path]:
        """Yield the paths that the words of a command may be, such as that of the script that it runs."""
        words = _SHELL_SEPARATORS.split(command) if isinstance(command, str) else []
        return map(self._path, filter(_is_path, words))

    def _add_labels(self, build_file: Path) -> None:
        for is_name, label in _QUOTED.findall(read_text(build_file)):
            package = self._top if label.startswith("//") else build_file.parent
            path = Path(os.path.normpath(package / label.replace(":", "/").lstrip("/")))
            (self.targets if is_name else self.paths).add(path)


def read_text(file: Path) -> str:
    """Return the start of a file, or "" if the path is not a readable file."""
    with suppress(OSError, ValueError):
        if file.is_file():
            with file.open("rb") as opened:
                return opened.read(_MAX_TEXT_BYTES).decode("utf-8-sig", "replace")
    return ""


def _is_path(word: object) -> bool:
    return isinstance(word, str) and bool(word) and "\0" not in word


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping):
        yield from _strings([one for field, one in value.items() if field not in _NON_INPUT_FIELDS])
    elif isinstance(value, list | tuple):
        for one in value:
            yield from _strings(one)
