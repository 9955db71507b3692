"""Taking binaries out of the tree of a project's own build system, so that they run from any one folder."""

import posixpath
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath

from tffarm.errors import InvalidInputError
from tffarm.linkcheck.binary import format_of, read_head
from tffarm.results import FailureKind
from tffarm_worker.context.failures import failed
from tffarm_worker.context.shell import SOURCES, Shell
from tffarm_worker.packaging.collection import ARTIFACT_NAME, Collection, Prebuilt

_MAX_OUTPUTS = 100
_STAGE = "staged"

# A build system's run paths lead into its own tree. DT_RPATH, unlike DT_RUNPATH, also serves indirect dependencies.
_STAGE_FILES = """mkdir -p "$1" && folder=$1 && shift || exit
while [ $# -gt 0 ]; do
  cp --dereference --force "$1" "$folder/$2" && chmod u+w "$folder/$2" || exit
  if [ -n "$("$0" --print-rpath "$folder/$2" 2> /dev/null)" ]; then
    "$0" --force-rpath --set-rpath '$ORIGIN' "$folder/$2" || exit
  fi
  shift 2
done"""


class BuildTree:
    """The files that a build system has left in a sandbox. All paths but `folder` are the sandbox's."""

    def __init__(self, shell: Shell, patchelf: PurePosixPath) -> None:
        self._shell = shell
        self._patchelf = patchelf

    def copy_out(self, paths: Mapping[str, str], folder: Path) -> None:
        """Copy each file to `folder` under the name that is its key, with `$ORIGIN` in place of its run path."""
        pairs = [word for name, path in paths.items() for word in (path, name)]
        outcome = self._shell.run(["bash", "-c", _STAGE_FILES, self._patchelf, _STAGE, *pairs])
        if not outcome.succeeded:
            raise failed(FailureKind.COMPILE, "An output cannot be taken out of the build's tree.", outcome.output)
        self._shell.copy_out({f"{_STAGE}/{name}": folder / name for name in paths})

    def collect(
        self, collection: Collection, outputs: Iterable[tuple[str, str]], prebuilt: Mapping[str, Sequence[str]]
    ) -> None:
        """Add the outputs that are binaries to the collection, with the prebuilt libraries that they need.

        An output is the name of a target and the path of a file that it makes. `prebuilt` has the paths of the
        libraries that the build linked, by the name that a binary asks for.
        """
        chosen = _by_file_name(outputs)
        self.copy_out({name: path for name, (_, path) in chosen.items()}, collection.folder)
        for name, (target, _) in chosen.items():
            if format_of(read_head(collection.folder / name, name)):
                collection.add_built(name, target)
        copies: dict[str, Prebuilt] = {}

        def find(name: str, needed_by: Prebuilt | None) -> Iterator[Prebuilt]:
            for path in () if name in chosen else prebuilt.get(name, ()):
                if path not in copies:
                    file = collection.new_scratch_file(name)
                    self.copy_out({name: path}, file.parent)
                    copies[path] = Prebuilt(path.partition(f"/{SOURCES}/")[2] or path, file)
                yield copies[path]

        for name in collection.binaries.built:
            collection.bundle_dependencies(name, find)


def _by_file_name(outputs: Iterable[tuple[str, str]]) -> dict[str, tuple[str, str]]:
    chosen: dict[str, tuple[str, str]] = {}
    for target, path in outputs:
        name = posixpath.basename(path)
        if not ARTIFACT_NAME.fullmatch(name):
            raise InvalidInputError(f"{target} makes {name!r}, which cannot be an artifact's name.")
        other_target, other_path = chosen.setdefault(name, (target, path))
        if other_path != path:
            raise InvalidInputError(f"{other_target} and {target} both make {name}. Rename one, or leave it out.")
    if len(chosen) > _MAX_OUTPUTS:
        raise InvalidInputError(f"The targets make {len(chosen)} binaries, and the limit is {_MAX_OUTPUTS}.")
    return chosen
