"""Installing an archive into a folder that other software may share, such as ~/.local."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from isal import igzip

from tffarm.backports import tarfile
from tffarm.errors import InvalidInputError

RECEIPT = "share/tffarm/installed.json"
"""Lists the files of the last install, which the next may replace."""


@contextmanager
def staging(prefix: Path) -> Iterator[Path]:
    """An empty folder from which files can be moved into the prefix."""
    try:
        prefix.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".tffarm-", dir=prefix) as folder:
            yield Path(folder)
    except OSError as error:
        raise InvalidInputError(f"Cannot install into {prefix}: {error.strerror}.") from error


def install(archive: Path, prefix: Path) -> None:
    """An earlier install is replaced whole, since headers of two releases do not mix. No other file is touched."""
    with staging(prefix) as unpacked:
        names = _unpack(archive, unpacked)
        receipt = prefix / RECEIPT
        earlier = _read_receipt(receipt)
        if taken := sorted({obstacle for name in names for obstacle in _obstacles(prefix, name)} - earlier):
            raise InvalidInputError(
                f"{prefix} already has {taken[0]}{f' and {len(taken) - 1:,} more' * (len(taken) > 1)}, which tffarm "
                "did not put there and will not replace. Choose another prefix."
            )
        receipt.parent.mkdir(parents=True, exist_ok=True)
        # After an interruption, the next install must know the files of both.
        _write_receipt(receipt, earlier | set(names), unpacked)
        _remove(prefix, earlier - set(names))
        for name in names:
            (prefix / name).parent.mkdir(parents=True, exist_ok=True)
            (unpacked / name).replace(prefix / name)
        _write_receipt(receipt, names, unpacked)


def _unpack(archive: Path, folder: Path) -> list[str]:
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
        yield from (str(above) for above in Path(name).parents if (prefix / above).is_file())


def _read_receipt(receipt: Path) -> set[str]:
    try:
        return set(json.loads(receipt.read_bytes())) if receipt.exists() else set()
    except (ValueError, TypeError) as error:
        raise InvalidInputError(f"{receipt} is damaged, so the files of the last install are unknown.") from error


def _write_receipt(receipt: Path, names: Iterable[str], scratch: Path) -> None:
    (scratch / receipt.name).write_text(json.dumps(sorted(names), indent=0), "utf-8")
    (scratch / receipt.name).replace(receipt)


def _remove(prefix: Path, names: set[str]) -> None:
    for name in names:
        (prefix / name).unlink(missing_ok=True)
    for folder in sorted({above for name in names for above in Path(name).parents[:-1]}, reverse=True):
        with suppress(OSError):
            (prefix / folder).rmdir()
