"""A wheel that a project's backend has built: reading it, and writing it again with other libraries and metadata."""

import re
import shutil
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from email import message_from_string
from email.message import Message
from email.policy import EmailPolicy
from functools import cached_property
from pathlib import Path
from typing import Self
from zipfile import BadZipFile, ZipFile

from packaging.utils import InvalidName, canonicalize_name
from packaging.version import InvalidVersion, Version

from tffarm.errors import InvalidInputError
from tffarm.linkcheck.binary import HEAD_SIZE, format_of
from tffarm.linkcheck.report import Format, LinkCheck
from tffarm.model.artifact_names import is_artifact_name
from tffarm.model.plan import StoredResult
from tffarm.results import FailureKind
from tffarm_worker.context.build import BuildContext
from tffarm_worker.packaging.wheel_writer import write_wheel
from tffarm_worker.verify.binaries import OUTPUTS, Binaries, check_links
from tffarm_worker.verify.recheck import complete_reports
from tffarm_worker.verify.verdicts import require_all_link

_MAX_UNPACKED_BYTES = (2 << 30) - 1
_MAX_TEXT_BYTES = 32 << 20
_INFO = re.compile(r"([^/]+)\.dist-info/METADATA")
_LIBRARY_SCHEME = re.compile(r"[^/]+\.data/(pure|plat)lib/")
# These are written anew, or would no longer be true.
_OF_THE_OLD_WHEEL = ("METADATA", "WHEEL", "RECORD", "RECORD.jws", "RECORD.p7s")
_UNFOLDED = EmailPolicy(utf8=True, max_line_length=None, mangle_from_=False, refold_source="none")


def installed_path(member: str) -> str:
    """Return the path in `site-packages` of a wheel's file."""
    return _LIBRARY_SCHEME.sub("", member, count=1) if _LIBRARY_SCHEME.match(member) else member


class ProjectWheel:
    """An open wheel. Only a binary with an artifact's name ever becomes a file of the worker's."""

    def __init__(self, archive: ZipFile) -> None:
        self._archive = archive
        self.names = sorted({name for name in archive.namelist() if not name.endswith("/")})
        stems = [match[1] for match in map(_INFO.fullmatch, self.names) if match]
        if len(stems) != 1 or f"{stems[0]}.dist-info/WHEEL" not in self.names:
            raise InvalidInputError("The package's backend made a wheel without exactly one .dist-info folder.")
        if sum(member.file_size for member in archive.infolist()) > _MAX_UNPACKED_BYTES:
            raise InvalidInputError(f"Unpacked, the package's wheel passes the limit of {_MAX_UNPACKED_BYTES:,} bytes.")
        if outside := [name for name in self.names if name.startswith("/") or ".." in name.split("/")]:
            raise InvalidInputError(f"The package's wheel has {outside[0][:200]!r}, which leads outside it.")
        self._stem = stems[0]
        self.metadata = self._headers("METADATA")
        self.about = self._headers("WHEEL")
        """The file WHEEL. Changes to it and to `metadata` take effect in `write`."""

    @classmethod
    @contextmanager
    def open(cls, path: Path) -> Iterator[Self]:
        try:
            with ZipFile(path) as archive:
                yield cls(archive)
        except (BadZipFile, zlib.error, NotImplementedError) as error:
            raise InvalidInputError(f"The package's backend made a wheel that cannot be read: {error}.") from error

    @property
    def name(self) -> str:
        try:
            return canonicalize_name(str(self.metadata["Name"]), validate=True)
        except InvalidName as error:
            raise InvalidInputError(f"The package's {error}.") from error

    @property
    def version(self) -> Version:
        try:
            return Version(str(self.metadata["Version"]))
        except InvalidVersion as error:
            raise InvalidInputError(f"The package has no version that pip accepts: {error}.") from error

    @property
    def requirements(self) -> list[str]:
        return list(map(str, self.metadata.get_all("Requires-Dist", [])))

    @cached_property
    def python_files(self) -> list[str]:
        """The modules that it installs, without scripts."""
        return [name for name in self.names if name.endswith(".py") and ".data/" not in installed_path(name)]

    @property
    def top_level_names(self) -> list[str]:
        names = {installed_path(name).removesuffix(".py").partition("/")[0] for name in self.python_files}
        return sorted(filter(str.isidentifier, names))

    def read(self, name: str, max_bytes: int = _MAX_TEXT_BYTES) -> bytes:
        with self._archive.open(name) as file:
            return file.read(max_bytes)

    def binaries(self, format: Format) -> list[str]:
        """Return the names of its shared libraries and programs of one format. Those of other systems are only data."""
        names = [name for name in self.names if format_of(self.read(name, HEAD_SIZE)) == format]
        if refused := [name for name in names if not is_artifact_name(name)]:
            raise InvalidInputError(f"The package's wheel has {refused[0][:300]!a}, which cannot be a binary's name.")
        return names

    def copies_of(self, file: Path) -> list[str]:
        """Return the names under which the wheel holds this file."""
        size = file.stat().st_size
        names = (name for name in self.names if self._archive.getinfo(name).file_size == size)
        return [name for name in names if self.read(name, size) == file.read_bytes()]

    def extract(self, binaries: Sequence[str], folder: Path) -> None:
        for name in binaries:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            with self._archive.open(name) as member, (folder / name).open("wb") as file:
                shutil.copyfileobj(member, file)

    def write(self, folder: Path, binaries: Mapping[str, Path] = {}) -> Path:
        """Write the wheel with these binaries added or replaced, under the file name that its metadata now gives it."""
        stem = f"{self.name.replace('-', '_')}-{self.version}"
        tags = [tag.split("-") for tag in self.about.get_all("Tag", [])]
        compressed = [".".join(dict.fromkeys(parts)) for parts in zip(*tags, strict=True)]
        path = folder / f"{'-'.join([stem, *self.about.get_all('Build', []), *compressed])}.whl"
        info, old_info = f"{stem}.dist-info", f"{self._stem}.dist-info"
        names = {*self.names, *binaries} - {f"{old_info}/{name}" for name in _OF_THE_OLD_WHEEL}
        with write_wheel(path, info) as wheel:
            for name in sorted(names, key=lambda name: (name.startswith(old_info), name)):
                top, slash, rest = name.partition("/")
                renamed = {old_info: info, f"{self._stem}.data": f"{stem}.data"}.get(top, top) + slash + rest
                # The farm makes every source executable, so a file's own mode says nothing.
                is_executable = name in binaries or self.read(name, 4).startswith((b"#!", b"\x7fELF"))
                with binaries[name].open("rb") if name in binaries else self._archive.open(name) as content:
                    wheel.add(renamed, content, is_executable=is_executable)
            wheel.add(f"{info}/METADATA", self.metadata.as_string())
            wheel.add(f"{info}/WHEEL", self.about.as_string())
        return path

    def _headers(self, name: str) -> Message:
        text = self.read(f"{self._stem}.dist-info/{name}").decode(errors="replace")
        return message_from_string(text, policy=_UNFOLDED)


def set_header(message: Message, name: str, *values: str) -> None:
    """Replace all the headers of this name. A single one keeps its place."""
    if len(values) == len(message.get_all(name, [])) == 1:
        message.replace_header(name, values[0])
        return
    del message[name]
    for value in values:
        message[name] = value


def recheck_project_wheel(context: BuildContext, result: StoredResult, folder: Path) -> dict[str, LinkCheck]:
    """Link-check the binaries of a stored wheel, which is in `folder`, and return its report by its name."""
    (artifact,), platform = result.artifacts, context.plan.target.platform
    assert result.tensorflow
    with context.journal.step("prepare", FailureKind.DEPENDENCY):
        release = context.unpack(result.tensorflow)
    with context.journal.step("link check", FailureKind.LINK_CHECK), ProjectWheel.open(folder / artifact.name) as wheel:
        names = wheel.binaries(platform.system.binary_format)
        wheel.extract(names, folder / OUTPUTS)
        reports = check_links(Binaries.of_stored(folder / OUTPUTS, names, result.inputs), release, platform)
        require_all_link(reports)
        return complete_reports({artifact.name: reports[artifact.link_check.path]}, result)
