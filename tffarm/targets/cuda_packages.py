"""Solving the packages of a CUDA toolkit, for a lock file or for the first build that needs them."""

import tomllib
from collections.abc import Callable, Sequence
from contextlib import suppress

from tffarm.errors import InvalidInputError
from tffarm.targets.packages import IMAGES_DIR, PackageSet

_TOOLKIT = "toolkit"

Solver = Callable[[Sequence[str], str | None], tuple[str, ...]]
"""Returns the pins that satisfy some specs with a version of glibc, or raises InvalidInputError."""


def solve_toolkit(version: str, solve: Solver) -> dict[str, PackageSet]:
    """Return the sets of images/cuda.toml that the channel has for a CUDA version, by name.

    Raise InvalidInputError if it lacks the toolkit itself.
    """
    definition = tomllib.loads((IMAGES_DIR / "cuda.toml").read_text("utf-8"))

    def solved(name: str, *more: str) -> PackageSet:
        specs = [*definition[name]["specs"], f"cuda-version {version}.*", *more]
        return PackageSet(name=f"cuda-{version}/{name}", packages=solve(specs, definition[name].get("glibc")))

    sets = {_TOOLKIT: solved(_TOOLKIT, f"cuda-nvcc-tools {version}.*")}
    for name in [name for name in definition if name != _TOOLKIT]:
        # Not every library was released for every toolkit. A request that links one is told so.
        with suppress(InvalidInputError):
            sets[name] = solved(name)
    return sets
