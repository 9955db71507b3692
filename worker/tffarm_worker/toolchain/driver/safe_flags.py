"""The flags that are known to do nothing but change the compiled code or the warnings.

Any other might run a program, write a file or read one that the dependency list omits. A build that has one may still
use it, but adds nothing to a cache.
"""

import re

from tffarm_worker.toolchain.driver.policy import CompileFlags

_INSIDE = r"(?!/)(?!(.*/)?\.\.(/|$))[^@=]\S*( \S+)*"
_PREPROCESSING = re.compile(rf"-[DU].+|(-I|-isystem|-iquote){_INSIDE}")
_ANYWHERE = re.compile(r"(-I|-isystem|-iquote)[^=$-].*|-include .+")
WARNING = re.compile(r"-W[\w+=-]+|-w|-pedantic(-errors)?|-f(no-)?(diagnostics-color(=\w+)?|color-diagnostics)")
PARSING = re.compile(
    r"-O[0-3szg]?|-Ofast|-pthread|-std=\w+|-m(arch|tune|cpu|fpmath)=[\w.+-]+|-fsanitize=[\w,-]+"
    r"|-m(no-)?(sse[\d.a]*|ssse3|avx\w*|fma|f16c|bmi2?|popcnt|lzcnt|aes|pclmul)"
    r"|-f(no-)?(openmp(-simd)?|fast-math|math-errno|finite-math-only|exceptions|rtti|wrapv|strict-overflow|stack-protector(-\w+)?"
    r"|visibility(=\w+|-inlines-hidden)|fp-contract=\w+|(un)?signed-char|trapping-math|inline(-functions)?)"
)
"""The flags that can change what a header means, and so belong to a precompiled one."""
_AFTER_PARSING = re.compile(
    r"-g[0-3]?|-m64|-pipe|-frandom-seed=.+|-fdebug-prefix-map=.+"
    r"|-f(no-)?(unroll-loops|strict-aliasing|omit-frame-pointer|tree-vectorize|vectorize|permissive|common|plt|merge-constants"
    r"|(function|data)-sections)"
)
_NVCC = re.compile(
    r"--?(use_fast_math|lineinfo|(expt-)?extended-lambda|w|restrict|m64"
    r"|forward-unknown-to-host-compiler|Wno-deprecated-gpu-targets"
    r"|(fmad|ftz|prec-div|prec-sqrt)=(true|false)|maxrregcount=\d+|Xptxas=-(O\d|v)|default-stream=[\w-]+)"
)


def are_safe(flags: CompileFlags, *, may_read_anywhere: bool = False) -> bool:
    """`may_read_anywhere` also allows include folders outside the sources, and `-include`."""
    return are_safe_for_nvcc(flags) and are_safe_for_host(flags, may_read_anywhere=may_read_anywhere)


def are_safe_for_host(flags: CompileFlags, *, may_read_anywhere: bool = False) -> bool:
    kinds = (_PREPROCESSING, WARNING, PARSING, _AFTER_PARSING, *([_ANYWHERE] if may_read_anywhere else []))
    return all(any(kind.fullmatch(str(flag)) for kind in kinds) for flag in flags.host)


def are_safe_for_nvcc(flags: CompileFlags) -> bool:
    return all(_NVCC.fullmatch(str(flag)) for flag in flags.nvcc)
