"""Every `TFFARM_*` setting of a farm. docs/settings.md describes them."""

import os
from pathlib import Path
from typing import Annotated, Literal

from platformdirs import user_cache_path
from pydantic import ByteSize, Field, NonNegativeInt, PositiveFloat, PositiveInt, SecretStr, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict, SettingsError

from tffarm.disk.folders import default_data_dir
from tffarm.errors import InvalidInputError
from tffarm.platforms import Platform

SandboxName = Literal["docker", "bubblewrap", "none"]

MIB = 1024**2
GIB = 1024**3

PUBLIC_HOSTS = "public"
"""In a list of hosts, this word stands for the usual public code hosts and the farm's package index."""

_REGISTRY = r"^[\w.-]+(:\d+)?(/[a-z0-9._-]+)*$"
_GPU = r"([0-9]+(:[0-9]+)?|(GPU|MIG)-[0-9A-Za-z/-]+)"


class BazelSettings(BaseSettings):
    """The `TFFARM_BAZEL_*` settings. docs/bazel.md describes them."""

    model_config = SettingsConfigDict(env_prefix="TFFARM_BAZEL_", env_ignore_empty=True, frozen=True)

    download_hosts: list[str] | None = None
    tensorflow_hosts: list[str] | None = None
    max_download_size: ByteSize = ByteSize(4 * GIB)
    max_download_cache_size: ByteSize = ByteSize(20 * GIB)
    max_team_cache_size: ByteSize = ByteSize(20 * GIB)
    tensorflow_source: str = "https://github.com/tensorflow/tensorflow/archive/refs/tags/v{version}.tar.gz"
    checkpoint_seconds: PositiveFloat = 120


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="TFFARM_", env_ignore_empty=True, frozen=True)

    # State
    data_dir: Path = Field(default_factory=default_data_dir)
    database_url: str | None = None
    broker_url: str = Field(default="memory://localhost", pattern="^(memory|rediss?)://")
    storage_url: str | None = Field(default=None, pattern="^(s3://[^/]|file:///)")
    s3_redirects: bool = False
    max_storage_size: ByteSize | None = None
    min_free_size: ByteSize | None = None
    min_keep_seconds: float = Field(default=60, ge=0)
    log_days: PositiveFloat = 30
    idle_seconds: float = Field(default=1800, ge=0)

    # The services' own log
    log_format: Literal["text", "json"] = "text"
    log_level: Literal["debug", "info", "warning", "error"] = "info"

    # Where TensorFlow and the compilers come from
    index_url: str | None = None
    conda_channel: str = "conda-forge"
    refresh_seconds: float = Field(default=3600, ge=0)

    # API
    admin_token: SecretStr | None = None
    anonymous_read: bool = False
    allowed_hosts: list[str] = ["localhost", "127.0.0.1", "[::1]"]
    max_upload_size: ByteSize = ByteSize(512 * MIB)
    max_text_size: ByteSize = ByteSize(32 * MIB)
    max_unpacked_size: ByteSize = ByteSize(1 * GIB)
    max_files: PositiveInt = 100_000
    max_tensorflow_size: ByteSize = ByteSize(8 * GIB)
    max_queued_builds: PositiveInt = 1000

    # Worker
    tools_dir: Path = Field(default_factory=lambda: user_cache_path("tffarm"))
    tools_volume: str | None = None
    max_tools_size: ByteSize = ByteSize(40 * GIB)
    sandbox: SandboxName | None = None
    platforms: list[Platform] = list(Platform)
    cuda_images: dict[str, str] = {}
    cuda_registries: list[Annotated[str, Field(pattern=_REGISTRY)]] = ["docker.io", "nvcr.io"]
    gpus: str | None = Field(default=None, pattern=f"^(all|{_GPU}(,{_GPU})*)$")
    concurrency: PositiveInt = 2
    source_concurrency: NonNegativeInt = 1
    max_object_cache_size: ByteSize = ByteSize(2 * GIB)
    max_header_cache_size: ByteSize = ByteSize(8 * GIB)
    lease_seconds: PositiveFloat = 30
    max_attempts: PositiveInt = 3
    retry_seconds: float = Field(default=5, ge=0)
    drain_seconds: float = Field(default=20, ge=0)

    # One build
    build_cpus: PositiveInt = Field(default_factory=lambda: os.cpu_count() or 1)
    build_memory: ByteSize = Field(default=ByteSize(8 * GIB), ge=64 * MIB)
    build_disk: ByteSize = Field(default=ByteSize(4 * GIB), ge=MIB)
    build_volume_size: ByteSize = ByteSize(200 * GIB)
    build_processes: PositiveInt = 1024
    build_seconds: PositiveFloat = 3600
    source_build_seconds: PositiveFloat = 86_400
    silence_seconds: PositiveFloat = 1800
    max_log_size: ByteSize = ByteSize(16 * MIB)

    bazel: BazelSettings = Field(default_factory=BazelSettings)


def read_settings(*, embedded: bool = False, **flags: object) -> Settings:
    """Return the settings from the environment, overridden by the command-line flags that were given.

    An `embedded` farm builds only for its own user, so by default it may download from public hosts.
    """
    try:
        settings = Settings()
    except ValidationError as error:
        prefix = "TFFARM_BAZEL_" if error.title == BazelSettings.__name__ else "TFFARM_"
        problems = (f"{prefix}{str(problem['loc'][0]).upper()}: {problem['msg']}." for problem in error.errors())
        raise InvalidInputError(" ".join(problems)) from error
    except SettingsError as error:
        raise InvalidInputError(f"Lists and tables in TFFARM_* settings are written as JSON: {error}.") from error
    if embedded and settings.bazel.download_hosts is None:
        flags["bazel"] = settings.bazel.model_copy(update={"download_hosts": [PUBLIC_HOSTS]})
    return settings.model_copy(update={name: value for name, value in flags.items() if value})
