"""Reading the sources' tffarm.toml on the client. A broken one has no fields here, and the farm says what is wrong."""

import tomllib
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import IO

from tffarm.results import UploadLimits
from tffarm.sources.file_names import PROJECT_FILE


def folder_fields(top: Path) -> dict[str, object]:
    """Return the fields of a folder's tffarm.toml."""
    try:
        return _parse((top / PROJECT_FILE).read_bytes())
    except OSError:
        return {}


def archive_fields(archive: IO[bytes], request: Mapping[str, object], limits: UploadLimits) -> dict[str, object]:
    """Return the fields of the tffarm.toml that the farm will find in an archive, by unpacking it as the farm does."""
    from tffarm.sources.tree import SourceTree, TreeLimits
    from tffarm.sources.uploads import read_archive

    with closing(SourceTree(TreeLimits(unpacked_bytes=limits.max_unpacked_size, files=limits.max_files))) as tree:
        read_archive(archive, tree, request)
        archive.seek(0)
        return _parse(tree.read(PROJECT_FILE)) if tree.has_file(PROJECT_FILE) else {}


def _parse(content: bytes) -> dict[str, object]:
    try:
        return tomllib.loads(content.decode("utf-8-sig"))
    except ValueError:
        return {}
