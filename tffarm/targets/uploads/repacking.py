"""Turning what was sent into the archive that the farm stores: a tar.zst of plain files with checked paths."""

import tarfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import IO

from tffarm.disk.backports import zstd
from tffarm.disk.digests import total_size
from tffarm.targets.unpacked import unpacked_path
from tffarm.targets.uploads.archives import FileReader, read_upload
from tffarm.targets.uploads.facts import UploadFacts, bytes_to_read, read_facts
from tffarm.targets.uploads.layout import upload_id

_SUBJECT = "The upload"
_CHUNK_BYTES = 1 << 20


@dataclass(frozen=True, kw_only=True)
class Repacked:
    id: str
    facts: UploadFacts
    size: int
    unpacked_size: int
    archive: IO[bytes]


@contextmanager
def repack(sent: IO[bytes], max_size: int) -> Iterator[Repacked]:
    """Read a wheel or a tar once, and yield it as the farm stores it. Raise InvalidInputError if it will not do."""
    with TemporaryFile() as archive:
        with TemporaryDirectory(prefix="tffarm-upload-") as folder:
            with zstd.ZstdFile(archive, "w") as packed, tarfile.open(fileobj=packed, mode="w") as tar:
                tar.copybufsize = _CHUNK_BYTES  # type: ignore[attr-defined]
                files = read_upload(sent, _SUBJECT, max_size, lambda *file: _add(tar, Path(folder), *file))
            facts = read_facts(_SUBJECT, files, Path(folder))
        size = archive.tell()
        archive.seek(0)
        digests = {path: file.sha256 for path, file in files.items()}
        yield Repacked(
            id=upload_id(digests), facts=facts, size=size, unpacked_size=total_size(files.values()), archive=archive
        )


def _add(tar: tarfile.TarFile, folder: Path, path: str, size: int, content: FileReader) -> None:
    """Add a file to the tar, and copy what `read_facts` needs of it into the folder."""
    header = tarfile.TarInfo(path)
    header.size = size
    wanted, copy = bytes_to_read(path, size), folder / unpacked_path(path)
    if wanted is None:
        tar.addfile(header, content)
        return
    copy.parent.mkdir(parents=True, exist_ok=True)
    with copy.open("wb") as file:
        tar.addfile(header, _Tee(content, file, wanted))


@dataclass(frozen=True)
class _Tee:
    content: FileReader
    copy: IO[bytes]
    limit: int

    def read(self, size: int = -1, /) -> bytes:
        data = self.content.read(size)
        self.copy.write(data[: self.limit - self.copy.tell()])
        return data
