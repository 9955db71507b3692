"""Packing a user's folder or file for upload."""

import json
import tarfile
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO

from tffarm.client.packing.selection import Selection, select_file, select_folder
from tffarm.disk.tar import Content, Link, Member, Stream, write_tar
from tffarm.errors import InvalidInputError, TooLargeError
from tffarm.results import UploadLimits
from tffarm.sources.archive_formats import is_archive
from tffarm.sources.omissions import OMISSIONS_FILE

# The farm strips a single top-level folder. Wrapping the files in this one keeps it from stripping one of the user's.
_ENCLOSING = "sources"
_IN_MEMORY_BYTES = 32 << 20
_MAX_NAMES_IN_MESSAGE = 5


FetchLimits = Callable[[], UploadLimits | None]
"""Fetches the limits of the farm that will get the upload, or returns None if they are unknown."""

DEFAULT_LIMITS = UploadLimits(
    max_upload_size=512 << 20, max_unpacked_size=1 << 30, max_files=100_000, max_tensorflow_size=8 << 30
)


@contextmanager
def packed(
    path: Path,
    request: Mapping[str, object],
    fetch_limits: FetchLimits = lambda: DEFAULT_LIMITS,
    *,
    lazy_limits: bool = False,
) -> Iterator[IO[bytes]]:
    """Yield the upload for `path`: an archive as it is, or a tar of one file or of a folder.

    With `lazy_limits`, the farm's limits are fetched only if the sources exceed the default limits.
    """
    with SpooledTemporaryFile(_IN_MEMORY_BYTES) as archive:
        try:
            if is_archive_file(path):
                upload: IO[bytes] = path.open("rb")
            else:
                selection = select_folder(path, request) if path.is_dir() else select_file(path, request)
                _refuse_empty(selection)
                _refuse_oversized(selection, fetch_limits, lazy_limits=lazy_limits)
                upload = _pack(selection, archive)
        except OSError as error:
            raise InvalidInputError(f"Cannot read {error.filename or path}: {error.strerror}.") from error
        with upload:
            yield upload


def is_archive_file(path: Path) -> bool:
    if path.is_dir():
        return False
    if path.exists() and not path.is_file():
        raise InvalidInputError(f"{path} is a device or a pipe. Name a folder, a file or an archive.")
    with path.open("rb") as file:
        return is_archive(path.name, file)


def _refuse_empty(selection: Selection) -> None:
    if not selection.files:
        names = ", ".join(omission.path for omission in selection.omissions[:_MAX_NAMES_IN_MESSAGE])
        raise InvalidInputError(
            f"The sources are empty, except for ignored files and broken links: {names}."
            if names
            else "The sources are empty: they hold no files."
        )


def _refuse_oversized(selection: Selection, fetch_limits: FetchLimits, *, lazy_limits: bool) -> None:
    sizes = {name: file.stat().st_size for name, file in selection.files.items()} | dict.fromkeys(selection.links, 0)
    if lazy_limits and not _describe_excess(sizes, DEFAULT_LIMITS):
        return
    limits = fetch_limits()
    excess = _describe_excess(sizes, limits) if limits else None
    if excess:
        raise TooLargeError(f"{excess} Name what the build does not need in a .tffarmignore.")


def _describe_excess(sizes: Mapping[str, int], limits: UploadLimits) -> str | None:
    """Return a message that names the limit that these files exceed and the main causes, or None if there is none."""
    if len(sizes) > limits.max_files:
        counts = Counter(name.partition("/")[0] if "/" in name else "." for name in sizes)
        fullest = ", ".join(f"{folder}/ ({count:,})" for folder, count in counts.most_common(_MAX_NAMES_IN_MESSAGE))
        return (
            f"The sources hold {len(sizes):,} files, more than the farm's limit of {limits.max_files:,} files "
            f"(TFFARM_MAX_FILES). The fullest folders are {fullest}."
        )
    unpacked = sum(sizes.values())
    as_tar = sum(tarfile.BLOCKSIZE + size + -size % tarfile.BLOCKSIZE for size in sizes.values())
    for total, limit, setting in [
        (as_tar, limits.max_upload_size, "TFFARM_MAX_UPLOAD_SIZE"),
        (unpacked, limits.max_unpacked_size, "TFFARM_MAX_UNPACKED_SIZE"),
    ]:
        if total > limit:
            largest = ", ".join(
                f"{name} ({size:,} bytes)" for name, size in Counter(sizes).most_common(_MAX_NAMES_IN_MESSAGE)
            )
            return (
                f"The sources come to {total:,} bytes, more than the farm's limit of {limit:,} bytes ({setting}). "
                f"The largest files are {largest}."
            )
    return None


def _pack(selection: Selection, archive: IO[bytes]) -> IO[bytes]:
    """Write the selection to `archive` as a tar. Equal selections give equal bytes."""
    links = {name: Link(target) for name, target in selection.links.items()}
    contents: dict[str, Content] = dict(sorted((selection.files | links).items()))
    if selection.omissions:
        names = json.dumps([*map(asdict, selection.omissions)], ensure_ascii=False).encode(errors="replace")
        contents[OMISSIONS_FILE] = Stream(len(names), [names])
    write_tar((Member(f"{_ENCLOSING}/{name}", content) for name, content in contents.items()), archive)
    archive.seek(0)
    return archive
