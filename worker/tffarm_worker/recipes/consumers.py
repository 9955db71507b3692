"""The files by which build tools find an unpacked archive."""

from tffarm.targets.platforms import Platform
from tffarm.targets.unpacked import UnpackedRelease


def consumer_files(release: UnpackedRelease, platform: Platform, *, has_c_api: bool) -> dict[str, str]:
    return {}
