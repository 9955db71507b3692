"""The user's cache of downloaded builds, which lets them be used again without a farm."""

from platformdirs import user_cache_path

from tffarm.disk.tools import Tools

_MAX_BYTES_OF_OPS = 2 << 30


def download_cache() -> Tools:
    """Return the cache. It is separate from a worker's tools folder, because every sandbox can read that."""
    return Tools(user_cache_path("tffarm-downloads"), _MAX_BYTES_OF_OPS)
