"""The identity of an embedded farm: a digest of its code and settings. A command replaces a farm that has another."""

import hashlib
import json
import os
import re
import sys
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

_PACKAGES = ("tffarm", "tffarm_api", "tffarm_worker")
_READ_BY_A_FARM = re.compile(
    r"TFFARM_(?!(URL|TOKEN|ADMIN_TOKEN|DATA_DIR)$).*|(DOCKER_|AWS_|PG|SSL_CERT_).*|.*_(PROXY|CA_BUNDLE)"
    r"|HOME|XDG_CACHE_HOME|TMPDIR|NETRC|PYTHONPATH",
    re.IGNORECASE,
)
_RELATIVE_PATH = re.compile(
    r"(\w*(DIR|_FILE|PASSFILE|PATH|SOURCE|BUNDLE|CERT|SSLKEY|CONFIG)|NETRC)=(?!\w+://)(.*:)?[^/:]"
    r"|\w+=(sqlite[\w+]*:///[^/]|\.\.?(/|$))",
    re.IGNORECASE,
)
_DOCKER_SOCKET = Path("/var/run/docker.sock")


def farm_identity() -> str:
    """Return the identity of the farm that this process would start."""
    # pip changes the time of site-packages whenever it adds or replaces a package there.
    dependencies = _folder_of("httpx").parent.stat().st_mtime_ns
    code = sorted(stamp for package in _PACKAGES for stamp in _stamps(str(_folder_of(package))))
    sandbox = [sorted(os.getgroups()), _DOCKER_SOCKET.exists()]
    parts = [sys.prefix, dependencies, code, _variables(), str(farm_folder()), sandbox]
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


def farm_folder() -> Path:
    """Return the folder for a farm to run in. That is the command's own only if a setting is relative to it."""
    return Path.cwd() if any(map(_RELATIVE_PATH.match, _variables())) else Path("/")


def _variables() -> list[str]:
    return sorted(f"{name}={value}" for name, value in os.environ.items() if value and _READ_BY_A_FARM.fullmatch(name))


def _folder_of(package: str) -> Path:
    spec = find_spec(package)
    assert spec
    assert spec.origin
    return Path(spec.origin).parent


def _stamps(folder: str) -> Iterator[tuple[str, int, int]]:
    """Yield each file's path, time and size. An editable installation changes without a new version."""
    for entry in list(os.scandir(folder)):
        if entry.name.startswith((".", "__pycache__")):
            continue
        if entry.is_dir():
            yield from _stamps(entry.path)
        elif entry.is_file():
            yield entry.path, entry.stat().st_mtime_ns, entry.stat().st_size
