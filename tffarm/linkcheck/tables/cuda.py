"""CUDA toolkits and GPUs."""

import re

from tffarm.errors import InvalidInputError
from tffarm.linkcheck import tables
from tffarm.linkcheck.report import GpuCode
from tffarm.linkcheck.tables.libraries import split_version


def toolkits_with(soname: str) -> str | None:
    """Return the range of toolkits that ship a soname, such as `CUDA 11.1 to 12.x`."""
    stem, version = split_version(soname)
    if stem.startswith("libcudnn") and version:
        return f"cuDNN {version}"
    rows = [row for row in tables.load("cuda")["toolkits"] if row.get(_column(stem)) == version]
    if not rows:
        return None
    first, last = rows[0]["first"], rows[-1]["last"]
    return f"CUDA {last}" if first in (last, last.replace("x", "0")) else f"CUDA {first} to {last}"


def soname_in(toolkit: str, soname: str) -> str | None:
    """Return the soname that the same library has in `toolkit`, or None if that is not known."""
    stem, wanted = split_version(soname)[0], (*tables.numbers(toolkit), 0)[:2]
    for row in tables.load("cuda")["toolkits"]:
        if tables.numbers(row["first"]) <= wanted <= tables.numbers(row["last"].replace("x", "99")):
            return f"{stem}.so.{row[_column(stem)]}" if _column(stem) in row else None
    return None


def _column(stem: str) -> str:
    return stem.removeprefix("lib").removesuffix("Lt") if stem.startswith("libcu") else ""


def architectures_of(toolkit: str) -> tuple[str, ...]:
    """Return the architectures that a toolkit's nvcc compiles for, oldest first, such as `sm_90a`."""
    version = tables.numbers(toolkit)
    return tuple(
        f"sm_{name}"
        for name, row in tables.load("cuda")["architectures"].items()
        if tables.numbers(row.get("added", "0")) <= version
        and ("dropped" not in row or version < tables.numbers(row["dropped"]))
    )


def toolkits_for(capability: int) -> str | None:
    """Return a sentence on which toolkits added and dropped a compute capability."""
    row = tables.load("cuda")["architectures"].get(str(capability), {})
    facts = [f"{verb} CUDA {row[key]}" for key, verb in (("added", "came with"), ("dropped", "left in")) if key in row]
    return f"sm_{capability} {' and '.join(facts)}." if facts else None


def parse_gpu(gpu: str) -> int:
    """Return the compute capability of a GPU: 90 for `sm_90`, `9.0`, `H100` or its name in nvidia-smi."""
    name = re.sub(r"[\s_-]+", " ", gpu.strip().upper())
    if match := re.fullmatch(r"(?:SM ?|COMPUTE ?)?([1-9]\d?)\.?(\d)[AF]?", name):
        return int(match[1] + match[2])
    for capability, pattern in tables.load("cuda")["gpus"].items():
        if re.search(pattern, name):
            return int(capability)
    raise InvalidInputError(
        f"Unknown GPU {gpu!r}. Give a name such as H100, or a compute capability such as sm_90: "
        "`nvidia-smi --query-gpu=compute_cap --format=csv` prints it."
    )


def runs_on(code: GpuCode, capability: int) -> bool:
    """Return whether any of the code runs on a GPU of this compute capability.

    A cubin runs on later GPUs of the same generation, and the driver compiles PTX for any later GPU. Code for an `a`
    architecture runs only on that one, and code for an `f` architecture only within its generation.
    """
    for target in (*code.cubin, *code.ptx):
        (built_for,) = tables.numbers(target)
        any_generation = target.startswith("compute") and not target.endswith("f")
        if target.endswith("a"):
            if built_for == capability:
                return True
        elif built_for <= capability and (any_generation or built_for // 10 == capability // 10):
            return True
    return False
