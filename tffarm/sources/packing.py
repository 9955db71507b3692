"""Packing a user's folder for upload, without what Git ignores."""

import os
import tarfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO

from tffarm.errors import InvalidInputError
from tffarm.sources.earlier_outputs import earlier_outputs

IGNORE_FILES = (".gitignore", ".tffarmignore")
ARCHIVE_ENDINGS = (".tar", ".tar.gz", ".tgz", ".zip")

# The farm drops one enclosing folder. With this one around them, it is never one of the user's.
_ENCLOSING = "sources"
_IN_MEMORY_BYTES = 32 << 20

_Rule = Callable[[Path, bool], bool | None]
"""Whether a file, or a folder, is ignored. None where the rule says nothing of it."""


@contextmanager
def packed(path: Path, request: Mapping[str, object]) -> Iterator[IO[bytes]]:
    """An archive as it is, or a tar of one file or of a folder."""
    path = Path(os.path.abspath(path))  # noqa: PTH100
    with SpooledTemporaryFile(_IN_MEMORY_BYTES) as archive:
        try:
            is_archive = path.name.lower().endswith(ARCHIVE_ENDINGS) and path.is_file()
            upload = path.open("rb") if is_archive else _pack(path, archive, earlier_outputs(path, request))
        except OSError as error:
            raise InvalidInputError(f"Cannot read {error.filename}: {error.strerror}.") from error
        with upload:
            yield upload


def _pack(path: Path, archive: IO[bytes], leave_out: Callable[[Path], bool]) -> IO[bytes]:
    with tarfile.open(fileobj=archive, mode="w", format=tarfile.GNU_FORMAT, encoding="utf-8") as tar:
        if path.is_dir():
            for file in _walk(path, _inherited_rules(path), leave_out):
                tar.add(file, f"{_ENCLOSING}/{file.relative_to(path)}")
        else:
            tar.add(path.resolve(), f"{_ENCLOSING}/{path.name}")
    archive.seek(0)
    return archive


def _walk(folder: Path, inherited: list[_Rule], leave_out: Callable[[Path], bool]) -> Iterator[Path]:
    rules = [*inherited, *_rules_in(folder)]
    for path in sorted(folder.iterdir()):
        is_folder = path.is_dir() and not path.is_symlink()
        verdicts = (rule(path, is_folder) for rule in reversed(rules))
        if next((verdict for verdict in verdicts if verdict is not None), _is_clutter(path)) or leave_out(path):
            continue
        if is_folder:
            yield from _walk(path, rules, leave_out)
        elif path.is_symlink() or path.is_file():
            yield path


def _is_clutter(path: Path) -> bool:
    is_bazel_output = path.name.startswith("bazel-") and path.is_symlink()
    return path.name in (".git", "__pycache__") or is_bazel_output or (path / "pyvenv.cfg").exists()


def _inherited_rules(folder: Path) -> list[_Rule]:
    """Those of the folders above, up to the top of the repository, unless they ignore this very folder."""
    top = next((above for above in (folder, *folder.parents) if (above / ".git").exists()), folder)
    rules = [rule for above in reversed(folder.parents) if above.is_relative_to(top) for rule in _rules_in(above)]
    return [] if any(rule(folder, True) for rule in rules) else rules


def _rules_in(folder: Path) -> list[_Rule]:
    files = [folder / name for name in IGNORE_FILES if (folder / name).is_file()]
    if not files:
        return []
    from pathspec import GitIgnoreSpec

    lines = [line for file in files for line in file.read_text("utf-8-sig", "surrogateescape").splitlines()]
    try:
        spec = GitIgnoreSpec.from_lines(lines)
    except ValueError as error:
        raise InvalidInputError(f"An ignore file in {folder} has a line that cannot be used: {error}") from error
    return [lambda path, is_folder: spec.check_file(f"{path.relative_to(folder)}{'/' * is_folder}").include]
