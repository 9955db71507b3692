"""Installing a CUDA toolkit, and the repairs that let TensorFlow's headers compile with it."""

import hashlib
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from packaging.version import Version

from tffarm.disk.tar import Link
from tffarm.errors import OtherVersionError
from tffarm.model.plan import CudaPlan
from tffarm.targets.cuda import ptx_architecture, toolkit_of
from tffarm_worker.context.sandboxes import Sandboxes
from tffarm_worker.context.shell import Shell
from tffarm_worker.context.tools import BuildTools
from tffarm_worker.sandboxes.sandbox import IMAGE_TOOLKIT
from tffarm_worker.toolchain.driver.compiler import NVCC_PRELUDE
from tffarm_worker.toolchain.driver.config import Clang, Cuda
from tffarm_worker.toolchain.image_toolkit import prepare_image_toolkit

DRIVER_STUB = "driver/libcuda.so.1"

_TARGET = "targets/x86_64-linux"
_LIBRARY = re.compile(r"lib([a-z]+)(Lt)?\.so\.\d+")

_REPAIRS = {
    # TensorFlow and Abseil take what clang preprocesses to be compiled by clang too, and use its builtins.
    NVCC_PRELUDE: """\
#if defined(__clang__) && defined(__NVCC__)
static __device__ __forceinline__ unsigned int tffarm_lane_id() {
  unsigned int id;
  asm("mov.u32 %0, %%laneid;" : "=r"(id));
  return id;
}
#define __nvvm_read_ptx_sreg_laneid tffarm_lane_id
#if __CUDACC_VER_MAJOR__ == 12 && __CUDACC_VER_MINOR__ < 4
#define __is_trivially_relocatable(T) __is_trivially_copyable(T)
#endif
#endif
""",
    # nvcc does not know the two-argument form of `deprecated` that LLVM uses under clang.
    "llvm/Support/Compiler.h": """\
#include_next "llvm/Support/Compiler.h"
#undef LLVM_DEPRECATED
#define LLVM_DEPRECATED(message, fix)
""",
}

# Clang's CUDA mode always includes this header of cuRAND, only to correct a declaration in it.
_FALLBACKS = {"curand_mtgp32_kernel.h": ""}


@dataclass(frozen=True, kw_only=True)
class CudaLibraries:
    """Where a build's CUDA libraries, such as cuBLAS, are in the sandbox."""

    include_dirs: Sequence[str] = ()
    library_dirs: Sequence[str] = ()
    stubs_dir: str | None = None
    """The folder with the stub of the GPU driver's library, if the build links that."""

    @property
    def link_dirs(self) -> list[str]:
        return [*self.library_dirs, self.stubs_dir] if self.stubs_dir else list(self.library_dirs)


def prepare_cuda(
    tools: BuildTools, sandboxes: Sandboxes, plan: CudaPlan, architectures: list[str], clang: Clang
) -> Cuda:
    toolkit = toolkit_of(plan.version)
    if toolkit is None:
        raise OtherVersionError
    if plan.is_in_image:
        home = prepare_image_toolkit(tools, sandboxes)
        programs, library_dir = IMAGE_TOOLKIT / "bin", home / "lib64"
    else:
        prefix = tools.path(tools.packages(f"cuda-{plan.version}/toolkit"))
        programs, home, library_dir = prefix / "bin", prefix / _TARGET, prefix / _TARGET / "lib"
    repairs = tools.path(_prepare_repairs(tools, home / "include"))
    flags = ["-isystem", str(repairs / "first"), "-isystem", str(home / "include")]
    flags += ["-idirafter", str(home / "include/cccl"), "-idirafter", str(repairs / "last")]
    if gcc := prepare_host_gcc(tools, plan.version):
        host_compiler = str(tools.path(gcc) / "bin/x86_64-conda-linux-gnu-g++")
    else:
        host_compiler = clang.program if toolkit.host == "clang" else "g++"
    return Cuda(
        version=plan.version,
        is_in_image=plan.is_in_image,
        compiler=plan.compiler,
        architectures=architectures,
        ptx=ptx_architecture(architectures),
        programs=str(programs),
        home=str(home),
        library_dir=str(library_dir),
        header_flags=flags,
        host_compiler=host_compiler,
        host_is_clang=toolkit.host == "clang",
    )


def prepare_host_gcc(tools: BuildTools, version: str) -> Path | None:
    """Install the pinned gcc that a toolkit has as its host compiler, if it has one, and return its prefix."""
    toolkit = toolkit_of(version)
    return tools.packages(f"cuda-host/{toolkit.host}") if toolkit and toolkit.host.startswith("gcc") else None


def prepare_cuda_libraries(tools: BuildTools, cuda: Cuda | None, names: Sequence[str]) -> CudaLibraries:
    """Install the package sets of these names. An image has its own libraries, so it needs none."""
    if cuda is None:
        return CudaLibraries()
    folders = {}
    for name in names:
        prefix = tools.path(tools.packages(f"cuda-{cuda.version}/{name}"))
        folders[name] = prefix if name.startswith("cudnn") else prefix / _TARGET
    stubs_dir = None
    if cuda.is_in_image:
        stubs_dir = f"{cuda.library_dir}/stubs"
    elif "cuda" in folders:
        stubs_dir = f"{folders['cuda']}/lib/stubs"
    return CudaLibraries(
        include_dirs=[f"{folder}/include" for folder in folders.values()],
        library_dirs=[*(f"{folder}/lib" for folder in folders.values()), cuda.library_dir],
        stubs_dir=stubs_dir,
    )


def sets_providing(sonames: Iterable[str], plan: CudaPlan) -> set[str]:
    """Name the package sets that have these libraries, such as `cublas` for libcublasLt.so.12."""
    matches = filter(None, map(_LIBRARY.match, sonames))
    names = {"cudnn8" if match[0] == "libcudnn.so.8" else match[1] for match in matches}
    return names & plan.package_sets.keys()


def cuda_run_path(shell: Shell, cuda: CudaLibraries) -> list[PurePosixPath]:
    """Return the folders with the libraries that a GPU machine would have. The driver's is the toolkit's stub."""
    folders = list(map(PurePosixPath, cuda.library_dirs))
    if cuda.stubs_dir:
        shell.copy_into({DRIVER_STUB: Link(f"{cuda.stubs_dir}/libcuda.so")})
        folders.append((shell.work / DRIVER_STUB).parent)
    return folders


def cub_folder(cuda: Cuda) -> str:
    """Return the folder of the toolkit's CUB, which CUDA 13 moved."""
    return f"{cuda.home}/include/{'cccl/cub' if Version(cuda.version).major >= 13 else 'cub'}"


def _prepare_repairs(tools: BuildTools, toolkit_headers: PurePosixPath) -> Path:
    def make(folder: Path) -> None:
        files = {f"first/{name}": text for name, text in _REPAIRS.items()}
        files |= {f"last/{name}": text for name, text in _FALLBACKS.items()}
        for name, text in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text)
        # TensorFlow's headers include the toolkit's by these paths. A wheel has none there, or another version's.
        for name in ("first/third_party/gpus/cuda/include", "first/cuda/include"):
            (folder / name).parent.mkdir(parents=True)
            (folder / name).symlink_to(toolkit_headers)

    return tools.once(
        f"cuda-repairs/{hashlib.sha256(repr((toolkit_headers, _REPAIRS)).encode()).hexdigest()[:12]}", make
    )
