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
from tffarm_worker.sandboxes.choice import box_spec
from tffarm_worker.sandboxes.sandbox import BoxSpec, Sandbox


@dataclass(frozen=True)
class Product:
    """An artifact that is not stored yet."""

    name: str
    path: Path
    link_check: LinkCheck


@dataclass(frozen=True, kw_only=True)
class Workshop:
    label: str
    plan: Plan
    journal: Journal
    scratch: Path
    """A folder of this machine, for this attempt alone."""
    settings: Settings
    tools: Tools
    index: Index
    blobs: BlobStore
    sandbox: Sandbox
    later: Callable[[Callable[["Workshop"], object]], None]
    """Has something done when the worker is idle, in a workshop of its own."""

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
        """Where a box sees something of the tools folder."""
        return self.sandbox.path(tool)

    @contextmanager
    def sources(self) -> Iterator[SourceTree]:
        assert self.plan.sources
        # The API applied its limits when it accepted them.
        with closing(SourceTree(TreeLimits(unpacked_bytes=sys.maxsize, files=sys.maxsize))) as tree:
            with self.blobs.open(self.plan.sources) as archive:
                read_tar(archive, tree)
            yield tree

    @contextmanager
    def shell(self, spec: BoxSpec | None = None) -> Iterator[Shell]:
        """A new box. By default it has the farm's limits, in the image that the plan names."""
        spec = spec or box_spec(self.settings, self.plan.cuda.image if self.plan.cuda else None)
        with self.sandbox.open(spec, self.label) as box, self.journal.stoppable(box.kill):
            yield Shell(box, spec, self.journal, self.scratch)

    def once(self, name: str, make: Callable[[Path], None]) -> Path:
        """A folder that every later build can read, so `make` must use nothing that was submitted."""
        return self.tools.ensure(f"made/r{RECIPE_REVISION}/{name}", make, self.journal.progress)
