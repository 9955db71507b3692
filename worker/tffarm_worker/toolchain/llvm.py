"""LLVM's headers, which some of TensorFlow's include from 2.19 on, and which its wheel leaves out."""

from pathlib import Path

from tffarm.farm.planning.toolchains import LLVM_HEADERS
from tffarm.targets.unpacked import UnpackedRelease
from tffarm_worker.context.tools import BuildTools

# The check would leave a reference to a symbol of libLLVM in every object.
_ABI_CHECK = """\
#ifndef LLVM_DISABLE_ABI_BREAKING_CHECKS_ENFORCING
#define LLVM_DISABLE_ABI_BREAKING_CHECKS_ENFORCING 1
#endif
#include_next <llvm/Config/abi-breaking.h>
"""


def lacks_llvm_headers(release: UnpackedRelease) -> bool:
    include = release.include_dir
    return (include / "xla").exists() and not (include / "llvm/ADT/ArrayRef.h").exists()


def prepare_llvm_headers(tools: BuildTools) -> list[str]:
    """Install the headers, and return the folders to search for them."""

    def make(folder: Path) -> None:
        (folder / "llvm/Config").mkdir(parents=True)
        (folder / "llvm/Config/abi-breaking.h").write_text(_ABI_CHECK)

    folders = [tools.once("llvm-repairs", make), tools.packages(LLVM_HEADERS) / "include"]
    return [str(tools.path(folder)) for folder in folders]
