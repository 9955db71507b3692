"""The commands that compile one file with clang, gcc or nvcc."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tffarm.model.flags import words_of
from tffarm.sources.file_names import Language
from tffarm_worker.toolchain.driver.config import (
    CUDA_DEFINE,
    TENSORFLOW_DEFINES,
    Cuda,
    DriverConfig,
    virtual_architecture,
)
from tffarm_worker.toolchain.driver.policy import CompileFlags

NVCC_PRELUDE = "tffarm_prelude.h"
"""The header that nvcc must read before any source."""
RELATIVE_DEBUG_INFO = "-fdebug-compilation-dir=."
"""The path flag that keeps the driver's own working folder out of an object, with either compiler."""

_NEEDS_LOCKSTEP = re.compile(r"""identifier "__shfl(_up|_down|_xor)?" is undefined|'(shfl|vote)' without '\.sync'""")

# Op projects are written for gcc, which lets these pass.
_LIKE_GCC = (
    "-Wno-c++11-narrowing",
    "-Wno-register",
    "-Wno-reserved-user-defined-literal",
    # gcc lets this pass before C++17, which TensorFlow forces on projects that never asked for it.
    "-Wno-dynamic-exception-spec",
    "-Wno-enum-constexpr-conversion",
    "-Wno-vla-cxx-extension",
    "-Wno-unknown-warning-option",
)
# The loader merges gcc's unique symbols across all libraries, so two ops would share the statics of inline functions.
_LIKE_CLANG = ("-fno-gnu-unique",)


@dataclass(frozen=True, kw_only=True)
class Compiler:
    """The compiler and the flags for one file. The caller names the input and the outputs."""

    config: DriverConfig
    language: Language
    flags: CompileFlags
    path_flags: Sequence[str] = ()
    """The flags that keep the work folder's path out of the object."""
    is_relocatable: bool = False
    """Whether its device code is linked with that of other files."""

    @property
    def is_cxx(self) -> bool:
        return self.language in ("c++", "cuda")

    @property
    def uses_nvcc(self) -> bool:
        return self.language == "cuda" and self.cuda.compiler == "nvcc"

    @property
    def uses_gcc(self) -> bool:
        return not self.cuda.host_is_clang if self.uses_nvcc else bool(self.config.gcc)

    @property
    def lists_dependencies(self) -> bool:
        """Whether -MD lists all that it reads. The assembler does not, nor an old nvcc while it compiles."""
        return self.cuda.is_recent if self.uses_nvcc else self.is_cxx or self.language == "c"

    @property
    def cuda(self) -> Cuda:
        """The toolkit, which a build with a CUDA file always has."""
        assert self.config.cuda
        return self.config.cuda

    @property
    def host(self) -> list[str]:
        """Clang or gcc with the farm's flags, which the user's then follow."""
        config = self.config
        if config.gcc:
            words, cxx_flags = [config.gcc.program, "-fdiagnostics-color=never"], self._gcc_cxx_flags
        else:
            words = [*config.clang.compile, "-Qunused-arguments", "-fno-color-diagnostics"]
            cxx_flags = self._clang_cxx_flags
        words += self._common_flags
        if self.is_cxx:
            words += [*_each("-D", config.abi.cxx_defines), *cxx_flags, f"-std={self.flags.standard}"]
        return words

    @property
    def user_flags(self) -> list[str]:
        """The user's flags, and the folders of the user's dependencies."""
        folders = [*_pairs("-isystem", self.config.include_dirs), *_pairs("-idirafter", self.config.last_include_dirs)]
        return [*words_of(self.flags.host), *folders]

    @property
    def passes(self) -> list[list[str]]:
        """The flags of each of the compiler's passes over the file. CUDA has one for each GPU, and then the host's."""
        if self.language != "cuda":
            return [["-x", self.language]]
        # Static device variables are matched between the passes by an id, which is otherwise each command's hash.
        both = ["-x", "cuda", f"--cuda-path={self.cuda.home}", "-Wno-unknown-cuda-version", "-cuid=tffarm"]
        devices = [[*both, "--cuda-device-only", f"--cuda-gpu-arch={sm}"] for sm in self.cuda.device_passes]
        return [*devices, [*both, "--cuda-host-only"]]

    def command(self, arguments: Sequence[str], pass_index: int = 0) -> list[str]:
        """Return the command for one pass of clang or gcc. `arguments` name the input and the outputs."""
        return [*self.host, *self.user_flags, *self._all_path_flags, *self.passes[pass_index], *arguments]

    @property
    def nvcc_host_flags(self) -> list[str]:
        """The flags for nvcc's host compiler, which also preprocesses the file for each GPU."""
        words = [*self._common_flags, *_each("-D", self.config.abi.cxx_defines), *self.user_flags]
        if not self.cuda.is_recent:
            repairs = ["-isystem", self.cuda.gcc_4_function_dir] if self.cuda.gcc_4_function_dir else []
            return [*_LIKE_CLANG, *repairs, *words]
        for_clang = [*self.config.clang.target_flags, "-Qunused-arguments", *self._clang_cxx_flags]
        return [*(for_clang if self.cuda.host_is_clang else self._gcc_cxx_flags), *words, *self._all_path_flags]

    def nvcc_command(self, host_flags_file: str, arguments: Sequence[str], threads: int = 1) -> list[str]:
        """Return nvcc's command. `arguments` name the input and the outputs.

        nvcc hands its arguments to a shell, and splits them at commas. So `nvcc_host_flags` go in a response file.
        """
        words = nvcc(self.cuda)
        if self.cuda.release >= (11, 2):
            words.append(f"--threads={threads}")
        if self.cuda.release[0] in (10, 11):
            # Eigen's headers draw hundreds of these for each GPU.
            words.append("-Xcudafe=--diag_suppress=esa_on_defaulted_function_ignored")
        words += [f"-std={self.flags.standard}", "--expt-relaxed-constexpr", *words_of(self.flags.nvcc)]
        if self.is_relocatable:
            words.append("-rdc=true")
        return [*words, f"-Xcompiler=@{host_flags_file}", *arguments]

    def in_lockstep(self, errors: str) -> "Compiler | None":
        """Return the compiler to try next, if nvcc's errors are about warp functions that take no mask of threads.

        From sm_70 the threads of a warp run apart, and no mask is right for all code. Pascal's PTX keeps the old
        meaning on every GPU, but CUDA 13 cannot compile it.
        """
        if not (self.uses_nvcc and _NEEDS_LOCKSTEP.search(errors)) or self.cuda.release[0] >= 13:
            return None
        return replace(self, config=replace(self.config, cuda=replace(self.cuda, runs_warps_in_lockstep=True)))

    @property
    def _common_flags(self) -> list[str]:
        """The farm's flags for any compiler and language."""
        config = self.config
        cuda = [f"-D{CUDA_DEFINE}", *config.cuda.header_flags] if config.cuda else []
        fallbacks = _pairs("-idirafter", config.fallback_include_dirs)
        if not self.flags.uses_tensorflow:
            return ["-O2", "-fPIC", *cuda, *fallbacks]
        wrappers = ["-isystem", config.ndebug_dir] if config.ndebug_dir else []
        has_sanitizer = config.sanitizer_include_dirs and any(flag.name == "-fsanitize" for flag in self.flags.host)
        headers = _pairs("-isystem", config.sanitizer_include_dirs if has_sanitizer else config.tensorflow_include_dirs)
        return [*wrappers, "-O2", "-fPIC", *_each("-D", TENSORFLOW_DEFINES), *cuda, *headers, *fallbacks]

    @property
    def _clang_cxx_flags(self) -> list[str]:
        """The flags that make clang accept and emit the same C++ as TensorFlow's compiler."""
        words = list(_LIKE_GCC)
        if not self.config.abi.mangles_as_clang_18:
            words.append("-fclang-abi-compat=17")
        return [*words, *self._library_repairs]

    @property
    def _gcc_cxx_flags(self) -> list[str]:
        return [*_LIKE_CLANG, *self._library_repairs]

    @property
    def _library_repairs(self) -> list[str]:
        return ["-isystem", self.config.gcc_4_function_dir] if self.config.gcc_4_function_dir else []

    @property
    def _all_path_flags(self) -> list[str]:
        words = [*self.config.path_flags, *self.path_flags]
        if not self.config.gcc:
            return words
        # gcc cannot be told its working folder's name, only how to rewrite it.
        return [f"-fdebug-prefix-map={_working_folder()}=." if word == RELATIVE_DEBUG_INFO else word for word in words]


def nvcc(cuda: Cuda) -> list[str]:
    """Return nvcc with its host compiler and the GPUs, which compiling and linking device code both need."""
    words = [f"{cuda.programs}/nvcc", "-ccbin", cuda.host_compiler]
    if cuda.host_is_clang:
        # Only clang 18 mangles as TensorFlow does, so it is used even where nvcc lists only older versions.
        words.append("-allow-unsupported-compiler")
    if cuda.is_recent:
        # This keeps the process id, in a temporary file's name, out of the object.
        words.append("--objdir-as-tempdir")

    def virtual(architecture: str) -> str:
        is_after_pascal = int(re.sub(r"\D", "", architecture)) >= 70
        return "compute_60" if cuda.runs_warps_in_lockstep and is_after_pascal else virtual_architecture(architecture)

    words += [f"-gencode=arch={virtual(sm)},code={sm}" for sm in cuda.architectures]
    ptx = virtual(cuda.ptx)
    return [*words, f"-gencode=arch={ptx},code={ptx}", "-Wno-deprecated-gpu-targets"]


def response_file(words: Sequence[str]) -> str:
    """Return the text of an `@file` that holds these words."""
    return "".join('"' + word.replace("\\", "\\\\").replace('"', '\\"') + '"\n' for word in words)


def _working_folder() -> str:
    """Return this process's folder as gcc would name it, which is by `PWD` if that leads there."""
    named = os.environ.get("PWD", "")
    return named if named.startswith("/") and Path(named).resolve() == Path.cwd() else str(Path.cwd())


def _each(option: str, values: Iterable[str]) -> list[str]:
    return [option + value for value in values]


def _pairs(option: str, values: Iterable[str]) -> list[str]:
    return [word for value in values for word in (option, value)]
