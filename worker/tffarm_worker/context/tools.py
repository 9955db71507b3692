"""The tools folder as one build uses it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO

from tffarm.disk.tools import Tools
from tffarm.errors import OtherVersionError
from tffarm.model.kinds import KINDS
from tffarm.targets.conda import install_packages
from tffarm.targets.index import Index
from tffarm.targets.origins import UPLOAD_DISTRIBUTION
from tffarm.targets.packages import PackageSet, pinned, pinned_sets
from tffarm.targets.unpacked import UnpackedRelease
from tffarm_worker.context.journal import Journal
from tffarm_worker.sandboxes.sandbox import Backend


@dataclass(frozen=True, kw_only=True)
class BuildTools:
    """Installs what a build needs into the tools folder, and records it in the build's log and provenance."""

    folder: Tools
    index: Index
    conda_channel: str
    open_upload: Callable[[str], IO[bytes]]
    open_blob: Callable[[str], IO[bytes]]
    backend: Backend
    journal: Journal
    solved: Sequence[PackageSet] = ()
    """The sets that the plan has in place of pinned ones."""

    def packages(self, packages: PackageSet | str) -> Path:
        """Install a set of conda packages, or the set of that name, and return its prefix."""
        chosen = self._named(packages) if isinstance(packages, str) else packages
        self.journal.note_input(chosen.label, chosen.digest)
        return install_packages(chosen, self.conda_channel, self.folder, self.journal.progress)

    def _named(self, name: str) -> PackageSet:
        solved = next((one for one in self.solved if one.name == name), None)
        if solved is None:
            return pinned(name)
        # No lock file says what this set's digest stands for.
        for pin in solved.packages:
            file, _, sha256 = pin.partition("#")
            self.journal.note_input(file, sha256)
        return solved

    def require_pins(self, planned_digests: Mapping[str, str], image: str) -> None:
        """Leave the build to another worker, unless this one pins the same sets of that image as the plan."""
        own = {packages.name: packages.digest for packages in pinned_sets(image).values()}
        if any(name.startswith(f"{image}/") and own.get(name) != digest for name, digest in planned_digests.items()):
            raise OtherVersionError

    def once(self, name: str, make: Callable[[Path], None], *, kind: str = "op") -> Path:
        """Return a folder that `make` fills on first use. Every build can read it, so it holds nothing submitted.

        The folder is made again when the revision of `kind` rises. The default suits every part of the compiler's
        toolchain and of the load test, since a change to one of those changes what an op build gives.
        """
        return self.folder.ensure(f"made/r{KINDS[kind].revision}/{name}", make, self.journal.progress)

    def derived(self, name: str, release: UnpackedRelease, make: Callable[[Path], None]) -> Path:
        """Return a folder that `make` derives from a TensorFlow. Uploads have no end, so theirs can be evicted."""
        if release.distribution != UPLOAD_DISTRIBUTION:
            return self.once(f"{name}/{release.label}", make)
        entry = f"derived/r{KINDS['op'].revision}-{name}-{release.label}"
        return self.folder.ensure(entry, make, self.journal.progress, evictable=True)

    def path(self, tool: Path) -> PurePosixPath:
        """Translate a path in the tools folder to the one that a sandbox sees."""
        return self.backend.path(tool)
