"""Where this user keeps what was built for them, so that it can be used again without a farm."""

from platformdirs import user_cache_path

from tffarm.disk.tools import Tools

_MAX_BYTES_OF_OPS = 2 << 30


def download_cache() -> Tools:
    """Apart from a worker's tools folder, which every sandbox can read."""
    return Tools(user_cache_path("tffarm-downloads"), _MAX_BYTES_OF_OPS)
