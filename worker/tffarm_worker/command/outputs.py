"""Choosing the artifacts among the files that a command has left in its tree."""

import os
import posixpath
import re
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from wcmatch import glob

from tffarm.linkcheck.tables.libraries import TENSORFLOW_LIBRARY
from tffarm.sources.file_names import SHARED_LIBRARY
from tffarm_worker.command import findings
from tffarm_worker.command.machine import Machine
from tffarm_worker.command.wrapper.layout import BINARY_TIME, SOURCE_TIME
from tffarm_worker.context.journal import Journal
from tffarm_worker.context.shell import SOURCES

_LIST_FILES = ["find", ".", "-name", "CMakeFiles", "-prune", "-o", "-xtype", "f", "-printf", r"%y %Ts %P\0"]
# The 17th byte of an ELF file is its type: 2 for a program, and 3 for a shared library or a relocatable program.
_DIGEST_BINARIES = r"""while IFS= read -r -d '' path; do
  head=$(od -An -v -tx1 -N17 -- "$path" | tr -d ' \n')
  [[ $head != 7f454c46*0[23] ]] || printf '%s %s\0' "$(sha256sum < "$path" | cut -c-64)" "$path"
done"""
_SETUPTOOLS_PROBE = re.compile(r"(^|/)build/temp[^/]*/(.*/)?(test|check|conftest|probe)", re.IGNORECASE)
_PATTERN_FLAGS = glob.GLOBSTAR | glob.BRACE | glob.DOTGLOB


@dataclass(frozen=True)
class _File:
    is_link: bool
    is_made: bool
    """Whether the command wrote it."""


class Outputs:
    """The files in the tree after the command, by their paths from its top."""

    def __init__(self, machine: Machine, journal: Journal) -> None:
        self._machine = machine
        self._journal = journal

    def choose(self, patterns: Sequence[str] | None, linked: Container[str]) -> list[str]:
        """Return the binaries that the patterns match or, with none, the shared libraries that the command made.

        `linked` has the paths that it linked as shared libraries, whatever their names. A copy counts once.
        """
        made = [path for path, file in self._files.items() if file.is_made]
        if patterns:
            wanted = [path for pattern in patterns for path in _matching(made, pattern)]
        else:
            wanted = [path for path in made if SHARED_LIBRARY.fullmatch(path) or path in linked]
            wanted = self._without_probes([path for path in wanted if not self._files[path].is_link])
        digests = self._digests([*wanted, *self._prebuilt])
        if patterns and (others := sorted(set(wanted) - digests.keys())):
            self._journal.warn(findings.not_binaries(others))
        first = {} if patterns else {digests[path]: path for path in self._prebuilt if path in digests}
        chosen = []
        for path in sorted(digests.keys() & set(wanted), key=self._preference):
            if TENSORFLOW_LIBRARY.match(posixpath.basename(path)):
                self._journal.warn(findings.copy_left_out(path, "TensorFlow's own library"))
            elif first.setdefault(digests[path], path) == path:
                chosen.append(path)
            else:
                self._journal.warn(findings.copy_left_out(path, first[digests[path]]))
        return sorted(chosen)

    def shortfall(self, patterns: Sequence[str] | None, chosen: Sequence[str]) -> str | None:
        """Return a sentence about what was asked for and not made, if there is any such thing."""
        made = [path for path, file in self._files.items() if file.is_made]
        libraries = findings.listed(list(filter(SHARED_LIBRARY.fullmatch, made))) or "no shared library"
        for pattern in patterns or ():
            if not _matching(made, pattern):
                return f"The command made no file that matches {pattern!r} of `artifacts`. It made {libraries}."
        if chosen:
            return None
        if patterns:
            return f"No file that `artifacts` matches is a shared library or a program. The command made {libraries}."
        return "The command made no shared library in the tree of its sources. To keep a program, set `artifacts`."

    @property
    def library_dirs(self) -> list[str]:
        """The sandbox's paths of the tree's folders that hold a shared library."""
        top = self._machine.shell.work / SOURCES
        return sorted({posixpath.dirname(f"{top}/{path}") for path in self._files if SHARED_LIBRARY.fullmatch(path)})

    def note_untouched(self, bundled: Sequence[str]) -> None:
        """Say which libraries of the sources were neither made again nor needed."""
        needed = tuple(map(posixpath.basename, bundled))
        if untouched := [path for path in self._prebuilt if not posixpath.basename(path).startswith(needed)]:
            self._journal.warn(findings.libraries_untouched(untouched))

    @cached_property
    def _files(self) -> dict[str, _File]:
        submitted = (str(SOURCE_TIME), str(BINARY_TIME))
        rows = (row.split(" ", 2) for row in _records(self._run(_LIST_FILES)))
        return {row[2]: _File(row[0] == "l", row[1] not in submitted) for row in sorted(rows) if len(row) == 3}

    @cached_property
    def _prebuilt(self) -> list[str]:
        files = self._files.items()
        return [path for path, file in files if SHARED_LIBRARY.fullmatch(path) and not (file.is_made or file.is_link)]

    def _without_probes(self, paths: Sequence[str]) -> list[str]:
        """Leave out what a setup.py links to try its flags, unless the command made nothing else."""
        probes = [path for path in paths if _SETUPTOOLS_PROBE.search(path)]
        if probes and len(probes) < len(paths):
            self._journal.warn(findings.probes_left_out(probes))
            return [path for path in paths if path not in probes]
        return list(paths)

    def _digests(self, paths: Sequence[str]) -> Mapping[str, str]:
        """Return the digest of each file that is a shared library or a program."""
        listing = self._run(["bash", "-c", _DIGEST_BINARIES], "".join(f"{path}\0" for path in dict.fromkeys(paths)))
        return {path: digest for digest, _, path in (row.partition(" ") for row in _records(listing))}

    def _preference(self, path: str) -> tuple[bool, bool, int, str]:
        """Put first the copy that is meant for use: a build system copies a library out of its own folders."""
        is_intermediate = any(name.lstrip("._").startswith(("build", "libs")) for name in path.split("/")[:-1])
        return self._files[path].is_link, is_intermediate, len(path), path

    def _run(self, argv: Sequence[str], stdin: str = "") -> bytes:
        return self._machine.read(argv, stdin=os.fsencode(stdin))


def _matching(paths: Sequence[str], pattern: str) -> list[str]:
    """Return the paths that are this one, lie in this folder, or match this pattern."""
    named = [path for path in paths if pattern in (".", path) or path.startswith(f"{pattern}/")]
    return named or glob.globfilter(paths, pattern, flags=_PATTERN_FLAGS)


def _records(listing: bytes) -> Iterator[str]:
    return map(os.fsdecode, filter(None, listing.split(b"\0")))
