"""The licences of the conda packages whose libraries are handed out with TensorFlow."""

import shutil
from collections.abc import Iterable
from pathlib import Path

from pydantic import BaseModel

LICENCES = "share/licenses"

# Where a wheel has TensorFlow's own.
_OF_TENSORFLOW = {"info/licenses/LICENSE": "include/LICENSE", "THIRD_PARTY_TF_C_LICENSES": "THIRD_PARTY_NOTICES.txt"}


class _Installed(BaseModel):
    """A package's record in conda-meta."""

    name: str
    fn: str
    files: list[str]
    extracted_package_dir: Path


class _About(BaseModel):
    license: str = "not stated"


def keep_licences(prefix: Path, libraries: Iterable[Path], package: Path) -> None:
    """Copy the licences of the packages that these files of the prefix belong to, and list those packages."""
    wanted = {path.resolve().relative_to(prefix.resolve()).as_posix() for path in libraries}
    folder, lines = package / LICENCES, []
    folder.mkdir(parents=True)
    for record in sorted(prefix.glob("conda-meta/*.json")):
        installed = _Installed.model_validate_json(record.read_bytes())
        if wanted.isdisjoint(installed.files):
            continue
        source = installed.extracted_package_dir
        # GCC's packages have their licence among their files, and SQLite has none.
        for texts in (source / "info/licenses", source / LICENCES):
            if texts.is_dir():
                shutil.copytree(texts, folder / installed.name, dirs_exist_ok=True, ignore_dangling_symlinks=True)
        for name, place in _OF_TENSORFLOW.items() if "tensorflow" in installed.name else ():
            if (source / name).exists() and not (package / place).exists():
                shutil.copyfile(source / name, package / place)
        about = _About.model_validate_json((source / "info/about.json").read_bytes())
        lines.append(f"{installed.fn}: {about.license}\n")
    heading = "The libraries come from these packages of conda-forge. The recipe in each names its source code.\n\n"
    (folder / "conda-forge.txt").write_text(heading + "".join(lines), "utf-8")
