"""Everything that a recipe works with."""

import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from tffarm.disk.tools import Tools
from tffarm.farm.storage.blobs import BlobStore
from tffarm.linkcheck.report import LinkCheck
from tffarm.model.plan import RECIPE_REVISION, SOURCE_DISTRIBUTION, Plan
from tffarm.settings import Settings
from tffarm.sources.tree import SourceTree, TreeLimits
from tffarm.sources.uploads import read_tar
from tffarm.targets.conda import install_packages
from tffarm.targets.index import Index
from tffarm.targets.packages import PackageSet, pinned
from tffarm.targets.unpacked import UnpackedRelease, unpack_release
from tffarm_worker.context.built_releases import unpack_built_release
from tffarm_worker.context.journal import Journal
from tffarm_worker.context.shell import Shell
from tffarm_worker.sandboxes.choice import sandbox_spec
from tffarm_worker.sandboxes.sandbox import Backend, SandboxSpec


@dataclass(frozen=True)
class OutputFile:
    """An artifact that is not stored yet."""

    name: str
    path: Path
    link_check: LinkCheck


@dataclass(frozen=True, kw_only=True)
class BuildContext:
    label: str
    plan: Plan
    journal: Journal
    scratch: Path
    """A folder of this machine, for this attempt alone."""
    settings: Settings
    tools: Tools
    index: Index
    blobs: BlobStore
    backend: Backend
    later: Callable[[Callable[["BuildContext"], object]], None]
    """Has something done when the worker is idle, in a build context of its own."""

    def packages(self, packages: PackageSet | str) -> Path:
        """The prefix of a set, or of the pinned set of that name."""
        chosen = pinned(packages) if isinstance(packages, str) else packages
        self.journal.note_input(chosen.label, chosen.digest)
        return install_packages(chosen, self.settings.conda_channel, self.tools, self.journal.progress)

    def release(self) -> UnpackedRelease:
        if self.plan.wheel.distribution == SOURCE_DISTRIBUTION:
            return unpack_built_release(self.plan.wheel, self.blobs, self.tools, self.journal.progress)
        return unpack_release(self.plan.wheel, self.index, self.tools, self.journal.progress)

    def path(self, tool: Path) -> PurePosixPath:
        """Where a sandbox sees something of the tools folder."""
        return self.backend.path(tool)

    @contextmanager
    def sources(self) -> Iterator[SourceTree]:
        assert self.plan.sources
        # The API applied its limits when it accepted them.
        with closing(SourceTree(TreeLimits(unpacked_bytes=sys.maxsize, files=sys.maxsize))) as tree:
            with self.blobs.open(self.plan.sources) as archive:
                read_tar(archive, tree)
            yield tree

    @contextmanager
    def shell(self, spec: SandboxSpec | None = None) -> Iterator[Shell]:
        """A new sandbox. By default it has the farm's limits, in the image that the plan names."""
        spec = spec or sandbox_spec(self.settings, self.plan.cuda.image if self.plan.cuda else None)
        with self.backend.open(spec, self.label) as sandbox, self.journal.stoppable(sandbox.kill):
            yield Shell(sandbox, spec, self.journal, self.scratch)

    def once(self, name: str, make: Callable[[Path], None]) -> Path:
        """A folder that every later build can read, so `make` must use nothing that was submitted."""
        return self.tools.ensure(f"made/r{RECIPE_REVISION}/{name}", make, self.journal.progress)
