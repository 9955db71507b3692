"""The files that a request may mean, judged from its words alone, so that no spelling of a flag is missed."""

import os
import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from tffarm.sources.file_names import PROJECT_FILE

_FIELDS_OF_NO_INPUT = ("name", "exclude")
_LINKED_BY_THE_FARM = ("tensorflow_framework", "tensorflow_cc", "omp", "gomp")
_BETWEEN_WORDS = re.compile(r"""[\s,="'()@]+""")
_OPTION = re.compile(r"^(-l:?|-[ILT]|-i(system|quote|dirafter|nclude|macros))")
_SHORT_NAME = re.compile(r"lib(.+)\.(so|dylib|a)")
_QUOTED = re.compile(r"""(\bname\s*=\s*)?["']([^"'\n]+)["']""")
_MAX_TEXT_BYTES = 1 << 20


class Mentions:
    """A word too many only sends or names a file in vain. What is wrong with a request is for the farm to say."""

    def __init__(self, top: Path, request: Mapping[str, object], files: Iterable[Path]) -> None:
        fields = {**_project_fields(top), **request}
        self.is_bazel = fields.get("kind") == "bazel"
        self.paths: set[Path] = set()
        """Files and folders that a word spells out."""
        self.targets: set[Path] = set()
        """The files that a BUILD file's targets are named as."""
        self.has_packages = False
        self._top = top
        self._words: set[str] = set()
        self._made: set[str] = set()

        libraries = fields.get("libraries")
        for library in libraries if isinstance(libraries, list | tuple) else []:
            if isinstance(library, Mapping):
                self._made.add(f"{str(library.get('name')).removesuffix('.so')}.so")
                self.has_packages |= bool(library.get("packages"))
        for text in _strings([libraries, fields.get("from_source")]):
            self.add_words(text)
            for response_file in re.findall(r"(?:@|-optf[ =]|--options-file[ =])([^\s,]+)", text):
                self.add_words(read_text(top / response_file))
        if self.is_bazel:
            for file in files:
                if file.name in ("BUILD", "BUILD.bazel"):
                    self._add_labels(file)
            self.paths -= self.targets

    def add_words(self, text: str) -> None:
        for word in (text, *_BETWEEN_WORDS.split(text), *re.findall(r"""["'](.+?)["']""", text)):
            plain = _OPTION.sub("", word).strip().replace("\\", "/")
            if plain and "\0" not in plain:
                self._words.add(plain)
                self.paths.add(Path(os.path.normpath(self._top / plain)))

    def may_link(self, name: str) -> bool:
        """Whether `-l` may mean a file of this name. It does not where the farm has or makes that library."""
        short = _SHORT_NAME.fullmatch(name)
        if short and (short[1] in _LINKED_BY_THE_FARM or self._made & {f"{short[1]}.so", f"lib{short[1]}.so"}):
            return False
        return name in self._words or bool(short and short[1] in self._words)

    def _add_labels(self, build_file: Path) -> None:
        for is_name, label in _QUOTED.findall(read_text(build_file)):
            package = self._top if label.startswith("//") else build_file.parent
            path = Path(os.path.normpath(package / label.replace(":", "/").lstrip("/")))
            (self.targets if is_name else self.paths).add(path)


def read_text(file: Path) -> str:
    """The start of a file, or nothing if it is none or cannot be read."""
    with suppress(OSError, ValueError):
        if file.is_file():
            with file.open("rb") as opened:
                return opened.read(_MAX_TEXT_BYTES).decode("utf-8-sig", "replace")
    return ""


def _project_fields(top: Path) -> dict[str, object]:
    try:
        return tomllib.loads((top / PROJECT_FILE).read_bytes().decode("utf-8-sig"))
    except (OSError, ValueError):
        return {}


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping):
        yield from _strings([one for field, one in value.items() if field not in _FIELDS_OF_NO_INPUT])
    elif isinstance(value, list | tuple):
        for one in value:
            yield from _strings(one)
