"""Running TensorFlow's configure.py, with every answer given in its environment."""

import re
import shlex
from dataclasses import dataclass
from pathlib import PurePosixPath

from packaging.version import Version

from tffarm.disk.tar import Link
from tffarm.farm.planning.from_source import FromSourceJob, SourceCuda
from tffarm.platforms import Platform
from tffarm.results import FailureKind
from tffarm.targets.cuda import ptx_architecture
from tffarm_worker.bazel.installation import Installation
from tffarm_worker.context.build import BuildContext
from tffarm_worker.context.failures import failed
from tffarm_worker.context.shell import SOURCES, Shell
from tffarm_worker.context.tools import BuildTools
from tffarm_worker.toolchain.clang import prepare_clang, prepare_target_libraries
from tffarm_worker.toolchain.driver.config import cxx11_abi_define, virtual_architecture

_DECLINED = ("TF_NEED_ROCM", "TF_NEED_TENSORRT", "TF_DOWNLOAD_CLANG", "TF_SET_ANDROID_WORKSPACE", "TF_CONFIGURE_IOS")

# conda spreads a toolkit over two trees. TensorFlow and clang expect NVIDIA's one.
_JOIN_TOOLKIT = """mkdir -p "$1/include" "$1/lib64" && cd "$1" &&
cp -rsL "$0/bin" "$0/nvvm" . && cp -rsL "$0"/targets/x86_64-linux/include/. include &&
cp -rsL "$0"/targets/x86_64-linux/lib/. lib64 &&
cp -sf "$0"/include/cudnn* include && cp -sf "$0"/lib/libcudnn* lib64"""


@dataclass(frozen=True)
class Configuration:
    flags: list[str]
    environment: dict[str, str]


def configure(context: BuildContext, shell: Shell, job: FromSourceJob, bazel: Installation) -> Configuration:
    """Run configure.py on the source in the sandbox, and return what Bazel needs to build it."""
    tools, target = context.tools, context.plan.target
    clang = _install_compiler(tools, shell, target.platform, job.clang)
    environment = {
        **dict.fromkeys(_DECLINED, "0"),
        **dict.fromkeys(("CC", "CLANG_COMPILER_PATH", "CLANG_CUDA_COMPILER_PATH"), str(clang)),
        **dict.fromkeys(("TF_PYTHON_VERSION", "HERMETIC_PYTHON_VERSION"), "3.11"),
        "PATH": f"{clang.parent}:{bazel.search_path}",
        "PYTHON_BIN_PATH": str(bazel.python),
        "USE_DEFAULT_PYTHON_LIB_PATH": "1",
        # An empty answer would count as none.
        "CC_OPT_FLAGS": " ".join(job.cpu_flags) or "-march=x86-64",
        "TF_NEED_CLANG": "1",
        "TF_NEED_CUDA": "1" if job.cuda else "0",
        **(_cuda_environment(tools, shell, job.cuda, target.gpu_architectures) if job.cuda else {}),
    }
    outcome = shell.run([bazel.python, "configure.py"], cwd=SOURCES, env=environment)
    if not outcome.succeeded:
        raise failed(FailureKind.COMPILE, "TensorFlow's configure.py failed.", outcome.output)
    shell.run(["cat", ".tf_configure.bazelrc"], cwd=SOURCES)

    bazelrc = context.scratch / "bazelrc"
    shell.copy_out({f"{SOURCES}/.bazelrc": bazelrc})
    defined = re.findall(r"^(?:build|common):(\w+)", bazelrc.read_text("utf-8", "replace"), re.MULTILINE)
    configs = ["opt", *(name for name in job.optional_configs if name in defined), *job.configs]
    abi = f"-D{cxx11_abi_define(job.cxx11_abi)}"
    flags = [
        "--noenable_bzlmod",
        *(f"--config={name}" for name in configs),
        *(f"--repo_env={name}={value}" for name, value in job.environment.items()),
        *(f"--cxxopt={abi}", f"--host_cxxopt={abi}"),
        # The releases' copy of upb does this, which clang 16 made an error under -pedantic.
        *("--copt=-Wno-gnu-offsetof-extensions", "--host_copt=-Wno-gnu-offsetof-extensions"),
    ]
    if Version(bazel.version).major >= 7:
        # install_headers is a genrule whose output is a folder.
        flags.append("--noincompatible_disallow_unsound_directory_outputs")
    return Configuration(flags, environment)


def _install_compiler(tools: BuildTools, shell: Shell, platform: Platform, clang_set: str) -> PurePosixPath:
    """Write a script that runs the release's own clang with the pinned C and C++ libraries, and return its path.

    It is not the compiler driver, whose flags and link line are for code that uses a finished TensorFlow.
    """
    farm = prepare_clang(tools, platform)
    program = tools.path(next(tools.packages(clang_set).glob("bin/clang-[0-9][0-9]")))
    runtime = tools.path(tools.packages("cpu/root")) / "lib"
    # Left to itself, clang finds only the static libstdc++, and each library would get a copy of its own.
    shared = next(
        path for path in sorted(prepare_target_libraries(tools, platform).rglob("libstdc++.so")) if path.exists()
    )
    # The run path is for the build's own tools. What leaves the sandbox loses it.
    words = [str(program), *farm.link[1:], f"-L{tools.path(shared.parent)}", f"-Wl,-rpath,{runtime}"]
    shell.copy_into(
        {"compiler/clang": f'#!/bin/sh\nexec {shlex.join(words)} "$@"\n', "compiler/ld.lld": Link(farm.linker)}
    )
    return shell.work / "compiler/clang"


def _cuda_environment(tools: BuildTools, shell: Shell, cuda: SourceCuda, architectures: list[str]) -> dict[str, str]:
    """Return the variables that answer configure.py's questions about CUDA."""
    # To TensorFlow, compute_90 means both machine code and PTX.
    ptx = ptx_architecture(architectures)
    capabilities = ",".join([*(sm for sm in architectures if sm != ptx), virtual_architecture(ptx)])
    if cuda.packages is None:
        return {
            "TF_CUDA_CLANG": "1",
            "HERMETIC_CUDA_VERSION": cuda.version,
            "HERMETIC_CUDNN_VERSION": cuda.cudnn,
            "HERMETIC_CUDA_COMPUTE_CAPABILITIES": capabilities,
        }
    toolkit = shell.work / "cuda"
    # find_cuda_config.py lists the loader's cache even when it is told where CUDA is. A sandbox has no such cache.
    shell.copy_into({"compiler/ldconfig": "#!/bin/sh\n"})
    shell.run_checked(["sh", "-c", _JOIN_TOOLKIT, tools.path(tools.packages(cuda.packages)), toolkit])
    return {
        "TF_CUDA_CLANG": "1",
        "TF_CUDA_PATHS": str(toolkit),
        "TF_CUDA_VERSION": cuda.version,
        "TF_CUDNN_VERSION": cuda.cudnn.partition(".")[0],
        "TF_CUDA_COMPUTE_CAPABILITIES": capabilities,
    }
