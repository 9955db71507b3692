"""Choosing the CUDA toolkit and the GPU architectures for a request."""

import re
import tomllib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from packaging.version import Version
from pydantic import BaseModel

from tffarm.errors import InvalidInputError, UnavailableError
from tffarm.linkcheck.report import GpuCode
from tffarm.linkcheck.tables.cuda import architectures_of, parse_gpu, runs_on
from tffarm.targets.origins import Release
from tffarm.targets.packages import PackageSet

# Wheels before 1.13 do not say which CUDA they were built with.
_UNSTATED_CUDA = ((Version("1.5"), "8.0"), (Version("1.13"), "9.0"))
_UNSTATED_ARCHITECTURES = ("sm_35", "sm_52", "sm_60", "sm_70")
_FIRST_PACKAGED = 12


@dataclass(frozen=True, kw_only=True)
class Toolkit:
    """A row of cuda.toml."""

    version: str
    architectures: tuple[str, ...]
    pinned: bool = False
    image: str | None = None
    host: str = "clang"
    newest_gcc: int | None = None
    newest_cxx: int = 20

    @property
    def is_packaged(self) -> bool:
        """Whether conda-forge has its nvcc, which not every mirror of that channel does."""
        return Version(self.version).major >= _FIRST_PACKAGED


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


def toolkit_of(version: str) -> Toolkit | None:
    """Return a row of the table, or one for a minor version that came out after its last, or else None."""
    newest = max(map(Version, toolkits()))
    if re.fullmatch(rf"{newest.major}\.[1-9]\d*", version) and Version(version) > newest:
        return Toolkit(version=version, architectures=architectures_of(version))
    return toolkits().get(version)


def usable_toolkits(images: Mapping[str, CudaImage], *, can_pull: bool) -> list[Toolkit]:
    """Return the toolkits that conda-forge packages, or that come in an image which a worker has or can pull."""
    known = filter(None, map(toolkit_of, sorted({*toolkits(), *images}, key=Version)))
    return [one for one in known if one.is_packaged or one.version in images or (one.image and can_pull)]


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


def choose_toolkit(
    wanted: str,
    release: Release,
    images: Mapping[str, CudaImage],
    *,
    can_pull: bool,
    packages_of: Callable[[str], Mapping[str, PackageSet]],
) -> Toolkit:
    """Return the toolkit that `wanted` names. `packages_of` solves a version that is not pinned.

    For `auto` or a bare major version, this is the toolkit of that major version nearest to the release's CUDA. A tie
    goes to the newer one. An operator's image gives way only to a nearer toolkit that is pinned.
    """
    major, minor = parse_cuda(wanted, release)
    own = Version(release_cuda(release))
    usable = usable_toolkits(images, can_pull=can_pull)
    later = toolkit_of(f"{own.major}.{own.minor}" if minor is None else f"{major}.{minor}")
    if later and later.is_packaged and later not in usable:
        usable.append(later)

    def distance(toolkit: Toolkit) -> tuple[int, int]:
        version = Version(toolkit.version)
        return abs((version.major - own.major) * 100 + version.minor - own.minor), -version.minor

    prefix = f"{major}." if minor is None else f"{major}.{minor}."
    candidates = sorted((one for one in usable if f"{one.version}.".startswith(prefix)), key=distance)
    at_hand = [one for one in candidates if one.pinned or one.version in images]
    if at_hand and at_hand[0].version in images:
        _require_host_compiler(at_hand[0], images[at_hand[0].version])
        return at_hand[0]
    for toolkit in candidates:
        try:
            if toolkit.pinned or toolkit.image or packages_of(toolkit.version):
                return toolkit
        except UnavailableError as error:
            other = f" Or name CUDA {at_hand[0].version}, whose packages are pinned." if at_hand else ""
            raise UnavailableError(
                f"The packages of CUDA {toolkit.version} are not known yet. {error}{other}"
            ) from error
    name = f"{major}.x" if minor is None else f"{major}.{minor}"
    # The channel has not been asked about the other toolkits that would have to be solved.
    possible = [one.version for one in usable if one.pinned or one.image or one.version in images]
    raise InvalidInputError(
        f"CUDA {name} is not available here; TensorFlow {release.origin.version} was built with {own}. "
        f"{_cause(major, prefix, is_missing_from_channel=bool(candidates))} "
        f"Possible: {', '.join(possible)}."
    )


def _cause(major: int, prefix: str, *, is_missing_from_channel: bool) -> str:
    """Say why there is no toolkit whose version starts with `prefix`, and what to do."""
    rows = [toolkit for toolkit in toolkits().values() if f"{toolkit.version}.".startswith(prefix)]
    if is_missing_from_channel:
        return "The farm's conda channel lacks it. An operator can name a devel image of it in TFFARM_CUDA_IMAGES."
    if major > max(map(Version, toolkits())).major:
        return "It is newer than this version of tffarm knows. Upgrade tffarm, or name an older CUDA."
    if any(toolkit.image for toolkit in rows):
        return (
            "It comes in NVIDIA's container image, and no worker has the Docker sandbox. Install Docker and start a "
            "worker with TFFARM_SANDBOX=docker, or name a newer CUDA."
        )
    if rows:
        return "An operator can name a devel image of it in TFFARM_CUDA_IMAGES."
    return "The farm knows of no such release."


def _require_host_compiler(toolkit: Toolkit, image: CudaImage) -> None:
    if toolkit.newest_gcc and (image.gcc or 1000) > toolkit.newest_gcc:
        raise InvalidInputError(
            f"CUDA {toolkit.version} needs gcc {toolkit.newest_gcc} or older as its host compiler, but the operator's "
            f"image has {image.gcc or 'none'}."
        )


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
