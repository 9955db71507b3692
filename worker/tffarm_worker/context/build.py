"""The context that a recipe is given, and the files that it returns."""

import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from tffarm.farm.planning.catalog import Catalog
from tffarm.farm.storage.blobs import BlobStore
from tffarm.linkcheck.report import LinkCheck
from tffarm.model.plan import Plan
from tffarm.settings import Settings
from tffarm.sources.tree import SourceTree, TreeLimits
from tffarm.sources.uploads import read_tar
from tffarm.targets.conda_layout import unpack_conda_release
from tffarm.targets.origins import Origin
from tffarm.targets.unpacked import UnpackedRelease, unpack_framework, unpack_release
from tffarm_worker.context.built_releases import unpack_built_release
from tffarm_worker.context.journal import Journal
from tffarm_worker.context.object_store import ObjectStore
from tffarm_worker.context.sandboxes import Sandboxes
from tffarm_worker.context.tools import BuildTools
from tffarm_worker.context.uploads import unpack_upload


@dataclass(frozen=True)
class OutputFile:
    """An artifact that is not stored yet."""

    name: str
    path: Path
    link_check: LinkCheck | None
    """None for a file with no binary in it, which the build lists among its attachments."""

    def moved_out_of(self, folder: Path, destination: Path) -> "OutputFile":
        """Return the output with its file in the folder `destination`, if it was in `folder`."""
        if not self.path.is_relative_to(folder):
            return self
        return replace(self, path=Path(shutil.move(self.path, destination / self.name)))


class RebuildNeededError(Exception):
    """A stored result cannot be checked again. The build goes back to the queue with `plan`, which makes it anew."""

    def __init__(self, recheck: Plan, reason: str) -> None:
        super().__init__(f"{reason} The build goes back to the queue, to be built again.")
        self.plan = recheck.with_recheck(None)


class WithheldFileNeededError(Exception):
    """A stage has read the stub of a test file, so it must be built with the files themselves."""


@dataclass(frozen=True, kw_only=True)
class BuildContext:
    """The plan and the services of one attempt. A recipe hands each step only the parts that it uses."""

    plan: Plan
    journal: Journal
    scratch: Path
    """A folder of this machine, for this attempt alone."""
    settings: Settings
    blobs: BlobStore
    objects: ObjectStore
    tools: BuildTools
    sandboxes: Sandboxes
    catalog: Catalog
    stage: Callable[["BuildContext", Plan], list[OutputFile]]
    """Returns the outputs of a plan that this build goes on from, from the store or by building it."""
    later: Callable[[Callable[["BuildContext"], object]], None]
    """Schedules work for when the worker is idle, in a context of its own."""
    stubs: frozenset[str] = frozenset()
    """The paths at which the sources of a stage have a stub in place of a test file."""

    def release(self, *, framework_only: bool = False) -> UnpackedRelease:
        """Unpack the TensorFlow that the plan builds against or repacks."""
        assert self.plan.tensorflow
        return self.unpack(self.plan.tensorflow, framework_only=framework_only)

    def unpack(self, origin: Origin, *, framework_only: bool = False) -> UnpackedRelease:
        """Unpack a TensorFlow into the tools folder. With `framework_only`, all but that library may be missing."""
        folder, progress = self.tools.folder, self.journal.progress
        if origin.upload:
            return unpack_upload(origin, self.tools)
        if origin.packages:
            return unpack_conda_release(origin, self.tools.conda_channel, folder, progress)
        if origin.is_built:
            return unpack_built_release(origin, self.blobs, folder, progress)
        unpack = unpack_framework if framework_only else unpack_release
        return unpack(origin.wheel, self.tools.index, folder, progress)

    @contextmanager
    def sources(self) -> Iterator[SourceTree]:
        """Read the plan's source tree from the blob store."""
        assert self.plan.sources
        # The API applied its limits when it accepted them.
        with closing(SourceTree(TreeLimits(unpacked_bytes=sys.maxsize, files=sys.maxsize))) as tree:
            with self.blobs.open(self.plan.sources) as archive:
                read_tar(archive, tree)
            yield tree
