"""Which files of Bazel's tree are a workspace's binaries, and which are its prebuilt libraries."""

import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping

from tffarm.errors import InvalidInputError
from tffarm.model.artifact_names import is_artifact_name
from tffarm_worker.bazel.events import Output
from tffarm_worker.bazel.installation import Installation
from tffarm_worker.context.shell import SOURCES, Shell

_SHARED_OR_PROGRAM = re.compile(r".*\.so(\.\d+)*|[^.]*|.*\.(bin|exe|node)")
_IN_BAZEL_BIN = re.compile(r".*?/bazel-out/[^/]+/bin/(.+)")
_IN_THE_SOURCES = re.compile(rf".*?/(?:{SOURCES}|base(?=/external/))/(.+)")

# Bazel links each prebuilt library from a `_solib` folder.
_LIST_PREBUILT = """find bazel/base/execroot/*/bazel-out/*/bin -name '*.runfiles' -prune \\
  -o -path '*/_solib_*' -xtype f -print 2> /dev/null | sort | head -n 10000 |
while read -r file; do
  soname=$(patchelf --print-soname "$file" 2> /dev/null | head -c 255)
  case $soname in libtensorflow*) continue; esac
  echo "${soname:-${file##*/}}/$(sha256sum < "$file" | head -c 64)/$(realpath "$file")"
done"""


def possible_binaries(outputs: Iterable[Output]) -> Iterator[tuple[str, str]]:
    """Yield the label and path of each output that may be a shared library or a program.

    Tests, and the parts that a cc_library makes, are left out.
    """
    for output in outputs:
        if output.rule == "cc_library" or output.rule.endswith("_test"):
            continue
        if output.rule == "cc_binary" or _SHARED_OR_PROGRAM.fullmatch(posixpath.basename(output.path)):
            yield output.label, output.path


def by_artifact_name(outputs: Iterable[tuple[str, str]]) -> dict[str, tuple[str, str]]:
    """Return each output's label and path by its file name or, where that would clash, by its path in bazel-bin."""
    labels: dict[str, str] = {}
    for label, path in outputs:
        labels.setdefault(path, label)
    paths_of: dict[str, list[str]] = {}
    for path in labels:
        paths_of.setdefault(posixpath.basename(path), []).append(path)
    clashing = [name for name, paths in paths_of.items() if len(paths) > 1]
    # The top folder of a path clashes in turn with a file of that name.
    for name in clashing:
        clashing += [_in_its_tree(path).partition("/")[0] for path in paths_of.pop(name, [])]
    named: dict[str, tuple[str, str]] = {}
    for path, label in labels.items():
        name = posixpath.basename(path) if posixpath.basename(path) in paths_of else _in_its_tree(path)
        if not is_artifact_name(name):
            raise InvalidInputError(f"{label} makes {name!r}, which cannot be an artifact's name.")
        if name in named:
            raise InvalidInputError(f"{named[name][0]} and {label} both make {name}. Rename one, or leave it out.")
        named[name] = (label, path)
    return named


def _in_its_tree(path: str) -> str:
    """Return a file's path in bazel-bin, or a source file's path in the workspace."""
    match = _IN_BAZEL_BIN.fullmatch(path) or _IN_THE_SOURCES.fullmatch(path)
    # A module's folder has a tilde in its name before Bazel 8.
    return (match[1] if match else posixpath.basename(path)).replace("~", "+")


def workspace_paths(outputs: Mapping[str, tuple[str, str]]) -> dict[str, str]:
    """Return by artifact name the path of each output as a test's runfiles have it, among the workspace's own files."""
    paths = {name: match[1] for name, (_, path) in outputs.items() if (match := _IN_BAZEL_BIN.fullmatch(path))}
    return {name: path for name, path in paths.items() if is_artifact_name(path) and not path.startswith("external/")}


def prebuilt_libraries(shell: Shell, bazel: Installation) -> dict[str, list[str]]:
    """Return the paths of the distinct prebuilt libraries, by soname, or by file name for those without one."""
    listing = bytearray()
    shell.run(["bash", "-c", _LIST_PREBUILT], env={"PATH": bazel.search_path}, stdout=listing.extend)
    by_digest: dict[str, dict[str, str]] = {}
    for name, digest, path in re.findall(r"(?m)^([^/\n]*)/(\w+)/(.+)$", listing.decode(errors="replace")):
        by_digest.setdefault(name, {})[digest] = path
    return {name: list(paths.values()) for name, paths in by_digest.items()}
