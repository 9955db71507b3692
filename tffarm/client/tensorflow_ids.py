"""The digests of a TensorFlow on this machine, which are remembered until its files change."""

import hashlib
import os
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, ValidationError

from tffarm.client.download_cache import download_cache
from tffarm.disk.digests import digest_of
from tffarm.disk.file_cache import FileCache
from tffarm.errors import InvalidInputError
from tffarm.linkcheck.target import TensorFlow
from tffarm.targets.uploads.archives import read_upload
from tffarm.targets.uploads.installations import installed_files
from tffarm.targets.uploads.layout import LAYOUT_REVISION, native_id, upload_id

_MAX_CACHE_BYTES = 64 << 20


class _KnownId(BaseModel):
    """A TensorFlow's ids, which hold until one of the paths that they were taken from changes."""

    id: str
    native_id: str
    paths: list[bytes]
    state: str

    model_config = {"ser_json_bytes": "base64", "val_json_bytes": "base64"}


def id_of(source: TensorFlow | Path, progress: Callable[[str], object] = lambda line: None) -> str:
    """Return the id that a farm would give it."""
    return _known_id(source, progress).id


def native_id_of(source: TensorFlow | Path, progress: Callable[[str], object] = lambda line: None) -> str:
    """Return the digest of its headers and libraries alone."""
    return _known_id(source, progress).native_id


def _known_id(source: TensorFlow | Path, progress: Callable[[str], object]) -> _KnownId:
    """Files are read again only if `stat` shows a change."""
    location = (source.folder if isinstance(source, TensorFlow) else source).absolute()
    cache = FileCache(download_cache().path("upload-ids"), _MAX_CACHE_BYTES)
    key = f"{LAYOUT_REVISION}-{hashlib.sha256(bytes(location)).hexdigest()}"
    with suppress(OSError, ValidationError):
        if cached := cache.open(key):
            with cached:
                known = _KnownId.model_validate_json(cached.read())
            if known.state == _state(known.paths):
                return known
    progress(f"Taking the digest of {source}")
    try:
        known = _read_installation(source) if isinstance(source, TensorFlow) else _read_wheel(location)
    except OSError as error:
        raise InvalidInputError(f"Cannot read {error.filename or source}: {error.strerror}.") from error
    # A cache that cannot be written only costs time.
    with suppress(OSError), cache.writing(key) as file:
        file.write(known.model_dump_json().encode())
    return known


def _read_installation(tensorflow: TensorFlow) -> _KnownId:
    installed = installed_files(tensorflow)
    paths = [bytes(path.absolute()) for path in (*installed.listed_by, *installed.files.values())]
    state = _state(paths)
    digests = {name: digest_of(path) for name, path in installed.files.items()}
    return _KnownId(id=upload_id(digests), native_id=native_id(digests), paths=paths, state=state)


def _read_wheel(wheel: Path) -> _KnownId:
    state = _state([bytes(wheel)])
    with wheel.open("rb") as file:
        files = read_upload(file, wheel.name, sys.maxsize)
    digests = {name: one.sha256 for name, one in files.items()}
    return _KnownId(id=upload_id(digests), native_id=native_id(digests), paths=[bytes(wheel)], state=state)


def _state(paths: Iterable[bytes]) -> str:
    """Return a digest that any write to one of these changes, even one that restores the modification time."""
    stats = [(one.st_ino, one.st_size, one.st_mtime_ns, one.st_ctime_ns) for one in map(os.stat, paths)]
    return hashlib.sha256(repr(stats).encode()).hexdigest()
