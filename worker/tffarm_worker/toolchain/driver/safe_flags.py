"""The flags that are known to do nothing but change the compiled code or the warnings.

Any other might run a program, write a file or read one that the dependency list omits. A build that has one may still
use it, but adds nothing to a cache.
"""

import re

from tffarm_worker.toolchain.driver.policy import CompileFlags

_INSIDE = r"(?!/)(?!(.*/)?\.\.(/|$))[^@=]\S*( \S+)*"
_PREPROCESSING = re.compile(rf"-[DU].+|(-I|-isystem|-iquote){_INSIDE}")
WARNING = re.compile(r"-W[\w+=-]+|-w|-pedantic(-errors)?|-fdiagnostics-color(=\w+)?")
GENERATION = re.compile(
    r"-O[0-3szg]?|-Ofast|-g[0-3]?|-pthread|-std=\w+|-m(arch|tune|cpu|fpmath)=[\w.+-]+"
    r"|-m(no-)?(sse[\d.a]*|ssse3|avx\w*|fma|f16c|bmi2?|popcnt|lzcnt|64)"
    r"|-f(no-)?(openmp(-simd)?|fast-math|math-errno|finite-math-only|unroll-loops|strict-aliasing|exceptions|rtti"
    r"|omit-frame-pointer|tree-vectorize|vectorize|wrapv|permissive|stack-protector(-\w+)?|(function|data)-sections"
    r"|visibility(=\w+|-inlines-hidden)|fp-contract=\w+|signed-char|trapping-math|inline(-functions)?)"
)
_NVCC = re.compile(
    r"--?(use_fast_math|lineinfo|(expt-)?extended-lambda|w|restrict"
    r"|(fmad|ftz|prec-div|prec-sqrt)=(true|false)|maxrregcount=\d+|Xptxas=-(O\d|v)|default-stream=[\w-]+)"
)


def are_safe(flags: CompileFlags) -> bool:
    return are_safe_for_nvcc(flags) and are_safe_for_host(flags)


def are_safe_for_host(flags: CompileFlags) -> bool:
    kinds = (_PREPROCESSING, WARNING, GENERATION)
    return all(any(kind.fullmatch(str(flag)) for kind in kinds) for flag in flags.host)


def are_safe_for_nvcc(flags: CompileFlags) -> bool:
    return all(_NVCC.fullmatch(str(flag)) for flag in flags.nvcc)
