"""Taking binaries out of the tree of a project's own build system, so that they run wherever they are put."""

import os
import posixpath
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from functools import cache
from pathlib import Path, PurePosixPath

from tffarm.errors import InvalidInputError
from tffarm.linkcheck.binary import format_of, read_binary, read_head
from tffarm.linkcheck.report import Finding
from tffarm.model.artifact_names import is_artifact_name
from tffarm.results import FailureKind
from tffarm.targets.unpacked import UnpackedRelease
from tffarm_worker.context.failures import failed
from tffarm_worker.context.journal import Journal
from tffarm_worker.context.shell import SOURCES, Shell
from tffarm_worker.packaging.collection import Collection, Prebuilt
from tffarm_worker.packaging.prebuilt import may_be_bundled
from tffarm_worker.verify.binaries import check_links, run_path

_MAX_OUTPUTS = 100
_STAGE = "staged"

# A build system's run paths lead into its own tree. DT_RPATH, unlike DT_RUNPATH, also serves indirect dependencies.
# A library that has no soname is recorded under the path by which it was linked.
_STAGE_FILES = """folder=$1 && shift
while [ $# -gt 0 ]; do
  copy=$folder/$2
  mkdir -p "${copy%/*}" && cp --dereference --force -- "$1" "$copy" && chmod u+w "$copy" || exit
  "$0" --print-needed "$copy" 2> /dev/null | while read -r needed; do
    [[ $needed != */* ]] || "$0" --replace-needed "$needed" "${needed##*/}" "$copy" || exit
  done || exit
  if [ "$3" != '$ORIGIN' ] || [ -n "$("$0" --print-rpath "$copy" 2> /dev/null)" ]; then
    "$0" --force-rpath --set-rpath "$3" "$copy" || exit
  fi
  shift 3
done"""
_FIRST_FILE = 'while IFS= read -r -d "" path; do [ ! -s "$path" ] || { printf %s "$path"; break; }; done'


class BuildTree:
    """The files that a build system has left in a sandbox. All paths but `folder` are the sandbox's."""

    def __init__(self, shell: Shell, patchelf: PurePosixPath) -> None:
        self._shell = shell
        self._patchelf = patchelf

    def copy_out(self, paths: Mapping[str, str], folder: Path, folders: Sequence[str] = ("$ORIGIN",)) -> None:
        """Copy each file to `folder` under the name that is its key, with `folders` in place of its run path."""
        words = [word for name, path in paths.items() for word in (path, name, ":".join(folders))]
        outcome = self._shell.run(["bash", "-c", _STAGE_FILES, self._patchelf, _STAGE, *words])
        if not outcome.succeeded:
            raise failed(FailureKind.COMPILE, "An output cannot be taken out of the build's tree.", outcome.output)
        self._shell.copy_out({f"{_STAGE}/{name}": folder / name for name in paths})

    def collect(
        self, collection: Collection, outputs: Mapping[str, tuple[str, str]], prebuilt: Mapping[str, Sequence[str]]
    ) -> None:
        """Add the outputs that are binaries to the collection, with the prebuilt libraries that they need.

        `outputs` has, by artifact name, a target's name and the path of a file that it makes. `prebuilt` has the paths
        of the libraries that the build linked, by the name that a binary asks for.
        """
        if len(outputs) > _MAX_OUTPUTS:
            raise InvalidInputError(f"The targets make {len(outputs)} binaries, and the limit is {_MAX_OUTPUTS}.")
        paths = {name: path for name, (_, path) in outputs.items()}
        self.copy_out(paths, collection.folder)
        for name, (target, _) in outputs.items():
            if format_of(read_head(collection.folder / name, name)):
                collection.add_built(name, target)
        self._bundle(collection, paths, lambda name: prebuilt.get(name, ()))

    def collect_by_path(
        self, collection: Collection, paths: Sequence[str], library_dirs: Sequence[str], top: str = SOURCES
    ) -> None:
        """Add binaries under their paths in the folder `top`, with the libraries that they need from `library_dirs`."""
        if len(paths) > _MAX_OUTPUTS:
            raise InvalidInputError(
                f"The command made {len(paths)} binaries. Name up to {_MAX_OUTPUTS} in `artifacts`."
            )
        if refused := [path for path in paths if not is_artifact_name(path)]:
            raise InvalidInputError(f"The command made {refused[0][:300]!a}, which cannot be an artifact's name.")
        self.copy_out({path: f"{top}/{path}" for path in paths}, collection.folder)
        names = _names_as_needed(collection, paths)
        for name, path in names.items():
            (collection.folder / path).rename(collection.folder / name)
            collection.add_built(name, path)

        @cache
        def locate(name: str) -> list[str]:
            if not may_be_bundled(name):
                return []
            candidates = "".join(f"{folder}/{name}\0" for folder in library_dirs)
            found = self._shell.read(["bash", "-c", _FIRST_FILE], stdin=os.fsencode(candidates))
            return [os.fsdecode(found)] if found else []

        self._bundle(collection, {name: f"{top}/{path}" for name, path in names.items()}, locate)

    def link_to_each_other(self, collection: Collection, release: UnpackedRelease, journal: Journal) -> None:
        """Make each binary need the build's other libraries that define what it lacks.

        Some projects leave those out of the link, and have their Python load them first with RTLD_GLOBAL.
        """
        binaries, platform = collection.binaries, collection.platform
        for name, report in check_links(binaries, release, platform).items() if len(binaries.built) > 1 else ():
            lacking = {one.symbol for one in report.unresolved if not one.needed_by}
            providers = _providers(collection, [other for other in binaries.built if other != name], lacking)
            if not providers:
                continue
            folders = ":".join(dict.fromkeys([*report.search_paths, *run_path(name, providers)]))
            staged = f"{_STAGE}/{name}"
            self._shell.copy_into({staged: binaries.folder / name})
            for provider in providers:
                self._shell.run_checked([self._patchelf, "--add-needed", posixpath.basename(provider), staged])
                journal.warn(_library_added(name, provider))
            self._shell.run_checked([self._patchelf, "--force-rpath", "--set-rpath", folders, staged])
            self._shell.copy_out({staged: binaries.folder / name})

    def _bundle(self, collection: Collection, paths: Mapping[str, str], locate: Callable[[str], Iterable[str]]) -> None:
        """Add the prebuilt libraries that the built binaries need, and let those find each other.

        `paths` has the path of each built binary. `locate` gives the paths of the libraries of a file name.
        """
        copies: dict[str, Prebuilt] = {}

        def find(name: str, needed_by: Prebuilt | None) -> Iterator[Prebuilt]:
            for path in () if collection.built_as(name) else locate(name):
                if path not in copies:
                    file = collection.new_scratch_file(name)
                    self.copy_out({name: path}, file.parent)
                    copies[path] = Prebuilt(path.partition(f"/{SOURCES}/")[2] or path, file)
                yield copies[path]

        built = collection.binaries.built
        for name in built:
            collection.bundle_dependencies(name, find)
        for name, folders in [(name, run_path(name, collection.siblings(name))) for name in built]:
            if len(folders) > 1:
                self.copy_out({name: paths[name]}, collection.folder, folders)


def _providers(collection: Collection, libraries: Sequence[str], symbols: Set[str]) -> list[str]:
    """Return the first of the libraries that defines each symbol."""
    providers, lacking = [], set(symbols)
    for name in libraries if symbols else ():
        with read_binary(collection.folder / name, platform=collection.platform) as library:
            defined = set() if library.is_executable else set(filter(library.defines, lacking))
        if defined:
            providers.append(name)
            lacking -= defined
    return providers


def _library_added(name: str, provider: str) -> Finding:
    return Finding(
        code="library-added",
        severity="warning",
        message=f"{name} uses symbols of {provider}, and was not linked to it. The farm added it.",
        fix="Nothing, if the project loads that library first. Otherwise add it to the link line.",
    )


def _names_as_needed(collection: Collection, paths: Sequence[str]) -> dict[str, str]:
    """Return the paths by artifact name. A library such as libx.so.1.2 takes its soname, if another asks for that."""
    sonames: dict[str, str | None] = {}
    needed: set[str] = set()
    for path in paths:
        with read_binary(collection.folder / path, platform=collection.platform, name=path) as binary:
            sonames[path] = binary.soname
            needed.update(binary.needed)
    names = {}
    for path, soname in sonames.items():
        renamed = posixpath.join(posixpath.dirname(path), soname) if soname and soname in needed else path
        is_free = is_artifact_name(renamed) and renamed not in sonames and renamed not in names
        names[renamed if is_free else path] = path
    return names
