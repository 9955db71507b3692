"""Every `TFFARM_BAZEL_*` setting. docs/bazel.md describes them."""

from pydantic import ByteSize, PositiveFloat
from pydantic_settings import BaseSettings, SettingsConfigDict

from tffarm.settings import GIB


class BazelSettings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="TFFARM_BAZEL_", env_ignore_empty=True, frozen=True)

    download_hosts: list[str] = []
    max_download_size: ByteSize = ByteSize(4 * GIB)
    max_download_cache_size: ByteSize = ByteSize(20 * GIB)
    max_team_cache_size: ByteSize = ByteSize(20 * GIB)
    tensorflow_source: str | None = None
    checkpoint_seconds: PositiveFloat = 120
