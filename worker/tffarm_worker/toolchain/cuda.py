"""A CUDA toolkit in the sandbox, and the repairs that let TensorFlow's headers compile with it."""

import hashlib
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from tffarm.disk.tar import Link
from tffarm.model.plan import CudaPlan
from tffarm.targets.cuda import ptx_architecture, toolkits
from tffarm.targets.unpacked import UnpackedRelease
from tffarm_worker.context.build import BuildContext
from tffarm_worker.context.shell import Shell
from tffarm_worker.toolchain.clang import Clang

PRELUDE = "tffarm_prelude.h"

_IMAGE_TOOLKIT = PurePosixPath("/usr/local/cuda")
_TARGET = "targets/x86_64-linux"

_REPAIRS = {
    # TensorFlow and Abseil take what clang preprocesses to be compiled by clang too, and use its builtins.
    PRELUDE: """\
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
_LAST_RESORTS = {"curand_mtgp32_kernel.h": ""}


@dataclass(frozen=True, kw_only=True)
class Cuda:
    """Paths are the sandbox's."""

    plan: CudaPlan
    architectures: list[str]
    ptx: str
    """The architecture whose PTX is kept for later GPUs."""
    programs: PurePosixPath
    home: PurePosixPath
    """Has include/ and nvvm/."""
    library_dir: PurePosixPath
    flags: list[str]
    """For every file of a CUDA build, whichever compiler reads it."""
    host_compiler: PurePosixPath
    host_is_clang: bool

    @property
    def device_passes(self) -> list[str]:
        """The architectures that a file is compiled for, to machine code or only to PTX."""
        return list(dict.fromkeys([*self.architectures, self.ptx]))

    @property
    def nvcc(self) -> list[str]:
        """Clang 18 is the host compiler even where nvcc lists only older ones: only it mangles as TensorFlow does."""
        # The second flag keeps the process id, in a temporary file's name, out of the object.
        recent = ["-allow-unsupported-compiler", "--objdir-as-tempdir"] * self.host_is_clang
        code = [f"-gencode=arch={virtual(sm)},code={sm}" for sm in self.architectures]
        ptx = "-gencode=arch={0},code={0}".format(virtual(self.ptx))
        return [
            *(str(self.programs / "nvcc"), "-ccbin", str(self.host_compiler), *recent),
            *(*code, ptx, "-Wno-deprecated-gpu-targets"),
        ]


@dataclass(frozen=True, kw_only=True)
class CudaLibraries:
    include_dirs: list[PurePosixPath]
    library_dirs: list[PurePosixPath]
    driver_stub: PurePosixPath | None


def virtual(architecture: str) -> str:
    return architecture.replace("sm_", "compute_")


def prepare_cuda(context: BuildContext, plan: CudaPlan, clang: Clang, release: UnpackedRelease) -> Cuda:
    if plan.image:
        programs, home, library_dir = _IMAGE_TOOLKIT / "bin", _IMAGE_TOOLKIT, _IMAGE_TOOLKIT / "lib64"
    else:
        prefix = context.tools.path(context.tools.packages(f"cuda-{plan.version}/toolkit"))
        programs, home, library_dir = prefix / "bin", prefix / _TARGET, prefix / _TARGET / "lib"
    repairs = context.tools.path(_prepare_repairs(context, home / "include"))
    flags = ["-DGOOGLE_CUDA=1", "-isystem", str(repairs / "first"), "-isystem", str(home / "include")]
    flags += ["-idirafter", str(home / "include/cccl"), "-idirafter", str(repairs / "last")]
    if _lacks_llvm_headers(release):
        llvm = context.tools.path(context.tools.packages("cuda-host/llvm-headers")) / "include"
        flags += ["-idirafter", str(llvm), "-DLLVM_DISABLE_ABI_BREAKING_CHECKS_ENFORCING=1"]
    match host := toolkits()[plan.version].host:
        case "clang":
            host_compiler = clang.program
        case "image":
            host_compiler = PurePosixPath("g++")
        case _:
            host_compiler = (
                context.tools.path(context.tools.packages(f"cuda-host/{host}")) / "bin/x86_64-conda-linux-gnu-g++"
            )
    return Cuda(
        plan=plan,
        architectures=context.plan.target.gpu_architectures,
        ptx=ptx_architecture(context.plan.target.gpu_architectures),
        programs=programs,
        home=home,
        library_dir=library_dir,
        flags=flags,
        host_compiler=host_compiler,
        host_is_clang=host == "clang",
    )


def prepare_cuda_libraries(context: BuildContext, cuda: Cuda | None, names: list[str]) -> CudaLibraries:
    """cuBLAS and its kin. An operator's image has its own."""
    if cuda is None:
        return CudaLibraries(include_dirs=[], library_dirs=[], driver_stub=None)
    folders = [context.tools.packages(f"cuda-{cuda.plan.version}/{name}") for name in names]
    folders = [
        folder / _TARGET if name.rstrip("8") != "cudnn" else folder for name, folder in zip(names, folders, strict=True)
    ]
    libraries = [context.tools.path(folder) / "lib" for folder in folders]
    stubs = cuda.library_dir if cuda.plan.image else dict(zip(names, libraries, strict=True)).get("cuda")
    return CudaLibraries(
        include_dirs=[context.tools.path(folder) / "include" for folder in folders],
        library_dirs=[*libraries, cuda.library_dir],
        driver_stub=stubs / "stubs/libcuda.so" if stubs else None,
    )


def cuda_run_path(shell: Shell, cuda: CudaLibraries) -> list[PurePosixPath]:
    """What a GPU machine would have. The toolkit's stub stands in for the driver."""
    if not cuda.driver_stub:
        return cuda.library_dirs
    shell.copy_into({"driver/libcuda.so.1": Link(cuda.driver_stub)})
    return [*cuda.library_dirs, shell.work / "driver"]


def _lacks_llvm_headers(release: UnpackedRelease) -> bool:
    """From 2.19, gpu_kernel_helper.h reaches LLVM's headers through XLA's, and some wheels leave them out."""
    include = release.include_dir
    return (include / "xla").exists() and not (include / "llvm/ADT/ArrayRef.h").exists()


def _prepare_repairs(context: BuildContext, toolkit_headers: PurePosixPath) -> Path:
    def make(folder: Path) -> None:
        files = {f"first/{name}": text for name, text in _REPAIRS.items()}
        files |= {f"last/{name}": text for name, text in _LAST_RESORTS.items()}
        for name, text in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text)
        # TensorFlow's headers include the toolkit's by these paths. A wheel has none there, or another version's.
        for name in ("first/third_party/gpus/cuda/include", "first/cuda/include"):
            (folder / name).parent.mkdir(parents=True)
            (folder / name).symlink_to(toolkit_headers)

    return context.tools.once(
        f"cuda-repairs/{hashlib.sha256(repr((toolkit_headers, _REPAIRS)).encode()).hexdigest()[:12]}", make
    )
