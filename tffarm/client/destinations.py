"""Writing artifacts to disk. Every destination is checked first, so that no file or link of the user's is replaced."""

import os
import posixpath
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from tffarm.client.output_records import OutputRecords, fingerprint, link_fingerprint
from tffarm.disk.atomic import Staged, staged
from tffarm.errors import ConflictError, InvalidInputError
from tffarm.model.artifact_names import is_artifact_name
from tffarm.results import Artifact, Build
from tffarm.sources.file_names import SHARED_LIBRARY

_LINKED = "linked/"
"""The prefix that marks a prebuilt library from the sources among a build's provenance inputs."""
_BUNDLED = "bundled/"
"""The prefix that marks an artifact there that the build did not make."""


@dataclass(frozen=True)
class Download:
    build: Build
    artifact: Artifact
    folder: Path
    link_name: str | None = None
    """If set, write a symbolic link of this name to the artifact, which another download puts in the same folder."""

    @property
    def file_name(self) -> str:
        return Path(self.artifact.name).name

    @property
    def path(self) -> Path:
        return (self.folder / self.artifact.name).with_name(self.link_name or self.file_name)

    @property
    def fingerprint(self) -> str:
        return link_fingerprint(self.file_name) if self.link_name else self.artifact.sha256


def downloads_of(build: Build, folder: Path) -> list[Download]:
    return [Download(build, artifact, folder) for artifact in build.artifacts]


@dataclass(frozen=True, kw_only=True)
class Writer:
    """Writes downloads to their destinations, replacing only the outputs of earlier builds."""

    fetch: Callable[[Artifact, Path], None]
    """Downloads an artifact to a file, and verifies its digest."""
    was_submitted: Callable[[Build], bool]
    """Returns whether this client submitted the build, which lets the build's op libraries replace existing files."""
    recent_builds: Callable[[str], Iterable[Build]]
    """Returns the farm's newest builds of a kind. They identify an earlier output that has no local record."""

    def write(self, downloads: Sequence[Download]) -> None:
        """Write all the downloads or none: every path is checked and every file fetched before any is replaced."""
        records = OutputRecords()
        _refuse(filter(None, map(_obstacle_on_the_way, downloads)))
        missing = [download for download in _deduplicate(downloads) if not _is_in_place(download)]
        _refuse(filter(None, (self._obstacle(download, records) for download in missing)))
        with ExitStack() as cleanup:
            partials = [self._stage(download, cleanup) for download in missing]
            for download, partial in zip(missing, partials, strict=True):
                with _write_errors(download.path):
                    partial.commit(download.path)
                records.add(download.path, download.fingerprint, is_copy=_is_copy(download.artifact, download.build))
        # Touch the outputs that were already in place, or `make` would keep finding them out of date.
        for download in downloads:
            if download not in missing and records.find(download.path):
                with suppress(OSError):
                    os.utime(download.path, follow_symlinks=False)

    def _obstacle(self, download: Download, records: OutputRecords) -> str | None:
        """Return the reason that the download may not replace what is at its path, or None if it may."""
        path, build = download.path, download.build
        if not os.path.lexists(path):
            return None
        if not (path.is_symlink() or path.is_file()):
            return f"{path} is a folder or a device."
        with _write_errors(path):
            present = fingerprint(path)
        inputs = build.provenance.inputs
        is_input = present in inputs.values()
        is_named_as_input = path.name in (posixpath.basename(name) for name in inputs if name.startswith(_LINKED))
        if records.find(path) and not (is_input and is_named_as_input):
            return None
        if is_input or (is_named_as_input and _is_op_library(download)):
            return f"{path} is a library that the build links, and an output has the same name."
        if path.is_symlink():
            return f"{path} is a link that tffarm has no record of making."
        if (_is_op_library(download) and self.was_submitted(build)) or self._was_built(path.name, present, build.kind):
            return None
        return f"{path} may be yours: tffarm has no record of writing it, or it has changed since."

    def _was_built(self, name: str, sha256: str, kind: str) -> bool:
        return any(
            (Path(artifact.name).name, artifact.sha256) == (name, sha256) and not _may_be_a_copy(artifact, build)
            for build in self.recent_builds(kind)
            for artifact in build.artifacts
        )

    def _stage(self, download: Download, cleanup: ExitStack) -> Staged:
        with _write_errors(download.path):
            download.path.parent.mkdir(parents=True, exist_ok=True)
            partial = cleanup.enter_context(staged(download.path.parent))
            if download.link_name:
                partial.path.symlink_to(download.file_name)
            else:
                # A linker makes libraries executable, as it does programs.
                partial.path.touch(0o666 if download.file_name.endswith((".tar.gz", ".whl")) else 0o777)
                self.fetch(download.artifact, partial.path)
        return partial


def _refuse(obstacles: Iterable[str]) -> None:
    if sentences := " ".join(dict.fromkeys(obstacles)):
        raise ConflictError(
            f"{sentences} Nothing was written. Move or delete what is in the way, or choose another folder. "
            "The build is cached."
        )


def _obstacle_on_the_way(download: Download) -> str | None:
    """Return the reason that the folders in an artifact's name cannot be used, or None. A link could lead anywhere."""
    if not is_artifact_name(download.artifact.name):
        raise InvalidInputError(f"The farm names a file {download.artifact.name!r}, which is no artifact's name.")
    folder = download.folder
    for part in download.artifact.name.split("/")[:-1]:
        folder /= part
        with _write_errors(folder):
            if folder.is_symlink():
                return f"{folder} is a link, and no download is written through one."
            if folder.exists() and not folder.is_dir():
                return f"{folder} is a file, where an output needs a folder."
    return None


def _deduplicate(downloads: Sequence[Download]) -> list[Download]:
    by_path: dict[Path, Download] = {}
    for download in downloads:
        first = by_path.setdefault(Path(os.path.realpath(download.path.parent), download.path.name), download)
        if first.fingerprint != download.fingerprint:
            raise ConflictError(f"Two different files would both be {download.path}, so nothing was written.")
    return list(by_path.values())


def _is_in_place(download: Download) -> bool:
    """Return whether the path already holds the artifact. It is then not rewritten, or recorded as an output."""
    path = download.path
    with _write_errors(path):
        if download.link_name and path.is_symlink() and fingerprint(path) == download.fingerprint:
            return True
        if not path.is_file() or path.stat().st_size != download.artifact.size:
            return False
        return fingerprint(path.resolve()) == download.artifact.sha256


def _is_op_library(download: Download) -> bool:
    build, artifact = download.build, download.artifact
    if build.kind == "bazel":
        return not download.link_name and not _may_be_a_copy(artifact, build)
    if build.kind == "command":
        return (
            bool(SHARED_LIBRARY.fullmatch(artifact.name))
            and f"{_BUNDLED}{artifact.name}" not in build.provenance.inputs
        )
    return build.kind == "op" and not download.link_name and not _is_copy(artifact, build)


def _is_copy(artifact: Artifact, build: Build) -> bool:
    """Return whether the artifact is an unchanged copy of one of the build's inputs."""
    return build.kind in ("op", "command") and artifact.sha256 in build.provenance.inputs.values()


def _may_be_a_copy(artifact: Artifact, build: Build) -> bool:
    """Return whether the artifact may be a bundled copy of an input.

    Not every build lists its libraries among its inputs, but each bundled library is a dependency of another artifact.
    """
    needed = {posixpath.basename(one.name) for other in build.artifacts for one in other.link_check.dependencies}
    is_needed = posixpath.basename(artifact.name) in needed
    return _is_copy(artifact, build) or (build.kind in ("op", "bazel") and is_needed)


@contextmanager
def _write_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except FileExistsError as error:
        raise InvalidInputError(f"Cannot write into {path.parent}, which is not a folder.") from error
    except OSError as error:
        raise InvalidInputError(f"Cannot write {path}: {error.strerror}.") from error
