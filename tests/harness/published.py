"""Real TensorFlow releases and published ops, fetched once into the tools folder."""

import hashlib
import tomllib
import zipfile
from datetime import timedelta
from functools import cache
from pathlib import Path

from tests.harness.releases import local_release
from tffarm.disk.tools import Tools
from tffarm.linkcheck.target import Against
from tffarm.platforms import Platform
from tffarm.settings import Settings
from tffarm.targets.index import Index
from tffarm.targets.metadata_cache import FolderMetadataCache
from tffarm.targets.releases import Releases
from tffarm.targets.unpacked import unpack_framework

PUBLISHED = tomllib.loads(Path(__file__).with_name("published.toml").read_text())


def against(release, platform="linux-x86_64"):
    return Against.release(
        release.package_dir, version=release.version, distribution=release.distribution, platform=platform
    )


@cache
def whole(distribution, version):
    """Return a Linux x86_64 release with its headers and all its libraries."""
    return local_release(version, distribution=distribution)


@cache
def framework(distribution, version, platform="linux-x86_64"):
    """Return a release of which only the framework library has to be fetched."""
    settings = Settings()
    tools, index = Tools(settings.tools_dir), Index(settings.index_url)
    releases = Releases(index, FolderMetadataCache(tools.path("answers")), timedelta(days=365))
    release = releases.find(version, Platform(platform), cuda=False, distribution=distribution)
    return unpack_framework(release.origin.wheel, index, tools, print)


def published_wheel(name):
    case, settings = PUBLISHED[name], Settings()
    index = Index(settings.index_url)

    def fetch(folder):
        wheel = next(wheel for wheel in index.wheels(case["project"]) if wheel.filename == case["wheel"])
        index.download(wheel, folder / wheel.filename, print)

    return Tools(settings.tools_dir).ensure(f"tests/{case['wheel']}", fetch, print) / case["wheel"]


def published(name):
    """Return the path of a published op, with its wheel's other libraries around it."""
    case = PUBLISHED[name]

    def extract(folder):
        with zipfile.ZipFile(published_wheel(name)) as wheel:
            wheel.extractall(folder, [name for name in wheel.namelist() if ".so" in name or name.endswith(".dylib")])

    path = Tools(Settings().tools_dir).ensure(f"tests/{name}", extract, print) / case["member"]
    assert hashlib.sha256(path.read_bytes()).hexdigest() == case["sha256"]
    return path
