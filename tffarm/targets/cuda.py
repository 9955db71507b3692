"""Choosing the CUDA toolkit and the GPU architectures for a request."""

import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from packaging.version import Version
from pydantic import BaseModel

from tffarm.errors import InvalidInputError
from tffarm.linkcheck.report import GpuCode
from tffarm.linkcheck.tables.cuda import architectures_of, parse_gpu, runs_on
from tffarm.targets.origins import Release

# Wheels before 1.13 do not say which CUDA they were built with.
_UNSTATED_CUDA = ((Version("1.5"), "8.0"), (Version("1.13"), "9.0"))
_UNSTATED_ARCHITECTURES = ("sm_35", "sm_52", "sm_60", "sm_70")


@dataclass(frozen=True, kw_only=True)
class Toolkit:
    """A row of cuda.toml."""

    version: str
    architectures: tuple[str, ...]
    packaged: bool = False
    host: str = "clang"
    newest_gcc: int | None = None
    newest_cxx: int = 20


class CudaImage(BaseModel, frozen=True):
    """An `nvidia/cuda` devel image that the operator configured: its image id and the major version of its gcc."""

    id: str
    gcc: int | None


@cache
def toolkits() -> dict[str, Toolkit]:
    table = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))
    return {
        version: Toolkit(version=version, architectures=architectures_of(version), **row)
        for version, row in table.items()
    }


def usable_toolkits(images: Mapping[str, CudaImage]) -> list[Toolkit]:
    """Return the toolkits that conda-forge packages, or that the operator has an image for."""
    return [toolkit for toolkit in toolkits().values() if toolkit.packaged or toolkit.version in images]


def release_cuda(release: Release) -> str:
    """Return the CUDA version that a CUDA build of TensorFlow was made with."""
    if release.cuda and release.cuda.version:
        return release.cuda.version
    for before, cuda in _UNSTATED_CUDA:
        if Version(release.origin.version) < before:
            return cuda
    raise InvalidInputError(f"{release.origin} does not say which CUDA it was built with.")


def parse_cuda(wanted: str, release: Release) -> tuple[int, int | None]:
    """Return the major version that a request's `cuda` stands for, and the minor version if it names one."""
    if wanted == "auto":
        return Version(release_cuda(release)).major, None
    parts = re.fullmatch(r"(\d{1,3})(?:\.(\d{1,3})(?:\.\d+)?)?", wanted)
    if not parts:
        raise InvalidInputError(f"{wanted!r} is not a CUDA version. Write auto, 12 or 12.4, or leave `cuda` out.")
    return int(parts[1]), int(parts[2]) if parts[2] else None


def choose_toolkit(wanted: str, release: Release, images: Mapping[str, CudaImage]) -> Toolkit:
    """Return the toolkit that `wanted` names.

    For `auto` or a bare major version, this is the toolkit of that major version nearest to the release's CUDA. A tie
    goes to the newer one.
    """
    major, minor = parse_cuda(wanted, release)
    own = Version(release_cuda(release))
    usable = usable_toolkits(images)
    by_version = {Version(toolkit.version): toolkit for toolkit in usable}
    candidates = [version for version in by_version if version.major == major and minor in (None, version.minor)]
    if not candidates:
        raise InvalidInputError(
            f"CUDA {f'{major}.x' if minor is None else wanted} is not available here; TensorFlow "
            f"{release.origin.version} was built with {own}. Possible: {', '.join(t.version for t in usable)}. "
            "An operator can add others by naming an nvidia/cuda devel image in TFFARM_CUDA_IMAGES."
        )

    def distance(version: Version) -> tuple[int, int]:
        return abs((version.major - own.major) * 100 + version.minor - own.minor), -version.minor

    toolkit = by_version[min(candidates, key=distance)]
    if toolkit.newest_gcc and (images[toolkit.version].gcc or 1000) > toolkit.newest_gcc:
        raise InvalidInputError(
            f"CUDA {toolkit.version} needs gcc {toolkit.newest_gcc} or older as its host compiler, but the operator's "
            f"image has {images[toolkit.version].gcc or 'none'}."
        )
    return toolkit


def choose_architectures(wanted: Sequence[str] | None, release: Release, toolkit: Toolkit) -> list[str]:
    """Return the GPU architectures to compile for, oldest first.

    The default covers every GPU that the release has machine code for and that the toolkit supports.
    """
    if wanted is None:
        own = (release.cuda and release.cuda.architectures) or _UNSTATED_ARCHITECTURES
        # CUDA 13 lacks sm_70, whose code is what runs on a T4. sm_75 is then used instead.
        nearest = {next((sm for sm in toolkit.architectures if _code_runs_on(one, sm)), None) for one in own}
        return [sm for sm in toolkit.architectures if sm in nearest] or [toolkit.architectures[0]]
    names = {_architecture(text): text for text in wanted}
    unknown = [text for name, text in names.items() if name not in toolkit.architectures]
    if unknown:
        raise InvalidInputError(
            f"CUDA {toolkit.version} cannot compile for {', '.join(unknown)}. "
            f"Possible: {', '.join(toolkit.architectures)}."
        )
    return [sm for sm in toolkit.architectures if sm in names]


def _code_runs_on(architecture: str, gpu: str) -> bool:
    return runs_on(GpuCode(cubin=[architecture]), parse_gpu(gpu))


def ptx_architecture(architectures: Sequence[str]) -> str:
    """Return the architecture whose PTX is embedded for future GPUs.

    The suffix is dropped, since the PTX of sm_90a or sm_100f would not run on a later generation.
    """
    return architectures[-1].rstrip("af")


def _architecture(text: str) -> str:
    """Return the `sm_NN` name for `sm_90a`, `compute_90`, `9.0` or a GPU's name."""
    number = re.sub("^(sm|compute)_", "", text).replace(".", "")
    return f"sm_{number if re.fullmatch(r'[0-9]+[af]?', number) else parse_gpu(text)}"


def require_clang_support(toolkit: Toolkit, architectures: Sequence[str]) -> None:
    """Raise unless the pinned clang can compile this: it supports CUDA 12, and the GPUs up to Hopper."""
    newer = [sm for sm in architectures if sm not in toolkits()["12.0"].architectures]
    if newer or Version(toolkit.version).major != 12:
        raise InvalidInputError(
            f"Clang cannot compile for {', '.join(newer) or f'CUDA {toolkit.version}'}: it takes CUDA 12 and GPUs "
            "up to sm_90a. Leave out `cuda_compiler`, to use nvcc."
        )
