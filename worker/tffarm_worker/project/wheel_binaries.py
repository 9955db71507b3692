"""Gathering the binaries of a project's wheel in one folder: those that its backend made, and the farm's libraries."""

import posixpath
import shutil
from collections.abc import Sequence

from tffarm.disk.digests import digest_of
from tffarm.linkcheck.binary import read_binary
from tffarm.linkcheck.tables.libraries import TENSORFLOW_LIBRARY
from tffarm.sources.file_names import SHARED_LIBRARY
from tffarm.sources.tree import SourceTree
from tffarm.targets.unpacked import UnpackedRelease
from tffarm_worker.command.compilers import Compilers
from tffarm_worker.command.outputs import Outputs
from tffarm_worker.command.session import CommandRun
from tffarm_worker.context.build import BuildContext, OutputFile
from tffarm_worker.packaging.build_tree import BuildTree
from tffarm_worker.packaging.collection import Collection
from tffarm_worker.packaging.project_wheel import ProjectWheel
from tffarm_worker.project.placement import Placement
from tffarm_worker.verify.binaries import OUTPUTS, Binaries, bundled_input

_IN_SANDBOX = "wheel"


class WheelBinaries:
    """The binaries of one wheel, each named by its path there."""

    def __init__(
        self, context: BuildContext, wheel: ProjectWheel, tree: SourceTree, libraries: Sequence[OutputFile]
    ) -> None:
        """`libraries` are those that the farm has built so far, which the backend may have packed."""
        self._journal = context.journal
        self._platform = platform = context.plan.target.platform
        self._collection = Collection(context.scratch / OUTPUTS, platform, context.journal)
        self._folder = folder = self._collection.folder
        self._names = wheel.binaries(platform.system.binary_format)
        wheel.extract(self._names, folder)
        not_new = {digest_of(library.path) for library in libraries}
        not_new |= {tree.digest_of(path) for path in tree.files() if SHARED_LIBRARY.fullmatch(path)}
        self._compiled = [name for name in self._names if digest_of(folder / name) not in not_new]

    @property
    def has_compiled_an_op(self) -> bool:
        return any(map(self._links_tensorflow, self._collection.binaries.built))

    def collect_compiled(self, compilers: Compilers, run: CommandRun, release: UnpackedRelease) -> None:
        """Free what the backend compiled from its sandbox: rewrite run paths, and add the libraries that it needs."""
        if not self._compiled:
            return
        machine, top = compilers.machine, compilers.machine.shell.work / _IN_SANDBOX
        machine.shell.copy_into({name: self._folder / name for name in self._names}, _IN_SANDBOX)
        folders = sorted({str(top / posixpath.dirname(name)) for name in self._names})
        folders += [*run.subjects("searched"), *compilers.library_dirs, *Outputs(machine, self._journal).library_dirs]
        build_tree = BuildTree(machine.shell, machine.programs / "patchelf")
        build_tree.collect_by_path(self._collection, self._compiled, folders, top=_IN_SANDBOX)
        build_tree.link_to_each_other(self._collection, release, self._journal)

    def complete(self, placement: Placement) -> Binaries:
        """Add the farm's libraries, in place of any files of their names, and return all the binaries."""
        collected = self._collection.binaries
        bundled = [name for name in collected.bundled if name not in placement]
        for name, output in placement.items():
            (self._folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(output.path, self._folder / name)
            if self._journal.has_input(bundled_input(output.name)):
                self._journal.note_input(bundled_input(name), digest_of(output.path))
                bundled.append(name)
        # A library that others know by its soname has been collected under that name.
        names = (name for name in [*placement, *collected.built, *self._names] if (self._folder / name).exists())
        return Binaries(
            folder=self._folder, built=[name for name in dict.fromkeys(names) if name not in bundled], bundled=bundled
        )

    def _links_tensorflow(self, name: str) -> bool:
        with read_binary(self._folder / name, platform=self._platform) as binary:
            return any(map(TENSORFLOW_LIBRARY.match, binary.needed))
