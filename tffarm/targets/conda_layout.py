"""Unpacking conda-forge's TensorFlow into the layout that pip gives a wheel.

A wheel has protobuf and Abseil built in. conda-forge's builds link them, and much else, from other packages. Those
libraries go to tensorflow.libs, and their headers among TensorFlow's.
"""

import shutil
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from tffarm.disk.tools import Progress, Tools
from tffarm.errors import InvalidInputError
from tffarm.linkcheck.binary import read_binary
from tffarm.linkcheck.tables.libraries import FRAMEWORK, SHARED_DEPENDENCIES, TENSORFLOW_LIBRARY
from tffarm.targets.conda_licences import keep_licences
from tffarm.targets.origins import Origin
from tffarm.targets.unpacked import PROTOC, UnpackedRelease, release_entry

_LIBRARIES = "tensorflow.libs"
_INCLUDE = "tensorflow/include"
_PROTOC_PREFIX = PurePosixPath(PROTOC).parents[1]
_OTHER_FILES = ("python/_pywrap_tensorflow_internal.so", "THIRD_PARTY_NOTICES.txt")
# Libraries such as libcurl record their prefix. A path of the farm's would be handed out with them.
_PREFIX = PurePosixPath("/opt/conda")


@dataclass(frozen=True)
class Layout:
    """Where the parts of an unpacked release lie in a conda prefix, by their paths in that release."""

    files: dict[str, Path]
    headers: dict[str, Path]
    """Folders. Each replaces what an earlier one has at its path."""


def unpack_conda_release(origin: Origin, channel: str, tools: Tools, progress: Progress) -> UnpackedRelease:
    """Install the origin's packages, and keep what is native of them."""

    def make(folder: Path) -> None:
        from tffarm.targets.conda import install_into

        assert origin.packages
        progress(f"Installing {origin} and {len(origin.packages.packages) - 1} packages that it needs")
        prefix = folder / "prefix"
        install_into(prefix, origin.packages, channel, tools, seen_as=_PREFIX)
        lay_out(prefix, folder, origin)
        shutil.rmtree(prefix)

    root = tools.ensure(release_entry(origin.label), make, progress, evictable=True)
    return UnpackedRelease(origin.distribution, origin.version, root)


def lay_out(prefix: Path, root: Path, origin: Origin) -> None:
    """Fill `root` from a conda prefix that has tensorflow-base or libtensorflow, taking the headers out of it."""
    python = next((path.parent for path in prefix.glob(f"lib/python*/site-packages/tensorflow*/{FRAMEWORK}*")), None)
    layout = find_layout(prefix, python, origin.version.partition(".")[0], str(origin))
    for name, path in layout.files.items():
        _keep(path, root / name)
    for name, folder in layout.headers.items():
        _move(folder, root / name)
    bundled = [path for name, path in layout.files.items() if name.startswith(f"{_LIBRARIES}/")]
    keep_licences(prefix, [*bundled, *(python or prefix / "lib").glob(f"{FRAMEWORK}.so*")], root / "tensorflow")
    add_links(root)


def find_layout(prefix: Path, python: Path | None, major: str, subject: str) -> Layout:
    """Say what to take of a prefix, without changing it. `python` is TensorFlow's package there, if it has one."""
    lib, own = prefix / "lib", {}
    for name in (f"{FRAMEWORK}.so", "libtensorflow_cc.so" if python else "libtensorflow.so"):
        paths = (folder / file for folder in (python, lib) if folder for file in (f"{name}.{major}", name))
        if path := next((path for path in paths if path.exists()), None):
            own[path.name] = path
    framework = next((path for name, path in own.items() if name.startswith(FRAMEWORK)), None)
    if framework is None:
        raise InvalidInputError(f"{subject} has no {FRAMEWORK}.so to build against.")
    if python:
        own |= {name: python / name for name in _OTHER_FILES if (python / name).exists()}
        headers = {_INCLUDE: python / "include"}
    else:
        headers = {f"{_INCLUDE}/{name}": prefix / "include" / name for name in ("tensorflow", "tsl", "xla")}

    libraries = [path for name, path in own.items() if ".so" in name]
    needed = _needed(framework)
    for name, pattern in SHARED_DEPENDENCIES.items() if python else ():
        # Some builds also have the headers of the copy that TensorFlow's own tree names, and do not use it.
        if any(map(pattern.match, needed)):
            headers[f"{_INCLUDE}/{name}"] = prefix / "include" / name
            libraries += [path for path in sorted(lib.iterdir()) if pattern.match(path.name) and not path.is_symlink()]
    files = {f"tensorflow/{name}": path for name, path in own.items()}
    files |= {f"{_LIBRARIES}/{name}": path for name, path in _with_dependencies(libraries, lib).items()}
    protoc = prefix / "bin/protoc"
    if python and protoc.exists() and any(map(SHARED_DEPENDENCIES["google/protobuf"].match, needed)):
        # It gets a prefix of its own, where it finds its libraries and the well-known types.
        files[PROTOC] = protoc
        files |= {f"{_PROTOC_PREFIX}/lib/{name}": path for name, path in _with_dependencies([protoc], lib).items()}
    return Layout(files, {name: folder for name, folder in headers.items() if folder.is_dir()})


def add_links(root: Path) -> None:
    """Complete a folder that has the files of a `Layout`."""
    for library in root.glob(f"{_LIBRARIES}/*"):
        # Every build's run path has this folder.
        with suppress(FileExistsError):
            (root / "tensorflow" / library.name).symlink_to(f"../{_LIBRARIES}/{library.name}")
    if (root / PROTOC).exists():
        with suppress(FileExistsError):
            (root / _PROTOC_PREFIX / "include").symlink_to(f"../{_INCLUDE}")


def _with_dependencies(binaries: Iterable[Path], lib: Path) -> dict[str, Path]:
    """Return, by soname, the libraries of `lib` that are among the binaries or that they need, but for TensorFlow's."""
    found: dict[str, Path] = {}
    waiting = list(binaries)
    for path in waiting:
        if path.parent == lib and not TENSORFLOW_LIBRARY.match(path.name):
            with read_binary(path) as library:
                found.setdefault(library.soname or path.name, path)
        for name in _needed(path):
            if name not in found and (lib / name).exists() and not TENSORFLOW_LIBRARY.match(name):
                found[name] = lib / name
                waiting.append(lib / name)
    return found


def _needed(path: Path) -> list[str]:
    with read_binary(path) as binary:
        return list(binary.needed)


def _keep(path: Path, destination: Path) -> None:
    destination.parent.mkdir(parents=True, exist_ok=True)
    destination.hardlink_to(path.resolve())


def _move(folder: Path, destination: Path) -> None:
    if destination.exists():
        shutil.rmtree(destination)
    destination.parent.mkdir(parents=True, exist_ok=True)
    folder.rename(destination)
