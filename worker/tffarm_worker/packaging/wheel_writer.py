"""Writing a wheel. The same files give the same bytes."""

import base64
import csv
import hashlib
import io
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo


class WheelWriter:
    def __init__(self, archive: ZipFile) -> None:
        self._archive = archive
        self.record: list[tuple[str, str, int]] = []

    def add(self, name: str, content: IO[bytes] | str, *, is_executable: bool = False) -> None:
        member = ZipInfo(name)
        member.compress_type = ZIP_DEFLATED
        member.external_attr = (stat.S_IFREG | (0o755 if is_executable else 0o644)) << 16
        source = io.BytesIO(content.encode(errors="surrogateescape")) if isinstance(content, str) else content
        digest = hashlib.sha256()
        with self._archive.open(member, "w") as file:
            while chunk := source.read(1 << 20):
                digest.update(chunk)
                file.write(chunk)
        encoded = base64.urlsafe_b64encode(digest.digest()).decode().rstrip("=")
        self.record.append((name, f"sha256={encoded}", member.file_size))


@contextmanager
def write_wheel(path: Path, info_folder: str) -> Iterator[WheelWriter]:
    """Yield a writer for the wheel's files, and end with their RECORD."""
    with ZipFile(path, "w") as archive:
        writer = WheelWriter(archive)
        yield writer
        table = io.StringIO()
        csv.writer(table, lineterminator="\n").writerows([*writer.record, (f"{info_folder}/RECORD", "", "")])
        writer.add(f"{info_folder}/RECORD", table.getvalue())
