"""A source file's preamble: the directives that the preprocessor carries out before the first line of code.

The scan stops at code, and at any directive whose outcome it does not know. What lies beyond is never precompiled.
"""

import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from tffarm_worker.toolchain.driver.caches.files import Files

SWITCHES = ("EIGEN_USE_GPU", "EIGEN_USE_THREADS")
"""The macros that sources set for Eigen. There is a precompiled header for each way to set them."""

# A line is comments and plain characters. With any kind of literal but a simple string, it does not match.
_COMMENT = r"//[^\n]*|/\*.*?\*/"
_LINE = re.compile(rf"""(?>{_COMMENT}|(?<!R)"[^"'\\\n/]*(?:/(?![/*])[^"'\\\n/]*)*"|/(?!\*)|[^"'\\\n/])*+\n""", re.S)
_MAX_DEPTH = 20
_MAX_BYTES = 2 << 20


@dataclass(frozen=True, kw_only=True)
class Inclusion:
    """An #include of a header from outside the sources, and what the file has done up to there."""

    header: str
    is_tensorflows: bool
    switches: Mapping[str, str]
    macros_set: frozenset[str]
    """The macros that the file has defined or undefined."""
    macros_missed: frozenset[str]
    """The macros that a condition tested or #undef named, and that the scan took to be undefined."""
    names_at_top: frozenset[str]
    """The top-level names under which the scan found a header in a last folder, assuming that the toolchain lacks them.
    """


@dataclass(frozen=True, kw_only=True)
class SearchPath:
    """The include folders, in the order in which they are searched."""

    quoted: Sequence[str] = ()
    first: Sequence[str] = ()
    tensorflow: Sequence[str]
    system: Sequence[str] = ()
    """Those of packages, and the user's own -isystem."""
    last: Sequence[str] = ()


class _EndOfPreambleError(Exception):
    pass


class Preamble:
    """Follows the directives at the start of one source file, as the preprocessor would."""

    def __init__(self, files: Files, folders: SearchPath, macros: Mapping[str, str | None]) -> None:
        """`macros` are those that the driver sets."""
        self._files = files
        self._folders = folders
        self._macros = dict(macros)
        self._switches: dict[str, str] = {}
        self._set: set[str] = set()
        self._missed: set[str] = set()
        self._at_top: set[str] = set()
        self._once: set[str] = set()
        self._bytes_left = _MAX_BYTES
        self._inclusions: list[Inclusion] = []

    def define(self, name: str, body: str | None) -> None:
        """Define a macro, or with None undefine it."""
        is_early = not any(inclusion.is_tensorflows for inclusion in self._inclusions)
        if name in SWITCHES and is_early and body in ("", "1"):
            self._switches[name] = body or ""
        elif body is None and self._macros.get(name) is None:
            # This changes nothing if the macro is undefined, as with Bazel's -U_FORTIFY_SOURCE.
            self._missed.add(name)
        elif body is None or self._switches.get(name) != body:
            self._set.add(name)
        self._macros[name] = body

    def scan(self, source: str) -> list[Inclusion]:
        with suppress(_EndOfPreambleError, OSError):
            self._read(source, 0)
        return self._inclusions

    def _read(self, path: str, depth: int) -> None:
        content = self._files.read(path)
        self._bytes_left -= len(content) + 1000
        if depth > _MAX_DEPTH or self._bytes_left < 0:
            raise _EndOfPreambleError
        # For each open #if: whether its present branch is taken, and whether no later one can be.
        branches: list[tuple[bool, bool]] = []
        for directive, rest in _directives(content):
            is_active = not branches or branches[-1][0]
            if directive in ("if", "ifdef", "ifndef"):
                taken = is_active and self._holds(directive, rest)
                branches.append((taken, taken or not is_active))
            elif directive in ("elif", "else") and branches:
                is_settled = branches.pop()[1]
                taken = not is_settled and (directive == "else" or self._holds("if", rest))
                branches.append((taken, taken or is_settled))
            elif directive == "endif" and branches:
                branches.pop()
            elif is_active or directive.startswith("el"):
                self._carry_out(directive, rest, path, depth)

    def _carry_out(self, directive: str, rest: str, path: str, depth: int) -> None:
        header = re.fullmatch(r'"([\w./+-]+)"|<([\w./+-]+)>', rest)
        macro = re.fullmatch(r"(\w+)([\s(].*|)", rest, re.S)
        if directive == "include" and header:
            for_quotes = [posixpath.dirname(path), *self._folders.quoted] if header[1] else []
            self._include(header[1] or header[2], for_quotes, depth)
        elif directive in ("define", "undef") and macro:
            self.define(macro[1], macro[2].strip() if directive == "define" else None)
        elif (directive, rest) == ("pragma", "once"):
            self._once.add(self._files.resolve(path))
        elif not (directive == "pragma" and rest.startswith(("GCC diagnostic", "clang diagnostic"))):
            raise _EndOfPreambleError

    def _include(self, header: str, for_quotes: Sequence[str], depth: int) -> None:
        own = self._find(header, [*for_quotes, *self._folders.first])
        if not own:
            if header.startswith("/") or ".." in header or self._find(header, self._folders.system):
                raise _EndOfPreambleError
            # Such a file has no include guard, so it would be read twice. Generated code starts with port_def.inc.
            if header.endswith(".inc"):
                raise _EndOfPreambleError
            is_tensorflows = bool(self._find(header, self._folders.tensorflow))
            own = None if is_tensorflows else self._find(header, self._folders.last)
            if not own:
                self._record(header, is_tensorflows)
                return
            self._at_top.add(header.partition("/")[0])
        if self._files.resolve(own) not in self._once:
            self._read(own, depth + 1)

    def _find(self, header: str, folders: Sequence[str]) -> str | None:
        return next(filter(self._files.is_file, (posixpath.join(folder, header) for folder in folders)), None)

    def _record(self, header: str, is_tensorflows: bool) -> None:
        self._bytes_left -= 10_000
        if self._bytes_left < 0:
            raise _EndOfPreambleError
        self._inclusions.append(
            Inclusion(
                header=header,
                is_tensorflows=is_tensorflows,
                switches=dict(self._switches),
                macros_set=frozenset(self._set),
                macros_missed=frozenset(self._missed),
                names_at_top=frozenset(self._at_top),
            )
        )

    def _holds(self, directive: str, condition: str) -> bool:
        if directive != "if":
            return self._term(f"defined {condition}") == (directive == "ifdef")
        alternatives = [[self._term(term) for term in terms.split("&&")] for terms in condition.split("||")]
        return any(map(all, alternatives))

    def _term(self, text: str) -> bool:
        term = re.fullmatch(r"(!?) *(defined\b)? *(?:\( *(\w+) *\)|(\w+))", text.strip())
        name = term and (term[3] or term[4])
        if not (term and name and re.fullmatch(r"[0-9]+|[A-Za-z_]\w*", name)):
            raise _EndOfPreambleError
        if not (name in self._macros or name.isdigit()):
            # The compiler has names of its own, such as `__has_include` and `true`, that no list of macros shows.
            if name.startswith("__") or name == "true":
                raise _EndOfPreambleError
            self._missed.add(name)
        body = name if name.isdigit() else self._macros.get(name)
        if term[2] or body is None:
            return (body is not None) != bool(term[1])
        if not re.fullmatch("[0-9]{1,9}", body):
            raise _EndOfPreambleError
        return bool(int(body)) != bool(term[1])


def _directives(content: bytes) -> Iterator[tuple[str, str]]:
    """Yield each directive's name and the rest of its line, up to the first line that is anything else."""
    text = re.sub(r"\\[ \t]*\n", "", re.sub(r"\r\n?", "\n", content.decode("utf-8-sig", "replace"))) + "\n"
    position = 0
    while position < len(text):
        line = _LINE.match(text, position)
        # The trigraph is a backslash before C++17.
        if not line or "??/" in line[0]:
            raise _EndOfPreambleError
        position = line.end()
        words = re.sub(_COMMENT, " ", line[0], flags=re.S).strip()
        if directive := re.fullmatch(r"#\s*(\w+)\s*(.*)", words):
            yield directive[1], directive[2]
        elif words:
            raise _EndOfPreambleError
