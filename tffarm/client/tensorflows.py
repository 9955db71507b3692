"""Giving a farm a TensorFlow that is on no index, unless it has it already."""

import hashlib
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path
from pydantic import BaseModel, ValidationError

from tffarm.client.http import Client
from tffarm.disk.backports import zstd
from tffarm.disk.digests import chunks_of, digest_of
from tffarm.disk.file_cache import FileCache
from tffarm.disk.tar import Member, tar_chunks
from tffarm.errors import InvalidInputError, NotFoundError, TooLargeError
from tffarm.linkcheck.target import TensorFlow
from tffarm.results import Upload, readable_size
from tffarm.targets.uploads.archives import read_upload
from tffarm.targets.uploads.installations import installed_files
from tffarm.targets.uploads.layout import LAYOUT_REVISION, upload_id

_MAX_CACHE_BYTES = 64 << 20


class _KnownId(BaseModel):
    """An id, which holds until one of the paths that it was taken from changes."""

    id: str
    paths: list[bytes]
    state: str

    model_config = {"ser_json_bytes": "base64", "val_json_bytes": "base64"}


def ensure_uploaded(
    farm: Client, tensorflow: TensorFlow | Path | str, progress: Callable[[str], object] = lambda line: None
) -> str:
    """Return the id to give as `against_upload`, for an installation or a wheel's path.

    It is uploaded only if the farm lacks it. `progress` is told of each step that takes seconds.
    """
    source = tensorflow if isinstance(tensorflow, TensorFlow) else Path(tensorflow)
    with suppress(NotFoundError):
        return farm.tensorflow(id_of(source, progress)).id
    files = installed_files(source).files if isinstance(source, TensorFlow) else {source.name: source}
    size, limits = sum(path.stat().st_size for path in files.values()), farm.limits()
    if limits and limits.max_tensorflow_size and size > limits.max_tensorflow_size:
        raise TooLargeError(
            f"{source} has {size:,} bytes, and the farm takes {limits.max_tensorflow_size:,} "
            "(TFFARM_MAX_TENSORFLOW_SIZE)."
        )
    progress(f"Uploading {source} ({readable_size(size)}). Everybody who uses the farm can then build against it.")
    content = _packed(files) if isinstance(source, TensorFlow) else chunks_of(source)
    return farm.call(Upload, "POST", "/v1/tensorflows", content=content).id


def id_of(source: TensorFlow | Path, progress: Callable[[str], object] = lambda line: None) -> str:
    """Return the id that a farm would give it. Files are read again only if `stat` shows a change."""
    location = (source.folder if isinstance(source, TensorFlow) else source).absolute()
    cache = FileCache(user_cache_path("tffarm-downloads") / "upload-ids", _MAX_CACHE_BYTES)
    key = f"{LAYOUT_REVISION}-{hashlib.sha256(bytes(location)).hexdigest()}"
    with suppress(OSError, ValidationError):
        if cached := cache.open(key):
            with cached:
                known = _KnownId.model_validate_json(cached.read())
            if known.state == _state(known.paths):
                return known.id
    progress(f"Taking the digest of {source}")
    try:
        known = _read_installation(source) if isinstance(source, TensorFlow) else _read_wheel(location)
    except OSError as error:
        raise InvalidInputError(f"Cannot read {error.filename or source}: {error.strerror}.") from error
    # A cache that cannot be written only costs time.
    with suppress(OSError), cache.writing(key) as file:
        file.write(known.model_dump_json().encode())
    return known.id


def _read_installation(tensorflow: TensorFlow) -> _KnownId:
    installed = installed_files(tensorflow)
    paths = [bytes(path.absolute()) for path in (*installed.listed_by, *installed.files.values())]
    state = _state(paths)
    digests = {name: digest_of(path) for name, path in installed.files.items()}
    return _KnownId(id=upload_id(digests), paths=paths, state=state)


def _read_wheel(wheel: Path) -> _KnownId:
    state = _state([bytes(wheel)])
    with wheel.open("rb") as file:
        files = read_upload(file, wheel.name, sys.maxsize)
    return _KnownId(id=upload_id({name: one.sha256 for name, one in files.items()}), paths=[bytes(wheel)], state=state)


def _state(paths: Iterable[bytes]) -> str:
    """Return a digest that any write to one of these changes, even one that restores the modification time."""
    stats = [(one.st_ino, one.st_size, one.st_mtime_ns, one.st_ctime_ns) for one in map(os.stat, paths)]
    return hashlib.sha256(repr(stats).encode()).hexdigest()


def _packed(files: Mapping[str, Path]) -> Iterator[bytes]:
    """Yield a tar.zst of the files, without writing it anywhere."""
    compressor = zstd.ZstdCompressor(level=1)
    yield from filter(None, map(compressor.compress, tar_chunks(Member(*file) for file in sorted(files.items()))))
    yield compressor.flush()
