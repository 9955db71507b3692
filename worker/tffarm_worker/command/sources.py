"""Putting a project's files in the sandbox so that its scripts run and make rebuilds what it can."""

import codecs
import posixpath
import re

from tffarm.disk.tar import Member, Stream, tar_chunks
from tffarm.sources.file_names import LIBRARY_FILE
from tffarm.sources.tree import SourceTree
from tffarm_worker.command import findings
from tffarm_worker.command.machine import Machine
from tffarm_worker.command.wrapper.layout import BINARY_TIME, SOURCE_TIME
from tffarm_worker.context.journal import Journal
from tffarm_worker.context.shell import SOURCES

COPIED = "sources-copied"
"""A file of the sandbox whose time is that at which the sources were complete."""

_READ_BY_A_SHELL = re.compile(r"(GNUm|[Mm])akefile.*|configure(\.ac|\.in)?|.*\.(sh|bash|mk|mak|make|[Mm]akefile|m4)")
_COPIED_BY_SETUPTOOLS = re.compile(r"(^|/)build/(lib(\.[^/]+)?|scripts-[^/]+)/")
_SET_TIMES = f"""find . -exec touch --no-dereference --date=@{SOURCE_TIME} {{}} + &&
xargs --null --no-run-if-empty touch --no-dereference --date=@{BINARY_TIME} -- && touch ../{COPIED}"""


def copy_sources(machine: Machine, tree: SourceTree, journal: Journal) -> None:
    shell = machine.shell
    shell.copy_tar_into(tree.tar_chunks(), SOURCES)
    files = [path for path, link in tree.outline() if link is None]
    converted = {path: text for path in files if (text := _for_unix(tree, path)) is not None}
    if converted:
        members = (Member(path, Stream(len(text), [text]), 0o755) for path, text in converted.items())
        shell.copy_tar_into(tar_chunks(members), SOURCES)
        journal.warn(findings.line_endings_converted(list(converted)))
    made = "".join(f"{path}\0" for path in files if LIBRARY_FILE.fullmatch(path) or _COPIED_BY_SETUPTOOLS.search(path))
    machine.read(["sh", "-c", _SET_TIMES], stdin=made.encode())


def _for_unix(tree: SourceTree, path: str) -> bytes | None:
    """Return a script or a Makefile without Windows' line endings and byte order mark, or None if it has neither."""
    start = tree.read(path, 4096).removeprefix(codecs.BOM_UTF8)
    # `#/bin/bash` is a common slip, and such a file runs in the shell that calls it.
    if not (start.startswith((b"#!", b"#/")) or _READ_BY_A_SHELL.fullmatch(posixpath.basename(path))):
        return None
    text = tree.read(path)
    plain = text.removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n")
    # A self-extracting script ends in binary data.
    return None if plain == text or b"\0" in text else plain
