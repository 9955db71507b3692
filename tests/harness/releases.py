"""TensorFlow releases for compiling by hand."""

from datetime import timedelta

from tffarm.disk.tools import Progress, Tools
from tffarm.platforms import Platform
from tffarm.settings import Settings
from tffarm.targets.index import Index
from tffarm.targets.metadata_cache import FolderMetadataCache
from tffarm.targets.releases import Releases
from tffarm.targets.unpacked import UnpackedRelease, unpack_release


def local_release(
    tensorflow: str,
    *,
    distribution: str | None = "tensorflow",
    platform: str = Platform.LINUX_X86_64,
    cuda: bool = False,
    progress: Progress = lambda message: None,
) -> UnpackedRelease:
    """Return a release's libraries and headers, from the tools folder that a local worker uses too."""
    settings = Settings()
    tools = Tools(settings.tools_dir)
    index = Index(settings.index_url)
    releases = Releases(index, FolderMetadataCache(tools.path("answers")), timedelta(seconds=settings.refresh_seconds))
    release = releases.find(tensorflow, Platform.parse(platform), cuda=cuda, distribution=distribution)
    return unpack_release(release.origin.wheel, index, tools, progress)
