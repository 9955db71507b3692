"""The flag policy: which of a user's flags are kept, which are dropped as redundant, and which are overridden."""

import posixpath
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from tffarm.model.flags import INCLUDE_FLAGS, Flag, Supplied, library_name, sanitizer_runtimes, supplied_library
from tffarm.sources.file_names import Language
from tffarm_worker.toolchain.driver.config import (
    CUDA_DEFINE,
    CXX11_ABI,
    EIGEN_ALIGNMENT,
    GOOGLE_CUDA,
    NDEBUG,
    TENSORFLOW_DEFINES,
    Abi,
    DriverConfig,
    cxx11_abi_define,
)

WITHOUT_NDEBUG = Flag("compiler", "-U", NDEBUG)

OUTPUT_FLAGS = ("-o", "-E", "-S", "-fsyntax-only", "-M", "-MM", "-MD", "-MMD", "-MF", "-MT", "-MQ", "-MP")
"""These say what a compiler writes, and where. They belong to whoever calls the driver: the worker, or a build tool."""


def _by_flag(reasons: Mapping[str, Sequence[str]]) -> dict[str, str]:
    return {name: reason for reason, names in reasons.items() for name in names}


# The driver does these by itself. Its caller has acted on -x and on relocatable device code.
_REDUNDANT = re.compile(
    r"-(c|shared|fPIC|fpic|x.+|dc|rdc=.*|fno-gnu-unique|-?expt-relaxed-constexpr|cudart=static|shared-liba?san)"
)
# A sanitizer's report names files and lines only with the first, and the callers of an allocation only with the second.
_FOR_REPORTS = (Flag("compiler", "-g"), Flag("compiler", "-fno-omit-frame-pointer"))
_STATIC_SANITIZERS = ("-static-libsan", "-static-libasan", "-static-libubsan")
_ONE_SANITIZER_RUNTIME = "a process must have only one runtime of a sanitizer, so the farm links the shared one"
_ABOUT_SANITIZERS = re.compile(r"-f(no-)?sanitize.*|-shared-liba?san")

_OVERRIDDEN_EVERYWHERE = _by_flag(
    {
        "the farm chooses the compiler and C++ library that match TensorFlow's": (
            *("-ccbin", "-fabi-version", "-fclang-abi-compat", "-stdlib"),
        ),
        _ONE_SANITIZER_RUNTIME: _STATIC_SANITIZERS,
        "a shared library needs -fPIC": ("-fno-pic", "-fno-PIC", "-fpie", "-fPIE"),
        "the farm chooses what each compiler writes, and where": (
            *OUTPUT_FLAGS,
            *("-odir", "-ptx", "-cubin", "-fatbin", "-cuda", "-lib", "-link", "-dlink", "-t"),
        ),
        "the farm links the device code and CUDA's static runtime itself": ("-lto", "-dlto", "-Xnvlink", "-cudart"),
    }
)
_SHARES_RUNTIMES = "the farm links a shared library, with the C and C++ runtimes that TensorFlow uses"
_OVERRIDDEN_IN_AN_OPS_LINK = dict.fromkeys(
    ("-static", "-static-libstdc++", "-nostdlib", "-nostdlib++", "-nodefaultlibs", "-nostartfiles"), _SHARES_RUNTIMES
)
# With most of these, code that includes TensorFlow's headers links, loads and then misbehaves.
_OVERRIDDEN_WITH_TENSORFLOW = _OVERRIDDEN_IN_AN_OPS_LINK | _by_flag(
    {
        "TensorFlow tells resources and variants apart by their run-time type": ("-fno-rtti",),
        "it changes the layout of types that TensorFlow shares": (
            *("-fshort-enums", "-fshort-wchar", "-fpack-struct", "-mms-bitfields", "-m32", "-mx32"),
            *("-mlong-double-64", "-mlong-double-128", "-D_GLIBCXX_DEBUG"),
        ),
        "TensorFlow aligns tensors to 64 bytes": (f"-D{EIGEN_ALIGNMENT}", f"-U{EIGEN_ALIGNMENT}"),
        f"`cuda` in the request decides {GOOGLE_CUDA}": (f"-D{GOOGLE_CUDA}",),
    }
)
_SYSTEM_HEADERS = ("/usr/include", "/usr/include/x86_64-linux-gnu")
_ARCHITECTURE_FLAGS = ("-gencode", "-arch", "-code", "--cuda-gpu-arch", "--offload-arch")
_CXX_STANDARD = re.compile(r"(c|gnu)\+\+(\w+)")
_STANDARD_ALIASES = {"98": 3, "03": 3, "0x": 11, "1y": 14, "1z": 17, "2a": 20, "2b": 23, "2c": 26}


@dataclass(frozen=True)
class Override:
    """A flag that is left out because it contradicts the farm's choice."""

    flag: Flag
    reason: str

    def __str__(self) -> str:
        return f"{self.flag} was overridden: {self.reason}."


@dataclass(kw_only=True)
class CompileFlags:
    """The user's flags for one file, after the policy."""

    standard: str
    """The C++ standard, as `-std` spells it."""
    uses_tensorflow: bool
    host: list[Flag] = field(default_factory=list)
    nvcc: list[Flag] = field(default_factory=list)
    overrides: list[Override] = field(default_factory=list)


@dataclass(kw_only=True)
class LinkFlags:
    """The user's flags and inputs for one link, after the policy."""

    is_shared: bool
    uses_tensorflow: bool
    kept: list[Flag] = field(default_factory=list)
    overrides: list[Override] = field(default_factory=list)


def compile_flags(
    flags: Iterable[Flag], language: Language, config: DriverConfig, *, uses_tensorflow: bool = True
) -> CompileFlags:
    """Apply the policy to one file's flags. A file that includes none of TensorFlow's headers may keep more of them."""
    result = CompileFlags(standard=f"c++{config.abi.standard}", uses_tensorflow=uses_tensorflow)
    for flag in flags:
        if uses_tensorflow and _subject(flag) == f"-D{NDEBUG}":
            result.host = [earlier for earlier in result.host if earlier != WITHOUT_NDEBUG]
        elif flag.tool == "linker" or _is_redundant(flag, config, uses_tensorflow):
            continue
        elif flag.name == "-std":
            _choose_standard(result, flag, language, config.abi)
        elif reason := _reason_to_override(flag, config, uses_tensorflow):
            result.overrides.append(Override(flag, reason))
        elif flag.name == "-fopenmp" and config.has_libomp:
            # Given `=libgomp`, clang would ignore every pragma.
            result.host.append(Flag("compiler", "-fopenmp"))
        elif flag.tool == "nvcc":
            result.nvcc.append(flag)
        else:
            result.host.append(flag)
    if sanitizer_runtimes(result.host):
        result.host[:0] = _FOR_REPORTS
    return result


def link_flags(flags: Sequence[Flag]) -> LinkFlags:
    """Apply the policy to a link's command line. The libraries that the driver puts last are taken out of it."""
    result = LinkFlags(
        is_shared=Flag("compiler", "-shared") in flags,
        uses_tensorflow=Supplied.TENSORFLOW in map(_supplied, flags),
    )
    is_op = result.is_shared and result.uses_tensorflow
    # Given -fsanitize, clang would link its own runtimes. AddressSanitizer's must be a program's first library.
    result.kept += [Flag("linker", "-l", name) for name in sanitizer_runtimes(flags)]
    for flag in flags:
        if _ABOUT_SANITIZERS.fullmatch(flag.name):
            continue
        supplied = _supplied(flag)
        # A runtime that is named by its file is the project's own, such as a prebuilt -l:libcudart.so.12.
        is_own_runtime = supplied is Supplied.RUNTIME and str(flag).startswith("-l:")
        if supplied in (Supplied.TENSORFLOW, Supplied.RUNTIME) and not is_own_runtime:
            continue
        is_static_runtime = is_own_runtime and str(flag).endswith(".a")
        if is_op and (is_static_runtime or flag.name in _OVERRIDDEN_IN_AN_OPS_LINK):
            result.overrides.append(Override(flag, _SHARES_RUNTIMES))
        elif flag.name in _STATIC_SANITIZERS:
            result.overrides.append(Override(flag, _ONE_SANITIZER_RUNTIME))
        else:
            result.kept.append(flag)
    return result


def _supplied(flag: Flag) -> Supplied | None:
    return supplied_library(library_name(flag))


def _choose_standard(result: CompileFlags, flag: Flag, language: Language, abi: Abi) -> None:
    """Act on a `-std`. C and C++ files share one list of flags, and each takes the standard of its own language."""
    standard = _CXX_STANDARD.fullmatch(flag.value or "")
    if not standard and language == "c":
        result.host.append(flag)
    if not standard or language not in ("c++", "cuda"):
        return
    # nvcc has no GNU dialects.
    dialect = "c" if language == "cuda" else standard[1]
    year = _STANDARD_ALIASES.get(standard[2]) or (int(standard[2]) if standard[2].isdigit() else 0)
    if not result.uses_tensorflow:
        result.standard = f"{dialect}++{standard[2]}"
    elif year >= abi.standard and (year >= 17) == (abi.standard >= 17):
        # A newer standard will do unless it crosses into C++17, where Abseil swaps its string_view and optional.
        result.standard = f"{dialect}++{year}"
    else:
        result.overrides.append(Override(flag, f"this TensorFlow needs -std=c++{abi.standard}"))


def _subject(flag: Flag) -> str:
    """Return what a flag sets: its name, or for a macro `-DNAME` or `-UNAME`."""
    if flag.name in ("-D", "-U"):
        return str(flag).partition("=")[0]
    return (flag.value or "").partition("=")[0] if flag.name == "-Xclang" else flag.name


def _is_redundant(flag: Flag, config: DriverConfig, uses_tensorflow: bool) -> bool:
    """Return whether a flag asks for what the driver does anyway."""
    if flag.name in _ARCHITECTURE_FLAGS and config.cuda:
        named = re.findall(r"(?:sm|compute)_(\w+)", str(flag))
        return bool(named) and all(f"sm_{number}" in config.cuda.architectures for number in named)
    if _subject(flag) == f"-D{CXX11_ABI}":
        return config.abi.cxx11_abi is None or flag.value in config.abi.cxx_defines
    if flag.name == "-D" and flag.value in (GOOGLE_CUDA, CUDA_DEFINE):
        return config.cuda is not None
    if flag.name in INCLUDE_FLAGS and config.cuda and config.cuda.is_in_image:
        # The driver supplies NVIDIA's headers from these folders. The rest are those of another C library.
        return posixpath.normpath(flag.value or "") in _SYSTEM_HEADERS
    if flag.name == "-D":
        return uses_tensorflow and flag.value in TENSORFLOW_DEFINES
    return bool(_REDUNDANT.fullmatch(str(flag)))


def _reason_to_override(flag: Flag, config: DriverConfig, uses_tensorflow: bool) -> str | None:
    subject = _subject(flag)
    if flag.name in _ARCHITECTURE_FLAGS and config.cuda:
        return f"`gpu_architectures` chooses the GPUs, and is {', '.join(config.cuda.architectures)}"
    if subject in (f"-D{CXX11_ABI}", f"-U{CXX11_ABI}"):
        return f"this TensorFlow needs {cxx11_abi_define(bool(config.abi.cxx11_abi))}"
    if flag.name in ("-march", "-mtune", "-mcpu") and (flag.value or "").startswith("native"):
        return "that would be the worker's processor, not yours; name one, such as -march=x86-64-v3"
    if config.gcc and subject == "-flto":
        return "the farm links with lld, which cannot read gcc's intermediate code"
    if uses_tensorflow and subject in _OVERRIDDEN_WITH_TENSORFLOW:
        return _OVERRIDDEN_WITH_TENSORFLOW[subject]
    return _OVERRIDDEN_EVERYWHERE.get(subject)
