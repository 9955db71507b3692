"""What a source file does before it includes TensorFlow's large headers.

A precompiled header puts those headers first. That leaves the program's meaning alone only if the file includes them
anyway, and if nothing that comes before them can affect them or be affected by them.
"""

import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tffarm.sources.tree import SourceTree
from tffarm_worker.caches.declarations import KEYWORDS, Declarations, UnknowableError

SWITCHES = ("EIGEN_USE_GPU", "EIGEN_USE_THREADS")
"""The macros that sources set for Eigen. There is a precompiled header for each way to set them."""

_COMMENT_OR_LITERAL = re.compile(
    r"""//[^\n]*|/\*.*?\*/|(R"(\w*)\(.*?\)\2"|"(?:\\.|[^"\\\n])*"|\b\d[\w.']*|'(?:\\.|[^'\\\n])*')""", re.DOTALL
)
_DIRECTIVE = re.compile(r"^[ \t]*#[ \t]*(\w*)(.*)$", re.MULTILINE)
_STANDARD_HEADER = re.compile(
    r"[a-z_]+|(assert|ctype|errno|float|inttypes|limits|math|omp|std(arg|bool|def|int|io|lib)|string|time|unistd)\.h"
    r"|cu(da\w*|blas\w*|rand\w*|fft|dnn)\.h"
)
_PLAIN_HEADER = re.compile(r"tensorflow/core/(framework|lib|platform|public|util)/.*|absl/.*|(.*/)?Eigen/.*")
_NEVER_PREDEFINED = re.compile(r"(?!_[_A-Z]|linux$|unix$)\w+|_WIN32|_WIN64|_MSC_VER|__HIPCC__|__CUDACC__")
_MAX_DEPTH = 20
_MAX_CHARACTERS = 200_000


@dataclass(frozen=True, kw_only=True)
class Inclusion:
    """The state of affairs where a header of TensorFlow is first included."""

    switches: Mapping[str, str]
    names: frozenset[str]
    """None of these may occur in the precompiled header."""
    words: frozenset[str]
    """None of these may be one of its macros."""


def without_comments(text: str) -> str:
    return _COMMENT_OR_LITERAL.sub(lambda match: match[1] or " ", re.sub(r"\\[ \t]*\r?\n", "", text))


class Preamble:
    def __init__(self, tree: SourceTree, tensorflow: Path, folders: Sequence[str], macros: Mapping[str, str]) -> None:
        """`folders` are the tree's include folders, and `macros` are those of the command line."""
        self._tree = tree
        self._tensorflow = tensorflow
        self._folders = folders
        self._given = frozenset(macros)
        self._macros: dict[str, str | None] = dict(macros)
        """None where it is not known whether or how the macro is defined."""
        self._code = Declarations()
        self._names: set[str] = set()
        self._tested: set[str] = set()
        self._once: set[str] = set()
        self._has_foreign_macros = False
        self._budget = _MAX_CHARACTERS
        self._found: dict[str, Inclusion] = {}

    def scan(self, source: str) -> dict[str, Inclusion]:
        """TensorFlow's headers that the file is certain to include, as far as it can be followed."""
        with suppress(UnknowableError):
            self._read(source, 0)
        return self._found

    def _read(self, path: str, depth: int) -> None:
        content = self._tree.read(path)[: self._budget]
        self._budget -= len(content)
        if depth > _MAX_DEPTH:
            raise UnknowableError
        pieces = _DIRECTIVE.split(without_comments(content.decode("utf-8-sig", "replace")))
        # For each open #if: whether the present branch is taken, and whether one was. None is "perhaps".
        branches: list[tuple[bool | None, bool | None]] = []
        for code, directive, rest in _triples(pieces):
            if (state := _all(taken for taken, _ in branches)) is not False:
                self._read_code(code)
            if directive in ("if", "ifdef", "ifndef"):
                taken = False if state is False else self._condition(directive, rest.strip())
                branches.append((taken, taken))
            elif directive in ("elif", "else", "endif") and branches:
                earlier = branches.pop()[1]
                if directive != "endif":
                    holds = directive == "else" or self._condition("if", rest.strip())
                    branches.append((_all([_not(earlier), holds]), _not(_all([_not(earlier), _not(holds)]))))
            elif directive and state is not False:
                self._directive(directive, rest.strip(), path, depth, is_certain=bool(state))
        if branches or self._budget <= 0:
            raise UnknowableError

    def _read_code(self, code: str) -> None:
        self._code.read(code)
        waiting = set(re.findall(r"[A-Za-z_]\w*", code))
        seen = set(waiting)
        # What one of the user's macros expands to could declare anything in it.
        while waiting:
            body = self._macros.get(waiting.pop(), "")
            if body is None or re.search(r"##|[{}]|\boperator\b|\busing\b|_Pragma", body):
                raise UnknowableError
            words = set(re.findall(r"\b[A-Za-z_]\w*", body)) - KEYWORDS
            self._names |= words
            waiting |= words - seen
            seen |= words

    def _directive(self, directive: str, rest: str, path: str, depth: int, *, is_certain: bool) -> None:
        if directive == "include" and (header := re.fullmatch(r'"(.+)"|<(.+)>', rest)):
            self._include(header[1] or header[2], posixpath.dirname(path) if header[1] else None, depth, is_certain)
        elif directive in ("define", "undef") and (macro := re.fullmatch(r"(\w+)(.*)", rest, re.DOTALL)):
            name, body = macro[1], macro[2].strip()
            if name not in SWITCHES:
                self._names.add(name)
            elif self._found or directive == "undef" or not is_certain or self._macros.get(name, body) != body:
                raise UnknowableError
            self._macros[name] = body if is_certain and directive == "define" else None
        elif (directive, rest) == ("pragma", "once") and is_certain:
            self._once.add(path)
        elif not re.fullmatch(r"(pragma (GCC|clang) diagnostic|error|warning) .*", f"{directive} {rest} "):
            raise UnknowableError

    def _include(self, header: str, beside: str | None, depth: int, is_certain: bool) -> None:
        folders = [*([] if beside is None else [beside]), *self._folders]
        is_tensorflows = bool(_PLAIN_HEADER.fullmatch(header)) and (self._tensorflow / header).is_file()
        is_standard = bool(_STANDARD_HEADER.fullmatch(header))
        for folder in folders if is_tensorflows or is_standard else [*folders, ""]:
            path = self._tree.resolve_inside(posixpath.join(folder, header))
            if path and self._tree.has_file(path):
                if not is_certain:
                    raise UnknowableError
                if path not in self._once:
                    self._read(path, depth + 1)
                return
        if not (is_standard or is_tensorflows) or not self._code.is_between_declarations:
            raise UnknowableError
        self._has_foreign_macros = True
        if is_tensorflows:
            if not is_certain or re.search(rb"#\s*define\s+EIGEN_USE", (self._tensorflow / header).read_bytes()):
                raise UnknowableError
            if not self._found:
                # Code that uses TensorFlow before including it must go on failing.
                self._names |= self._code.types
            self._found.setdefault(header, self._inclusion())

    def _inclusion(self) -> Inclusion:
        return Inclusion(
            switches={name: self._macros[name] or "" for name in SWITCHES if name in self._macros},
            names=frozenset(self._names | self._code.names),
            words=frozenset((self._code.words | self._tested) - self._given),
        )

    def _condition(self, directive: str, text: str) -> bool | None:
        # `#ifndef X` before `#define X` is the one way to test a switch that a precompiled header leaves as it is.
        is_harmless = {text} if directive == "ifndef" and text in SWITCHES else set()
        self._tested |= set(re.findall(r"\b[A-Za-z_]\w*", text)) - {"defined"} - is_harmless
        if directive != "if":
            return self._term(f"{'!' * (directive == 'ifndef')}defined {text}")
        if re.search(r"\([^)]*[|&]", text):
            return None
        clauses = [_all(self._term(term.strip()) for term in clause.split("&&")) for clause in text.split("||")]
        return _not(_all(map(_not, clauses)))

    def _term(self, text: str) -> bool | None:
        term = re.fullmatch(r"(!?)\s*(defined\b)?\s*\(?\s*(\w+)\s*\)?", text)
        if not term:
            return None
        negated, only_defined, name = term.groups()
        value: bool | None = None
        if name.isdigit():
            value = bool(int(name))
        elif (body := self._macros.get(name)) is not None:
            value = True if only_defined else bool(int(body)) if body.isdigit() else None
        elif name not in self._macros and self._is_surely_undefined(name):
            value = False
        return _not(value) if negated else value

    def _is_surely_undefined(self, name: str) -> bool:
        """Unless the precompiled header defines it, which `Inclusion.words` rules out."""
        if re.fullmatch(r"\w+_(H|HH|HPP|CUH|INCLUDED)_*|GOOGLE_CUDA|TENSORFLOW_USE_ROCM|EIGEN_USE_\w+", name):
            return True
        return bool(_NEVER_PREDEFINED.fullmatch(name)) and (name.startswith("_") or not self._has_foreign_macros)


def _triples(pieces: list[str]) -> Iterator[tuple[str, str, str]]:
    """Each stretch of code with the directive that follows it."""
    padded = iter([*pieces, "", ""])
    return zip(padded, padded, padded, strict=True)


def _not(value: bool | None) -> bool | None:
    return None if value is None else not value


def _all(values: Iterator[bool | None] | Sequence[bool | None]) -> bool | None:
    known = set(values)
    return False if False in known else None if None in known else True
