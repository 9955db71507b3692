"""Where this user keeps what was built for them, so that it can be used again without a farm."""

from platformdirs import user_cache_path

from tffarm.tools import Tools


def downloaded() -> Tools:
    """Apart from a worker's tools folder, which every sandbox can read."""
    return Tools(user_cache_path("tffarm-downloads"))
