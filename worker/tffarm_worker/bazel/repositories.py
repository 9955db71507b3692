"""What the farm supplies to a workspace: the C++ toolchain, `@local_config_tf` and `@local_config_cuda`."""

import json
import shlex
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from tffarm.model.flags import Flag
from tffarm.sources.tree import SourceTree
from tffarm_worker.bazel.installation import BINUTILS, Installation
from tffarm_worker.context.build import BuildContext
from tffarm_worker.context.shell import SOURCES, Shell
from tffarm_worker.toolchain import libstdcxx
from tffarm_worker.toolchain.abi import stamp_flags
from tffarm_worker.toolchain.cuda import PRELUDE, CudaLibraries, cuda_run_path
from tffarm_worker.toolchain.flags import BREAKS_THE_ABI, apply_policy
from tffarm_worker.toolchain.ndebug import ndebug_flags
from tffarm_worker.toolchain.symbol_table import linkable_framework
from tffarm_worker.toolchain.toolchain import Toolchain

_SUPPLIED = Path(__file__).with_name("supplied")
_FOLDER = "farm"
_OVERRIDDEN = ("tffarm", "local_config_tf", "local_config_cuda")
_STAND_INS = ["bazel_skylib", "rules_cc", "rules_java", "rules_python"]
_STANDARDS = ("11", "14", "17", "20", "23", "1y", "1z", "2a", "2b")


def supply_repositories(
    context: BuildContext,
    shell: Shell,
    tree: SourceTree,
    toolchain: Toolchain,
    cuda: CudaLibraries,
    bazel: Installation,
) -> list[str]:
    """Put them in the sandbox, whose sources are there already, and return the flags that make Bazel use them."""
    files = {
        str(path.relative_to(_SUPPLIED)): path.read_text("utf-8")
        for path in _SUPPLIED.rglob("*")
        if path.is_file() and path.suffix != ".pyc"
    }
    files = {f"{name}/WORKSPACE": "" for name in (*_OVERRIDDEN, *_STAND_INS)} | files
    files = {str(PurePosixPath(name).with_name("BUILD")): "" for name in files} | files
    tools = {name: str(bazel.binutil(name)) for name in BINUTILS} | dict.fromkeys(("gcc", "cpp"), "driver")
    tools |= dict.fromkeys(("c++filt", "dwp", "gcov", "llvm-cov", "llvm-profdata"), "/bin/false")
    includes = [
        str(context.tools.path(context.tools.folder.root)),
        *["/usr/local"] * bool(toolchain.cuda and toolchain.cuda.plan.image),
    ]
    files |= {
        "tffarm/farm.bzl": _constants(HAS_CUDA=bool(toolchain.cuda), SYSTEM_INCLUDES=includes, TOOL_PATHS=tools),
        "tffarm/driver": f'#!/bin/sh\nexec {shlex.quote(str(bazel.python))} -IS -X utf8 "$0.py" "$@"\n',
        "tffarm/driver.json": json.dumps(_driver_settings(context, shell, toolchain, cuda)),
        "local_config_tf/build_defs.bzl": _constants(
            D_GLIBCXX_USE_CXX11_ABI=f"-D_GLIBCXX_USE_CXX11_ABI={bool(toolchain.abi.cxx11_abi):d}",
            CPLUSPLUS_VERSION=f"c++{toolchain.abi.standard}",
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
        *(f"--define={name}={str(bool(toolchain.cuda)).lower()}" for name in ("using_cuda", "using_cuda_nvcc")),
        "--define=using_cuda_clang=false",
    ]


def _constants(**values: object) -> str:
    return "".join(f"{name} = {value!r}\n" for name, value in values.items())


def _workspace_file(tree: SourceTree, folder: PurePosixPath) -> dict[str, str]:
    name = "WORKSPACE.bazel" if tree.has_file("WORKSPACE.bazel") else "WORKSPACE"
    own = tree.read(name).decode("utf-8-sig", "replace") if tree.has_file(name) else ""
    ending = f'load("@tffarm//:workspace.bzl", "stand_ins")\nstand_ins({str(folder)!r}, {_STAND_INS!r})\n'
    return {f"{SOURCES}/{name}": f"{own}\n{ending}"}


def _driver_settings(
    context: BuildContext, shell: Shell, toolchain: Toolchain, cuda: CudaLibraries
) -> dict[str, object]:
    release, abi = toolchain.release, toolchain.abi
    runtime = libstdcxx.prepare_libstdcxx(context, toolchain.clang, release)

    def paths(files: Sequence[Path]) -> list[str]:
        return [str(context.tools.path(file)) for file in files]

    everywhere = [word for folder in cuda.include_dirs for word in ("-isystem", str(folder))]
    everywhere += [
        f"-ffile-prefix-map={context.tools.path(context.tools.folder.root)}=tools",
        "-fdebug-compilation-dir=.",
    ]
    # These let tests and tools run in the sandbox. What leaves the sandbox loses them.
    run_path = [
        *paths([context.tools.packages("cpu/root") / "lib", release.package_dir]),
        *map(str, cuda_run_path(shell, cuda)),
    ]
    link_path = [*cuda.library_dirs, *([cuda.driver_stub.parent] if cuda.driver_stub else [])]
    return {
        "clang": [*toolchain.clang.compile, "-Qunused-arguments"],
        "nvcc": [*toolchain.cuda.nvcc, "--expt-relaxed-constexpr", "-include", PRELUDE] if toolchain.cuda else [],
        "plain_flags": ["-O2", "-fPIC", *(toolchain.cuda.flags if toolchain.cuda else []), *everywhere],
        "tensorflow_flags": [*ndebug_flags(context, release), *toolchain.c_flags, *everywhere],
        "cxx_flags": [*toolchain.cxx_flags, *toolchain.clang_flags],
        "standard": f"-std=c++{abi.standard}",
        "fitting_standards": [
            year
            for year in _STANDARDS
            if not apply_policy([Flag("compiler", "-std", f"c++{year}")], "c++", abi, []).warnings
        ],
        "breaking_flags": BREAKS_THE_ABI,
        "link": [
            *toolchain.clang.link,
            "-Wl,--disable-new-dtags,-z,noexecstack,--exclude-libs,libstdc++.a,--gc-sections",
            *(f"-Wl,-rpath,{folder}" for folder in run_path),
            *(f"-L{folder}" for folder in link_path),
        ],
        "cuda_libraries": ["-lcudadevrt", "-lcudart_static"] if toolchain.cuda else [],
        "old_libstdcxx": paths(runtime.old),
        "whole_libstdcxx": paths([runtime.whole]),
        "stateful": libstdcxx.STATEFUL.pattern,
        "tensorflow_libraries": [
            *paths([linkable_framework(context, release), release.runtime]),
            *stamp_flags(context, release),
        ],
        "system_libraries": ["-lm", "-lgcc_s", "-lpthread", "-ldl", "-lrt"],
    }
