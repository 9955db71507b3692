"""Taking binaries out of Bazel's tree, so that they run from any one folder."""

import posixpath
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from tffarm.disk.digests import digest_of
from tffarm.errors import InvalidInputError
from tffarm.linkcheck.binary import format_of, read_binary, read_head
from tffarm.linkcheck.tables.libraries import TENSORFLOW_LIBRARY
from tffarm_worker.bazel.events import Output
from tffarm_worker.bazel.installation import Installation
from tffarm_worker.context.build import BuildContext
from tffarm_worker.context.failures import failed
from tffarm_worker.context.shell import SOURCES, Shell
from tffarm_worker.toolchain.bundled_libraries import same_name_error

_FILE_NAME = re.compile(r"\w[\w .+@=,-]{0,200}")
_SHARED_OR_PROGRAM = re.compile(r".*\.so(\.\d+)*|[^.]*|.*\.(bin|exe|node)")
_MAX_OUTPUTS = 100
_STAGE = "leaving"

# Bazel's run paths lead into its own tree. The old kind of run path also serves the libraries' libraries.
_STAGE_FILES = """mkdir -p "$1" && folder=$1 && shift || exit
while [ $# -gt 0 ]; do
  cp --dereference --force "$1" "$folder/$2" && chmod u+w "$folder/$2" || exit
  if [ -n "$("$0" --print-rpath "$folder/$2" 2> /dev/null)" ]; then
    "$0" --force-rpath --set-rpath '$ORIGIN' "$folder/$2" || exit
  fi
  shift 2
done"""


def take_binaries(
    context: BuildContext, shell: Shell, bazel: Installation, paths: Mapping[str, str], folder: Path
) -> None:
    """`paths` are in the sandbox, by the name that each gets in `folder`."""
    pairs = [word for name, path in paths.items() for word in (path, name)]
    outcome = shell.run(["bash", "-c", _STAGE_FILES, bazel.programs / "patchelf", _STAGE, *pairs])
    if not outcome.succeeded:
        raise failed(context.journal.failure_kind, "An output cannot be taken out of Bazel's tree.", outcome.output)
    shell.copy_out({f"{_STAGE}/{name}": folder / name for name in paths})


def take_outputs(
    context: BuildContext, shell: Shell, bazel: Installation, outputs: Sequence[Output], folder: Path
) -> list[Path]:
    """The shared libraries and programs. Tests, and the parts that a cc_library makes, stay behind."""
    chosen: dict[str, Output] = {}
    for output in outputs:
        name = posixpath.basename(output.path)
        is_candidate = output.rule == "cc_binary" or _SHARED_OR_PROGRAM.fullmatch(name)
        if output.rule == "cc_library" or output.rule.endswith("_test") or not is_candidate:
            continue
        if not _FILE_NAME.fullmatch(name):
            raise InvalidInputError(f"{output.label} makes {name!r}, which cannot be an artifact's name.")
        if (other := chosen.setdefault(name, output)).path != output.path:
            raise InvalidInputError(f"{other.label} and {output.label} both make {name}. Rename one, or leave it out.")
    if len(chosen) > _MAX_OUTPUTS:
        raise InvalidInputError(f"The targets make {len(chosen)} binaries, and the limit is {_MAX_OUTPUTS}.")
    take_binaries(context, shell, bazel, {name: output.path for name, output in chosen.items()}, folder)
    return [folder / name for name in chosen if format_of(read_head(folder / name, name))]


def take_prebuilt(context: BuildContext, shell: Shell, bazel: Installation, binaries: Sequence[Path]) -> list[Path]:
    """Put beside them the workspace's prebuilt libraries that they need, however indirectly."""
    available = _prebuilt_libraries(shell, bazel)
    added, waiting = [], list(binaries)
    while waiting:
        path = waiting.pop()
        with read_binary(path) as binary:
            names = [name for name in binary.needed if name in available and not TENSORFLOW_LIBRARY.match(name)]
        for name in names:
            if _FILE_NAME.fullmatch(name) and not (path.parent / name).exists():
                first, *others = available[name].values()
                if others:
                    raise same_name_error(_in_workspace(first), _in_workspace(others[0]), name)
                take_binaries(context, shell, bazel, {name: first}, path.parent)
                context.journal.note_input(f"bundled/{name}", digest_of(path.parent / name))
                added.append(path.parent / name)
                waiting.append(path.parent / name)
    return added


def _prebuilt_libraries(shell: Shell, bazel: Installation) -> dict[str, dict[str, str]]:
    """The path of each by its digest, under the name that a binary asks for: its soname, or else its file's.

    Bazel links each from a `_solib` folder.
    """
    script = """find -L bazel/base/execroot/*/bazel-out/*/bin/_solib_* -type f 2> /dev/null | sort | head -n 10000 |
    while read -r file; do
      soname=$(patchelf --print-soname "$file" 2> /dev/null | head -c 255)
      case $soname in libtensorflow*) continue; esac
      echo "${soname:-${file##*/}}/$(sha256sum < "$file" | head -c 64)/$(realpath "$file")"
    done"""
    listing = bytearray()
    shell.run(["bash", "-c", script], env={"PATH": bazel.search_path}, stdout=listing.extend)
    libraries: dict[str, dict[str, str]] = {}
    for name, digest, path in re.findall(r"(?m)^([^/\n]*)/(\w+)/(.+)$", listing.decode(errors="replace")):
        libraries.setdefault(name, {})[digest] = path
    return libraries


def _in_workspace(path: str) -> str:
    return path.partition(f"/{SOURCES}/")[2] or path
