"""Everything needed to compile for one TensorFlow release on one platform, and the flags that the farm owns."""

from dataclasses import dataclass
from pathlib import Path

from tffarm.targets.unpacked import UnpackedRelease
from tffarm_worker.context.build import BuildContext
from tffarm_worker.toolchain.abi import Abi, read_abi
from tffarm_worker.toolchain.clang import Clang, prepare_clang
from tffarm_worker.toolchain.cuda import Cuda, prepare_cuda

# Op projects are written for gcc, which lets these pass.
_LIKE_GCC = [
    "-Wno-c++11-narrowing",
    "-Wno-register",
    "-Wno-enum-constexpr-conversion",
    "-Wno-vla-cxx-extension",
    "-Wno-unknown-warning-option",
]


@dataclass(frozen=True, kw_only=True)
class Toolchain:
    release: UnpackedRelease
    abi: Abi
    clang: Clang
    cuda: Cuda | None
    c_flags: list[str]
    """For any compiler and language."""
    cxx_flags: list[str]
    """What any C++ compiler needs besides, but for the standard."""
    clang_flags: list[str]
    """What clang needs besides, for C++."""
    path_flags: list[str]
    """These keep the tools folder's path out of `__FILE__` and of debugging information."""


def prepare_toolchain(context: BuildContext) -> Toolchain:
    release = context.release()
    abi = read_abi(release.framework, context.plan.target.platform)
    clang = prepare_clang(context.tools, context.plan.target.platform)
    cuda = prepare_cuda(context, context.plan.cuda, clang, release) if context.plan.cuda else None
    includes = [release.include_dir, release.include_dir / "external/nsync/public"]
    c_flags = [
        *("-O2", "-fPIC", "-DNDEBUG", "-DEIGEN_MAX_ALIGN_BYTES=64"),
        *(cuda.flags if cuda else ()),
        *(word for folder in includes if folder.exists() for word in ("-isystem", str(context.tools.path(folder)))),
    ]
    clang_flags = _LIKE_GCC + ["-fclang-abi-compat=17"] * (not abi.mangles_as_clang_18)
    if abi.has_gcc_4_functions:
        clang_flags += ["-isystem", str(context.tools.path(_prepare_old_function(context, clang)))]
    return Toolchain(
        release=release,
        abi=abi,
        clang=clang,
        cuda=cuda,
        c_flags=c_flags,
        cxx_flags=[] if abi.cxx11_abi is None else [f"-D_GLIBCXX_USE_CXX11_ABI={abi.cxx11_abi:d}"],
        clang_flags=clang_flags,
        path_flags=[
            f"-ffile-prefix-map={context.tools.path(context.tools.folder.root)}=tools",
            f"-ffile-prefix-map={context.tools.path(release.include_dir)}/=",
        ],
    )


def _prepare_old_function(context: BuildContext, clang: Clang) -> Path:
    """Without this, an op that hands TensorFlow a lambda, as to `Shard`, links, loads and then crashes."""

    def make(folder: Path) -> None:
        header = next(clang.target_prefix.glob("lib/gcc/*/*/include/c++/bits/std_function.h")).read_text("utf-8")
        (folder / "bits").mkdir()
        (folder / "bits/std_function.h").write_text(header.replace("_ArgTypes&&...", "_ArgTypes..."), "utf-8")

    return context.tools.once(f"gcc-4-function/{clang.target_prefix.name}", make)
