"""The repositories supplied to a workspace: the C++ toolchain, `@local_config_tf`, `@local_config_cuda` and stubs."""

import shlex
from pathlib import Path, PurePosixPath

from packaging.version import Version

from tffarm.disk.tar import Link
from tffarm_worker.bazel import compiler_wrapper
from tffarm_worker.bazel.installation import BINUTILS, Installation
from tffarm_worker.bazel.stub_rules import STUBS, exports, stub_files
from tffarm_worker.context.shell import Shell
from tffarm_worker.context.tools import BuildTools
from tffarm_worker.toolchain.driver.config import DriverConfig, cxx11_abi_define
from tffarm_worker.toolchain.installation import driver_files, install_driver

FOLDER = "farm"
"""The sandbox's folder that has a folder for each of the farm's repositories."""
SUPPLIED = ("tffarm", "local_config_tf", "local_config_cuda")
"""The repositories that replace any of the same name."""

_SOURCES = Path(__file__).with_name("supplied")


def supply_repositories(
    tools: BuildTools, shell: Shell, config: DriverConfig, bazel: Installation, tensorflow: str
) -> list[str]:
    """Put the repositories in the sandbox, and return the flags with which Bazel uses their toolchain."""
    written = [*_SOURCES.rglob("BUILD"), *_SOURCES.rglob("*.bzl")]
    files = {str(path.relative_to(_SOURCES)): path.read_text("utf-8") for path in written} | stub_files(bazel.major)
    programs = {name: str(bazel.binutil(name)) for name in BINUTILS} | dict.fromkeys(("gcc", "cpp"), "driver")
    programs |= dict.fromkeys(("c++filt", "dwp", "gcov", "llvm-cov", "llvm-profdata"), "/bin/false")
    includes = [str(tools.path(tools.folder.root))]
    if config.cuda and config.cuda.is_in_image:
        includes.append("/usr")
    cc_rules = "@rules_cc//cc:defs.bzl" if bazel.major >= 9 else None
    driver = driver_files(config, Path(compiler_wrapper.__file__))
    files |= {
        "tffarm/cc.bzl": exports(dict.fromkeys(("cc_library", "cc_toolchain"), cc_rules)),
        "tffarm/farm.bzl": _constants(
            HAS_CUDA=bool(config.cuda),
            GPU_ARCHITECTURES=list(config.cuda.architectures) if config.cuda else [],
            SYSTEM_INCLUDES=includes,
            TOOL_PATHS=programs,
        ),
        "tffarm/driver": install_driver(shell, driver, bazel.python, f'{shlex.quote(programs["nm"])} "$@"'),
        "local_config_tf/build_defs.bzl": _tensorflow_constants(config, Version(tensorflow)),
    }
    framework = config.libraries.framework
    names = ("libtensorflow_framework.so", PurePosixPath(framework).name)
    links = {f"local_config_tf/{name}": Link(framework) for name in names}
    shell.copy_into({**as_repositories(files | {f"{name}/WORKSPACE": "" for name in STUBS}), **links}, FOLDER)
    return [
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
        # Bazel 6 still has @bazel_tools//platforms, behind this flag.
        *(["--noincompatible_use_platforms_repo_for_constraints"] if bazel.major == 6 else []),
    ]


def as_repositories(files: dict[str, str]) -> dict[str, str]:
    """Add the empty files that make each top folder a repository, and each folder with a file a package."""
    files = {f"{path.partition('/')[0]}/WORKSPACE": "" for path in files} | files
    return {str(PurePosixPath(path).with_name("BUILD")): "" for path in files} | files


def _tensorflow_constants(config: DriverConfig, version: Version) -> str:
    """Return the constants that TensorFlow Addons and Recommenders Addons get from their `tf_configure`."""
    return _constants(
        D_GLIBCXX_USE_CXX11_ABI=f"-D{cxx11_abi_define(bool(config.abi.cxx11_abi))}",
        CPLUSPLUS_VERSION=f"-std=c++{config.abi.standard}",
        TF_CXX_STANDARD=f"c++{config.abi.standard}",
        DTF_VERSION_INTEGER=f"-DTF_VERSION_INTEGER={version.major}{version.minor:02}{min(version.micro, 9)}",
        FOR_TF_SERVING="0",
    )


def _constants(**values: object) -> str:
    return "".join(f"{name} = {value!r}\n" for name, value in values.items())
