"""Where the loader looks for a library, in its order."""

import errno
import os
import re
import stat
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from tffarm.linkcheck.against import Against
from tffarm.linkcheck.formats.elf import MACHINES
from tffarm.linkcheck.formats.facts import Binary
from tffarm.linkcheck.report import Provider
from tffarm.linkcheck.tables.libraries import leaf

ELF_HEADER_SIZE, ELFCLASS64 = 64, 2
ORIGIN = re.compile(r"\$ORIGIN\b|\$\{ORIGIN\}|^@loader_path")


@dataclass(frozen=True)
class Candidate:
    """One place to look. `shown` is free of this machine's paths, unless the check is against a real place."""

    shown: str
    path: Path | None
    provider: Provider = "bundled"
    remark: str | None = None  # why it is of no use


@dataclass(eq=False, kw_only=True)
class Library:
    """The checked binary, or a library that it brings in. One that is missing or assumed has no `binary`."""

    name: str
    provider: Provider
    parent: "Library | None" = None
    binary: Binary | None = None
    path: Path | None = None
    shown: str | None = None
    needs: "dict[str, Library]" = field(default_factory=dict)
    searched: list[Candidate] = field(default_factory=list)
    obstacle: Candidate | None = None  # the unusable file at which the search for a missing one ended

    def chain(self) -> "list[Library]":
        """From the checked binary to this library."""
        chain = [self]
        while chain[-1].parent:
            chain.append(chain[-1].parent)
        return chain[::-1]


def candidates(name: str, asker: Library, against: Against) -> Iterator[Candidate]:
    if asker.binary and asker.binary.format == "Mach-O":
        return _dyld_candidates(name, asker, against)
    return _glibc_candidates(name, asker, against)


def glibc_passes_over(path: Path, platform: str) -> bool:
    """Whether the search goes on after a file that cannot be loaded. At any other such file, glibc gives up."""
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            return False
        with path.open("rb") as file:
            head = file.read(ELF_HEADER_SIZE)
    except OSError as error:
        return error.errno != errno.ELOOP
    if len(head) < ELF_HEADER_SIZE or not head.startswith(b"\x7fELF"):
        return False
    return head[4] != ELFCLASS64 or f"linux-{MACHINES.get(int.from_bytes(head[18:20], 'little'))}" != platform


def _glibc_candidates(name: str, asker: Library, against: Against) -> Iterator[Candidate]:
    if "/" in name:
        yield _expand(name, asker, against)
        return
    runpath = asker.binary.runpath if asker.binary else ()
    if not runpath:
        yield from _inherited(name, asker, against)
    yield from _in_place(name, against)
    yield from (_expand(f"{folder or '.'}/{name}", asker, against) for folder in runpath)
    if (environment := against.environment) and against.reads_system:
        paths = [*environment.system_libraries.get(name, ()), *(folder / name for folder in environment.system_folders)]
        yield from (Candidate(str(path), path, "installed") for path in paths)


def _dyld_candidates(name: str, asker: Library, against: Against) -> Iterator[Candidate]:
    yield from _in_place(leaf(name), against)
    if name.startswith("@rpath/"):
        yield from _inherited(name.removeprefix("@rpath/"), asker, against)
    else:
        yield _expand(name, asker, against)
    if against.environment:
        yield Candidate(f"/usr/local/lib/{leaf(name)}", Path("/usr/local/lib", leaf(name)), "installed")


def _inherited(name: str, asker: Library, against: Against) -> Iterator[Candidate]:
    for owner in reversed(asker.chain()):
        for folder in owner.binary.rpath if owner.binary else ():
            yield _expand(f"{folder or '.'}/{name}", owner, against)


def _in_place(name: str, against: Against) -> Iterator[Candidate]:
    for folder in against.environment.folders if against.environment else ():
        yield Candidate(str(folder / name), folder / name, "installed")


def _expand(entry: str, owner: Library, against: Against) -> Candidate:
    if entry.startswith("@executable_path"):
        owner, entry = owner.chain()[0], entry.replace("@executable_path", "@loader_path", 1)
        if not (owner.binary and owner.binary.is_executable):
            shown = entry.replace("@loader_path", "@executable_path", 1)
            return Candidate(shown, None, remark="relative to whichever program loads the library")
    if (origin := ORIGIN.match(entry)) and owner.path and owner.shown:
        rest = re.sub("/+", "/", entry[origin.end() :])
        shown, path = owner.shown.rpartition("/")[0] + rest, Path(f"{owner.path.parent}{rest}")
        if owner.provider == "bundled":
            return Candidate(shown, path)
        return Candidate(os.path.normpath(shown), path, owner.provider)
    if not entry.startswith("/"):
        return Candidate(re.sub("/+", "/", entry), None, remark="relative to the working directory, not to the binary")
    if against.environment is None:
        return Candidate(entry, None, remark="a folder of the machine that built it")
    return Candidate(entry, Path(entry), "installed")
