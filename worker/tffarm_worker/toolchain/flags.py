"""Flag policy: which of a user's flags reach the compilers, and which the farm overrides."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from tffarm.linkcheck.report import Finding
from tffarm.model.flags import Flag
from tffarm.sources.file_names import Language
from tffarm_worker.toolchain.abi import Abi

WITHOUT_NDEBUG = Flag("compiler", "-U", "NDEBUG")

# The farm does these by itself. Planning has acted on -x and on relocatable device code.
_ALREADY_SO = re.compile(
    r"-(c|shared|fPIC|fpic|x.+|dc|rdc=.*|DEIGEN_MAX_ALIGN_BYTES=64|fno-gnu-unique|-?expt-relaxed-constexpr"
    r"|cudart=static)"
)
_ABI_REASONS = {
    "TensorFlow tells resources and variants apart by their run-time type": ("-fno-rtti",),
    "it changes the layout of types that TensorFlow shares": (
        *("-fshort-enums", "-fshort-wchar", "-fpack-struct", "-mms-bitfields", "-m32", "-mx32"),
        *("-mlong-double-64", "-mlong-double-128", "-D_GLIBCXX_DEBUG"),
    ),
}
BREAKS_THE_ABI = [name for names in _ABI_REASONS.values() for name in names]
"""Flags with which code that includes TensorFlow's headers links, loads and then misbehaves."""
_REASONS = {
    **_ABI_REASONS,
    "TensorFlow aligns tensors to 64 bytes": ("-DEIGEN_MAX_ALIGN_BYTES", "-UEIGEN_MAX_ALIGN_BYTES"),
    "`cuda` in the request decides GOOGLE_CUDA": ("-DGOOGLE_CUDA",),
    "the farm chooses the compiler and C++ library that match TensorFlow's": (
        *("-ccbin", "-fabi-version", "-fclang-abi-compat", "-stdlib"),
    ),
    "a shared library needs -fPIC": ("-fno-pic", "-fno-PIC", "-fpie", "-fPIE"),
    "the farm links a shared library, with the C and C++ runtimes that TensorFlow uses": (
        *("-static", "-static-libstdc++", "-nostdlib", "-nostdlib++", "-nodefaultlibs", "-nostartfiles"),
    ),
    "the farm chooses what each compiler writes, and where": (
        *("-o", "-odir", "-E", "-S", "-fsyntax-only", "-M", "-MM", "-MD", "-MMD", "-MF", "-MT", "-MQ", "-MP"),
        *("-ptx", "-cubin", "-fatbin", "-cuda", "-lib", "-link", "-dlink", "-t"),
    ),
    "the farm links the device code and CUDA's static runtime itself": ("-lto", "-dlto", "-Xnvlink", "-cudart"),
}
_OVERRIDDEN = {name: reason for reason, names in _REASONS.items() for name in names}
_ARCHITECTURE_FLAGS = ("-gencode", "-arch", "-code", "--cuda-gpu-arch", "--offload-arch")
_ABI_MACRO = "_GLIBCXX_USE_CXX11_ABI"
_YEARS = {"98": 3, "03": 3, "0x": 11, "1y": 14, "1z": 17, "2a": 20, "2b": 23, "2c": 26}


@dataclass(kw_only=True)
class UserFlags:
    """The flags of one file that are in force."""

    standard: str
    host: list[Flag] = field(default_factory=list)
    nvcc: list[Flag] = field(default_factory=list)
    warnings: list[Finding] = field(default_factory=list)


def apply_policy(flags: Iterable[Flag], language: Language, abi: Abi, architectures: Sequence[str]) -> UserFlags:
    result = UserFlags(standard=f"c++{abi.standard}")
    for flag in flags:
        if flag.tool == "linker" or _ALREADY_SO.fullmatch(str(flag)) or _agrees(flag, abi, architectures):
            continue
        if flag.name == "-std":
            _choose_standard(result, flag, language, abi)
        elif _subject(flag) == "-DNDEBUG":
            result.host = [earlier for earlier in result.host if earlier != WITHOUT_NDEBUG]
        elif reason := _conflict(flag, abi, architectures):
            result.warnings.append(_overridden(flag, reason))
        elif flag.name == "-fopenmp":
            # Given `=libgomp`, clang would ignore every pragma.
            result.host.append(Flag("compiler", "-fopenmp"))
        else:
            (result.nvcc if flag.tool == "nvcc" else result.host).append(flag)
    return result


def _choose_standard(result: UserFlags, flag: Flag, language: Language, abi: Abi) -> None:
    """C and C++ files share one list of flags, and each takes the standard of its own language."""
    standard = re.fullmatch(r"(c|gnu)\+\+(\w+)", flag.value or "")
    if not standard and language == "c":
        result.host.append(flag)
    elif standard and language in ("c++", "cuda"):
        year = _YEARS.get(standard[2]) or (int(standard[2]) if standard[2].isdigit() else 0)
        # Abseil swaps its own string_view and optional for the standard's at C++17.
        if year >= abi.standard and (year >= 17) == (abi.standard >= 17):
            result.standard = f"{'c' if language == 'cuda' else standard[1]}++{year}"
        else:
            result.warnings.append(_overridden(flag, f"this TensorFlow needs -std=c++{abi.standard}"))


def _subject(flag: Flag) -> str:
    """What a flag sets: its name, or for a macro `-DNAME` or `-UNAME`."""
    if flag.name in ("-D", "-U"):
        return str(flag).partition("=")[0]
    return (flag.value or "").partition("=")[0] if flag.name == "-Xclang" else flag.name


def _agrees(flag: Flag, abi: Abi, architectures: Sequence[str]) -> bool:
    if flag.name in _ARCHITECTURE_FLAGS:
        named = re.findall(r"(?:sm|compute)_(\w+)", str(flag))
        return bool(named) and all(f"sm_{number}" in architectures for number in named)
    if _subject(flag) == f"-D{_ABI_MACRO}":
        return abi.cxx11_abi is None or str(flag) == f"-D{_ABI_MACRO}={abi.cxx11_abi:d}"
    return bool(architectures) and str(flag) in ("-DGOOGLE_CUDA", "-DGOOGLE_CUDA=1")


def _conflict(flag: Flag, abi: Abi, architectures: Sequence[str]) -> str | None:
    if flag.name in _ARCHITECTURE_FLAGS and architectures:
        return f"`gpu_architectures` chooses the GPUs, and is {', '.join(architectures)}"
    if _subject(flag) in (f"-D{_ABI_MACRO}", f"-U{_ABI_MACRO}"):
        return f"this TensorFlow needs {_ABI_MACRO}={bool(abi.cxx11_abi):d}"
    if flag.name in ("-march", "-mtune", "-mcpu") and (flag.value or "").startswith("native"):
        return "that would be the worker's processor, not yours; name one, such as -march=x86-64-v3"
    return _OVERRIDDEN.get(_subject(flag))


def _overridden(flag: Flag, reason: str) -> Finding:
    return Finding(
        code="flag-overridden",
        severity="warning",
        message=f"{flag} was overridden: {reason}.",
        fix="Remove the flag.",
    )
