"""Installing the protoc that matches a release's own protobuf."""

import re
from pathlib import Path

from tffarm.targets.packages import pinned_sets
from tffarm.targets.unpacked import PROTOC, UnpackedRelease
from tffarm_worker.context.tools import BuildTools
from tffarm_worker.context.uploads import may_run

_HEADER = "google/protobuf/stubs/common.h"
_VERSION = re.compile(rb"#define GOOGLE_PROTOBUF_VERSION (\d+)(\d{3})(\d{3})\b")


def protobuf_version(release: UnpackedRelease) -> str | None:
    """Return the version of the release's protobuf headers, such as 3.21.9, or None if it has none."""
    header = release.include_dir / _HEADER
    match = _VERSION.search(header.read_bytes()) if header.is_file() else None
    return ".".join(str(int(number)) for number in match.groups()) if match else None


def prepare_protoc(tools: BuildTools, release: UnpackedRelease) -> Path | None:
    """Return the release's protoc in the tools folder, or None if the farm has none of that version.

    It finds the well-known types by itself, in its prefix.
    """
    if (release.root / PROTOC).exists() and may_run(release, tools):
        return release.root / PROTOC
    packages = pinned_sets("protoc").get(protobuf_version(release) or "")
    return tools.packages(packages) / "bin/protoc" if packages else None
