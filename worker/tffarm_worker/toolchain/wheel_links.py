"""Joining wheels that each have a prefix of their own into one, with as few links as will do."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

from tffarm_worker.toolchain.wheels import InstalledWheel


def wheel_links(wheels: Sequence[InstalledWheel], site: str) -> dict[str, Path]:
    """Return the target of each link, by its path in the joint prefix. Of two files with one path, the later wins.

    A package that one wheel has to itself is one link. Other folders are real, so that pip can add to them.
    """
    real = _folders_for_run_paths(wheels, site)

    def is_one_link(name: str, folder: os.DirEntry[str]) -> bool:
        parent = name.rpartition("/")[0]
        if name in real or not name.startswith(f"{site}/"):
            return False
        return parent != site or name.endswith(".dist-info") or Path(folder, "__init__.py").exists()

    def join(prefix: str, folders: Sequence[os.PathLike[str]]) -> Iterator[tuple[str, Path]]:
        entries: defaultdict[str, list[os.DirEntry[str]]] = defaultdict(list)
        for folder in folders:
            for entry in os.scandir(folder):
                entries[prefix + entry.name].append(entry)
        for name, rivals in entries.items():
            last, shared = rivals[-1], [entry for entry in rivals if entry.is_dir()]
            if not last.is_dir() or (len(shared) == 1 and is_one_link(name, last)):
                yield name, Path(last)
            else:
                yield from join(f"{name}/", shared)

    return dict(join("", [wheel.prefix for wheel in wheels]))


def _folders_for_run_paths(wheels: Sequence[InstalledWheel], site: str) -> set[str]:
    """Return the folders that must be real for libraries to find those of another wheel.

    After a link to a folder, the `..` of `$ORIGIN/../nvidia` would lead to the wheel's own prefix.
    """
    contents = [{path.name for path in (wheel.prefix / site).iterdir()} for wheel in wheels]
    owners = Counter(name for names in contents for name in names)
    folders = [
        PurePosixPath(folder)
        for wheel, own in zip(wheels, contents, strict=True)
        if any(owners[name] > (1 if name in own else 0) for name in wheel.manifest.neighbours)
        for folder in wheel.manifest.library_folders
    ]
    return {str(one) for folder in folders for one in (folder, *folder.parents)}
