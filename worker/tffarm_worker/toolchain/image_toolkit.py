"""Gathering the CUDA toolkit of an image in one folder, as if NVIDIA's installer had put it all together.

In NVIDIA's images cuDNN, NCCL, and cuBLAS in 10.1 and 10.2, lie among the system's headers and libraries. Those folders
cannot go on a search path, since the image's C library would then replace the farm's.
"""

import os
import re
from pathlib import Path, PurePosixPath

from tffarm.disk.tar import Link
from tffarm_worker.context.sandboxes import Sandboxes
from tffarm_worker.context.shell import Shell
from tffarm_worker.context.tools import BuildTools
from tffarm_worker.sandboxes.sandbox import IMAGE_TOOLKIT

_NVIDIAS = re.compile(r"(lib)?(cudnn|cublas|nvblas|nccl)")
_TOOLS_FOR_A_GPU = re.compile(r"cuda-gdb|nvprof|nvvp|nsight|ncu|nsys|nv-nsight")
# Each folder of the toolkit, and the system's folders that may have more of it.
_FOLDERS = {
    "include": ("/usr/include", "/usr/include/x86_64-linux-gnu"),
    "lib64": ("/usr/lib/x86_64-linux-gnu", "/usr/lib64"),
}
_LIST = """for folder; do for path in "$folder"/*; do [ ! "$0" "$path" ] || printf '%s\\0' "$path"; done; done"""


def prepare_image_toolkit(tools: BuildTools, sandboxes: Sandboxes) -> PurePosixPath:
    """Return the folder that stands for /usr/local/cuda. Its name has the image's id, and so has every cache's key."""
    image = sandboxes.default_spec.image
    assert image

    def make(home: Path) -> None:
        (home / "nvvm").symlink_to(IMAGE_TOOLKIT / "nvvm")
        with sandboxes.shell() as shell:
            _copy_programs(shell, home)
            for name, system_folders in _FOLDERS.items():
                paths = _list(shell, "-e", IMAGE_TOOLKIT / name, *system_folders)
                wanted = [path for path in paths if path.is_relative_to(IMAGE_TOOLKIT) or _NVIDIAS.match(path.name)]
                (home / name).mkdir()
                # The first folder that has a name gives it.
                for link, target in {path.name: path for path in reversed(wanted)}.items():
                    (home / name / link).symlink_to(target)

    return tools.path(tools.once(f"cuda-images/{image.removeprefix('sha256:')[:24]}", make))


def _copy_programs(shell: Shell, home: Path) -> None:
    """Copy nvcc and its tools, since a project's own build finds the compiler wrapper in their place."""
    shell.copy_into({"bin": Link(IMAGE_TOOLKIT / "bin")})
    paths = _list(shell, "-f", "bin", "bin/crt")
    copies = {str(path): home / path for path in paths if not _TOOLS_FOR_A_GPU.match(path.name)}
    shell.copy_out(copies)
    for copy in copies.values():
        copy.chmod(0o755)


def _list(shell: Shell, test: str, *folders: str | PurePosixPath) -> list[PurePosixPath]:
    """Return what lies in these folders and passes an option of `test`."""
    listing = shell.read(["bash", "-c", _LIST, test, *folders])
    return [PurePosixPath(os.fsdecode(path)) for path in listing.split(b"\0") if path]
