"""Which files of Bazel's tree are a workspace's binaries, and which are its prebuilt libraries."""

import posixpath
import re
from collections.abc import Iterable, Iterator

from tffarm.model.artifact_names import is_artifact_name
from tffarm_worker.bazel.events import Output
from tffarm_worker.bazel.installation import Installation
from tffarm_worker.context.shell import Shell

_SHARED_OR_PROGRAM = re.compile(r".*\.so(\.\d+)*|[^.]*|.*\.(bin|exe|node)")
_IN_BAZEL_BIN = re.compile(r".*?/bazel-out/[^/]+/bin/(?!external/)(.+)")

# Bazel links each prebuilt library from a `_solib` folder.
_LIST_PREBUILT = """find -L bazel/base/execroot/*/bazel-out/*/bin/_solib_* -type f 2> /dev/null | sort | head -n 10000 |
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


def workspace_paths(outputs: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Return by file name the path of each output as a test's runfiles have it, among the workspace's own files."""
    matches = filter(None, (_IN_BAZEL_BIN.fullmatch(path) for _, path in outputs))
    return {posixpath.basename(match[1]): match[1] for match in matches if is_artifact_name(match[1])}


def prebuilt_libraries(shell: Shell, bazel: Installation) -> dict[str, list[str]]:
    """Return the paths of the distinct prebuilt libraries, by soname, or by file name for those without one."""
    listing = bytearray()
    shell.run(["bash", "-c", _LIST_PREBUILT], env={"PATH": bazel.search_path}, stdout=listing.extend)
    by_digest: dict[str, dict[str, str]] = {}
    for name, digest, path in re.findall(r"(?m)^([^/\n]*)/(\w+)/(.+)$", listing.decode(errors="replace")):
        by_digest.setdefault(name, {})[digest] = path
    return {name: list(paths.values()) for name, paths in by_digest.items()}
