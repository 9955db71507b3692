"""Real `tffarm` processes for tests."""

import os
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import docker
import httpx
import pytest

from tffarm.client.http import Client

REPOSITORY = Path(__file__).parents[2]
EXAMPLES = REPOSITORY / "examples"
TFFARM = [sys.executable, "-m", "tffarm"]


@dataclass(frozen=True)
class RunningFarm:
    url: str
    data_dir: Path
    process: subprocess.Popen
    client: Client
    http: httpx.Client

    def run(self, *arguments, **options):
        """Run the `tffarm` command against this farm."""
        return tffarm(*arguments, settings={"url": self.url}, **options)


def environment(settings):
    """Return a process's environment, without the developer's own farm. `build_seconds` sets TFFARM_BUILD_SECONDS."""
    shared = ("TFFARM_TOOLS_DIR", "TFFARM_INDEX_URL", "TFFARM_CONDA_CHANNEL", "TFFARM_LOG_LEVEL")
    inherited = {k: v for k, v in os.environ.items() if not k.startswith("TFFARM_") or k in shared}
    # No test may reach a real container registry or code host.
    offline = {"cuda_registries": "[]", "bazel_download_hosts": "[]", "bazel_tensorflow_source": "/absent/{version}"}
    # An embedded farm leaves with its last command.
    settings = offline | {"idle_seconds": 0} | settings
    return inherited | {f"TFFARM_{name.upper()}": str(value) for name, value in settings.items()}


def tffarm(*arguments, settings=None, timeout=600, **options):
    command = [*TFFARM, *map(str, arguments)]
    return subprocess.run(
        command, env=environment(settings or {}), capture_output=True, text=True, timeout=timeout, **options
    )


@contextmanager
def serve(data_dir, *arguments, token=None, **settings):
    command = [*TFFARM, "serve", "--port", "0", "--data-dir", str(data_dir), *arguments]
    with subprocess.Popen(command, env=environment(settings), stdout=subprocess.PIPE, text=True) as process:
        try:
            announcement = process.stdout.readline()
            assert "serving at" in announcement, "tffarm serve did not start"
            url = announcement.split()[-1]
            headers = {"Authorization": f"Bearer {token}"} if token else {}
            with Client(url, token) as client, httpx.Client(base_url=url, headers=headers, timeout=600) as http:
                yield RunningFarm(url, Path(data_dir), process, client, http)
        finally:
            process.terminate()
            try:
                process.wait(30)
            finally:
                process.kill()


@cache
def has_docker():
    try:
        return docker.from_env().ping()
    except docker.errors.DockerException:
        return False


def require_docker():
    if not has_docker():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("no Docker engine answers")
