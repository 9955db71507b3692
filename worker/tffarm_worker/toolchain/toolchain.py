"""Installing everything that builds for one TensorFlow release on one platform, and describing it to the driver."""

from dataclasses import replace
from pathlib import Path

from tffarm.model.plan import Plan
from tffarm.platforms import MACOS
from tffarm.targets.unpacked import UnpackedRelease
from tffarm_worker.context.sandboxes import Sandboxes
from tffarm_worker.context.tools import BuildTools
from tffarm_worker.toolchain.abi import prepare_stamp_flags, read_abi, shared_dependencies
from tffarm_worker.toolchain.clang import prepare_clang, prepare_target_libraries
from tffarm_worker.toolchain.cuda import prepare_cuda, prepare_host_gcc
from tffarm_worker.toolchain.driver.config import Caches, Clang, DriverConfig, Libraries
from tffarm_worker.toolchain.gcc import with_gcc
from tffarm_worker.toolchain.header_cache import HEADER_PREFIX
from tffarm_worker.toolchain.libstdcxx import prepare_libstdcxx
from tffarm_worker.toolchain.llvm import lacks_llvm_headers, prepare_llvm_headers
from tffarm_worker.toolchain.macos import prepare_libcxx_stub
from tffarm_worker.toolchain.symbol_table import linkable_framework


def prepare_toolchain(tools: BuildTools, sandboxes: Sandboxes, plan: Plan, release: UnpackedRelease) -> DriverConfig:
    platform = plan.target.platform
    abi = read_abi(release, platform)
    clang = prepare_clang(tools, platform)
    target_prefix = prepare_target_libraries(tools, platform)
    includes = [release.include_dir, release.include_dir / "external/nsync/public"]
    cuda = prepare_cuda(tools, sandboxes, plan.cuda, plan.target.gpu_architectures, clang) if plan.cuda else None
    if cuda and abi.has_gcc_4_functions and (host_prefix := prepare_host_gcc(tools, cuda.version)):
        cuda = replace(cuda, gcc_4_function_dir=_prepare_gcc_4_function(tools, host_prefix))
    config = DriverConfig(
        clang=clang,
        cuda=cuda,
        abi=abi,
        libraries=_prepare_libraries(tools, sandboxes, clang, target_prefix, release),
        caches=Caches(
            # gcc may name a header of an image's toolkit by the end of its links.
            fixed_dirs=[f"{tools.path(tools.folder.root)}/", *(["/usr/"] if sandboxes.default_spec.image else [])],
            header_prefix=str(tools.path(tools.folder.path(HEADER_PREFIX))),
        ),
        tensorflow_include_dirs=[str(tools.path(folder)) for folder in includes if folder.exists()],
        path_flags=[
            f"-ffile-prefix-map={tools.path(tools.folder.root)}=tools",
            f"-ffile-prefix-map={tools.path(release.include_dir)}/=",
        ],
        gcc_4_function_dir=_prepare_gcc_4_function(tools, target_prefix) if abi.has_gcc_4_functions else None,
        # Nearly every CUDA op reaches them, through gpu_kernel_helper.h. Other builds get them with their shims.
        fallback_include_dirs=prepare_llvm_headers(tools) if plan.cuda and lacks_llvm_headers(release) else [],
    )
    return with_gcc(config, tools, sandboxes, release) if plan.compiler == "gcc" else config


def _prepare_libraries(
    tools: BuildTools, sandboxes: Sandboxes, clang: Clang, target_prefix: Path, release: UnpackedRelease
) -> Libraries:
    if clang.platform.system is MACOS:
        old_cxx = whole_cxx = [prepare_libcxx_stub(tools, clang.platform, target_prefix, release)]
        framework = release.framework
    else:
        old_cxx, whole_cxx = prepare_libstdcxx(tools, sandboxes, clang, target_prefix, release)
        framework = linkable_framework(tools, release)
    return Libraries(
        old_cxx=[str(tools.path(file)) for file in old_cxx],
        whole_cxx=[str(tools.path(file)) for file in whole_cxx],
        framework=str(tools.path(framework)),
        runtime=str(tools.path(release.runtime)),
        dependencies=[str(tools.path(file)) for file in shared_dependencies(release)],
        stamp_flags=prepare_stamp_flags(tools, clang.platform, release),
    )


def _prepare_gcc_4_function(tools: BuildTools, prefix: Path) -> str:
    """Return a folder with a `std::function` that passes arguments as gcc 4's did.

    Without it, an op that hands TensorFlow a lambda, as to `Shard`, links, loads and then crashes.
    """

    def make(folder: Path) -> None:
        header = next(prefix.glob("**/include/c++/**/bits/std_function.h")).read_text("utf-8")
        (folder / "bits").mkdir()
        (folder / "bits/std_function.h").write_text(header.replace("_ArgTypes&&...", "_ArgTypes..."), "utf-8")

    return str(tools.path(tools.once(f"gcc-4-function/{prefix.name}", make)))
