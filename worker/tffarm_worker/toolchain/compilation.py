"""One file to compile: its flags, and its commands for clang or nvcc."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from tffarm.model.flags import words_of
from tffarm.sources.file_names import Language
from tffarm_worker.toolchain.cuda import PRELUDE
from tffarm_worker.toolchain.flags import UserFlags
from tffarm_worker.toolchain.toolchain import Toolchain


@dataclass(frozen=True, kw_only=True)
class Compilation:
    """Commands run in the sources' folder, so that messages and `__FILE__` name files as the user does."""

    toolchain: Toolchain
    source: str
    language: Language
    flags: UserFlags
    dependency_dirs: Sequence[PurePosixPath] = ()
    """Where the headers of the library's packages and CUDA libraries are."""
    ndebug_flags: Sequence[str] = ()
    """These keep NDEBUG for TensorFlow's headers, in a file that may undefine it."""
    path_flags: Sequence[str] = ()
    """These keep the sandbox's paths out of the object."""
    stem: str
    """Of its files in the work folder. Sources in different folders may have the same name."""
    is_relocatable: bool = False

    @property
    def object(self) -> str:
        return f"{self.stem}.o"

    @property
    def depfile(self) -> str:
        return f"{self.stem}.d"

    @property
    def argument(self) -> str:
        return f"./{self.source}" if self.source.startswith(("-", "@")) else self.source

    @property
    def is_cxx(self) -> bool:
        return self.language in ("c++", "cuda")

    @property
    def uses_nvcc(self) -> bool:
        return self.language == "cuda" and bool(self.toolchain.cuda and self.toolchain.cuda.plan.compiler == "nvcc")

    @property
    def own_flags(self) -> list[str]:
        """The user's. The top of the sources is searched last, where it can hide no other header."""
        dependencies = [word for folder in self.dependency_dirs for word in ("-isystem", str(folder))]
        return [*words_of(self.flags.host), *dependencies, "-idirafter", "."]

    @property
    def clang(self) -> list[str]:
        """The compiler and the farm's flags."""
        toolchain = self.toolchain
        cxx = [*toolchain.cxx_flags, *toolchain.clang_flags, f"-std={self.flags.standard}"] if self.is_cxx else []
        quiet = ["-Qunused-arguments", "-fno-color-diagnostics"]
        return [*toolchain.clang.compile, *quiet, *self.ndebug_flags, *toolchain.c_flags, *cxx]

    @property
    def passes(self) -> list[list[str]]:
        """The flags of each pass that clang makes over the file. CUDA has one for each GPU, and then the host's."""
        cuda = self.toolchain.cuda
        if self.language != "cuda" or not cuda:
            return [["-x", self.language]]
        # Static device variables are matched between the passes by an id, which is otherwise each command's hash.
        both = ["-x", "cuda", f"--cuda-path={cuda.home}", "-Wno-unknown-cuda-version", "-cuid=tffarm"]
        devices = [[*both, "--cuda-device-only", f"--cuda-gpu-arch={sm}"] for sm in cuda.device_passes]
        return [*devices, [*both, "--cuda-host-only"]]

    @property
    def lists_dependencies(self) -> bool:
        """The assembler does not, and an old nvcc cannot while it compiles."""
        if self.uses_nvcc:
            return bool(self.toolchain.cuda and self.toolchain.cuda.host_is_clang)
        return self.is_cxx or self.language == "c"

    def clang_command(self, pass_index: int, more_flags: Sequence[str], output: str, depfile: str) -> list[str]:
        return [
            *(*self.clang, *self.own_flags, *self.path_flags, *self.passes[pass_index], *more_flags),
            *("-MD", "-MF", depfile, self.argument, "-o", output),
        ]

    def nvcc_files(self, sources: PurePosixPath) -> dict[str, str]:
        """nvcc hands its arguments to a shell, and splits them at commas. So names and defines go in files."""
        toolchain = self.toolchain
        assert toolchain.cuda
        host = [*self.ndebug_flags, *toolchain.c_flags, *toolchain.cxx_flags, *self.own_flags]
        if toolchain.cuda.host_is_clang:
            host = [
                *toolchain.clang.target_flags,
                "-Qunused-arguments",
                *toolchain.clang_flags,
                *host,
                *self.path_flags,
            ]
        path = sources / self.source
        return {
            f"{self.stem}.flags": response_file(host),
            f"{self.stem}.cu": f"#include <{PRELUDE}>\n#include "
            + (f"<{path}>\n" if '"' in self.source else f'"{path}"\n'),
        }

    def nvcc_command(self, threads: int, *, dry_run: bool = False) -> list[str]:
        cuda = self.toolchain.cuda
        assert cuda
        # nvcc has compiled architectures in parallel since 11.2.
        parallel = [f"--threads={threads}"] * cuda.host_is_clang
        mode = ["--dryrun"] if dry_run else ["-MD", "-MF", f"../{self.depfile}"] * self.lists_dependencies
        return [
            *(*cuda.nvcc, *parallel, f"-std={self.flags.standard}", "--expt-relaxed-constexpr"),
            *(*words_of(self.flags.nvcc), *["-rdc=true"] * self.is_relocatable, f"-Xcompiler=@../{self.stem}.flags"),
            *(*mode, "-c", f"../{self.stem}.cu", "-o", f"../{self.object}"),
        ]


def response_file(words: Sequence[str]) -> str:
    return "".join('"' + word.replace("\\", "\\\\").replace('"', '\\"') + '"\n' for word in words)
