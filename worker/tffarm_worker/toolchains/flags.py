"""A user's flags, sorted by who reads them, less those that the farm owns."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from tffarm.linkcheck.report import Finding
from tffarm.plan import Language
from tffarm_worker.toolchains.abi import Abi

# Options whose value may be the next word, and how each is spelled as one word.
_JOINED = {
    "-D": "-D",
    "-U": "-U",
    "-I": "-I",
    "-L": "-L",
    "-l": "-l",
    "-o": "-o",
    "-x": "-x",
    "-isystem": "-isystem",
    "-iquote": "-iquote",
    "-include": "--include=",
}
_JOINED_FOR_NVCC = {
    **_JOINED,
    "--define-macro": "-D",
    "--include-path": "-I",
    "--pre-include": "--include=",
    **dict.fromkeys(("-std", "--std"), "-std="),
    **dict.fromkeys(("-Xcompiler", "--compiler-options"), "-Xcompiler="),
    **dict.fromkeys(("-ccbin", "--compiler-bindir"), "-ccbin="),
    **dict.fromkeys(("-gencode", "--generate-code"), "-gencode="),
    **dict.fromkeys(("-arch", "--gpu-architecture"), "-arch="),
    **dict.fromkeys(("-code", "--gpu-code"), "-code="),
    **dict.fromkeys(("-rdc", "--relocatable-device-code"), "-rdc="),
    **dict.fromkeys(("-Xptxas", "--ptxas-options"), "-Xptxas="),
    **dict.fromkeys(("-maxrregcount", "--maxrregcount"), "-maxrregcount="),
    **dict.fromkeys(("-t", "--threads"), "--threads="),
}
# What a Makefile's one command needs, and the farm does by itself or at the link.
_REDUNDANT = re.compile(
    r"-(c|dc|-device-c|rdc=.*|shared|fPIC|fpic|o(?!pt|bj).+|x(c|c\+\+|cu|cuda)|l(?!ineinfo).+|L.+|Wl,.*|-threads=.*"
    r"|DNDEBUG(=.*)?|DEIGEN_MAX_ALIGN_BYTES=64|fno-gnu-unique|-?expt-relaxed-constexpr)"
)
_FOR_THE_HOST = re.compile(r"-([DUI]|isystem|iquote|-include=|O[0-3s]$|g$|f(no-)?openmp|Wall$|Wextra$)")
_ABI_MACRO = "_GLIBCXX_USE_CXX11_ABI"
_YEARS = {"98": 3, "03": 3, "0x": 11, "1y": 14, "1z": 17, "2a": 20, "2b": 23, "2c": 26}


@dataclass(kw_only=True)
class UserFlags:
    standard: str
    host: list[str] = field(default_factory=list)
    nvcc: list[str] = field(default_factory=list)
    warnings: list[Finding] = field(default_factory=list)


def sort_flags(flags: Sequence[str], language: Language, abi: Abi, architectures: Sequence[str]) -> UserFlags:
    result = UserFlags(standard=f"c++{abi.standard}")
    for flag, is_for_host in _words(flags, language):
        if standard := re.fullmatch(r"--?std=((c|gnu)\+\+(\d\w))", flag):
            year = _YEARS.get(standard[3]) or int(standard[3], 36 if standard[3][1].isalpha() else 10)
            # Abseil swaps its own string_view and optional for the standard's at C++17.
            if year >= abi.standard and (year >= 17) == (abi.standard >= 17):
                result.standard = f"{'c' if language == 'cuda' else standard[2]}++{year}"
            else:
                result.warnings.append(_overridden(flag, f"this TensorFlow needs -std=c++{abi.standard}"))
        elif _REDUNDANT.fullmatch(flag) or _agrees(flag, abi, architectures):
            continue
        elif reason := _conflict(flag, abi, architectures):
            result.warnings.append(_overridden(flag, reason))
        elif not (language != "c" and flag.startswith("-std=")):
            (result.host if is_for_host else result.nvcc).append(flag)
    return result


def _words(flags: Sequence[str], language: Language) -> Iterator[tuple[str, bool]]:
    """Each flag as one word, and whether it is for the host's compiler."""
    spellings = _JOINED_FOR_NVCC if language == "cuda" else _JOINED
    words = iter(flags)
    for word in words:
        name, equals, value = word.partition("=")
        if word in ("-Xclang", "-mllvm") and language != "cuda":
            yield from ((word, True), (next(words, ""), True))
            continue
        if name in spellings:
            word = spellings[name] + (value if equals else next(words, ""))
        if word.startswith("-Xcompiler="):
            yield from _words(re.findall(r"-W[lp],\S+|[^\s,\"']+", word.partition("=")[2]), "c++")
        else:
            yield word, language != "cuda" or bool(_FOR_THE_HOST.match(word))


def _agrees(flag: str, abi: Abi, architectures: Sequence[str]) -> bool:
    if flag.startswith(("-gencode=", "-arch=", "-code=")):
        named = re.findall(r"(?:sm|compute)_(\w+)", flag)
        return bool(named) and all(f"sm_{number}" in architectures for number in named)
    if flag.startswith(f"-D{_ABI_MACRO}"):
        return abi.cxx11_abi is None or flag == f"-D{_ABI_MACRO}={abi.cxx11_abi:d}"
    return bool(architectures) and flag in ("-DGOOGLE_CUDA", "-DGOOGLE_CUDA=1")


def _conflict(flag: str, abi: Abi, architectures: Sequence[str]) -> str | None:
    match flag.partition("=")[0]:
        case "-gencode" | "-arch" | "-code" if architectures:
            return f"`gpu_architectures` chooses the GPUs, and is {', '.join(architectures)}"
        case "-D_GLIBCXX_USE_CXX11_ABI" | "-U_GLIBCXX_USE_CXX11_ABI":
            return f"this TensorFlow needs {_ABI_MACRO}={bool(abi.cxx11_abi):d}"
        case "-DGOOGLE_CUDA":
            return "`cuda` in the request decides GOOGLE_CUDA"
        case "-UNDEBUG":
            return "TensorFlow was built with NDEBUG, and some of its classes differ without it"
        case "-DEIGEN_MAX_ALIGN_BYTES":
            return "TensorFlow aligns tensors to 64 bytes"
        case "-ccbin" | "-fabi-version" | "-fclang-abi-compat" | "-stdlib":
            return "the farm chooses the compiler and C++ library that match TensorFlow's"
        case "-march" | "-mtune" | "-mcpu" if flag.endswith("=native"):
            return "that would be the worker's processor, not yours; name one, such as -march=x86-64-v3"
    return None


def _overridden(flag: str, reason: str) -> Finding:
    return Finding(
        code="flag-overridden",
        severity="warning",
        message=f"{flag} was overridden: {reason}.",
        fix="Remove the flag.",
    )
