"""Installing an archive into a folder that other software may share, such as ~/.local."""

import json
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from isal import igzip
from pydantic import TypeAdapter

from tffarm.client.output_records import fingerprint
from tffarm.disk.atomic import Staged, replace_text
from tffarm.disk.backports import tarfile
from tffarm.errors import InvalidInputError

RECEIPT = "share/tffarm/installed.json"
"""The file that lists the last install's files with their fingerprints. The next may replace the unchanged ones."""

_Receipt = dict[str, list[str]]
"""The accepted fingerprints of each file. During an install, a file may have its old one or its new one."""


@dataclass(frozen=True)
class Addition:
    """Files to install with an archive. One of them has a name that changes whenever any of their contents does."""

    names: Sequence[str]
    write: Callable[[Path], None]
    """Writes them under a folder. It is not called if the prefix has them all already."""


@contextmanager
def staging(prefix: Path) -> Iterator[Path]:
    """Yield an empty temporary folder inside the prefix, so that its files can be renamed into place."""
    try:
        prefix.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".tffarm-", dir=prefix) as folder:
            yield Path(folder)
    except OSError as error:
        raise InvalidInputError(f"Cannot install into {prefix}: {error.strerror}.") from error


def install(archive: Path, prefix: Path, additions: Sequence[Addition] = ()) -> None:
    """Install the archive into the prefix, touching no file but those of an earlier install.

    An earlier install is replaced whole, since the headers of two releases must not be mixed.
    """
    with staging(prefix) as unpacked:
        written = unpack(archive, unpacked)
        added = [name for addition in additions for name in addition.names]
        receipt = prefix / RECEIPT
        earlier = _unchanged(prefix, _read_receipt(receipt))
        taken = sorted(
            {obstacle for name in (*written, *added) for obstacle in _obstacles(prefix, name)} - earlier.keys()
        )
        if taken:
            more = f" and {len(taken) - 1:,} more" if len(taken) > 1 else ""
            raise InvalidInputError(
                f"{prefix} already has {taken[0]}{more}, which tffarm did not put there, or which has changed since. "
                "Nothing was replaced. Move that away, or choose another prefix."
            )
        for addition in additions:
            if not all(name in earlier for name in addition.names):
                addition.write(unpacked)
                written += addition.names
        staged = {name: [fingerprint(unpacked / name)] for name in written}
        new = {name: earlier[name] for name in added if name not in staged} | staged
        # If this install is interrupted, the next must recognise both the old files and the new.
        both = {name: earlier.get(name, []) + new.get(name, []) for name in earlier | new}
        _write_receipt(receipt, both)
        _remove(prefix, earlier.keys() - new.keys())
        for name in staged:
            Staged(unpacked / name).commit(prefix / name)
        _write_receipt(receipt, new)


def unpack(archive: Path, folder: Path) -> list[str]:
    """Unpack a tar.gz, and return the names of its files. Nothing is written outside the folder."""
    try:
        with igzip.open(archive) as stream, tarfile.open(fileobj=stream, mode="r:") as tar:
            tar.extractall(folder, filter="data")
            return [member.name for member in tar if not member.isdir()]
    except (tarfile.TarError, EOFError) as error:
        raise InvalidInputError(f"{archive.name} cannot be unpacked: {error}.") from error


def _obstacles(prefix: Path, name: str) -> Iterator[str]:
    if os.path.lexists(prefix / name):
        yield name
    elif not (prefix / name).parent.is_dir():
        yield from (str(above) for above in Path(name).parents if _is_non_folder(prefix / above))


def _is_non_folder(path: Path) -> bool:
    return os.path.lexists(path) and not path.is_dir()


def _read_receipt(receipt: Path) -> _Receipt:
    """Read a receipt. The oldest format lists only names, so its files get no fingerprints."""
    if not os.path.lexists(receipt):
        return {}
    try:
        files = TypeAdapter[_Receipt | list[str]](_Receipt | list[str]).validate_json(receipt.read_bytes())
    except ValueError as error:
        raise InvalidInputError(f"{receipt} is damaged, so the files of the last install are unknown.") from error
    return files if isinstance(files, dict) else {name: [] for name in files}


def _unchanged(prefix: Path, listed: _Receipt) -> _Receipt:
    """Return the listed files that are unchanged. Without a fingerprint, that means no newer than the receipt."""
    unchanged = {}
    for name, known in listed.items():
        path = prefix / name
        if name.startswith("/") or ".." in name.split("/") or not (path.is_symlink() or path.is_file()):
            continue
        present = fingerprint(path)
        if present in known or (not known and path.lstat().st_mtime_ns <= (prefix / RECEIPT).stat().st_mtime_ns):
            unchanged[name] = [present]
    return unchanged


def _write_receipt(receipt: Path, files: _Receipt) -> None:
    replace_text(receipt, json.dumps(files, indent=0, sort_keys=True))


def _remove(prefix: Path, names: set[str]) -> None:
    for name in names:
        (prefix / name).unlink(missing_ok=True)
    for folder in sorted({above for name in names for above in Path(name).parents[:-1]}, reverse=True):
        with suppress(OSError):
            (prefix / folder).rmdir()
