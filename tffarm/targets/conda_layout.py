"""Unpacking conda-forge's TensorFlow into the layout that pip gives a wheel.

A wheel has protobuf and Abseil built in. conda-forge's builds link them, and much else, from other packages. Those
libraries go to tensorflow.libs, and their headers among TensorFlow's.
"""

import shutil
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from tffarm.disk.tools import Progress, Tools
from tffarm.errors import InvalidInputError
from tffarm.linkcheck.binary import read_binary
from tffarm.linkcheck.tables.libraries import FRAMEWORK, SHARED_DEPENDENCIES, TENSORFLOW_LIBRARY
from tffarm.targets.conda_licences import keep_licences
from tffarm.targets.origins import Origin
from tffarm.targets.unpacked import PROTOC, UnpackedRelease, release_entry

_LIBRARIES = "tensorflow.libs"
_OTHER_FILES = ("python/_pywrap_tensorflow_internal.so", "THIRD_PARTY_NOTICES.txt")
# Libraries such as libcurl record their prefix. A path of the farm's would be handed out with them.
_PREFIX = PurePosixPath("/opt/conda")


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
    package, lib = root / "tensorflow", prefix / "lib"
    python = next((path.parent for path in lib.glob(f"python*/site-packages/tensorflow*/{FRAMEWORK}*")), None)
    major = origin.version.partition(".")[0]
    for name in (f"{FRAMEWORK}.so", "libtensorflow_cc.so" if python else "libtensorflow.so"):
        paths = (folder / file for folder in (python, lib) if folder for file in (f"{name}.{major}", name))
        if path := next((path for path in paths if path.exists()), None):
            _keep(path, package / path.name)
    framework = next(package.glob(f"{FRAMEWORK}*"), None)
    if framework is None:
        raise InvalidInputError(f"{origin} has no {FRAMEWORK}.so to build against.")
    if python:
        for name in _OTHER_FILES:
            if (python / name).exists():
                _keep(python / name, package / name)
        (python / "include").rename(package / "include")
    else:
        for name in ("tensorflow", "tsl", "xla"):
            _move(prefix / "include" / name, package / "include" / name)

    libraries = list(package.rglob("*.so*"))
    needed = _needed(framework)
    for headers, pattern in SHARED_DEPENDENCIES.items() if python else ():
        # Some builds also have the headers of the copy that TensorFlow's own tree names, and do not use it.
        if any(map(pattern.match, needed)):
            _move(prefix / "include" / headers, package / "include" / headers)
            libraries += [path for path in lib.iterdir() if pattern.match(path.name) and not path.is_symlink()]
    bundled = _with_dependencies(libraries, lib)
    keep_licences(prefix, [*bundled.values(), *(python or lib).glob(f"{FRAMEWORK}.so*")], package)
    for name, path in bundled.items():
        _keep(path, root / _LIBRARIES / name)
        # Every build's run path has this folder.
        (package / name).symlink_to(f"../{_LIBRARIES}/{name}")
    if python and any(map(SHARED_DEPENDENCIES["google/protobuf"].match, needed)):
        _keep_protoc(prefix, root)


def _keep_protoc(prefix: Path, root: Path) -> None:
    """Keep protoc in a prefix of its own, where it finds its libraries and the well-known types."""
    protoc, own = prefix / "bin/protoc", (root / PROTOC).parents[1]
    _keep(protoc, root / PROTOC)
    for name, path in _with_dependencies([root / PROTOC], prefix / "lib").items():
        _keep(path, own / "lib" / name)
    (own / "include").symlink_to("../tensorflow/include")


def _with_dependencies(binaries: Iterable[Path], lib: Path) -> dict[str, Path]:
    """Return, by soname, the libraries of `lib` that are among the binaries or that they need, but for TensorFlow's."""
    found: dict[str, Path] = {}
    waiting = list(binaries)
    for path in waiting:
        if path.parent == lib:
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
    if folder.is_dir():
        if destination.exists():
            shutil.rmtree(destination)
        destination.parent.mkdir(parents=True, exist_ok=True)
        folder.rename(destination)
