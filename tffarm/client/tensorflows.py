"""Giving a farm a TensorFlow that is on no index, unless it has it already."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from tffarm.client.http import Client
from tffarm.client.tensorflow_ids import id_of
from tffarm.disk.backports import zstd
from tffarm.disk.digests import chunks_of
from tffarm.disk.tar import Member, tar_chunks
from tffarm.errors import NotFoundError, TooLargeError
from tffarm.linkcheck.target import TensorFlow
from tffarm.results import Upload, readable_size
from tffarm.targets.uploads.installations import installed_files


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


def _packed(files: Mapping[str, Path]) -> Iterator[bytes]:
    """Yield a tar.zst of the files, without writing it anywhere."""
    compressor = zstd.ZstdCompressor(level=1)
    yield from filter(None, map(compressor.compress, tar_chunks(Member(*file) for file in sorted(files.items()))))
    yield compressor.flush()
