"""What the driver knows about one target. Every path is the sandbox's."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Literal, Self

from tffarm.platforms import Platform

NDEBUG = "NDEBUG"
EIGEN_ALIGNMENT = "EIGEN_MAX_ALIGN_BYTES"
CXX11_ABI = "_GLIBCXX_USE_CXX11_ABI"
GOOGLE_CUDA = "GOOGLE_CUDA"

TENSORFLOW_DEFINES = (NDEBUG, f"{EIGEN_ALIGNMENT}=64")
"""TensorFlow was built with these, and some of its classes have another layout without them."""
CUDA_DEFINE = f"{GOOGLE_CUDA}=1"
"""Sources enable their GPU kernels by this."""

_FIRST_RECENT_CUDA = 12


def cxx11_abi_define(is_on: bool) -> str:
    return f"{CXX11_ABI}={is_on:d}"


def virtual_architecture(architecture: str) -> str:
    """Return the name of a GPU's PTX, such as compute_80 for sm_80."""
    return architecture.replace("sm_", "compute_")


@dataclass(frozen=True, kw_only=True)
class Abi:
    """How a TensorFlow release was compiled."""

    standard: int
    cxx11_abi: bool | None
    """None where the C++ library is not GNU's."""
    mangles_as_clang_18: bool
    has_gcc_4_functions: bool
    """Before gcc 5, `std::function` passed arguments to its target by value."""

    @property
    def cxx_defines(self) -> list[str]:
        """The defines for all C++ in the process, whether or not it includes TensorFlow's headers."""
        return [] if self.cxx11_abi is None else [cxx11_abi_define(self.cxx11_abi)]


@dataclass(frozen=True, kw_only=True)
class Clang:
    """The pinned clang and lld, set up for one platform."""

    platform: Platform
    program: str
    target_flags: Sequence[str]
    linker: str

    @property
    def compile(self) -> list[str]:
        return [self.program, *self.target_flags]

    @property
    def link(self) -> list[str]:
        return [*self.compile, "-Qunused-arguments", "-fuse-ld=lld", f"--ld-path={self.linker}"]


@dataclass(frozen=True, kw_only=True)
class Gcc:
    """The pinned gcc. It only compiles: a link by conda's gcc would record the worker's folders as a run path."""

    program: str
    bridge: str | None
    """The object that defines gcc's names for the templates that TensorFlow exports under clang 18's."""


@dataclass(frozen=True, kw_only=True)
class Cuda:
    """A CUDA toolkit, and the GPUs to compile for."""

    version: str
    is_in_image: bool
    """Whether the toolkit is in the sandbox's image, and not in conda packages."""
    compiler: Literal["nvcc", "clang"]
    architectures: Sequence[str]
    ptx: str
    """The architecture whose PTX is kept for later GPUs."""
    programs: str
    home: str
    """The folder with include/ and nvvm/."""
    library_dir: str
    header_flags: Sequence[str]
    """The flags that find the toolkit's headers and their repairs, for every file of a CUDA build."""
    host_compiler: str
    host_is_clang: bool
    gcc_4_function_dir: str | None = None
    """As the driver's own, for a host compiler that has another C++ library."""
    runs_warps_in_lockstep: bool = False
    """Whether nvcc compiles for every GPU from Pascal's PTX, in which the threads of a warp run together."""

    @property
    def release(self) -> tuple[int, ...]:
        return tuple(map(int, self.version.split(".")))

    @property
    def is_recent(self) -> bool:
        """Whether its nvcc lists dependencies while it compiles, and has a host compiler that rewrites paths."""
        return self.release[0] >= _FIRST_RECENT_CUDA

    @property
    def device_passes(self) -> list[str]:
        """The architectures that a file is compiled for, to machine code or only to PTX."""
        return list(dict.fromkeys([*self.architectures, self.ptx]))


@dataclass(frozen=True, kw_only=True)
class Libraries:
    """The libraries that end a link line."""

    old_cxx: Sequence[str]
    """The C++ library as old as TensorFlow's, with the static one for what is newer."""
    whole_cxx: Sequence[str]
    """The compiler's own C++ library."""
    framework: str
    runtime: str
    """The library with TensorFlow's C API and kernels."""
    dependencies: Sequence[str] = ()
    """The shared protobuf and Abseil of a TensorFlow that does not have them built in."""
    stamp_flags: Sequence[str]
    """The flags that record, in the output, which build of TensorFlow it is for."""


@dataclass(frozen=True, kw_only=True)
class Caches:
    """What the driver needs to know to use precompiled headers and cached objects."""

    fixed_dirs: Sequence[str]
    """The folders that no build can change, each with a slash at its end. The first is the tools folder."""
    header_prefix: str
    """The start of the path of each precompiled header's folder."""
    work: str = ""
    """The sandbox's work folder, with a slash at its end."""
    socket: str | None = None
    """Where the driver, as a program, reaches the worker. Without it, that program uses no cache."""


@dataclass(frozen=True, kw_only=True)
class DriverConfig:
    """The compilers and the TensorFlow of one target, and what a build adds to them."""

    clang: Clang
    gcc: Gcc | None = None
    """If set, it compiles in place of clang. Clang and lld still link."""
    cuda: Cuda | None
    abi: Abi
    libraries: Libraries
    caches: Caches
    tensorflow_include_dirs: Sequence[str]
    sanitizer_include_dirs: Sequence[str] = ()
    """What replaces `tensorflow_include_dirs` for a file that is compiled with a sanitizer."""
    path_flags: Sequence[str]
    """The flags that keep the tools folder's path out of `__FILE__` and of debugging information."""
    gcc_4_function_dir: str | None = None
    """The folder with a `std::function` like gcc 4's, if TensorFlow has that one."""
    ndebug_dir: str | None = None
    """The folder of wrappers that keep NDEBUG for TensorFlow's headers, if a file may undefine it."""
    fallback_include_dirs: Sequence[str] = ()
    """The folders with headers that the release lacks. They are searched after those of packages."""
    include_dirs: Sequence[str] = ()
    """Where the headers of packages and CUDA libraries are."""
    last_include_dirs: Sequence[str] = ()
    """The folders that are searched after all others, where they can hide no header."""
    library_dirs: Sequence[str] = ()
    run_path: Sequence[str] = ()
    """Where a program that runs during the build finds its libraries."""
    has_libomp: bool = False
    """Whether the build links LLVM's OpenMP runtime."""
    nasm: str | None = None
    """The assembler of `.asm` files, if the build has one."""

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> Self:
        fields = json.loads(text)
        fields["clang"]["platform"] = Platform(fields["clang"]["platform"])
        parts = {"clang": Clang, "gcc": Gcc, "cuda": Cuda, "abi": Abi, "libraries": Libraries, "caches": Caches}
        for name, part in parts.items():
            if fields[name] is not None:
                fields[name] = part(**fields[name])
        return cls(**fields)
