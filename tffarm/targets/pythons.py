"""Finding the Python versions that a build is compatible with.

A TensorFlow release has a wheel for each Python, and a few of those were compiled with another C++ ABI.
"""

import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

from pydantic import RootModel

from tffarm.op_loader.fingerprint import Fingerprint, differences, read_fingerprint
from tffarm.targets.index import Index
from tffarm.targets.metadata_cache import MetadataCache, get_or_fetch
from tffarm.targets.unpacked import extract_member, framework_member
from tffarm.targets.wheel import ListedWheel


def python_minor(filename: str) -> int | None:
    """Return the minor version of the Python 3 that a wheel is for, such as 11."""
    tag = re.search(r"-cp3(\d+)-", filename)
    return int(tag[1]) if tag else None


def compatible_pythons(
    index: Index, cache: MetadataCache, chosen: ListedWheel, others: Sequence[ListedWheel]
) -> list[str] | None:
    """Return the Pythons whose wheels have the ABI of `chosen`, or None if all do. `others` ends with the newest.

    TensorFlow changes its compiler only for a new Python, so the rest are read only if the oldest or the newest
    differs. Framework libraries of equal size are assumed to have the same ABI, so that usually only each zip's
    directory is read.
    """

    def size(wheel: ListedWheel) -> int:
        def fetch() -> RootModel[int]:
            with index.browse(wheel) as archive:
                member = framework_member(archive)
                return RootModel[int](member.file_size if member else 0)

        return get_or_fetch(cache, f"framework size {wheel.filename}", RootModel[int], fetch, max_age=None).root

    def fingerprint(wheel: ListedWheel) -> Fingerprint:
        def fetch() -> RootModel[Fingerprint]:
            return RootModel[Fingerprint](_fetch_fingerprint(index, wheel))

        return get_or_fetch(cache, f"fingerprint {wheel.filename}", RootModel[Fingerprint], fetch, max_age=None).root

    def has_same_abi(wheel: ListedWheel) -> bool:
        return size(wheel) == size(chosen) or not differences(fingerprint(chosen), fingerprint(wheel))

    if not others:
        return None
    is_oldest = (python_minor(chosen.filename) or 0) <= (python_minor(others[0].filename) or 0)
    farthest = others[-1:] if is_oldest else [others[0], others[-1]]
    with ThreadPoolExecutor() as pool:
        list(pool.map(size, [chosen, *farthest]))
        if all(map(has_same_abi, farthest)):
            return None
        compatible = [wheel for wheel, is_same in zip(others, pool.map(has_same_abi, others), strict=True) if is_same]
    return [f"3.{minor}" for minor in sorted({python_minor(wheel.filename) or 0 for wheel in (chosen, *compatible)})]


def _fetch_fingerprint(index: Index, wheel: ListedWheel) -> Fingerprint:
    """Return the ABI fingerprint of the wheel's framework library. It is empty for a stub wheel, which has none."""
    with index.browse(wheel) as archive, TemporaryDirectory(prefix="tffarm-framework-") as folder:
        member = framework_member(archive)
        if not member:
            return {}
        extract_member(archive, member, Path(folder, "framework"))
        return read_fingerprint(Path(folder, "framework"))
