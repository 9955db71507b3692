"""The repositories supplied to a workspace: the C++ toolchain, `@local_config_tf` and `@local_config_cuda`."""

from pathlib import Path, PurePosixPath

from tffarm.sources.tree import SourceTree
from tffarm_worker.bazel import compiler_wrapper
from tffarm_worker.bazel.installation import BINUTILS, Installation
from tffarm_worker.context.shell import SOURCES, Shell
from tffarm_worker.context.tools import BuildTools
from tffarm_worker.toolchain.driver.config import DriverConfig, cxx11_abi_define
from tffarm_worker.toolchain.installation import driver_files, install_driver

_SUPPLIED = Path(__file__).with_name("supplied")
_FOLDER = "farm"
_OVERRIDDEN = ("tffarm", "local_config_tf", "local_config_cuda")
_STUBS = ["bazel_skylib", "rules_cc", "rules_java", "rules_python"]


def supply_repositories(
    tools: BuildTools, shell: Shell, tree: SourceTree, config: DriverConfig, bazel: Installation
) -> list[str]:
    """Put the repositories in the sandbox, whose sources are there already, and return Bazel's flags to use them."""
    supplied = [*_SUPPLIED.rglob("BUILD"), *_SUPPLIED.rglob("*.bzl")]
    files = {f"{name}/WORKSPACE": "" for name in (*_OVERRIDDEN, *_STUBS)}
    files |= {str(path.relative_to(_SUPPLIED)): path.read_text("utf-8") for path in supplied}
    files = {str(PurePosixPath(name).with_name("BUILD")): "" for name in files} | files
    programs = {name: str(bazel.binutil(name)) for name in BINUTILS} | dict.fromkeys(("gcc", "cpp"), "driver")
    programs |= dict.fromkeys(("c++filt", "dwp", "gcov", "llvm-cov", "llvm-profdata"), "/bin/false")
    includes = [str(tools.path(tools.folder.root))]
    if config.cuda and config.cuda.is_in_image:
        includes.append("/usr")
    files |= {
        "tffarm/farm.bzl": _constants(HAS_CUDA=bool(config.cuda), SYSTEM_INCLUDES=includes, TOOL_PATHS=programs),
        "tffarm/driver": install_driver(shell, driver_files(config, Path(compiler_wrapper.__file__)), bazel.python),
        "local_config_tf/build_defs.bzl": _constants(
            D_GLIBCXX_USE_CXX11_ABI=f"-D{cxx11_abi_define(bool(config.abi.cxx11_abi))}",
            CPLUSPLUS_VERSION=f"c++{config.abi.standard}",
        ),
    }
    folder = shell.work / _FOLDER
    shell.copy_into({f"{_FOLDER}/{name}": text for name, text in files.items()} | _workspace_file(tree, folder))
    return [
        *(f"--override_repository={name}={folder / name}" for name in _OVERRIDDEN),
        *("--incompatible_enable_cc_toolchain_resolution", "--extra_toolchains=@tffarm//:toolchain"),
        *("--crosstool_top=@tffarm//:suite", "--host_crosstool_top=@tffarm//:suite"),
        "--repo_env=BAZEL_DO_NOT_DETECT_CPP_TOOLCHAIN=1",
        # Every test depends on this tool, which is a download.
        "--coverage_report_generator=@tffarm//:nothing",
        # A workspace's own libraries go into each output, which must run without them.
        *("--dynamic_mode=off", "--features=-supports_dynamic_linker"),
        "--force_pic",
        *(f"--define={name}={str(bool(config.cuda)).lower()}" for name in ("using_cuda", "using_cuda_nvcc")),
        "--define=using_cuda_clang=false",
    ]


def _constants(**values: object) -> str:
    return "".join(f"{name} = {value!r}\n" for name, value in values.items())


def _workspace_file(tree: SourceTree, folder: PurePosixPath) -> dict[str, str]:
    """Return the workspace's own WORKSPACE file, by its path, with a call that declares the stubs at its end."""
    name = "WORKSPACE.bazel" if tree.has_file("WORKSPACE.bazel") else "WORKSPACE"
    own = tree.read(name).decode("utf-8-sig", "replace") if tree.has_file(name) else ""
    ending = f'load("@tffarm//:workspace.bzl", "declare_stubs")\ndeclare_stubs({str(folder)!r}, {_STUBS!r})\n'
    return {f"{SOURCES}/{name}": f"{own}\n{ending}"}
