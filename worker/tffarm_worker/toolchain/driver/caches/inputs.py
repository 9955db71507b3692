"""What went into an object: the files that were read, and the places where a new file would have been read instead."""

import hashlib
import json
import posixpath
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from tffarm.model.flags import INCLUDE_FLAGS, parse_flags
from tffarm_worker.toolchain.driver.caches.files import Files, found_in
from tffarm_worker.toolchain.driver.compiler import Compiler

# The assembler can read files that no dependency list names, by a directive that macros may spell in any way.
_ASSEMBLY = re.compile(rb"(?i)(?<![a-z])asm(?![a-z])|incbin")
_SPLICE = re.compile(rb"(?:\\|\?\?/)[ \t]*\r?\n")
_DIRECTIVE = re.compile(rb"(?:#|%:|\?\?=|\*/)[^\n]*")
_HEADER_NAME = re.compile(rb'(?=["<]([^"<>\r\n\0]{1,255})[">])')
_COMPUTED = re.compile(
    rb'(?:(?:\A|[\r\n]|\*/|\xef\xbb\xbf)[ \t\f\v]*(?:#|%:|\?\?=)|\*/)[ \t]*(?:include(?:_next)?|import)\b[ \t]*[^ \t"<]'
    rb'|(?<!define )__has_include(?:_next)?\s*\(\s*[^\s"<]'
)
_PROBE = re.compile(rb'__has_include(?:_next)?\s*\(\s*["<]')
_LOOKUPS = [re.compile(word + rb'(\w*\s*\(?)\s*(["<])([^"<>\n\0]{1,255})[">]') for word in (b"include", b"INCLUDE")]
_READ_BY_GCC = "stdc-predef.h"
_PRECOMPILED = (".gch", ".pch")
_MAX_REMEMBERED_FILES = 50_000

_lookups_by_file: dict[tuple[str, bool], frozenset[str]] = {}


@dataclass(frozen=True, kw_only=True)
class Inputs:
    """The inputs of one compilation. Fixed files are left out, since the toolchain stands for them."""

    read: Sequence[str]
    searched: Sequence[str]
    """Every name that may have been looked up in the include folders."""
    tried: Sequence[str]
    """Every path that may have been tried besides, because it is beside the file that names it."""
    is_open_ended: bool
    """Whether a macro makes up a name, so that any new file may matter."""

    @classmethod
    def of(cls, files: Files, compiler: Compiler, dependencies: Sequence[str], *, is_assembled: bool) -> Self | None:
        """Return the inputs of a compilation that has read these files, or None if they cannot all be known."""
        flags = compiler.flags.host
        defines = " ".join(str(flag) for flag in flags if flag.name == "-D").encode(errors="replace")
        forced = [flag.value or "" for flag in flags if flag.name == "-include"]
        read = [path for path in dependencies if not files.is_fixed(path)]
        fixed = [path for path in dependencies if files.is_fixed(path)]
        try:
            own = {path: _SPLICE.sub(b"", files.read(path)) for path in read if not files.is_fixed(files.resolve(path))}
        except OSError:
            return None
        if is_assembled and any(map(_ASSEMBLY.search, [defines, *own.values()])):
            return None

        searched, tried = {*_names_in(defines), *forced, _READ_BY_GCC}, set(forced)
        is_open_ended = any(map(_COMPUTED.search, [defines, *own.values()]))
        for path, text in own.items():
            names = _names_in(b"\n".join(_DIRECTIVE.findall(text)))
            searched |= names
            tried.update(posixpath.join(posixpath.dirname(path), name) for name in names)
            # A macro that holds a probe makes it beside whichever file uses that macro.
            is_open_ended |= any(b"define" in line and bool(_PROBE.search(line)) for line in _DIRECTIVE.findall(text))
        lookups = [_lookups_of_fixed(files, path) for path in fixed]
        lookups += [_lookups_of_fixed(files, files.resolve(path), is_linked=True) for path in read if path not in own]
        is_open_ended |= None in lookups
        searched.update(*filter(None, lookups))
        # A toolchain's header may include another by a macro.
        for folder in (f"{folder}/" for folder in _search_path(compiler) if files.is_fixed(folder)):
            searched.update(path.removeprefix(folder) for path in fixed if path.startswith(folder))

        # gcc reads a precompiled header in place of the header beside it, and clang does so for -include.
        tried |= {name + suffix for name in (tried if compiler.uses_gcc else forced) for suffix in _PRECOMPILED}
        searched |= {f"{name}.gch" for name in searched if compiler.uses_gcc}
        inputs = cls(read=read, searched=sorted(searched), tried=sorted(tried), is_open_ended=is_open_ended)
        return None if any(path.endswith(_PRECOMPILED) for path in inputs._present(files, compiler)) else inputs

    def fingerprint(self, files: Files, compiler: Compiler) -> str | None:
        """Return a digest of the inputs as they are now, or None if there can be none."""
        outline = files.outline_digest() if self.is_open_ended else ()
        try:
            contents = [(path, files.resolve(path), hashlib.sha256(files.read(path)).hexdigest()) for path in self.read]
        except OSError:
            return None
        # Clang takes a file that is given as an include folder for a map of headers.
        if outline is None or any(map(files.is_file, _own_folders(files, compiler))):
            return None
        return digest(contents, self._present(files, compiler), outline)

    def to_bytes(self) -> bytes:
        return json.dumps(vars(self)).encode()

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        return cls(**json.loads(data))

    def _present(self, files: Files, compiler: Compiler) -> list[str]:
        paths = [*found_in(files, _own_folders(files, compiler), self.searched), *filter(files.exists, self.tried)]
        return [f"{files.resolve(path)} as {path}" for path in paths if files.is_file(path) or path.endswith(".gch")]


def dependencies_in(depfile: bytes) -> list[str]:
    """Return the prerequisites of the rules that a compiler's -MD wrote."""
    text = re.sub(r"(?am)^\S+ ?:(?=\s)", " ", depfile.decode(errors="surrogateescape")).replace("\\\n", " ")
    words = text.replace("\\ ", "\0").replace("\\#", "#").replace("$$", "$").replace("\n", " ").split(" ")
    return [word.replace("\0", " ") for word in dict.fromkeys(words) if word.strip("\t")]


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


def _search_path(compiler: Compiler) -> list[str]:
    flags = parse_flags(compiler.nvcc_host_flags if compiler.uses_nvcc else [*compiler.host, *compiler.user_flags])
    return [flag.value or "" for flag in flags if flag.name in INCLUDE_FLAGS]


def _own_folders(files: Files, compiler: Compiler) -> list[str]:
    # nvcc forces headers in, and those are looked for in the working folder first.
    folders = [*_search_path(compiler), *(["."] if compiler.uses_nvcc else [])]
    return [folder for folder in dict.fromkeys(folders) if not files.is_fixed(folder)]


def _names_in(text: bytes) -> set[str]:
    return {name.decode(errors="surrogateescape") for name in _HEADER_NAME.findall(text)}


def _lookups_of_fixed(files: Files, path: str, *, is_linked: bool = False) -> frozenset[str] | None:
    """Return the names that a fixed file may look up in the include folders, or None if it cannot be read.

    One that `is_linked` from elsewhere finds nothing beside it.
    """
    if (path, is_linked) not in _lookups_by_file:
        try:
            text = files.read(path)
        except OSError:
            return None
        names = set()
        for ending, opening, spelled in (lookup for pattern in _LOOKUPS for lookup in pattern.findall(text)):
            name = spelled.decode(errors="surrogateescape")
            may_be_beside = opening == b'"' and not (is_linked or ending.strip())
            if not (may_be_beside and files.is_file(posixpath.join(posixpath.dirname(path), name))):
                names.add(sys.intern(name))
        if len(_lookups_by_file) > _MAX_REMEMBERED_FILES:
            _lookups_by_file.clear()
        _lookups_by_file[path, is_linked] = frozenset(names)
        return frozenset(names)
    return _lookups_by_file.get((path, is_linked))
