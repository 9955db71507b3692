"""Choosing CUDA and cuDNN from the table of the versions that a tree can download."""

import re
from collections.abc import Sequence
from contextlib import suppress

from packaging.version import InvalidVersion, Version

from tffarm.farm.planning.from_source import SourceCuda
from tffarm.results import FailureKind
from tffarm_worker.bazel.session import Bazel
from tffarm_worker.context.failures import failed
from tffarm_worker.context.shell import SOURCES, Shell
from tffarm_worker.from_source.tree import Tree

# The table lies beside this file: in the tree itself up to 2.19, and then in a repository that it downloads.
_PACKAGE_OF_THE_TABLE = re.compile(r'"([^"]*):cuda_json_init_repository\.bzl"')
_PACKAGE = "tffarm_cuda"
_BUILD = """load("{}:cuda_redist_versions.bzl", "CUDA_REDIST_JSON_DICT", "CUDNN_REDIST_JSON_DICT")

[
    genrule(name = name, outs = [name + ".txt"], cmd = "echo %s > $@" % " ".join(table))
    for name, table in [("cuda", CUDA_REDIST_JSON_DICT), ("cudnn", CUDNN_REDIST_JSON_DICT)]
]
"""


def known_versions(shell: Shell, bazel: Bazel, tree: Tree, wanted: SourceCuda) -> SourceCuda:
    """Return the wanted versions as the table spells them, or fail the build. The tree must not be configured yet."""
    package = _PACKAGE_OF_THE_TABLE.search(tree.text("WORKSPACE"))
    if not package:
        raise failed(FailureKind.DEPENDENCY, "This tree's WORKSPACE loads no table of hermetic CUDA versions.")
    shell.copy_into({f"{SOURCES}/{_PACKAGE}/BUILD": _BUILD.format(package[1])})
    bazel.run("build", [f"//{_PACKAGE}:all"])
    cudas, cudnns = (tree.text(f"bazel-bin/{_PACKAGE}/{name}.txt").split() for name in ("cuda", "cudnn"))
    chosen = {"version": choose("CUDA", wanted.version, cudas), "cudnn": choose("cuDNN", wanted.cudnn, cudnns)}
    return wanted.model_copy(update=chosen)


def choose(name: str, wanted: str, keys: Sequence[str]) -> str:
    """Return the newest key that starts with the wanted numbers. The key 11.8 counts as 11.8.0."""
    numbers, matching = Version(wanted).release, []
    for key in keys:
        with suppress(InvalidVersion):
            if (*Version(key).release, 0, 0)[: len(numbers)] == numbers:
                matching.append(key)
    if not matching:
        message = f"This TensorFlow cannot download {name} {wanted}. Its table has {', '.join(keys)}."
        raise failed(FailureKind.DEPENDENCY, message)
    return max(matching, key=Version)
