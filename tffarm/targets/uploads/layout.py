"""Which files belong to an upload, their paths in it, and its id.

An upload is laid out as site-packages is. Its id covers every byte that the farm keeps of it, so whoever uploads
an id first cannot change what the next one gets.
"""

import hashlib
import re
from collections.abc import Mapping

from tffarm.errors import InvalidInputError
from tffarm.linkcheck.archives import MAX_FOLDER_DEPTH, MAX_PATH, WHEEL_DATA
from tffarm.targets.unpacked import NATIVE, PROTOC, unpacked_path

LAYOUT_REVISION = 2
"""Part of the key under which a client remembers an id. Raise it with any change to which files count."""
PACKAGES = ("tensorflow", "tensorflow_core")
"""The folders of TensorFlow's Python package. 1.15 to 2.1 have both."""
METADATA = "tensorflow.dist-info/METADATA"
WHEEL = "tensorflow.dist-info/WHEEL"
BUILD_INFO = "tensorflow/python/platform/build_info.py"
LIBRARY = re.compile(r".+\.(so(\.\d\w*)*|dylib)")
MAX_FILES = 200_000

_DIST_INFO = re.compile(r"[^/]+\.dist-info/(METADATA|WHEEL)")
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\\\ud800-\udfff]")
# These names are passed to the linker, and written into files for other build tools.
_NAMED_IN_COMMANDS = re.compile(r"tensorflow(_core)?/libtensorflow[^/]*|[^/]+\.libs/.+")
_PLAIN = re.compile(r"\w[\w.+-]*(/\w[\w.+-]*)+", re.ASCII)
_MAX_NAME_BYTES = 255


def path_in_upload(name: str) -> str | None:
    """Return the path in an upload of a wheel's member or an installed file, or None if it is no part of one."""
    parts = [part for part in WHEEL_DATA.sub("", name).split("/") if part not in ("", ".")]
    path = "/".join(parts)
    if name.startswith("/") or ".." in parts:
        raise InvalidInputError(f"The path {name[:200]!r} leads outside the upload.")
    if len(parts) < 2 or name.endswith("/") or "__pycache__" in parts or path.endswith((".pyc", "/.DS_Store")):
        return None
    if path == PROTOC:
        return path
    if described := _DIST_INFO.fullmatch(path):
        return METADATA if described[1] == "METADATA" else WHEEL
    if parts[0] not in PACKAGES and (parts[0].endswith((".data", ".dist-info")) or not LIBRARY.fullmatch(parts[-1])):
        return None
    if _UNPRINTABLE.search(path) or (_NAMED_IN_COMMANDS.fullmatch(path) and not _PLAIN.fullmatch(path)):
        raise InvalidInputError(f"The path {name[:200]!r} has a character that no file of a TensorFlow may have.")
    if len(path) > MAX_PATH or len(parts) > MAX_FOLDER_DEPTH or max(len(p.encode()) for p in parts) > _MAX_NAME_BYTES:
        raise InvalidInputError(f"The path {name[:200]!r} is too long, or has too many folders.")
    return path


def is_native(path: str) -> bool:
    """Return whether a compiler or a loader may need this file of an upload, as the rest is only for Python."""
    return path == PROTOC or bool(LIBRARY.fullmatch(path) or NATIVE.fullmatch(unpacked_path(path)))


def upload_id(digests: Mapping[str, str]) -> str:
    """Return the id of the upload whose files have these SHA-256 digests, by path."""
    listing = "".join(f"{digests[path]}  {path}\n" for path in sorted(digests))
    return hashlib.sha256(listing.encode()).hexdigest()


def native_id(digests: Mapping[str, str]) -> str:
    """Return the digest of the headers and libraries among these files, which are all that an op depends on."""
    return upload_id({path: digest for path, digest in digests.items() if is_native(path)})
